"""Detect noise with as few evaluations as possible, and decide when averaging starts.

An output is *noisy* if replicates at one point differ, and *rough* if it is not smooth at the scale
of the finite-difference step, as when it is rounded. Under noise the search continues on single
values, with tolerances and difference steps that suit the `NoiseLevel`. A `NoiseOptimizer` takes
over for the final fraction of the run that this level calls for, which may be all of it or none.
It stops again if it reaches a point where the level is low, as after leaving a plateau.
"""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import cycle, islice
from math import inf

import numpy as np

from dyntunnel.problem.arrays import Array
from dyntunnel.problem.difference_quotients import DEFAULT_STEP
from dyntunnel.problem.evaluation.evaluator import Evaluator
from dyntunnel.problem.finite_differences import StepSelection, compute_noisy_step, select_step
from dyntunnel.problem.minima import Minima
from dyntunnel.problem.point import Evaluation, Point
from dyntunnel.problem.problem import Problem
from dyntunnel.problem.space.mixed_integer import MixedIntegerSpace
from dyntunnel.problem.space.space import Space
from dyntunnel.problem.stopping import PhaseEnded
from dyntunnel.search.settings import Settings
from dyntunnel.surrogates.polynomial import get_min_sample_count

from .level import NoiseLevel
from .optimizer import NoiseOptimizer
from .replication import SampleMean, compare_replicate, compute_deviations, detect_variation
from .roughness import has_rough_output, is_count_ratio


@dataclass(frozen=True)
class NoiseDetectionOptions:
    #: The first replicate follows the first step of the first descent, or this many evaluations.
    max_first_check_delay: int = 12
    #: Replicates for a rough objective, because discrete noise can repeat a value by chance.
    rough_replicates: int = 6
    #: Replicates if nearby points alternate between a few values, as random counts do.
    alternating_replicates: int = 60
    #: Replicates of a point whose value is a count, which noise can repeat by chance.
    count_replicates: int = 2
    #: The lowest points of an exhausted grid that are replicated if the best value is such a count
    #: and is tied, as with few possible outcomes.
    tied_grid_replicates: int = 24
    #: Single values are equal within this many standard deviations.
    tolerance_deviations: float = 5.0
    #: The error of the lowest of many single values, in standard deviations.
    selection_deviations: float = 3.0
    #: Averaging starts late only if it gets the samples for this many response surfaces.
    min_rounds: int = 4
    #: Averaging of the whole run stops if a new level needs less than this fraction of it. The
    #: gap to 1 is a hysteresis against sampling error.
    max_stopping_fraction: float = 0.5


OPTIONS = NoiseDetectionOptions()


