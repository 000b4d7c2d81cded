"""Validation of the arguments that the interval functions share."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from scipy.optimize import OptimizeResult
from scipy.special import ndtri, stdtrit

from dyntunnel.fitting.run import read_scipy_bounds
from dyntunnel.problem.arrays import Array
from dyntunnel.problem.space.bounds import format_interval, read_bounds
from dyntunnel.problem.validation import format_number, read_real, read_real_array


def read_estimate(name: str, value: Any) -> Array:
    """Return the parameters of shape (p,), from an array or from a result's ``x``."""
    value = value.x if isinstance(value, OptimizeResult) else value
    if isinstance(value, Mapping):
        raise TypeError(f"{name} must be an array; named variables are not supported: {value}")
    x = np.atleast_1d(read_real_array(name, value))
    if x.ndim != 1 or not x.size:
        raise ValueError(f"{name} must have shape (p,) with p >= 1, not {x.shape}")
    if not np.isfinite(x).all():
        index = np.isfinite(x).argmin()
        raise ValueError(f"{name} must be finite, but {name}[{index}]={x[index]}")
    return x


def read_parameter_bounds(bounds: Any, x: Array) -> tuple[Array, Array]:
    """Read bounds in the form that `least_squares` takes. They must contain `x`."""
    lower, upper = read_bounds(read_scipy_bounds(bounds), x)
    if (is_outside := (x < lower) | (x > upper)).any():
        index = is_outside.argmax()
        raise ValueError(
            f"x[{index}]={format_number(x[index])} is outside its bounds "
            f"{format_interval(lower[index], upper[index])}; bounds must be (lower, upper), each "
            "a scalar or one value per parameter"
        )
    return lower, upper


def read_confidence(confidence: object) -> float:
    level = read_real("confidence", confidence)
    if not 0 < level < 1:
        raise ValueError(f"confidence must be between 0 and 1, such as 0.95, not {confidence!r}")
    return level


def compute_quantile(confidence: float, degrees_of_freedom: float | None = None) -> float:
    """Return the two-sided quantile of Student's t, or by default of the normal distribution."""
    tail = (1 - confidence) / 2
    return -float(ndtri(tail) if degrees_of_freedom is None else stdtrit(degrees_of_freedom, tail))
