"""The grids on which matching pursuit scans a parameter. They are this project's heuristics.

A parameter's *scan step* is about the distance over which its term decorrelates, such as a peak's
width for its center. A grid with that spacing misses no match.
"""

from dataclasses import dataclass
from math import inf
from statistics import median
from typing import NamedTuple

import numpy as np
from scipy.linalg.lapack import dtrtri

from dyntunnel.fitting.residuals.adaptive_jacobian import compute_parameter_scales
from dyntunnel.fitting.residuals.fit_problem import get_fit
from dyntunnel.fitting.solvers.qr_least_squares import factorize_jacobian
from dyntunnel.fitting.solvers.step_search import measure_decorrelation_lengths
from dyntunnel.fitting.solvers.variable_projection import VariableProjection
from dyntunnel.problem.arrays import Array, Indices, compute_norms
from dyntunnel.problem.point import Point
from dyntunnel.problem.problem import Problem


@dataclass(frozen=True)
class ScanGridOptions:
    #: The scan step, in units of the term's norm divided by the norm of its derivative.
    step_factor: float = 1.3
    #: That norm is at most this multiple of the derivative's component that is independent of the
    #: term's other parameters, unless that component is too small a fraction to be accurate.
    independent_norm_factor: float = 2.5
    min_independence: float = 2e-8
    #: Added to the diagonal of R, whose columns have unit norm, so that it has an inverse.
    min_pivot: float = 1e-14
    #: Without a linear parameter, the term's norm is estimated by scaling a parameter by this.
    probe_factor: float = 0.7
    #: A parameter is selected in proportion to the square of the number of scan steps in its range,
    #: counted up to this.
    max_counted_steps: float = 10
    #: The limits on the number of grid points.
    min_points: int = 24
    max_points: int = 1000
    #: The grid points per residual that cover the frequencies which the data can resolve.
    points_per_residual: float = 1.5
    #: The probability that the number of points is instead log-uniform up to that number.
    short_scan_probability: float = 0.8
    #: The probability of scanning values of the opposite sign.
    sign_flip_probability: float = 0.15
    #: The probabilities of a grid that is uniform in the parameter, and in its reciprocal, which
    #: suits a period. Other grids are logarithmic.
    uniform_probability: float = 0.5
    reciprocal_probability: float = 0.35
    #: The number of points of a uniform grid between two bounds is at least this.
    min_bounded_points: int = 12
    #: The probability that any other uniform grid is centered on the parameter, not started at 0.
    centered_probability: float = 0.5
    #: A logarithmic grid spans this many decades to either side, with at most this many points.
    log_decades: float = 3
    max_log_points: int = 96


OPTIONS = ScanGridOptions()


class ScanGrid(NamedTuple):
    parameter_index: int
    values: Array


def draw_grid(problem: Problem, origin: Point, indices: Indices, is_short: bool) -> ScanGrid:
    """Select one of the parameters `indices`, and draw a randomly shifted grid for it."""
    rng, all_lower, all_upper = problem.rng, problem.lower, problem.upper
    scan_steps = compute_scan_steps(problem, origin, indices)
    scales = compute_parameter_scales(problem.space, origin.x)
    widths = all_upper[indices] - all_lower[indices]
    ranges = np.where(widths < inf, widths, scales[indices])
    weights = np.clip(np.nan_to_num(ranges / scan_steps), 1, OPTIONS.max_counted_steps) ** 2
    choice = rng.choice(len(indices), p=weights / weights.sum())
    index, step, width = indices[choice], scan_steps[choice], widths[choice]
    value, lower, upper = origin.x[index], all_lower[index], all_upper[index]

    count = _draw_point_count(problem, origin, is_short)
    positions = np.arange(count) + rng.random()
    spacing_draw = rng.random()
    is_uniform = spacing_draw < OPTIONS.uniform_probability
    allows_reciprocal = spacing_draw < OPTIONS.uniform_probability + OPTIONS.reciprocal_probability
    sign = np.copysign(1, value)
    if lower < 0 < upper and rng.random() < OPTIONS.sign_flip_probability:
        sign = -sign

    if is_uniform and width < step * count < inf:
        count = max(round(width / step), OPTIONS.min_bounded_points)
        values = lower + width * positions[:count] / count
    elif is_uniform and 0 < step < inf:
        is_centered = rng.random() < OPTIONS.centered_probability
        first_value = sign * max(abs(value) - step * count / 2, 0) * is_centered
        values = first_value + sign * step * positions
    elif allows_reciprocal and 0 < step < inf and value:
        values = sign * value**2 / (step * positions)
    else:
        count = min(count, OPTIONS.max_log_points)
        factors = 10 ** (OPTIONS.log_decades * (2 * positions[:count] / count - 1))
        values = sign * scales[index] * factors
    return ScanGrid(index, values[(lower <= values) & (values <= upper)])


