"""Selection of k by the Calinski-Harabasz score, with each k warm-started from its neighbors.

Source: Caliński and Harabasz (1974), "A Dendrite Method for Cluster Analysis". The warm starts and
the correction for collinear centers are this project's own.

Notation: with the inertia W_k for k clusters and n rows, the score is

    ((W_1 - W_k) / (k - 1)) / (W_k / (n - k)).
"""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np

from .constraints.specification import reject_constraints
from .estimator import TunnelingKMeans
from .kernels.assignment import assign_rows
from .kernels.jit import Array
from .kernels.kmeans_plusplus import draw_centers
from .rows.dataset import Dataset
from .rows.validation import MAX_CLUSTERS
from .search.lloyd import DescentResult
from .search.pipeline import FitPipeline
from .sweeping import Sweep


@dataclass(frozen=True)
class KSelectionOptions:
    #: Fraction of a single fit's trials for each k, as the previous k's centers are a good start.
    upward_trial_fraction: float = 0.15
    #: Fraction of those trials for a second attempt, from the centers of the next larger k.
    downward_trial_fraction: float = 0.05
    #: Fraction of the trials in each stage after the first.
    later_stage_trial_fraction: float = 0.3
    #: Centers from which collinearity is taken as evidence of one-dimensional data.
    min_collinear_centers: int = 4
    #: Ratio of the centers' second singular value to their first, up to which they are collinear.
    collinearity_tolerance: float = 0.05
    #: Fraction of the inertia that must lie along that line, for further centers to exploit it.
    min_axial_inertia: float = 0.5
    #: Rows from which that fraction is estimated.
    axial_sample_size: int = 2000


OPTIONS = KSelectionOptions()


def sweep(X: Any, ks: Iterable[int], *, sample_weight: Any = None, **params: Any) -> Sweep:
    """Cluster X for each k, and suggest one.

    Parameters
    ----------
    X : array_like or sparse array of shape (n_samples, n_features)
        Anything that `TunnelingKMeans.fit` accepts.
    ks : iterable of int
        The numbers of clusters, such as ``range(2, 11)``.
    sample_weight : array_like of shape (n_samples,), optional
        A non-negative weight for each row.
    **params
        The parameters of `TunnelingKMeans`, except ``n_clusters``, ``init``, ``checkpoint`` and
        the constraints. ``max_time`` applies to the whole sweep.

    Returns
    -------
    Sweep

    Examples
    --------
    >>> from dyntunnel_kmeans import sweep
    >>> sweep([[0], [1], [2], [10], [11], [12], [20], [21], [22]], range(2, 6)).suggested_k
    3
    """
    if unsupported := {"init", "checkpoint", "n_clusters"} & set(params):
        raise ValueError(f"sweep does not accept the parameter {min(unsupported)}")
    ks = _parse_ks(ks)
    estimator = TunnelingKMeans(ks[-1], **params)
    reject_constraints(estimator, "sweep")
    pipeline = estimator._create_pipeline(X, sample_weight)
    if pipeline.uses_tunneling:
        starts = _run_first_stages(pipeline, ks)
    else:
        starts = [pipeline.initialize_directly(k) for k in ks]
    results = _complete_fits(pipeline, starts)

    scores = _compute_scores(pipeline, results)
    best_index = _find_best_index(scores)
    estimator.n_clusters = ks[best_index]
    pipeline.dataset.compute_statistics(results[best_index].centers)  # Caches its labels.
    estimator._store_result(pipeline, results[best_index])
    inertias = [result.inertia for result in results]
    centers = [pipeline.reduction.restore_centers(result.centers) for result in results]
    return Sweep(ks, inertias, centers, scores.tolist(), ks[best_index], estimator)


def _parse_ks(ks: Iterable[int]) -> list[int]:
    if not np.iterable(ks):
        raise TypeError(f"ks must be an iterable of integers, such as range(2, 11), not {ks!r}")
    distinct_ks = set()
    for k in ks:
        if not isinstance(k, int | np.integer) or not 1 <= k <= MAX_CLUSTERS:
            raise ValueError(f"ks must hold integers from 1 to {MAX_CLUSTERS:,}, not {k!r}")
        distinct_ks.add(int(k))
    if not distinct_ks:
        raise ValueError("ks is empty; pass numbers of clusters, such as range(2, 11)")
    return sorted(distinct_ks)


