"""Constraint formats, infeasibility and non-finite constraint values."""

import numpy as np
import pytest
from scipy import sparse
from scipy.optimize import Bounds, LinearConstraint, NonlinearConstraint

from dyntunnel import Status

from ...landscapes import DISCONNECTED_CONSTRAINT
from ..without_surrogate import minimize


@pytest.mark.parametrize(
    "jac", [None, lambda x: 2 * x, "autograd"], ids=["finite-differences", "callable", "autograd"]
)
@pytest.mark.parametrize(
    ("constraints", "expected"),
    [
        ({"type": "ineq", "fun": lambda x: x[0] + x[1] - 2}, [1, 1]),
        (
            {"type": "EQ", "fun": lambda x, c: x[0] - c, "args": (3,), "jac": lambda x, c: [1, 0]},
            [3, 0],
        ),
        ([{"type": "ineq", "fun": lambda x: [x[0] - 1, x[1] - 2]}], [1, 2]),
        (LinearConstraint([[1, 0], [0, 1]], [1, -3], [1, -2]), [1, -2]),
        (LinearConstraint(sparse.csr_array([[1.0, 1.0]]), ub=-4), [-2, -2]),
        (NonlinearConstraint(lambda x: x, 1, 2), [1, 1]),
        ((NonlinearConstraint(lambda x: x[0] * x[1], 4, 4), LinearConstraint([1, 0], 0)), [2, 2]),
    ],
)
def test_accepts_every_scipy_constraint_format(constraints, expected, jac):
    result = minimize(
        lambda x: x @ x, [4.0, 3.0], jac=jac, constraints=constraints, effort="quick", rng=0
    )
    assert result.success
    assert result.maxcv <= 1e-8
    assert result.x == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("local", ["auto", "SLSQP", "COBYLA", "COBYQA", "trust-constr"])
def test_reaches_feasibility_from_x0_with_zero_gradients(local):
    result = minimize(
        lambda x: x[0] ** 2,
        [0],
        constraints=DISCONNECTED_CONSTRAINT,
        local=local,
        effort="quick",
        rng=0,
    )
    assert abs(result.x[0]) == pytest.approx(1, abs=1e-3)


def test_result_is_feasible_when_local_optimizer_ignores_constraints():
    def take_unconstrained_step(problem, x0):
        return x0 - problem.gradient(x0) / 2

    result = minimize(
        lambda x: x[0] ** 2,
        [3],
        constraints=DISCONNECTED_CONSTRAINT,
        local=take_unconstrained_step,
        rng=0,
    )
    assert 1 - 1e-8 <= abs(result.x[0]) < 1.01


def test_contradictory_constraints_report_infeasible():
    constraints = [LinearConstraint([1], lb=2), LinearConstraint([1], ub=-2)]
    result = minimize(lambda x: x[0] ** 2, [5], constraints=constraints, rng=0)
    assert (result.success, result.status) == (False, Status.INFEASIBLE)
    assert result.maxcv == pytest.approx(2, abs=1e-3)


def test_nan_constraint_counts_as_violated():
    constraint = {"type": "ineq", "fun": lambda x: np.nan if x[0] < 1 else 1.0}
    result = minimize(lambda x: x[0], [0], bounds=[(0, 2)], constraints=constraint, rng=0)
    assert 1 <= result.x[0] < 1.001


def test_converges_on_boundary_of_nan_constraint_region():
    constraint = {"type": "ineq", "fun": lambda x: np.nan if x[0] > 2 else np.sqrt(2 - x[0])}
    result = minimize(
        lambda x: np.sum((x - 3) ** 2), bounds=[(-5, 5)] * 2, constraints=constraint, rng=0
    )
    assert result.x == pytest.approx([2, 3], abs=1e-2)


def test_boolean_constraint_is_rejected():
    with pytest.raises(TypeError, match="True or False"):
        minimize(sum, [0], constraints={"type": "ineq", "fun": lambda x: x[0] <= 1})


def test_solves_high_dimensional_constrained_problem():
    size = 400
    constraints = [
        LinearConstraint(np.ones(size), size, size),
        LinearConstraint(np.eye(size)[0], 3),
    ]
    result = minimize(
        lambda x: (x @ x, 2 * x),
        np.zeros(size),
        jac=True,
        constraints=constraints,
        max_evals=800,
        rng=0,
    )
    np.testing.assert_allclose(result.x, [3] + [(size - 3) / (size - 1)] * (size - 1), atol=1e-5)


@pytest.mark.parametrize(
    ("constraints", "expected"),
    [
        (Bounds(-1, 1), [1, 1]),
        ([Bounds([3, -np.inf], np.inf)], [3, 2]),
        (Bounds(), [2, 2]),
        ({"type": "ineq", "fun": lambda x: 1 - x[0], "name": "width"}, [1, 2]),
    ],
)
def test_bounds_object_and_extra_keys_are_accepted_as_in_scipy(constraints, expected):
    options = {"constraints": constraints, "max_evals": 200, "rng": 0}
    assert minimize(lambda x: np.sum((x - 2) ** 2), [0, 0], **options).x == pytest.approx(expected)
