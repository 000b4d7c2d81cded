"""Initial centers for a constrained fit, adapted from an unconstrained one.

These heuristics are the project's own.
"""

from dataclasses import dataclass

import numpy as np
from scipy.optimize import brentq, linear_sum_assignment

from ..kernels.assignment import assign_rows
from ..kernels.distances import fill_distance_matrix
from ..kernels.divisive_partition import compute_cell_means
from ..kernels.jit import Array
from ..kernels.kmeans_plusplus import draw_row_indices
from ..kernels.row_operations import to_dense
from ..rows.dataset import Dataset
from ..rows.summaries import Summary

# This avoids a division by zero without size_min.
MIN_LOWER_BOUND = 1e-300


@dataclass(frozen=True)
class RedistributionOptions:
    #: Fraction of the upper bound to which heavy clusters are split. A region of full clusters
    #: would need large prices, and long paths to find them.
    target_occupancy: float = 0.7
    #: Rounds of resampling, since the parts of a split cluster are unequal.
    rounds: int = 4


OPTIONS = RedistributionOptions()


def drop_remote_rows(sample: Dataset, fraction: float, rng: np.random.Generator) -> Dataset:
    """Drop this fraction of the weight, farthest first from k random rows.

    k-means++ would give those rows centers of their own.
    """
    points, weights = sample.collect_rows()
    seeds = draw_row_indices(weights, sample.n_clusters, rng)
    assignment = assign_rows(points, to_dense(points[seeds]))
    distances = assignment.squared_distances
    distances[seeds] = assignment.second_squared_distances[seeds] if len(seeds) > 1 else 0
    order = np.argsort(distances, kind="stable")
    count = np.searchsorted(np.cumsum(weights[order]), (1 - fraction) * weights.sum()) + 1
    kept = np.sort(order[: max(count, sample.n_clusters)])
    return sample.with_rows(points[kept], weights[kept])


def redistribute_centers(
    sample: Dataset, centers: Array, bounds: Array, rng: np.random.Generator
) -> Array:
    """Adapt the centers to a lower and an upper bound, as fractions of the total weight."""
    (lower, upper), mean_load = bounds, 1 / len(centers)
    upper = max(OPTIONS.target_occupancy * upper, mean_load)
    for _ in range(OPTIONS.rounds):
        centers = _resample_centers(sample, centers, lower, upper, rng)
    return centers


def _resample_centers(
    sample: Dataset, centers: Array, lower: float, upper: float, rng: np.random.Generator
) -> Array:
    """Split the clusters that are too heavy, and drop as many light ones.

    The bounds are fractions of the total weight. Each cluster's expected number of centers is
    equal, as far as its load and the bounds allow. Systematic resampling rounds those numbers.
    """
    (points, weights), n_clusters = sample.collect_rows(), len(centers)
    labels = assign_rows(points, centers).labels
    loads = np.bincount(labels, weights, n_clusters) / weights.sum()
    if lower <= loads.min() and loads.max() <= upper:
        return centers
    min_counts = loads / max(upper, 1 / n_clusters)
    max_counts = np.minimum(loads / max(min(lower, 1 / n_clusters), MIN_LOWER_BOUND), n_clusters)

    def compute_surplus(count: float) -> float:
        return float(np.clip(count, min_counts, max_counts).sum() - n_clusters)

    is_bracketed = compute_surplus(0) < 0 < compute_surplus(n_clusters)
    common_count = brentq(compute_surplus, 0, n_clusters) if is_bracketed else 0
    expected_counts = np.cumsum(np.clip(common_count, min_counts, max_counts))
    boundaries = np.floor(expected_counts * (n_clusters / expected_counts[-1]) + 0.5).astype(int)
    counts, order = np.diff(boundaries, prepend=0), np.argsort(labels, kind="stable")
    cluster_rows = np.split(order, np.cumsum(np.bincount(labels, minlength=n_clusters))[:-1])
    parts = [centers[counts == 1]]
    for j in np.flatnonzero(counts > 1):
        members = Summary(points[cluster_rows[j]], weights[cluster_rows[j]])
        if sample.is_sparse:
            means = to_dense(members.points[draw_row_indices(members.weights, counts[j], rng)])
        else:
            means, _ = compute_cell_means(*members, counts[j], counts[j], np.inf)
        parts.append(sample.metric.project_centers(np.resize(means, (counts[j], points.shape[1]))))
    return np.concatenate(parts)


def insert_fixed_centers(centers: Array, fixed_centers: Array) -> Array:
    """Replace the centers that are nearest to the fixed ones, and put those first."""
    if not len(fixed_centers):
        return centers
    costs = np.empty((len(fixed_centers), len(centers)))
    fill_distance_matrix(fixed_centers, centers, costs)
    return np.concatenate([fixed_centers, np.delete(centers, linear_sum_assignment(costs)[1], 0)])
