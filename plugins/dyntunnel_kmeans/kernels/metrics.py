"""Everything that differs between Euclidean and spherical (cosine) K-means.

Source: Dhillon and Modha (2001), "Concept Decompositions for Large Sparse Text Data Using
Clustering", for spherical K-means.

With the cosine metric, rows and centers are unit vectors, and |x - c|^2 = 2 (1 - cos). Kernels
therefore compute squared Euclidean distances for both metrics. What differs is that a center is
its cluster's mean scaled to unit length, and the cost of moving a row.
"""

from math import inf, sqrt
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from .jit import Array, jit_helper, jit_inline, jit_kernel, jit_reduction
from .row_operations import Matrix, is_dense, to_kernel_rows

# NumPy reduces slowly along rows of up to this many columns, so they are transposed first.
MAX_TRANSPOSED_COLUMNS = 7
# This keeps the reciprocal of a mean's norm finite where a cluster's rows cancel.
MIN_MEAN_NORM = 1e-30


class Metric:
    """The Euclidean metric, and the interface that `CosineMetric` overrides."""

    name = "euclidean"
    is_spherical = False
    #: Converts the kernels' squared distances to the reported inertia.
    inertia_factor = 1.0

    def transform_rows(self, rows: Matrix) -> Matrix:
        """Return the rows in the space in which distances are computed."""
        return rows

    def find_zero_rows(self, rows: Matrix) -> Array | None:
        """Return a mask of the rows that have no direction, if the metric ignores such rows."""
        return None

    def project_centers(self, means: Array) -> Array:
        """Return the optimal centers of clusters with these means."""
        return means

    def compute_center_sensitivity(self, means: Array) -> Array | float:
        """Return how far each center moves per unit of a small displacement of its mean."""
        return 1.0

    def compute_bounds(self, rows: Matrix) -> tuple[Array, Array]:
        """Return the lower and upper bounds of any center, each of shape (d,)."""
        if not is_dense(rows):
            return rows.min(axis=0).toarray().ravel(), rows.max(axis=0).toarray().ravel()
        columns = rows.T.copy() if rows.shape[1] <= MAX_TRANSPOSED_COLUMNS else rows.T
        return columns.min(axis=1), columns.max(axis=1)

    def write_distances(self, squared_distances: Array, out: Array) -> None:
        """Convert the kernels' squared distances to the distances that `transform` reports."""
        np.sqrt(squared_distances, out=out, casting="same_kind")


class CosineMetric(Metric):
    """The distance 1 - cos."""

    name = "cosine"
    is_spherical = True
    inertia_factor = 0.5

    def transform_rows(self, rows: Matrix) -> Matrix:
        return normalize_rows(rows)[0]

    def find_zero_rows(self, rows: Matrix) -> Array:
        return np.asarray(~rows.any(axis=1) if is_dense(rows) else np.diff(rows.indptr) == 0)

    def project_centers(self, means: Array) -> Array:
        centers, norms = normalize_rows(means)
        centers[norms == 0, 0] = 1  # If a cluster's rows cancel, every direction is optimal.
        return np.asarray(centers)

    def compute_center_sensitivity(self, means: Array) -> Array:
        return np.asarray(1 / (np.linalg.norm(means, axis=1) + MIN_MEAN_NORM))

    def compute_bounds(self, rows: Matrix) -> tuple[Array, Array]:
        return np.full(rows.shape[1], -1.0), np.full(rows.shape[1], 1.0)

    def write_distances(self, squared_distances: Array, out: Array) -> None:
        np.multiply(squared_distances, self.inertia_factor, out=out, casting="same_kind")


EUCLIDEAN = Metric()
METRICS = {metric.name: metric for metric in (EUCLIDEAN, CosineMetric())}


def get_metric(name: Any) -> Metric:
    if not isinstance(name, str) or name not in METRICS:
        raise ValueError(f"metric must be 'euclidean' or 'cosine', not {name!r}")
    return METRICS[name]


@jit_inline
def compute_hartigan_cost(
    squared_distance: float,
    weight: float,
    weight_sum: float,
    mean_squared_norm: float,
    is_spherical: bool,
) -> float:
    """Return the rise in a cluster's inertia when a row joins it, per unit of the row's weight.

    `squared_distance` is from the row to the cluster's mean. The result accounts for the mean
    moving toward the row. With a negative `weight`, it is the saving when the row leaves.
    """
    if not is_spherical:
        return squared_distance * weight_sum / (weight_sum + weight)
    # The inertia is 2 (W - |s|), where s is the weighted sum of the rows. When the row joins,
    # |s|^2 rises by `weight * growth`.
    sum_squared_norm = weight_sum * weight_sum * mean_squared_norm
    growth = weight_sum * (1 + mean_squared_norm - squared_distance) + weight
    old_norm = sqrt(max(sum_squared_norm, 0.0))
    new_norm = sqrt(max(sum_squared_norm + weight * growth, 0.0))
    return max(2 - 2 * growth / (old_norm + new_norm), 0.0)


@jit_inline
def convert_scatter_to_inertia(
    scatter: float, mean_squared_norm: float, is_spherical: bool
) -> float:
    """Convert weighted squared distances to a cluster's mean into those to its center."""
    return 2 * scatter / (1 + sqrt(max(mean_squared_norm, 0.0))) if is_spherical else scatter


def normalize_rows(rows: Matrix) -> tuple[Matrix, Array]:
    """Return the rows scaled to unit length, and their norms. Rows of zeros are unchanged."""
    kernel_rows, norms = to_kernel_rows(rows), np.empty(rows.shape[0])
    if is_dense(rows):
        indptr = np.arange(len(rows) + 1) * rows.shape[1]
        out = np.empty(rows.shape, kernel_rows.dtype)
        _normalize_values(kernel_rows.ravel(), indptr, out.ravel(), norms)
        return out, norms
    out = np.empty(rows.nnz)
    _normalize_values(kernel_rows.data, kernel_rows.indptr.copy(), out, norms)
    return csr_array((out, rows.indices, rows.indptr), rows.shape), norms


@jit_kernel
def _normalize_values(values: Array, indptr: Array, out: Array, norms: Array) -> None:
    """Each row is first divided by one of its values, so that its multiples give the same bits."""
    for i in range(len(norms)):
        row, unit_row = values[indptr[i] : indptr[i + 1]], out[indptr[i] : indptr[i + 1]]
        first_nonzero = 0
        while first_nonzero < len(row) and row[first_nonzero] == 0:
            first_nonzero += 1
        pivot = abs(row[first_nonzero]) if first_nonzero < len(row) else row.dtype.type(1)
        norm = _divide_row(row, pivot, unit_row)
        if norm == inf:  # The largest magnitude is a pivot that cannot overflow.
            for value in row:
                pivot = max(pivot, abs(value))
            norm = _divide_row(row, pivot, unit_row)
        norms[i], factor = pivot * norm, unit_row.dtype.type(1 / norm if norm != 0 else 0)
        for entry in range(len(row)):
            unit_row[entry] *= factor


@jit_helper
def _divide_row(row: Array, pivot: float, out: Array) -> float:
    """Write ``row / pivot`` to `out`, and return its norm."""
    for entry in range(len(row)):
        out[entry] = row[entry] / pivot
    return _compute_norm(out)


@jit_reduction
def _compute_norm(row: Array) -> float:
    total = row.dtype.type(0)
    for entry in range(len(row)):
        total += row[entry] * row[entry]
    return sqrt(total)
