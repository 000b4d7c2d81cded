"""CMA-ES with restarts (escape "smoothed"; "nearby" restarts locally, at the best minimum).

Source: N. Hansen, "The CMA Evolution Strategy: A Tutorial", 2016; `distribution` has the notation.
CMA-ES minimizes the objective smoothed by a Gaussian, and so follows the global trend of a
multimodal function. Each call of the escape is one run. Its population size grows with the call's
allowance, much as in IPOP-CMA-ES: A. Auger and N. Hansen, "A Restart CMA Evolution Strategy with
Increasing Population Size", 2005. The termination criteria are this project's own.
"""

from collections import deque
from dataclasses import dataclass
from math import inf, log, sqrt
from operator import attrgetter

import numpy as np

from dyntunnel.escapes.random_restart import sample_restart
from dyntunnel.problem.arrays import MAX_STORED_FLOATS, Array
from dyntunnel.problem.minima import Minima
from dyntunnel.problem.point import Point
from dyntunnel.problem.problem import Problem
from dyntunnel.problem.space.space import MAX_DISTANCE
from dyntunnel.problem.tolerances import COORDINATE_ROUNDING, NEGLIGIBLE_GAIN
from dyntunnel.registry import register_escape

from .distribution import SearchDistribution
from .surrogate import QuadraticSurrogate


@dataclass(frozen=True)
class CmaEsOptions:
    #: With more variables a random restart is used instead, since a run takes millions of points.
    max_variables: int = 50_000
    #: The initial step size of a global run, as a fraction of the sampling window. The initial
    #: mean is drawn around the window's center with half this standard deviation.
    initial_step_size: float = 0.25
    #: A local run raises that step size to a power drawn uniformly from this range.
    local_step_exponents: tuple[float, float] = (1.0, 3.0)
    #: The population is sized so that the allowance lasts this many generations times sqrt(n).
    planned_generations: int = 45
    #: The evaluation limit of a run, as a multiple of its allowance.
    max_allowance_factor: float = 1.2
    #: A run ends after more than this many generations without a new best point.
    stagnation_limit: int = 45
    #: The number of recent generations over which the range of the values is measured.
    history_length: int = 5
    #: Below this standard deviation, in unit coordinates, a run is treated as inside one basin.
    basin_deviation: float = 0.1
    #: Such a run ends when the range of its values is at most this fraction of its gap to the best
    #: minimum, which it is then unlikely to close.
    min_range_fraction: float = 0.25


OPTIONS = CmaEsOptions()


class CmaEsRun:
    """One run of CMA-ES, from its initial distribution until a termination criterion holds."""

    def __init__(self, distribution: SearchDistribution) -> None:
        self.best: Point | None = None
        self._distribution = distribution
        self._surrogate = QuadraticSurrogate(len(distribution.mean), distribution.population_size)
        #: The best value of each recent generation.
        self._best_values: deque[float] = deque(maxlen=OPTIONS.history_length)
        self._last_improved_generation = 0

    def run_generation(self, problem: Problem) -> bool:
        """Sample, evaluate and update once. Return whether the run should continue."""
        population = sorted(self._evaluate_population(problem), key=attrgetter("rank"))
        units = np.array([point.unit for point in population])
        values = [point.fun for point in population]
        self._distribution.update_parameters(units)
        self._surrogate.add_population(units, values)
        if self.best is None or population[0] < self.best:
            self.best = population[0]
            self._last_improved_generation = self._distribution.generation
        self._best_values.append(values[0])
        return self._should_continue(problem, self.best, median_value=values[len(values) // 2])

    def _evaluate_population(self, problem: Problem) -> list[Point]:
        units = self._distribution.sample_population(problem.rng)
        if (minimizer := self._surrogate.predict_minimizer(self._distribution)) is not None:
            units[0] = minimizer
        # Reflect by a random fraction of the violation: clipping would collect points on a bound.
        clipped = problem.space.clip(units)
        return problem.probe_many(clipped + (clipped - units) * problem.rng.random(units.shape))

    def _should_continue(self, problem: Problem, best: Point, median_value: float) -> bool:
        """Return whether the run may still reach a value below the best minimum."""
        stagnant_generations = self._distribution.generation - self._last_improved_generation
        if stagnant_generations > OPTIONS.stagnation_limit:
            return False
        deviation = self._distribution.max_deviation
        if not COORDINATE_ROUNDING < deviation < MAX_DISTANCE:
            return False
        if len(self._best_values) < OPTIONS.history_length or not best.feasible:
            return True
        value_range = max(*self._best_values, median_value) - min(self._best_values)
        gap = best.fun - problem.minima.best.fun if deviation < OPTIONS.basin_deviation else 0
        min_range = max(OPTIONS.min_range_fraction * gap, NEGLIGIBLE_GAIN * abs(best.fun))
        min_range = max(min_range, problem.minima.noise_tolerance)
        has_converged = value_range <= min_range and value_range < inf
        return not has_converged


@register_escape("smoothed")
@dataclass(frozen=True)
class CmaEs:
    """Run CMA-ES once, with a population size that grows with ``problem.allowance``."""

    #: Whether to start at the best minimum with a small step size, and not at a random point.
    is_local: bool = False

    @property
    def pays_late(self) -> bool:
        """A global run improves only near its end, so its weight must not decay."""
        return not self.is_local

    def __call__(self, problem: Problem, minima: Minima) -> Array | None:
        if problem.space.size > OPTIONS.max_variables:
            return sample_restart(problem, minima)
        distribution = self._create_distribution(problem, minima)
        run = CmaEsRun(distribution)
        max_evaluations = OPTIONS.max_allowance_factor * problem.allowance
        for _ in range(int(max_evaluations / distribution.population_size)):
            if not run.run_generation(problem):
                break
        return run.best.x if run.best else None

    def _create_distribution(self, problem: Problem, minima: Minima) -> SearchDistribution:
        rng, n = problem.rng, problem.space.size
        lower, upper = problem.space.window(rng, minima.best.unit)
        step_size = OPTIONS.initial_step_size
        mean = lower + (upper - lower) * rng.normal(0.5, step_size / 2, n).clip(0, 1)
        if self.is_local:
            mean = minima.best.unit
            step_size **= rng.uniform(*OPTIONS.local_step_exponents)
        planned_size = problem.allowance / (OPTIONS.planned_generations * sqrt(n))
        planned_size = min(planned_size, MAX_STORED_FLOATS / n)
        default_size = 4 + 3 * log(n)  # (48)
        population_size = int(max(planned_size, default_size))
        return SearchDistribution(mean, step_size * (upper - lower), population_size)


register_escape("nearby")(CmaEs(is_local=True))
