"""The goal of `minimize`: the lowest minimum."""

from dataclasses import dataclass
from functools import partial

from scipy.optimize import OptimizeResult

from dyntunnel.escapes.portfolio import select_default_escapes
from dyntunnel.local import LocalOptimizer
from dyntunnel.local.nonsmoothness import SmoothnessState
from dyntunnel.local.polish.polish import OPTIONS as POLISH_OPTIONS
from dyntunnel.local.polish.polish import polish
from dyntunnel.problem.evaluation.incumbent import LogEntry
from dyntunnel.problem.point import Point
from dyntunnel.problem.problem import Problem
from dyntunnel.problem.stopping import RunEnded, Status
from dyntunnel.search.descent import Descent, evaluate_start
from dyntunnel.search.history import is_significant_improvement
from dyntunnel.search.noise.optimizer import NoiseOptimizer
from dyntunnel.search.result import MESSAGES, build_result
from dyntunnel.search.settings import Settings

from .goal import Goal
from .polish_schedule import PolishSchedule

NOISY_OBJECTIVE_MESSAGE = (
    "The objective is noisy: fun is a mean of replicates at x, and fun_error its standard error."
)
NOISY_CONSTRAINTS_MESSAGE = (
    "The constraints are noisy: they are judged, like maxcv, by their means at x."
)
SLIGHT_NOISE_MESSAGE = (
    "The values are slightly noisy: fun is a single value, within about fun_error."
)
NONE_CONVERGED_MESSAGE = (
    "The run ended before any descent had converged, so x may not be a local minimum."
)
NOT_CONVERGED_MESSAGE = "The descent to x had not converged, so x may not be a local minimum."


@dataclass(frozen=True)
class GlobalMinimumOptions:
    #: A descent has converged only if it returns a point this close to its lowest one, in unit
    #: coordinates. Otherwise it merely passed through that point.
    convergence_distance: float = 0.01
    #: The factor on the stagnation limit for a nonsmooth objective, where a descent needs about
    #: this many times as long to find the depth of a basin.
    nonsmooth_stagnation_factor: float = 5
    #: The same for a noisy objective with several basins, where rounds take most evaluations.
    noisy_multimodal_stagnation_factor: float = 2.5
    #: The same for integer variables under constraints, where descents explore more than usual.
    constrained_integer_stagnation_factor: float = 0.6


OPTIONS = GlobalMinimumOptions()


