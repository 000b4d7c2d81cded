"""When to polish the best minimum, and for how many rounds."""

from dataclasses import dataclass

from dyntunnel.local.polish.polish import OPTIONS as POLISH_OPTIONS
from dyntunnel.problem.evaluation.run_state import RunState
from dyntunnel.problem.minima import Minima
from dyntunnel.problem.point import Point
from dyntunnel.problem.space.space import DIVERGENCE_DISTANCE, MAX_DISTANCE, Space
from dyntunnel.search.history import is_significant_improvement


@dataclass(frozen=True)
class PolishScheduleOptions:
    #: Evaluations per variable without improvement before a routine polish. A minimum that is
    #: soon replaced is not worth polishing.
    routine_delay: int = 100
    #: Routine polishing may use this fraction of the run's evaluations.
    routine_fraction: float = 0.03
    #: The rounds of a routine polish. On a rugged objective every further round gains a little.
    routine_rounds: int = 2
    #: Evaluations per variable without improvement before a full polish. A run that only a budget
    #: ends would otherwise never get one.
    full_delay: int = 1500
    #: That delay grows by this multiple of the evaluations of earlier polishing.
    full_delay_cost_factor: int = 2


OPTIONS = PolishScheduleOptions()


class PolishSchedule:
    def __init__(self, run: RunState, minima: Minima) -> None:
        self._run, self._minima = run, minima
        #: The best minimum after the latest polish that confirmed it.
        self.polished: Point | None = None
        self.polish_count = 0
        self._was_full = False
        self._evaluation_count = 0

    def get_due_rounds(self, space: Space, stagnation: int, is_terminating: bool) -> int:
        """Return the rounds to run now, after `stagnation` evaluations without improvement."""
        best, can_diverge = self._minima.best, self._run.can_diverge
        distance = space.distance_out(best.unit) if can_diverge else 0.0
        is_polished = not self._has_improved_on(self.polished)
        if (is_polished and self._was_full) or distance > MAX_DISTANCE:
            return 0
        # Without bounds the scales are guesses, which a stall or a very distant point refutes.
        are_scales_wrong = (
            can_diverge
            and not space.bounded
            and not self.polish_count
            and (distance > DIVERGENCE_DISTANCE or not self._minima.has_converged(best))
        )
        extra_delay = OPTIONS.full_delay_cost_factor * self._evaluation_count
        is_overdue = stagnation >= OPTIONS.full_delay * space.size + extra_delay
        if is_terminating or are_scales_wrong or is_overdue:
            return POLISH_OPTIONS.max_rounds
        cost = self._evaluation_count + space.size * min(
            space.size, POLISH_OPTIONS.max_hessian_variables
        )
        is_affordable = cost <= OPTIONS.routine_fraction * self._run.budget.nfev
        is_due = stagnation >= OPTIONS.routine_delay * space.size and not is_polished
        return OPTIONS.routine_rounds if is_affordable and is_due else 0

    def record_polish(self, start: Point, is_full: bool, evaluation_count: int) -> None:
        best = self._minima.best
        has_no_gain = not self._has_improved_on(start)
        if self._minima.has_converged(best) or (is_full and has_no_gain):
            self.polished, self._was_full = best, is_full
        self.polish_count += 1
        self._evaluation_count += evaluation_count

    def _has_improved_on(self, reference: Point | None) -> bool:
        minima = self._minima
        return is_significant_improvement(minima.best, reference, minima.noise_tolerance)
