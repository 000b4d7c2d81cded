"""User-supplied, automatic and finite-difference derivatives."""

import autograd.numpy as anp
import numpy as np
import pytest

from dyntunnel import minimize

MATRIX = np.array([[2.0, 1.0], [0.0, 3.0]])


def quadratic(x, center):
    return anp.sum((x - center) ** 2)


def quadratic_gradient(x, center):
    return 2 * (x - center)


@pytest.mark.parametrize("jac", [None, quadratic_gradient, True, "autograd"])
def test_args_are_passed_to_fun_and_jac(jac):
    calls = []

    def counting_objective(x, center):
        calls.append(1)
        value = quadratic(x, center)
        return (value, quadratic_gradient(x, center)) if jac is True else value

    result = minimize(counting_objective, np.zeros((2, 2)), (4,), jac=jac, effort="quick", rng=0)
    np.testing.assert_allclose(result.x, 4, atol=1e-6)
    assert result.nfev == len(calls)
    assert (result.njev > 0) == (jac is not None)


@pytest.mark.parametrize("options", [{"jac": lambda x: [1, 2, 3]}, {"jac": lambda x: 1.0}])
def test_gradient_of_wrong_shape_is_rejected(options):
    with pytest.raises(ValueError, match=r"jac .* shape"):
        minimize(lambda x: x @ x, [1, 2], **options)


def test_jac_true_requires_value_and_gradient():
    with pytest.raises(TypeError, match="jac=True"):
        minimize(lambda x: x @ x, [1, 2], jac=True)


@pytest.mark.parametrize(
    "fun",
    [
        lambda x: np.dot(MATRIX, x) @ x,
        lambda x: np.sum(np.roll(x, 1) * x),
        lambda x: np.where(x[0] > 0, x[0], -x[0]) + x[1] ** 2,
        lambda x: float(x[0]) ** 2,
        lambda x: anp.sum(x * x.astype(int)) + anp.sum((1e7 * x).astype(int)) / 1e7,
    ],
)
def test_incorrect_autograd_gradient_is_detected(fun):
    with pytest.raises(ValueError, match="autograd"):
        minimize(fun, bounds=[(-3, 3)] * 2, jac="autograd", rng=0, max_evals=50)


def test_incorrect_autograd_constraint_jacobian_is_detected():
    untraceable_constraint = {"type": "ineq", "fun": lambda x: np.sum(np.roll(x, 1) * x)}
    with pytest.raises(ValueError, match="autograd"):
        minimize(
            anp.sum, bounds=[(-3, 3)] * 2, constraints=untraceable_constraint, jac="autograd", rng=0
        )


def test_nan_autograd_gradient_falls_back_to_finite_differences():
    def fun(x):
        return anp.linalg.norm(x) / 10 + anp.sum((x - 1) ** 2)

    result = minimize(fun, [0, 0], jac="autograd", escape=lambda *_: None, rng=0)
    assert result.x == pytest.approx([1 - 0.05 / 2**0.5] * 2)


def test_local_optimizer_receives_unscaled_coordinates():
    observed = {}

    def record_problem(problem, x0):
        (constraint,) = problem.constraints
        observed.update(value=problem.value(x0), gradient=problem.gradient(x0), lower=problem.lower)
        observed.update(
            type=constraint["type"], slack=constraint["fun"](x0), jac=constraint["jac"](x0)
        )
        return x0

    bounds = [(0, 1000), (2, 2), (1e-6, 10)]
    constraint = {"type": "ineq", "fun": lambda x: x[0] - 3 * x[2]}
    minimize(
        lambda x: x @ x,
        [5, 2, 1],
        bounds=bounds,
        constraints=constraint,
        local=record_problem,
        callback=lambda _: True,
    )
    assert (observed["value"], observed["type"], observed["slack"]) == (30, "ineq", 2)
    assert list(observed["lower"]) == [0, 2, 1e-6]
    np.testing.assert_allclose(observed["gradient"], [10, 0, 2], rtol=1e-4)
    np.testing.assert_allclose(observed["jac"], [[1, 0, -3]], rtol=1e-4)
