"""Candidates for a fit of the same cost as a known one, but nearer to the start.

They come from common symmetries of models: aliased frequencies, signs, phases modulo 2 pi,
permutations of terms, and linearly dependent terms. The tests are this project's heuristics.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from math import inf, nan, pi
from typing import NamedTuple

import numpy as np

from dyntunnel.fitting.residuals.fit_problem import get_fit
from dyntunnel.fitting.solvers.qr_least_squares import factorize_jacobian
from dyntunnel.fitting.solvers.variable_projection import VariableProjection
from dyntunnel.problem.arrays import Array, Indices
from dyntunnel.problem.point import Point
from dyntunnel.problem.problem import Problem

from .scan_grids import compute_scan_steps

#: Returns the nearest fit so far, which changes as the caller tries the candidates.
type GetCurrent = Callable[[], Point]


@dataclass(frozen=True)
class EquivalentSolutionOptions:
    #: A frequency may have a lower alias if it exceeds this many scan steps per residual.
    alias_steps_per_residual: float = 0.7
    #: The limits on the points of an alias scan: per residual, and in total.
    max_points_per_residual: int = 4
    max_points: int = 3000
    #: The scan has found an alias at a cost below this fraction of the median cost so far. It then
    #: takes the lowest of that point and the following ones in a window.
    match_fraction: float = 0.7
    match_window: int = 8
    #: The points of a batch. The scan ends if the second half of one has a constant cost, because
    #: the term is then not periodic and has left the data.
    batch_size: int = 24
    #: The factor on the cost tolerance within which an alias counts as equal.
    alias_cost_slack: float = 10
    #: A relative change of the cost or the residuals below this counts as none.
    invariance_tolerance: float = 1e-6
    #: A phase must change the cost when it is shifted by 2 pi divided by this.
    phase_test_divisor: float = 6
    #: The limit on the swaps of terms that are tried.
    max_swaps_per_term: int = 4


OPTIONS = EquivalentSolutionOptions()


class _StepCountCache:
    point: Point | None = None
    counts: Array


class Alias(NamedTuple):
    x: Array
    #: The frequency or period, and `count_scan_steps` for it before the change.
    parameter_index: int
    previous_step_count: float
    #: Whether to accept it even if it is farther from the start.
    overrides_start: bool


def generate_aliases(
    problem: Problem, get_current: GetCurrent, start: Array, is_default_start: bool
) -> Iterator[Alias]:
    """Yield the fit with the lowest alias of a frequency, or the longest alias of a period.

    A default start expresses no preference. Nor does one far above a period, whose aliases
    accumulate at 0.
    """
    for index in problem.state_of(VariableProjection).get_nonlinear_indices(problem):
        for is_period in False, True:
            point, start_magnitude = get_current(), abs(start[index])
            magnitude = abs(point.x[index])
            is_far = magnitude <= start_magnitude / 2 if is_period else magnitude > start_magnitude
            if not (is_far or is_default_start):
                continue
            step_count = count_scan_steps(problem, point, index)
            if not step_count > OPTIONS.alias_steps_per_residual * get_fit(problem).residual_count:
                break
            if (x := _find_alias(problem, point, index, step_count, start, is_period)) is not None:
                yield Alias(x, index, step_count, is_period or is_default_start)


def count_scan_steps(problem: Problem, point: Point, index: int) -> float:
    """Return a parameter's magnitude in scan steps, which is about the phase that the data span."""
    cache = problem.state_of(_StepCountCache)
    if cache.point is not point:
        indices = problem.state_of(VariableProjection).get_nonlinear_indices(problem)
        counts = np.zeros(len(point.x))
        counts[indices] = abs(point.x[indices]) / compute_scan_steps(problem, point, indices)
        cache.point, cache.counts = point, counts
    return cache.counts[index]