def draw_high_frequency_grid(
    problem: Problem, origin: Point, indices: Indices, is_period: bool
) -> ScanGrid:
    """Draw the longest grid of rising frequencies, for the parameter that spans the most steps."""
    scan_steps = compute_scan_steps(problem, origin, indices)
    scales = compute_parameter_scales(problem.space, origin.x)[indices]
    choice = np.nan_to_num(scales / scan_steps, posinf=0).argmax()
    index = indices[choice]
    value = origin.x[index]
    distances = scan_steps[choice] * (np.arange(OPTIONS.max_points) + problem.rng.random())
    values = np.copysign(value * value / distances if is_period else distances, value)
    is_inside = (problem.lower[index] < values) & (values < problem.upper[index])
    return ScanGrid(index, values[is_inside])


def compute_scan_steps(problem: Problem, point: Point, indices: Indices) -> Array:
    """Return the scan step of each of the parameters `indices`, which belong to one term."""
    steps = _compute_smooth_scan_steps(problem, point, indices)
    step_parameters = problem.state_of(VariableProjection).step_parameters
    if step_parameters.size:
        is_flat = ~(steps < inf) & np.isin(indices, step_parameters)
        lengths = abs(measure_decorrelation_lengths(problem, point, indices[is_flat]))
        steps[is_flat] = np.where(lengths > 0, lengths, inf)
    return steps


def _compute_smooth_scan_steps(problem: Problem, point: Point, indices: Indices) -> Array:
    fit, projection = get_fit(problem), problem.state_of(VariableProjection)
    own_amplitudes = [term[0] for term in projection.terms if indices[0] in term]
    amplitudes = np.array(own_amplitudes or projection.linear, np.intp)
    basis, rows = fit.compute_jacobian(point, amplitudes), fit.compute_jacobian(point, indices)
    term_norms = compute_norms(basis) * abs(point.x[amplitudes])
    derivative_norms = _compute_origin_free_norms(basis, rows)
    if len(term_norms):
        return OPTIONS.step_factor * median(term_norms.tolist()) / derivative_norms
    # The difference of two uncorrelated instances of a term has sqrt(2) times the norm of one.
    x = point.x.copy()
    x[indices[0]] *= OPTIONS.probe_factor
    change = compute_norms(fit.get_residuals(problem.evaluate(x)) - fit.get_residuals(point))
    difference_norm = np.fmax(change, compute_norms(fit.get_residuals(point)))
    return OPTIONS.step_factor * difference_norm / 2**0.5 / derivative_norms


def _compute_origin_free_norms(basis: Array, rows: Array) -> Array:
    """Return the norms of `rows`, without most of what other parameters can compensate for.

    If x is far from 0, a frequency mostly acts as a phase, and a rate as an amplitude.
    """
    system, count = factorize_jacobian([basis, rows], np.zeros(rows.shape[1])), len(basis)
    inverse = dtrtri(system.matrix + OPTIONS.min_pivot * np.eye(count + len(rows)))[0]
    independent_fractions = 1 / compute_norms(inverse[count:])
    factors = np.fmin(OPTIONS.independent_norm_factor * independent_fractions, 1)
    return compute_norms(rows) * np.where(
        independent_fractions > OPTIONS.min_independence, factors, 1
    )


def _draw_point_count(problem: Problem, origin: Point, is_short: bool) -> int:
    rng, min_points = problem.rng, OPTIONS.min_points
    full_count = OPTIONS.points_per_residual * len(get_fit(problem).get_residuals(origin))
    count = int(np.clip(full_count, min_points, OPTIONS.max_points))
    if is_short or rng.random() < OPTIONS.short_scan_probability:
        return round(min_points * (count / min_points) ** rng.random())
    return count
