"""The scheduler allocates evaluations to escapes according to their improvements."""

import pytest

from dyntunnel import minimize


def measure_call_fraction(first_improves, second_pays_late=False):
    """Return the fraction of calls that go to the first of two escapes of equal cost.

    The first improves on every call or on none. The second never improves.
    """
    call_counts = [0, 0]

    def create_escape(index):
        def escape(problem, minima):
            call_counts[index] += 1
            problem.probe_many(0.01 * problem.rng.random((20, 1)))
            return minima.best.x + 1 if index == 0 and first_improves else None

        escape.pays_late = index == 1 and second_pays_late
        return escape

    options = {"bounds": [(0, 1000)], "max_evals": 3000, "local": lambda _, x: x, "rng": 0}
    minimize(lambda x: -x[0], [500], escape=[create_escape(0), create_escape(1)], **options)
    return call_counts[0] / sum(call_counts)


def test_improving_escape_receives_more_calls():
    assert measure_call_fraction(first_improves=False) == pytest.approx(0.5, abs=0.02)
    assert measure_call_fraction(first_improves=True, second_pays_late=True) > 0.8


def test_weight_of_unsuccessful_escape_decays_unless_pays_late():
    assert measure_call_fraction(first_improves=False, second_pays_late=True) < 0.2
