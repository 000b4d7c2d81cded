"""Variable projection: the linear parameters are solved for, given the nonlinear ones.

Source: G. H. Golub and V. Pereyra, "The Differentiation of Pseudo-Inverses and Nonlinear Least
Squares Problems Whose Variables Separate", 1973.

The residuals are r(a, b) = r0(b) + a Phi(b), with linear parameters a (k,), nonlinear parameters b,
the offset r0 (m,) and the basis Phi (k, m). The model is a black box, so r0 and Phi come from
evaluations. A robust loss is minimized by iteratively reweighted least squares (IRLS).
"""

from dataclasses import dataclass
from math import inf, isfinite
from typing import NamedTuple

import numpy as np

from dyntunnel.fitting.residuals.fit_problem import get_fit
from dyntunnel.problem.arrays import Array, Indices, compute_norms
from dyntunnel.problem.point import Point
from dyntunnel.problem.problem import Problem
from dyntunnel.problem.tolerances import ARITHMETIC_ROUNDING

from .model_structure import OPTIONS as STRUCTURE_OPTIONS
from .model_structure import ModelStructure, compute_test_steps
from .normal_equations import solve_linear_steps
from .qr_least_squares import MIN_COLUMN_NORM, factorize_jacobian


@dataclass(frozen=True)
class VariableProjectionOptions:
    #: A solution is mispredicted if its residual norm exceeds the prediction by this fraction.
    prediction_tolerance: float = 1e-3
    #: This many consecutive mispredictions show that the model is not linear after all.
    max_mispredictions: int = 4
    #: A step that changes the residuals by less than this fraction of r0 loses most of its digits
    #: to cancellation, and is lengthened.
    min_relative_change: float = 1e-7
    #: It is lengthened only if the distance to its bound exceeds it by this factor.
    min_bound_distance_factor: float = 10
    #: It is divided by its relative change, or by this if it has changed nothing. A term such
    #: as ``exp(-k * x)`` is that small if x is far from 0.
    min_step_divisor: float = 1e-100
    #: The number of reweighted solves for a robust loss, for one point and in a batch.
    irls_iterations: int = 8
    batch_irls_iterations: int = 3
    #: The candidates of a batch at which r0 is compared before it is taken to be constant.
    offset_test_count: int = 3


OPTIONS = VariableProjectionOptions()


class ProjectedSolution(NamedTuple):
    """A point with the optimal linear parameters and its predicted cost, not yet evaluated."""

    x: Array
    cost: float
    #: Phi, or None if no linear parameters were solved for.
    basis: Array | None


