"""The matrix of squared distances from rows to centers, of shape (n, k), in float64.

It uses the expansion |x - c|^2 = |x|^2 + |c|^2 - 2 x . c, so that GEMM does most of the work.
Entries that suffer cancellation are recomputed directly.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from .jit import Array, jit_kernel
from .row_operations import (
    KernelRows,
    Matrix,
    ScaledCenters,
    compute_squared_distance,
    is_dense,
    to_kernel_rows,
)


@dataclass(frozen=True)
class DistanceMatrixOptions:
    #: Matrix entries per tile, few enough to stay in the CPU cache.
    tile_entries: int = 1 << 16
    #: Rows per tile at least, so that GEMM is efficient even with many centers or columns.
    min_tile_rows: int = 128
    #: Fraction of |x|^2. A smaller squared distance has lost digits, and is recomputed.
    cancellation_threshold: float = 1e-4


OPTIONS = DistanceMatrixOptions()
_CANCELLATION_THRESHOLD = OPTIONS.cancellation_threshold


def _copy_tile(squared_distances: Array, out: Array) -> None:
    np.copyto(out, squared_distances)


def fill_distance_matrix(
    rows: Matrix,
    centers: Array,
    out: Array,
    write_tile: Callable[[Array, Array], None] = _copy_tile,
) -> None:
    """Fill `out` tile by tile. ``write_tile(squared_distances, out_tile)`` may convert them."""
    scaled_centers, origin = ScaledCenters.from_array(centers), centers.mean(axis=0)
    # Dense rows are shifted to reduce cancellation. Shifting would make sparse rows dense.
    center_columns = (centers - origin).T if is_dense(rows) else centers.T.copy()
    center_squared_norms = np.vecdot(center_columns.T, center_columns.T)
    entries_per_row = max(centers.shape) if is_dense(rows) else len(centers)
    tile_rows = max(OPTIONS.tile_entries // entries_per_row, OPTIONS.min_tile_rows)
    for start in range(0, rows.shape[0], tile_rows):
        tile = rows[start : start + tile_rows]
        with np.errstate(all="ignore"):
            if is_dense(tile):
                shifted = tile - origin
                row_squared_norms = np.vecdot(shifted, shifted)
            else:
                shifted = tile.astype(np.float64, copy=False)
                row_squared_norms = shifted.power(2).sum(axis=1)
            products = shifted @ center_columns
        _convert_products_to_distances(
            to_kernel_rows(tile), scaled_centers, row_squared_norms, center_squared_norms, products
        )
        write_tile(products, out[start : start + tile_rows])


@jit_kernel
def _convert_products_to_distances(
    rows: KernelRows,
    centers: ScaledCenters,
    row_squared_norms: Array,
    center_squared_norms: Array,
    products: Array,
) -> None:
    """Overwrite the products x . c with squared distances."""
    for i in range(len(row_squared_norms)):
        squared_norm, inexact_count = row_squared_norms[i], 0
        # This loop only counts the inexact entries, so that it vectorizes.
        for j in range(len(center_squared_norms)):
            products[i, j] = squared_norm + center_squared_norms[j] - 2 * products[i, j]
            inexact_count += products[i, j] < _CANCELLATION_THRESHOLD * squared_norm
        for j in range(len(center_squared_norms) if inexact_count else 0):
            if products[i, j] < _CANCELLATION_THRESHOLD * squared_norm:
                products[i, j] = compute_squared_distance(rows, i, centers, j)
