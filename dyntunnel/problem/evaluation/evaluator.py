"""The evaluator: it answers requests for points from the cache, or else from a runner."""

from collections.abc import Callable
from math import inf, isnan
from typing import Protocol

import numpy as np

from dyntunnel.problem.arrays import EMPTY, Array
from dyntunnel.problem.functions.failures import CaughtError
from dyntunnel.problem.point import Evaluation, Failure, Point
from dyntunnel.problem.space.space import Space
from dyntunnel.problem.stopping import PhaseEnded

from .bounded_cache import compute_keys
from .descent_options import DEFAULT_DESCENT_OPTIONS, DescentOptions
from .incumbent import LogEntry
from .phase import Phase, compute_stagnation_limit
from .run_state import RunState


class ChargeRecorder(Protocol):
    """Records evaluations that a component makes in its own code, so that no runner sees them."""

    def record_charge(self, nfev: int) -> None: ...

    def record_report(self, entry: LogEntry) -> None: ...


class Runner(Protocol):
    """Executes calls of the user's functions, in this thread or elsewhere."""

    @property
    def recorder(self) -> ChargeRecorder | None: ...

    def evaluate_batch(
        self, xs: Array, keys: list[bytes], with_derivatives: bool
    ) -> list[Evaluation]:
        """Evaluate each point and append it to the log, or raise `RunEnded` at a limit."""