def generate_sign_changes(
    problem: Problem, get_current: GetCurrent, start: Array
) -> Iterator[Array]:
    """Yield the fit with a parameter's sign as in `start`, and with linear parameters to match."""
    projection = problem.state_of(VariableProjection)
    nonlinear = projection.get_nonlinear_indices(problem)
    if not np.any((get_current().x * start)[nonlinear] < 0):
        return
    phases = _detect_phases(problem, get_current(), start)
    for index in np.setdiff1d(nonlinear, phases):
        # A negated frequency needs negated phases, and adding pi keeps the amplitude's sign.
        for phase_sum in [pi, 0, None] if phases else [None]:
            x = get_current().x.copy()
            if x[index] * start[index] < 0:
                x[index] *= -1
                if phase_sum is not None:
                    x[phases] = _wrap_phases(phase_sum - x[phases], start[phases], 2 * pi)
                yield projection.solve_linear_parameters(problem, x).x


def generate_flat_moves(problem: Problem, get_current: GetCurrent, start: Array) -> Iterator[Array]:
    """Yield the fit with a nonlinear parameter as in `start`, in case it is undetermined."""
    projection = problem.state_of(VariableProjection)
    for index in projection.get_nonlinear_indices(problem):
        x = get_current().x.copy()
        if x[index] != start[index]:
            x[index] = start[index]
            yield projection.solve_linear_parameters(problem, x).x


def generate_symmetric_points(
    problem: Problem, get_current: GetCurrent, start: Array
) -> Iterator[Array]:
    """Yield points that may have the same cost without a further descent."""
    projection = problem.state_of(VariableProjection)
    for index in _detect_phases(problem, get_current(), start):
        for period in 2 * pi, pi:  # A shift by pi negates the amplitude.
            x = get_current().x.copy()
            x[index] = _wrap_phases(x[index], start[index], period)
            yield x
            if period == pi:
                xs = np.array([_shift_parameter(x, index, k * pi) for k in (-1, 0, 1)])
                yield from projection.solve_batch(problem, xs)[0]
    if projection.get_nonlinear_indices(problem).size > 1:
        terms = projection.detect_terms(problem, get_current(), force=True)
        for size in sorted({len(term) for term in terms} - {1}):
            similar = np.array([term for term in terms if len(term) == size])
            yield from _generate_swaps(problem, get_current, similar, start)


def generate_null_space_moves(
    problem: Problem, get_current: GetCurrent, start: Array
) -> Iterator[Array]:
    """Yield the fit with linearly dependent terms as near to `start` as they can be."""
    if len(linear := problem.state_of(VariableProjection).linear) > 1:
        yield _move_in_null_space(problem, get_current(), linear, start)


def _generate_swaps(
    problem: Problem, get_current: GetCurrent, terms: Indices, start: Array
) -> Iterator[Array]:
    """Sort the rows of `terms` into the order of `start`, by the swap that gains most each time."""
    is_untried = ~np.eye(len(terms), dtype=bool)
    for _ in range(OPTIONS.max_swaps_per_term * len(terms)):
        current = get_current()
        # Entry (i, j) is the squared distance if the values of term j move to term i.
        offsets = current.x[terms][None] - start[terms][:, None]
        distances = np.sum((offsets / problem.space.lengths[terms][:, None]) ** 2, axis=2)
        gains = distances.diagonal()[:, None] - distances
        gains = np.where(is_untried, gains + gains.T, 0)
        first, second = divmod(int(gains.argmax()), len(terms))
        if not gains[first, second] > 0:
            return
        x = current.x.copy()
        x[terms[first]], x[terms[second]] = x[terms[second]], x[terms[first]]
        yield x
        was_accepted = get_current() is not current
        is_untried[first, second] = is_untried[second, first] = was_accepted


def _move_in_null_space(problem: Problem, point: Point, linear: Indices, start: Array) -> Array:
    """Move the linear parameters to `start`, then undo the component that changes the residuals."""
    x = point.x.copy()
    basis = get_fit(problem).compute_jacobian(point, linear)
    displacement = (start - x)[linear]
    system = factorize_jacobian([basis], displacement.dot(basis))
    unbounded = np.full(len(linear), np.inf)
    correction = system.solve_step(-unbounded, unbounded, OPTIONS.invariance_tolerance)
    x[linear] += displacement + correction
    return x


