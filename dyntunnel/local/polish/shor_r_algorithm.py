"""Shor's r-algorithm: a subgradient method with space dilation, for nonsmooth objectives.

Each line search steps past the minimum along its direction, and so across a nonsmooth ridge. Space
is then dilated along the difference of the two subgradients, which turns later directions along
the ridge. Bounds and constraints enter as exact L1 penalties.

Source: Shor (1985), "Minimization Methods for Non-Differentiable Functions".

Notation, for n variables in unit coordinates:
    B     (n, n)  `transform`, which maps the dilated space to unit coordinates
    g     (n,)    a subgradient of the penalty function; the direction is -B B' g / |B' g|
    unit  (n,)    the iterate, which may be outside the bounds; `point` is its projection onto them
"""

from dataclasses import dataclass

import numpy as np

from dyntunnel.local.feasibility import restore_feasibility
from dyntunnel.problem.arrays import Array
from dyntunnel.problem.newton_projection import compute_row_scales
from dyntunnel.problem.point import Point
from dyntunnel.problem.problem import Problem
from dyntunnel.problem.tolerances import NEGLIGIBLE_STEP


@dataclass(frozen=True)
class RAlgorithmOptions:
    #: The factor by which each iteration dilates space.
    dilation: float = 3.0
    #: The factor on the step size after each successful step of a line search, except the first.
    step_growth: float = 1.3
    #: The factor on the step size if the first step of a line search fails.
    step_reduction: float = 0.9
    #: The limit on evaluations in one line search.
    max_line_search_steps: int = 60
    #: The slopes of the penalties, as multiples of the objective's slope at the start. A penalty is
    #: exact only if it is steeper than the objective.
    constraint_penalty_factor: float = 10.0
    bound_penalty_factor: float = 2.0
    #: The limits on all iterations and on consecutive ones without improvement, as multiples of
    #: n + 2.
    max_iterations_per_variable: int = 100
    stagnation_limit_per_variable: int = 30
    #: The limit on iterations times n^2, which bounds the time spent on updates of B.
    max_work: float = 8e8


OPTIONS = RAlgorithmOptions()


class ExactPenalty:
    """The objective plus L1 penalties on the violation of the bounds and the constraints."""

    def __init__(self, problem: Problem, start: Point) -> None:
        gradient, jacobian = problem.derivatives(start)
        self._problem = problem
        self._bound_weight = OPTIONS.bound_penalty_factor * abs(gradient).max()
        constraint_slope = OPTIONS.constraint_penalty_factor * np.linalg.norm(gradient)
        self._constraint_weights = constraint_slope * compute_row_scales(jacobian)

    def compute_value(self, unit: Array, point: Point) -> float:
        bound_penalty = self._bound_weight * abs(unit - point.unit).sum()
        return float(point.fun + bound_penalty + self._constraint_weights @ abs(point.excess))

    def compute_subgradient(self, unit: Array, point: Point) -> Array:
        gradient, jacobian = self._problem.derivatives(point)
        interior = gradient + (self._constraint_weights * np.sign(point.excess)) @ jacobian
        exterior = self._bound_weight * np.sign(unit - point.unit)
        return np.where(unit == point.unit, interior, exterior)


def compute_iteration_limit(variable_count: int) -> int:
    """Return the limit on iterations. It falls gradually from about 200 variables."""
    limit = OPTIONS.max_iterations_per_variable * (variable_count + 2)
    return int(min(limit, OPTIONS.max_work / variable_count**2))


def descend_r_algorithm(problem: Problem, start: Point) -> Point:
    """Descend from `start`. Scale `problem` so that a unit step changes f by a small amount."""
    variable_count = problem.space.size
    stagnation_limit = OPTIONS.stagnation_limit_per_variable * (variable_count + 2)
    penalty = ExactPenalty(problem, start)
    unit, point = start.unit, start
    value = penalty.compute_value(unit, point)
    negative_subgradient = -penalty.compute_subgradient(unit, point)
    best_point, best_value = point, value
    transform = np.eye(variable_count)
    step_size = 1.0
    stagnant_count = 0
    for _ in range(compute_iteration_limit(variable_count)):
        dilated_direction = negative_subgradient @ transform
        norm = np.linalg.norm(dilated_direction)
        if not 0 < norm < np.inf:
            break
        direction = transform @ dilated_direction / norm

        # The line search ends past the minimum, so the next subgradient is from across the ridge.
        previous_unit = unit
        stagnant_count += 1
        for step_index in range(OPTIONS.max_line_search_steps):
            unit = unit + step_size * direction
            point = problem.probe(unit, derive=True)
            previous_value, value = value, penalty.compute_value(unit, point)
            if not value < previous_value:
                if step_index == 0:
                    step_size *= OPTIONS.step_reduction
                break
            if value < best_value:
                best_point, best_value = point, value
                stagnant_count = 0
            if step_index > 0:
                step_size *= OPTIONS.step_growth
        if (
            stagnant_count > stagnation_limit
            or not value < np.inf
            or np.linalg.norm(unit - previous_unit) < NEGLIGIBLE_STEP
        ):
            break

        previous_negative_subgradient = negative_subgradient
        negative_subgradient = -penalty.compute_subgradient(unit, point)
        _dilate_space(transform, negative_subgradient - previous_negative_subgradient)
    return restore_feasibility(problem, best_point)


def _dilate_space(transform: Array, subgradient_change: Array) -> None:
    """Update B in place to B (I + (1 / dilation - 1) r r'), with r the normalized B' change."""
    axis = subgradient_change @ transform
    norm = np.linalg.norm(axis)
    if norm > 0:
        transform += (1 / OPTIONS.dilation - 1) * np.outer(transform @ axis / norm, axis / norm)
