"""Damped, bounded linear least squares, after a QR reduction to one row per parameter.

Sources: G. H. Golub, "Numerical Methods for Solving Linear Least Squares Problems", 1965;
P. B. Stark and R. L. Parker, "Bounded-Variable Least-Squares: an Algorithm and Applications", 1995.

With residuals r (m,), their Jacobian J (m, n) and its column norms D (n,), the QR factorization of
[J / D, r] gives R (n, n) and q (n,) such that |r + J s|^2 = |q + R (D s)|^2 + constant for any step
s. Every further solve then takes a time that does not depend on m.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from math import inf
from typing import NamedTuple

import numpy as np
from scipy.linalg.lapack import dgels, dgeqrf
from scipy.optimize import lsq_linear

from dyntunnel.fitting.residuals.loss import Loss
from dyntunnel.problem.arrays import Array, Mask, compute_norms

#: A column with a smaller norm counts as zero, because dividing by its norm could overflow.
MIN_COLUMN_NORM = 1e-290
#: The workspace per column that lets LAPACK use its blocked algorithm.
LAPACK_BLOCK_SIZE = 32


@dataclass(frozen=True)
class QRLeastSquaresOptions:
    #: The residuals that are factorized at a time, which avoids a copy of the whole Jacobian.
    block_size: int = 8192
    #: Damping relative to the column norm. Columns that agree to this fraction count as dependent.
    min_damping: float = 1e-11
    #: A robust loss may have negative curvature, so this fraction of the IRLS weight is its floor.
    min_curvature_fraction: float = 0.3
    #: The tolerance of bounded-variable least squares, on a system that is scaled to unit norm.
    bvls_tolerance: float = 1e-14


OPTIONS = QRLeastSquaresOptions()


class TriangularSystem(NamedTuple):
    #: R, upper triangular.
    matrix: Array
    #: q, the residuals in the orthonormal basis of the Jacobian's columns.
    projected_residuals: Array
    #: D.
    column_norms: Array

    def predict_reduction(self, step: Array) -> float:
        """Return the decrease of the cost that the linear model predicts for `step`."""
        change = self.matrix.dot(step * self.column_norms)
        return -float(change.dot(self.projected_residuals) + change.dot(change) / 2)

    def solve_step(self, lower: Array, upper: Array, damping: Array | float = 0.0) -> Array:
        """Return the s between `lower` and `upper` that minimizes |r + J s|^2 + |damping D s|^2."""
        size = len(self.column_norms)
        residual_norm = float(compute_norms(self.projected_residuals)) or 1.0
        matrix, right_side = np.zeros((2 * size, size)), np.zeros(2 * size)
        matrix[:size] = self.matrix
        matrix.ravel()[size * size :: size + 1] = np.maximum(damping, OPTIONS.min_damping)
        right_side[:size] = self.projected_residuals / -residual_norm
        scales = residual_norm / self.column_norms
        scaled_step = dgels(matrix, right_side)[1][:size]
        if not scaled_step.dot(scaled_step) < inf:  # The system has overflowed.
            return np.zeros(size)
        step = scaled_step * scales
        if np.count_nonzero((step < lower) | (step > upper)):
            # SciPy requires each upper bound to be strictly above its lower bound.
            scaled_lower = lower / scales
            scaled_upper = np.maximum(upper / scales, np.nextafter(scaled_lower, np.inf))
            bounds = scaled_lower, scaled_upper
            bvls = lsq_linear(matrix, right_side, bounds, "bvls", tol=OPTIONS.bvls_tolerance)
            is_active = [bvls.active_mask < 0, bvls.active_mask > 0]
            step = np.select(is_active, [lower, upper], bvls.x * scales)
        return step


def factorize_jacobian(
    row_groups: Sequence[Array],
    residuals: Array,
    loss: Loss | None = None,
    min_curvature_fraction: float = OPTIONS.min_curvature_fraction,
) -> TriangularSystem:
    """Reduce the system whose transposed Jacobian is the concatenation of `row_groups`.

    With a robust `loss`, the residuals are reweighted so that the model has the cost's gradient.
    """
    column_norms = np.concatenate([compute_norms(rows) for rows in row_groups])
    column_norms[~(column_norms > MIN_COLUMN_NORM)] = 1.0
    size = len(column_norms)
    triangle = np.zeros((size + 1, size + 1))
    for start in range(0, len(residuals), OPTIONS.block_size):
        span = slice(start, start + OPTIONS.block_size)
        block = np.concatenate([*(rows[:, span] for rows in row_groups), residuals[None, span]])
        block[:size] /= column_norms[:, None]
        if loss and loss.rho:
            row_factors, residual_factors = loss.compute_scaling(
                residuals[span], min_curvature_fraction
            )
            block[:size] *= row_factors
            block[size] *= residual_factors
        if start or block.shape[1] <= size:
            block = np.concatenate([triangle.T, block], axis=1)
        factors = dgeqrf(block.T, lwork=LAPACK_BLOCK_SIZE * (size + 1), overwrite_a=True)[0]
        triangle = np.where(_get_upper_mask(size + 1), factors[: size + 1], 0.0)
    return TriangularSystem(triangle[:size, :size], triangle[:size, size], column_norms)


@lru_cache(maxsize=8)
def _get_upper_mask(size: int) -> Mask:
    return np.tri(size, dtype=bool).T
