"""For each row, the few clusters to which Hartigan's method may move it.

This heuristic is the project's own. The centers are divided round-robin into as many groups as a
row has candidates, and the nearest center of each group is a candidate. That costs no more than
finding the nearest center overall. The list always includes the nearest other center, and usually
most of the next nearest.
"""

from dataclasses import dataclass
from math import inf

import numpy as np

from .gemm_ranking import (
    BEST_CLUSTER,
    BEST_SCORE,
    MIN_RELIABLE_SCORE,
    TILE_ROWS,
    RankingCenters,
    Tile,
    allocate_tile,
    fill_products,
    rank_centers,
)
from .jit import Array, ClusterIndex, RowIndex, jit_helper, jit_kernel
from .partition import ASSIGNED, CANDIDATE_COUNT, UNASSIGNED, Record, invalidate_row
from .row_operations import KernelRows, Matrix, compute_squared_distance, to_kernel_rows


@dataclass(frozen=True)
class CandidateClusterOptions:
    #: Fraction of |x|^2. float32 scores cannot order smaller squared distances, so such a row's
    #: list is built from exact distances.
    score_resolution: float = 2e-5


OPTIONS = CandidateClusterOptions()
_SCORE_RESOLUTION = OPTIONS.score_resolution


def rebuild_candidates(rows: Matrix, centers: RankingCenters, row_states: Array) -> None:
    """Rebuild each row's candidates, and make it stale. Unassigned rows get the nearest center."""
    tile = allocate_tile(centers, len(row_states), CANDIDATE_COUNT)
    _rebuild_tiles(to_kernel_rows(rows), centers, tile, row_states, np.empty(1 + CANDIDATE_COUNT))


@jit_kernel
def _rebuild_tiles(
    rows: KernelRows, centers: RankingCenters, tile: Tile, row_states: Array, scratch: Array
) -> None:
    n_clusters, rankings = len(centers.squared_norms), tile.rankings
    for start in range(0, len(row_states), TILE_ROWS):
        states = row_states[start : start + TILE_ROWS]
        products = tile.products[: n_clusters * len(states)].reshape(n_clusters, len(states))
        fill_products(rows, start, centers, tile, products)
        is_unassigned = states[0].cluster_ids[ASSIGNED] == UNASSIGNED  # All rows are, or none.
        if is_unassigned:
            rank_centers(products, centers.squared_norms, rankings[:1])
        for offset in range(len(states)):
            cluster_ids = states[offset].cluster_ids
            if is_unassigned:
                cluster_ids[ASSIGNED] = rankings[0, BEST_CLUSTER, offset]
            products[cluster_ids[ASSIGNED], offset] = inf  # A row's own cluster is no candidate.
        rank_centers(products, centers.squared_norms, rankings)
        for last in range(1, len(rankings)):  # An insertion sorting network on the groups.
            for group in range(last, 0, -1):
                _compare_and_swap(rankings[group - 1], rankings[group])
        for offset in range(len(states)):
            state, squared_norm = states[offset], tile.squared_norms[offset]
            invalidate_row(state)
            for group in range(len(rankings)):
                state.cluster_ids[1 + group] = rankings[group, BEST_CLUSTER, offset]
            resolution = _SCORE_RESOLUTION * squared_norm + MIN_RELIABLE_SCORE
            if not squared_norm + rankings[0, BEST_SCORE, offset] > resolution:
                i = RowIndex(start + offset)
                _rebuild_exactly(rows, i, centers, state, is_unassigned, scratch)


@jit_helper
def _compare_and_swap(first: Array, second: Array) -> None:
    """Put each row's better center in `first`. It is branch-free, so that it vectorizes."""
    for i in range(first.shape[1]):
        first_score, second_score = first[BEST_SCORE, i], second[BEST_SCORE, i]
        first_cluster, second_cluster = first[BEST_CLUSTER, i], second[BEST_CLUSTER, i]
        index_change = (second_cluster - first_cluster) * np.float32(second_score < first_score)
        first[BEST_CLUSTER, i] = first_cluster + index_change
        second[BEST_CLUSTER, i] = second_cluster - index_change
        first[BEST_SCORE, i] = np.fmin(first_score, second_score)
        second[BEST_SCORE, i] = np.fmax(first_score, second_score)


@jit_helper
def _rebuild_exactly(
    rows: KernelRows,
    i: int,
    centers: RankingCenters,
    state: Record,
    is_unassigned: bool,
    sort_keys: Array,
) -> None:
    """List the nearest centers by exact distance. An assigned row's own cluster stays first."""
    cluster_ids, assigned = state.cluster_ids, state.cluster_ids[ASSIGNED]
    for slot in range(len(sort_keys)):
        sort_keys[slot] = inf
    for j in range(len(centers.squared_norms)):
        squared_distance = compute_squared_distance(rows, i, centers.exact, ClusterIndex(j))
        key = squared_distance if is_unassigned or j != assigned else -1.0
        slot = len(sort_keys) - 1
        if key < sort_keys[slot]:
            while slot and key < sort_keys[slot - 1]:
                sort_keys[slot], cluster_ids[slot] = sort_keys[slot - 1], cluster_ids[slot - 1]
                slot -= 1
            sort_keys[slot], cluster_ids[slot] = key, j
