"""Distinguish a distant minimum from an objective that has none.

The test is this project's heuristic. It samples the ray from the start to the best point at
doubling distances, and examines the decrease of f over each doubling. Decreases that do not shrink
mean that f is unbounded below. Decreases that shrink without reaching zero mean that x diverges.
"""

from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from dyntunnel.problem.arrays import Array
from dyntunnel.problem.point import Point
from dyntunnel.problem.problem import Problem
from dyntunnel.problem.space.space import DIVERGENCE_DISTANCE
from dyntunnel.problem.stopping import PhaseEnded, Status
from dyntunnel.search.history import is_significant_improvement


@dataclass(frozen=True)
class DivergenceOptions:
    #: A polished minimum beyond this unit distance from the start is tested too, because it may
    #: only be where f stops changing in floating point.
    polished_distance: float = 2.0
    #: x diverges if the decrease of f shrinks over this many consecutive doublings.
    doubling_count: int = 4
    #: Beyond this unit distance, x diverges whatever the decreases are.
    certain_distance: float = 1e25
    #: f is unbounded if the last decrease is this fraction of the one before, as for -log(x).
    unbounded_ratio: float = 0.999
    #: A violation below this fraction of a constraint's terms is rounding error.
    constraint_rounding: float = 1e-6
    #: A variable that has moved less than this fraction of the largest displacement may have
    #: converged, so a second ray holds it fixed.
    converged_fraction: float = 0.01


OPTIONS = DivergenceOptions()


class DivergenceDetector:
    def __init__(self) -> None:
        #: UNBOUNDED, RUNAWAY, or None if the latest test found a minimum to be plausible.
        self.status: Status | None = None
        self._tested: Point | None = None

    def check_point(self, problem: Problem, best: Point, is_polished: bool = False) -> None:
        """Update `status` if `best` has improved since the last test."""
        min_distance = OPTIONS.polished_distance if is_polished else DIVERGENCE_DISTANCE
        can_diverge = problem.evaluator.run.can_diverge
        is_far = can_diverge and problem.space.distance_out(best.unit) > min_distance
        is_new = best.feasible and is_significant_improvement(best, self._tested)
        if is_new and (is_far or self.status):
            self._tested = best if is_far else None
            problem.evaluator.begin_phase(best)
            with suppress(PhaseEnded):
                self.status = _classify_ray(problem, best) if is_far else None

    def get_final_status(self, best: Point, status: Status) -> Status:
        """Return the divergence status in place of `status`, if it still applies to `best`."""
        has_precedence = status in (Status.TARGET, Status.UNBOUNDED, Status.INTERRUPTED)
        if self.status is None or self._tested is None or has_precedence:
            return status
        # A lower point near the start may have replaced the diverging one.
        return self.status if abs(best.unit).max() >= abs(self._tested.unit).max() / 2 else status


def _classify_ray(problem: Problem, end: Point) -> Status | None:
    end = problem.probe(end.unit)  # This clips it to the same range as the samples.
    displacement = problem.space.way_out(end.unit)
    distance = abs(displacement).max()
    is_moving = abs(displacement) > OPTIONS.converged_fraction * distance
    is_certain = distance > OPTIONS.certain_distance
    for ray in displacement, np.where(is_moving, displacement, 0):
        if is_certain or not _is_blocked(problem, end, end.unit + ray):
            break
    else:
        return None
    sample_count = np.log2(distance) // 1 + OPTIONS.doubling_count + 2
    fractions = 0.5 ** np.arange(sample_count, 0, -1)
    samples = problem.probe_many(end.unit - ray + np.outer(fractions, ray))
    decreases = -np.diff([point.fun for point in [*samples, end]])
    is_sustained = decreases[-1] >= OPTIONS.unbounded_ratio * decreases[-2] > 0
    if distance > DIVERGENCE_DISTANCE and is_sustained:
        return Status.UNBOUNDED
    last_decreases = np.trim_zeros(decreases, "b")[-OPTIONS.doubling_count - 1 :]
    is_shrinking = (
        len(last_decreases) > OPTIONS.doubling_count
        and last_decreases[-1] > 0
        and all(np.diff(last_decreases) <= 0)
    )
    return Status.RUNAWAY if is_shrinking or is_certain else None


def _is_blocked(problem: Problem, end: Point, farther: Array) -> bool:
    """Return whether `farther` is out of bounds, infeasible, or higher than `end`."""
    if np.any(farther != problem.space.clip(farther)):
        return True
    point = problem.probe(farther)
    terms = abs(problem.derivatives(end)[1]) @ abs(farther) if problem.constrained else 0.0
    is_violated = np.any(abs(point.excess) > OPTIONS.constraint_rounding * terms)
    return point.fun > end.fun or bool(is_violated)
