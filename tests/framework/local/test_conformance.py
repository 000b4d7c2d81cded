"""The local optimizer protocol, and its checker `check_local_optimizer`."""

import numpy as np
import pytest

from dyntunnel import ScipyLocal, check_local_optimizer, minimize

from ...landscapes import LOCAL_OPTIMIZER_NAMES


def gradient_descent(problem, x):
    for _ in range(50):
        x = np.clip(x - 0.2 * problem.gradient(x), problem.lower, problem.upper)
    return x


@pytest.mark.parametrize("local", [*LOCAL_OPTIMIZER_NAMES, gradient_descent])
def test_checker_accepts_conforming_optimizer(local):
    assert check_local_optimizer(local) is None


def suppress_exceptions(problem, x):
    try:
        return gradient_descent(problem, x)
    except BaseException:
        return x


def use_unseeded_rng(problem, x):
    return gradient_descent(problem, x) + np.random.default_rng().normal(0, 1e-6, 2)


def modify_bounds(problem, x):
    problem.lower -= 1
    return gradient_descent(problem, x)


@pytest.mark.parametrize(
    ("local", "pattern"),
    [
        (lambda problem, x: x, "the minimizer is"),
        (lambda problem, x: None, "not a point"),
        (suppress_exceptions, "suppressed the end of the run"),
        (use_unseeded_rng, "problem.rng"),
        (modify_bounds, "changed the bounds"),
    ],
)
def test_checker_rejects_contract_violation(local, pattern):
    with pytest.raises(AssertionError, match=pattern):
        check_local_optimizer(local)


def move_rows_to_origin(problem, x):
    assert x.shape[1:] == (3,)
    return x - problem.gradient(x) / 2


def test_checker_accepts_user_supplied_problem():
    def fun(x):
        return np.sum(x**2)

    x0, minimizer = np.ones((4, 3)), np.zeros((4, 3))
    assert check_local_optimizer(move_rows_to_origin, fun, x0, minimizer=minimizer) is None
    assert check_local_optimizer(move_rows_to_origin, fun, x0, bounds=[(-2, 2)]) is None
    with pytest.raises(AssertionError, match="the minimizer is"):
        check_local_optimizer(move_rows_to_origin, fun, x0, minimizer=x0)
    with pytest.raises(AssertionError, match="no better than x0"):
        check_local_optimizer(lambda problem, x: x, fun, x0)
    with pytest.raises(TypeError, match="x0=None"):
        check_local_optimizer(move_rows_to_origin, fun)


@pytest.mark.parametrize(
    "local",
    [
        ScipyLocal("l-bfgs-b", maxiter=5),
        ScipyLocal("Nelder-Mead", tol=1e-6),
        ScipyLocal("SLSQP", ftol=1e-9),
    ],
)
def test_configured_scipy_method_respects_bounds(local):
    options = {"bounds": [(0, 1)], "local": local, "max_evals": 99, "rng": 0}
    assert minimize(lambda x: (x[0] - 3) ** 2, **options).x == [1]


def test_nested_cobyqa_raises_instead_of_deadlocking():
    def run_inner_minimize(x):
        return minimize(lambda y: (y[0] - x[0]) ** 2, [0], local="COBYQA", max_evals=9, rng=0).fun

    with pytest.raises(ValueError, match="inside another"):
        minimize(run_inner_minimize, [1], local="COBYQA", max_evals=20)
