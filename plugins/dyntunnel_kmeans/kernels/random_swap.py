"""Random swap clustering, with Metropolis acceptance.

Sources: Fränti (2018), "Efficiency of Random Swap Clustering"; Metropolis et al. (1953), "Equation
of State Calculations by Fast Computing Machines". The biased proposals, the repair by Hartigan's
method and the early rejection are this project's own heuristics.

One *trial* is a transaction on the partition (see `swap_transaction`):

1. Draw a row in proportion to its term of the inertia, and choose a cluster to move there.
2. Remove that cluster, sending each of its rows to its best candidate.
3. Reinsert the cluster at the drawn row, and reassign the rows near it.
4. Run Hartigan passes on the touched clusters, until they converge or cannot reach acceptance.
5. Accept if the inertia is below E (1 - T log u), where E is the current inertia, T the relative
   temperature, and u uniform in (0, 1].
"""

from dataclasses import dataclass
from math import inf, log
from typing import NamedTuple

import numpy as np

from .hartigan import begin_pass, is_stale, visit_row
from .jit import (
    FALSE,
    TRUE,
    Array,
    ClusterIndex,
    Count,
    RowIndex,
    jit_helper,
    jit_inline,
    jit_inline_ir,
    jit_kernel,
)
from .kmeans_plusplus import sample_index
from .partition import (
    ASSIGNED,
    BEST_CANDIDATE,
    CANDIDATE_COUNT,
    Partition,
    Record,
    invalidate_row,
    promote_candidate,
)
from .row_operations import compute_squared_distance
from .swap_transaction import (
    SwapTransaction,
    close_transaction,
    commit_rows,
    load_touched_rows,
    touch_cluster,
)


@dataclass(frozen=True)
class RandomSwapOptions:
    #: Passes. A trial is rejected once so many more, each with the last one's gain, would not reach
    #: acceptance. Each trial draws its own number, usually near this minimum.
    min_projected_passes: float = 3.0
    #: Passes: the maximum of that number, for data that converges slowly.
    max_projected_passes: float = 15.0
    #: Hartigan passes per trial at most.
    max_passes: int = 200
    #: Probability of moving the drawn row's own cluster or its best candidate, a local move.
    local_move_probability: float = 0.35
    #: Multiple of k. Otherwise the cluster that is cheapest to remove wins a tournament, whose
    #: size is log-uniform up to this.
    max_tournament_factor: float = 2.0
    #: Ratio of squared distances. The reinserted center will move toward the rows around it, so it
    #: takes rows up to this much farther from it than from their own center.
    capture_ratio: float = 1.4
    #: Ratio to the cost of a row's best candidate, up to which the center becomes a candidate.
    candidate_ratio: float = 3.0
    #: Fraction of the inertia. A result that is closer than this to another is the same minimum.
    same_minimum_tolerance: float = 1e-11
    #: Fraction of the inertia by which an accepted result must improve on the best to replace it.
    min_relative_improvement: float = 1e-12
    #: Rows whose staleness can be checked in the time of one visit, for counting work.
    checks_per_visit: int = 16


OPTIONS = RandomSwapOptions()
_MIN_PROJECTED_PASSES = OPTIONS.min_projected_passes
_MAX_PROJECTED_PASSES = OPTIONS.max_projected_passes
_MAX_PASSES = OPTIONS.max_passes
_LOCAL_MOVE_PROBABILITY = OPTIONS.local_move_probability
_MAX_TOURNAMENT_FACTOR = OPTIONS.max_tournament_factor
_CAPTURE_RATIO = OPTIONS.capture_ratio
_CANDIDATE_RATIO = OPTIONS.candidate_ratio
_SAME_MINIMUM_TOLERANCE = OPTIONS.same_minimum_tolerance
_MIN_RELATIVE_IMPROVEMENT = OPTIONS.min_relative_improvement
_CHECKS_PER_VISIT = OPTIONS.checks_per_visit

_INVERSE_GOLDEN_RATIO = 0.6180339887

UNIFORMS_PER_TRIAL = 7
# What each of a trial's uniform random numbers decides.
(
    _ACCEPTANCE,
    _PROJECTED_PASSES,
    _TARGET_CLUSTER,
    _TARGET_ROW,
    _MOVE_TYPE,
    _MOVED_CLUSTER,
    _TOURNAMENT_SIZE,
) = range(UNIFORMS_PER_TRIAL)

PROGRESS = np.dtype(
    [
        # The inertia of the best partition so far, and the pass in which it was accepted.
        ("best_inertia", np.float64),
        ("best_pass", np.int64),
        ("accepted_count", np.int64),
        # Row visits in the last call of `run_trials`.
        ("visit_count", np.int64),
    ]
)


