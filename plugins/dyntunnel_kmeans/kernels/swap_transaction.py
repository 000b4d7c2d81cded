"""Commit and rollback for the trials of random swap.

A trial changes a working partition, into which it copies only the rows of the clusters that it
touches. Its cost therefore depends on its neighborhood and not on n or k, and a rollback restores
only a few means. This bookkeeping is the project's own.

In the working partition, ``row_states[position]`` is the copy of the row with index
``transaction.row_indices[position]``.
"""

from typing import NamedTuple

import numpy as np

from .jit import Array, RowIndex, jit_helper, jit_inline
from .metrics import convert_scatter_to_inertia
from .partition import ASSIGNED, Partition, add_row
from .row_operations import ScaledCenters, compute_squared_distance

CLUSTER_RECORD = np.dtype(
    [
        # The head of the linked list of its rows, or -1; see `SwapTransaction.next_rows`.
        ("first_row", np.int64),
        ("inertia", np.float64),
        # An estimate of the rise in inertia if the cluster were removed.
        ("removal_cost", np.float64),
        ("is_touched", np.bool_),
    ],
    align=True,
)
COUNTS = np.dtype(
    [("touched_clusters", np.int64), ("loaded_clusters", np.int64), ("loaded_rows", np.int64)]
)


class SwapTransaction(NamedTuple):
    #: The clusters that the trial has touched, in order. Shape (k,), partly used.
    touched_clusters: Array
    #: The rows that have been loaded into the working partition. Shape (n,), partly used.
    row_indices: Array
    #: One `COUNTS` record: how much of those two arrays is in use.
    counts: Array

    #: The other fields are the committed partition, from which each trial starts.
    row_states: Array
    #: For each row, the next row of its cluster, or -1.
    next_rows: Array
    cluster_records: Array
    clusters: Array
    means: ScaledCenters


def create_transaction(partition: Partition) -> SwapTransaction:
    """Return an open transaction that has loaded all of `partition`, ready for a first commit."""
    row_count, n_clusters = len(partition.row_states), len(partition.clusters)
    return SwapTransaction(
        touched_clusters=np.arange(n_clusters, dtype=np.uint16),
        row_indices=np.arange(row_count, dtype=np.uint32),
        counts=np.array([(n_clusters, n_clusters, row_count)], COUNTS),
        row_states=np.empty_like(partition.row_states),
        next_rows=np.empty(row_count, np.int32),
        cluster_records=np.zeros(n_clusters, CLUSTER_RECORD),
        clusters=partition.clusters.copy(),
        means=partition.means.copy(),
    )


@jit_inline
def touch_cluster(transaction: SwapTransaction, j: int) -> None:
    counts = transaction.counts[0]
    if not transaction.cluster_records[j].is_touched:
        transaction.cluster_records[j].is_touched = True
        transaction.touched_clusters[counts.touched_clusters] = j
        counts.touched_clusters += 1


@jit_helper
def load_touched_rows(transaction: SwapTransaction, working_states: Array) -> None:
    """Copy the row states of the clusters that have been touched since the last call."""
    counts = transaction.counts[0]
    position = RowIndex(counts.loaded_rows)
    for index in range(counts.loaded_clusters, counts.touched_clusters):
        i = transaction.cluster_records[transaction.touched_clusters[index]].first_row
        while i >= 0:
            working_states[position] = transaction.row_states[RowIndex(i)]
            transaction.row_indices[position] = i
            position, i = RowIndex(position + 1), transaction.next_rows[RowIndex(i)]
    counts.loaded_rows, counts.loaded_clusters = position, counts.touched_clusters


@jit_helper
def commit_rows(transaction: SwapTransaction, working: Partition, first_pass: int) -> None:
    """Write back the rows of a trial that began at `first_pass`. All must have been loaded.

    The means of changed clusters are recomputed, so that rounding errors do not accumulate.
    """
    counts, records = transaction.counts[0], transaction.cluster_records
    for index in range(counts.touched_clusters):
        j = transaction.touched_clusters[index]
        records[j].first_row, records[j].removal_cost = -1, 0.0
        if working.clusters[j].last_change >= first_pass:
            records[j].inertia, working.clusters[j].row_count = 0.0, 0
    for position in range(counts.loaded_rows):
        i, j = transaction.row_indices[position], working.row_states[position].cluster_ids[ASSIGNED]
        transaction.next_rows[i], records[j].first_row = records[j].first_row, i
        if working.clusters[j].last_change >= first_pass:
            add_row(working, i, j)
    for position in range(counts.loaded_rows):
        i, state = transaction.row_indices[position], working.row_states[position]
        j, weight = state.cluster_ids[ASSIGNED], working.weights[i]
        if working.clusters[j].last_change >= first_pass:
            state.squared_distance = compute_squared_distance(working.rows, i, working.means, j)
            records[j].inertia += convert_scatter_to_inertia(
                weight * state.squared_distance,
                working.means.squared_norms[j],
                working.is_spherical,
            )
        records[j].removal_cost += weight * max(state.candidate_cost - state.squared_distance, 0.0)
        transaction.row_states[i] = state


@jit_helper
def close_transaction(
    transaction: SwapTransaction, working: Partition, first_pass: int, is_accepted: bool
) -> None:
    """Commit the clusters that changed since `first_pass` if `is_accepted`, or roll them back."""
    counts, committed = transaction.counts[0], transaction.means
    source, target = (working.means, committed) if is_accepted else (committed, working.means)
    for index in range(counts.touched_clusters):
        j = transaction.touched_clusters[index]
        transaction.cluster_records[j].is_touched = False
        if working.clusters[j].last_change < first_pass:
            continue
        if is_accepted:
            transaction.clusters[j] = working.clusters[j]
        working.clusters[j] = transaction.clusters[j]
        scale = target.scales[j] = source.scales[j]
        target.squared_norms[j] = source.squared_norms[j]
        for column in range(working.previous_means.shape[1]):
            target.vectors[j, column] = source.vectors[j, column]
            working.previous_means[j, column] = scale * source.vectors[j, column]
    counts.touched_clusters = counts.loaded_clusters = counts.loaded_rows = 0