def _find_alias(
    problem: Problem, point: Point, index: int, step_count: float, start: Array, is_period: bool
) -> Array | None:
    """Scan upward from frequency 0, in half steps, to at most the current frequency."""
    projection = problem.state_of(VariableProjection)
    residual_count = get_fit(problem).residual_count
    count = min(
        OPTIONS.max_points_per_residual * residual_count, OPTIONS.max_points, 2 * step_count
    )
    factors = (np.arange(1, count) / (2 * step_count)) ** (-1 if is_period else 1)
    values = np.copysign(point.x[index] * factors, start[index])
    phases: list[int] = []
    solutions, costs, position = np.empty((0, len(point.x))), np.empty(0), 0
    while position < len(values):
        batch_size = max(OPTIONS.batch_size, position // 2)
        batch = values[position : position + batch_size]
        position += batch_size
        xs = point.x[None].repeat(len(batch), axis=0)
        xs[:, index] = batch
        xs, batch_costs = projection.solve_batch(problem, xs)
        if np.ptp(batch_costs[len(batch) // 2 :]) == 0:
            return None
        if not costs.size:
            phases = [phase for phase in _detect_phases(problem, point, None) if phase != index]
        if phases:  # The best phase is unknown, and one of two in quadrature comes close to it.
            shifted = xs.copy()
            shifted[:, phases] += np.where(xs + pi / 2 <= problem.upper, pi, -pi)[:, phases] / 2
            shifted, shifted_costs = projection.solve_batch(problem, shifted)
            xs = np.where((shifted_costs < batch_costs)[:, None], shifted, xs)
            batch_costs = np.minimum(batch_costs, shifted_costs)
        solutions, costs = np.vstack([solutions, xs]), np.append(costs, batch_costs)
        (matches,) = (costs < OPTIONS.match_fraction * np.median(costs)).nonzero()
        is_last = position >= len(values)
        if matches.size and (matches[0] + OPTIONS.match_window <= len(costs) or is_last):
            window = slice(matches[0], matches[0] + OPTIONS.match_window)
            return solutions[window][costs[window].argmin()]
    return None


def _detect_phases(problem: Problem, point: Point, start: Array | None) -> list[int]:
    """Return the indices of the parameters in which the cost has period 2 pi."""
    tolerance = OPTIONS.invariance_tolerance

    def compute_change(index: int, shift: float) -> float:
        x = _shift_parameter(point.x, index, shift)
        shifted = problem.evaluate(x)
        return abs(shifted.fun - point.fun) if shifted.x[index] == x[index] else nan

    def is_phase(index: int, shift: float) -> bool:
        partial_change = compute_change(index, shift / OPTIONS.phase_test_divisor)
        has_effect = tolerance * point.fun < partial_change < inf
        return has_effect and compute_change(index, shift) < tolerance * partial_change

    # Only a parameter that may be far from the start is shifted, and only toward the start, because
    # a shift of 2 pi in another kind of parameter, such as a rate, can make an ODE very slow.
    nonlinear = problem.state_of(VariableProjection).get_nonlinear_indices(problem)
    offsets = -point.x if start is None else start - point.x
    tests_all = start is None or np.any((point.x * start)[nonlinear] < 0)
    return [
        index
        for index in nonlinear
        if (tests_all or abs(offsets[index]) > pi / 2)
        and is_phase(index, np.copysign(2 * pi, offsets[index]))
    ]


def _wrap_phases(phases: Array, centers: Array, period: float) -> Array:
    return phases - period * np.round((phases - centers) / period)


def _shift_parameter(x: Array, index: int, shift: float) -> Array:
    return x + shift * (np.arange(len(x)) == index)