class ChainState(NamedTuple):
    """The state of one Markov chain over local minima."""

    #: Between trials, its clusters and means equal the committed ones.
    working: Partition
    transaction: SwapTransaction
    #: The means of the best partition so far, of shape (k, d).
    best_means: Array
    #: One `PROGRESS` record.
    progress: Array
    #: The cumulative sum of the clusters' inertias, of shape (k,). The last is the total.
    cumulative_inertias: Array
    #: Scratch of shape (n,): the positions in `working.row_states` to visit next.
    worklist: Array
    #: How many of a row's candidates a visit compares.
    candidate_count: int
    drift_factor: float


@jit_kernel
def run_trials(chain: ChainState, uniforms: Array, temperature: float, max_visits: int) -> int:
    """Run a trial per row of `uniforms`, or until `max_visits` is exceeded. Return their number."""
    working, transaction, progress = chain.working, chain.transaction, chain.progress[0]
    progress.visit_count, trial_count, first_pass = 0, 0, Count(0)
    # A new chain's transaction is open, and holds the initial partition.
    is_accepted = transaction.counts[0].loaded_rows > 0
    while True:
        if is_accepted:
            load_touched_rows(transaction, working.row_states)
            commit_rows(transaction, working, first_pass)
            _record_acceptance(chain)
        close_transaction(transaction, working, first_pass, is_accepted)
        if trial_count == len(uniforms) or progress.visit_count > max_visits:
            return trial_count
        first_pass = working.current_pass[0] = working.current_pass[0] + 1
        is_accepted = _run_trial(chain, uniforms[trial_count], temperature)
        trial_count += 1


@jit_inline_ir
def _record_acceptance(chain: ChainState) -> None:
    """Update the cumulative inertias, and the best partition if this one improves on it."""
    working, progress, inertia = chain.working, chain.progress[0], 0.0
    progress.accepted_count += 1
    for j in range(len(chain.cumulative_inertias)):
        inertia += chain.transaction.cluster_records[j].inertia
        chain.cumulative_inertias[j] = inertia
    if inertia < progress.best_inertia * (1 - _MIN_RELATIVE_IMPROVEMENT):
        for j in range(len(chain.cumulative_inertias)):
            if working.clusters[j].last_change > progress.best_pass:
                scale = working.means.scales[j]
                for column in range(chain.best_means.shape[1]):
                    chain.best_means[j, column] = scale * working.means.vectors[j, column]
        progress.best_inertia, progress.best_pass = inertia, working.current_pass[0]


@jit_inline_ir
def _run_trial(chain: ChainState, uniforms: Array, temperature: float) -> bool:
    """Run one trial, and return whether to accept it."""
    transaction, current_inertia = chain.transaction, chain.cumulative_inertias[-1]
    threshold = current_inertia * (1 - temperature * log(1 - uniforms[_ACCEPTANCE]))
    exponent = uniforms[_PROJECTED_PASSES] * uniforms[_PROJECTED_PASSES]
    pass_ratio = _MAX_PROJECTED_PASSES / _MIN_PROJECTED_PASSES
    projected_passes = _MIN_PROJECTED_PASSES * pass_ratio**exponent

    target_cluster = sample_index(chain.cumulative_inertias, uniforms[_TARGET_CLUSTER])
    i = _sample_row(transaction, chain.working.weights, target_cluster, uniforms[_TARGET_ROW])
    j = _select_cluster_to_move(transaction.cluster_records, transaction.row_states[i], uniforms)
    inertia = current_inertia - _remove_cluster(chain, j)
    inertia -= _insert_cluster(chain, j, i)
    for _ in range(_MAX_PASSES if inertia < inf else 0):
        gain = _visit_worklist(chain, _enqueue_stale_rows(chain), FALSE)
        inertia -= gain
        if gain == 0 or not inertia - threshold <= projected_passes * gain:
            break
    is_new_minimum = abs(inertia - current_inertia) > _SAME_MINIMUM_TOLERANCE * current_inertia
    return inertia < threshold and is_new_minimum


@jit_inline
def _sample_row(transaction: SwapTransaction, weights: Array, j: int, uniform: float) -> int:
    """Draw a row of cluster j in proportion to its term of the inertia."""
    record = transaction.cluster_records[j]
    i, remaining = max(record.first_row, 0), uniform * record.inertia
    while transaction.next_rows[i] >= 0:
        remaining -= weights[i] * transaction.row_states[i].squared_distance
        if remaining < 0:
            break
        i = transaction.next_rows[i]
    return i


