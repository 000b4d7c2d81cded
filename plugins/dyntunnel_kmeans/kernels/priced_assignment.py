"""The assignment step with prices: row i goes to the cluster j of least |x_i - c_j|^2 + p_j.

As in `assignment`, float32 scores filter the centers, and exact distances decide. Index k is the
*outlier cluster*, whose distance to every row is 0. Its price is inf if there is none.

Notation: the *reduced cost* of a row and a cluster is their priced distance minus the row's least
one. A row is a *boundary row* if a second cluster's reduced cost is below the *horizon* of the
row's best cluster. Each such pair, and the best one, is an *arc*; see `transportation`.
"""

from math import inf
from typing import NamedTuple

import numpy as np

from .assignment import bound_best_score
from .gemm_ranking import (
    BEST_CLUSTER,
    BEST_SCORE,
    SECOND_SCORE,
    TILE_ROWS,
    RankingCenters,
    Tile,
    allocate_tile,
    fill_products,
    rank_centers,
)
from .jit import Array, ClusterIndex, Count, RowIndex, jit_kernel
from .row_operations import (
    KernelRows,
    ScaledCenters,
    accumulate_row,
    compute_squared_distance,
)

# Scores must not overflow float32.
_MAX_SCORE = 1e37

#: `cost` is the squared distance, and `flow` is the part of the row's weight in this cluster.
ARC = np.dtype([("row", np.int32), ("cluster", np.int32), ("cost", float), ("flow", float)])


class PricedCenters(NamedTuple):
    #: Its `squared_norms` include the prices.
    ranking: RankingCenters
    #: Shape (k + 1,), as are the horizons.
    prices: Array
    horizons: Array


def add_prices(ranking: RankingCenters, prices: Array, horizons: Array) -> PricedCenters:
    squared_norms = ranking.squared_norms.copy()
    add_price_offsets(prices, float(ranking.scale[0]), squared_norms)
    return PricedCenters(ranking._replace(squared_norms=squared_norms), prices, horizons)


@jit_kernel
def add_price_offsets(prices: Array, scale: float, squared_norms: Array) -> None:
    """The error bound of the scores needs prices of at least 0, so they are shifted."""
    min_price = inf
    for j in range(len(squared_norms)):
        min_price = min(min_price, prices[j])
    for j in range(len(squared_norms)):
        squared_norms[j] += min((prices[j] - min_price) * scale * scale, _MAX_SCORE)


def assign_with_prices(
    rows: KernelRows, weights: Array, is_zero: Array, centers: PricedCenters
) -> tuple[Array, Array, Array]:
    """Return each row's label and squared distance, and the arcs of the rows of positive weight.

    A row's arcs are consecutive, and its best one has all of its weight. `is_zero` is empty, or
    marks the rows without a direction, whose distance to every center is 0.
    """
    row_count, n_clusters = len(weights), len(centers.prices) - 1
    labels, costs = np.empty(row_count, np.int32), np.empty(row_count)
    tile, arc_count = allocate_tile(centers.ranking, row_count, group_count=1), 2 * row_count
    while True:
        arcs, scratch = np.empty(arc_count, ARC), np.empty(n_clusters + 1, ARC)
        arc_count = assign_priced_tiles(
            rows, weights, is_zero, centers, tile, labels, costs, arcs, scratch
        )
        if arc_count <= len(arcs):
            return labels, costs, arcs[:arc_count]


@jit_kernel
def assign_priced_tiles(
    rows: KernelRows,
    weights: Array,
    is_zero: Array,
    centers: PricedCenters,
    tile: Tile,
    labels: Array,
    costs: Array,
    arcs: Array,
    candidates: Array,
) -> int:
    """Return the number of arcs. If it exceeds ``len(arcs)``, they are incomplete."""
    ranking, prices, horizons = centers.ranking, centers.prices, centers.horizons
    n_clusters, scores, arc_count = len(prices) - 1, tile.rankings[0], 0
    scale = np.float64(ranking.scale[0])
    for start in range(0, len(labels), TILE_ROWS):
        row_count = min(TILE_ROWS, len(labels) - start)
        products = tile.products[: n_clusters * row_count].reshape(n_clusters, row_count)
        term_count = fill_products(rows, start, ranking, tile, products)
        rank_centers(products, ranking.squared_norms, tile.rankings)
        for offset in range(row_count):
            i, first = RowIndex(start + offset), Count(scores[BEST_CLUSTER, offset])
            best_score, horizon = np.float64(scores[BEST_SCORE, offset]), horizons[first]
            limit = bound_best_score(best_score, tile.squared_norms[offset], term_count)
            limit += horizon * scale * scale
            has_direction = not (len(is_zero) and is_zero[i])
            limit, last = limit if has_direction else inf, first + 1
            if not scores[SECOND_SCORE, offset] > limit:
                first, last = 0, n_clusters
            count, best, min_cost = 0, 0, inf
            for j in range(first, last):
                if not ranking.squared_norms[j] + products[j, offset] > limit:
                    cost = compute_squared_distance(rows, i, ranking.exact, ClusterIndex(j))
                    cost = cost if has_direction else 0.0
                    candidates[count].cluster, candidates[count].cost = j, cost
                    if cost + prices[j] < min_cost:
                        best, min_cost = count, cost + prices[j]
                    count += 1
            if prices[n_clusters] < inf:
                candidates[count].cluster, candidates[count].cost = n_clusters, 0.0
                if prices[n_clusters] < min_cost:
                    best, min_cost = count, prices[n_clusters]
                count += 1
            labels[i] = candidates[best].cluster
            costs[i] = candidates[best].cost
            first_arc = arc_count
            for index in range(count if count > 1 and weights[i] > 0 else 0):
                j = candidates[index].cluster
                reduced_cost = candidates[index].cost + prices[j] - min_cost
                is_outlier_arc = j == n_clusters or labels[i] == n_clusters
                if index == best or reduced_cost < (
                    horizons[n_clusters] if is_outlier_arc else horizon
                ):
                    if arc_count < len(arcs):
                        arc = arcs[arc_count]
                        arc.row, arc.cluster, arc.cost = i, j, candidates[index].cost
                        arc.flow = weights[i] if index == best else 0.0
                    arc_count += 1
            if arc_count == first_arc + 1:
                arc_count = first_arc
    return arc_count


@jit_kernel
def accumulate_residuals(
    rows: KernelRows, labels: Array, weights: Array, centers: ScaledCenters, residuals: Array
) -> None:
    """Apply `accumulate_row` to each row outside the outlier cluster. Weights may be negative."""
    for i in range(len(labels)):
        if labels[i] < len(residuals):
            accumulate_row(rows, i, centers, labels[i], weights[i], residuals)
