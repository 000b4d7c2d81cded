"""A quadratic surrogate for CMA-ES, whose minimizer is injected into the next population.

The idea is that of lq-CMA-ES: N. Hansen, "A Global Surrogate Assisted CMA-ES", 2019. The regression
weights and the schedule are this project's own, and every point of a population is evaluated.
The model has p = (n + 1)(n + 2) / 2 coefficients, and is fitted in whitened coordinates.
"""

from collections import deque
from dataclasses import dataclass
from math import ceil, sqrt

import numpy as np

from dyntunnel.problem.arrays import Array
from dyntunnel.surrogates.quadratic import count_coefficients, find_quadratic_minimum

from .distribution import SearchDistribution


@dataclass(frozen=True)
class SurrogateOptions:
    #: No model is fitted for more variables, because a fit costs O(p^3) = O(n^6).
    max_variables: int = 20
    #: A fit requires more than this many finite values per coefficient.
    min_points_per_coefficient: int = 2
    #: A fit uses at most this many of the most recent points per coefficient.
    max_points_per_coefficient: int = 7
    #: A point of median value has 1 / (1 + weight_decay) of the best point's regression weight.
    weight_decay: float = 3.0
    #: A fit waits for p^3 / this many new points, which bounds its cost per evaluation.
    fit_cost_per_point: int = 15_000
    #: The minimizer's Mahalanobis distance from the mean is clipped to sqrt(n) plus this, so that
    #: it is no outlier in the update of the distribution.
    injection_margin: float = 2.0


OPTIONS = SurrogateOptions()


class QuadraticSurrogate:
    """A quadratic model of the most recent populations of one CMA-ES run."""

    def __init__(self, variable_count: int, population_size: int) -> None:
        coefficient_count = count_coefficients(variable_count)
        self._min_point_count = OPTIONS.min_points_per_coefficient * coefficient_count
        self._capacity = 0
        if variable_count <= OPTIONS.max_variables:
            self._capacity = OPTIONS.max_points_per_coefficient * coefficient_count
        #: Newest first, each of shape (lambda, n + 1): unit coordinates, then the value.
        self._populations: deque[Array] = deque(maxlen=ceil(self._capacity / population_size))
        self._fit_interval = coefficient_count**3 / OPTIONS.fit_cost_per_point
        self._points_since_fit = 0

    def add_population(self, units: Array, values: list[float]) -> None:
        self._populations.appendleft(np.concatenate([units, np.array(values)[:, None]], axis=1))
        self._points_since_fit += len(units)

    def predict_minimizer(self, distribution: SearchDistribution) -> Array | None:
        """Return the model's minimizer in unit coordinates, or None if no fit is due or usable."""
        if self._points_since_fit < self._fit_interval or not self._populations:
            return None
        rows = np.concatenate(self._populations)[: self._capacity]
        rows = rows[np.isfinite(rows[:, -1])]
        if len(rows) <= self._min_point_count:
            return None
        self._points_since_fit = 0
        whitened = distribution.whiten_points(rows[:, :-1])
        minimizer = find_quadratic_minimum(whitened, rows[:, -1], OPTIONS.weight_decay)
        if minimizer is None:
            return None
        max_norm = len(minimizer) ** 0.5 + OPTIONS.injection_margin
        shrinkage = min(1, max_norm / sqrt(minimizer.dot(minimizer)))
        return distribution.unwhiten_points(minimizer * shrinkage)
