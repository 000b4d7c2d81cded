"""Lloyd's and Hartigan's methods as dyntunnel local optimizers. A descent is one evaluation."""

from dataclasses import dataclass

import numpy as np

import dyntunnel

from ..kernels.jit import Array
from ..kernels.partition import Partition
from .hartigan import HartiganDescent, HartiganSchedule
from .lloyd import run_lloyd
from .objective import create_stop_check, get_kmeans_objective, report_centers


@dataclass
class PartitionCache:
    """The partition at a run's latest minimum, so that no component has to recompute it."""

    centers: Array | None = None
    partition: Partition | None = None

    def get_partition(self, centers: Array) -> Partition | None:
        is_hit = self.centers is not None and np.array_equal(self.centers, centers)
        return self.partition if is_hit else None


@dyntunnel.register_local_optimizer("lloyd")
@dataclass(frozen=True)
class Lloyd:
    """Lloyd's algorithm: assign each row to its nearest center, and move centers to the means.

    Parameters
    ----------
    xi : float
        The tolerance: it stops when a pass lowers the inertia by less than this fraction.
    """

    xi: float = 1e-6
    handles_constraints = False

    def __post_init__(self) -> None:
        _check_tolerance(self.xi)

    def __call__(self, problem: dyntunnel.Problem, x0: Array) -> Array:
        """Descend from the centers `x0`."""
        objective = get_kmeans_objective(problem, "local='lloyd'")
        problem.charge()
        centers, should_stop = objective.as_centers(x0), create_stop_check(problem)
        result = run_lloyd(objective.rows(), centers, self.xi, should_stop)
        return report_centers(problem, objective, result.centers)


@dyntunnel.register_local_optimizer("hartigan")
@dataclass(frozen=True)
class Hartigan:
    """Hartigan's method: move single rows to nearby clusters while that lowers the inertia.

    Each of its local minima is a fixed point of Lloyd's algorithm, but it escapes many of those.

    Parameters
    ----------
    xi : float
        The tolerance: it stops when comparing the rows with all centers again leads to a gain of
        less than this fraction of the inertia.
    """

    xi: float = HartiganSchedule.tolerance
    handles_constraints = False

    def __post_init__(self) -> None:
        _check_tolerance(self.xi)

    def __call__(self, problem: dyntunnel.Problem, x0: Array) -> Array:
        """Descend from the centers `x0`."""
        objective = get_kmeans_objective(problem, "local='hartigan'")
        cache = problem.state_of(PartitionCache)
        if cache.get_partition(x0) is not None:
            return x0
        problem.charge()
        schedule = HartiganSchedule(self.xi)
        descent = HartiganDescent(objective.shared_rows, objective.as_centers(x0), schedule)
        try:
            descent.run_rounds(create_stop_check(problem))
        finally:
            # If the run ends during the descent, its progress so far is still reported.
            centers = report_centers(problem, objective, descent.centers)
        cache.centers, cache.partition = centers, descent.partition
        return centers


def _check_tolerance(xi: float) -> None:
    if not xi >= 0:
        raise ValueError(f"xi must be at least 0, not {xi!r}")