class VariableProjection(ModelStructure):
    def __init__(self) -> None:
        super().__init__()
        self._misprediction_count = 0
        #: The latest r0, with the `linear` array that it is valid for.
        self._cached_offset: tuple[Indices, Array] | None = None
        #: Whether r0 is independent of b; None until two have been compared.
        self._is_offset_constant: bool | None = None

    def solve_linear_parameters(
        self, problem: Problem, x: Array, verify_offset: bool = False
    ) -> ProjectedSolution:
        """Minimize the cost over the linear parameters, with the others as in `x`.

        It takes one evaluation per linear parameter, and one for r0 unless that is known to be
        constant and `verify_offset` is false.
        """
        fit, linear, space = get_fit(problem), self.linear, problem.space
        x = fit.clip_points(x)
        if not linear.size:
            return ProjectedSolution(x, problem.value(x), None)
        lower, upper = space.x_lower[linear], space.x_upper[linear]
        solution = x.copy()
        solution[linear] = coefficients = np.minimum(np.maximum(lower, 0), upper)
        residuals = self._evaluate_offset(problem, linear, solution, verify_offset)
        if not isfinite(residuals.sum()):
            return ProjectedSolution(x, inf, None)
        (basis,) = _evaluate_bases(problem, linear, solution[None], residuals[None], x[None])
        if basis.shape[1] != len(residuals) or not isfinite(basis.sum()):
            return ProjectedSolution(x, inf, None)
        if fit.loss.rho:
            # Starting from x keeps the cost at or below that of x, if x is the better start.
            step = factorize_jacobian([basis], residuals).solve_step(
                lower - coefficients, upper - coefficients
            )
            step = min(
                step,
                x[linear] - coefficients,
                key=lambda step: fit.loss.compute_cost(residuals + step.dot(basis)),
            )
            coefficients, residuals = coefficients + step, residuals + step.dot(basis)
        for _ in range(OPTIONS.irls_iterations if fit.loss.rho else 1):
            # With the full IRLS weight as curvature, each solve minimizes an upper bound on the
            # cost, so no step control is needed.
            system = factorize_jacobian([basis], residuals, fit.loss, min_curvature_fraction=1)
            step = system.solve_step(lower - coefficients, upper - coefficients)
            coefficients, residuals = coefficients + step, residuals + step.dot(basis)
        solution[linear] = np.minimum(np.maximum(coefficients, lower), upper)
        cost = fit.loss.compute_cost(residuals)
        is_finite = cost < inf and np.isfinite(solution).all()
        return ProjectedSolution(solution, cost if is_finite else inf, basis)

    def solve_batch(self, problem: Problem, xs: Array) -> tuple[Array, Array]:
        """Return the rows of `xs` with approximately optimal linear parameters, and their costs.

        One call solves the normal equations of many candidates, which is accurate enough to rank
        them.
        """
        fit, linear = get_fit(problem), self.linear
        xs, costs = fit.clip_points(xs), np.empty(len(xs))
        block_size = max(fit.block_size // (len(linear) + 1), 1)
        for start in range(0, len(xs), block_size):
            block = slice(start, start + block_size)
            if linear.size:
                xs[block], residuals = self._solve_block(problem, linear, xs[block])
            else:
                residuals = fit.evaluate_residuals(xs[block])
            costs[block] = fit.loss.compute_costs(residuals)
        return xs, np.where(np.isfinite(costs + xs.sum(axis=1)), costs, inf)

    def select_best_candidate(self, problem: Problem, xs: Array) -> ProjectedSolution:
        solutions, costs = self.solve_batch(problem, xs)
        index = costs.argmin()
        return ProjectedSolution(
            (solutions if costs[index] < inf else xs)[index], costs[index], None
        )

    def verify_solution(self, problem: Problem, solution: ProjectedSolution) -> Point:
        """Evaluate `solution`. A model may be only piecewise linear, as ``abs(a) * x`` is."""
        point = problem.evaluate(solution.x)
        if solution.basis is not None and len(solution.basis) == len(self.linear):
            model_norm = compute_norms(solution.basis).dot(abs(solution.x[self.linear]))
            rounding = ARITHMETIC_ROUNDING * STRUCTURE_OPTIONS.significance_factor * model_norm
            limit = (1 + OPTIONS.prediction_tolerance) * solution.cost**0.5 + rounding
            is_as_predicted = point.fun**0.5 < limit
            self._misprediction_count = 0 if is_as_predicted else self._misprediction_count + 1
            if self._misprediction_count >= OPTIONS.max_mispredictions:
                self.discard_linear_parameters()
        return point

    def _solve_block(self, problem: Problem, linear: Indices, xs: Array) -> tuple[Array, Array]:
        """Return the solutions (c, n) for c candidates, and their residuals (c, m)."""
        fit, origins = get_fit(problem), xs.copy()
        lower, upper = problem.lower[linear], problem.upper[linear]
        origins[:, linear] = base = np.minimum(np.maximum(lower, 0), upper)
        for origin in origins[: OPTIONS.offset_test_count]:
            offsets = self._evaluate_offset(problem, linear, origin, False)[None]
        if not self._is_offset_constant or not isfinite(offsets.sum()):
            offsets = fit.evaluate_residuals(origins)
        bases = _evaluate_bases(problem, linear, origins, offsets, xs)
        norms = compute_norms(bases.reshape(-1, bases.shape[2])).reshape(len(xs), -1)
        is_usable = (norms > MIN_COLUMN_NORM) & (norms < inf)
        norms[~is_usable] = 1
        bases /= norms[:, :, None]
        bases[~is_usable] = 0
        lower, upper = (lower - base) * norms, (upper - base) * norms
        steps, residuals = solve_linear_steps(bases, offsets, (lower, upper), fit.loss, 0)
        if fit.loss.rho:
            bounds, count = (lower - steps, upper - steps), OPTIONS.batch_irls_iterations
            changes, residuals = solve_linear_steps(bases, residuals, bounds, fit.loss, count)
            steps += changes
        origins[:, linear] += steps / norms
        return fit.clip_points(origins), residuals

    def _evaluate_offset(
        self, problem: Problem, linear: Indices, origin: Array, verify: bool
    ) -> Array:
        """Return r0. If every term has a linear parameter, it is the negated data for any b."""
        cached = self._cached_offset
        previous = cached[1] if cached and cached[0] is linear else None
        if previous is not None and self._is_offset_constant and not verify:
            return previous
        spent_before = problem.spent
        offset = get_fit(problem).get_residuals(problem.evaluate(origin))
        # A cache hit may be the previous point again, which says nothing about other b.
        if problem.spent > spent_before and np.isfinite(offset.sum()):
            if previous is None:
                self._is_offset_constant = None
            elif self._is_offset_constant is not False:
                is_at_zero = not origin[linear].any()
                self._is_offset_constant = is_at_zero and np.array_equal(offset, previous)
            self._cached_offset = linear, offset
        return offset


def _evaluate_bases(
    problem: Problem, linear: Indices, origins: Array, offsets: Array, xs: Array
) -> Array:
    """Return Phi (c, k, m) for each origin, by differences, which are exact for any step length.

    `offsets` is r0 at each origin or at all of them. The steps lead to the values in `xs`.
    """
    fit, size, base = get_fit(problem), len(linear), origins[0, linear]
    lower, upper, targets = problem.lower[linear], problem.upper[linear], xs[:, linear]
    if np.count_nonzero(is_zero := targets == base):
        targets = np.where(is_zero, base + compute_test_steps(problem, origins[0])[linear], targets)
        targets = np.minimum(np.maximum(targets, lower), upper)
    # Point j of each origin changes linear parameter j, and `diagonal` selects those entries.
    points = origins[:, None].repeat(size, axis=1)
    diagonal = slice(None), np.arange(size), linear
    points[diagonal] = targets
    points = problem.space.snap(points.reshape(-1, origins.shape[1])).reshape(points.shape)
    bases = fit.evaluate_residuals(points.reshape(-1, origins.shape[1]))
    bases = bases.reshape(len(origins), size, -1)
    bases -= offsets[:, None]
    offset_norms = compute_norms(offsets)[:, None]
    # Many of a batch's candidates have terms that vanish, so theirs are lengthened only once.
    for _ in range(2 if len(origins) == 1 else 1):
        steps, changes = points[diagonal] - base, np.sqrt(np.vecdot(bases, bases)) / offset_norms
        if not np.count_nonzero(is_short := changes < OPTIONS.min_relative_change):
            break
        distances = np.where(steps > 0, upper - base, base - lower)
        is_short &= abs(steps) < distances / OPTIONS.min_bound_distance_factor
        longer = base + steps / np.where(changes > 0, changes, OPTIONS.min_step_divisor)
        points[diagonal] = np.where(is_short, longer, points[diagonal])
        points[is_short] = problem.space.snap(fit.clip_points(points[is_short]))
        changed = fit.evaluate_residuals(points[is_short])
        bases[is_short] = changed - offsets[is_short.nonzero()[0] % len(offsets)]
    bases /= (points[diagonal] - base)[:, :, None]
    return bases
