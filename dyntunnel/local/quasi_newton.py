"""A projected quasi-Newton method for bound-constrained minimization of a merit function.

The merit function is the objective in a plain descent, the augmented Lagrangian in a large
constrained one, and the logarithm of Yao's energy in a tunnel.

Source: Nocedal and Wright (2006), "Numerical Optimization", 2nd edition, chapter 6 (quasi-Newton
methods) and section 3.5 (line search by interpolation). The line search is this project's variant:
it uses only values at trial points, because a finite-difference gradient costs n evaluations.

Notation, for n variables in unit coordinates:
    s, y   (n,)  `step` and `gradient_change` between consecutive iterates
    alpha        the multiple of the search direction at a trial point
    slope        the directional derivative of the merit function at alpha = 0
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from math import inf, sqrt
from typing import Protocol

import numpy as np

from dyntunnel.problem.arrays import Array
from dyntunnel.problem.point import Point
from dyntunnel.problem.problem import Problem

from .inverse_hessian import InverseHessian


@dataclass(frozen=True)
class QuasiNewtonOptions:
    #: The first trial step is at most this multiple of the previous step, or one unit length if
    #: that is more, because the inverse Hessian may be far too large.
    max_step_growth: float = 100.0
    #: The trial points after which a line search without a decrease fails.
    max_backtracks: int = 10
    #: Each backtrack multiplies alpha by a factor in this range, which safeguards interpolation.
    min_backtrack_factor: float = 0.25
    max_backtrack_factor: float = 0.5
    #: Backtracking fails at this fraction of `min_step_length`.
    min_backtrack_length_fraction: float = 0.1
    #: The largest factor on alpha in one extrapolation, because the parabola may be almost flat.
    max_extrapolation_factor: float = 10.0
    #: alpha is accepted within this factor of the interpolated minimizer. An analytic gradient
    #: makes the next iteration cheap, so a less accurate line search suffices.
    alpha_tolerance: float = 1.5
    gradient_alpha_tolerance: float = 4.0
    #: The relative change of the merit function that is lost in rounding, about two ulps.
    rounding: float = 4e-16
    #: The method has converged if the predicted decrease is below this multiple of the rounding.
    convergence_rounding_multiple: float = 100.0
    #: The update is skipped unless the cosine between s and y exceeds this, which keeps the inverse
    #: Hessian positive definite.
    min_update_cosine: float = 1e-10
    #: The factor on `max_curvature` at each update, so that it reflects recent steps.
    curvature_decay: float = 0.7


OPTIONS = QuasiNewtonOptions()


class MeritFunction(Protocol):
    """A scalar function of evaluated points, with its gradient in unit coordinates."""

    def compute_value(self, point: Point) -> float: ...

    def compute_gradient(self, point: Point) -> Array: ...


@dataclass
class QuasiNewtonIterator:
    """Yields the iterates, until convergence or until a steepest-descent line search fails.

    Iterating again resumes from `point`, so a caller may change the merit function in between.
    """

    problem: Problem
    merit: MeritFunction
    #: The current iterate.
    point: Point
    inverse_hessian: InverseHessian
    #: The length of the last step. A steepest-descent step tries this length first.
    step_length: float
    max_step_length: float = inf
    #: A shorter quasi-Newton step indicates convergence, and is not evaluated.
    min_step_length: float = 0.0
    #: Whether iteration ended on a convergence test, rather than on a failed line search.
    converged: bool = field(default=False, init=False)
    #: A decaying maximum of y.y / s.y, which estimates the Hessian's largest eigenvalue.
    max_curvature: float = field(default=0.0, init=False)
    #: The infinity norm of the latest projected gradient, and its maximum over all iterates.
    gradient_norm: float = field(default=0.0, init=False)
    max_gradient_norm: float = field(default=0.0, init=False)
    #: The number of accepted steps that required backtracking.
    backtracked_step_count: int = field(default=0, init=False)

    def __iter__(self) -> Iterator[Point]:
        space, inverse_hessian = self.problem.space, self.inverse_hessian
        gradient = self.merit.compute_gradient(self.point)
        while True:
            unit = self.point.unit
            active = np.where(gradient > 0, unit <= space.lower, unit >= space.upper)
            has_active_bounds = bool(np.count_nonzero(active))
            projected_gradient = np.where(active, 0, gradient) if has_active_bounds else gradient
            self.gradient_norm = float(abs(projected_gradient).max())
            self.max_gradient_norm = max(self.max_gradient_norm, self.gradient_norm)
            if not 0 < self.gradient_norm < inf:
                # In the interior, an exactly zero gradient may be a plateau rather than a minimum.
                self.converged = has_active_bounds
                return

            if inverse_hessian.is_empty:
                # Dividing by the infinity norm first prevents overflow in the Euclidean norm.
                direction = projected_gradient / -self.gradient_norm
                direction *= self.step_length / sqrt(direction.dot(direction))
            else:
                direction = inverse_hessian.compute_direction(
                    projected_gradient, active if has_active_bounds else None
                )
            next_point = self._search_line(direction, float(projected_gradient.dot(direction)))
            if next_point is None:
                if self.converged or inverse_hessian.is_empty:
                    return
                inverse_hessian.clear()
                continue

            step = next_point.unit - unit
            self.point = next_point
            self.step_length = sqrt(step.dot(step))
            yield next_point

            next_gradient = self.merit.compute_gradient(next_point)
            gradient_change = next_gradient - gradient
            if has_active_bounds:
                gradient_change = np.where(active, 0, gradient_change)
            self._update_inverse_hessian(step, gradient_change)
            gradient = next_gradient

    def _update_inverse_hessian(self, step: Array, gradient_change: Array) -> None:
        curvature = step.dot(gradient_change)
        squared_change = gradient_change.dot(gradient_change)
        if OPTIONS.min_update_cosine * self.step_length * sqrt(squared_change) < curvature < inf:
            self.inverse_hessian.add_pair(step, gradient_change, curvature)
            decayed_curvature = OPTIONS.curvature_decay * self.max_curvature
            self.max_curvature = max(decayed_curvature, squared_change / curvature)

    def _search_line(self, direction: Array, slope: float) -> Point | None:
        """Return a point of lower merit along `direction`, or None if none is found."""
        origin = self.point.unit
        initial_value = self.merit.compute_value(self.point)
        length = sqrt(direction.dot(direction))
        if not (slope < 0 and 0 < length < inf):
            return None
        min_decrease = OPTIONS.convergence_rounding_multiple * OPTIONS.rounding * abs(initial_value)
        is_negligible = length < self.min_step_length or -slope < min_decrease
        if is_negligible and not self.inverse_hessian.is_empty:
            self.converged = True
            return None

        def evaluate_trial(alpha: float) -> tuple[Point, float]:
            """Return the trial point and the change of the merit function."""
            point = self.problem.probe(origin + alpha * direction, derive=True)
            return point, self.merit.compute_value(point) - initial_value

        # Backtrack until the merit function decreases.
        max_alpha = self.max_step_length / length
        alpha = min(1.0, max_alpha, max(OPTIONS.max_step_growth * self.step_length, 1.0) / length)
        point, change = evaluate_trial(alpha)
        backtrack_count = 0
        while not change < 0:
            alpha = min(
                max(_minimize_parabola(slope, alpha, change), OPTIONS.min_backtrack_factor * alpha),
                OPTIONS.max_backtrack_factor * alpha,
            )
            backtrack_count += 1
            if (
                backtrack_count == OPTIONS.max_backtracks
                or -slope * alpha < OPTIONS.rounding * abs(initial_value)
                or alpha * length < OPTIONS.min_backtrack_length_fraction * self.min_step_length
            ):
                return None
            point, change = evaluate_trial(alpha)
        if backtrack_count:
            self.backtracked_step_count += 1
            max_alpha = alpha / OPTIONS.max_backtrack_factor

        # Refine alpha by one interpolation, or by repeated extrapolation.
        has_gradient = self.problem.has_gradient
        tolerance = OPTIONS.gradient_alpha_tolerance if has_gradient else OPTIONS.alpha_tolerance
        while True:
            next_alpha = min(
                _minimize_parabola(slope, alpha, change),
                OPTIONS.max_extrapolation_factor * alpha,
                max_alpha,
            )
            if alpha / tolerance < next_alpha < alpha * tolerance:
                return point
            next_point, next_change = evaluate_trial(next_alpha)
            if not next_change < change:
                return point
            if next_alpha < alpha:
                return next_point
            alpha, point, change = next_alpha, next_point, next_change


def _minimize_parabola(slope: float, alpha: float, change: float) -> float:
    """Return the minimizer of q with q(0) = 0, q'(0) = `slope` and q(`alpha`) = `change`."""
    quadratic_term = change - slope * alpha
    return -0.5 * slope * alpha * alpha / quadratic_term if quadratic_term > 0 else inf
