"""Polishing: repeated descents in measured scales, until a round gives no significant gain.

The default local optimizer assumes the scales that the bounds and the start imply. Each round here
estimates the variables' length scales, and descends in coordinates with those scales: by BFGS with
differences along the principal axes, or under constraints by SLSQP. If that gains nothing and f is
nonsmooth, Shor's r-algorithm follows. The procedure is this project's heuristic.

`scaled` denotes the problem in those coordinates, where a unit step along any axis changes f by
about `ScaleEstimate.target_change`.
"""

from dataclasses import dataclass
from itertools import islice
from math import inf, sqrt

import numpy as np

from dyntunnel.local.augmented_lagrangian import descend_lagrangian
from dyntunnel.local.default import SLSQP, ObjectiveMerit
from dyntunnel.local.inverse_hessian import BfgsInverseHessian, InverseHessian, LbfgsInverseHessian
from dyntunnel.local.quasi_newton import MeritFunction, QuasiNewtonIterator
from dyntunnel.problem.arrays import Array
from dyntunnel.problem.newton_projection import compute_row_scales
from dyntunnel.problem.point import Point
from dyntunnel.problem.problem import Problem
from dyntunnel.problem.tolerances import NEGLIGIBLE_GAIN

from .principal_axes import DifferenceStencil
from .scale_estimation import ScaleEstimate, estimate_scales
from .shor_r_algorithm import compute_iteration_limit, descend_r_algorithm


@dataclass(frozen=True)
class PolishOptions:
    #: The rounds of a full polish. A shorter polish omits the r-algorithm.
    max_rounds: int = 40
    #: With more variables, L-BFGS replaces BFGS, whose matrices are quadratic in size.
    max_dense_variables: int = 1000
    #: The number of pairs that it stores.
    lbfgs_memory: int = 100
    #: A round costs several evaluations per variable even with a gradient, so a problem above
    #: `max_dense_variables` is polished only once the run has made this many per variable.
    min_evaluations_per_variable: int = 2
    #: With more variables, the augmented Lagrangian method replaces SLSQP, whose time is cubic.
    max_slsqp_variables: int = 400
    #: The Hessian is measured in a subspace of at most this dimension, because that takes a
    #: quadratic number of evaluations.
    max_hessian_variables: int = 200
    #: With more variables, the first round measures the Hessian only if the coordinate axes fail.
    max_eager_hessian_variables: int = 12
    #: The limit on rotations to the principal axes in one round.
    max_rotations: int = 2
    #: The Hessian is resolved, and needs no further rotation, if all eigenvalues exceed this
    #: fraction of the target second difference.
    min_resolved_eigenvalue: float = 1e-3

    #: A gain is significant only above this multiple of the rounding error of f.
    gain_rounding_multiple: float = 10.0
    #: From an infeasible point, a round must reduce the violation below this fraction.
    max_violation_ratio: float = 0.9
    #: A value below this fraction of the initial |f| is zero, where relative gains never end.
    zero_fraction: float = 1e-16
    #: Under constraints f may be near zero by coincidence, so the scales are estimated again for a
    #: magnitude that is larger by this factor.
    magnitude_retry_factor: float = 1e5
    #: The safety factor on the first-order gain that is due to constraint violations.
    violation_gain_factor: float = 2.0

    #: The stencil's target second difference, as a fraction of the target change.
    second_difference_fraction: float = 1e-7
    #: Its minimum, as a multiple of the rounding error of f.
    second_difference_rounding_multiple: float = 1e3
    #: A point is stationary if its scaled gradient is below this fraction of the target change.
    gradient_tolerance: float = 1e-3
    #: The limit on the steps of one BFGS run, per variable.
    max_steps_per_variable: int = 30
    #: A BFGS run ends after `stagnation_limit` consecutive steps that each gain less than this
    #: fraction of the target second difference.
    negligible_gain_fraction: float = 1e-5
    stagnation_limit: int = 3

    #: The step of the nonsmoothness test, in scaled coordinates. A second difference is quadratic
    #: in this step for a smooth f, and linear at a nonsmooth point.
    nonsmooth_test_step: float = 1e-3
    #: f is nonsmooth if a second difference exceeds this fraction of step * target change.
    nonsmooth_threshold: float = 0.05
    #: The finite-difference steps in scaled coordinates, for the r-algorithm and under constraints.
    #: The first is short so that a difference rarely spans a nonsmooth point.
    nonsmooth_difference_step: float = 1e-8
    constrained_difference_step: float = 1e-4
    #: Under constraints, a length scale is at least this fraction of its unit coordinate, so that
    #: the difference step is not lost in rounding.
    min_relative_length: float = 1e-7


