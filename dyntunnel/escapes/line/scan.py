"""A global line search: a grid scan, then successive parabolic interpolation in the best brackets.

The combination is this project's own. A line is x(t) = origin + t * direction in unit coordinates,
and t is called an offset. The grid follows the terminal repeller's trajectory in both directions,
so it is densest near the origin. Several lines are scanned together to form larger batches.
"""

from bisect import bisect
from dataclasses import dataclass
from itertools import islice
from math import inf
from typing import NamedTuple

import numpy as np

from dyntunnel.escapes.tunneling.terminal_repeller import compute_displacement, compute_rho
from dyntunnel.problem.arrays import Array
from dyntunnel.problem.point import Point
from dyntunnel.problem.problem import Problem


@dataclass(frozen=True)
class LineScanOptions:
    #: The number of brackets, lowest first, that are refined on each line.
    bracket_count: int = 3
    #: The maximum number of parabolic steps in each bracket.
    parabolic_steps: int = 4
    #: The safeguard step, as a fraction of the bracket's wider interval. It replaces a parabolic
    #: step shorter than the square of this fraction, which would barely shrink the bracket.
    safeguard_fraction: float = 0.2


OPTIONS = LineScanOptions()


class Line(NamedTuple):
    """The segment with offsets from ``-backward_extent`` to ``forward_extent``."""

    direction: Array
    backward_extent: float
    forward_extent: float


class Bracket:
    """A local minimum of the grid with its two neighbors, or with one at an end of the line."""

    def __init__(self, direction: Array, offsets: list[float], points: list[Point]) -> None:
        self.direction = direction
        self.offsets = offsets
        self.points = points

    def propose_offset(self, target_value: float) -> float | None:
        """Return the next offset, or None if the bracket is too shallow to reach `target_value`."""
        if len(self.points) < 3:
            return None
        left, middle, right = self.offsets
        left_value, middle_value, right_value = [point.fun for point in self.points]
        left_width, right_width = middle - left, right - middle
        left_term = (left_value - middle_value) * right_width
        right_term = (right_value - middle_value) * left_width
        denominator = left_term + right_term
        if not (left_term >= 0 and right_term >= 0 and 0 < denominator < inf):
            return None
        depth = max(left_value, right_value) - middle_value
        if middle_value - target_value > depth:
            return None
        vertex = middle + 0.5 * (left_term * right_width - right_term * left_width) / denominator
        wider_interval = right_width if right_width > left_width else -left_width
        if abs(vertex - middle) < OPTIONS.safeguard_fraction**2 * abs(wider_interval):
            return middle + OPTIONS.safeguard_fraction * wider_interval
        return vertex

    def insert_point(self, offset: float, point: Point) -> None:
        """Add an interior point, and drop the end that no longer brackets the lowest one."""
        index = bisect(self.offsets, offset)
        self.offsets.insert(index, offset)
        self.points.insert(index, point)
        dropped_index = 3 if self.points[1] < self.points[2] else 0
        del self.offsets[dropped_index], self.points[dropped_index]


def build_line(problem: Problem, origin: Point, direction: Array, max_extent: float) -> Line:
    """Return the line through `origin`, limited by the sampling window and by `max_extent`."""
    window = np.array(problem.space.window(problem.rng, origin.unit))
    is_moving = direction != 0
    bound_offsets = (window - origin.unit)[:, is_moving] / direction[is_moving]
    return Line(
        direction,
        backward_extent=-bound_offsets.min(axis=0).max(initial=-max_extent),
        forward_extent=bound_offsets.max(axis=0).min(initial=max_extent),
    )


def scan_lines(
    problem: Problem, origin: Point, lines: list[Line], grid_size: int
) -> list[list[Point]]:
    """Return for each line its best local minima other than `origin`, lowest first."""
    grids = [_draw_grid(line, grid_size, problem.rng) for line in lines]
    steps = [
        np.outer(backward + forward, line.direction)
        for line, (backward, forward) in zip(lines, grids, strict=True)
    ]
    evaluated = iter(problem.probe_many(origin.unit + np.concatenate(steps)))
    brackets_by_line = []
    for line, (backward, forward) in zip(lines, grids, strict=True):
        offsets = [*backward, 0.0, *forward]
        points = [*islice(evaluated, len(backward)), origin, *islice(evaluated, len(forward))]
        brackets_by_line.append(_find_brackets(line, offsets, points, origin_index=len(backward)))
    all_brackets = [bracket for brackets in brackets_by_line for bracket in brackets]
    _refine_brackets(problem, origin, all_brackets)
    return [sorted(min(bracket.points) for bracket in brackets) for brackets in brackets_by_line]


def select_line_minima(minima_by_line: list[list[Point]]) -> list[Point]:
    """Return the best point of each line in a result of `scan_lines`, lowest first."""
    return sorted(points[0] for points in minima_by_line if points)


def combine_improvements(problem: Problem, origin: Point, line_minima: list[Point]) -> Point:
    """Greedily apply each improving move from `origin` to the lowest point of this tunnel."""
    best = min(origin, problem.lowest or origin)
    for minimum in line_minima:
        if minimum < origin and minimum.rank != best.rank:
            combined = np.where(minimum.unit != origin.unit, minimum.unit, best.unit)
            best = min(best, problem.probe(combined))
    return best


def _draw_grid(
    line: Line, grid_size: int, rng: np.random.Generator
) -> tuple[list[float], list[float]]:
    """Return the negative and the positive offsets, each in ascending order."""
    length = line.backward_extent + line.forward_extent
    if not length > 0:
        return [], []

    def draw_offsets(extent: float) -> list[float]:
        count = round(grid_size * abs(extent) / length)
        times = (np.arange(count) + rng.random()) / count
        return (extent * compute_displacement(times, compute_rho(1.0))).tolist()

    return draw_offsets(-line.backward_extent)[::-1], draw_offsets(line.forward_extent)


def _find_brackets(
    line: Line, offsets: list[float], points: list[Point], origin_index: int
) -> list[Bracket]:
    """Return brackets around the lowest local minima of the grid, except the origin."""
    # The padding lets an end of the line be a local minimum. points[i] has ranks[i + 1].
    ranks = [(inf, inf), *[point.rank for point in points], (inf, inf)]
    indices = [
        i
        for i in range(len(points))
        if i != origin_index and ranks[i] > ranks[i + 1] <= ranks[i + 2]
    ]
    indices.sort(key=lambda i: ranks[i + 1])
    spans = [slice(max(i - 1, 0), i + 2) for i in indices[: OPTIONS.bracket_count]]
    return [Bracket(line.direction, offsets[span], points[span]) for span in spans]


def _refine_brackets(problem: Problem, origin: Point, brackets: list[Bracket]) -> None:
    """Take parabolic steps in all `brackets`, with one batch of evaluations for each step."""
    for step in range(OPTIONS.parabolic_steps):
        # The first step is taken however shallow the bracket is.
        target_value = origin.fun if step else inf
        proposals = [
            (bracket, offset)
            for bracket in brackets
            if (offset := bracket.propose_offset(target_value)) is not None
        ]
        if not proposals:
            break
        brackets = [bracket for bracket, _ in proposals]
        offsets = np.array([offset for _, offset in proposals])
        units = origin.unit + offsets[:, None] * [bracket.direction for bracket in brackets]
        for (bracket, offset), point in zip(proposals, problem.probe_many(units), strict=True):
            bracket.insert_point(offset, point)
