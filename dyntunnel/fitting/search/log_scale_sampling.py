"""An escape that samples a fit's nonlinear parameters over several orders of magnitude.

It is this project's heuristic. Each call draws a few candidates around a known fit or the
start, solves for their linear parameters, and returns the candidate with the lowest cost.
"""

from dataclasses import dataclass
from math import inf

import numpy as np

from dyntunnel.fitting.residuals.adaptive_jacobian import compute_parameter_scales
from dyntunnel.fitting.solvers.variable_projection import VariableProjection
from dyntunnel.problem.arrays import Array, Indices
from dyntunnel.problem.minima import Minima
from dyntunnel.problem.problem import Problem
from dyntunnel.registry import register_escape


@dataclass(frozen=True)
class LogScaleSamplingOptions:
    #: The number of candidates of a call is log-uniform between 1 and this.
    max_candidates: int = 16
    #: With finite bounds, the probability that a call samples the whole box.
    box_probability: float = 0.5
    #: The probability that the origin is the start rather than a known minimum.
    start_probability: float = 0.4
    #: The mean rank of that minimum, where the best has rank 0.
    mean_minimum_rank: float = 0.7
    #: The probability that only the parameters of one term are changed.
    single_term_probability: float = 0.5
    #: The standard deviation of the log factors is log-uniform between these, in decades.
    min_decades: float = 0.15
    max_decades: float = 2.5
    #: The base probability that a parameter changes its sign.
    sign_flip_probability: float = 0.1
    #: The probability of one factor for all selected parameters, as if the data had other units.
    common_factor_probability: float = 0.4
    #: The probability that a random subset then gets its reciprocal, as rates do beside widths.
    reciprocal_probability: float = 0.5
    #: The probability that a sample of the box is logarithmic in the parameters with a bound at 0.
    log_box_probability: float = 0.5


OPTIONS = LogScaleSamplingOptions()


@register_escape("decades")
class LogScaleSampling:
    """Multiply a random subset of the parameters by log-normal factors."""

    needs_residuals = True

    def __call__(self, problem: Problem, minima: Minima) -> Array:
        rng, size = problem.rng, problem.lower.size
        count = round(OPTIONS.max_candidates ** rng.random())
        if problem.space.bounded and rng.random() < OPTIONS.box_probability:
            xs = np.array([_sample_box(problem) for _ in range(count)])
            return select_best_candidate(problem, xs)
        # All candidates share these, or the smallest perturbation would always be selected.
        ratio = OPTIONS.max_decades / OPTIONS.min_decades
        deviation = OPTIONS.min_decades * ratio ** rng.random()
        flip_probability = OPTIONS.sign_flip_probability * (1 + 2 / size)
        signs = np.where(rng.random(size) < flip_probability, -1, 1)
        origin, eligible = select_origin(problem, minima), select_eligible_indices(problem)
        xs = (origin * signs)[None].repeat(count, axis=0)
        for x in xs:
            indices = rng.permutation(eligible)[: rng.integers(len(eligible)) + 1]
            x[indices] = _scale_randomly(problem, x, indices, deviation)
        return select_best_candidate(problem, xs)


def select_best_candidate(problem: Problem, xs: Array) -> Array:
    """Redraw the values that are outside the bounds, and return the projection of lowest cost."""
    lower, upper = problem.lower, problem.upper
    is_outside = ~((lower <= xs) & (xs <= upper) & np.isfinite(xs))
    if is_outside.any():
        replacements = lower + (upper - lower) * problem.rng.random(xs.shape)
        samples = problem.space.from_unit(problem.sample(len(xs)))
        xs = np.where(is_outside, np.where(np.isfinite(replacements), replacements, samples), xs)
    return problem.state_of(VariableProjection).select_best_candidate(problem, xs).x


def select_origin(problem: Problem, minima: Minima) -> Array:
    start, rng = problem.space.start, problem.rng
    if start is None or (minima.best.fun < inf and rng.random() > OPTIONS.start_probability):
        return minima.pick(rng, OPTIONS.mean_minimum_rank).x
    return start


def select_eligible_indices(problem: Problem) -> Indices:
    """Return the nonlinear parameters of one term or of all; in a linear model, every parameter."""
    space, rng, projection = problem.space, problem.rng, problem.state_of(VariableProjection)
    is_linear_model = len(projection.linear) >= space.size
    indices = space.free_indices if is_linear_model else projection.get_nonlinear_indices(problem)
    groups = [term[1:] for term in projection.terms if 1 < len(term) <= len(indices)]
    if groups and rng.random() < OPTIONS.single_term_probability:
        return groups[rng.integers(len(groups))]
    return indices


def _scale_randomly(problem: Problem, x: Array, indices: Indices, deviation: float) -> Array:
    rng, count = problem.rng, len(indices)
    exponents = rng.normal(0, deviation, count)
    if rng.random() < OPTIONS.common_factor_probability:
        has_reciprocals = rng.random() < OPTIONS.reciprocal_probability
        directions = np.copysign(1, rng.normal(size=count)) if has_reciprocals else np.ones(count)
        exponents[:] = rng.normal(0, OPTIONS.max_decades) * directions
    signs = np.copysign(1, np.where(x[indices] != 0, x[indices], rng.normal(size=count)))
    return signs * compute_parameter_scales(problem.space, x)[indices] * 10**exponents


def _sample_box(problem: Problem) -> Array:
    space, rng = problem.space, problem.rng
    unit = problem.sample(1)[0]
    if rng.random() < OPTIONS.log_box_probability:
        mean_decades = rng.uniform(0, 2 * OPTIONS.max_decades)
        decades = abs(rng.normal(mean_decades, rng.random(), len(space.from_zero)))
        unit[space.from_zero] *= 10**-decades
    return space.from_unit(space.clip(unit))
