"""Sequential mixed-integer quadratic models (escape "valley").

In a narrow valley that is not aligned with the axes, every neighboring integer assignment is worse
although distant ones are better. A quadratic model is fitted to the lowest known points, and its
best integer assignments are found without evaluations, by a beam search on the Cholesky factor of
its Hessian. That search is known as K-best sphere decoding; its use here is this project's own.

Notation: the model is q(s) = g.s + s.H.s / 2, with g of shape (n,) and H of shape (n, n). s is the
offset from the best point in grid steps, and one step of an integer variable is 1.
"""

from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from dyntunnel.problem.arrays import Array, Mask
from dyntunnel.problem.minima import Minima
from dyntunnel.problem.point import Point
from dyntunnel.problem.problem import Problem
from dyntunnel.problem.space.mixed_integer import MixedIntegerSpace
from dyntunnel.registry import register_escape
from dyntunnel.surrogates.quadratic import OPTIONS as REGRESSION_OPTIONS
from dyntunnel.surrogates.quadratic import count_coefficients, fit_quadratic

from .basin_hopping import BasinHopping
from .cma_es.surrogate import OPTIONS as SURROGATE_OPTIONS
from .interface import Proposal, ProposingEscape


@dataclass(frozen=True)
class IntegerQuadraticOptions:
    #: The mean rank of the minimum around which the first model is built.
    origin_mean_rank: float = 3.0
    #: The standard deviation of the initial sample, in grid steps.
    sample_deviation: float = 1.5
    #: A fit uses at most this many of the lowest points per coefficient.
    max_points_per_coefficient: int = 4
    #: The trust region's radius, as a multiple of the largest offset among the fitted points.
    trust_radius_factor: float = 2.0
    #: After convexification, the smallest curvature among the binary variables is at least their
    #: largest original curvature divided by this.
    binary_curvature_ratio: float = 100.0
    #: The number of partial assignments that the beam search keeps.
    beam_width: int = 100
    #: The number of new points evaluated between two fits.
    batch_size: int = 4


OPTIONS = IntegerQuadraticOptions()


@register_escape("valley")
class IntegerQuadratic(ProposingEscape):
    """Evaluate the integer assignments that minimize a fitted quadratic model."""

    def propose_start(self, problem: Problem, minima: Minima) -> Proposal:
        space = problem.space
        if not isinstance(space, MixedIntegerSpace) or space.size > SURROGATE_OPTIONS.max_variables:
            return BasinHopping().propose_start(problem, minima)
        return Proposal(_search_assignments(problem, minima, space))


def _search_assignments(problem: Problem, minima: Minima, space: MixedIntegerSpace) -> Array | None:
    """Refit and minimize the model until it stagnates. Return the best other assignment."""
    origin = minima.pick(problem.rng, OPTIONS.origin_mean_rank)
    coefficient_count = count_coefficients(space.size)
    scales = space.stretch(origin.x)
    # A real variable's step is the same fraction of its range as the finest integer variable's.
    grid_steps = np.where(space.is_integer, 1, scales / scales[space.whole].max())
    sample = _sample_neighborhood(problem, origin, OPTIONS.sample_deviation * grid_steps / scales)
    evaluated = {point.x.tobytes(): point for point in (*minima, *sample)}
    best = origin
    candidates: list[Point] = []
    evaluations_since_improvement = 0
    with suppress(np.linalg.LinAlgError):
        while evaluations_since_improvement < coefficient_count and best.fun < np.inf:
            finite_points = sorted(point for point in evaluated.values() if point.fun < np.inf)
            model_points = finite_points[: OPTIONS.max_points_per_coefficient * coefficient_count]
            ranked_xs = _minimize_model(space, best, model_points, grid_steps)
            new_xs = [x for x in ranked_xs if x.tobytes() not in evaluated][: OPTIONS.batch_size]
            if not new_xs:
                break
            batch = problem.evaluate_many(new_xs)
            evaluated |= {x.tobytes(): point for x, point in zip(new_xs, batch, strict=True)}
            candidates += [point for point in batch if not space.same_design(point.x, origin.x)]
            batch_best = min(batch)
            if batch_best < best and not space.same_design(batch_best.x, best.x):
                evaluations_since_improvement = 0
            else:
                evaluations_since_improvement += OPTIONS.batch_size
            best = min(best, *batch)
    return min(candidates).x if candidates else None


def _sample_neighborhood(problem: Problem, origin: Point, deviations: Array) -> list[Point]:
    """Evaluate enough normal samples for a full quadratic model, reflected at the bounds."""
    space = problem.space
    coefficient_count = count_coefficients(space.size)
    sample_count = int(REGRESSION_OPTIONS.min_points_per_coefficient * coefficient_count) + 1
    units = origin.unit + deviations * problem.rng.standard_normal((sample_count, space.size))
    return problem.probe_many(2 * space.clip(units) - units)


