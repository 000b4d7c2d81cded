"""A wrong gradient gives the right answer or a prompt ValueError, and a right one is accepted."""

import numpy as np
import pytest
from scipy.optimize import rosen, rosen_der

from dyntunnel import find_minima

from ..without_surrogate import minimize


def build_quadratic_with_wrong_entry(size):
    weights, offsets = np.linspace(1, 100, size), np.arange(size) == size // 3
    return lambda x: (weights @ (x - 1) ** 2, 2 * weights * (x - 1) + offsets)


@pytest.mark.parametrize("size", [1000, 1001, 5000])
def test_wrong_entry_among_many_is_named(size):
    with pytest.raises(ValueError, match=f"along variable {size // 3}, is") as exc_info:
        minimize(build_quadratic_with_wrong_entry(size), np.full(size, 2.0), jac=True, rng=0)
    assert exc_info.value.result.nfev < 300


@pytest.mark.parametrize("local", ["auto", "L-BFGS-B"])
def test_finite_differences_replace_inexact_gradient_of_few_variables(local):
    fun = build_quadratic_with_wrong_entry(6)
    result = minimize(fun, bounds=[(-5, 5)] * 6, jac=True, local=local, max_evals=500, rng=0)
    assert result.x == pytest.approx(1, abs=1e-5)
    assert "finite differences replaced it" in result.message


@pytest.mark.parametrize("index", [0, 7, 29])
def test_negated_entry_is_rejected_promptly(index):
    signs = np.where(np.arange(30) == index, -1, 1)
    with pytest.raises(ValueError, match=f"variable {index}\\b") as exc_info:
        minimize(rosen, np.zeros(30), jac=lambda x: signs * rosen_der(x), effort="quick", rng=0)
    assert exc_info.value.result.nfev < 1000


def test_inexact_constraint_jacobian_does_not_move_minimum():
    ball = {"type": "ineq", "fun": lambda x: 1 - x @ x, "jac": lambda x: [0.2, 0, 0] - 2 * x}
    result = minimize(sum, bounds=[(-2, 2)] * 3, constraints=ball, max_evals=400, rng=0)
    assert result.fun == pytest.approx(-(3**0.5), abs=1e-7)


def test_find_minima_lists_true_minima_despite_inexact_gradient():
    result = find_minima(
        lambda x: (x[0] ** 2 - 1) ** 2,
        bounds=[(-2, 2)],
        jac=lambda x: 4 * x**3 - 4 * x + 0.3,
        rng=0,
    )
    assert sorted(minimum.x[0] for minimum in result.minima) == pytest.approx([-1, 1], abs=1e-5)


def evaluate_total_variation(x):
    differences = np.diff(x - np.sin(np.arange(len(x))), prepend=0)
    return abs(differences).sum(), -np.diff(np.sign(differences), append=0)


@pytest.mark.parametrize(
    "fun",
    [
        evaluate_total_variation,
        lambda x: (rosen(x), rosen_der(x.astype(np.float32))),
        lambda x: (np.float32(1 + x @ x), 2 * x),
        lambda x: (x @ x, x),
    ],
    ids=["subgradient", "single-precision-gradient", "single-precision-value", "halved"],
)
def test_usable_gradient_of_many_variables_is_accepted(fun):
    result = minimize(fun, np.full(201, 0.9), jac=True, max_evals=700, rng=0)
    assert (result.nfev, "finite differences" in result.message) == (700, False)