@jit_helper
def _select_cluster_to_move(records: Array, target_state: Record, uniforms: Array) -> int:
    """Choose a cluster next to the target row, or one that is cheap to remove."""
    if uniforms[_MOVE_TYPE] < _LOCAL_MOVE_PROBABILITY:
        return ClusterIndex(target_state.cluster_ids[int(2 * uniforms[_MOVED_CLUSTER])])
    n_clusters, phase = len(records), uniforms[_MOVED_CLUSTER]
    cheapest = int(phase * n_clusters)
    tournament_size = int((1 + _MAX_TOURNAMENT_FACTOR * n_clusters) ** uniforms[_TOURNAMENT_SIZE])
    for _ in range(1, tournament_size):
        # The golden-ratio sequence spreads the entrants evenly, from a single random number.
        phase += _INVERSE_GOLDEN_RATIO - int(phase + _INVERSE_GOLDEN_RATIO)
        j = min(int(phase * n_clusters), n_clusters - 1)
        cheapest = j if records[j].removal_cost < records[cheapest].removal_cost else cheapest
    return ClusterIndex(cheapest)


@jit_inline_ir
def _remove_cluster(chain: ChainState, j: int) -> float:
    """Move each row of cluster j to its best candidate. Return the gain, which is negative."""
    touch_cluster(chain.transaction, j)
    load_touched_rows(chain.transaction, chain.working.row_states)
    row_count = chain.transaction.counts[0].loaded_rows
    for position in range(row_count):
        chain.worklist[position] = position
    return _visit_worklist(chain, row_count, TRUE)


@jit_inline_ir
def _insert_cluster(chain: ChainState, j: int, i: int) -> float:
    """Restart the empty cluster j at row i, and move nearby rows into it.

    Return the gain, or -inf if row i is alone in its cluster and cannot leave.
    """
    working, transaction = chain.working, chain.transaction
    neighbors = transaction.row_states[i].cluster_ids
    for slot in range(1 + chain.candidate_count):
        touch_cluster(transaction, neighbors[slot])
    load_touched_rows(transaction, working.row_states)
    chain.worklist[0] = 0
    while transaction.row_indices[chain.worklist[0]] != i:
        chain.worklist[0] += 1
    seed_state = working.row_states[chain.worklist[0]]
    if working.clusters[seed_state.cluster_ids[ASSIGNED]].row_count == 1:
        return -inf
    _add_candidate(seed_state, j, TRUE)
    gain, captured_count = _visit_worklist(chain, Count(1), TRUE), Count(0)
    for position in range(transaction.counts[0].loaded_rows):
        state = working.row_states[position]
        squared_distance = compute_squared_distance(
            working.rows, transaction.row_indices[position], working.means, j
        )
        if (
            squared_distance < _CANDIDATE_RATIO * state.candidate_cost
            and state.cluster_ids[ASSIGNED] != j
        ):
            chain.worklist[captured_count] = position
            captured_count += squared_distance < _CAPTURE_RATIO * state.squared_distance
            _add_candidate(state, j, squared_distance < _CAPTURE_RATIO * state.candidate_cost)
    return gain + _visit_worklist(chain, captured_count, TRUE)


@jit_helper
def _add_candidate(state: Record, j: int, is_best: bool) -> None:
    """Make cluster j the row's best candidate if `is_best`, and otherwise at least its second."""
    slot = BEST_CANDIDATE
    while slot < CANDIDATE_COUNT and state.cluster_ids[slot] != j:
        slot += 1
    state.cluster_ids[slot] = j
    promote_candidate(state, slot, BEST_CANDIDATE if is_best else min(slot, BEST_CANDIDATE + 1))
    if is_best:
        invalidate_row(state)


@jit_inline_ir
def _enqueue_stale_rows(chain: ChainState) -> int:
    """Begin a pass over the touched clusters, and return the length of the new worklist."""
    working, transaction, stale_count = chain.working, chain.transaction, RowIndex(0)
    load_touched_rows(transaction, working.row_states)
    counts = transaction.counts[0]
    begin_pass(working, transaction.touched_clusters[: counts.touched_clusters], chain.drift_factor)
    for position in range(counts.loaded_rows):
        chain.worklist[stale_count] = position
        stale_count = RowIndex(
            stale_count + is_stale(working.clusters, working.row_states[position])
        )
    chain.progress[0].visit_count += counts.loaded_rows // _CHECKS_PER_VISIT
    return Count(stale_count)


@jit_helper
def _visit_worklist(chain: ChainState, row_count: int, is_forced: bool) -> float:
    """Visit the listed rows, and touch their clusters and best candidates. Return the gain."""
    working, transaction, gain = chain.working, chain.transaction, 0.0
    for index in range(row_count):
        position = chain.worklist[index]
        state, i = working.row_states[position], transaction.row_indices[position]
        gain += visit_row(working, state, i, 1 if is_forced else chain.candidate_count, is_forced)
        touch_cluster(transaction, state.cluster_ids[ASSIGNED])
        touch_cluster(transaction, state.cluster_ids[BEST_CANDIDATE])
    chain.progress[0].visit_count += row_count
    return gain