def _minimize_model(
    space: MixedIntegerSpace, origin: Point, points: list[Point], grid_steps: Array
) -> Array:
    """Fit q to `points`, and return candidates for x in ascending order of q."""

    def convert_to_offset(x: Array) -> Array:
        return (x - origin.x).ravel()[space.free_indices] / grid_steps

    offsets = np.array([convert_to_offset(point.x) for point in points])
    values = np.array([point.fun for point in points])
    radius = np.ceil(OPTIONS.trust_radius_factor * abs(offsets).max() + 1)
    bounds = [convert_to_offset(space.x_lower), convert_to_offset(space.x_upper)]
    lower, upper = np.clip(bounds, -radius, radius)
    gradient, hessian = fit_quadratic(offsets, values, SURROGATE_OPTIONS.weight_decay)
    is_binary = space.is_integer & (upper - lower == 1)
    minimizer, hessian = _convexify_model(gradient, hessian, is_binary, lower)
    solutions = _run_beam_search(minimizer, hessian, lower, upper, space.is_integer)
    xs = np.tile(origin.x.ravel(), (len(solutions), 1))
    xs[:, space.free_indices] += solutions * grid_steps
    return xs.reshape(-1, *space.shape)


def _convexify_model(
    gradient: Array, hessian: Array, is_binary: Mask, lower: Array
) -> tuple[Array, Array]:
    """Make `hessian` positive definite in place. Return the continuous minimizer and `hessian`."""
    nonbinary_block = np.ix_(~is_binary, ~is_binary)
    eigenvalues, eigenvectors = np.linalg.eigh(hessian[nonbinary_block])
    min_eigenvalue = REGRESSION_OPTIONS.min_curvature_ratio * abs(hessian).max()
    eigenvalues = np.maximum(abs(eigenvalues), min_eigenvalue)
    hessian[nonbinary_block] = (eigenvectors * eigenvalues) @ eigenvectors.T

    # (s - lower)(s - lower - 1) is zero at both values of a binary variable, so adding a multiple
    # of it shifts the diagonal of H without changing q at any admissible point.
    coupling = hessian[np.ix_(~is_binary, is_binary)]
    eliminated = coupling.T @ np.linalg.solve(hessian[nonbinary_block], coupling)
    schur_complement = hessian[np.ix_(is_binary, is_binary)] - eliminated
    eigenvalues = np.linalg.eigvalsh(schur_complement)
    min_curvature = abs(eigenvalues).max(initial=0) / OPTIONS.binary_curvature_ratio
    shifts = is_binary * (min_curvature - eigenvalues.min(initial=0))
    hessian += np.diag(shifts)
    shifted_gradient = gradient - shifts * np.where(is_binary, lower + 0.5, 0)
    return -np.linalg.solve(hessian, shifted_gradient), hessian


def _run_beam_search(
    minimizer: Array, hessian: Array, lower: Array, upper: Array, is_integer: Mask
) -> Array:
    """Return up to `beam_width` rows s within the bounds, in ascending order of q.

    With H = R^T R, q is |R (s - minimizer)|^2 / 2 plus a constant. R is triangular, so fixing one
    more variable adds one square. Integers with the fewest values are fixed first, and reals last.
    """
    fixing_order = np.argsort(np.where(is_integer, upper - lower, np.inf), kind="stable")
    permutation = np.ix_(fixing_order[::-1], fixing_order[::-1])
    R = np.empty_like(hessian)
    R[permutation] = np.linalg.cholesky(hessian[permutation]).T
    beam = minimizer[None].copy()
    costs = np.zeros(1)
    for axis in fixing_order:
        # For each row, the optimum of this variable given those that are already fixed.
        optima = (minimizer[axis] - (beam - minimizer) @ R[axis] / R[axis, axis])[:, None]
        choices = np.clip(optima, lower[axis], upper[axis])
        if is_integer[axis]:
            choices = np.rint(choices) + np.arange(-1, 2)
        choice_costs = (costs[:, None] + (R[axis, axis] * (choices - optima)) ** 2).ravel()
        in_bounds = np.flatnonzero((lower[axis] <= choices) & (choices <= upper[axis]))
        selected = in_bounds[np.argsort(choice_costs[in_bounds])[: OPTIONS.beam_width]]
        beam = beam[selected // choices.shape[1]]
        beam[:, axis] = choices.ravel()[selected]
        costs = choice_costs[selected]
    return beam
