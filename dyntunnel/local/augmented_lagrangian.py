"""The augmented Lagrangian method (method of multipliers), for large constrained problems.

Sources: Hestenes (1969), "Multiplier and gradient methods"; Rockafellar (1973), "The multiplier
method of Hestenes and Powell applied to convex programming", for inequalities.

Notation, for n variables and m constraints:
    c       (m,)  g followed by h, each multiplied by its entry of `row_scales`
    lambda  (m,)  `multipliers`
    rho           `penalty`

Each outer iteration minimizes f + |lambda'|^2 / (2 rho) by L-BFGS and then sets lambda to lambda',
where lambda' is lambda + rho c with the inequalities' entries clipped below at 0. The minimization
is inexact: it ends once its gradient is small relative to lambda' - lambda.
"""

from dataclasses import dataclass
from itertools import islice
from math import inf

import numpy as np

from dyntunnel.problem.arrays import Array
from dyntunnel.problem.point import Point
from dyntunnel.problem.problem import Problem

from .early_stopping import create_early_stopping
from .feasibility import restore_feasibility
from .inverse_hessian import LbfgsInverseHessian
from .quasi_newton import QuasiNewtonIterator


@dataclass(frozen=True)
class AugmentedLagrangianOptions:
    #: The limits on multiplier updates, and on L-BFGS steps between two of them.
    max_outer_iterations: int = 60
    max_inner_iterations: int = 300
    #: An L-BFGS run ends when the norm of its gradient is below this fraction of that of
    #: lambda' - lambda, since the update of lambda then changes the gradient by more.
    inner_tolerance: float = 0.1
    #: The initial rho, as a multiple of the gradient's norm so that it has the scale of f.
    initial_penalty_factor: float = 3.0
    #: The factor on rho after an outer iteration that leaves more than `max_violation_ratio` of
    #: the violation.
    penalty_growth: float = 5.0
    max_violation_ratio: float = 0.25
    #: The row scales are replaced when one of them is off by this factor.
    max_scale_ratio: float = 3.0
    #: The first and the shortest step of each L-BFGS run, in unit coordinates.
    initial_step_length: float = 0.01
    min_step_length: float = 1e-10
    #: A point has converged if an outer iteration changes each unit coordinate by less, and it is
    #: this close to the constraints. Rounding hides the rest of the violation from the merit.
    step_tolerance: float = 1e-7


OPTIONS = AugmentedLagrangianOptions()


@dataclass
class AugmentedLagrangian:
    """The merit function of one outer iteration."""

    problem: Problem
    row_scales: Array
    multipliers: Array
    penalty: float

    def estimate_multipliers(self, point: Point) -> Array:
        """Return the first-order multiplier estimate lambda' at `point`."""
        estimate = self.multipliers + self.penalty * self.row_scales * np.append(point.g, point.h)
        estimate[: len(point.g)] = np.maximum(estimate[: len(point.g)], 0)
        return estimate

    def compute_value(self, point: Point) -> float:
        estimate = self.estimate_multipliers(point)
        return point.fun + float(estimate.dot(estimate)) / (2 * self.penalty)

    def compute_gradient(self, point: Point) -> Array:
        gradient, jacobian = self.problem.derivatives(point)
        return gradient + (self.estimate_multipliers(point) * self.row_scales).dot(jacobian)

    def update_row_scales(self, point: Point) -> bool:
        """Replace the scales if those at `point` differ greatly, and return whether they do."""
        scales = _compute_row_scales(point, self.problem.derivatives(point)[1])
        ratios = self.row_scales / scales
        if np.maximum(ratios, 1 / ratios).max(initial=0) < OPTIONS.max_scale_ratio:
            return False
        self.row_scales, self.multipliers = scales, ratios * self.multipliers
        return True

    def is_update_due(self, point: Point) -> bool:
        gradient = self.problem.space.within(point.unit, self.compute_gradient(point))
        change = self.estimate_multipliers(point) - self.multipliers
        return bool(np.linalg.norm(gradient) < OPTIONS.inner_tolerance * np.linalg.norm(change))


def _compute_row_scales(point: Point, jacobian: Array) -> Array:
    """Convert constraint values to distances of at most one unit, since a gradient may vanish."""
    norms = np.maximum(np.linalg.norm(jacobian, axis=1), abs(point.outputs[1:]))
    return 1 / np.where((norms > 0) & (norms < inf), norms, 1.0)


def descend_lagrangian(problem: Problem, point: Point, max_steps: float = inf) -> Point:
    """Descend from `point`, and return the final iterate.

    `max_steps` limits the total of L-BFGS steps. It is checked after each outer iteration, and
    only if gradients come from finite differences.
    """
    gradient, jacobian = problem.derivatives(point)
    merit = AugmentedLagrangian(
        problem,
        row_scales=_compute_row_scales(point, jacobian),
        multipliers=np.zeros(len(jacobian)),
        penalty=OPTIONS.initial_penalty_factor * float(np.linalg.norm(gradient)) or 1.0,
    )
    early_stopping = create_early_stopping(problem)
    step_count, inverse_hessian = 0, LbfgsInverseHessian()
    for _ in range(OPTIONS.max_outer_iterations):
        previous = point
        iterator = QuasiNewtonIterator(
            problem,
            merit,
            point,
            inverse_hessian,
            step_length=OPTIONS.initial_step_length,
            min_step_length=OPTIONS.min_step_length,
        )
        for iterate in islice(iterator, OPTIONS.max_inner_iterations):
            point = iterate
            step_count += 1
            if merit.is_update_due(point):
                break
        if abs(point.unit - previous.unit).max() < OPTIONS.step_tolerance:
            distance = abs(point.excess * merit.row_scales).max(initial=0)
            if distance < OPTIONS.step_tolerance:
                point = restore_feasibility(problem, point)
            if point.feasible:
                return point
        if step_count >= max_steps and not problem.has_gradient:
            break
        early_stopping.check_step(point)
        merit.multipliers = merit.estimate_multipliers(point)
        if merit.update_row_scales(point):
            inverse_hessian.clear()
        elif not point.feasible and point.maxcv > OPTIONS.max_violation_ratio * previous.maxcv:
            merit.penalty *= OPTIONS.penalty_growth
            inverse_hessian.clear()
    problem.stall()
    return restore_feasibility(problem, point)