class Evaluator:
    """Each search coroutine has one. Any method that evaluates may raise `PhaseEnded`."""

    is_nested = False

    def __init__(self, run: RunState, space: Space, runner: Runner) -> None:
        self.run, self.space, self.runner = run, space, runner
        self.evaluation_count = self.cache_hit_count = 0
        #: Each is called with the size of a batch before it is evaluated, and may evaluate too.
        self.monitors: list[Callable[[int], None]] = []
        self._log = run.log
        self._stagnation_limit = compute_stagnation_limit(space.size)
        self.clear_evaluation_limit()
        self.begin_phase()

    def begin_phase(
        self, start: Point | None = None, options: DescentOptions = DEFAULT_DESCENT_OPTIONS
    ) -> None:
        """Begin a tunnel, or a descent from `start`."""
        self.phase = Phase(start, options, self.evaluation_count, self._stagnation_limit)

    def set_evaluation_limit(self, limit: float, on_limit: Callable[[], None]) -> None:
        """Call `on_limit` before each batch once `evaluation_count` has reached `limit`."""
        self._evaluation_limit, self._on_limit = limit, on_limit

    def clear_evaluation_limit(self) -> None:
        self.set_evaluation_limit(inf, lambda: None)

    def is_allowed(self, x: Array) -> bool:
        """Return whether the objective may be called at `x`, which is within the bounds."""
        return True

    def clip_units(self, units: Array) -> Array:
        """Clip unit coordinates to the bounds. NaN ends the phase."""
        units = self.space.clip(units)
        if isnan(np.vdot(units, units)):
            raise PhaseEnded
        return units

    def evaluate_point(self, x: Array, unit: Array, with_derivatives: bool) -> Point:
        """Evaluate one point within the bounds, given in both coordinate systems."""
        key = x.tobytes()
        if evaluation := self._log.get_cached(key):
            self.count_cache_hits(1)
        else:
            (evaluation,) = self.evaluate_uncached(x[None], [key], with_derivatives)
        point, lowest = Point(x, unit, evaluation), self.phase.lowest
        if lowest is None or point.rank < lowest.rank:
            self.set_lowest(point)
        return point

    def evaluate_points(self, xs: Array) -> list[Point]:
        """Evaluate rows in the user's coordinates, which are within the bounds."""
        if not len(xs):
            return []
        xs = self.space.snap(xs)
        units = np.array([*map(self.space.to_unit, xs)])
        return [*map(Point, xs, units, self._evaluate_rows(xs, units), strict=True)]

    def evaluate_rows(self, xs: Array) -> list[Evaluation]:
        """Like `evaluate_points`, but without the cost of building a `Point` for each row."""
        return self._evaluate_rows(self.space.snap(xs), None)

    def evaluate_units(self, units: Array) -> tuple[Array, Array, list[Evaluation]]:
        """Evaluate rows of unit coordinates. Return the xs, the clipped rows and the results."""
        units = self.clip_units(units)
        xs = self.space.from_unit(units)
        return xs, units, self._evaluate_rows(xs, units)

    def evaluate_outputs(self, units: Array) -> Array:
        """Return a row of `Point.outputs` for each row of unit coordinates."""
        evaluations = self.evaluate_units(units)[2]
        values = np.array([evaluation.rank[1] for evaluation in evaluations])[:, None]
        if not self.run.functions.is_constrained:
            return values
        g = [evaluation.g for evaluation in evaluations]
        h = [evaluation.h for evaluation in evaluations]
        return np.hstack([values, g, h])

    def evaluate_uncached(
        self, xs: Array, keys: list[bytes], with_derivatives: bool
    ) -> list[Evaluation]:
        """Check the limits of the phase, then evaluate without consulting the cache."""
        if self.monitors or self.evaluation_count >= self._evaluation_limit:
            self.announce_batch(len(keys))
        self.phase.check_progress(self.evaluation_count)
        return self.submit_batch(xs, keys, with_derivatives)

    def announce_batch(self, size: int) -> None:
        """Enforce the evaluation limit, and call the monitors unless one made this batch."""
        if self.evaluation_count >= self._evaluation_limit:
            self._on_limit()
        monitors, self.monitors = self.monitors, []
        try:
            for monitor in monitors:
                monitor(size)
        finally:
            self.monitors = monitors

    def replicate_point(self, x: Array, count: int) -> list[Evaluation]:
        """Evaluate `x` `count` more times, regardless of the cache and the limits of the phase."""
        keys = [self._log.create_replicate_key(x) for _ in range(count)]
        return self.submit_batch(np.repeat(x[None], count, axis=0), keys, False)

    def submit_batch(
        self, xs: Array, keys: list[bytes], with_derivatives: bool
    ) -> list[Evaluation]:
        """Pass points to the runner, and count them."""
        evaluations = self.runner.evaluate_batch(xs, keys, with_derivatives)
        self.phase.consecutive_cache_hits = 0
        if evaluations[0].value is not None:
            self.evaluation_count += len(evaluations)
        return evaluations

    def count_cache_hits(self, count: int) -> None:
        """Count requests that were answered without calling the objective."""
        self.cache_hit_count += count
        self.phase.count_cache_hits(count)

    def charge_evaluations(self, count: int) -> None:
        """Count evaluations that a component is about to make in its own code."""
        self.run.check_limits()
        budget = self.run.budget
        count = int(min(count, budget.remaining))
        budget.nfev += count
        if count and (recorder := self.runner.recorder):
            recorder.record_charge(budget.nfev)
        self.evaluation_count += count

    def report_point(self, x: Array, value: float) -> None:
        """Record the result of an evaluation that was charged for."""
        functions, lowest = self.run.functions, self.phase.lowest
        if count := functions.output_constraint_count:
            raise ValueError(f"problem.report takes only a value, but output_constraints={count}")
        evaluation = self.add_constraints(x, value)
        if (entry := self._log.append_reported(x, evaluation)) and self.runner.recorder:
            self.runner.recorder.record_report(entry)
        if lowest is None or evaluation.rank < lowest.rank:
            self.set_lowest(Point(x, self.space.to_unit(x), evaluation))

    def set_lowest(self, point: Point) -> None:
        """Make `point` the lowest of the phase, and end the phase if it has diverged."""
        if self.space.whole.size:
            point = self.space.adopt(point)  # x was rounded, and its unit coordinates were not.
        self.phase.lowest, self.phase.improved_at = point, self.evaluation_count
        self._propagate_lowest(point)
        if self.run.has_diverged(self.space, point):
            raise PhaseEnded

    def add_constraints(
        self, x: Array, value: float, output_g: Array = EMPTY, gradient: Array | None = None
    ) -> Evaluation:
        """Call the constraints at `x`, and combine them with a reported or extrapolated value."""
        functions = self.run.functions
        try:
            g, h = functions.evaluate_constraints(x, output_g)
        except CaughtError as error:
            failure = functions.build_failure(Failure("failed", str(error)), False, 0.0)
            return self._log.pad_failure(failure)
        evaluation = functions.build_evaluation(value, g, h, gradient)
        return self._log.tolerances.rank_value(x, evaluation) if evaluation.maxcv else evaluation

    def _propagate_lowest(self, point: Point) -> None:
        """A nested evaluator passes the point on to its parent."""

    def _evaluate_rows(self, xs: Array, units: Array | None) -> list[Evaluation]:
        keys = compute_keys(xs)
        if self._log.contains_any(keys) or len(set(keys)) < len(keys):
            evaluations = self._evaluate_cache_misses(xs, keys)
        else:
            evaluations = self.evaluate_uncached(xs, keys, False)
        ranks = [evaluation.rank for evaluation in evaluations]
        best_rank, lowest = min(ranks), self.phase.lowest
        if lowest is None or best_rank < lowest.rank:
            index = ranks.index(best_rank)
            unit = self.space.to_unit(xs[index]) if units is None else units[index]
            self.set_lowest(Point(xs[index, ...], unit, evaluations[index]))
        return evaluations

    def _evaluate_cache_misses(self, xs: Array, keys: list[bytes]) -> list[Evaluation]:
        """Evaluate each distinct uncached point once. Return the results for all of `xs`."""
        by_key = {key: cached for key in keys if (cached := self._log.get_cached(key))}
        misses = {key: index for index, key in enumerate(keys) if key not in by_key}
        if misses:
            evaluations = self.evaluate_uncached(xs[list(misses.values())], list(misses), False)
            by_key.update(zip(misses, evaluations, strict=True))
        self.count_cache_hits(len(keys) - len(misses))
        return [by_key[key] for key in keys]
