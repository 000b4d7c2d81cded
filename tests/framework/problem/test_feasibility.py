"""Feasibility does not depend on a constraint's units, or on when a budget ends the run."""

import numpy as np
import pytest

import dyntunnel
from dyntunnel import Integer

from ..without_surrogate import minimize

SMALL_DISK = {"type": "ineq", "fun": lambda x: 1e-9 * (1 - x @ x)}
OPTIONS = {"bounds": [(-2, 2)] * 2, "max_evals": 300, "rng": 0}


@pytest.mark.parametrize("x0", [None, [-2, -2], [0.6, 0.8]])
def test_constraint_in_small_units_binds(x0):
    result = minimize(sum, x0, constraints=SMALL_DISK, **OPTIONS)
    assert result.fun == pytest.approx(-(2**0.5), abs=1e-6)


def test_constraint_in_small_units_binds_in_surrogate_stage():
    result = dyntunnel.minimize(sum, constraints=SMALL_DISK, **OPTIONS | {"max_evals": 25})
    assert -(2**0.5) - 1e-6 < result.fun < -1.3


def test_output_constraint_in_small_units_binds():
    result = minimize(lambda x: (x.sum(), [1e-9 * (x @ x - 1)]), output_constraints=1, **OPTIONS)
    assert result.fun == pytest.approx(-(2**0.5), abs=1e-6)


def test_constraint_in_small_units_binds_integers():
    constraint = {"type": "ineq", "fun": lambda x: [1e-12 * (7 - x[0]), 1e6 * (3 - x[1])]}
    options = OPTIONS | {"bounds": [Integer(0, 50)] * 2, "constraints": constraint}
    assert minimize(lambda x: -x.sum(), **options).x.tolist() == [7, 3]


def test_explicit_tolerance_is_absolute():
    result = minimize(sum, constraints=SMALL_DISK, constraint_tol=1e-8, **OPTIONS)
    assert result.fun == pytest.approx(-4)


@pytest.mark.parametrize(
    "identity", [lambda x: 0.1 + 0.2 - 0.3, lambda x: (x[0] + 0.1) * 3 - 3 * x[0] - 0.3]
)
def test_rounding_error_of_identity_is_not_a_violation(identity):
    result = minimize(sum, constraints={"type": "eq", "fun": identity}, **OPTIONS)
    assert (result.success, result.fun < -3.5) == (True, True)


def test_x0_within_rounding_error_is_feasible_on_first_evaluation():
    constraint = {"type": "eq", "fun": lambda x: x.sum() - 0.3}
    assert minimize(sum, [0.1, 0.2], constraints=constraint, max_evals=1).success


@pytest.mark.parametrize(("size", "max_evals"), [(5, 20), (150, 700), (151, 700), (1001, 40)])
def test_result_is_feasible_at_max_evals(size, max_evals):
    weights, sphere = np.linspace(1, 100, size), {"type": "eq", "fun": lambda x: x @ x - 1}
    options = {"constraints": sphere, "max_evals": max_evals, "rng": 0}
    result = minimize(lambda x: weights @ (x - 1) ** 2, np.linspace(1, 2, size), **options)
    assert (result.success, result.nfev) == (True, max_evals)
    assert abs(result.x @ result.x - 1) <= 1e-8


def test_result_satisfies_output_constraints_at_max_evals():
    weights, options = np.linspace(1, 100, 151), {"max_evals": 700, "rng": 0}
    result = minimize(
        lambda x: (weights @ (x - 1) ** 2, [x @ x - 1]),
        np.ones(151),
        output_constraints=1,
        **options,
    )
    assert result.success


def test_result_is_feasible_at_max_time(monkeypatch):
    clock = {"seconds": 0.0}
    monkeypatch.setattr("dyntunnel.problem.evaluation.budget.monotonic", lambda: clock["seconds"])
    monkeypatch.setattr("dyntunnel.search.execution.runners.monotonic", lambda: clock["seconds"])

    def fun(x):
        clock["seconds"] += 1
        return np.linspace(1, 100, 151) @ (x - 1) ** 2

    sphere = {"type": "eq", "fun": lambda x: x @ x - 1}
    result = minimize(fun, np.linspace(1, 2, 151), constraints=sphere, max_time=700, rng=0)
    assert (result.success, result.status) == (True, dyntunnel.Status.MAX_TIME)
