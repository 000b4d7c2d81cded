"""Results of the surrogate search. A `target` ends each run as soon as it has succeeded."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from scipy.optimize import NonlinearConstraint

from dyntunnel import Choice, Integer, Real, Status, minimize

from ...benchmarks.small_budgets.problems.calibration import evaluate_pid
from ...benchmarks.small_budgets.problems.tuning import evaluate_svc
from ...landscapes import Spy

SQUARE = [(-2, 3)] * 2


def assert_reaches(target, fun, bounds, max_evals, rng=0, **options):
    result = minimize(fun, bounds=bounds, max_evals=max_evals, target=target, rng=rng, **options)
    assert (result.status, result.surrogate_nfev) == (Status.TARGET, result.nfev)
    return result


@pytest.mark.parametrize("seed", [0, 1, 9])
def test_finds_the_deeper_basin_of_one_variable(seed):
    assert_reaches(
        -5.335, lambda x: (7 * x[0] - 2.5) ** 2 * np.sin(13 * x[0] - 4), [(0, 1)], 30, seed
    )


def test_tunes_a_classifier_with_plateaus():
    bounds = {
        "C": Real(1e-3, 1e3, log=True),
        "gamma": Real(1e-6, 10, log=True),
        "kernel": Choice(["rbf", "poly", "sigmoid"]),
        "degree": Integer(2, 5),
    }
    assert_reaches(0.05, lambda x: evaluate_svc(**x), bounds, 60)


@pytest.mark.parametrize("ordered", [True, False])
def test_rounded_output_with_eight_workers(ordered):
    def fun(x):
        return float(f"{1 + np.sum((x - 0.7) ** 2):g}")

    with ThreadPoolExecutor(8) as pool:
        assert_reaches(1.0, fun, [(-4, 5)] * 6, 200, workers=pool, ordered=ordered)


def test_finds_a_small_region_that_does_not_fail():
    assert_reaches(3.0, lambda x: evaluate_pid(*x), [(0, 30), (0, 15), (0, 25)], 100)


def test_solves_a_rotated_ill_conditioned_quadratic():
    rotation = np.linalg.qr(np.random.default_rng(0).normal(size=(3, 3)))[0]
    assert_reaches(1e-4, lambda x: [1, 1e3, 1e6] @ (rotation @ (x - 1)) ** 2, [(-5, 5)] * 3, 60)


def test_leaves_a_plateau():
    assert_reaches(0.01, lambda x: min(np.sum((x - [2, -1]) ** 2), 1), SQUARE, 100)


@pytest.mark.parametrize("factor", [1e-150, 1e150])
def test_does_not_depend_on_the_unit_of_the_objective(factor):
    assert_reaches(factor * 1e-8, lambda x: factor * np.sum((x - 1) ** 2), SQUARE, 25)


def test_reaches_a_minimum_on_an_output_constraint():
    result = assert_reaches(
        -1.4142, lambda x: (x.sum(), [x @ x - 1]), SQUARE, 40, output_constraints=1
    )
    assert result.x @ result.x <= 1 + 1e-8


def test_meets_an_equality_constraint():
    circle = {"type": "eq", "fun": lambda x: x @ x - 1}
    result = assert_reaches(-1.4142, np.sum, SQUARE, 80, constraints=circle)
    assert result.x @ result.x == pytest.approx(1)


def test_never_violates_a_keep_feasible_constraint():
    disk, spy = NonlinearConstraint(lambda x: x @ x, -np.inf, 1, keep_feasible=True), Spy(np.sum)
    assert_reaches(-1.41, spy, SQUARE, 40, constraints=disk)
    assert max(x @ x for x in spy.points) <= 1


def test_works_without_bounds_on_request():
    assert_reaches(1e-6, lambda x: np.sum((x - 9) ** 2), None, 60, x0=[1.0, 1.0], surrogate=True)


def test_noisy_result_is_a_model_estimate_and_not_the_lowest_sample():
    rng = np.random.default_rng(1)

    def compute_mean(x):
        return np.sum((x - [0.3, 2]) ** 2)

    spy = Spy(lambda x: compute_mean(x) + 0.1 * rng.normal())
    result = minimize(spy, bounds=[(-4, 5), Integer(-5, 9)], max_evals=40, rng=0)
    assert compute_mean(result.x) < 0.05 and "noisy" in result.message
    assert 0 < result.fun_error < 0.1
    assert abs(result.fun - compute_mean(result.x)) < 3 * result.fun_error
    assert result.fun > result.evaluations["fun"].min()
    assert result.history[-1].fun == result.minima[0].fun == result.fun


def test_small_noise_is_reported_and_preserves_accuracy():
    rng = np.random.default_rng(0)
    result = minimize(
        lambda x: np.sum((x - 1) ** 2) + 1e-9 * rng.normal(), bounds=SQUARE, max_evals=20, rng=0
    )
    assert result.x == pytest.approx([1, 1], abs=1e-3)
    assert 0 < result.fun_error < 1e-7 and "slightly noisy" in result.message


def test_noisy_constraint_holds_on_average():
    rng = np.random.default_rng(0)
    result = minimize(
        lambda x: (x.sum(), [x @ x - 1 + 0.1 * rng.normal()]),
        bounds=SQUARE,
        output_constraints=1,
        max_evals=40,
        rng=0,
    )
    assert result.x @ result.x < 1.03 and result.fun < -1.3


def test_exhausts_a_small_grid():
    spy = Spy(lambda x: np.sum((x - [1, 2]) ** 2) + 0.5)
    result = minimize(spy, bounds=[Integer(0, 2)] * 2, max_evals=30, rng=0)
    assert (result.status, result.fun) == (Status.USED_UP, 0.5)
    assert len(np.unique(spy.points, axis=0)) == 9 < result.nfev


def test_reports_an_objective_that_always_fails():
    result = minimize(lambda x: np.nan, bounds=SQUARE, max_evals=20, rng=0)
    assert (result.status, result.nfev) == (Status.NO_FINITE_VALUE, 20)
