"""Random restart, as in multistart (escape "fresh").

A descent starts from the best point of a uniform sample, so every basin remains reachable. The
random sample size and the log-uniform sampling are this project's own.
"""

from dataclasses import dataclass

import numpy as np

from dyntunnel.problem.arrays import Array
from dyntunnel.problem.minima import Minima
from dyntunnel.problem.problem import Problem
from dyntunnel.registry import register_escape


@dataclass(frozen=True)
class RandomRestartOptions:
    #: The sample size is log-uniform between 1 and this many points per variable.
    max_samples_per_variable: int = 15
    #: Variables beyond this number do not increase the sample size.
    max_counted_variables: int = 20
    #: The probability of sampling the variables with a bound at zero on a logarithmic scale.
    log_scale_probability: float = 0.3
    #: The number of decades that such a sample spans is uniform in this range.
    decade_count_range: tuple[float, float] = (2.0, 10.0)


OPTIONS = RandomRestartOptions()


@dataclass
class RestartState:
    #: The window's center is sampled only once, so that search coroutines get distinct starts.
    has_sampled_center: bool = False


@register_escape("fresh")
def sample_restart(problem: Problem, minima: Minima) -> Array:
    """Return the objective's own random start, or else the best point of a random sample."""
    if problem.objective and (start := problem.objective.start(problem.rng)) is not None:
        return start
    variable_count = min(problem.space.size, OPTIONS.max_counted_variables)
    if minima:
        units = _draw_restart_sample(problem, variable_count)
    else:
        units = _draw_initial_sample(problem, variable_count)
    return min(problem.probe_many(units)).x


def _draw_initial_sample(problem: Problem, variable_count: int) -> Array:
    units = problem.sample(variable_count + 1)
    state = problem.state_of(RestartState)
    if not state.has_sampled_center:
        units[0] = np.mean(problem.space.window(problem.rng), axis=0)
        state.has_sampled_center = True
    return units


def _draw_restart_sample(problem: Problem, variable_count: int) -> Array:
    rng = problem.rng
    sample_count = int((OPTIONS.max_samples_per_variable * variable_count) ** rng.random())
    units = problem.sample(sample_count)
    zero_bounded_axes = problem.space.from_zero
    if zero_bounded_axes.size and rng.random() < OPTIONS.log_scale_probability:
        decade_count = rng.uniform(*OPTIONS.decade_count_range)
        exponents = rng.uniform(0, decade_count, (sample_count, len(zero_bounded_axes)))
        units[:, zero_bounded_axes] *= 10**-exponents
    return units
