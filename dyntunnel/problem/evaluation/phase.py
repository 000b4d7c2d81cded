"""The state of one descent or tunnel, and the limits that end it if it makes no progress."""

from dataclasses import dataclass

from dyntunnel.problem.point import Point
from dyntunnel.problem.stopping import PhaseEnded

from .descent_options import DescentOptions


@dataclass(frozen=True)
class PhaseOptions:
    """Safeguards against a component that does not terminate by itself."""

    #: Evaluations without a lower point that end a phase, plus as many again for every
    #: `variables_per_increment` variables.
    stagnation_evaluations: int = 1000
    variables_per_increment: int = 5
    #: The total evaluations of a phase, as a multiple of its stagnation limit. This ends one that
    #: keeps improving by negligible amounts.
    length_factor: int = 30
    #: Consecutive cache hits that end a phase.
    max_cache_hits: int = 10_000


OPTIONS = PhaseOptions()


def compute_stagnation_limit(variable_count: int) -> float:
    return OPTIONS.stagnation_evaluations * (1 + variable_count / OPTIONS.variables_per_increment)


class Phase:
    """`started_at` and `improved_at` are values of the evaluator's `evaluation_count`."""

    def __init__(
        self, start: Point | None, options: DescentOptions, started_at: int, stagnation_limit: float
    ) -> None:
        self.lowest, self.options = start, options
        self.is_descent = start is not None
        self.started_at = self.improved_at = started_at
        #: Whether the local optimizer reported that it stopped short of a minimum.
        self.stalled = False
        #: The points at which derivatives were computed, for plots in one or two variables.
        self.path: list[Point] = []
        self.consecutive_cache_hits = 0
        self._stagnation_limit = stagnation_limit

    def check_progress(self, evaluation_count: int) -> None:
        if (
            evaluation_count - self.improved_at > self._stagnation_limit
            or evaluation_count - self.started_at > OPTIONS.length_factor * self._stagnation_limit
        ):
            raise PhaseEnded

    def count_cache_hits(self, count: int) -> None:
        self.consecutive_cache_hits += count
        if self.consecutive_cache_hits > OPTIONS.max_cache_hits:
            raise PhaseEnded
