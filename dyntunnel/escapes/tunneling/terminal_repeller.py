"""Tunneling by a terminal repeller (escape "repeller").

Source: J. Lü, "Research into K-means Clustering Algorithm Based on Dynamic Tunneling System", 2009.
With u = x - x* the displacement of one block of variables from the minimum x*, in unit coordinates,
each component follows

    du/dt = rho u^(1/3),   u(0) = epsilon                                                   (8)

which has a closed form, so no numerical integration is needed.
"""

from dataclasses import dataclass

import numpy as np

from dyntunnel.problem.arrays import Array
from dyntunnel.problem.minima import Minima
from dyntunnel.problem.problem import Problem
from dyntunnel.problem.validation import read_integer, read_real
from dyntunnel.registry import register_escape


def compute_displacement(times: Array, rho: Array | float, epsilon: Array | float = 0.0) -> Array:
    """Return |u(t)| at `times`, from the closed form of (8)."""
    return (np.abs(epsilon) ** (2 / 3) + 2 * rho * times / 3) ** 1.5


def compute_rho(distance: Array | float) -> Array | float:
    """Return the rho for which |u(1)| = `distance` if epsilon = 0."""
    return 1.5 * distance ** (2 / 3)


@register_escape("repeller")
@dataclass(frozen=True)
class Repeller:
    """Tunnel by the terminal repeller (8), as in Lü's K-means algorithm.

    One block of variables at a time is perturbed from the best minimum and driven outward at
    increasing speed. The first point below that minimum starts the next descent.

    Parameters
    ----------
    rho : float or None
        The strength of the repeller, in unit coordinates and for a time interval of 1. By default
        it is drawn so that the block reaches the bounds in a random direction.
    epsilon : float
        The initial perturbation, in unit coordinates.
    steps : int
        N, the number of time steps for each block.
    """

    rho: float | None = None
    epsilon: float = 1e-3
    steps: int = 20

    def __post_init__(self) -> None:
        if self.rho is not None:
            read_real("rho", self.rho, 0, strict=True)
        read_real("epsilon", self.epsilon, 0, strict=True)
        read_integer("steps", self.steps)

    def __call__(self, problem: Problem, minima: Minima) -> Array | None:
        """Displace each block in turn, and return the first point below the best minimum."""
        best, rng = minima.best, problem.rng
        lower, upper = problem.space.window(rng, best.unit)
        for block_index in rng.permutation(len(problem.blocks)):
            block = problem.blocks[block_index]
            origin = best.unit[block]
            direction = rng.uniform(lower[block], upper[block]) - origin
            bound_distances = np.where(direction > 0, upper[block] - origin, origin - lower[block])
            # The direction is extended until its first component reaches a bound.
            final_distances = abs(direction) / np.max(abs(direction) / bound_distances)
            rho = compute_rho(final_distances) if self.rho is None else self.rho
            for time in (np.arange(self.steps) + rng.random()) / self.steps:
                unit = best.unit.copy()
                unit[block] += np.sign(direction) * compute_displacement(time, rho, self.epsilon)
                point = problem.probe(unit)
                if point < best:
                    return point.x
        return None
