"""The sequence of improvements of the best value, and the evaluations since the last one."""

from copy import copy
from dataclasses import replace
from math import inf

from dyntunnel.problem.evaluation.derivative_cache import MAX_PLOTTED_VARIABLES
from dyntunnel.problem.evaluation.run_state import RunState
from dyntunnel.problem.minima import Minima
from dyntunnel.problem.point import Point
from dyntunnel.problem.tolerances import NEGLIGIBLE_GAIN

from .descent import Descent
from .result import NO_ESCAPE, Improvement

#: An infeasible point improves on another if its violation is below this fraction of the other's.
MAX_VIOLATION_RATIO = 0.9
#: The relative decrease that is significant: clearly more than polishing resolves.
MIN_RELATIVE_DECREASE = 10 * NEGLIGIBLE_GAIN


def is_significant_improvement(
    point: Point, reference: Point | None, noise_tolerance: float = 0.0
) -> bool:
    """Return whether `point` is better than `reference` by clearly more than polishing resolves."""
    if reference is None:
        return True
    if not reference.feasible:
        return point.rank[0] < MAX_VIOLATION_RATIO * reference.rank[0]
    return reference.fun - point.fun > MIN_RELATIVE_DECREASE * abs(reference.fun) + noise_tolerance


class History:
    def __init__(self, run: RunState, minima: Minima) -> None:
        self._budget, self._incumbent, self._minima = run.budget, run.incumbent, minima
        self._improvements: list[Improvement] = []
        #: The point of the last improvement, which may be infeasible, and `nfev` at that time.
        self._reference: Point | None = None
        self._improvement_nfev = 0
        #: The escape that led to the latest descent, credited if the run ends during that descent.
        self.current_escape = NO_ESCAPE

    @property
    def evaluations_since_improvement(self) -> int:
        return self._budget.nfev - self._improvement_nfev

    @property
    def best_escape(self) -> str:
        """The escape that led to the last improvement."""
        return self._improvements[-1].escape if self._improvements else NO_ESCAPE

    def exclude_evaluations(self, count: int) -> None:
        """Do not count these evaluations toward stagnation, since they were not tunneling."""
        self._improvement_nfev = min(self._improvement_nfev + count, self._budget.nfev)

    def record_minimum(self, point: Point, descent: Descent | None = None) -> bool:
        """Append `point` if it is a significant improvement, and return whether it is."""
        improvements, reference = self._improvements, self._reference
        if reference and (not point < reference or self._minima.level(point, reference)):
            if improvements and point.feasible and point.fun < improvements[-1].fun:
                improvements[-1] = replace(improvements[-1], fun=point.fun, x=point.x.copy())
            return False
        self._reference, self._improvement_nfev = point, self._budget.nfev
        if point.feasible:
            improvements.append(self._build_improvement(point, descent))
        return True

    def record_estimate(self, point: Point, escape_name: str, improved: bool) -> None:
        """Append the noisy estimate `point` if `improved`, and otherwise update the last entry."""
        improvements, nfev = self._improvements, self._budget.nfev
        self._reference = point
        if improved:
            self._improvement_nfev = nfev
        if point.feasible and (improved or not improvements):
            improvements.append(Improvement(nfev, point.fun, escape_name, point.x.copy()))
        elif point.feasible:
            improvements[-1] = replace(improvements[-1], fun=point.fun, x=point.x.copy())
            improvements[:-1] = [
                improvement for improvement in improvements[:-1] if improvement.fun > point.fun
            ]

    def remove_improvements(self, max_value: float = inf) -> None:
        """Remove the improvements whose value is at most `max_value`."""
        self._improvements = [entry for entry in self._improvements if entry.fun > max_value]

    def list_improvements(self, best: Point) -> list[Improvement]:
        """Return the history that a run ending now at `best` would have."""
        snapshot = copy(self)
        snapshot._improvements = list(self._improvements)
        snapshot.record_minimum(best)
        return snapshot._improvements

    def _build_improvement(self, point: Point, descent: Descent | None) -> Improvement:
        entry = self._incumbent.entry
        nfev = entry.nfev if entry and entry.evaluation is point.evaluation else self._budget.nfev
        if self._improvements:
            nfev = max(nfev, self._improvements[-1].nfev)
        escape_name = descent.escape_name if descent else self.current_escape
        improvement = Improvement(nfev, point.fun, escape_name, point.x.copy())
        if descent is None or point.x.size > MAX_PLOTTED_VARIABLES:
            return improvement
        return replace(
            improvement,
            tunnel=tuple(path_point.x.copy() for path_point in descent.tunnel_path),
            descent=tuple(path_point.x.copy() for path_point in descent.descent_path),
        )