def _run_first_stages(pipeline: FitPipeline, ks: list[int]) -> list[Array]:
    """On the coarsest coreset, go up through `ks` by adding centers, then down by removing them."""
    run_stage = partial(pipeline.run_stage, pipeline.stages[0], pipeline.coresets[0])
    points, weights = pipeline.coresets[0].collect_rows()
    points = points.astype(np.float64, copy=False)  # As the objective has them, for one kernel.
    # For each k, its centers and their inertia.
    solutions = {ks[0]: run_stage(ks[0], "k-means++", OPTIONS.upward_trial_fraction)}
    for smaller_k, k in pairwise(ks):
        centers = solutions[smaller_k][0]
        added = draw_centers(points, weights, k - smaller_k, pipeline.rng, existing_centers=centers)
        solutions[k] = run_stage(k, np.vstack([centers, added]), OPTIONS.upward_trial_fraction)
    downward_ks = [] if pipeline.effort == "quick" else ks[::-1]
    for larger_k, k in pairwise(downward_ks):
        centers = solutions[larger_k][0]
        labels, nearest, second_nearest = assign_rows(points, centers)
        removal_costs = np.bincount(labels, weights * (second_nearest - nearest), larger_k)
        kept = centers[np.argsort(removal_costs)[larger_k - k :]]
        alternative = run_stage(k, kept, OPTIONS.downward_trial_fraction)
        solutions[k] = min(solutions[k], alternative, key=lambda solution: solution[1])
    return [solutions[k][0] for k in ks]


def _complete_fits(pipeline: FitPipeline, starts: list[Array]) -> list[DescentResult]:
    """Run the later stages and the final descent for each k."""
    results: list[DescentResult] = []
    for centers in starts:
        if pipeline.uses_tunneling:
            for stage, coreset in zip(pipeline.stages[1:], pipeline.coresets[1:], strict=False):
                centers, _ = pipeline.run_stage(
                    stage, coreset, len(centers), centers, OPTIONS.later_stage_trial_fraction
                )
            centers = pipeline.tunneling_reduction.restore_centers(centers)
        result = pipeline.refine_and_repair(centers)
        if results and result.inertia > results[-1].inertia:
            # The previous centers, with some repeated, have the previous inertia. A descent from
            # them keeps the inertia from increasing with k.
            result = pipeline.refine_centers(np.resize(results[-1].centers, centers.shape))
        results.append(result)
    return results


def _compute_scores(pipeline: FitPipeline, results: list[DescentResult]) -> Array:
    total_inertia = pipeline.refine_centers(results[0].centers[:1]).inertia
    inertias, ks = np.transpose([(result.inertia, len(result.centers)) for result in results])
    row_count = pipeline.reduction.count_original_rows(results[0].statistics.row_counts)
    with np.errstate(all="ignore"):
        ratios = (total_inertia - inertias) / (ks - 1) / (inertias / (row_count - ks))
    scores = np.where(ks > 1, ratios, np.nan)
    # In one dimension the inertia falls as 1 / k^2 even without groups, so the score keeps rising.
    best_centers = results[_find_best_index(scores)].centers
    if _is_one_dimensional(pipeline.dataset, results[-1].centers, best_centers):
        return scores / (ks + 1)
    return scores


def _find_best_index(scores: Array) -> int:
    return int(np.argmax(np.nan_to_num(scores, nan=-1)))


def _is_one_dimensional(dataset: Dataset, last_centers: Array, best_centers: Array) -> bool:
    """Return whether `last_centers` lie on a line that holds most of the best fit's inertia."""
    if len(last_centers) < OPTIONS.min_collinear_centers:
        return False
    offsets = last_centers - last_centers.mean(axis=0)
    _, singular_values, axes = np.linalg.svd(offsets, full_matrices=False)
    if singular_values[1:].max(initial=0) > OPTIONS.collinearity_tolerance * singular_values[0]:
        return False
    rows, weights = dataset.sample_rows(OPTIONS.axial_sample_size)
    labels, squared_distances, _ = assign_rows(rows, best_centers)
    axial_offsets = rows @ axes[0] - (best_centers @ axes[0])[labels]
    min_inertia = OPTIONS.min_axial_inertia * (weights @ squared_distances)
    return bool(weights @ axial_offsets**2 >= min_inertia)
