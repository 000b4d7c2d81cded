"""Distinguish a start that is tiny because of its units from one that is only a rounded zero."""

from dataclasses import dataclass

import numpy as np

from dyntunnel.problem.point import Point
from dyntunnel.problem.problem import Problem
from dyntunnel.problem.space.space import Space


@dataclass(frozen=True)
class ScaleCheckOptions:
    #: The number of variables that are checked, each of which costs evaluations.
    max_variables: int = 32
    #: The factor by which a scale grows at a time. Scales are powers of two.
    growth_factor: float = 2.0**10
    #: A relative change in the outputs below this is hardly more than rounding error.
    min_relative_change: float = 1e-10


OPTIONS = ScaleCheckOptions()


def widen_insensitive_scales(problem: Problem, start: Point) -> Space:
    """Increase each tiny guessed scale until a step of half of it changes an output."""
    space = problem.space
    indices = space.guessed_small()[: OPTIONS.max_variables]
    while indices.size:
        units = np.tile(space.to_unit(start.x), (len(indices), 1))
        distances_to_upper = space.upper[indices] - units[0, indices]
        units[range(len(indices)), indices] += np.where(distances_to_upper > 0.5, 0.5, -0.5)
        is_unchanged = [
            np.allclose(probe.outputs, start.outputs, OPTIONS.min_relative_change, 0)
            for probe in map(problem.evaluate, space.from_unit(units))
        ]
        space = space.widened(indices[is_unchanged], OPTIONS.growth_factor)
        indices = np.intersect1d(indices[is_unchanged], space.guessed_small())
    return space
