"""The members that the reference of release 0.2.0 shows on the classes that components receive."""

import pytest

import dyntunnel

RELEASED_MEMBERS = {
    "problem": """
        abandon allowance blocks charge constrained constraints derivatives difference_step
        evaluate evaluate_many fit gradient has_gradient jacobian lower lowest minima objective
        of_reals on_trial probe probe_many remaining report rescaled residuals rng sample space
        spent stall stalled state state_of upper value
    """,
    "minima": """
        all_wanted bends best converged copy emptied has_converged has_run_away is_full
        is_no_higher level nearest neighbours pick resolution spacing spread
    """,
    "space": """
        adopt around clip distance_out finest from_unit from_zero grain guessed_small has_reals
        hull lengths lower of_reals same_design size snap start stretch to_unit unit_slopes upper
        way_out whole widened window within
    """,
    "point": "distance excess feasible fun g h maxcv outputs rank unit x",
}


@pytest.fixture(scope="module")
def escape_arguments():
    received = {}

    def record_arguments(problem, minima):
        received.update(problem=problem, minima=minima, space=problem.space, point=minima.best)

    dyntunnel.minimize(lambda x: x[0] ** 2, [1.0], escape=record_arguments, effort="quick", rng=0)
    return received


@pytest.mark.parametrize("name", RELEASED_MEMBERS)
def test_released_members_exist(name, escape_arguments):
    assert set(RELEASED_MEMBERS[name].split()) - set(dir(escape_arguments[name])) == set()


def test_minima_has_no_released_mutator(escape_arguments):
    mutators = {"add", "clear", "insert", "note_start", "replace", "strike_off"}
    assert mutators.isdisjoint(dir(escape_arguments["minima"]))
