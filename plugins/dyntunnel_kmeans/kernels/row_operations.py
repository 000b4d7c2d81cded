"""The operations on one row and one center, each for dense and for sparse rows.

Other kernels are written once on top of these. On a sparse row an operation takes time in
proportion to its stored values, except that `set_center_to_row` must clear all d columns.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from .jit import Array, RowIndex, jit_reduction, overload_dense_and_sparse

#: A NumPy array, or a SciPy CSR array in canonical format (sorted, distinct column indices).
type Matrix = Any
#: A read-only C-contiguous float32 or float64 array, or `SparseRows`.
type KernelRows = Any


@dataclass(frozen=True)
class RowOperationOptions:
    #: Columns. Narrower float32 rows are converted to float64, as single precision saves nothing.
    min_float32_columns: int = 5
    #: Fraction of the subtracted term. A sparse squared distance below it has lost too many digits
    #: to cancellation, and is recomputed over all columns.
    cancellation_threshold: float = 1e-5


OPTIONS = RowOperationOptions()
_CANCELLATION_THRESHOLD = OPTIONS.cancellation_threshold


class SparseRows(NamedTuple):
    """The arrays of a CSR matrix, under SciPy's names."""

    indptr: Array
    indices: Array
    data: Array


class ScaledCenters(NamedTuple):
    """Center j is ``scales[j] * vectors[j]``.

    Moving a center toward a sparse row shrinks all of its columns. The scale does that in O(1).
    For dense rows the scales stay 1.
    """

    #: Shape (k, d).
    vectors: Array
    #: Shape (k,).
    scales: Array
    #: |c_j|^2, of shape (k,).
    squared_norms: Array

    @classmethod
    def from_array(cls, centers: Array) -> ScaledCenters:
        """Wrap `centers` without copying them."""
        return cls(centers, np.ones(len(centers)), np.vecdot(centers, centers).astype(np.float64))

    def copy(self) -> ScaledCenters:
        return ScaledCenters(*(array.copy() for array in self))

    def to_array(self) -> Array:
        return np.asarray(self.vectors * self.scales[:, None])


def is_dense(rows: Matrix) -> bool:
    return isinstance(rows, np.ndarray)


def to_dense(rows: Matrix) -> Array:
    """Return a C-contiguous float64 copy, which is the layout of centers."""
    return np.array(rows if is_dense(rows) else rows.toarray(), np.float64, order="C")


def to_kernel_rows(rows: Matrix) -> KernelRows:
    """Convert rows to one of the three types that kernels are compiled for."""
    if not is_dense(rows):
        indptr, indices = to_read_only(rows.indptr, np.int64), to_read_only(rows.indices, np.int32)
        return SparseRows(indptr, indices, to_read_only(rows.data))
    is_float32 = rows.dtype == np.float32 and rows.shape[1] >= OPTIONS.min_float32_columns
    return to_read_only(rows, np.float32 if is_float32 else np.float64)


def to_read_only(array: Array, dtype: type = np.float64) -> Array:
    """Return an aligned, contiguous, read-only array; a view if possible.

    numba types writable and read-only arrays differently, and would compile each kernel for both.
    """
    array = np.ascontiguousarray(array, dtype)
    if (flags := array.flags).writeable or not flags.aligned:
        array = array.view() if flags.aligned else array.copy()
        array.setflags(write=False)
    return array


@jit_reduction
def compute_dense_squared_distance(rows: Array, i: int, centers: Array, j: int) -> float:
    """Return ``|rows[i] - centers[j]|^2``, accumulated in the precision of `centers`."""
    if rows.shape[1] == 2:
        dx, dy = rows[i, 0] - centers[j, 0], rows[i, 1] - centers[j, 1]
        return dx * dx + dy * dy
    total = centers.dtype.type(0)
    for column in range(rows.shape[1]):
        difference = rows[i, column] - centers[j, column]
        total += difference * difference
    return total


def _compute_distance_dense(rows: KernelRows, i: int, centers: ScaledCenters, j: int) -> float:
    return compute_dense_squared_distance(rows, i, centers.vectors, j)


