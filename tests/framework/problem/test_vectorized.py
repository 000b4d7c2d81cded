"""Batch evaluation with `vectorized=True`."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from scipy.optimize import LinearConstraint, NonlinearConstraint

from ...landscapes import (
    CAMEL_BOUNDS,
    CAMEL_MINIMUM,
    DISCONNECTED_CONSTRAINT,
    Spy,
    camel,
    summarize_result,
)
from ..without_surrogate import minimize


def polynomial(x):
    """Only + and * are used, so scalar and batch evaluation are bitwise identical."""
    return (x[0] * x[0] - 1) * (x[0] * x[0] - 1) + 0.3 * x[0] + x[1] * x[1]


def polynomial_with_gradient(x):
    return polynomial(x), np.array([4 * x[0] * (x[0] * x[0] - 1) + 0.3, 2 * x[1]])


def require_batch(function):
    def checked_function(x):
        assert x.ndim == 2 and len(x) == 2
        return function(x)

    return checked_function


VECTOR_CONSTRAINT = NonlinearConstraint(
    lambda x: np.array([x[0] + x[1], x[1]]), [-9, 0.5], [0.2, np.inf]
)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"fun": polynomial_with_gradient, "jac": True},
        {"jac": lambda x: polynomial_with_gradient(x)[1]},
        {"jac": "autograd"},
        {"constraints": [VECTOR_CONSTRAINT, LinearConstraint([[1, -1]], -1, 4)]},
        {"jac": "autograd", "constraints": DISCONNECTED_CONSTRAINT},
    ],
)
def test_vectorized_run_matches_scalar_run(options):
    options = {"fun": polynomial, "bounds": CAMEL_BOUNDS, "rng": 0, "max_evals": 401, **options}
    expected = summarize_result(minimize(**options))
    options["fun"] = require_batch(options["fun"])
    assert summarize_result(minimize(**options, vectorized=True)) == expected


def test_mean_batch_size_exceeds_ten_in_20_variables():
    spy = Spy(lambda x: np.sum((x - 1) ** 2 - 10 * np.cos(2 * np.pi * x), axis=(0, 1)))
    bounds = np.tile([-4, 5], (5, 4, 1))
    for seed in range(4):
        result = minimize(spy, bounds=bounds, vectorized=True, max_evals=15_000, rng=seed)
        assert (result.nfev, result.fun) == (15_000, pytest.approx(-200))
    assert sum(x.shape[-1] for x in spy.points) == 60_000 > 10 * len(spy)


def test_supports_workers_and_checkpoints(tmp_path):
    options = {"bounds": CAMEL_BOUNDS, "rng": 0, "vectorized": True}
    with ThreadPoolExecutor(2) as pool:
        result = minimize(require_batch(camel), workers=pool, max_evals=300, **options)
    assert result.fun == pytest.approx(CAMEL_MINIMUM)
    spy = Spy(polynomial)
    for max_evals in (100, 600):
        result = minimize(spy, checkpoint=tmp_path / "run", max_evals=max_evals, **options)
    assert summarize_result(result) == summarize_result(
        minimize(polynomial, max_evals=600, **options)
    )
    assert len(spy) < 300


@pytest.mark.parametrize("fun", [np.sum, lambda x: np.sum(x, axis=1), lambda x: x])
def test_non_vectorized_objective_is_rejected(fun):
    with pytest.raises(ValueError, match="vectorized=True, x has a column for each of 3 points"):
        minimize(fun, bounds=CAMEL_BOUNDS, vectorized=True)
