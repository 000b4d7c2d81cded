"""Greedy k-means++ seeding.

Source: Arthur and Vassilvitskii (2007), "k-means++: The Advantages of Careful Seeding". Drawing
the later centers in batches is this project's own shortcut.

Notation: D_i^2 is the squared distance from row i to its nearest center so far, and row i is drawn
with a probability proportional to w_i D_i^2. `squared_distances` holds D^2, of shape (n,).
"""

from dataclasses import dataclass
from math import inf
from time import monotonic

import numpy as np

from .assignment import assign_rows
from .jit import Array, ClusterIndex, RowIndex, jit_helper, jit_kernel
from .row_operations import (
    KernelRows,
    Matrix,
    ScaledCenters,
    compute_squared_distance,
    set_center_to_row,
    to_dense,
    to_kernel_rows,
    to_read_only,
)


@dataclass(frozen=True)
class KMeansPlusPlusOptions:
    #: Centers that are drawn one at a time, each at the cost of a pass over the rows per candidate.
    sequential_centers: int = 100
    #: Rows drawn for each of those centers. The one that gives the lowest inertia is taken.
    candidates_per_center: int = 2
    #: Fraction of the centers so far that each later batch adds. One GEMM updates D^2 for a batch.
    batch_fraction: float = 0.15
    #: Matrix values read between checks of the deadline.
    values_per_time_check: int = 2_000_000


OPTIONS = KMeansPlusPlusOptions()
_CANDIDATES_PER_CENTER = OPTIONS.candidates_per_center


def draw_row_indices(weights: Array, count: int, rng: np.random.Generator) -> Array:
    """Sample `count` indices by weight, without replacement until all have been drawn."""
    with np.errstate(divide="ignore", over="ignore"):
        return np.resize(np.argsort(rng.exponential(size=len(weights)) / weights), count)


def draw_centers(
    rows: Matrix,
    weights: Array,
    center_count: int,
    rng: np.random.Generator,
    deadline: float = inf,
    existing_centers: Array | None = None,
) -> Array:
    """Draw `center_count` rows as centers, in addition to any `existing_centers`.

    After `deadline`, all remaining centers are drawn in one batch.
    """
    weights = to_read_only(weights)
    if existing_centers is None:
        squared_distances = np.full(len(weights), inf)
    else:
        squared_distances = assign_rows(rows, existing_centers).squared_distances
    indices, drawn_count = np.empty(center_count, np.int64), 0
    scratch = ScaledCenters.from_array(np.zeros((1, rows.shape[1]))), np.empty((3, len(weights)))
    while drawn_count < center_count:
        is_overdue = drawn_count and monotonic() > deadline
        if drawn_count < OPTIONS.sequential_centers and not is_overdue:
            end = drawn_count + OPTIONS.values_per_time_check // (rows.size + 1) + 1
            batch = indices[drawn_count : min(end, OPTIONS.sequential_centers)]
            uniforms = rng.random((len(batch), OPTIONS.candidates_per_center))
            _draw_sequentially(
                to_kernel_rows(rows), weights, squared_distances, uniforms, *scratch, batch
            )
        else:
            end = drawn_count + int(OPTIONS.batch_fraction * drawn_count)
            batch = indices[drawn_count : center_count if is_overdue else end]
            batch[:] = draw_row_indices(weights * squared_distances, len(batch), rng)
            if drawn_count + len(batch) < center_count:
                assignment = assign_rows(rows, to_dense(rows[batch]))
                squared_distances = np.minimum(squared_distances, assignment.squared_distances)
        drawn_count += len(batch)
    return to_dense(rows[indices])


@jit_kernel
def _draw_sequentially(
    rows: KernelRows,
    weights: Array,
    squared_distances: Array,
    uniforms: Array,
    candidate_center: ScaledCenters,
    scratch: Array,
    indices: Array,
) -> None:
    """Fill `indices` with greedily chosen rows, and update `squared_distances` in place."""
    cumulative_weights, trial_distances, best_distances = scratch[0], scratch[1], scratch[2]
    j = ClusterIndex(0)
    for index in range(len(indices)):
        is_first, total, best_inertia = squared_distances[0] == inf, 0.0, inf
        for i in range(len(weights)):
            total += weights[i] * (1.0 if is_first else squared_distances[i])
            cumulative_weights[i] = total
        for uniform in uniforms[index, : 1 if is_first else _CANDIDATES_PER_CENTER]:
            candidate, inertia = sample_index(cumulative_weights, uniform), 0.0
            set_center_to_row(rows, RowIndex(candidate), candidate_center, j)
            for i in range(len(weights)):
                new = compute_squared_distance(rows, RowIndex(i), candidate_center, j)
                trial_distances[i] = new if new < squared_distances[i] else squared_distances[i]
                inertia += weights[i] * trial_distances[i]
            if not inertia > best_inertia:
                indices[index], best_inertia = candidate, inertia
                trial_distances, best_distances = best_distances, trial_distances
        for i in range(len(weights)):
            squared_distances[i] = best_distances[i]


@jit_helper
def sample_index(cumulative_weights: Array, uniform: float) -> int:
    """Map a uniform number in [0, 1) to an index, by inverse transform sampling."""
    low, high, threshold = 0, len(cumulative_weights) - 1, uniform * cumulative_weights[-1]
    while low < high:
        middle = (low + high) // 2
        low, high = (low, middle) if cumulative_weights[middle] > threshold else (middle + 1, high)
    return low
