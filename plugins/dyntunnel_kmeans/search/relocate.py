"""The default K-means escape: batches of random swap trials, on parallel Markov chains.

`kernels.random_swap` describes a trial and its sources. Moving one center at a time is also the
tunneling step of Lü (2009), "Research into K-means Clustering Algorithm Based on Dynamic Tunneling
System", which evaluates the move before the other centers have adjusted.
"""

from dataclasses import dataclass, field

import dyntunnel

from ..kernels import random_swap
from ..kernels.jit import Array
from ..rows.threads import map_in_threads
from .local import PartitionCache
from .objective import KMeansObjective, create_stop_check, get_kmeans_objective, report_centers
from .swap_chain import SwapChain, build_partition


@dataclass(frozen=True)
class RelocateOptions:
    #: Trials in a run's first batch for any k, summed over the chains.
    base_batch_trials: int = 40
    #: Trials per cluster in that batch, in addition.
    batch_trials_per_cluster: int = 2
    #: Trials added to each chain's batch per evaluation so far. As improvements become rare, longer
    #: batches amortize the cost of verifying and reporting them.
    batch_growth: float = 0.1
    #: Trials times data values. A smaller batch gains less from a second thread than it costs.
    min_threaded_cost: float = 5e4
    #: Clusters. With more, small accepted rises accumulate all over the data, so the temperature
    #: falls in inverse proportion.
    max_full_temperature_clusters: int = 50


OPTIONS = RelocateOptions()


@dataclass
class ChainPool:
    """A run's chains, and the minimum from which they last started."""

    chains: list[SwapChain] = field(default_factory=list)
    start: dyntunnel.Point | None = None


@dyntunnel.register_escape("relocate")
@dataclass(frozen=True)
class Relocate:
    """Random swap: move one center, reconverge its neighborhood, and then accept or reject.

    Centers that are cheap to remove are moved to rows that are far from their centers. Each call
    runs a batch of such trials, and each trial counts as one evaluation.

    Parameters
    ----------
    temperature : float
        The Metropolis temperature, as a fraction of one cluster's mean inertia: a minimum that is
        worse by about this much may be accepted. It is reduced beyond 50 clusters. The best
        minimum is always retained.
    walkers : int
        The number of Markov chains, which run in threads if the batch is large enough. After a
        batch that finds a new best minimum, all of them continue from it.
    """

    temperature: float = 0.012
    walkers: int = 2

    def __post_init__(self) -> None:
        if not self.temperature >= 0:
            raise ValueError(f"temperature must be at least 0, not {self.temperature!r}")
        if not isinstance(self.walkers, int) or self.walkers < 1:
            raise ValueError(f"walkers must be an integer of at least 1, not {self.walkers!r}")

    def __call__(self, problem: dyntunnel.Problem, minima: dyntunnel.Minima) -> Array | None:
        """Run a batch of trials, and return the centers of a new best minimum if there is one."""
        objective, best = get_kmeans_objective(problem, "escape='relocate'"), minima.best
        n_clusters = objective.n_clusters
        if n_clusters == 1 or best.fun == 0:
            return None
        chains = self._prepare_chains(problem, objective, best)
        batch_trials = OPTIONS.base_batch_trials + OPTIONS.batch_trials_per_cluster * n_clusters
        trials_per_chain = int(batch_trials / len(chains) + OPTIONS.batch_growth * problem.spent)
        if problem.remaining < trials_per_chain * len(chains):
            chains = chains[: int(min(problem.remaining, len(chains)))]
            trials_per_chain = int(problem.remaining // len(chains))
        cooling = min(1, OPTIONS.max_full_temperature_clusters / n_clusters)
        relative_temperature = self.temperature / n_clusters * cooling
        is_threaded = trials_per_chain * objective.points.size > OPTIONS.min_threaded_cost
        thread_count = objective.thread_count if is_threaded else 1

        def run_chain(chain: SwapChain) -> int:
            return chain.run_batch(
                trials_per_chain, relative_temperature, create_stop_check(problem)
            )

        try:
            trial_count = sum(map_in_threads(run_chain, chains, thread_count))
        finally:
            # If the run ends during the batch, its progress so far is still reported.
            best_chain, centers = min(chains, key=lambda chain: chain.best_inertia), None
            if _is_improvement(best_chain.best_inertia, best.fun):
                centers = report_centers(problem, objective, best_chain.best_centers)
        problem.charge(trial_count)
        return centers

    def _prepare_chains(
        self, problem: dyntunnel.Problem, objective: KMeansObjective, best: dyntunnel.Point
    ) -> list[SwapChain]:
        """Return the run's chains, restarted at `best` if it has improved since their start."""
        pool = problem.state_of(ChainPool, self)
        if not pool.chains:
            pool.chains = [SwapChain(objective, rng) for rng in problem.rng.spawn(self.walkers)]
        if pool.start is None or _is_improvement(best.fun, pool.start.fun):
            if (partition := problem.state_of(PartitionCache).get_partition(best.x)) is None:
                centers = objective.as_centers(best.x)
                partition = build_partition(objective, centers, create_stop_check(problem))
            for chain in pool.chains:
                chain.restart_from(partition)
            pool.start = best
        return pool.chains


def _is_improvement(inertia: float, reference: float) -> bool:
    return inertia < reference * (1 - random_swap.OPTIONS.same_minimum_tolerance)
