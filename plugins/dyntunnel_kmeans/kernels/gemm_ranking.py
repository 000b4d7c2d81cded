"""Approximate ranking of the centers for a tile of rows, by one float32 matrix product (GEMM).

About any origin, |x - c|^2 = |x|^2 + (|c|^2 - 2 x . c). The term in parentheses is the *score* of
center c, and orders the centers as their distances do. Dense data uses one of its rows as the
origin, so that a large offset costs no precision. Rows and centers are scaled so that the longest
center has length 1, which keeps them in the range of float32.

Notation: a tile has t rows. Scores have shape (k, t), so that loops vectorize across rows.
"""

from dataclasses import dataclass
from math import inf
from typing import Any, NamedTuple

import numpy as np

from .jit import (
    Array,
    jit_helper,
    jit_inline,
    jit_kernel,
    jit_reduction,
    multiply_matrices,
    overload_dense_and_sparse,
)
from .row_operations import KernelRows, Matrix, ScaledCenters, SparseRows, is_dense, to_kernel_rows


@dataclass(frozen=True)
class GemmRankingOptions:
    #: Rows per tile. With a power of two, all scores of a row would map to one cache set.
    tile_rows: int = 240
    #: Columns. A loop over fewer does not vectorize, so narrower tiles are filled by columns.
    min_vectorized_columns: int = 8


OPTIONS = GemmRankingOptions()
TILE_ROWS = OPTIONS.tile_rows
_MIN_VECTORIZED_COLUMNS = OPTIONS.min_vectorized_columns

#: The unit roundoff of float32.
SCORE_ROUNDOFF = 2.0**-24
#: Smaller scores may have lost their precision to underflow.
MIN_RELIABLE_SCORE = 1e-30
# This keeps the scale finite if all centers lie at the origin.
MIN_RADIUS = 1e-300
# Distances to dense rows read neither the scales nor the norms of the centers.
_UNUSED = np.empty(0)

#: The indices along the second axis of `Tile.rankings`.
BEST_SCORE, SECOND_SCORE, BEST_CLUSTER = range(3)


class RankingCenters(NamedTuple):
    """Centers, shifted and scaled for the matrix product."""

    #: The original centers, for exact distances.
    exact: ScaledCenters
    #: Shape (1, d), or (1, 0) for sparse rows. It has the dtype of the rows.
    origin: Array
    #: Shape (1,), with the dtype of the rows.
    scale: Array
    #: -2 c, of shape (k, d), or (d, k) for sparse rows.
    coefficients: Array
    #: |c|^2, of shape (k,).
    squared_norms: Array


class Tile(NamedTuple):
    """The float32 scratch arrays for one tile."""

    #: The shifted and scaled rows, of shape (t, d); for sparse rows their products, (t, k).
    rows: Array
    #: |x|^2, of shape (t,).
    squared_norms: Array
    #: Flat storage for -2 x . c, of shape (k, t).
    products: Array
    #: Shape (groups, 3, t); see `rank_centers`.
    rankings: Array


def prepare_ranking_centers(centers: Array, rows: Matrix) -> RankingCenters:
    """Prepare to rank `centers` for `rows`. Of dense rows only the first is read, as the origin."""
    if is_dense(rows):
        exact, origin = ScaledCenters(centers, _UNUSED, _UNUSED), to_kernel_rows(rows[:1])
        scale, coefficients = np.empty(1, origin.dtype), np.empty(centers.shape, np.float32)
        squared_norms = np.empty(len(centers), np.float32)
        fill_coefficients(centers, origin, scale, coefficients, squared_norms)
        return RankingCenters(exact, origin, scale, coefficients, squared_norms)
    exact = ScaledCenters.from_array(centers)
    scale = np.array([1 / np.sqrt(exact.squared_norms.max() or 1)])
    used_columns = np.unique(rows.indices) if rows.nnz < rows.shape[1] else slice(None)
    coefficients = np.empty(centers.shape[::-1], np.float32)
    coefficients[used_columns] = (-2 * scale * centers[:, used_columns]).T
    squared_norms = (exact.squared_norms * scale * scale).astype(np.float32)
    return RankingCenters(exact, np.empty((1, 0)), scale, coefficients, squared_norms)


def allocate_tile(centers: RankingCenters, row_count: int, group_count: int) -> Tile:
    tile_rows, n_clusters = min(row_count, TILE_ROWS), len(centers.squared_norms)
    return Tile(
        np.empty((tile_rows, centers.origin.shape[1] or n_clusters), np.float32),
        np.empty(tile_rows, np.float32),
        np.empty(tile_rows * n_clusters, np.float32),
        np.empty((group_count, 3, tile_rows), np.float32),
    )