class NoiseDetector:
    def __init__(
        self,
        settings: Settings,
        minima: Minima,
        create_optimizer: Callable[[Space, SampleMean], NoiseOptimizer],
        always_averages: bool,
    ) -> None:
        """With `always_averages`, averaging starts on detection, whatever the level."""
        self._create_optimizer, self._is_disabled = create_optimizer, settings.skip_verification
        self._minima, self._always_averages = minima, always_averages
        #: None until noise is detected.
        self.level: NoiseLevel | None = None
        #: None until averaging starts.
        self.optimizer: NoiseOptimizer | None = None
        #: Whether replicates have agreed often enough to call a minimum certain.
        self.is_grid_confirmed = self._is_disabled
        # In a mixed-integer space, noise shows as roughness along the real variables, so a
        # deterministic objective is never evaluated twice at one point.
        self._relies_on_roughness = bool(settings.space.whole.size) and settings.space.has_reals
        self._has_replicated = self._is_disabled or self._relies_on_roughness
        self._has_selected_step = False
        self._detection_nfev = self._agreement_count = 0

    def schedule_early_check(self, evaluator: Evaluator) -> None:
        """Replicate a point during the first descent, which noise would make long and useless."""
        delay = min(evaluator.space.size + 2, OPTIONS.max_first_check_delay)
        if not self._has_replicated and not evaluator.space.whole.size:
            evaluator.set_evaluation_limit(delay, partial(self._run_early_check, evaluator))
        elif self._relies_on_roughness and not self._is_disabled:
            evaluator.set_evaluation_limit(delay, partial(self._check_roughness, evaluator))

    def check_point(self, evaluator: Evaluator, point: Point, max_replicates: int = 1) -> None:
        """Replicate `point`, and set `level` if a replicate has different outputs."""
        self._has_replicated = True
        if self.level or self._is_disabled or point.fun == inf:
            return
        self._record_variation(evaluator, point, detect_variation(evaluator, point, max_replicates))
        self._agreement_count += max_replicates

    def check_minimum(self, problem: Problem, minimum: Point) -> bool:
        """Test for noise and roughness at the first minimum.

        Return whether the descent must be repeated, because noise or roughness has ended it.
        """
        evaluator, space = problem.evaluator, problem.space
        derivatives = problem.context.derivatives
        if not self._has_replicated and isinstance(space, MixedIntegerSpace):
            with suppress(PhaseEnded):
                self.check_point(evaluator, *_select_grid_point(problem, space, minimum))
        elif not self._has_replicated:
            self.check_point(evaluator, minimum)
        uses_differences = derivatives.has_used_differences and space.has_reals
        if self._has_selected_step or not (uses_differences or self._relies_on_roughness):
            return False
        self._has_selected_step, selection = True, StepSelection(DEFAULT_STEP)
        subproblem = problem.of_reals(minimum)
        with suppress(PhaseEnded):
            selection = select_step(
                subproblem.evaluator.evaluate_outputs,
                subproblem.space,
                subproblem.space.adopt(minimum),
                subproblem.rng,
            )
        if selection.is_alternating:
            self.check_point(evaluator, minimum, OPTIONS.alternating_replicates)
        if selection.step > DEFAULT_STEP:
            derivatives.set_step(selection.step)
            self.check_point(evaluator, minimum, OPTIONS.rough_replicates)
        elif selection.has_rough_constraint and self._relies_on_roughness:
            self.check_point(evaluator, minimum)
        if self.level and self.level.variations is None:
            self.level.variations = selection.variations
            self._widen_step(problem, self.level)
        return selection.step > DEFAULT_STEP and not problem.has_gradient

    def update_level(self, problem: Problem, is_urgent: bool = False) -> bool:
        """Measure the level at the best point if that is due.

        Return whether a descent must follow: after the first measurement, or if averaging stops.
        """
        level, run = self.level, problem.evaluator.run
        if level is None or (entry := run.incumbent.entry) is None:
            return False
        optimizer, best = self.optimizer, _to_point(problem, entry.x, entry.evaluation)
        if optimizer and (self._always_averages or optimizer.run_fraction < 1):
            return False
        if not level.is_outdated(best, run.budget.nfev, is_urgent):
            return False
        must_descend = not level.measurement_count
        problem.evaluator.begin_phase()
        problem.evaluator.clear_evaluation_limit()
        with suppress(PhaseEnded):
            level.measure(problem, best)
        # Another coroutine may have started or stopped averaging meanwhile.
        is_unchanged = optimizer is self.optimizer
        if optimizer and is_unchanged and level.averaging_fraction < OPTIONS.max_stopping_fraction:
            optimizer.is_stopped = must_descend = True
            self.optimizer = None
        if not self.optimizer:
            self._apply_level(problem.evaluator, level)
            self._widen_step(problem, level)
        return must_descend

    def start_averaging_if_due(self, problem: Problem, is_terminating: bool = False) -> None:
        """Create `optimizer` if the final fraction of the run that needs it has begun."""
        level, run = self.level, problem.evaluator.run
        if level is None or level.variations is None or self.optimizer:
            return
        fraction, sample = level.averaging_fraction, level.sample
        is_due = is_terminating or fraction == 1 or run.budget.is_near_deadline(fraction)
        if not fraction or not (is_due or self.get_tunnel_budget(problem) <= 0):
            return
        if level.measurement_count and (entry := run.incumbent.entry):
            sample = sample._replace(point=_to_point(problem, entry.x, entry.evaluation))
        earlier_points = _list_cached_points(problem)  # The optimizer may clear the cache.
        self.optimizer = self._create_optimizer(problem.space, sample)
        start_nfev = run.budget.nfev if level.measurement_count else self._detection_nfev
        self.optimizer.plan_rounds(start_nfev, fraction, level.compute_radius_factor())
        if problem.space.has_reals:
            self.optimizer.add_samples(earlier_points)

    def get_tunnel_budget(self, problem: Problem) -> float:
        """Return the evaluations that tunnels and descents may use before averaging needs them."""
        if self.optimizer:
            return self.optimizer.tunnel_budget
        budget, level = problem.evaluator.run.budget, self.level
        if level is None or level.variations is None or budget.plan.max_evals == inf:
            return inf
        reserved = level.averaging_fraction * budget.plan.max_evals
        if reserved < OPTIONS.min_rounds * get_min_sample_count(problem.space.size):
            return inf
        return budget.planned_remaining - reserved

    def limit_next_phase(self, problem: Problem) -> None:
        """Bound the next tunnel and its descent, which noise could keep running indefinitely."""
        if self.optimizer:
            self.optimizer.clear_integer_cache()
        if self.level:
            limit = problem.spent + self.get_tunnel_budget(problem)
            problem.evaluator.set_evaluation_limit(limit, problem.abandon)

    def confirm_grid(self, problem: Problem) -> None:
        """Replicate the best points of an exhausted grid, unless agreement so far is conclusive."""
        evaluator, entry = problem.evaluator, problem.evaluator.run.incumbent.entry
        log = evaluator.run.log
        assert entry and log.grid
        points = [_to_point(problem, entry.x, entry.evaluation)]
        count = 1
        if is_count_ratio(points[0].fun):
            lowest = sorted(_list_cached_points(problem))[: OPTIONS.tied_grid_replicates]
            points = [point for point in lowest if point.feasible] or points
            is_tied = len(points) > 1 and points[0].rank == points[1].rank
            count = OPTIONS.tied_grid_replicates if is_tied else OPTIONS.count_replicates
        count = max(count - self._agreement_count, 0)
        if points := [point for point in islice(cycle(points), count) if point.fun < inf]:
            keys = [log.create_replicate_key(point.x) for point in points]
            xs = np.array([point.x for point in points])
            evaluations = evaluator.submit_batch(xs, keys, False)
            for point, evaluation in zip(points, evaluations, strict=True):
                sample = compare_replicate(evaluator, point, Point(point.x, point.unit, evaluation))
                self._record_variation(evaluator, point, sample)
        self.is_grid_confirmed = self.level is None

    def _record_variation(
        self, evaluator: Evaluator, point: Point, sample: SampleMean | None
    ) -> None:
        if sample is None or self.level:  # Another coroutine may have detected it meanwhile.
            return
        deviations = compute_deviations(evaluator, [point, sample.point])
        self.level = NoiseLevel(point, sample, deviations)
        self._detection_nfev = evaluator.run.budget.nfev
        if error := float(deviations[0]):
            evaluator.run.relative_noise = error / (abs(point.fun) + error)
        self._apply_level(evaluator, self.level)
        if self._always_averages:
            self.optimizer = self._create_optimizer(evaluator.space, sample)

    def _apply_level(self, evaluator: Evaluator, level: NoiseLevel) -> None:
        run, deviation = evaluator.run, float(level.deviations[0])
        if level.deviations[1:].any():
            run.log.tolerances.noise = level.deviations[1:]
        if not self._always_averages:
            self._minima.noise_tolerance = OPTIONS.tolerance_deviations * deviation
            run.incumbent.accept_single_values(OPTIONS.selection_deviations * deviation)

    def _widen_step(self, problem: Problem, level: NoiseLevel) -> None:
        """Adapt the difference step to the measured level, which includes the constraints."""
        is_needed = level.measurement_count or level.deviations[1:].any()
        if is_needed and level.variations is not None:
            step = compute_noisy_step(level.ratio)
            problem.context.derivatives.set_step(step, is_central=False)

    def _run_early_check(self, evaluator: Evaluator) -> None:
        lowest = evaluator.phase.lowest
        if self._has_replicated:
            evaluator.clear_evaluation_limit()
        elif lowest and lowest.fun < inf and evaluator.is_allowed(lowest.x):
            self.check_point(evaluator, lowest)
            if self.level:
                raise PhaseEnded

    def _check_roughness(self, evaluator: Evaluator) -> None:
        """Replicate only if the first descent's values are rough. Otherwise recheck later."""
        lowest = evaluator.phase.lowest
        evaluator.clear_evaluation_limit()
        if self._has_selected_step or self.level:
            return
        if lowest and evaluator.is_allowed(lowest.x) and has_rough_output(evaluator):
            self.check_point(evaluator, lowest)
            if self.level:
                # The first `PhaseEnded` ends only the descent of the real variables.
                evaluator.set_evaluation_limit(0, partial(_end_phase, evaluator, evaluator.phase))
                raise PhaseEnded
        else:
            limit = 2 * evaluator.evaluation_count
            evaluator.set_evaluation_limit(limit, partial(self._check_roughness, evaluator))


