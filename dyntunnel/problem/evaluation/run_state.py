"""The state that all evaluators of one run share."""

from collections.abc import Callable
from dataclasses import dataclass

from dyntunnel.problem.functions.user_functions import UserFunctions
from dyntunnel.problem.point import Point
from dyntunnel.problem.space.space import MAX_DISTANCE, Space

from .budget import Budget
from .evaluation_log import EvaluationLog
from .incumbent import Incumbent


@dataclass
class RunState:
    functions: UserFunctions
    budget: Budget
    incumbent: Incumbent
    log: EvaluationLog
    report_progress: Callable[[], None]
    #: Whether a best point that is very far from the start indicates that no minimum exists.
    can_diverge: bool
    #: The standard deviation of the objective relative to its value; 0 until noise is detected.
    relative_noise: float = 0.0
    #: Replicates that differ by less than this, beyond relative rounding error, are not noise.
    absolute_rounding: float = 0.0

    def __post_init__(self) -> None:
        self.log.tolerances.set_functions(self.functions)

    def check_limits(self) -> None:
        """Raise `RunEnded` if the run has reached a limit."""
        self.budget.check_limits(self.incumbent.entry is not None, self.report_progress)

    def has_diverged(self, space: Space, point: Point) -> bool:
        """Return whether `point` is the incumbent, and over `MAX_DISTANCE` from the start."""
        if space.bounded or not self.can_diverge:
            return False
        entry = self.incumbent.entry
        is_incumbent = entry is not None and entry.evaluation is point.evaluation
        return is_incumbent and point.feasible and space.distance_out(point.unit) > MAX_DISTANCE