@jit_kernel
def fill_coefficients(
    centers: Array, origin: Array, scale: Array, coefficients: Array, squared_norms: Array
) -> None:
    radius = MIN_RADIUS
    for j in range(len(centers)):
        radius = max(radius, _compute_distance_to_origin(centers, j, origin))
    scale[0] = 1 / radius
    for j in range(len(centers)):
        squared_norms[j] = (scale[0] * _compute_distance_to_origin(centers, j, origin)) ** 2
        for column in range(centers.shape[1]):
            coefficients[j, column] = -2.0 * scale[0] * (centers[j, column] - origin[0, column])


@jit_reduction
def _compute_distance_to_origin(centers: Array, j: int, origin: Array) -> float:
    """It accumulates in float64 even if the origin is float32, whose squares could overflow."""
    total = 0.0
    for column in range(centers.shape[1]):
        total += (centers[j, column] - origin[0, column]) ** 2
    return total**0.5


def _fill_products_dense(
    rows: KernelRows, start: int, centers: RankingCenters, tile: Tile, products: Array
) -> int:
    row_count, scale = products.shape[1], centers.scale[0]
    source, origin = rows[start : start + row_count], centers.origin[0]
    if len(origin) < _MIN_VECTORIZED_COLUMNS:
        for i in range(row_count):
            tile.squared_norms[i] = 0
        for column in range(len(origin)):
            offset = origin[column]
            for i in range(row_count):
                value = tile.rows[i, column] = np.float32((source[i, column] - offset) * scale)
                tile.squared_norms[i] += value * value
    else:
        for i in range(row_count):
            squared_norm = np.float32(0)
            for column in range(len(origin)):
                value = np.float32((source[i, column] - origin[column]) * scale)
                tile.rows[i, column] = value
                squared_norm += value * value
            tile.squared_norms[i] = squared_norm
    multiply_matrices(centers.coefficients, tile.rows[:row_count].T, products)
    return rows.shape[1]


def _fill_products_sparse(
    rows: SparseRows, start: int, centers: RankingCenters, tile: Tile, products: Array
) -> int:
    max_term_count = 0
    for i in range(products.shape[1]):
        sums, squared_norm = tile.rows[i], np.float32(0)
        for j in range(len(sums)):
            sums[j] = 0
        first, last = rows.indptr[start + i], rows.indptr[start + i + 1]
        for entry in range(first, last):
            value = np.float32(rows.data[entry] * centers.scale[0])
            coefficients = centers.coefficients[rows.indices[entry]]
            squared_norm += value * value
            for j in range(len(sums)):
                sums[j] += value * coefficients[j]
        for j in range(len(sums)):
            products[j, i] = sums[j]
        tile.squared_norms[i], max_term_count = squared_norm, max(max_term_count, last - first)
    return max_term_count


#: For the tile that begins at row `start`, fill `products` and ``tile.squared_norms``. Return the
#: largest number of terms in a dot product, which bounds its rounding error.
fill_products = overload_dense_and_sparse(_fill_products_dense, _fill_products_sparse)


@jit_helper
def rank_centers(products: Array, center_squared_norms: Array, rankings: Array) -> None:
    """For each row and each group of centers, find the two lowest scores and the best center.

    Center j belongs to group ``j % len(rankings)``.
    """
    row_count = products.shape[1]
    for group in range(len(rankings)):
        for i in range(row_count):
            rankings[group, BEST_SCORE, i], rankings[group, SECOND_SCORE, i] = inf, inf
            rankings[group, BEST_CLUSTER, i] = 0
        for j in range(group, len(center_squared_norms), len(rankings)):
            ranking, center_products = rankings[group], products[j]
            squared_norm = center_squared_norms[j]
            for i in range(row_count):
                _update_ranking(ranking, i, np.float32(j), squared_norm + center_products[i])


@jit_inline
def _update_ranking(ranking: Array, i: int, j: Any, score: Any) -> None:
    """Branch-free, and with the cluster index as a float, so that the caller's loop vectorizes."""
    best_score, second_score = ranking[BEST_SCORE, i], ranking[SECOND_SCORE, i]
    best_cluster = ranking[BEST_CLUSTER, i]
    # min() and max() would spend instructions on NaN, which fails every comparison here.
    index_change, worse_score = (
        (j - best_cluster, best_score) if score < best_score else (np.float32(0), score)
    )
    # An addition compiles to a plain store. A conditional would become a slow masked store.
    ranking[BEST_CLUSTER, i] = best_cluster + index_change
    ranking[SECOND_SCORE, i] = worse_score if worse_score < second_score else second_score
    ranking[BEST_SCORE, i] = score if score < best_score else best_score
