"""The problem as SciPy's methods require it: finite, with objective and constraints of order one.

The scaling is this project's heuristic. Notation, for n variables:
    origin  (n,)  an integer offset in unit coordinates, zero unless the start is far from zero
    z       (n,)  SciPy's variables, which are the unit coordinates minus `origin`

SciPy minimizes (f - f(start)) / scale. A quasi-Newton method starts from the identity matrix, so
scale determines the length of its first step.
"""

from collections import deque
from dataclasses import dataclass
from math import inf
from statistics import median
from typing import Any

import numpy as np
from scipy import linalg

from dyntunnel.problem.arrays import Array, Indices
from dyntunnel.problem.functions.constraints import NONFINITE_SUBSTITUTE, build_scipy_constraints
from dyntunnel.problem.newton_projection import compute_row_scales
from dyntunnel.problem.point import Point
from dyntunnel.problem.problem import Problem
from dyntunnel.problem.tolerances import NEGLIGIBLE_STEP

from .early_stopping import EarlyStopping
from .feasibility import restore_feasibility


@dataclass(frozen=True)
class ScaledProblemOptions:
    #: The norm of the scaled gradient at the start, which is the first step in unit coordinates.
    initial_step_length: float = 0.1
    constrained_initial_step_length: float = 3.0
    #: The scale is at least this multiple of the median curvature along the run's recent steps, so
    #: that the first step does not overshoot.
    curvature_safety_factor: float = 2.5
    #: The number of steps over which that median is taken.
    curvature_history_length: int = 101
    #: A step with a smaller squared length is excluded, because gradient errors dominate.
    min_squared_secant_length: float = 1e-10
    #: A constrained descent ends after more than this many consecutive negligible steps.
    stagnation_limit: int = 3
    #: A unit coordinate of larger magnitude is offset to zero, because SciPy's tolerances are
    #: relative to its variables.
    max_coordinate: float = 1e3
    #: A coordinate is outside the bounds if clipping changes it by more than this.
    clipping_tolerance: float = 1e-12
    #: A normalized Jacobian row within this distance of the span of others is linearly dependent.
    rank_tolerance: float = 1e-6
    #: The margin in merit, which is a unit distance, by which an earlier trial point must be better
    #: than the final one to justify feasibility restoration.
    min_merit_advantage: float = 1e-6
    #: Values above `NONFINITE_SUBSTITUTE` are compressed logarithmically. This cap on the logarithm
    #: exceeds that of any float, so it affects only infinity.
    max_log_excess: float = 1000.0


OPTIONS = ScaledProblemOptions()


class StagnationError(Exception):
    """Ends a method whose tolerances are below the accuracy of the values or the derivatives."""


class CurvatureHistory(deque[float]):
    """The secant curvatures along recent steps, shared by all descents of the run."""

    def __init__(self) -> None:
        super().__init__(maxlen=OPTIONS.curvature_history_length)


