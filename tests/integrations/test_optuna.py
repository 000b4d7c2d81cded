"""`TunnelingSampler` in Optuna studies."""

import doctest
import json
import math
import pickle
from dataclasses import replace

import numpy as np
import optuna
import pytest
from optuna.distributions import FloatDistribution
from optuna.trial import TrialState, create_trial

from dyntunnel.integrations.optuna import TunnelingSampler, proposals
from dyntunnel.integrations.optuna.trials import TrialWindow, read_results
from dyntunnel.surrogates.bayesian import observations

from ..fork_server import run_python

UNIT_RANGE = FloatDistribution(0, 1)


def evaluate_quadratic(trial):
    return (trial.suggest_float("x", 0, 1) - 0.3) ** 2 + (trial.suggest_float("y", 0, 1) - 0.8) ** 2


def create_study(seed=0, **options):
    return optuna.create_study(sampler=TunnelingSampler(seed), **options)


def run_study(objective, trial_count, seed=0, **options):
    study = create_study(seed, **options)
    study.optimize(objective, trial_count, catch=ArithmeticError)
    return study


def list_points(study):
    return [tuple(trial.params.values()) for trial in study.trials]


def count_trials(study, state):
    return len(study.get_trials(states=[state]))


def test_docstring_example():
    parser = doctest.DocTestParser()
    examples = parser.get_doctest(TunnelingSampler.__doc__, {}, "TunnelingSampler", None, 0)
    assert doctest.DocTestRunner().run(examples) == (0, 5)


def test_both_directions_propose_the_same_points_and_converge():
    minimized = run_study(evaluate_quadratic, 16)
    maximized = run_study(lambda trial: -evaluate_quadratic(trial), 16, direction="maximize")
    assert list_points(maximized) == list_points(minimized)
    assert minimized.best_value < 1e-5


def test_seed_determines_the_study():
    first, same, other, unseeded = (
        list_points(run_study(evaluate_quadratic, 3, seed)) for seed in (1, 1, 2, None)
    )
    assert first == same
    assert len({first[-1], other[-1], unseeded[-1]}) == 3


@pytest.mark.parametrize(("seed", "error"), [(-1, ValueError), ("1", TypeError)])
def test_invalid_seed_is_refused(seed, error):
    with pytest.raises(error, match="seed"):
        TunnelingSampler(seed)


def test_multi_objective_study_is_refused():
    study = create_study(directions=["minimize", "maximize"])
    with pytest.raises(ValueError, match=r"one objective, but study .* has 2 directions"):
        study.optimize(lambda trial: (evaluate_quadratic(trial), 0), 1)


def test_log_step_and_categorical_distributions_are_optimized():
    def objective(trial):
        return (
            math.log10(trial.suggest_float("rate", 1e-8, 1, log=True) / 1e-6) ** 2 / 10
            + math.log10(trial.suggest_int("width", 1, 10_000, log=True) / 3) ** 2
            + (trial.suggest_float("fraction", 0.1, 0.9, step=0.2) - 0.7) ** 2 * 10
            + (trial.suggest_int("size", -10, 20, step=5) + 5) ** 2 / 100
            + (trial.suggest_categorical("mode", [None, "fast", True]) is not None)
        )

    best_parameters = run_study(objective, 40).best_params
    assert 3e-7 < best_parameters.pop("rate") < 3e-6
    assert best_parameters == {"width": 3, "fraction": pytest.approx(0.7), "size": -5, "mode": None}


def test_extreme_distributions_yield_valid_values():
    def objective(trial):
        trial.suggest_int("huge", 0, 2**64)
        trial.suggest_float("constant", 2, 2)
        trial.suggest_categorical("single", ["only"])
        trial.suggest_categorical("numbers", [64, 0.5, 16])
        trial.suggest_categorical("non-finite", [1.0, math.inf])
        return trial.suggest_float("tiny", -1e-200, 1e-200)

    study = run_study(objective, 12)
    assert study.best_value == -1e-200
    assert {trial.params["numbers"] for trial in study.trials} == {64, 0.5, 16}
    assert all(0 <= trial.params["huge"] <= 2**64 for trial in study.trials)


