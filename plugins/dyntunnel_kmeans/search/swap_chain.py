"""One Markov chain of random swap trials, which restarts when it stagnates.

`kernels.random_swap` describes a trial and its sources. The restart schedule is this project's own.
"""

from dataclasses import dataclass

import numpy as np

from ..kernels.jit import Array
from ..kernels.partition import CANDIDATE_COUNT, Partition
from ..kernels.random_swap import PROGRESS, UNIFORMS_PER_TRIAL, ChainState, run_trials
from ..kernels.row_operations import to_kernel_rows
from ..kernels.swap_transaction import create_transaction
from .deadlines import StopCheck
from .hartigan import HartiganDescent, HartiganSchedule, compute_hartigan_drift_factor
from .objective import KMeansObjective


@dataclass(frozen=True)
class SwapChainOptions:
    #: Multiplications between checks of the time limit: a millisecond or two.
    cost_per_stop_check: float = 3e6
    #: Multiplications per batch at most, so that Ctrl-C is answered within about a second.
    max_batch_cost: float = 2e9
    #: Multiplications that a distance costs beyond one per column.
    distance_overhead: int = 20

    #: Trials without improvement that cause the first restart, per ``k ** stagnation_exponent``.
    stagnation_factor: float = 10.0
    #: Exponent of k in that limit.
    stagnation_exponent: float = 1.15
    #: Factor by which that limit grows with each restart.
    stagnation_growth: float = 1.3
    #: Probability of restarting from random rows instead of by `init`. All starts of one kind may
    #: lead to the same minimum, as those of k-means++ do when there are outliers.
    random_restart_probability: float = 0.5

    #: Accepted trials after which the candidate lists are out of date, and are rebuilt.
    base_rebuild_interval: int = 10
    #: Accepted trials per cluster in that interval, in addition, since a trial changes few lists.
    rebuild_interval_per_cluster: float = 1.0
    #: Fraction of the inertia: the tolerance of the Hartigan round that builds a partition.
    partition_tolerance: float = 1e-6
    #: Candidates that a visit compares, plus one per column, as neighbors multiply with dimension.
    base_candidate_count: int = 2


OPTIONS = SwapChainOptions()


class SwapChain:
    """Call `restart_from` before the first batch."""

    state: ChainState

    def __init__(self, objective: KMeansObjective, rng: np.random.Generator) -> None:
        self._objective, self._rng = objective, rng
        self._stagnation_limit = (
            OPTIONS.stagnation_factor * objective.n_clusters**OPTIONS.stagnation_exponent
        )
        self._trials_since_improvement = 0

    @property
    def best_inertia(self) -> float:
        """The lowest inertia since the last restart."""
        return float(self._objective.metric.inertia_factor * self.state.progress["best_inertia"][0])

    @property
    def best_centers(self) -> Array:
        return self._objective.metric.project_centers(self.state.best_means)

    def restart_from(self, partition: Partition) -> None:
        self._load_partition(partition, partition.means.to_array(), np.inf)
        self._trials_since_improvement = 0

    def run_batch(self, max_trials: int, temperature: float, check_limits: StopCheck) -> int:
        """Run `max_trials` trials, or fewer if they are slow, and return their number.

        `temperature` is relative to the total inertia. `check_limits` stops the batch by raising.
        """
        objective, rng = self._objective, self._rng
        if self._trials_since_improvement > self._stagnation_limit:
            self._stagnation_limit *= OPTIONS.stagnation_growth
            is_random = rng.random() < OPTIONS.random_restart_probability
            centers = objective.random_rows(rng) if is_random else objective.start(rng)
            self.restart_from(build_partition(objective, centers, check_limits))

        initial_inertia, uniforms = self.best_inertia, rng.random((max_trials, UNIFORMS_PER_TRIAL))
        distance_cost = objective.shared_rows.values_per_row + OPTIONS.distance_overhead
        visit_cost = distance_cost * self.state.candidate_count
        max_visits = int(OPTIONS.cost_per_stop_check / visit_cost)
        rebuild_interval = (
            OPTIONS.rebuild_interval_per_cluster * objective.n_clusters
            + OPTIONS.base_rebuild_interval
        )
        trial_count = cost = 0
        while trial_count < max_trials and cost < OPTIONS.max_batch_cost:
            check_limits()
            if self.state.progress["accepted_count"][0] > rebuild_interval:
                self._rebuild_candidates(check_limits)
            trial_count += run_trials(self.state, uniforms[trial_count:], temperature, max_visits)
            cost += self.state.progress["visit_count"][0] * visit_cost
        if self.best_inertia < initial_inertia:
            self._trials_since_improvement = 0
        else:
            self._trials_since_improvement += trial_count
        return trial_count

    def _rebuild_candidates(self, check_limits: StopCheck) -> None:
        state, objective = self.state, self._objective
        centers = objective.metric.project_centers(state.working.means.to_array())
        partition = build_partition(objective, centers, check_limits)
        self._load_partition(partition, state.best_means, state.progress["best_inertia"][0])

    def _load_partition(self, partition: Partition, best_means: Array, best_inertia: float) -> None:
        objective, (n_clusters, column_count) = self._objective, best_means.shape
        progress = np.zeros(1, PROGRESS)
        progress["best_inertia"] = best_inertia
        rows = to_kernel_rows(objective.points)
        working = partition.copy()._replace(rows=rows, weights=objective.weights)
        self.state = ChainState(
            working=working,
            transaction=create_transaction(working),
            best_means=best_means,
            progress=progress,
            cumulative_inertias=np.empty(n_clusters),
            worklist=np.empty(len(working.row_states), np.uint32),
            candidate_count=min(
                CANDIDATE_COUNT, OPTIONS.base_candidate_count + column_count, n_clusters - 1
            ),
            drift_factor=compute_hartigan_drift_factor(objective.shared_rows),
        )


def build_partition(
    objective: KMeansObjective, centers: Array, should_stop: StopCheck
) -> Partition:
    """Return the partition, with fresh candidate lists, after one Hartigan round from `centers`."""
    schedule = HartiganSchedule(OPTIONS.partition_tolerance, max_rounds=1)
    descent = HartiganDescent(objective.shared_rows, centers, schedule)
    return descent.run_rounds(should_stop).partition
