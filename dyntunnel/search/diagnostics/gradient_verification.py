"""Verify the user's derivatives at a minimum, at a cost that is logarithmic in the dimension.

The procedure is this project's heuristic. One random directional derivative involves every entry of
the gradient and costs two evaluations. If it is wrong, bisection over the variables locates a wrong
entry. A gross error raises ValueError. After a smaller one that would move the minimum, the run
continues with finite differences if it can afford them, and otherwise raises ValueError too.

Notation: for a point x, a direction d of shape (n,) and a step t, the derivative at x + t d is
compared with the central difference of x and x + 2 t d. It is not taken at x, because a minimum may
be a nonsmooth point.
"""

from collections import deque
from dataclasses import dataclass
from math import inf, sqrt
from typing import NamedTuple

import numpy as np

from dyntunnel.problem.arrays import Array
from dyntunnel.problem.point import Point
from dyntunnel.problem.problem import Problem
from dyntunnel.problem.tolerances import ARITHMETIC_ROUNDING

from .gradient_check import check_direction, create_jac_error


@dataclass(frozen=True)
class GradientVerificationOptions:
    #: The steps t in unit coordinates, tried in order while the error is above its tolerance.
    steps: tuple[float, ...] = (1e-6, 1e-5, 1e-4, 1e-3, 1e-2)
    #: The error is the derivative's only if this many consecutive steps agree on it, to the
    #: fraction below. Errors from noise, rounding and truncation depend on the step.
    agreeing_steps: int = 3
    step_agreement: float = 0.2
    #: The tolerance as a fraction of the gradient's norm, plus a fraction of the curvature along d
    #: divided by sqrt(n), which applies where the gradient is zero.
    relative_tolerance: float = 1e-4
    curvature_tolerance: float = 1e-8
    #: An error is harmless if the decrease of f that it hides is below this fraction of |f|, plus
    #: the second fraction of the curvature along the wrong variable.
    harmless_value_fraction: float = 1e-8
    harmless_curvature_fraction: float = 1e-11
    #: The smallest component of d, as a fraction of the largest, so that no entry is masked.
    min_direction_component: float = 0.5
    #: Directions drawn to find one along which `keep_feasible` allows evaluations.
    max_direction_draws: int = 8
    #: The error of a single entry is gross only above this fraction of the gradient's RMS entry.
    entry_rms_tolerance: float = 1e-3
    #: The gradients of a typical descent. Finite differences are affordable if that many fit into
    #: the rest of the run, taken as a number of evaluations within the range below.
    gradients_per_descent: int = 30
    affordable_evaluation_range: tuple[int, int] = (600, 12_000)


OPTIONS = GradientVerificationOptions()


class Comparison(NamedTuple):
    """Derivatives along a direction at `point`, with an entry for each of `Point.outputs`."""

    point: Point
    analytic: Array
    numerical: Array
    curvatures: Array
    tolerances: Array

    @property
    def errors(self) -> Array:
        return self.numerical - self.analytic


def verify_derivatives(problem: Problem, point: Point, rng: np.random.Generator) -> bool:
    """Return whether the user's derivatives are usable at `point`, or raise ValueError."""
    direction = _sample_direction(problem, point, rng)
    if direction is None or not (mismatch := _find_mismatch(problem, point, direction)):
        return True
    row, step, error = mismatch
    direction, comparison = _locate_wrong_entry(problem, point, direction, row, step)
    curvature = abs(comparison.curvatures[row])
    # Many nonsmooth points can add up to an error that every step agrees on. Along one variable,
    # a valid subgradient lies between the two one-sided quotients.
    is_subgradient = abs(comparison.errors[row]) <= step * curvature
    if is_subgradient or not _find_mismatch(problem, point, direction):
        return True
    harmless_decrease = OPTIONS.harmless_value_fraction * abs(point.fun)
    harmless_decrease += OPTIONS.harmless_curvature_fraction * curvature
    if not row and abs(error) < sqrt(2 * curvature) * sqrt(harmless_decrease):
        return True
    check_direction(problem, np.sign(direction), len(point.outputs), OPTIONS.entry_rms_tolerance)
    budget = problem.evaluator.run.budget
    remaining = min(budget.plan.max_evals - budget.nfev, budget.plan.stagnation_limit)
    affordable = np.clip(remaining, *OPTIONS.affordable_evaluation_range)
    if OPTIONS.gradients_per_descent * problem.space.size > affordable:
        derivatives = comparison.analytic[row], comparison.numerical[row]
        raise create_jac_error(problem, comparison.point, direction, row, *derivatives)
    return False


