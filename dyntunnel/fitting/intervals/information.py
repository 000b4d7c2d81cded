"""`estimate_covariance`: the inverse of the observed information, by finite differences.

The step along each direction is halved until successive Richardson extrapolations agree, as in
C. J. F. Ridders, "Accurate computation of F'(x) and F'(x) F''(x)", 1982. The Hessian is computed
twice: along the axes, and then along that estimate's eigenvectors, because differences along the
axes lose the small eigenvalues of strongly correlated parameters.

Notation: for k free parameters among p, `directions` has shape (k, p), and derivatives are with
respect to the multiples of its rows.
"""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import combinations
from math import inf, nan
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.optimize import OptimizeResult

from dyntunnel.fitting.covariance import compute_covariance
from dyntunnel.problem.arrays import Array
from dyntunnel.problem.tolerances import EPSILON

from .arguments import read_estimate, read_parameter_bounds
from .cost import Cost


@dataclass(frozen=True)
class InformationOptions:
    #: The limit on the halvings of a step, which starts at about one standard error.
    max_halvings: int = 40
    #: A curvature is accepted at once at this relative error.
    target_error: float = 1e-7
    #: Above this relative error, a curvature is not resolved.
    max_error: float = 0.1
    #: Once a curvature is resolved, rounding dominates if its error has grown by this factor.
    max_error_growth: float = 4.0
    #: A second difference must exceed the rounding error of the function's value by this factor.
    min_rounding_ratio: float = 100.0
    #: The floor on the eigenvalues of the first Hessian, which has a unit diagonal. It limits the
    #: length of the second pass's directions.
    min_eigenvalue: float = 1e-10
    #: An eigenvalue below minus this shows a saddle point. A smaller negative one also arises just
    #: beside a curved valley of equally good parameters.
    saddle_eigenvalue: float = 1e-3
    #: The relative error that is assumed for a direction without curvature.
    null_direction_error: float = 1e-5
    #: The longest Newton step, in standard errors, at a point that counts as the minimum.
    max_newton_step: float = 0.5


OPTIONS = InformationOptions()


class _Derivatives(NamedTuple):
    """The derivatives along one direction, extrapolated from `step` and twice that."""

    first_derivative: float
    curvature: float
    error: float
    step: float


def estimate_covariance(
    negative_log_likelihood: Callable[..., Any],
    x: ArrayLike | OptimizeResult,
    *,
    bounds: Any = (-inf, inf),
    args: Any = (),
) -> Array:
    """Estimate the covariance of a maximum-likelihood estimate, as the inverse of the Hessian.

    Parameters
    ----------
    negative_log_likelihood : callable
        ``negative_log_likelihood(x, *args)`` returns one number. Halve a chi-square.
    x : array_like of shape (p,) or OptimizeResult
        Its minimum. The parameters may have any units.
    bounds : (lower, upper) or scipy.optimize.Bounds, optional
        As in `least_squares`. No point outside them is evaluated. Equal bounds fix a parameter.
    args : tuple, optional
        Additional arguments of the function.

    Returns
    -------
    ndarray of shape (p, p)
        The row and column of a fixed parameter are 0. Those of a parameter that the data cannot
        determine are ``inf``.

    Raises
    ------
    ValueError
        If `x` is not a smooth minimum inside the bounds. `compute_profile_intervals` also applies
        on a bound.

    Examples
    --------
    >>> import numpy as np, dyntunnel
    >>> def poisson_nll(x, count):
    ...     return x[0] - count * np.log(x[0])
    >>> dyntunnel.estimate_covariance(poisson_nll, [3.0], args=(3,)).round(4)
    array([[3.]])
    """
    estimate, name = read_estimate("x", x), "negative_log_likelihood"
    covariance = np.zeros((len(estimate),) * 2)
    with np.errstate(all="ignore"):
        limits = read_parameter_bounds(bounds, estimate)
        cost = Cost(negative_log_likelihood, name, args, estimate, limits)
        if not cost.is_likelihood:
            raise ValueError(
                f"{name} must return one number, not {len(cost.start.outputs)}; sum its terms, "
                "or for residuals use the covariance that least_squares returns"
            )
        if (free := cost.free_indices).size:
            covariance[np.ix_(free, free)] = _invert_hessian(cost)
    return covariance


