"""A line scan along the difference vector of two known minima (escape "chords").

Local minima often form a lattice, whose directions such differences reveal in any rotation of the
coordinates. Differential evolution uses difference vectors likewise; scanning along them is this
project's own heuristic.
"""

from dataclasses import dataclass

from dyntunnel.escapes.random_restart import sample_restart
from dyntunnel.problem.arrays import Array
from dyntunnel.problem.minima import Minima
from dyntunnel.problem.problem import Problem
from dyntunnel.registry import register_escape

from .scan import build_line, scan_lines


@dataclass(frozen=True)
class DifferenceVectorOptions:
    #: The extent of the scan in each direction, in multiples of the difference vector.
    max_extent: float = 3.0
    #: The number of points on the line.
    grid_size: int = 12
    #: The mean ranks of the two minima, which are drawn from exponential distributions.
    first_mean_rank: float = 2.0
    second_mean_rank: float = 6.0


OPTIONS = DifferenceVectorOptions()


@register_escape("chords")
def scan_difference_vector(problem: Problem, minima: Minima) -> Array | None:
    """Scan from the best minimum along the difference of two good minima."""
    if len(minima) < 2:
        return sample_restart(problem, minima)
    best = minima.best
    first = minima.pick(problem.rng, OPTIONS.first_mean_rank)
    second = minima.pick(problem.rng, OPTIONS.second_mean_rank)
    if first is second:
        second = minima[1] if first is best else best
    line = build_line(problem, best, first.unit - second.unit, OPTIONS.max_extent)
    (candidates,) = scan_lines(problem, best, [line], OPTIONS.grid_size)
    for candidate in candidates:
        # A descent from next to a known minimum would only find that minimum again.
        _, distance = minima.nearest(candidate)
        if distance > first.distance(second) / OPTIONS.grid_size:
            return candidate.x
    return None
