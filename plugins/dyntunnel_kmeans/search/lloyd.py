"""Lloyd's algorithm, with drift bounds and over-relaxation. It ends every unconstrained fit.

Source: Lloyd (1982), "Least Squares Quantization in PCM". `kernels.drift` explains the bounds.

Notation: with the residual r_j = sum_i w_i (x_i - c_j), the mean of cluster j is c_j + r_j / W_j.
Moving each center by its shift s_j, to that mean, lowers the inertia by sum_j s_j . r_j. Centers,
shifts and residuals have shape (k, d).
"""

from collections.abc import Callable
from dataclasses import dataclass
from math import inf
from typing import NamedTuple

import numpy as np

from ..kernels.cluster_statistics import ClusterStatistics, are_shifts_negligible
from ..kernels.drift import compute_drift_factor
from ..kernels.jit import Array
from ..rows.dataset import Dataset
from .deadlines import StopCheck

#: The limit for any descent, in case rounding moves rows back and forth indefinitely.
MAX_PASSES = 10_000


@dataclass(frozen=True)
class LloydOptions:
    #: Fraction of a cluster's RMS radius. A smaller shift is the rounding error of its mean, which
    #: is about a block's row count times the machine epsilon.
    radius_tolerance: float = 1e-11
    #: Fraction of a coordinate that is added to that error: one unit in the last place.
    coordinate_tolerance: float = 2.3e-16
    #: The same for sparse rows, which are not summed about the center, and for normalized centers.
    coarse_coordinate_tolerance: float = 1e-13
    #: The drift factor in one dimension, before it is capped at the exact bound of 1.
    drift_safety_factor: float = 1.5


OPTIONS = LloydOptions()


class DescentResult(NamedTuple):
    """The inertia and the statistics come from a full pass at these centers."""

    centers: Array
    inertia: float
    statistics: ClusterStatistics
    pass_count: int
    #: Whether each center is the mean of its rows.
    converged: bool


def run_lloyd(
    dataset: Dataset,
    centers: Array,
    tolerance: float,
    should_stop: StopCheck,
    order_centers: Callable[[Array], Array] = np.copy,
    relaxation: float = 1.0,
    max_passes: int = MAX_PASSES,
) -> DescentResult:
    """Iterate until the centers are fixed, or a step gains less than `tolerance` of the inertia.

    Most passes reassign only the stale rows, but the last is always a full one. `order_centers`
    returns a reordered copy before each full pass, since ties depend on the order. While labels
    change, centers move by `relaxation` times their shift; below 2 that still lowers the inertia.
    """
    metric, pass_count = dataset.metric, 0
    drift = None  # None requests a full pass.
    while True:
        if drift is None:
            centers, statistics = _run_full_pass(dataset, centers, order_centers)
            are_labels_changing = pass_count > 0  # The first step is never over-relaxed.
        else:
            changes = dataset.compute_statistics(centers, drift)
            statistics.merge_from(changes)
            are_labels_changing = bool(changes.residuals.any())
        pass_count, inertia = pass_count + 1, float(statistics.inertias.sum())

        weight_sums = np.where(statistics.row_counts > 0, statistics.weight_sums, inf)
        means = centers + statistics.residuals / weight_sums[:, None]
        shifts = metric.project_centers(means) - centers
        radii = np.sqrt(abs(statistics.inertias / weight_sums))
        converged = is_converged(
            dataset, shifts, centers, radii * metric.compute_center_sensitivity(means)
        )
        is_stalled = pass_count > 1 and np.vdot(shifts, statistics.residuals) < tolerance * inertia
        is_finished = converged or is_stalled or should_stop() or pass_count >= max_passes
        if is_finished and drift is None:
            inertia = metric.inertia_factor * inertia
            return DescentResult(centers, inertia, statistics, pass_count, converged)

        # A result needs a full pass, and a Dask array has no per-row state for any other kind.
        if is_finished or pass_count + 1 == max_passes or not dataset.is_local:
            centers, drift = centers + shifts, None
        else:
            step = shifts * (relaxation if are_labels_changing else 1)
            moved = metric.project_centers(centers + step)
            shifts, centers = moved - centers, moved
            drift = _apply_shifts(shifts, statistics, drift)


def _run_full_pass(
    dataset: Dataset, centers: Array, order_centers: Callable[[Array], Array]
) -> tuple[Array, ClusterStatistics]:
    """Assign all rows, moving empty clusters to the costliest rows while that lowers inertia."""
    previous_inertia = inf
    while True:
        centers = order_centers(centers)
        statistics = dataset.compute_statistics(centers)
        if statistics.row_counts.all():
            return centers, statistics
        if not 0 < (inertia := statistics.inertias.sum()) < previous_inertia:
            return centers, statistics
        row_costs = statistics.max_row_costs
        empty_clusters = np.flatnonzero(statistics.row_counts == 0)[: np.count_nonzero(row_costs)]
        source_clusters = np.argsort(-row_costs, kind="stable")[: len(empty_clusters)]
        centers[empty_clusters] = dataset.read_as_centers(
            statistics.costliest_rows[source_clusters]
        )
        previous_inertia = inertia


def is_converged(dataset: Dataset, shifts: Array, centers: Array, radii: Array) -> bool:
    """Return whether all shifts are within the rounding error of the means."""
    is_coarse = dataset.is_sparse or dataset.metric.is_spherical
    rtol = OPTIONS.coarse_coordinate_tolerance if is_coarse else OPTIONS.coordinate_tolerance
    return are_shifts_negligible(shifts, centers, rtol, OPTIONS.radius_tolerance * radii)


def _apply_shifts(shifts: Array, statistics: ClusterStatistics, drift: Array | None) -> Array:
    """Re-express `statistics` about the shifted centers, in place, and return the new drift."""
    squared_lengths, weight_sums = np.vecdot(shifts, shifts), statistics.weight_sums
    projections = np.vecdot(shifts, statistics.residuals)
    statistics.inertias[:] += weight_sums * squared_lengths - 2 * projections
    statistics.residuals[:] -= weight_sums[:, None] * shifts
    drift_factor = min(1.0, compute_drift_factor(shifts.shape[1], OPTIONS.drift_safety_factor))
    lengths = drift_factor * np.sqrt(squared_lengths)
    # A row's margin shrinks by its own center's move, plus at most the longest of any other.
    return np.asarray((0 if drift is None else drift) + lengths + lengths.max())