class GlobalMinimumSearch(Goal):
    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        self._polish_schedule = PolishSchedule(self.run, self.minima)
        self._last_enqueued: LogEntry | None = None

    def select_escapes(self, problem: Problem) -> dict[str, float]:
        return select_default_escapes(problem)

    def select_start(self, proposed: Point | None, lowest: Point | None) -> Point | None:
        """A tunnel that passed below the best minimum has succeeded, whatever it proposes."""
        if lowest and self.minima and lowest < self.minima.best:
            return lowest if lowest.feasible else proposed or lowest
        return proposed

    def record_descent(self, problem: Problem, descent: Descent) -> bool:
        minima, lowest = self.minima, descent.lowest
        if self.noise:
            minima.record_start(descent.start)
            improved = self.noise.race_candidate(problem, lowest, descent.escape_name)
            self.progress.record_descent()
            return improved
        converged = _has_converged(descent)
        previous_best = minima.best if minima else lowest
        is_lower = is_significant_improvement(lowest, previous_best, minima.noise_tolerance)
        # Noise stalls a descent at the depth of the best minimum, whichever value is lower.
        is_tied = bool(minima and minima.noise_tolerance) and minima.level(lowest, previous_best)
        if (lowest < previous_best or is_tied) and not is_lower:
            converged |= minima.has_converged(previous_best)
        if descent.start is not previous_best or not minima:
            minima.record_start(descent.start)
        stored = minima.merge_point(lowest, converged)
        improved = self.history.record_minimum(lowest, descent)
        self.progress.record_descent()
        if not self.settings.skip_verification:
            second_best = previous_best if lowest < previous_best else stored
            self._minimum_checker.check_separation(problem, second_best)
            if descent.stalled and lowest is minima.best:
                self._minimum_checker.check_gradient(problem, lowest)
                self._gradient_monitor.verify_minimum(problem, lowest, is_urgent=len(minima) == 1)
        return improved

    def review_progress(self, problem: Problem, is_idle: bool) -> bool:
        if self._refinement_count:
            return False
        stagnation = self.history.evaluations_since_improvement
        is_terminating = is_idle or stagnation >= self._get_stagnation_limit(problem)
        if self.noise:
            self._review_noisy_estimate(problem, self.noise, is_terminating)
            return False
        if self.minima:
            self._review_best_minimum(problem, is_terminating)
            if is_terminating and self.history.evaluations_since_improvement >= stagnation:
                with self._defer_termination():
                    self.noise_detector.update_level(problem, is_urgent=True)
                self.noise_detector.start_averaging_if_due(problem, is_terminating=True)
        # The review may have detected noise or improved the best value, and then the run continues.
        has_improved = self.history.evaluations_since_improvement < stagnation
        return is_terminating and not self.noise and (is_idle or not has_improved)

    def get_stagnation_factor(self, problem: Problem) -> float:
        if self.noise and self.noise.run_fraction < 1:
            return self.noise.run_fraction  # Tunneling has already had its full limit.
        if self.noise and self.noise.has_changed_basin:
            return OPTIONS.noisy_multimodal_stagnation_factor
        if self.space.whole.size and problem.constrained:
            return OPTIONS.constrained_integer_stagnation_factor
        is_nonsmooth = problem.state_of(SmoothnessState).is_nonsmooth
        return OPTIONS.nonsmooth_stagnation_factor if is_nonsmooth else 1

    def _get_stagnation_limit(self, problem: Problem) -> float:
        return self.settings.limits.stagnation_limit * self.get_stagnation_factor(problem)

    def _create_polisher(self, rounds: int) -> LocalOptimizer:
        return partial(polish, rounds=rounds)

    def _review_noisy_estimate(
        self, problem: Problem, noise: NoiseOptimizer, is_terminating: bool
    ) -> None:
        if noise.may_be_diverging:
            self._check_divergence(problem)
        if is_terminating:
            with self._defer_termination():
                noise.replicate_best(problem.evaluator)
            if not noise.is_stopped:
                raise RunEnded(Status.NO_LOWER_BASIN)

    def _review_best_minimum(self, problem: Problem, is_terminating: bool) -> None:
        stagnation = self.history.evaluations_since_improvement
        with self._defer_termination():
            if not self._gradient_monitor.verify_minimum(problem, self.minima.best, is_terminating):
                return
        rounds = self._polish_schedule.get_due_rounds(self.space, stagnation, is_terminating)
        if rounds and not self.settings.skip_verification:
            with self._defer_termination():
                self._polish_best(problem, rounds)
        self._check_divergence(problem)
        # With several coroutines, the incumbent may belong to a descent that is still running.
        if is_terminating or self.coroutine_count == 1:
            self._enqueue_unrefined_best()

    def _polish_best(self, problem: Problem, rounds: int) -> None:
        schedule, start, spent_before = self._polish_schedule, self.minima.best, problem.spent
        is_first = not schedule.polish_count
        if is_first and start.feasible and not self.space.whole.size:
            # The objective may be noisy only near its minimum.
            self.noise_detector.check_point(problem.evaluator, start)
        if self.can_polish and not self.noise:
            polisher, escape_name = self._create_polisher(rounds), self.history.best_escape
            self.record_descent(problem, self._run_descent(problem, start, polisher, escape_name))
            if is_first:
                self._polish_start(problem)
        is_full = rounds == POLISH_OPTIONS.max_rounds or not self.can_polish
        schedule.record_polish(start, is_full, problem.spent - spent_before)

    def _polish_start(self, problem: Problem) -> None:
        """Descend from x0 again: with guessed scales, the first descent may have left its basin."""
        start, space = self.settings.start, self.space
        if (
            start is None
            or space.bounded
            or space.size > POLISH_OPTIONS.max_eager_hessian_variables
            or problem.constrained
        ):
            return
        if space.has_reals and (point := evaluate_start(problem, start)):
            self.record_descent(problem, self._run_descent(problem, point, polish))

    def _check_divergence(self, problem: Problem) -> None:
        best = self.minima.best
        self._divergence.check_point(problem, best, best is self._polish_schedule.polished)
        self.minima.has_run_away = self._divergence.status is not None
        if self._divergence.status == Status.UNBOUNDED:
            self.run.budget.stop_status = Status.UNBOUNDED

    def _enqueue_unrefined_best(self) -> None:
        """The checks evaluate points too. If one of those is the best, descend from it."""
        incumbent = self.run.incumbent
        entry = incumbent.entry
        is_new = entry is not self._last_enqueued
        if entry and is_new and entry.evaluation.rank < self.minima.best.rank:
            incumbent.unrefined = self._last_enqueued = entry

    def _build_result(self, best: Point, status: Status) -> OptimizeResult:
        """The best point is listed among the minima even if the run ended during its descent."""
        minima, converged = self.minima.copy(), self.minima.converged
        is_converged = status in (Status.USED_UP, Status.ALL_FIXED) or (
            bool(converged)
            and (
                minima.level(best, converged[0])
                or not is_significant_improvement(best, converged[0])
            )
        )
        if not any(minimum.evaluation is best.evaluation for minimum in converged):
            is_duplicate = bool(minima) and not is_significant_improvement(best, minima.best)
            minima.replace_best(minima.best if is_duplicate else None, best)
        convergence_warning = ""
        if not is_converged:
            convergence_warning = NOT_CONVERGED_MESSAGE if converged else NONE_CONVERGED_MESSAGE
        message = MESSAGES[status]
        if status == Status.NO_LOWER_BASIN and convergence_warning:
            message = "No lower point was found."
        message = " ".join(filter(None, [message, *self._describe_accuracy(convergence_warning)]))
        summary = self.progress.get_intermediate_result()
        summary.converged = is_converged or self.noise is not None
        history = self.history.list_improvements(best)
        return build_result(summary, best, minima.converged, history, status, message)

    def _describe_accuracy(self, convergence_warning: str) -> list[str]:
        level = self.noise_detector.level
        if not self.noise:
            return [convergence_warning, SLIGHT_NOISE_MESSAGE if level else ""]
        if self.run.log.tolerances.noise is None:
            return [NOISY_OBJECTIVE_MESSAGE]
        return [
            NOISY_OBJECTIVE_MESSAGE if self.run.incumbent.standard_error else "",
            NOISY_CONSTRAINTS_MESSAGE,
        ]


def _has_converged(descent: Descent) -> bool:
    end, lowest = descent.end, descent.lowest
    if not end or not end.feasible or descent.stalled:
        return False
    tolerances = OPTIONS.convergence_distance * (1 + abs(lowest.unit))
    return bool((abs(end.unit - lowest.unit) <= tolerances).all())
