"""A partition of the rows whose cluster means are updated incrementally, one moved row at a time.

It is the state of Hartigan's method and of random swap. Each row has a short list of *candidate*
clusters, the only ones to which it may move. `drift` explains drift limits.
"""

from dataclasses import dataclass
from math import inf
from typing import Any, NamedTuple

import numpy as np

from .jit import Array, RowIndex, jit_inline, jit_kernel
from .row_operations import KernelRows, ScaledCenters, move_center_toward_row, set_center_to_row


@dataclass(frozen=True)
class PartitionOptions:
    #: Candidate clusters per row. It is fixed, so that the cost of a pass does not grow with k.
    candidate_count: int = 8
    #: Fraction of a cluster's weight. If less would remain without a row, the remaining mean would
    #: be rounding error, so the row is treated as the cluster's only one.
    min_remaining_weight: float = 1e-12
    #: Fraction of a cluster's weight that always remains, so that it cannot round to 0 or below.
    weight_floor: float = 1e-16


OPTIONS = PartitionOptions()
CANDIDATE_COUNT = OPTIONS.candidate_count
_MIN_REMAINING_WEIGHT = OPTIONS.min_remaining_weight
_WEIGHT_FLOOR = OPTIONS.weight_floor

#: The cluster index of a row that has not been assigned yet.
UNASSIGNED = np.iinfo(np.uint16).max
#: The first two slots of a row's `cluster_ids`.
ASSIGNED, BEST_CANDIDATE = 0, 1

#: One record of `ROW_STATE`, `CLUSTER_STATE` or another structured dtype.
type Record = Any

ROW_STATE = np.dtype(
    [
        # The summed drift of its cluster and its best candidate at which the row becomes stale.
        ("drift_limit", np.float64),
        # As of its last visit: the squared distance to its cluster's mean, and the Hartigan cost
        # of its best candidate.
        ("squared_distance", np.float64),
        ("candidate_cost", np.float64),
        # The pass of that visit, or 0 if the two values are invalid.
        ("last_visit", np.int32),
        # Its own cluster, followed by its candidates, best first.
        ("cluster_ids", np.uint16, 1 + CANDIDATE_COUNT),
    ],
    align=True,
)
CLUSTER_STATE = np.dtype(
    [
        ("row_count", np.int64),
        ("weight_sum", np.float64),
        ("drift", np.float64),
        # The last pass in which it gained or lost a row.
        ("last_change", np.int64),
    ]
)


class Partition(NamedTuple):
    """The first three fields may cover one block of the rows; the others are shared."""

    rows: KernelRows
    weights: Array
    row_states: Array
    clusters: Array
    #: For the cosine metric too these are the means, and not unit vectors.
    means: ScaledCenters
    #: The means at the start of this pass, of shape (k, d).
    previous_means: Array
    #: The number of the current pass, of shape (1,) so that kernels can advance it.
    current_pass: Array
    is_spherical: bool

    def copy(self) -> Partition:
        """Copy the mutable state, and share the rows and weights."""
        state = (array.copy() for array in self[2:-1])
        return Partition._make((self.rows, self.weights, *state, self.is_spherical))


def create_partition(row_count: int, centers: Array, is_spherical: bool) -> Partition:
    """Return a partition with every row unassigned. The caller fills in `rows` and `weights`."""
    row_states = np.zeros(row_count, ROW_STATE)
    row_states["cluster_ids"] = UNASSIGNED
    return Partition(
        rows=None,
        weights=np.empty(0),
        row_states=row_states,
        clusters=np.zeros(len(centers), CLUSTER_STATE),
        means=ScaledCenters.from_array(centers.copy()),
        previous_means=centers.copy(),
        current_pass=np.ones(1, np.int64),
        is_spherical=is_spherical,
    )


@jit_kernel
def add_rows_to_clusters(partition: Partition) -> None:
    """Add each row to its cluster's mean. The caller first resets the clusters' row counts."""
    for i in range(len(partition.row_states)):
        if partition.weights[i] > 0:
            add_row(partition, RowIndex(i), partition.row_states[i].cluster_ids[ASSIGNED])


@jit_inline
def add_row(partition: Partition, i: int, j: int) -> None:
    cluster, weight = partition.clusters[j], partition.weights[i]
    cluster.weight_sum = weight + (cluster.weight_sum if cluster.row_count else 0.0)
    cluster.row_count, cluster.last_change = cluster.row_count + 1, partition.current_pass[0]
    if weight < cluster.weight_sum:
        move_center_toward_row(partition.rows, i, partition.means, j, weight / cluster.weight_sum)
    else:
        set_center_to_row(partition.rows, i, partition.means, j)


@jit_inline
def has_other_rows(cluster: Record, weight: float) -> bool:
    """Return whether the cluster still has a well-defined mean without a row of this weight."""
    return (
        cluster.row_count > 1
        and cluster.weight_sum - weight > _MIN_REMAINING_WEIGHT * cluster.weight_sum
    )


@jit_inline
def move_row(partition: Partition, state: Record, i: int) -> None:
    """Move row i to its best candidate. Its former cluster becomes that candidate."""
    source, target = state.cluster_ids[ASSIGNED], state.cluster_ids[BEST_CANDIDATE]
    cluster, weight = partition.clusters[source], partition.weights[i]
    if has_other_rows(cluster, weight):
        fraction = -weight / (cluster.weight_sum - weight)
        move_center_toward_row(partition.rows, i, partition.means, source, fraction)
    cluster.row_count, cluster.last_change = cluster.row_count - 1, partition.current_pass[0]
    remaining_weight = max(cluster.weight_sum - weight, _WEIGHT_FLOOR * cluster.weight_sum)
    cluster.weight_sum = remaining_weight if cluster.row_count else 0.0
    add_row(partition, i, target)
    state.cluster_ids[ASSIGNED], state.cluster_ids[BEST_CANDIDATE] = target, source
    invalidate_row(state)


@jit_inline
def invalidate_row(state: Record) -> None:
    """Make a row stale, and discard its cached distances."""
    state.last_visit, state.drift_limit = 0, -inf


@jit_inline
def promote_candidate(state: Record, slot: int, new_slot: int) -> None:
    """Move a candidate to an earlier slot, shifting those in between."""
    candidate = state.cluster_ids[slot]
    for position in range(slot, new_slot, -1):
        state.cluster_ids[position] = state.cluster_ids[position - 1]
    state.cluster_ids[new_slot] = candidate
