"""A Markov chain over local minima with the Metropolis criterion, as in basin hopping.

Source: D. J. Wales and J. P. K. Doye, "Global Optimization by Basin-Hopping and the Lowest Energy
Structures of Lennard-Jones Clusters Containing up to 110 Atoms", 1997. A move from f to f' is
accepted if f' <= f + T s e, where T is the temperature, s the median difference between consecutive
minima, and e is drawn from Exp(1). Drawing e first gives the descent a threshold to stop early by.
"""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from math import inf
from statistics import median
from typing import NamedTuple

from dyntunnel.problem.arrays import Array
from dyntunnel.problem.evaluation.descent_options import AcceptanceTarget
from dyntunnel.problem.minima import OPTIONS as MINIMA_OPTIONS
from dyntunnel.problem.point import Point
from dyntunnel.problem.problem import Problem

from .interface import Proposal


@dataclass(frozen=True)
class MetropolisOptions:
    #: T, the mean increase that is accepted, in units of s.
    temperature: float = 0.15
    #: A descent that ends within this fraction of s has returned to the same minimum.
    return_fraction: float = 0.01
    #: The number of recent moves from which s is estimated.
    memory: int = 31


OPTIONS = MetropolisOptions()


class Move(NamedTuple):
    """A move in progress. The escape perturbs `origin` and passes the result to `propose`."""

    origin: Point
    target: AcceptanceTarget | None = None
    record_outcome: Callable[[Point], bool] | None = None

    def propose(self, x: Array | None) -> Proposal:
        return Proposal(x, self.target, self.record_outcome)


class MetropolisChain:
    """The chain's state. It restarts from any new best minimum, whichever escape found it."""

    _current: Point
    #: The state before the last forced move.
    _fallback: Point

    def __init__(self) -> None:
        #: The number of consecutive moves that did not reach a lower minimum.
        self.failure_count = 0
        self._differences: deque[float] = deque(maxlen=OPTIONS.memory)
        self._best: Point | None = None

    def begin_move(
        self,
        problem: Problem,
        temperature: float = OPTIONS.temperature,
        record_return: Callable[[bool], None] | None = None,
    ) -> Move:
        """Begin a Metropolis move. `record_return` receives whether it ended at its origin."""
        self._reset_if_best_changed(problem)
        origin, scale = self._current, self._scale
        threshold = self._draw_threshold(problem, origin, temperature)

        def record_outcome(end: Point) -> bool:
            difference = abs(end.fun - origin.fun)
            is_close = difference <= OPTIONS.return_fraction * scale
            has_returned = is_close or _have_equal_values(problem, end, origin)
            if end.feasible and not has_returned and difference < inf:
                self._differences.append(difference)
            if end < origin or (end.feasible and (has_returned or end.fun <= threshold)):
                self._current = end
            is_lower = end < origin and not has_returned
            self.failure_count = 0 if is_lower else self.failure_count + 1
            if record_return:
                record_return(has_returned)
            return is_lower

        return Move(origin, AcceptanceTarget(threshold, scale), record_outcome)

    def begin_forced_move(self, problem: Problem) -> Move:
        """Begin a move that accepts any feasible minimum.

        All moves since the previous forced one are first accepted or undone together, at T = 1.
        """
        self._reset_if_best_changed(problem)
        current = self._current
        if current.feasible and current.fun <= self._draw_threshold(problem, self._fallback, 1):
            self._fallback = current
        self._current, self.failure_count = self._fallback, 0

        def record_outcome(end: Point) -> bool:
            self._current = end if end.feasible else self._current
            return False

        return Move(self._fallback, AcceptanceTarget(inf, self._scale), record_outcome)

    @property
    def _scale(self) -> float:
        return median(self._differences) if self._differences else 0.0

    def _draw_threshold(self, problem: Problem, point: Point, temperature: float) -> float:
        return point.fun + temperature * self._scale * problem.rng.exponential()

    def _reset_if_best_changed(self, problem: Problem) -> None:
        best, previous = problem.minima.best, self._best
        if previous is None or not _have_equal_values(problem, best, previous):
            self._best = self._current = self._fallback = best
            self.failure_count = 0


def _have_equal_values(problem: Problem, first: Point, second: Point) -> bool:
    """Return whether the values differ no more than those of two descents to one minimum."""
    return problem.minima.level(first, second, MINIMA_OPTIONS.duplicate_slack)