def _compute_distance_sparse(rows: SparseRows, i: int, centers: ScaledCenters, j: int) -> float:
    """The columns that the row does not store contribute |c|^2 minus its stored columns' part."""
    vector, scale = centers.vectors[j], centers.scales[j]
    total, stored_squared_norm = 0.0, 0.0
    for entry in range(np.uint64(rows.indptr[i]), np.uint64(rows.indptr[i + 1])):
        coordinate = scale * vector[RowIndex(rows.indices[entry])]
        total += (rows.data[entry] - coordinate) ** 2
        stored_squared_norm += coordinate * coordinate
    squared_distance = total + (centers.squared_norms[j] - stored_squared_norm)
    if not squared_distance < _CANCELLATION_THRESHOLD * stored_squared_norm:
        return squared_distance
    entry = rows.indptr[i]
    for column in range(len(vector)):
        if entry < rows.indptr[i + 1] and rows.indices[entry] == column:
            entry += 1
        else:
            total += (scale * vector[column]) ** 2
    return total


def _set_center_dense(rows: KernelRows, i: int, centers: ScaledCenters, j: int) -> None:
    squared_norm = 0.0
    for column in range(rows.shape[1]):
        centers.vectors[j, column] = rows[i, column]
        squared_norm += rows[i, column] * rows[i, column]
    centers.squared_norms[j] = squared_norm


def _set_center_sparse(rows: SparseRows, i: int, centers: ScaledCenters, j: int) -> None:
    squared_norm = 0.0
    for column in range(centers.vectors.shape[1]):
        centers.vectors[j, column] = 0.0
    for entry in range(rows.indptr[i], rows.indptr[i + 1]):
        centers.vectors[j, rows.indices[entry]] = rows.data[entry]
        squared_norm += rows.data[entry] * rows.data[entry]
    centers.scales[j], centers.squared_norms[j] = 1.0, squared_norm


def _move_center_dense(
    rows: KernelRows, i: int, centers: ScaledCenters, j: int, fraction: float
) -> None:
    vectors = centers.vectors
    step, squared_norm = vectors.dtype.type(fraction), vectors.dtype.type(0)
    for column in range(rows.shape[1]):
        coordinate = vectors[j, column] + step * (rows[i, column] - vectors[j, column])
        vectors[j, column] = coordinate
        squared_norm += coordinate * coordinate
    centers.squared_norms[j] = squared_norm


def _move_center_sparse(
    rows: SparseRows, i: int, centers: ScaledCenters, j: int, fraction: float
) -> None:
    vector, scale, norm_diff = centers.vectors[j], centers.scales[j] * (1 - fraction), 0.0
    step = fraction / scale
    for entry in range(rows.indptr[i], rows.indptr[i + 1]):
        previous, increment = vector[rows.indices[entry]], step * rows.data[entry]
        vector[rows.indices[entry]] = previous + increment
        norm_diff += increment * (2 * previous + increment)
    centers.scales[j] = scale
    centers.squared_norms[j] = (1 - fraction) ** 2 * centers.squared_norms[j] + scale**2 * norm_diff


def _accumulate_dense(
    rows: KernelRows, i: int, centers: ScaledCenters, j: int, weight: float, sums: Array
) -> None:
    for column in range(rows.shape[1]):
        sums[j, column] += weight * (rows[i, column] - centers.vectors[j, column])


def _accumulate_sparse(
    rows: SparseRows, i: int, centers: ScaledCenters, j: int, weight: float, sums: Array
) -> None:
    for entry in range(rows.indptr[i], rows.indptr[i + 1]):
        sums[j, rows.indices[entry]] += weight * rows.data[entry]


#: Return |x_i - c_j|^2.
compute_squared_distance = overload_dense_and_sparse(
    _compute_distance_dense, _compute_distance_sparse
)
#: Set c_j = x_i.
set_center_to_row = overload_dense_and_sparse(_set_center_dense, _set_center_sparse)
#: Set c_j += fraction * (x_i - c_j). The fraction may be negative.
move_center_toward_row = overload_dense_and_sparse(_move_center_dense, _move_center_sparse)
#: Add weight * (x_i - c_j) to ``sums[j]``, which avoids cancellation. For sparse rows it adds
#: weight * x_i, and the caller subtracts the center.
accumulate_row = overload_dense_and_sparse(_accumulate_dense, _accumulate_sparse)
