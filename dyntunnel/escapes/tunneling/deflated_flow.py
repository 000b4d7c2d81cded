"""Yao's flow with deflation (escape "yao" in `find_minima`).

The known minima nearest to the pole x* become poles too, so that the flow avoids them and ends in
a new basin of any value. This variant is the project's own; `energy` defines the deflation factor.
"""

from dataclasses import dataclass, field
from math import inf, sqrt

import numpy as np

from dyntunnel.escapes.metropolis import Move
from dyntunnel.problem.arrays import Array
from dyntunnel.problem.point import Point
from dyntunnel.problem.problem import Problem

from .yao_flow import OPTIONS as FLOW_OPTIONS
from .yao_flow import YaoFlow


@dataclass(frozen=True)
class DeflatedFlowOptions:
    #: The number of nearest known minima that become deflation poles.
    pole_count: int = 8
    #: The number of random initial directions, of which the least obstructed is used.
    direction_count: int = 3
    #: The range of the initial step, as fractions of the distance to the nearest known minimum.
    initial_step_fractions: tuple[float, float] = (0.25, 0.5)
    #: The cap on that distance, in unit coordinates.
    max_spacing: float = 0.3
    #: Divided by the number of known minima, the probability of shrinking that distance at random,
    #: because a few minima are a poor estimate of the spacing of all.
    shrink_probability: float = 0.5


OPTIONS = DeflatedFlowOptions()


@dataclass
class PoleUsage:
    #: For each known minimum, one more than the number of tunnels that have started there.
    counts: dict[Point, int] = field(default_factory=dict)


class DeflatedYaoFlow(YaoFlow):
    """Tunnel from each known minimum in turn, and stop in the first other basin."""

    def _select_pole(self, problem: Problem) -> Move:
        """Select the known minimum that has been the pole least often."""
        usage = problem.state_of(PoleUsage)
        usage.counts = {minimum: usage.counts.get(minimum, 1) for minimum in problem.minima}
        pole = min(usage.counts, key=usage.counts.__getitem__)
        usage.counts[pole] += 1
        return Move(pole)

    def _select_deflation_poles(self, problem: Problem, pole: Point) -> Array:
        return problem.minima.neighbours(pole, OPTIONS.pole_count)

    def _draw_initial_step(self, problem: Problem, pole: Point) -> tuple[Array, float]:
        """Return a direction that avoids the nearby minima, and a length below their spacing."""
        # Checkpoints are replayed from the seed, so the base class's draws must still be made.
        super()._draw_initial_step(problem, pole)
        rng = problem.rng
        offsets = self._select_deflation_poles(problem, pole) - pole.unit
        squared_distances = np.vecdot(offsets, offsets)
        directions = rng.standard_normal((OPTIONS.direction_count, problem.space.size))
        directions /= np.linalg.norm(directions, axis=1)[:, None]
        # For each direction, the maximum over the neighbors of cos(angle) / distance.
        obstruction = (directions @ (offsets.T / squared_distances)).max(axis=1, initial=-inf)
        spacing = sqrt(squared_distances.min(initial=OPTIONS.max_spacing**2))
        if rng.random() * len(problem.minima) < OPTIONS.shrink_probability:
            spacing *= (FLOW_OPTIONS.min_initial_step / OPTIONS.max_spacing) ** rng.random()
        length = spacing * rng.uniform(*OPTIONS.initial_step_fractions)
        return directions[obstruction.argmin()], length

    def _should_stop_in_basin(self, problem: Problem) -> bool:
        return True
