"""Early stopping of a descent that is unlikely to beat the best known minimum.

The rule is this project's heuristic. With *gap* the excess of f over the best minimum and *gain*
the decrease of f over the last few steps, a descent stops when gain is a small fraction of gap.
"""

from collections import deque
from dataclasses import dataclass

from dyntunnel.problem.point import Point
from dyntunnel.problem.problem import Problem


@dataclass(frozen=True)
class EarlyStoppingOptions:
    #: The steps over which gain is measured. Steps are cheap with a gradient, so more are allowed.
    window: int = 2
    gradient_window: int = 6
    #: The required gain, as a fraction of gap.
    min_gain_fraction: float = 0.3
    #: Each descent lowers that fraction by a random number of decades with this mean, because slow
    #: progress may also indicate a long valley.
    mean_relaxation_decades: float = 0.7
    #: An infeasible descent stalls if its violation and value change by under this fraction.
    stall_fraction: float = 0.01
    #: Below an `AcceptanceTarget`'s threshold, this fraction of gap still counts, so that the
    #: descent locates its minimum approximately.
    accepted_gap_fraction: float = 0.05
    #: Within this unit distance of a known minimum, a descent may be converging to that one.
    duplicate_distance: float = 1e-3
    #: While the best point diverges, a descent beyond this unit distance is only following it.
    divergence_distance: float = 10.0


OPTIONS = EarlyStoppingOptions()


class EarlyStopping:
    """Observes the iterates of one descent. A goal may supply a subclass with another rule."""

    def __init__(self, problem: Problem) -> None:
        self._problem = problem
        self._iterates: deque[Point] = deque(maxlen=self._get_window() + 1)
        relaxation = 10 ** -problem.rng.exponential(OPTIONS.mean_relaxation_decades)
        self._min_gain_fraction = OPTIONS.min_gain_fraction * relaxation

    def check_step(self, point: Point) -> None:
        """Record the next iterate, and end the descent if it should stop."""
        if self.should_stop(point):
            self._problem.abandon()

    def should_stop(self, point: Point) -> bool:
        """Record the next iterate, and return whether the descent should stop."""
        problem, minima, iterates = self._problem, self._problem.minima, self._iterates
        iterates.append(point)
        if len(iterates) < 2 or not minima or not minima.best.feasible:
            return False
        gap, gain = point.fun - minima.best.fun, abs(iterates[0].fun - point.fun)
        is_window_full = len(iterates) == iterates.maxlen
        if gap <= 0:
            # A lower value is useless if the descent cannot reach the feasible region.
            violation_change = abs(point.maxcv - iterates[0].maxcv)
            is_stalled = (
                not point.feasible and violation_change < OPTIONS.stall_fraction * point.maxcv
            )
            return is_window_full and is_stalled and gain < -OPTIONS.stall_fraction * gap
        if (
            minima.has_run_away
            and problem.space.distance_out(point.unit) > OPTIONS.divergence_distance
        ):
            return True
        if is_window_full and gain < self._compute_min_gain(point, gap):
            return True
        nearest, distance = minima.nearest(point)
        is_near = distance < OPTIONS.duplicate_distance
        return is_near and nearest < point and point.fun - nearest.fun < gain

    def _get_window(self) -> int:
        return OPTIONS.gradient_window if self._problem.has_gradient else OPTIONS.window

    def _compute_min_gain(self, point: Point, gap: float) -> float:
        if target := self._problem.descent_options.target:
            excess = max(point.fun - target.threshold, 0)
            gap = excess + OPTIONS.accepted_gap_fraction * max(gap, target.scale)
        return self._min_gain_fraction * gap


def create_early_stopping(problem: Problem) -> EarlyStopping:
    """Return the rule that the current descent's options select."""
    return (problem.descent_options.early_stopping or EarlyStopping)(problem)
