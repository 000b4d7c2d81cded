"""Descent in the parameters that position a discontinuity, such as the edge of a pulse.

The cost is piecewise constant or discontinuous in such a *step parameter*, so derivatives do not
lead to its optimum. A jump is recognized by bisection, and the descent is a random search at all
scales between the spacing of the data and the size of the feature. Both are this project's
heuristics.
"""

from dataclasses import dataclass
from math import inf

import numpy as np

from dyntunnel.fitting.residuals.adaptive_jacobian import compute_parameter_scales
from dyntunnel.fitting.residuals.fit_problem import get_fit
from dyntunnel.problem.arrays import Array, Indices, compute_norms
from dyntunnel.problem.point import Point
from dyntunnel.problem.problem import Problem

from .variable_projection import VariableProjection


@dataclass(frozen=True)
class StepSearchOptions:
    #: The shifts that measure a parameter's decorrelation length are a geometric sequence of this
    #: ratio and count, which ends at this multiple of its scale. It is long, since an edge in Unix
    #: seconds has a scale of 1e9.
    shift_ratio: float = 2.5
    shift_count: int = 26
    max_shift: float = 4
    #: The number of the longest shifts, of both signs, that are tried first.
    screening_count: int = 6
    #: That length is the smallest shift that causes this fraction of the largest change.
    saturation_fraction: float = 0.6
    #: The number of bisections. A change is a jump if it is within a factor of `max_jump_ratio` of
    #: the change `jump_window` bisections earlier.
    bisection_count: int = 12
    jump_window: int = 4
    max_jump_ratio: float = 2
    #: In one of those bisections, the half without the jump must change by under this fraction.
    max_continuous_fraction: float = 0.01
    #: A jump below this multiple of the RMS residual is ignored, as the model's numerical error is.
    min_jump: float = 0.5
    #: The candidates of one round of the search.
    round_size: int = 32
    #: The consecutive rounds without improvement that end it, for a cost near the best and others.
    competitive_rounds: int = 4
    other_rounds: int = 1
    #: The probability that a candidate changes a given parameter.
    change_probability: float = 0.75
    #: The probability that a candidate is a narrow feature elsewhere: one parameter is divided by
    #: up to the number of residuals, and the others are drawn over their whole range.
    narrow_probability: float = 0.3
    #: Without bounds, that range is normal, with this many decorrelation lengths as its deviation.
    unbounded_deviation: float = 2


OPTIONS = StepSearchOptions()


def measure_decorrelation_lengths(problem: Problem, point: Point, indices: Indices) -> Array:
    """Return the signed shift at which each parameter's effect saturates; 0 if it has no effect."""
    fit, lengths = get_fit(problem), np.zeros(len(indices))
    residuals, scales = fit.get_residuals(point), compute_parameter_scales(problem.space, point.x)
    factors = OPTIONS.max_shift * OPTIONS.shift_ratio ** np.arange(1.0 - OPTIONS.shift_count, 1)
    factors = np.column_stack([factors, -factors]).ravel()
    for position, index in enumerate(indices):
        xs = point.x[None].repeat(len(factors), axis=0)
        xs[:, index] += factors * scales[index]
        xs = fit.clip_points(xs)
        # A few long shifts suffice to reject a parameter whose term has vanished.
        if not np.any(fit.evaluate_residuals(xs[-OPTIONS.screening_count :]) != residuals):
            continue
        blocks = [compute_norms(rows - residuals) for rows in fit.generate_residual_blocks(xs)]
        changes = np.nan_to_num(np.concatenate(blocks), posinf=0)
        first = np.argmax(changes > OPTIONS.saturation_fraction * changes.max())
        lengths[position] = (xs[first, index] - point.x[index]) * changes.any()
    return lengths


