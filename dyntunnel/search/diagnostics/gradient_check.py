"""Compare the user's derivatives with central differences along a direction."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from dyntunnel.problem.arrays import Array
from dyntunnel.problem.difference_quotients import compute_quotients
from dyntunnel.problem.point import Point
from dyntunnel.problem.problem import Problem
from dyntunnel.problem.tolerances import ARITHMETIC_ROUNDING


@dataclass(frozen=True)
class GradientCheckOptions:
    #: The number of random points at which derivatives are compared.
    point_count: int = 3
    #: Steps in unit coordinates. The later ones are tried only after a mismatch, which may be the
    #: fault of the finite difference.
    steps: tuple[float, ...] = (1e-6, 1e-8, 1e-4)
    #: The relative tolerance for autograd, whose derivatives should be exact.
    autograd_tolerance: float = 1e-3
    #: A user's `jac` may be approximate. It is wrong only if its error exceeds this fraction of the
    #: larger of the two derivatives, and `rms_tolerance` times the gradient's RMS entry.
    relative_tolerance: float = 0.6
    rms_tolerance: float = 0.3
    #: Differences with the first and last step must agree to this fraction. If they do not, the
    #: objective is noisy or discontinuous, and they prove nothing.
    step_agreement: float = 0.1
    #: A point lies this fraction of the way to a second one, so that both steps stay in bounds.
    interior_fraction: float = 0.01


OPTIONS = GradientCheckOptions()


def check_autograd(problem: Problem, is_noisy: Callable[[Point], object]) -> None:
    """Raise ValueError if a random directional derivative is wrong at a random point."""
    for _ in range(OPTIONS.point_count):
        point, direction = _sample_point_and_direction(problem)
        evaluation = point.evaluation
        blocks = [
            block for block in (evaluation.gradient, evaluation.jacobian) if block is not None
        ]
        if not blocks or not np.isfinite(point.outputs).all():
            continue
        jacobian = problem.space.unit_slopes(point.x, np.vstack(blocks))
        analytic, scale = jacobian @ direction, abs(jacobian) @ abs(direction)
        is_wrong = np.isfinite(analytic)
        for step in OPTIONS.steps:
            # With output constraints, autograd differentiates only the objective.
            numerical = _differentiate_along(problem, point, direction, step)[: len(analytic)]
            rounding = ARITHMETIC_ROUNDING * abs(point.outputs[: len(analytic)]) / step
            is_wrong &= abs(numerical - analytic) > OPTIONS.autograd_tolerance * scale + rounding
            is_wrong &= np.isfinite(numerical)
            if not is_wrong.any():
                break
        else:
            if is_noisy(point):  # Then the finite differences are at fault.
                return
            row = int(is_wrong.argmax())
            raise ValueError(
                f"jac='autograd' gives a wrong derivative of {_get_output_name(row)}: "
                f"{analytic[row]:.6g}, where finite differences give {numerical[row]:.6g}. "
                "autograd does not trace plain NumPy calls, reused work arrays or casts; use only "
                "autograd.numpy in the function, or omit jac"
            )


def check_gradient_after_stall(problem: Problem, stalled: Point) -> None:
    """Raise ValueError if one directional derivative is clearly wrong at every point tested.

    A descent stalls where the error of the gradient dominates it, so the gradient at `stalled` is
    the direction to test. The test uses random points, because near a minimum any approximate
    gradient has a large relative error.
    """
    gradient = problem.space.within(stalled.unit, problem.derivatives(stalled)[0])
    if 0 < (norm := np.hypot.reduce(abs(gradient))) < np.inf:
        check_direction(problem, gradient / norm, len(stalled.outputs), OPTIONS.rms_tolerance)


def check_direction(
    problem: Problem, direction: Array, output_count: int, rms_tolerance: float
) -> None:
    """Raise ValueError if the derivative along the unit vector `direction` is always wrong.

    An error below `rms_tolerance` times the gradient's RMS entry is accepted.
    """
    is_wrong, tested_count = np.ones(output_count, bool), 0
    for _ in range(2 * OPTIONS.point_count):  # Some points may have no finite value.
        point = _sample_point_and_direction(problem)[0]
        if not np.isfinite(point.outputs).all():
            continue
        jacobian = np.vstack(problem.derivatives(point))
        analytic = jacobian @ direction
        min_error = rms_tolerance * np.sqrt(np.mean(jacobian**2, axis=1))
        estimates = []
        for step in OPTIONS.steps:
            estimates.append(numerical := _differentiate_along(problem, point, direction, step))
            tolerance = OPTIONS.relative_tolerance * np.maximum(abs(numerical), abs(analytic))
            is_wrong &= abs(numerical - analytic) > np.maximum(tolerance, min_error)
            if not is_wrong.any():
                return
        is_wrong &= abs(estimates[0] - numerical) < OPTIONS.step_agreement * abs(numerical)
        tested_count += 1
        if tested_count == OPTIONS.point_count and is_wrong.any():
            row = int(is_wrong.argmax())
            raise create_jac_error(problem, point, direction, row, analytic[row], numerical[row])


def create_jac_error(
    problem: Problem, point: Point, direction: Array, row: int, analytic: float, numerical: float
) -> ValueError:
    """Describe a derivative of output `row` along `direction`, converted to the user's units."""
    space, axis = problem.space, int(abs(direction).argmax())
    label = problem.evaluator.run.functions.get_label(space.free_indices[axis])
    length = np.linalg.norm(direction * space.stretch(point.x)) * np.sign(direction[axis])
    return ValueError(
        f"the jac of {_get_output_name(row)} disagrees with its values: a directional "
        f"derivative, mostly along {label}, is {analytic / length:.6g}, where finite differences "
        f"give {numerical / length:.6g}. Check its signs, factors and terms, or omit jac"
    )


def _get_output_name(row: int) -> str:
    return "a constraint" if row else "fun"


def _sample_point_and_direction(problem: Problem) -> tuple[Point, Array]:
    first, second = problem.sample(2)
    direction = second - first
    direction[problem.space.whole] = 0
    fraction = OPTIONS.interior_fraction
    return problem.probe((1 - fraction) * first + fraction * second, derive=True), direction


def _differentiate_along(problem: Problem, point: Point, direction: Array, step: float) -> Array:
    """Return the mean of the forward and the backward quotient of each output."""

    def evaluate_line(distances: Array) -> list[Array]:
        return [sample.outputs for sample in problem.probe_many(point.unit + distances * direction)]

    axes, targets = np.array([0, 0]), np.array([step, -step])
    return compute_quotients(evaluate_line, np.zeros(1), point.outputs, axes, targets).mean(axis=0)
