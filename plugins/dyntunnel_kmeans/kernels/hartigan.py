"""One pass of Hartigan's method: move single rows while that lowers the inertia.

Sources: Hartigan (1975), "Clustering Algorithms"; Hartigan and Wong (1979), "Algorithm AS 136: A
K-Means Clustering Algorithm".

Moving row i from cluster a to cluster b lowers the inertia by w_i times

    W_a / (W_a - w_i) |x_i - c_a|^2  -  W_b / (W_b + w_i) |x_i - c_b|^2,

the *removal saving* minus the *Hartigan cost* of b. Unlike Lloyd's rule, this accounts for both
means moving. A pass visits only the stale rows (see `drift`), and compares only their candidates
(see `candidate_clusters`).
"""

from dataclasses import dataclass
from math import inf, sqrt

from .jit import FALSE, Array, Count, RowIndex, jit_inline, jit_kernel, jit_reduction
from .metrics import compute_hartigan_cost
from .partition import (
    ASSIGNED,
    BEST_CANDIDATE,
    CANDIDATE_COUNT,
    Partition,
    Record,
    has_other_rows,
    move_row,
    promote_candidate,
)
from .row_operations import compute_squared_distance


@dataclass(frozen=True)
class HartiganPassOptions:
    #: Fraction of a row's squared distance. A smaller gain may be rounding, and could cycle.
    min_relative_gain: float = 1e-12
    #: Fraction of the mean's squared norm. It is the same floor, for a row that lies at the mean.
    min_gain_per_squared_norm: float = 1e-26
    #: The drift factor in one dimension. Being above 1, it is conservative in few dimensions.
    drift_safety_factor: float = 2
    #: Squared length added to a spherical mean's before dividing by it, since it can be 0.
    squared_norm_floor: float = 1e-12


OPTIONS = HartiganPassOptions()
_MIN_RELATIVE_GAIN = OPTIONS.min_relative_gain
_MIN_GAIN_PER_SQUARED_NORM = OPTIONS.min_gain_per_squared_norm
_SQUARED_NORM_FLOOR = OPTIONS.squared_norm_floor


@jit_kernel
def visit_stale_rows(
    partition: Partition, drifted_clusters: Array, drift_factor: float
) -> tuple[float, float]:
    """Visit one block. Return the gain, and the block's approximate inertia.

    `drifted_clusters` lists all clusters for the first block of a pass, and is empty otherwise.
    """
    if len(drifted_clusters):
        begin_pass(partition, drifted_clusters, drift_factor)
    gain, inertia, candidate_count = 0.0, 0.0, min(CANDIDATE_COUNT, len(partition.clusters) - 1)
    for i in range(len(partition.row_states)):
        state = partition.row_states[i]
        if is_stale(partition.clusters, state) and partition.weights[i] > 0:
            gain += visit_row(partition, state, RowIndex(i), candidate_count, FALSE)
        inertia += partition.weights[i] * state.squared_distance
    return gain, inertia


@jit_reduction
def begin_pass(partition: Partition, cluster_indices: Array, drift_factor: float) -> None:
    """Add these clusters' displacements in the last pass to their drift, and count a new pass."""
    for index in range(len(cluster_indices)):
        j = cluster_indices[index]
        if partition.clusters[j].last_change == partition.current_pass[0]:
            squared_shift, scale = 0.0, partition.means.scales[j]
            for column in range(partition.previous_means.shape[1]):
                coordinate = scale * partition.means.vectors[j, column]
                squared_shift += (coordinate - partition.previous_means[j, column]) ** 2
                partition.previous_means[j, column] = coordinate
            if partition.is_spherical:
                squared_shift /= partition.means.squared_norms[j] + _SQUARED_NORM_FLOOR
            partition.clusters[j].drift += drift_factor * sqrt(squared_shift)
    partition.current_pass[0] += 1


@jit_inline
def is_stale(clusters: Array, state: Record) -> bool:
    assigned, candidate = state.cluster_ids[ASSIGNED], state.cluster_ids[BEST_CANDIDATE]
    return state.drift_limit < clusters[assigned].drift + clusters[candidate].drift


@jit_inline
def visit_row(
    partition: Partition, state: Record, i: int, candidate_count: int, is_forced: bool
) -> float:
    """Move row i to the best of its first candidates, if that gains or `is_forced`.

    Return the gain, which is negative if a forced move raises the inertia.
    """
    weight, j, saving = partition.weights[i], state.cluster_ids[ASSIGNED], 0.0
    cluster, cost = partition.clusters[j], _select_candidate(partition, state, i, candidate_count)
    if cluster.last_change >= state.last_visit:
        state.squared_distance = compute_squared_distance(partition.rows, i, partition.means, j)
    squared_norm, is_spherical = partition.means.squared_norms[j], partition.is_spherical
    if has_other_rows(cluster, weight):
        saving = compute_hartigan_cost(
            state.squared_distance, -weight, cluster.weight_sum, squared_norm, is_spherical
        )
    state.candidate_cost, state.last_visit = cost, partition.current_pass[0]
    # Spherical costs are differences of numbers near 1, so their rounding error is absolute.
    min_gain = (
        _MIN_RELATIVE_GAIN * (state.squared_distance + is_spherical)
        + _MIN_GAIN_PER_SQUARED_NORM * squared_norm
    )
    if is_forced or saving - cost > min_gain:
        move_row(partition, state, i)
        return weight * (saving - cost)
    margin = max(sqrt(cost) - sqrt(saving), 0.0)
    candidate = partition.clusters[state.cluster_ids[BEST_CANDIDATE]]
    state.drift_limit = cluster.drift + candidate.drift + margin
    return 0.0


@jit_inline
def _select_candidate(partition: Partition, state: Record, i: int, candidate_count: int) -> float:
    """Move the cheapest candidate to the front of the row's list, and return its Hartigan cost."""
    # If the best candidate is unchanged since the last visit, only changed ones can overtake it.
    is_cached = partition.clusters[state.cluster_ids[BEST_CANDIDATE]].last_change < state.last_visit
    changed_since, best_cost = (state.last_visit, state.candidate_cost) if is_cached else (0, inf)
    best_slot, squared_norms = BEST_CANDIDATE, partition.means.squared_norms
    for slot in range(1, 1 + candidate_count):
        j = state.cluster_ids[slot]
        if partition.clusters[j].last_change >= changed_since and j != state.cluster_ids[ASSIGNED]:
            cost = compute_hartigan_cost(
                compute_squared_distance(partition.rows, i, partition.means, j),
                partition.weights[i],
                partition.clusters[j].weight_sum,
                squared_norms[j],
                partition.is_spherical,
            )
            best_slot, best_cost = (slot, cost) if cost < best_cost else (best_slot, best_cost)
    promote_candidate(state, best_slot, Count(BEST_CANDIDATE))
    return best_cost