OPTIONS = PolishOptions()


def polish(
    problem: Problem, x0: Array, rounds: int = OPTIONS.max_rounds, scale_fraction: float = 1.0
) -> Array:
    """Descend from `x0`, which is near a minimum, for at most `rounds` rounds.

    `scale_fraction` multiplies the change of f over which the length scales are measured.
    """
    start = point = problem.evaluate(x0)
    size_limit = problem.evaluator.run.budget.nfev / OPTIONS.min_evaluations_per_variable
    is_too_large = problem.space.size > max(size_limit, OPTIONS.max_dense_variables)
    if start.rank[0] == inf or is_too_large:
        return x0
    spread = problem.minima.spread
    lengths = None
    magnitude_factor = 1.0
    violation_gain = 0.0
    for round_index in range(rounds):
        previous = point
        magnitude = min(abs(point.fun) or spread, spread)
        scales = estimate_scales(
            problem, point, magnitude_factor * scale_fraction * magnitude, lengths
        )
        lengths = scales.lengths
        point = problem.lowest or point
        if problem.constrained:
            violation_gain = _run_constrained_round(problem, point, scales)
        else:
            _run_unconstrained_round(problem, point, scales, is_first_round=round_index == 0)
        point = problem.lowest or point

        has_improved = _has_improved(previous, point, scales, violation_gain)
        if not has_improved and rounds == OPTIONS.max_rounds:
            violation_gain = max(violation_gain, _run_nonsmooth_round(problem, point, scales))
            point = problem.lowest or point
            has_improved = _has_improved(previous, point, scales, violation_gain)
        if not has_improved:
            has_retried = magnitude_factor > 1
            exceeds_spread = spread < OPTIONS.magnitude_retry_factor * magnitude
            if has_retried or exceeds_spread or not problem.constrained:
                return point.x
            magnitude_factor = OPTIONS.magnitude_retry_factor
        is_zero = start.feasible and abs(point.fun) < OPTIONS.zero_fraction * abs(start.fun)
        if is_zero and round_index > 0:
            return point.x
    problem.stall()
    return point.x


def _has_improved(
    previous: Point, current: Point, scales: ScaleEstimate, violation_gain: float = 0.0
) -> bool:
    """Return whether the gain exceeds what rounding and constraint violations can explain."""
    if not previous.feasible:
        return current.rank[0] < OPTIONS.max_violation_ratio * previous.rank[0]
    return previous.fun - current.fun > max(
        NEGLIGIBLE_GAIN * abs(previous.fun),
        OPTIONS.gain_rounding_multiple * scales.rounding_error,
        violation_gain,
    )


def _run_unconstrained_round(
    problem: Problem, start: Point, scales: ScaleEstimate, is_first_round: bool
) -> None:
    """Run BFGS with increasingly expensive gradients, until one of them gives an improvement."""
    scaled = problem.rescaled(start, scales.lengths)
    start = point = scaled.evaluate(start.x)
    variable_count = scaled.space.size
    target_difference = max(
        OPTIONS.second_difference_fraction * scales.target_change,
        OPTIONS.second_difference_rounding_multiple * scales.rounding_error,
    )
    step = sqrt(target_difference / scales.target_change)
    if variable_count > OPTIONS.max_dense_variables:
        merit = ObjectiveMerit(scaled, step, is_central=True)
        _run_quasi_newton(
            scaled, merit, point, LbfgsInverseHessian(OPTIONS.lbfgs_memory), target_difference
        )
        return
    stencil = DifferenceStencil(scaled, step * np.eye(variable_count), target_difference)

    # The user's gradient.
    if problem.has_gradient:
        point = _descend_bfgs(ObjectiveMerit(scaled), point, stencil)
        if _has_improved(start, point, scales) or _is_stationary(stencil, point, scales):
            return

    # Central differences along the coordinate axes.
    stencil.rescale_steps(point)
    is_hessian_partial = variable_count > OPTIONS.max_hessian_variables
    defers_hessian = is_first_round and variable_count > OPTIONS.max_eager_hessian_variables
    if is_hessian_partial or defers_hessian:
        point = _descend_bfgs(stencil, point, stencil)
        if _has_improved(start, point, scales):
            return

    # Central differences along the principal axes.
    for _ in range(OPTIONS.max_rotations):
        eigenvalues = stencil.rotate_steps(point, OPTIONS.max_hessian_variables)
        stencil.rescale_steps(point)
        point = _descend_bfgs(stencil, min(point, scaled.lowest or point), stencil)
        is_resolved = eigenvalues.min(initial=inf) > OPTIONS.min_resolved_eigenvalue
        if is_resolved or _has_improved(start, point, scales):
            return