def _end_phase(evaluator: Evaluator, phase: object) -> None:
    evaluator.clear_evaluation_limit()
    if evaluator.phase is phase:
        raise PhaseEnded


def _select_grid_point(
    problem: Problem, space: MixedIntegerSpace, minimum: Point
) -> tuple[Point, int]:
    """Return the point to replicate in a discrete space, and the number of replicates.

    A random count often repeats by chance, and the highest one does so least often. A count that
    ties with a neighbor's suggests that there are few outcomes.
    """
    group = space.sample_groups(problem.rng)[0]
    neighbors = problem.evaluate_many(space.list_neighbors(minimum.x, group))
    highest = max([minimum, *(neighbor for neighbor in neighbors if neighbor.feasible)])
    if not is_count_ratio(minimum.fun):
        return minimum, 1
    if not is_count_ratio(highest.fun):
        return highest, 1
    has_tie = any(neighbor.rank == minimum.rank for neighbor in neighbors)
    return highest, OPTIONS.rough_replicates if has_tie else OPTIONS.count_replicates


def _list_cached_points(problem: Problem) -> list[Point]:
    """Return the cached points, without replicates."""
    log, space = problem.evaluator.run.log, problem.space
    return [
        _to_point(problem, np.frombuffer(key).reshape(space.shape).copy(), evaluation)
        for key in log.list_keys()
        if len(key) == space.x_lower.nbytes and (evaluation := log.get_cached(key))
    ]


def _to_point(problem: Problem, x: Array, evaluation: Evaluation) -> Point:
    return Point(x, problem.space.to_unit(x), evaluation)
