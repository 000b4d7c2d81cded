"""The evidence that a converged fit is the global one, which sets the search's stagnation limit.

A better fit can exist only if this one leaves something unexplained, or has a weak term.
The residuals' autocorrelation tests the first. For the second, each nonlinear parameter is
moved along its column of the covariance until the linearized model predicts that the cost doubles.
The cost follows that prediction only if the parameter's term explains about as much as remains
unexplained, and no flat or curved valley leads elsewhere. The tests are this project's heuristics,
and prove nothing.
"""

from dataclasses import dataclass
from enum import Enum, auto
from math import inf

import numpy as np

from dyntunnel.fitting.residuals.autocorrelation import is_smooth
from dyntunnel.fitting.residuals.fit_problem import get_fit
from dyntunnel.fitting.solvers.qr_least_squares import TriangularSystem, factorize_jacobian
from dyntunnel.fitting.solvers.variable_projection import VariableProjection
from dyntunnel.problem.arrays import Array, compute_norms
from dyntunnel.problem.point import Point
from dyntunnel.problem.problem import Problem


@dataclass(frozen=True)
class EvidenceOptions:
    #: With fewer degrees of freedom, many different fits can be close to exact.
    min_degrees_of_freedom: int = 5
    #: With fewer residuals, the test of autocorrelation misses most misfits.
    min_residual_count: int = 20
    #: Stopping needs more than the absence of a significant misfit: the autocorrelation at lag 1
    #: must be below this many standard errors.
    max_correlation_errors: float = 2
    #: A parameter is moved by at least this many standard errors.
    min_standard_errors: float = 4
    #: The increase of the cost, relative to the prediction and averaged over both directions, must
    #: lie within this range.
    increase_range: tuple[float, float] = (0.65, 6)
    #: Below this diagonal entry of R, whose columns have unit norm, the Jacobian is singular.
    min_pivot: float = 1e-7
    #: A model whose parameters all test as linear must also be linear at these multiples of the
    #: fit, to this relative tolerance.
    linearity_factors: tuple[float, ...] = (-2, 10)
    linearity_tolerance: float = 1e-4
    #: An exact fit's cost is below this fraction of the cost with its linear parameters, or else
    #: all of them, multiplied by `shrink_factor`.
    negligible_cost_ratio: float = 1e-16
    shrink_factor: float = 0.9


OPTIONS = EvidenceOptions()


class Evidence(Enum):
    WEAK = auto()
    #: The fit is exact or well determined, but the data are too few to exclude a better fit.
    MODERATE = auto()
    STRONG = auto()


def assess_evidence(problem: Problem, best: Point, is_exact: bool, is_misfit: bool) -> Evidence:
    """`is_exact` means a cost at rounding level, and `is_misfit` autocorrelated residuals."""
    fit, projection = get_fit(problem), problem.state_of(VariableProjection)
    residuals, free = fit.get_residuals(best), problem.space.free_indices
    degrees_of_freedom = len(residuals) - len(free)
    if is_exact:
        is_overdetermined = degrees_of_freedom >= OPTIONS.min_degrees_of_freedom
        return Evidence.STRONG if is_overdetermined else Evidence.MODERATE
    is_linear_model = len(projection.linear) == len(free) and not fit.loss.rho
    if not is_linear_model and (is_misfit or degrees_of_freedom < OPTIONS.min_degrees_of_freedom):
        return Evidence.WEAK
    rows = fit.compute_jacobian(best, free)
    if is_linear_model:
        return Evidence.STRONG if _is_globally_linear(problem, best, rows) else Evidence.WEAK
    has_few_residuals = len(residuals) < OPTIONS.min_residual_count
    # If neighboring residuals are unrelated, a misfit does not show as autocorrelation.
    if not has_few_residuals and not is_smooth(rows[:, fit.data_order]):
        return Evidence.WEAK
    ordered = residuals[fit.data_order]
    max_correlation = OPTIONS.max_correlation_errors / len(ordered) ** 0.5
    if ordered[1:].dot(ordered[:-1]) > max_correlation * ordered.dot(ordered):
        return Evidence.WEAK
    system = factorize_jacobian([rows], residuals, fit.loss)
    increase = best.fun * max(OPTIONS.min_standard_errors**2 / degrees_of_freedom, 1)
    if not _is_cost_quadratic(problem, best, system, increase):
        return Evidence.WEAK
    return Evidence.MODERATE if has_few_residuals else Evidence.STRONG


def is_cost_negligible(problem: Problem, best: Point) -> bool:
    """Compare with a shrunken model, since canceling terms inflate the rounding estimate."""
    linear, x = problem.state_of(VariableProjection).linear, best.x.copy()
    x[linear if linear.size else slice(None)] *= OPTIONS.shrink_factor
    return best.fun <= OPTIONS.negligible_cost_ratio * problem.value(x) < inf


def _is_globally_linear(problem: Problem, best: Point, rows: Array) -> bool:
    """The cost of a linear model is convex, so it has no other minimum."""
    fit = get_fit(problem)
    xs = fit.clip_points(np.outer(OPTIONS.linearity_factors, best.x))
    predicted = (xs - best.x)[:, problem.space.free_indices] @ rows
    errors = compute_norms(fit.evaluate_residuals(xs) - fit.get_residuals(best) - predicted)
    return bool(np.all(errors <= OPTIONS.linearity_tolerance * compute_norms(predicted)))


def _is_cost_quadratic(
    problem: Problem, best: Point, system: TriangularSystem, increase: float
) -> bool:
    fit, projection = get_fit(problem), problem.state_of(VariableProjection)
    free = problem.space.free_indices
    min_ratio, max_ratio = OPTIONS.increase_range
    is_tested = projection.get_nonlinear_mask(problem)[free]
    if not is_tested.any() or not abs(system.matrix.diagonal()).min() > OPTIONS.min_pivot:
        return False
    inverse = np.linalg.inv(system.matrix)
    directions = inverse[is_tested] / compute_norms(inverse[is_tested])[:, None]
    steps = (2 * increase) ** 0.5 * directions @ inverse.T / system.column_norms
    xs = best.x[None].repeat(2 * len(steps), axis=0)
    xs[:, free] += np.concatenate([steps, -steps])
    # A side that a bound excludes holds no better fit, so only the other side is tested.
    clipped = fit.clip_points(xs)
    is_inside = (clipped == xs).all(axis=1)
    ratios = np.ones(len(xs))
    costs = [*map(fit.loss.compute_costs, fit.generate_residual_blocks(xs[is_inside]))]
    ratios[is_inside] = (np.concatenate([[], *costs]) - best.fun) / increase
    # In a curved valley, the linear parameters do not follow a straight line.
    is_steep = ~(ratios < max_ratio)
    if is_steep.any() and projection.linear.size:
        ratios[is_steep] = (projection.solve_batch(problem, xs[is_steep])[1] - best.fun) / increase
    means = np.nan_to_num(ratios, nan=inf).reshape(2, -1).mean(axis=0)
    is_covered = is_inside.reshape(2, -1).any(axis=0)
    return bool(np.all(is_covered & (min_ratio < means) & (means < max_ratio)) and ratios.min() > 0)
