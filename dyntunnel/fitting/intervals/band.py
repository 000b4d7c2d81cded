"""`compute_confidence_band`: the delta method for a fitted curve.

With the parameters' covariance C (p, p) and the curve's gradient g (p,) with respect to them at one
point, the variance of the curve there is g^T C g, to first order.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.optimize import OptimizeResult

from dyntunnel.fitting.model_errors import GuardedFunction
from dyntunnel.fitting.residuals.complex_values import join_parts, read_numeric_array, split_parts
from dyntunnel.problem.arrays import Array, compute_norms
from dyntunnel.problem.difference_quotients import compute_quotients
from dyntunnel.problem.validation import read_real, read_real_array

from .arguments import compute_quantile, read_confidence, read_estimate

#: How far a correlation matrix may be from symmetric and positive semidefinite, as one that was
#: copied from printed output is.
MAX_CORRELATION_ERROR = 1e-2


@dataclass(frozen=True)
class DeltaMethodOptions:
    #: The finite-difference step, in standard errors, so that it does not depend on the origin.
    difference_step: float = 1e-4
    #: The smallest step, relative to the parameter, which keeps it well above rounding error.
    min_relative_step: float = 1e-12


OPTIONS = DeltaMethodOptions()


def compute_confidence_band(
    f: Callable[..., Any],
    xdata: Any,
    popt: ArrayLike | OptimizeResult,
    pcov: ArrayLike,
    *,
    confidence: float = 0.95,
    degrees_of_freedom: float | None = None,
    sigma: ArrayLike = 0.0,
) -> tuple[NDArray[Any], NDArray[Any]]:
    """Compute a pointwise confidence band of a fitted curve, by the delta method.

    Parameters
    ----------
    f : callable
        The model, ``f(xdata, *popt)``, as given to `curve_fit`.
    xdata : array_like or object
        Where to evaluate the band. It need not be the data that was fitted.
    popt : array_like of shape (p,) or OptimizeResult
    pcov : array_like of shape (p, p)
        The parameters and their covariance.
    confidence : float, default 0.95
        The probability that the band contains the true curve at any one point.
    degrees_of_freedom : float, optional
        The number of data points minus the number of parameters, to use Student's t. By default
        the quantile is the normal distribution's.
    sigma : float or array_like, default 0
        The standard deviation of a new observation. With it, the result is a prediction band.

    Returns
    -------
    lower, upper : ndarray
        In the shape of the model's output. They are infinite where the curve depends on a parameter
        of infinite variance. For a complex model, each part has its own band.

    Examples
    --------
    >>> import numpy as np, dyntunnel
    >>> def line(x, slope, offset):
    ...     return slope * x + offset
    >>> lower, upper = dyntunnel.compute_confidence_band(line, [0, 4], [2, 1], np.diag([1, 9]))
    >>> upper.round(2)
    array([ 6.88, 18.8 ])
    """
    if not callable(f):
        raise TypeError(f"f must be callable, not {f!r:.80}")
    parameters = read_estimate("popt", popt)
    covariance = _read_covariance(pcov, len(parameters))
    if degrees_of_freedom is not None:
        degrees_of_freedom = read_real("degrees_of_freedom", degrees_of_freedom, 0, strict=True)
    quantile = compute_quantile(read_confidence(confidence), degrees_of_freedom)
    inputs = read_numeric_array("xdata", xdata) if isinstance(xdata, list | tuple) else xdata
    model = GuardedFunction(lambda x: f(inputs, *x), parameters)
    curve = read_numeric_array("the return value of f", f(inputs, *parameters))
    if not curve.ndim and np.ndim(inputs) == 1:  # A constant model may return a scalar.
        curve = np.full(len(inputs), curve)
    is_complex = np.iscomplexobj(curve)

    def flatten_parts(values: Any) -> Array:
        flat = np.broadcast_to(values, curve.shape).ravel()
        return split_parts(flat) if is_complex else np.where(np.isreal(flat), flat.real, np.nan)

    noise = _read_sigma(sigma, curve.shape)
    center = flatten_parts(curve)
    with np.errstate(all="ignore"):
        stderr = _propagate_covariance(
            lambda x: flatten_parts(model(x)), parameters, covariance, center
        )
        half_width = quantile * np.hypot(stderr, np.tile(noise, 2 if is_complex else 1))
        limits = center - half_width, center + half_width
    lower, upper = ((join_parts(limit) if is_complex else limit) for limit in limits)
    return lower.reshape(curve.shape), upper.reshape(curve.shape)


def _read_covariance(pcov: ArrayLike, size: int) -> Array:
    covariance = np.atleast_2d(read_real_array("pcov", pcov))
    if covariance.shape != (size, size):
        raise ValueError(f"pcov must have shape {size, size} to match popt, not {covariance.shape}")
    variances = covariance.diagonal()
    if (is_invalid := ~(variances >= 0)).any():
        index = is_invalid.argmax()
        raise ValueError(f"pcov[{index}, {index}]={variances[index]} is not a variance")
    correlation = _compute_correlation(covariance, (variances > 0) & (variances < np.inf))
    if not (
        abs(correlation - correlation.T).max(initial=0) <= MAX_CORRELATION_ERROR
        and np.linalg.eigvalsh(correlation).min(initial=0) >= -MAX_CORRELATION_ERROR
    ):
        raise ValueError(f"pcov must be symmetric and positive semidefinite, not {pcov!r:.80}")
    return covariance


def _read_sigma(sigma: ArrayLike, shape: tuple[int, ...]) -> Array:
    noise = read_real_array("sigma", sigma)
    if not (noise >= 0).all():
        raise ValueError(f"sigma must be at least 0, not {sigma!r:.80}")
    if noise.shape not in ((), shape):
        raise ValueError(f"sigma must be a scalar or have shape {shape}, not {noise.shape}")
    return np.broadcast_to(noise, shape).ravel()


def _compute_correlation(covariance: Array, selection: NDArray[Any]) -> Array:
    stderr = np.sqrt(covariance.diagonal()[selection])
    return covariance[np.ix_(selection, selection)] / stderr / stderr[:, None]


def _propagate_covariance(
    evaluate_curve: Callable[[Array], Array], parameters: Array, covariance: Array, curve: Array
) -> Array:
    """Return the standard error of each point of `curve`."""
    axes = np.flatnonzero(covariance.diagonal())
    x, stderr = parameters[axes], np.sqrt(covariance.diagonal()[axes])
    is_known = np.isfinite(stderr)
    scales = np.where(is_known, stderr, np.where(x == 0, 1, abs(x)))
    steps = np.maximum(OPTIONS.difference_step * scales, OPTIONS.min_relative_step * abs(x))
    forward, backward = (
        compute_quotients(lambda xs: [*map(evaluate_curve, xs)], parameters, curve, axes, targets)
        for targets in (x + steps, x - steps)
    )
    # At the edge of the model's domain, only one side is defined.
    rows = np.where(np.isfinite(backward), (forward + backward) / 2, forward)
    rows = np.where(np.isfinite(forward), rows, backward)

    eigenvalues, eigenvectors = np.linalg.eigh(_compute_correlation(covariance, axes[is_known]))
    factor = eigenvectors * np.sqrt(np.maximum(eigenvalues, 0)) * stderr[is_known, None]
    curve_stderr = compute_norms(rows[is_known].T @ factor) if is_known.any() else 0.0
    return np.where(rows[~is_known].any(axis=0), np.inf, curve_stderr)