def test_conditional_parameters_are_modeled():
    def objective(trial):
        branch = trial.suggest_categorical("branch", ["a", "b"])
        point = np.array([trial.suggest_float(f"{branch}{index}", 0, 1) for index in range(2)])
        return np.sum((point - 0.25) ** 2) + 0.5 * (branch == "a")

    assert run_study(objective, 28).best_value < 1e-5


@pytest.mark.parametrize("seed", range(4))
def test_finite_conditional_space_is_enumerated_before_any_repeat(seed):
    def objective(trial):
        if trial.suggest_categorical("kernel", ["linear", "poly"]) == "linear":
            return 0
        return trial.suggest_int("degree", 1, 6)

    points = list_points(run_study(objective, 8, seed))
    assert len(set(points[:7])) == 7


def test_range_may_depend_on_another_parameter():
    def objective(trial):
        upper = trial.suggest_float("upper", 0.1, 1)
        return (upper - 0.8) ** 2 + (trial.suggest_float("x", 0, upper) - 0.6) ** 2

    study = run_study(objective, 20)
    assert all(trial.params["x"] <= trial.params["upper"] for trial in study.trials)
    assert study.best_value < 1e-4


def test_changed_range_replaces_the_old_one():
    study = run_study(lambda trial: (trial.suggest_float("x", 0, 100) - 90) ** 2 - 1e4, 5)
    study.optimize(lambda trial: (trial.suggest_float("x", 0, 1) - 0.3) ** 2, 20)
    assert min(trial.value for trial in study.trials[5:]) < 1e-4


@pytest.mark.parametrize("failure", [ZeroDivisionError, optuna.TrialPruned, math.nan, math.inf])
def test_failing_region_is_avoided(failure):
    def objective(trial):
        value = evaluate_quadratic(trial)
        if trial.params["x"] < 0.45:
            return value
        if isinstance(failure, float):
            return failure
        raise failure

    study = run_study(objective, 20)
    assert study.best_value < 1e-3
    assert sum(x >= 0.45 for x, _ in list_points(study)[10:]) <= 3


@pytest.mark.parametrize("pruner", ["MedianPruner", "HyperbandPruner"])
def test_pruned_trials_inform_the_search(pruner):
    def objective(trial):
        value = evaluate_quadratic(trial)
        for step in range(4):
            trial.report(100 * value + 50 / (step + 1), step)
            if trial.should_prune():
                raise optuna.TrialPruned
        return value

    # Hyperband's brackets depend on the study's name.
    study = run_study(objective, 20, pruner=getattr(optuna.pruners, pruner)(), study_name="pruning")
    assert count_trials(study, TrialState.PRUNED) > 0
    assert study.best_value < 1e-4


@pytest.mark.parametrize("sign", [1, -1])
def test_pruned_value_is_estimated_on_the_final_scale_and_is_never_best(sign):
    trials = [
        create_trial(value=sign * final, intermediate_values={0: sign * intermediate})
        for intermediate, final in [(10, 1), (30, 2)]
    ]
    reports = [{0: sign * 20}, {0: sign * 50}, {0: sign * 5}, {0: math.nan}, {1: 0}, {}]
    trials += [create_trial(state=TrialState.PRUNED, intermediate_values=r) for r in reports]
    values, _ = read_results(trials, np.zeros((8, 1)), sign)
    np.testing.assert_array_equal(values, [1, 2, 1.5, 3, np.nextafter(1, 2), *[math.nan] * 3])


def test_constraints_are_modeled():
    def objective(trial):
        x, y = trial.suggest_float("x", -2, 2), trial.suggest_float("y", -2, 2)
        trial.set_constraint("disk", x * x + y * y - 1)
        if x > 0:
            trial.set_constraint("conditional", x - 1)
        return x + y

    assert run_study(objective, 20).best_value == pytest.approx(-math.sqrt(2), abs=0.01)


def test_missing_constraint_is_violated_only_by_an_incomplete_trial():
    trials = [create_trial(value=0), create_trial(value=0), create_trial(state=TrialState.PRUNED)]
    trials[0].set_constraint("load", 2)
    _, constraints = read_results(trials, np.zeros((3, 1)), sign=1)
    assert constraints.tolist() == [[2], [0], [2]]


def test_enqueued_trials_are_evaluated_and_used():
    study = create_study()
    for point in {"x": 0.31, "y": 0.79}, {"x": 0.9}, {"x": 5.0, "y": 0.5}:
        study.enqueue_trial(point)
    with pytest.warns(UserWarning, match="out of range"):
        study.optimize(lambda trial: min(evaluate_quadratic(trial), 0.01), 20)
    assert [x for x, _ in list_points(study)[:3]] == [0.31, 0.9, 5.0]
    assert study.best_value < 1e-4


