"""Quadratic regression on the known local minima (escape "funnel").

If the values of the local minima follow a convex trend (a funnel, or "big valley" structure), the
minimizer of that trend is near the global minimum. It is estimated by a quadratic model of the best
minima, or by their weighted centroid. The heuristic is this project's own.
"""

from dataclasses import dataclass

import numpy as np

from dyntunnel.problem.arrays import Array
from dyntunnel.problem.minima import Minima
from dyntunnel.problem.point import Point
from dyntunnel.problem.problem import Problem
from dyntunnel.registry import register_escape
from dyntunnel.surrogates.quadratic import find_quadratic_minimum


@dataclass(frozen=True)
class MinimaRegressionOptions:
    #: The number of estimates evaluated for each descent, which costs far more than one estimate.
    estimate_count: int = 6
    #: The probability that an estimate is a model's minimizer and not a centroid.
    regression_probability: float = 0.7
    #: With more variables only centroids are used, which bounds the cost of the regression.
    max_regression_variables: int = 100


OPTIONS = MinimaRegressionOptions()


@register_escape("funnel")
def extrapolate_minima(problem: Problem, minima: Minima) -> Array | None:
    """Return the best of several estimates of the minimizer of the trend in the known minima."""
    feasible = [minimum for minimum in minima if minimum.feasible]
    if len(feasible) <= 2:
        return problem.probe(problem.sample(1)[0]).x
    # Alternate between the converged minima, which are accurate, and all, which are more numerous.
    converged = minima.converged
    has_enough_converged = len(converged) >= _get_min_regression_count(problem.space.size)
    pools = [converged if has_enough_converged else feasible, feasible]
    estimates = [
        _estimate_minimizer(pools[index % 2], problem.rng)
        for index in range(OPTIONS.estimate_count)
    ]
    return min(problem.probe_many(np.array(estimates))).x


def _get_min_regression_count(variable_count: int) -> int:
    """Return one more than the n + 2 coefficients of an isotropic quadratic."""
    return variable_count + 3


def _estimate_minimizer(pool: list[Point], rng: np.random.Generator) -> Array:
    """Return an estimate in unit coordinates, from a log-uniform number of the best of `pool`."""
    variable_count = len(pool[0].unit)
    min_regression_count = _get_min_regression_count(variable_count)
    uses_regression = (
        len(pool) >= min_regression_count
        and variable_count <= OPTIONS.max_regression_variables
        and rng.random() < OPTIONS.regression_probability
    )
    min_count = min_regression_count if uses_regression else 2
    selected = pool[: round(min_count * (len(pool) / min_count) ** rng.random())]
    units = np.array([minimum.unit for minimum in selected])
    # Log-rank weights, randomized so that repeated estimates differ.
    weights = np.log((len(selected) + 1) / np.arange(1, len(selected) + 1))
    weights *= rng.exponential(size=len(selected))
    centroid = weights @ units / weights.sum()
    if not uses_regression:
        return centroid
    offsets = units - centroid
    scale = abs(offsets).max()
    values = np.array([minimum.fun for minimum in selected])
    minimizer = find_quadratic_minimum(offsets / scale, values)
    return centroid if minimizer is None else centroid + scale * minimizer