def _invert_hessian(cost: Cost) -> Array:
    free, x, scales = cost.free_indices, cost.start.x, cost.estimate_scales()
    axes = np.diag(scales)[free]
    along_axes = [_differentiate_along(cost, axis) for axis in axes]
    for index, derivatives in zip(free, along_axes, strict=True):
        if derivatives.error > OPTIONS.max_error and derivatives.curvature != 0:
            raise ValueError(
                f"negative_log_likelihood has no second derivative at x[{index}]={x[index]}, as "
                "on a bound or a nonsmooth point; use compute_profile_intervals, or fix it by "
                "equal bounds"
            )
    hessian = _assemble_hessian(cost, axes, along_axes)
    norms = np.sqrt(abs(hessian.diagonal()))
    norms[norms == 0] = 1
    eigenvalues, eigenvectors = np.linalg.eigh(hessian / norms / norms[:, None])
    if eigenvalues[0] < -OPTIONS.saddle_eigenvalue:
        raise ValueError(f"x={x} is not a minimum: the Hessian has a negative eigenvalue")
    roots = np.sqrt(np.maximum(abs(eigenvalues), OPTIONS.min_eigenvalue))
    directions = (eigenvectors / roots).T / norms @ axes
    whitening = (eigenvectors * roots).T * norms

    along = [_differentiate_along(cost, direction) for direction in directions]
    is_resolved = np.array([d.error <= OPTIONS.max_error and d.curvature > 0 for d in along])
    resolved = [along[index] for index in np.flatnonzero(is_resolved)]
    curvatures, rotation = np.linalg.eigh(
        _assemble_hessian(cost, directions[is_resolved], resolved)
    )
    rotation, roots = rotation[:, curvatures > 0], np.sqrt(curvatures[curvatures > 0])
    newton_step = np.linalg.norm([d.first_derivative for d in resolved] @ rotation / roots)
    if newton_step > OPTIONS.max_newton_step:
        raise ValueError(f"x={x} is not a minimum: one is {newton_step:.2g} standard errors away")

    rows = np.zeros((len(free),) * 2)
    rows[:, : len(roots)] = whitening[is_resolved].T @ rotation * roots
    errors = np.full(len(free), OPTIONS.null_direction_error * (len(roots) < len(free)))
    scaled = compute_covariance(rows, errors, np.empty((len(free), 0))).covariance
    return scaled * scales[free] * scales[free, None]


def _evaluate_differences(cost: Cost, step: Array) -> Array:
    """Return the central first and second differences for `step`."""
    start = cost.start
    forward, backward = (cost.evaluate_point(start.x + s).cost - start.cost for s in (step, -step))
    return np.array([(forward - backward) / 2, forward + backward])


def _differentiate_along(cost: Cost, direction: Array) -> _Derivatives:
    """Return the most accurate estimate. Its curvature is 0 if that vanishes with the step."""
    best = _Derivatives(nan, nan, inf, 1.0)
    coarse = extrapolated = np.full(2, nan)
    first_curvature = nan
    min_difference = OPTIONS.min_rounding_ratio * EPSILON * abs(cost.start.cost)
    for step in 0.5 ** np.arange(OPTIONS.max_halvings):
        differences = _evaluate_differences(cost, step * direction)
        if abs(differences[1]) <= min_difference:
            break
        fine = differences / [step, step**2]
        first_curvature = first_curvature if np.isfinite(first_curvature) else fine[1]
        previous, extrapolated, coarse = extrapolated, (4 * fine - coarse) / 3, fine
        error = abs(previous[1] / extrapolated[1] - 1)
        if error < best.error:
            best = _Derivatives(extrapolated[0], extrapolated[1], error, step)
        has_diverged = error > OPTIONS.max_error_growth * best.error
        if best.error < OPTIONS.target_error or (best.error < OPTIONS.max_error and has_diverged):
            break
    is_flat = np.isfinite(differences[1]) and not abs(coarse[1]) > abs(first_curvature)
    return _Derivatives(0, 0, inf, 1.0) if best.error > OPTIONS.max_error and is_flat else best


def _assemble_hessian(cost: Cost, directions: Array, along: list[_Derivatives]) -> Array:
    """A mixed derivative follows from the curvatures along two directions' sum and difference."""
    hessian = np.diag([derivatives.curvature for derivatives in along])
    for i, j in combinations(np.flatnonzero(hessian.diagonal()), 2):
        estimates = []
        for fraction in (1, 0.5):  # Each point is in the convex hull of points already evaluated.
            first, second = (fraction * along[k].step * directions[k] for k in (i, j))
            total, difference = (
                _evaluate_differences(cost, step)[1] for step in (first + second, first - second)
            )
            estimates.append(
                (total - difference) / (4 * fraction**2 * along[i].step * along[j].step)
            )
        hessian[i, j] = hessian[j, i] = (4 * estimates[1] - estimates[0]) / 3
    if not np.isfinite(hessian).all():
        raise ValueError(f"negative_log_likelihood is not finite all around x={cost.start.x}")
    return hessian