def test_running_trials_are_not_proposed_again():
    study = run_study(lambda trial: (trial.suggest_int("n", 0, 11) - 4) ** 2, 4)
    for _ in range(8):
        study.sampler = TunnelingSampler(0)  # As in another process, which sees only the storage.
        study.ask().suggest_int("n", 0, 11)
    assert len(set(list_points(study))) == 12


def test_threads_evaluate_distinct_points():
    study = create_study()
    study.optimize(evaluate_quadratic, 24, n_jobs=3)
    assert count_trials(study, TrialState.COMPLETE) == len(set(list_points(study))) == 24
    assert study.best_value < 1e-3


def test_pickled_study_and_reused_sampler_continue_identically():
    study = run_study(evaluate_quadratic, 6)
    restored = pickle.loads(pickle.dumps(study))
    reused = optuna.create_study(sampler=study.sampler, study_name=study.study_name)
    for continued, trial_count in (reused, 8), (study, 2), (restored, 2):
        continued.optimize(evaluate_quadratic, trial_count)
    assert list_points(study) == list_points(restored) == list_points(reused)


TWO_PROCESS_SCRIPT = """
import json, multiprocessing, sys
import optuna, sqlalchemy
from dyntunnel.integrations.optuna import TunnelingSampler

STORAGE = "sqlite:///study.db"

@sqlalchemy.event.listens_for(sqlalchemy.Engine, "connect")
def disable_fsync(connection, _):
    connection.execute("PRAGMA synchronous=OFF")

def run_worker(barrier):
    def objective(trial):
        value = sum((trial.suggest_float(name, 0, 1) - 0.3) ** 2 for name in "xy")
        barrier.wait(60)  # Both processes then propose their next trials at the same time.
        return value

    study = optuna.load_study(study_name="s", storage=STORAGE, sampler=TunnelingSampler(0))
    study.optimize(objective, 10)

if __name__ == "__main__":
    study = optuna.create_study(study_name="s", storage=STORAGE)
    context = multiprocessing.get_context("fork" if sys.platform == "linux" else "spawn")
    barrier = context.Barrier(2)
    workers = [context.Process(target=run_worker, args=[barrier]) for _ in range(2)]
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join()
    print(json.dumps([[trial.value, *trial.params.values()] for trial in study.trials]))
"""


def test_two_processes_with_one_seed_share_a_sqlite_study(tmp_path):
    (tmp_path / "script.py").write_text(TWO_PROCESS_SCRIPT)
    process = run_python([tmp_path / "script.py"], tmp_path)
    assert "Traceback" not in process.stderr, process.stderr
    rows = np.array(json.loads(process.stdout))
    # Simultaneous proposals cannot see each other, so both may choose the same corner.
    others = rows[~np.isin(rows[:, 1:], [0, 1]).all(axis=1)]
    assert len(rows) == 20 and len(np.unique(others, axis=0)) == len(others) > 10
    assert rows[:, 0].min() < 1e-3


def test_long_study_models_a_bounded_number_of_trials(monkeypatch):
    monkeypatch.setattr(observations, "OPTIONS", replace(observations.OPTIONS, max_count=20))
    study = create_study()
    for x in np.linspace(0, 1, 200):
        trial = create_trial(params={"x": x}, distributions={"x": UNIT_RANGE}, value=(x - 0.3) ** 2)
        study.add_trial(trial)
    window = TrialWindow(sign=1)
    window.update(study.trials)
    assert [trial.number for trial in window.finished] == [*range(55, 65), *range(190, 200)]
    study.optimize(lambda trial: (trial.suggest_float("x", 0, 1) - 0.3) ** 2, 12)
    assert study.best_trial.number >= 200


def test_step_varies_a_subset_of_too_many_parameters(monkeypatch):
    monkeypatch.setattr(proposals, "MAX_SURROGATE_VARIABLES", 1)
    study = run_study(evaluate_quadratic, 1)
    for _ in range(10):
        best_parameters = study.best_params
        study.optimize(evaluate_quadratic, 1)
        assert len(best_parameters.items() - study.trials[-1].params.items()) == 1
