"""Units and negligible noise change neither the minimum found nor `success`."""

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from ...landscapes import camel, rastrigin
from ..without_surrogate import minimize

#: name: (objective, constraint type, constraint, minimum, whether it has bounds)
PROBLEMS = {
    "bounded": (camel, None, None, -1.031628453, True),
    "zero start": (lambda x: camel(x + np.array([1.6, 0.6])), None, None, -1.031628453, False),
    "inequality": (np.sum, "ineq", lambda x: 1 - x @ x, -(2**0.5), True),
    "equality": (np.sum, "eq", lambda x: 1 - x @ x, -(2**0.5), True),
    "two basins": (
        lambda x: np.sum((x - [0.3, 0]) ** 2),
        "ineq",
        lambda x: x[0] ** 2 - 1,
        0.49,
        True,
    ),
}
scale_factors = st.floats(-12, 12).map(lambda exponent: 10**exponent)


@pytest.mark.parametrize("name", PROBLEMS)
@settings(max_examples=6)
@given(scale_factors, scale_factors, scale_factors, st.booleans(), st.integers(0, 99))
@example(1e-12, 1e12, 1e-12, False, 0)
@example(1e12, 1e-12, 1e12, True, 0)
def test_result_is_invariant(name, value_scale, constraint_scale, variable_scale, is_noisy, seed):
    objective, constraint_type, constraint, minimum, has_bounds = PROBLEMS[name]
    scales, rng = np.array([variable_scale, 1]), np.random.default_rng(seed)

    def transform(function, scale):
        return lambda x: scale * (function(x / scales) + is_noisy * 1e-11 * rng.normal())

    options = {"bounds": np.outer(scales, [-2, 3])} if has_bounds else {"x0": np.zeros(2)}
    if constraint:
        options["constraints"] = {
            "type": constraint_type,
            "fun": transform(constraint, constraint_scale),
        }
    result = minimize(transform(objective, value_scale), effort="quick", rng=seed, **options)
    assert result.success
    assert objective(result.x / scales) == pytest.approx(minimum, abs=1e-5)


@pytest.mark.parametrize("scales", [1e4, 1e-6, np.array([1e-8, 1e8])])
def test_variable_scale_is_estimated_when_x0_is_zero(scales):
    assert minimize(lambda x: rastrigin(x / scales), np.zeros(2), rng=0).fun < 1e-9
