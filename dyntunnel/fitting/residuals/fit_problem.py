"""The `Problem` of a fit, which has residuals and derives its gradient from their Jacobian."""

from contextlib import suppress

import numpy as np
from numpy.typing import ArrayLike

from dyntunnel.problem.arrays import Array
from dyntunnel.problem.evaluation.derivative_cache import DerivativeCache, Derivatives
from dyntunnel.problem.evaluation.evaluator import Evaluator
from dyntunnel.problem.functions.failures import CaughtError
from dyntunnel.problem.point import Point
from dyntunnel.problem.problem import Problem, SearchContext

from .residual_access import DataLayout, Residuals


class FitProblem(Problem):
    fit: Residuals

    def __init__(
        self, evaluator: Evaluator, context: SearchContext, rng: np.random.Generator
    ) -> None:
        super().__init__(evaluator, context, rng)
        self.fit = Residuals(evaluator, self.state_of(DataLayout))

    def residuals(self, x: ArrayLike) -> Array:
        residuals = self.fit.get_residuals(self.evaluate(x))
        return np.array(self.fit.loss.transform_residuals(residuals)[0])

    def jacobian(self, x: ArrayLike) -> Array:
        fit, point = self.fit, self.evaluate(x)
        residuals = fit.get_residuals(point)
        rows = np.zeros((self.lower.size, len(residuals)))
        if point.fun < np.inf:
            rows[self.space.free_indices] = fit.compute_jacobian(point, self.space.free_indices)
            rows *= fit.loss.transform_residuals(residuals)[1]
        return rows.T


def get_fit(problem: Problem) -> Residuals:
    if not isinstance(problem, FitProblem):
        raise ValueError("a component that uses residuals requires least_squares or curve_fit")
    return problem.fit


class FitDerivativeCache(DerivativeCache):
    """Uses the chain rule, which is far more accurate than finite differences of the cost."""

    def _compute_derivatives(
        self,
        evaluator: Evaluator,
        point: Point,
        cached: Derivatives | None,
        step: float | None,
        central: bool,
    ) -> Derivatives:
        functions, space = evaluator.run.functions, evaluator.space
        if functions.enforced_constraints:  # An excluded point has a value, but no residuals.
            return super()._compute_derivatives(evaluator, point, cached, step, central)
        fit = Residuals(evaluator, DataLayout())
        cost_gradient = fit.loss.compute_gradient(fit.get_residuals(point))
        scales = space.stretch(point.x)
        if functions.jac is not None and not functions.output_constraint_count:
            with suppress(CaughtError):  # A constraint has failed, so use finite differences.
                jacobian = np.empty((0, space.size))
                if functions.constraints:
                    jacobian = space.unit_slopes(point.x, functions.evaluate_jacobian(point.x))
                rows = fit.compute_jacobian(point, space.free_indices)
                return rows.dot(cost_gradient) * scales, jacobian
        rows = fit.estimate_output_jacobian(point, space.free_indices, central)
        count = len(cost_gradient)
        return rows[:, :count].dot(cost_gradient) * scales, rows[:, count:].T * scales