def detect_jumps(problem: Problem, point: Point, indices: Indices, shifts: Array) -> Indices:
    """Return those of the parameters `indices` that have a jump within their `shifts`."""
    fit = get_fit(problem)
    is_usable = (shifts != 0) & np.isfinite(shifts)
    indices, shifts = indices[is_usable], shifts[is_usable]
    if not indices.size:
        return indices
    residuals, rows = fit.get_residuals(point), np.arange(len(indices))
    min_jump = OPTIONS.min_jump * compute_norms(residuals) / len(residuals) ** 0.5

    def evaluate_shifted(values: Array) -> Array:
        xs = point.x[None].repeat(len(indices), axis=0)
        xs[rows, indices] = values
        return fit.evaluate_residuals(fit.clip_points(xs))

    near = point.x[indices]
    far = np.clip(near + shifts, problem.lower[indices], problem.upper[indices])
    near_residuals, far_residuals = residuals[None], evaluate_shifted(far)
    changes, other_changes = [], []
    for _ in range(OPTIONS.bisection_count):
        middle = (near + far) / 2
        middle_residuals = evaluate_shifted(middle)
        near_change = abs(middle_residuals - near_residuals).max(axis=1)
        far_change = abs(middle_residuals - far_residuals).max(axis=1)
        is_near = near_change > far_change
        near, far = np.where(is_near, near, middle), np.where(is_near, middle, far)
        near_residuals = np.where(is_near[:, None], near_residuals, middle_residuals)
        far_residuals = np.where(is_near[:, None], middle_residuals, far_residuals)
        changes.append(np.maximum(near_change, far_change))
        other_changes.append(np.minimum(near_change, far_change))
        if not (changes[-1] > min_jump).any():
            return indices[:0]
    # Near a pole the change grows instead, and an unresolved oscillation changes in both halves.
    ratios = changes[-1] / changes[-1 - OPTIONS.jump_window]
    has_jump = (changes[-1] > min_jump) & (ratios > 1 / OPTIONS.max_jump_ratio)
    has_jump &= ratios < OPTIONS.max_jump_ratio
    has_jump &= np.min(other_changes[-OPTIONS.jump_window :], axis=0) < (
        OPTIONS.max_continuous_fraction * changes[-1]
    )
    return np.unique(indices[has_jump])


def search_step_parameters(problem: Problem, point: Point, competitive_cost: float) -> Point:
    """Return the lowest point found by changing step parameters and solving for linear ones."""
    rng, projection = problem.rng, problem.state_of(VariableProjection)
    indices, residual_count = projection.step_parameters, get_fit(problem).residual_count
    if point.fun < competitive_cost or len(projection.step_lengths) != len(indices):
        projection.step_lengths = measure_decorrelation_lengths(problem, point, indices)
    scales = compute_parameter_scales(problem.space, point.x)[indices]
    lengths = np.where(projection.step_lengths != 0, abs(projection.step_lengths), scales)
    shape, failure_count = (OPTIONS.round_size, len(indices)), 0
    while failure_count < (
        OPTIONS.competitive_rounds if point.fun < competitive_cost else OPTIONS.other_rounds
    ):
        factors = float(residual_count) ** -rng.random((OPTIONS.round_size, 1))
        values = point.x[indices] + lengths * factors * rng.normal(size=shape)
        is_changed = rng.random(shape) < OPTIONS.change_probability
        is_changed |= ~is_changed.any(axis=1, keepdims=True)
        xs = point.x[None].repeat(OPTIONS.round_size, axis=0)
        values = np.where(is_changed, values, point.x[indices])
        is_narrow = rng.random(factors.shape) < OPTIONS.narrow_probability
        narrow = _draw_narrow_features(problem, point.x[indices], indices, lengths)
        xs[:, indices] = np.where(is_narrow, narrow, values)
        solution = projection.select_best_candidate(problem, xs)
        trial = problem.evaluate(solution.x) if solution.cost < point.fun < inf else point
        is_improved = trial < point and not problem.minima.level(trial, point)
        point, failure_count = (trial, 0) if is_improved else (point, failure_count + 1)
    return point


def _draw_narrow_features(
    problem: Problem, center: Array, indices: Indices, lengths: Array
) -> Array:
    rng, count, shape = problem.rng, OPTIONS.round_size, (OPTIONS.round_size, len(indices))
    lower, upper = problem.lower[indices], problem.upper[indices]
    uniform = lower + (upper - lower) * rng.random(shape)
    normal = center + OPTIONS.unbounded_deviation * lengths * rng.normal(size=shape)
    values = np.where(np.isfinite(uniform), uniform, normal)
    shrunk = rng.integers(len(indices), size=count)
    divisors = float(get_fit(problem).residual_count) ** rng.random(count)
    values[np.arange(count), shrunk] = center[shrunk] / divisors
    return values
