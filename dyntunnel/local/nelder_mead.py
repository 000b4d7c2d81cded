"""The Nelder-Mead simplex method, for nonsmooth or discontinuous objectives.

Source: Nelder and Mead (1965), "A simplex method for function minimization", with its standard
coefficients: reflection 1, expansion 2, contraction 1/2 and shrinkage 1/2.

Notation, for n variables in unit coordinates:
    vertices         the n + 1 points of the simplex, best first
    centroid   (n,)  the mean of all vertices except the worst
    direction  (n,)  from the worst vertex to the centroid
"""

from dataclasses import dataclass

import numpy as np

from dyntunnel.problem.point import Point
from dyntunnel.problem.problem import Problem
from dyntunnel.problem.tolerances import COORDINATE_ROUNDING, SUMMATION_ROUNDING


@dataclass(frozen=True)
class NelderMeadOptions:
    #: The consecutive iterations without a new best vertex, per variable, that end the descent.
    stagnation_limit_per_variable: int = 12
    #: The iteration limit, per variable.
    max_iterations_per_variable: int = 150


OPTIONS = NelderMeadOptions()


def descend_nelder_mead(problem: Problem, start: Point, edge_length: float) -> Point:
    """Descend from an axis-aligned simplex at `start`, and return the best vertex."""
    space = problem.space
    edges = np.where(start.unit + edge_length <= space.upper, edge_length, -edge_length)
    vertices = sorted([start, *problem.probe_many(start.unit + np.diag(edges))])
    stagnant_count = 0
    for _ in range(OPTIONS.max_iterations_per_variable * space.size):
        best, second_worst, worst = vertices[0], vertices[-2], vertices[-1]
        centroid = sum(vertex.unit for vertex in vertices[:-1]) / space.size
        direction = centroid - worst.unit
        if (
            worst.fun - best.fun <= SUMMATION_ROUNDING * abs(best.fun)
            or stagnant_count > OPTIONS.stagnation_limit_per_variable * space.size
            or direction.dot(direction) < COORDINATE_ROUNDING**2
        ):
            break

        candidate = reflected = problem.probe(centroid + direction)
        if reflected < best:
            expanded = problem.probe(centroid + 2 * direction)
            candidate = min(reflected, expanded)
        elif not reflected < second_worst:
            contraction = 0.5 if reflected < worst else -0.5  # Outside or inside the simplex.
            contracted = problem.probe(centroid + contraction * direction)
            candidate = min(reflected, contracted)

        if candidate < worst:
            vertices[-1] = candidate
        else:
            shrunk_units = [(vertex.unit + best.unit) / 2 for vertex in vertices[1:]]
            vertices[1:] = problem.probe_many(np.array(shrunk_units))
        vertices.sort()
        stagnant_count = stagnant_count + 1 if vertices[0] is best else 0
    return vertices[0]
