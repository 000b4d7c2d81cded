"""The sufficient statistics of each cluster, accumulated in a pass of Lloyd's algorithm."""

from math import sqrt
from typing import NamedTuple

import numpy as np

from .assignment import Assignment
from .jit import Array, ClusterIndex, RowIndex, jit_kernel
from .row_operations import KernelRows, ScaledCenters, accumulate_row, compute_squared_distance


class ClusterStatistics(NamedTuple):
    """Sums over each cluster's rows of positive weight. All but `residuals` have shape (k,)."""

    row_counts: Array
    weight_sums: Array
    #: sum_i w_i |x_i - c_j|^2.
    inertias: Array
    #: sum_i w_i (x_i - c_j), of shape (k, d). Summing about the center avoids cancellation.
    residuals: Array
    #: The largest term of `inertias`, and the index of its row.
    max_row_costs: Array
    costliest_rows: Array

    @classmethod
    def create_zeros(cls, centers: Array) -> ClusterStatistics:
        row_counts, weight_sums, inertias, max_row_costs = np.zeros((4, len(centers)))
        residuals, costliest_rows = np.zeros(centers.shape), np.zeros(len(centers), int)
        return cls(row_counts, weight_sums, inertias, residuals, max_row_costs, costliest_rows)

    def merge_from(self, other: ClusterStatistics) -> None:
        """Add statistics that were taken about the same centers."""
        for total, increment in zip(self[:4], other[:4], strict=True):
            total += increment
        is_costlier = other.max_row_costs > self.max_row_costs
        np.copyto(self.costliest_rows, other.costliest_rows, where=is_costlier)
        np.maximum(self.max_row_costs, other.max_row_costs, out=self.max_row_costs)


class LabelCache(NamedTuple):
    """Each row's label from the last pass, or -1, and its drift limit; see `drift`."""

    labels: Array
    drift_limits: Array

    def find_stale_rows(self, drift: Array) -> Array:
        indices = np.empty(len(self.labels), np.int32)
        return indices[: _fill_stale_indices(*self, drift, indices)]


@jit_kernel
def _fill_stale_indices(labels: Array, drift_limits: Array, drift: Array, indices: Array) -> int:
    stale_count = 0
    for i in range(len(labels)):
        indices[stale_count] = i
        stale_count += drift_limits[i] <= drift[labels[i]]
    return stale_count


@jit_kernel
def accumulate_label_changes(
    statistics: ClusterStatistics,
    centers: ScaledCenters,
    drift: Array,
    rows: KernelRows,
    row_indices: Array,
    assignment: Assignment,
    weights: Array,
    cache: LabelCache,
    first_row: int,
) -> None:
    """Update `cache`, and move each relabeled row's terms from its old cluster to its new one.

    `weights` and `cache` cover a block that starts at `first_row` of the data. `rows` and
    `assignment` cover only that block's `row_indices`.
    """
    for position in range(len(row_indices)):
        i, new_label = row_indices[position], assignment.labels[position]
        old_label, weight = cache.labels[i], weights[i]
        squared_distance = assignment.squared_distances[position]
        second_distance = sqrt(assignment.second_squared_distances[position])
        cache.labels[i] = new_label
        cache.drift_limits[i] = drift[new_label] + second_distance - sqrt(squared_distance)
        if old_label == new_label or weight == 0:
            continue
        if weight * squared_distance > statistics.max_row_costs[new_label]:
            statistics.max_row_costs[new_label] = weight * squared_distance
            statistics.costliest_rows[new_label] = first_row + i
        for j, sign in ((new_label, 1.0), (old_label, -1.0)):
            if j >= 0:
                if sign < 0:
                    squared_distance = compute_squared_distance(
                        rows, RowIndex(position), centers, ClusterIndex(j)
                    )
                statistics.row_counts[j] += sign
                statistics.weight_sums[j] += sign * weight
                statistics.inertias[j] += sign * weight * squared_distance
                accumulate_row(rows, position, centers, j, sign * weight, statistics.residuals)


@jit_kernel
def are_shifts_negligible(shifts: Array, centers: Array, rtol: float, atols: Array) -> bool:
    """Return whether ``|shifts[j]| <= rtol * |centers[j]| + atols[j]`` in every coordinate."""
    for j in range(len(centers)):
        for column in range(centers.shape[1]):
            if abs(shifts[j, column]) > rtol * abs(centers[j, column]) + atols[j]:
                return False
    return True