class ScaledProblem:
    """The callbacks for one call of `scipy.optimize.minimize`."""

    def __init__(
        self, problem: Problem, start: Point, early_stopping: EarlyStopping, uses_gradient: bool
    ) -> None:
        self.origin = np.where(abs(start.unit) > OPTIONS.max_coordinate, np.rint(start.unit), 0)
        #: The last point at which SciPy requested the gradient.
        self.iterate = start
        self._problem = problem
        self._start = start
        self._early_stopping = early_stopping
        self._uses_gradient = uses_gradient
        self._iterate_gradient: Array | None = None
        self._stagnant_count = 0
        self._curvatures = problem.state_of(CurvatureHistory)
        self._cached_key = start.unit.tobytes()
        self._cached_point = start
        self._lowest_merit_point = start
        self._row_scales = np.empty(0)
        self._equality_indices = np.arange(len(start.h))
        if uses_gradient or problem.constrained:
            gradient, jacobian = problem.derivatives(start)
            self._gradient_norm = float(np.hypot.reduce(abs(gradient))) or 1.0
            self._scale = self._compute_scale_from_gradient()
            self._row_scales = compute_row_scales(jacobian)
            normalized_jacobian = (jacobian.T * self._row_scales).T
            self._equality_indices = _find_independent_rows(normalized_jacobian[len(start.g) :])
        else:
            difference = abs(problem.probe(problem.sample(1)[0]).fun - start.fun)
            self._scale = difference if 0 < difference < inf else 1.0

    def compute_value(self, z: Array) -> float:
        point = self._evaluate_point(z)
        value = (point.fun - self._start.fun) / self._scale if point.maxcv < inf else inf
        if value < NONFINITE_SUBSTITUTE:
            return value
        log_excess = min(np.log(value / NONFINITE_SUBSTITUTE), OPTIONS.max_log_excess)
        return NONFINITE_SUBSTITUTE * (1 + log_excess)

    def compute_gradient(self, z: Array) -> Array:
        """Return the scaled gradient. Each call counts as an iteration for the stopping rules."""
        problem = self._problem
        point = self._evaluate_point(z)
        if self._early_stopping.should_stop(point):
            if problem.descent_options.competes_with_best:
                self.recover_best_trial(problem.minima.best)
            problem.abandon()

        step = point.unit - self.iterate.unit
        self.iterate = point
        squared_length = step.dot(step)
        min_length = NEGLIGIBLE_STEP * problem.space.finest(point.unit)
        is_negligible = squared_length < min_length * min_length
        self._stagnant_count = self._stagnant_count + 1 if is_negligible else 0
        if self._stagnant_count > OPTIONS.stagnation_limit and problem.constrained:
            raise StagnationError

        gradient, previous_gradient = problem.derivatives(point)[0], self._iterate_gradient
        if previous_gradient is not None and squared_length > OPTIONS.min_squared_secant_length:
            self._curvatures.append(abs(step.dot(gradient - previous_gradient)) / squared_length)
        self._iterate_gradient = gradient
        # Points are clipped to the bounds, so the objective is constant beyond a bound.
        is_clipped = abs(self.origin + z - point.unit) > OPTIONS.clipping_tolerance
        return np.where(is_clipped, 0, gradient / self._scale)

    def build_constraints(self) -> list[dict[str, Any]]:
        return build_scipy_constraints(
            self._start,
            self._evaluate_point,
            self._compute_jacobian,
            self._row_scales,
            self._equality_indices,
        )

    def recover_best_trial(self, incumbent: Point) -> Point:
        """Return `incumbent`, or the trial point of lowest merit if it is better once feasible.

        A method may step across a discontinuity and never return to a nearly feasible point.
        """
        if not self._problem.constrained:
            return incumbent
        trial = self._lowest_merit_point
        required_merit = self._compute_merit(incumbent) - OPTIONS.min_merit_advantage
        if self._compute_merit(trial) < required_merit:
            return min(incumbent, restore_feasibility(self._problem, trial))
        return incumbent

    def _compute_scale_from_gradient(self) -> float:
        descent_options = self._problem.descent_options
        step_length = OPTIONS.initial_step_length
        if descent_options.stays_in_basin:
            if descent_options.anchor:
                step_length = descent_options.anchor.distance(self._start) or step_length
        elif self._problem.constrained:
            step_length = OPTIONS.constrained_initial_step_length
        scale = self._gradient_norm / step_length
        if self._curvatures:
            return max(scale, OPTIONS.curvature_safety_factor * median(self._curvatures))
        return scale

    def _evaluate_point(self, z: Array) -> Point:
        """Return the point at `z`. SciPy requests its value, gradient and constraints in turn."""
        unit = self.origin + z
        if (key := unit.tobytes()) != self._cached_key:
            point = self._problem.probe(unit, derive=self._uses_gradient)
            self._cached_key, self._cached_point = key, point
            if self._problem.constrained:
                self._lowest_merit_point = min(
                    self._lowest_merit_point, point, key=self._compute_merit
                )
        return self._cached_point

    def _compute_merit(self, point: Point) -> float:
        """Return the L1 penalty function, which estimates the value after restoration."""
        return point.fun / self._gradient_norm + float(abs(point.excess) @ self._row_scales)

    def _compute_jacobian(self, point: Point) -> Array:
        return self._problem.derivatives(point)[1]


def _find_independent_rows(rows: Array) -> Indices:
    """Select rows by pivoted QR, because SciPy's methods fail on dependent equalities."""
    if len(rows) < 2:
        return np.arange(len(rows))
    r_factor, pivots = linalg.qr(rows.T, mode="r", pivoting=True)
    rank = np.count_nonzero(abs(np.diag(r_factor)) > OPTIONS.rank_tolerance)
    return np.sort(pivots[:rank])
