"""The covariance of fitted parameters, and the parameters that the data cannot determine.

With the Jacobian J (m, n), the covariance for residuals of unit variance is the pseudo-inverse of
J^T J within the null space of the equality constraints. It comes from the singular value
decomposition of J with unit columns. The rank threshold, which follows the error of the finite
differences, is this project's heuristic.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import null_space

from dyntunnel.problem.arrays import Array, Indices, Mask, compute_norms
from dyntunnel.problem.tolerances import RANK_TOLERANCE, TINY

from .solvers.normal_equations import NormalEquations, add_ridge
from .solvers.qr_least_squares import factorize_jacobian

#: Normal equations square the singular values, so they resolve none below about this.
NORMAL_EQUATIONS_ERROR = 5e-8


@dataclass(frozen=True)
class CovarianceOptions:
    #: A singular value counts as 0 below this multiple of the Jacobian's error in its direction.
    error_factor: float = 10.0
    #: The floor on that threshold, for a Jacobian that is exact up to rounding.
    min_threshold: float = 2e-15
    #: Its cap is this smaller multiple of the error, clipped to `threshold_cap_range`, so that an
    #: inaccurate Jacobian does not make every parameter undetermined.
    cap_error_factor: float = 2
    threshold_cap_range: tuple[float, float] = (1e-4, 1e-2)
    #: A parameter is undetermined if its component in the null space of J is larger than the errors
    #: explain, and always if it is larger than this.
    max_null_component: float = 1e-3


OPTIONS = CovarianceOptions()


class CovarianceEstimate(NamedTuple):
    #: For residuals of unit variance. An undetermined parameter's row and column are ``inf``.
    covariance: Array
    undetermined: Indices
    #: The numerical rank of J, which is the number of degrees of freedom that the fit uses.
    rank: int


def compute_covariance(rows: Array, errors: Array, equality_rows: Array) -> CovarianceEstimate:
    """`rows` and `equality_rows` are transposed Jacobians; `errors` are relative, per row."""
    system = factorize_jacobian([rows], np.zeros(rows.shape[1]))
    normals = equality_rows.T / system.column_norms
    feasible_basis = np.eye(len(rows))
    if normals.size:
        unit_normals = normals / (compute_norms(normals)[:, None] + TINY)
        feasible_basis = null_space(unit_normals, RANK_TOLERANCE)
    _, singular_values, right_vectors = np.linalg.svd(system.matrix @ feasible_basis)
    directions = right_vectors @ feasible_basis.T
    covariance, is_undetermined, rank = _invert_decomposition(
        singular_values, directions, system.column_norms, errors
    )
    return CovarianceEstimate(covariance, np.flatnonzero(is_undetermined), int(rank))


def compute_batch_covariances(
    system: NormalEquations, is_fixed: Mask, error: float
) -> tuple[Array, Indices]:
    """Return each fit's covariance and rank. `error` is relative, and `is_fixed` is (c, n)."""
    size, norms = is_fixed.shape[1], system.column_norms
    matrices = system.matrices + is_fixed[:, None] * np.eye(size)
    inverses = np.linalg.inv(add_ridge(matrices))
    covariances, ranks = inverses / (norms[:, None] * norms[:, :, None]), np.full(len(norms), size)
    # The trace bounds the smallest singular value. Only below the cap can one be unresolved.
    cap = np.clip(OPTIONS.cap_error_factor * error * size**0.5, *OPTIONS.threshold_cap_range)
    if (rows := np.flatnonzero(~(abs(inverses.trace(axis1=1, axis2=2)) < cap**-2))).size:
        eigenvalues, vectors = np.linalg.eigh(matrices[rows])
        errors = np.full(size, max(error, NORMAL_EQUATIONS_ERROR))
        covariances[rows], _, ranks[rows] = _invert_decomposition(
            np.sqrt(abs(eigenvalues)), vectors.mT, norms[rows], errors
        )
    covariances[is_fixed[:, None] | is_fixed[:, :, None]] = 0
    return covariances, ranks - is_fixed.sum(axis=1)


def scale_covariance(covariance: Array, cost: Any, degrees_of_freedom: Any) -> Array:
    """Multiply by the residual variance. The result is ``inf`` without a degree of freedom."""
    is_known = np.isfinite(covariance) & (degrees_of_freedom > 0)
    return np.where(is_known, covariance * 2 * cost / np.maximum(degrees_of_freedom, 1), np.inf)


def _invert_decomposition(
    singular_values: Array, directions: Array, column_norms: Array, errors: Array
) -> tuple[Array, Mask, Any]:
    """Return the covariance, the undetermined parameters and the rank, over any leading axes."""
    direction_errors = abs(directions) @ errors
    caps = np.clip(OPTIONS.cap_error_factor * direction_errors, *OPTIONS.threshold_cap_range)
    thresholds = np.clip(OPTIONS.error_factor * direction_errors, OPTIONS.min_threshold, caps)
    is_resolved = singular_values > thresholds
    # An error of J rotates its null space by about that error divided by the spectral gap.
    spectral_gap = singular_values.min(axis=-1, initial=1, where=is_resolved, keepdims=True)
    max_threshold = thresholds.max(axis=-1, initial=0, where=~is_resolved, keepdims=True)
    rotation = OPTIONS.error_factor * max_threshold / spectral_gap
    null_components = np.linalg.norm(directions * ~is_resolved[..., None], axis=-2)
    is_undetermined = null_components > np.minimum(rotation, OPTIONS.max_null_component)

    divisors = np.where(is_resolved, singular_values, np.inf)
    factor = directions / divisors[..., None] / column_norms[..., None, :]
    covariance = factor.mT @ factor
    covariance[is_undetermined[..., None] | is_undetermined[..., None, :]] = np.inf
    return covariance, is_undetermined, is_resolved.sum(axis=-1)