def _sample_direction(problem: Problem, point: Point, rng: np.random.Generator) -> Array | None:
    """Return a direction along the real variables that leads away from nearby bounds."""
    space, unit = problem.space, point.unit
    for _ in range(OPTIONS.max_direction_draws):
        direction = rng.uniform(OPTIONS.min_direction_component, 1, space.size) * space.grain(unit)
        direction *= rng.choice([-1, 1], space.size)
        direction[space.whole] = 0
        farthest = unit + 2 * OPTIONS.steps[-1] * direction
        direction[space.clip(farthest) != farthest] *= -1
        if problem.evaluator.is_allowed(space.from_unit(unit + OPTIONS.steps[0] * direction)):
            return direction
    return None


def _find_mismatch(
    problem: Problem, point: Point, direction: Array
) -> tuple[int, float, float] | None:
    """Return an output's index, a step that resolves its error along `direction`, and the error."""
    recent = deque[Array](maxlen=OPTIONS.agreeing_steps)
    # Derivatives that finite differences have supplied are not the user's to correct.
    functions = problem.evaluator.run.functions
    is_suspect = np.full(
        len(point.outputs), functions.provides_jacobian and functions.has_exact_jacobian
    )
    is_suspect[0] = problem.has_gradient
    for index, step in enumerate(OPTIONS.steps):
        comparison = _compare_derivatives(problem, point, direction, step)
        errors = comparison.errors
        is_suspect &= abs(errors) > comparison.tolerances
        if not is_suspect.any():
            return None
        # A constant value may only be rounded, so it says nothing about the derivative.
        recent.append(np.where(comparison.numerical == 0, np.nan, errors))
        is_wrong = is_suspect & (np.ptp(recent, axis=0) < OPTIONS.step_agreement * abs(errors))
        if len(recent) == recent.maxlen and is_wrong.any():
            row = int(is_wrong.argmax())
            return row, OPTIONS.steps[index - 1], float(errors[row])
    return None


def _locate_wrong_entry(
    problem: Problem, point: Point, direction: Array, row: int, step: float
) -> tuple[Array, Comparison]:
    """Bisect `direction` down to one entry, keeping the half with the larger error in `row`."""
    comparison = _compare_derivatives(problem, point, direction, step)
    while len(axes := np.flatnonzero(direction)) > 1:
        first_half = np.where(np.arange(len(direction)) < axes[len(axes) // 2], direction, 0)
        halves = first_half, direction - first_half
        direction, comparison = max(
            ((half, _compare_derivatives(problem, point, half, step)) for half in halves),
            key=lambda candidate: np.nan_to_num(abs(candidate[1].errors[row])),
        )
    return direction, comparison


def _compare_derivatives(
    problem: Problem, point: Point, direction: Array, step: float
) -> Comparison:
    middle, end = problem.probe_many(point.unit + np.outer([step, 2 * step], direction))
    terms = np.vstack(problem.derivatives(middle)) * direction
    first, second = middle.outputs - point.outputs, end.outputs - middle.outputs
    curvatures = (second - first) / step**2
    tolerances = OPTIONS.relative_tolerance * np.hypot.reduce(abs(terms), axis=1)
    tolerances += OPTIONS.curvature_tolerance * abs(curvatures) / sqrt(len(direction))
    tolerances += ARITHMETIC_ROUNDING * abs(middle.outputs) / step
    if not all(problem.evaluator.is_allowed(probe.x) for probe in (middle, end)):
        tolerances[:] = inf  # The values are extrapolated.
    numerical = (first + second) / (2 * step)
    return Comparison(middle, terms.sum(axis=1), numerical, curvatures, tolerances)
