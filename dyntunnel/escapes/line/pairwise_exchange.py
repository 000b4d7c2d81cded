"""Line scans along pairwise exchange directions e_i - e_j (escape "trades").

Such a move keeps the sum of the variables constant, so it makes progress where a penalty on that
sum blocks every coordinate direction. The heuristic is this project's own.
"""

from dataclasses import dataclass
from math import inf

import numpy as np

from dyntunnel.problem.arrays import Array, Indices
from dyntunnel.problem.minima import Minima
from dyntunnel.problem.point import Point
from dyntunnel.problem.problem import Problem
from dyntunnel.registry import register_escape

from .coordinate import OPTIONS as COORDINATE_OPTIONS
from .coordinate import count_batched_lines, scan_coordinates
from .scan import Line, build_line, combine_improvements, scan_lines, select_line_minima


@dataclass(frozen=True)
class PairwiseExchangeOptions:
    #: The number of points on each line.
    grid_size: int = 6


OPTIONS = PairwiseExchangeOptions()


@register_escape("trades")
def scan_pairwise_exchanges(problem: Problem, minima: Minima) -> Array | None:
    """Scan random pairs of variables from the best minimum, moving to each improvement."""
    variable_count = problem.space.size
    if variable_count == 1:
        return scan_coordinates(problem, minima)
    current = minima.best
    batch_size = count_batched_lines(problem)
    candidates = []
    for _ in range(min(variable_count, COORDINATE_OPTIONS.max_lines) // batch_size):
        pairs = problem.rng.choice(variable_count, (batch_size, 2), replace=False)
        lines = [_build_exchange_line(problem, current, pair) for pair in pairs]
        line_minima = select_line_minima(scan_lines(problem, current, lines, OPTIONS.grid_size))
        current = combine_improvements(problem, current, line_minima)
        candidates += line_minima
    return min(candidates).x if candidates else None


def _build_exchange_line(problem: Problem, origin: Point, pair: Indices) -> Line:
    """Return the line on which the sum of `pair` is constant in the user's coordinates."""
    direction = np.zeros(problem.space.size)
    direction[pair] = [1, -1] / problem.space.stretch(origin.x)[pair]
    return build_line(problem, origin, direction / abs(direction).max(), max_extent=inf)
