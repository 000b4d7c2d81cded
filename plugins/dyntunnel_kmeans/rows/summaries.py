"""Coresets: small sets of weighted points whose inertia approximates that of all rows.

Dense rows are reduced to the means of cells (`kernels.divisive_partition`), block by block, and
the blocks' coresets are combined by merge-and-reduce. Sparse rows are sampled. These coresets are
heuristic: they carry no bound on the error.

Pickled estimators refer to `Summary` by this module's path, and rely on the order of its fields.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from math import ceil
from time import monotonic
from typing import NamedTuple

import numpy as np
from scipy.sparse import vstack

from ..kernels.divisive_partition import compute_cell_means
from ..kernels.jit import Array
from ..kernels.metrics import Metric, normalize_rows
from ..kernels.row_operations import Matrix, is_dense


@dataclass(frozen=True)
class CoresetOptions:
    """Stored checkpoints depend on these values; see `search.checkpoints`."""

    #: Points per cluster that a coreset gets despite any deadline or size limit.
    min_points_per_cluster: int = 8
    #: Multiple of an even share of the points that each block gets, since blocks may overlap.
    block_oversampling: int = 4
    #: Points per cluster that each block gets at least, since it may hold every cluster.
    min_block_points_per_cluster: int = 4
    #: Multiple of the final size at which pending coresets are reduced, which bounds memory.
    max_pending_factor: int = 5


OPTIONS = CoresetOptions()


class Summary(NamedTuple):
    """Weighted points: a coreset, a sample, or all rows."""

    #: Shape (m, d), dense or sparse.
    points: Matrix
    #: Shape (m,).
    weights: Array


def project_summary(means: Summary, metric: Metric) -> Summary:
    """Turn weighted means into valid rows for the metric.

    A mean of unit vectors is normalized, and its norm moves into its weight, which preserves the
    weighted sum.
    """
    if not metric.is_spherical:
        return means
    points, norms = normalize_rows(means.points)
    if not norms.any():  # All rows cancel.
        return Summary(metric.project_centers(np.zeros(points.shape)), means.weights)
    return Summary(points[norms > 0], (means.weights * norms)[norms > 0])


def concatenate_summaries(summaries: Iterable[tuple[Matrix, Array]]) -> Summary:
    points, weights = zip(*summaries, strict=True)
    if len(points) == 1:
        return Summary(points[0], weights[0])
    stacked = np.concatenate(points) if is_dense(points[0]) else vstack(points, "csr")
    return Summary(stacked, np.concatenate(weights))


def compute_points_per_block(max_points: int, block_count: int, n_clusters: int) -> int:
    """Return the size of each block's coreset, for a merged coreset of `max_points`."""
    point_count = min(max_points, OPTIONS.block_oversampling * max_points // block_count)
    return max(point_count, OPTIONS.min_block_points_per_cluster * n_clusters)


def merge_coresets(
    coresets: Iterable[tuple[Array, Array]], max_points: int, min_points: int, deadline: float
) -> Summary:
    """Reduce coresets to one. After `deadline`, stop reading once there are `min_points`."""
    pending: list[tuple[Array, Array]] = []

    def reduce_pending() -> Summary:
        points, weights = concatenate_summaries(pending)
        return Summary(*compute_cell_means(points, weights, max_points, min_points, deadline))

    for coreset in coresets:
        pending.append(coreset)
        point_count = sum(len(weights) for _, weights in pending)
        if monotonic() > deadline and point_count >= min_points:
            break
        if point_count > OPTIONS.max_pending_factor * max_points:
            pending = [reduce_pending()]
    return reduce_pending()


def draw_stratified_sample(weights: Array, fraction: float, seed: int) -> tuple[Array, Array]:
    """Draw one row from each of ``fraction * n`` strata of equal weight.

    Return the distinct indices, and new weights that have the same total as `weights`.
    """
    stratum_count, cumulative_weights = ceil(fraction * len(weights)), np.cumsum(weights)
    if not (total_weight := cumulative_weights[-1]):
        return np.empty(0, int), np.empty(0)
    uniforms = np.random.default_rng(seed).random(stratum_count)
    quantiles = (np.arange(stratum_count) + uniforms) / stratum_count
    draws = np.searchsorted(cumulative_weights, quantiles * total_weight)
    indices, draw_counts = np.unique(draws, return_counts=True)
    return indices, draw_counts * (total_weight / stratum_count)
