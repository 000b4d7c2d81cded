"""The choice among fits of equal cost: the one nearest to the start is returned."""

from dataclasses import dataclass
from math import inf, sqrt

import numpy as np

from dyntunnel.fitting.solvers.variable_projection import VariableProjection
from dyntunnel.problem.arrays import Array, compute_norms
from dyntunnel.problem.minima import Minima
from dyntunnel.problem.point import Point
from dyntunnel.problem.problem import Problem
from dyntunnel.problem.tolerances import EPSILON, SUMMATION_ROUNDING
from dyntunnel.search.settings import Settings

from .stored_fit import FitStore


@dataclass(frozen=True)
class FitSelectionOptions:
    #: Fits of equal cost are the same solution if their parameters agree to this fraction, or if
    #: they are this close in unit coordinates.
    parameter_tolerance: float = 1e-2
    distance_tolerance: float = 1e-3
    #: A fit is nearer to the start if its distance is smaller by this fraction.
    min_distance_gain: float = 1e-5
    #: The rounding error that a nonlinear parameter causes, as a change of it in ulps.
    rounding_ulps: float = 4


OPTIONS = FitSelectionOptions()


class FitSelection:
    def __init__(self, minima: Minima, settings: Settings, is_default_start: bool) -> None:
        self._minima, self._start, self._space = minima, settings.start, settings.space
        self._is_default_start = is_default_start
        self._selected: Point | None = None
        #: The norms of the nonlinear parameters' Jacobian columns at the best fit.
        self.sensitivities: Array | float = 0.0
        #: The cap on the estimated rounding error of a cost.
        self.max_rounding = inf
        #: The end of SciPy's descent. The result's cost exceeds its cost by rounding error at most.
        self._scipy_result: Point | None = None
        self.store = FitStore()
        #: Whether aliases have been resolved. A default start must not then select another one.
        self.is_final = False

    def get_current(self) -> Point:
        best, selected = self._minima.best, self._selected
        return selected if selected and self._are_equivalent(selected, best, 1) else best

    def get_result(self, best: Point) -> Point:
        """Return the fit to report, given the run's best point."""
        selected, reference = self._selected, self._scipy_result
        if selected is None or not self._are_equivalent(selected, best, 1):
            return best
        if reference is None or selected.fun < reference.fun:
            return selected
        if self._is_same_solution(selected, reference):
            return reference
        if selected.fun > reference.fun and self._is_same_solution(selected, best):
            return best
        return selected

    def record_scipy_result(self, point: Point) -> None:
        self._scipy_result = point
        self.store.retain_points(self._selected, point)

    def is_equivalent(self, point: Point, slack: float = 1) -> bool:
        return self._are_equivalent(point, self._minima.best, slack)

    def is_nearer(self, x: Array) -> bool:
        current_distance = self._compute_distance(self.get_current().x)
        return self._compute_distance(x) < (1 - OPTIONS.min_distance_gain) * current_distance

    def submit_candidate(
        self, point: Point, overrides_start: bool = False, slack: float = 1
    ) -> bool:
        """Select `point` if it has the best cost and is nearer. Return whether it has that cost."""
        is_equivalent = self.is_equivalent(point, slack)
        if is_equivalent and (overrides_start or self.is_nearer(point.x)):
            self._select_point(point)
        return is_equivalent

    def record_end_point(self, problem: Problem, point: Point, has_converged: bool) -> None:
        """Like `submit_candidate`, but reject a less converged instance of the current fit."""
        if not self.is_equivalent(point):
            return
        current = self.get_current()
        self._select_point(current)
        excess, rounding = point.fun - current.fun, self._compute_rounding(point, current)
        if self._is_same_solution(point, current):
            # Within rounding error, convergence says more about accuracy than the cost does.
            if excess < (rounding if has_converged else -rounding):
                self._select_point(point)
        elif (
            self.is_nearer(point.x)
            and not (self.is_final and self._is_default_start)
            and (excess <= rounding or point < problem.evaluate((point.x + current.x) / 2))
        ):
            self._select_point(point)
        linearization = problem.state_of(VariableProjection).linearization
        self.store.retain_linearization(linearization, self.get_current().x)

    def _select_point(self, point: Point) -> None:
        self._selected = point
        self.store.retain_points(point, self._scipy_result)

    def _are_equivalent(self, point: Point, other: Point, slack: float) -> bool:
        if self._minima.level(point, other, slack):
            return True
        difference = abs(point.fun - other.fun)
        is_feasible = point.feasible and other.feasible
        return is_feasible and difference <= slack * self._compute_rounding(point, other) < inf

    def _compute_rounding(self, point: Point, other: Point) -> float:
        """Return the rounding error of the cost, which a high frequency or a large phase raises."""
        effect = np.max(self.sensitivities * np.maximum(abs(point.x), abs(other.x)))
        error, cost = OPTIONS.rounding_ulps * EPSILON * effect, min(point.fun, other.fun)
        return min(error * (sqrt(abs(cost)) + error), self.max_rounding) + SUMMATION_ROUNDING * cost

    def _is_same_solution(self, point: Point, other: Point) -> bool:
        is_close = abs(point.x - other.x) <= OPTIONS.parameter_tolerance * abs(other.x)
        return bool(is_close.all()) or point.distance(other) < OPTIONS.distance_tolerance

    def _compute_distance(self, x: Array) -> float:
        """Return the scaled distance from the start, or 0 if there is none."""
        if self._start is None:
            return 0.0
        free = self._space.free_indices
        return float(compute_norms((x - self._start)[free] / self._space.lengths[free]))