def _run_constrained_round(problem: Problem, start: Point, scales: ScaleEstimate) -> float:
    """Descend under constraints. Return the gain that constraint violations can explain."""
    lengths = np.maximum(scales.lengths, OPTIONS.min_relative_length * abs(start.unit))
    scaled = problem.rescaled(start, lengths, OPTIONS.constrained_difference_step)
    uses_slsqp = scaled.space.size <= OPTIONS.max_slsqp_variables
    point = scaled.evaluate(SLSQP(scaled, start.x) if uses_slsqp else start.x)
    if not uses_slsqp or scaled.stalled:
        descend_lagrangian(scaled, point)
    return _estimate_violation_gain(scaled, scaled.evaluate(start.x))


def _run_nonsmooth_round(problem: Problem, start: Point, scales: ScaleEstimate) -> float:
    """Run the r-algorithm if f is nonsmooth. Return the gain that violations can explain."""
    if compute_iteration_limit(problem.space.size) < problem.space.size:
        return 0.0  # Too few iterations to dilate space along each direction once.
    scaled = problem.rescaled(start, scales.lengths, OPTIONS.nonsmooth_difference_step)
    start = scaled.evaluate(start.x)
    if not _is_nonsmooth(scaled, start, scales):
        return 0.0
    descend_r_algorithm(scaled, start)
    return _estimate_violation_gain(scaled, start) if scaled.constrained else 0.0


def _is_nonsmooth(scaled: Problem, point: Point, scales: ScaleEstimate) -> bool:
    """Return whether a short second difference is far larger than the length scales predict."""
    steps = OPTIONS.nonsmooth_test_step * np.eye(scaled.space.size)
    sides = point.unit + np.array([steps, -steps])
    is_within_bounds = np.all(scaled.space.clip(sides) == sides, axis=(0, 2))
    values = [[probe.fun for probe in scaled.probe_many(side[is_within_bounds])] for side in sides]
    second_differences = np.sum(values, axis=0) - 2 * point.fun
    threshold = OPTIONS.nonsmooth_threshold * OPTIONS.nonsmooth_test_step * scales.target_change
    return bool(np.any((second_differences > threshold) & (second_differences < inf)))


def _is_stationary(stencil: DifferenceStencil, point: Point, scales: ScaleEstimate) -> bool:
    """Test the projected gradient by finite differences, since the user's may be inexact."""
    gradient = stencil.problem.space.within(point.unit, stencil.compute_gradient(point))
    return bool(abs(gradient).max() < OPTIONS.gradient_tolerance * scales.target_change)


def _estimate_violation_gain(scaled: Problem, start: Point) -> float:
    """Estimate the gain since `start` that violations within the tolerance can explain."""
    gradient, jacobian = scaled.derivatives(scaled.lowest or start)
    # The finite differences above may have changed `scaled.lowest`.
    violations = abs(start.excess) + abs((scaled.lowest or start).excess)
    distance = violations.dot(compute_row_scales(jacobian))
    return OPTIONS.violation_gain_factor * float(np.linalg.norm(gradient) * distance)


def _descend_bfgs(merit: MeritFunction, point: Point, stencil: DifferenceStencil) -> Point:
    """Minimize `merit` from `point`, with the stencil's inverse Hessian as the initial one."""
    inverse_hessian = BfgsInverseHessian(stencil.estimate_inverse_hessian())
    return _run_quasi_newton(
        stencil.problem, merit, point, inverse_hessian, stencil.target_difference
    )


def _run_quasi_newton(
    scaled: Problem,
    merit: MeritFunction,
    point: Point,
    inverse_hessian: InverseHessian,
    target_difference: float,
) -> Point:
    """Take quasi-Newton steps until their gains are negligible beside `target_difference`."""
    iterator = QuasiNewtonIterator(scaled, merit, point, inverse_hessian, step_length=1.0)
    min_gain = OPTIONS.negligible_gain_fraction * target_difference
    stagnant_count = 0
    for iterate in islice(iterator, OPTIONS.max_steps_per_variable * (scaled.space.size + 1)):
        stagnant_count = stagnant_count + 1 if point.fun - iterate.fun < min_gain else 0
        point = iterate
        if stagnant_count == OPTIONS.stagnation_limit:
            break
    return point
