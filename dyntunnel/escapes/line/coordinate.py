"""Coordinate search with global line scans (escape "rays").

It solves nearly separable functions. A sweep scans every axis once, in random order, and may span
several calls. The schedule of the scan radius is this project's own; `scan` has the line search.
"""

from dataclasses import dataclass, field
from math import inf

import numpy as np

from dyntunnel.problem.arrays import Array
from dyntunnel.problem.minima import Minima
from dyntunnel.problem.point import Point
from dyntunnel.problem.problem import Problem
from dyntunnel.registry import register_escape

from .scan import Line, combine_improvements, scan_lines, select_line_minima


@dataclass(frozen=True)
class CoordinateScanOptions:
    #: The maximum number of lines in one call, which keeps it short relative to the next descent.
    max_lines: int = 32
    #: The same if the objective has a gradient, which makes that descent cheaper.
    max_lines_with_gradient: int = 4
    #: The half-open range of the number of points on a line. It is drawn for each sweep, so that
    #: the grid cannot stay aliased with a periodic objective.
    grid_size_range: tuple[int, int] = (12, 32)
    #: The scan radius is divided by this after a sweep that improved, to resolve finer structure.
    radius_reduction: float = 4.0
    #: After a full-range sweep that failed, the number of such reductions is drawn from this range.
    reduction_count_range: tuple[float, float] = (1.0, 4.0)
    #: One more line is scanned in the same batch for each this many variables.
    variables_per_batched_line: int = 4
    #: The maximum number of lines in one batch.
    max_batched_lines: int = 6
    #: A variable with a bound at zero is also tried once in each of these intervals, given by
    #: their first decade below the variable's range. A linear grid would skip them.
    log_scan_decades: tuple[int, ...] = (2, 4, 6, 8)
    #: The width of each such interval, in decades.
    log_scan_width: float = 2.0


OPTIONS = CoordinateScanOptions()


@dataclass
class SweepState:
    """The current sweep over all axes."""

    remaining_axes: list[int] = field(default_factory=list)
    #: The maximum distance from the origin, in unit coordinates; inf scans the whole window.
    radius: float = 0.0
    grid_size: int = 0
    has_improved: bool = False

    def begin_sweep(self, problem: Problem) -> None:
        rng = problem.rng
        self.remaining_axes = rng.permutation(problem.space.size).tolist()
        self.grid_size = int(rng.integers(*OPTIONS.grid_size_range))
        if self.has_improved:
            self.radius = min(self.radius, 1) / OPTIONS.radius_reduction
        elif self.radius < inf:
            self.radius = inf
        else:
            self.radius = OPTIONS.radius_reduction ** -rng.uniform(*OPTIONS.reduction_count_range)
        self.has_improved = False


@register_escape("rays")
def scan_coordinates(problem: Problem, minima: Minima) -> Array | None:
    """Scan the coordinate axes from the best minimum, moving to each improvement."""
    sweep = problem.state_of(SweepState)
    current = minima.best
    if not sweep.remaining_axes:
        sweep.begin_sweep(problem)
    axis_count = OPTIONS.max_lines_with_gradient if problem.has_gradient else OPTIONS.max_lines
    axes = sweep.remaining_axes[:axis_count]
    sweep.remaining_axes = sweep.remaining_axes[axis_count:]
    lower, upper = problem.space.window(problem.rng, current.unit)
    zero_bounded_axes = set(problem.space.from_zero.tolist())
    batch_size = count_batched_lines(problem)
    candidates = []
    for batch_start in range(0, len(axes), batch_size):
        batch = axes[batch_start : batch_start + batch_size]
        directions = np.equal.outer(batch, np.arange(len(lower))).astype(float)
        backward_extents = np.minimum(current.unit - lower, sweep.radius)[batch].tolist()
        forward_extents = np.minimum(upper - current.unit, sweep.radius)[batch].tolist()
        lines = list(map(Line, directions, backward_extents, forward_extents, strict=True))
        line_minima = select_line_minima(scan_lines(problem, current, lines, sweep.grid_size))
        log_axes = [axis for axis in batch if axis in zero_bounded_axes]
        if sweep.radius == inf and log_axes:
            # One bound of these variables is near zero, so the sum is the other bound.
            _scan_log_scale(problem, current, log_axes, nonzero_bounds=lower + upper)
        current = combine_improvements(problem, current, line_minima)
        candidates += line_minima
    sweep.has_improved |= current < minima.best and not minima.level(current, minima.best)
    return min(candidates).x if candidates else None


def count_batched_lines(problem: Problem) -> int:
    """Return the number of lines to scan in one batch of evaluations."""
    line_count = 1 + problem.space.size // OPTIONS.variables_per_batched_line
    return min(line_count, OPTIONS.max_batched_lines)


def _scan_log_scale(
    problem: Problem, origin: Point, axes: list[int], nonzero_bounds: Array
) -> None:
    """Evaluate each of `axes` at small magnitudes. ``problem.lowest`` records any improvement."""
    decades = np.array(OPTIONS.log_scan_decades)
    units = np.tile(origin.unit, (len(axes), len(decades), 1))
    for rows, axis in zip(units, axes, strict=True):
        exponents = decades + OPTIONS.log_scan_width * problem.rng.random()
        rows[:, axis] = nonzero_bounds[axis] * 10**-exponents
    problem.probe_many(units.reshape(-1, len(nonzero_bounds)))
