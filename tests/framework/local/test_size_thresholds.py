"""The methods change at 150, 200, 300 and 1,000 variables, but the quality of a result does not."""

import numpy as np
import pytest

from dyntunnel import Status

from ..without_surrogate import minimize


def sample_center(size):
    return np.random.default_rng(0).uniform(-2, 2, size)


@pytest.mark.parametrize("size", [150, 151])
def test_constrained_descent_converges(size):
    """The descent starts at the center of the box, where the constraint's gradient vanishes."""
    weights = np.linspace(1, 100, size)
    result = minimize(
        lambda x: (weights @ (x - 1) ** 2, 2 * weights * (x - 1)),
        np.full(size, 1e-9),
        jac=True,
        bounds=[(-5, 5)],
        constraints={"type": "eq", "fun": lambda x: x @ x - 1, "jac": lambda x: 2 * x},
        callback=lambda intermediate_result: intermediate_result.nit > 0,
        rng=0,
    )
    multipliers = weights * (1 - result.x) / result.x
    assert result.converged
    assert multipliers == pytest.approx(multipliers[-1], rel=1e-3)


@pytest.mark.parametrize("size", [300, 301])
def test_cma_es_descends_staircase(size):
    center = sample_center(size)
    options = {"bounds": [(-5, 5)] * size, "escape": "smoothed", "max_evals": 5000, "rng": 0}
    result = minimize(
        lambda x: np.floor(abs(x - center) * 3).sum(), local=lambda _, x: x, **options
    )
    assert result.fun < 1.5 * size


@pytest.mark.parametrize("size", [200, 201, 1000, 1001])
def test_polishing_corrects_scales(size):
    center, scales = sample_center(size), np.ones(size)
    scales[:3] = 1e-9, 1e5, 1e-6

    def fun(x):
        residuals = scales * x - center
        return residuals @ residuals, 2 * scales * residuals

    result = minimize(fun, np.ones(size), jac=True, effort="quick", target=1e-12, rng=0)
    assert result.status == Status.TARGET
