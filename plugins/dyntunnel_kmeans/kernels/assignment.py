"""The assignment step: each row's nearest center, exactly. Ties go to the lower index.

It is a floating-point filter. `gemm_ranking` scores the centers in float32. If a row's second
score is within the rounding error of its best, all centers within that error are compared by
their exact distances. The error bound is this project's own.
"""

from dataclasses import dataclass
from math import inf
from typing import NamedTuple

import numpy as np

from .gemm_ranking import (
    BEST_CLUSTER,
    BEST_SCORE,
    MIN_RELIABLE_SCORE,
    SCORE_ROUNDOFF,
    SECOND_SCORE,
    TILE_ROWS,
    RankingCenters,
    Tile,
    allocate_tile,
    fill_products,
    prepare_ranking_centers,
    rank_centers,
)
from .jit import Array, ClusterIndex, RowIndex, jit_helper, jit_inline, jit_kernel
from .row_operations import KernelRows, Matrix, compute_squared_distance, to_kernel_rows


@dataclass(frozen=True)
class AssignmentOptions:
    #: Roundoffs allowed per score beyond two per term, for shifting, scaling and conversion.
    extra_roundoff_count: int = 10
    #: Factor of |x|^2 in an upper bound on (|x| + |x - c|)^2 that needs no square root.
    norm_factor: float = 1.25
    #: Factor of |x - c|^2 in that bound, which holds if the two reciprocals sum to 1.
    distance_factor: float = 5


OPTIONS = AssignmentOptions()
_EXTRA_ROUNDOFF_COUNT = OPTIONS.extra_roundoff_count
_NORM_FACTOR = OPTIONS.norm_factor
_DISTANCE_FACTOR = OPTIONS.distance_factor

# An empty output array tells the kernel to skip the distances.
_NO_OUTPUT = np.empty(0)


class Assignment(NamedTuple):
    """Three arrays of shape (n,)."""

    labels: Array
    #: To the nearest center. It is not finite if the row is not.
    squared_distances: Array
    #: To the second-nearest center, approximately.
    second_squared_distances: Array


def assign_rows(rows: Matrix, centers: Array | RankingCenters) -> Assignment:
    if not isinstance(centers, RankingCenters):
        centers = prepare_ranking_centers(centers, rows)
    row_count = rows.shape[0]
    assignment = Assignment(np.empty(row_count, np.int32), np.empty(row_count), np.empty(row_count))
    tile = allocate_tile(centers, row_count, group_count=1)
    _assign_tiles(to_kernel_rows(rows), centers, tile, *assignment)
    return assignment


def fill_labels(rows: Matrix, centers: RankingCenters, labels: Array) -> bool:
    """Assign the rows without computing distances. Return False if a distance is not finite."""
    tile = allocate_tile(centers, len(labels), group_count=1)
    return _assign_tiles(to_kernel_rows(rows), centers, tile, labels, _NO_OUTPUT, _NO_OUTPUT)


@jit_kernel
def _assign_tiles(
    rows: KernelRows,
    centers: RankingCenters,
    tile: Tile,
    labels: Array,
    squared_distances: Array,
    second_squared_distances: Array,
) -> bool:
    n_clusters, ranking = len(centers.squared_norms), tile.rankings[0]
    score_unit, are_finite = 1.0 / centers.scale[0] ** 2.0, True
    for start in range(0, len(labels), TILE_ROWS):
        row_count = min(TILE_ROWS, len(labels) - start)
        products = tile.products[: n_clusters * row_count].reshape(n_clusters, row_count)
        term_count = fill_products(rows, start, centers, tile, products)
        rank_centers(products, centers.squared_norms, tile.rankings)
        for offset in range(row_count):
            i, best_score = RowIndex(start + offset), np.float64(ranking[BEST_SCORE, offset])
            labels[i], squared_norm = ranking[BEST_CLUSTER, offset], tile.squared_norms[offset]
            score_limit = bound_best_score(best_score, squared_norm, term_count)
            if not ranking[SECOND_SCORE, offset] > score_limit:  # NaN takes this branch too.
                labels[i], nearest, second = _assign_exactly(
                    rows, i, centers, products[:, offset], score_limit
                )
                are_finite &= nearest < inf
                if len(squared_distances):
                    squared_distances[i], second_squared_distances[i] = nearest, second
            elif len(squared_distances):
                j = ClusterIndex(labels[i])
                squared_distances[i] = compute_squared_distance(rows, i, centers.exact, j)
                score_gap = ranking[SECOND_SCORE, offset] - best_score
                second_squared_distances[i] = squared_distances[i] + score_gap * score_unit
    return are_finite


@jit_inline
def bound_best_score(best_score: float, squared_norm: float, term_count: int) -> float:
    """Return the score above which a center cannot be the row's nearest, despite rounding."""
    # The error in a difference of two scores, as a fraction of (|x| + |x - c|)^2.
    relative_error = 2 * SCORE_ROUNDOFF * (2 * term_count + _EXTRA_ROUNDOFF_COUNT)
    magnitude = _NORM_FACTOR * squared_norm + _DISTANCE_FACTOR * abs(squared_norm + best_score)
    return best_score + relative_error * magnitude + MIN_RELIABLE_SCORE


@jit_helper
def _assign_exactly(
    rows: KernelRows, i: int, centers: RankingCenters, products: Array, score_limit: float
) -> tuple[int, float, float]:
    """Return the label and two smallest squared distances to centers within `score_limit`."""
    label, nearest, second = 0, inf, inf
    for j in range(len(products)):
        if not centers.squared_norms[j] + products[j] > score_limit:
            squared_distance = compute_squared_distance(rows, i, centers.exact, ClusterIndex(j))
            second = min(second, max(squared_distance, nearest))
            if squared_distance < nearest:
                label, nearest = j, squared_distance
    return label, nearest, second if second < inf else nearest
