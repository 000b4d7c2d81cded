"""Validation and normalization of the arguments of `minimize`."""

import numpy as np
import pytest
from scipy.optimize import Bounds, LinearConstraint, NonlinearConstraint

import dyntunnel
from dyntunnel import minimize

from ...landscapes import Spy, camel


def quadratic(x):
    return np.sum((x - 3) ** 2)


@pytest.mark.parametrize(
    ("options", "error", "pattern"),
    [
        ({"max_evals": 0}, ValueError, "max_evals"),
        ({"max_evals": -1}, ValueError, "max_evals"),
        ({"max_evals": 2.5}, ValueError, "max_evals"),
        ({"max_evals": "9"}, TypeError, "max_evals"),
        ({"max_time": 0}, ValueError, "max_time"),
        ({"target": np.nan}, ValueError, "target"),
        ({"effort": "hard"}, ValueError, "'quick', 'normal' or 'thorough'"),
        ({"local": "lbfsg"}, ValueError, "L-BFGS-B"),
        ({"local": 3}, TypeError, "local"),
        ({"escape": "yoa"}, ValueError, "did you mean 'yao'"),
        ({"escape": []}, ValueError, "escape"),
        ({"jac": "automatic"}, ValueError, "jac"),
        ({"rng": -1}, ValueError, "rng"),
        ({"callback": 1}, TypeError, "callback"),
        ({"workers": 0}, ValueError, "workers"),
        ({"workers": "all"}, TypeError, "workers"),
        ({"checkpoint": 3}, TypeError, "checkpoint"),
        ({"constraint_tol": -1}, ValueError, "constraint_tol"),
        ({"bounds": [(0, 1), (2, 1)]}, ValueError, r"bounds\[1\]: lower=2 exceeds upper=1$"),
        ({"bounds": [(0, 1), (0, np.nan)]}, ValueError, r"bounds\[1\]: .* lower=0 and upper=nan"),
        ({"bounds": [(0, 1)] * 3}, ValueError, "bounds has 3 variables"),
        ({"bounds": (0, 1)}, ValueError, "pair for each variable"),
        (
            {"x0": None, "bounds": [(0, 1), (0, None)]},
            ValueError,
            r"bounds\[1\]=\(0, inf\): pass x0, or finite bounds",
        ),
        ({"x0": None}, ValueError, "x0, or finite bounds"),
        ({"x0": [0, np.inf]}, ValueError, r"x0 must be finite, but x0\[1\]=inf"),
        ({"x0": []}, ValueError, "variables"),
        ({"x0": [1j, 0]}, TypeError, "x0"),
        ({"constraints": {"type": "le", "fun": sum}}, ValueError, "'eq' or 'ineq'"),
        ({"constraints": {"type": "eq", "func": sum}}, ValueError, "'fun'"),
        ({"constraints": [sum]}, TypeError, r"constraints\[0\]"),
        ({"constraints": LinearConstraint([1, 2, 3], 0, 1)}, ValueError, "3 columns"),
        ({"constraints": NonlinearConstraint(sum, 1, 0)}, ValueError, "lower limit lb=1 .* ub=0"),
        ({"constraints": {"type": "eq", "fun": sum}, "local": "BFGS"}, ValueError, "constraints"),
    ],
)
def test_invalid_argument_is_rejected_before_any_evaluation(options, error, pattern):
    spy = Spy(quadratic)
    with pytest.raises(error, match=pattern):
        minimize(spy, **{"x0": [0, 0], **options})
    assert not spy.points


@pytest.mark.parametrize(
    ("create_component", "pattern"),
    [
        (lambda: dyntunnel.ScipyLocal("L-BFGS-B", maxcorr=3), "unknown option 'maxcorr'"),
        (lambda: dyntunnel.ScipyLocal("dogleg"), "choose from"),
        (lambda: dyntunnel.YaoFlow(k=-1), "k must"),
        (lambda: dyntunnel.YaoFlow(k_j=[1, -1]), "k_j must"),
        (lambda: dyntunnel.Repeller(steps=0), "steps must"),
    ],
)
def test_component_constructor_validates_options(create_component, pattern):
    with pytest.raises(ValueError, match=pattern):
        create_component()


@pytest.mark.parametrize(
    ("x0", "bounds", "expected"),
    [
        (0, None, 3),
        ([0], [(None, 2)], [2]),
        (np.array([1, 2]), [(None, None), (4, np.inf)], [3, 4]),
        ([9, -9], Bounds(0, 1), [1, 1]),
        ([0, 0], [(0, 1)], [1, 1]),
        (None, zip([0, 4], [1, 5], strict=True), [1, 4]),
        (None, np.array([[1, 1], [-5, 5]]), [1, 3]),
        (np.zeros((2, 2)), [(0, 5), (0, 1), (4, 5), (2, 2)], [[3, 1], [4, 2]]),
        (None, Bounds(np.zeros((2, 2)), 2), [[2, 2], [2, 2]]),
        ([1], [(-1e300, 1e300)], [3]),
        (None, [(-1e10, 1e10)], [3]),
    ],
)
def test_accepted_forms_of_x0_and_bounds(x0, bounds, expected):
    spy = Spy(quadratic)
    result = minimize(spy, x0, bounds=bounds, rng=0, effort="quick")
    assert {point.shape for point in spy.points} == {result.x.shape} == {np.shape(expected)}
    np.testing.assert_allclose(result.x, expected, atol=1e-6)


def test_mutating_objective_and_callback_do_not_modify_arguments_or_result():
    def mutating_objective(x):
        value = camel(x)
        x -= 1
        return value

    def mutating_callback(intermediate_result):
        intermediate_result.x[:] = 99

    x0, bounds = np.array([1.0, 1.0]), Bounds([-3, -2], [3, 2])
    result = minimize(mutating_objective, x0, bounds=bounds, callback=mutating_callback, rng=0)
    assert result.fun == camel(result.x) < -1.0316
    assert (x0.tolist(), bounds.lb.tolist(), bounds.ub.tolist()) == ([1, 1], [-3, -2], [3, 2])


def test_objective_may_return_one_element_array():
    assert minimize(lambda x: (x - 3) ** 2, [0], rng=0).x == pytest.approx([3])


@pytest.mark.parametrize(
    ("return_value", "error"), [([1.0, 2.0], ValueError), (None, TypeError), (1j, TypeError)]
)
def test_non_scalar_or_non_real_objective_value_is_rejected(return_value, error):
    with pytest.raises(error, match="fun"):
        minimize(lambda x: return_value, [0])
