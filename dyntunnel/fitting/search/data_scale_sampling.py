"""Sampling of a model's parameters on the scale of `xdata`. It is this project's heuristic.

A parameter's meaning is unknown, so each is drawn as a location, a width or a rate, or else
keeps its order of magnitude. The first three follow the origin and the unit of `xdata`.
"""

from dataclasses import dataclass

import numpy as np

from dyntunnel.fitting.solvers.variable_projection import VariableProjection
from dyntunnel.problem.arrays import Array, Indices
from dyntunnel.problem.minima import Minima
from dyntunnel.problem.point import Point
from dyntunnel.problem.problem import Problem

from .log_scale_sampling import select_best_candidate, select_eligible_indices, select_origin


@dataclass(frozen=True)
class DataScaleSamplingOptions:
    #: The number of candidates of a tunnel is log-uniform within this range.
    candidate_range: tuple[int, int] = (4, 32)
    #: The candidates for the first descent's start: this many for one nonlinear parameter, and this
    #: factor more for each further one, up to a limit.
    initial_candidates: int = 24
    initial_growth: float = 4
    max_initial_candidates: int = 160
    #: They use at most this fraction of `max_evals`.
    max_initial_budget_fraction: float = 0.2
    #: The range of a width, as fractions of the range of `xdata`.
    width_range: tuple[float, float] = (0.003, 1.5)
    #: The probability that a location is displaced by a width, which may take it outside the data.
    displacement_probability: float = 0.3
    #: The probability that a width or a rate changes its sign.
    sign_flip_probability: float = 0.1
    #: The probability that a parameter is instead multiplied by a log-normal factor, as suits an
    #: exponent or a phase, and that factor's standard deviation in decades.
    dimensionless_probability: float = 0.2
    dimensionless_decades: float = 0.3


OPTIONS = DataScaleSamplingOptions()


@dataclass(frozen=True, eq=False)
class DataScaleSampling:
    #: One row of evenly spaced quantiles for each independent variable.
    x_quantiles: Array

    def __call__(self, problem: Problem, minima: Minima) -> Array:
        rng = problem.rng
        min_count, max_count = OPTIONS.candidate_range
        origin = select_origin(problem, minima)
        count = round(min_count * (max_count / min_count) ** rng.random())
        eligible = select_eligible_indices(problem)
        xs = self._draw_candidates(problem, origin, eligible, count)
        # Each candidate changes a random number of the parameters.
        ranks = rng.random((count, len(eligible))).argsort(axis=1)
        is_kept = ranks > rng.integers(len(eligible), size=(count, 1))
        xs[:, eligible] = np.where(is_kept, origin[eligible], xs[:, eligible])
        return select_best_candidate(problem, xs)

    def select_initial_point(self, problem: Problem, start: Point) -> Array:
        """Return a better start than the default one, which is independent of the data."""
        projection = problem.state_of(VariableProjection)
        projection.detect_linear_parameters(problem, start)
        if projection.has_inconclusive_parameters:
            # A term that vanishes at the start hides its amplitude.
            x = self._sample_best_point(problem, start.x, OPTIONS.initial_candidates)
            projection.detect_linear_parameters(problem, problem.evaluate(x))
        exponent = min(len(projection.get_nonlinear_indices(problem)), OPTIONS.initial_candidates)
        count = OPTIONS.initial_candidates * OPTIONS.initial_growth ** (exponent - 1)
        return self._sample_best_point(problem, start.x, min(count, OPTIONS.max_initial_candidates))

    def _sample_best_point(self, problem: Problem, origin: Array, count: float) -> Array:
        projection = problem.state_of(VariableProjection)
        budget = OPTIONS.max_initial_budget_fraction * problem.evaluator.run.budget.plan.max_evals
        count = int(min(count, budget / (len(projection.linear) + 1)))
        indices = projection.get_nonlinear_indices(problem)
        if not count or not indices.size:
            return origin
        xs = self._draw_candidates(problem, origin, indices, count)
        xs[0] = origin
        return select_best_candidate(problem, xs)

    def _draw_candidates(
        self, problem: Problem, origin: Array, indices: Indices, count: int
    ) -> Array:
        rng, shape, quantiles = problem.rng, (count, len(indices)), self.x_quantiles
        variables = rng.integers(len(quantiles), size=shape)
        min_width, max_width = OPTIONS.width_range
        spans = (quantiles[:, -1] - quantiles[:, 0])[variables]
        widths = spans * min_width * (max_width / min_width) ** rng.random(shape)
        locations = quantiles[variables, rng.integers(quantiles.shape[1], size=shape)]
        is_displaced = rng.random(shape) < OPTIONS.displacement_probability
        locations += is_displaced * widths * rng.uniform(-1, 1, shape)
        is_negated = rng.random(shape) < OPTIONS.sign_flip_probability
        widths *= np.where(is_negated, -1, 1) * np.copysign(1, origin[indices])
        values = np.choose(rng.integers(3, size=shape), [locations, widths, 1 / widths])
        rescaled = origin[indices] * 10 ** rng.normal(0, OPTIONS.dimensionless_decades, shape)
        is_dimensionless = rng.random(shape) < OPTIONS.dimensionless_probability
        xs = origin[None].repeat(count, axis=0)
        xs[:, indices] = np.where(is_dimensionless, rescaled, values)
        return xs
