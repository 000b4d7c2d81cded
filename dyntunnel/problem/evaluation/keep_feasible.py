"""The evaluator for ``keep_feasible=True``, which never calls the objective at a violation.

Solvers routinely step across a constraint and need a value there. An excluded point therefore gets
one by linear extrapolation from two allowed points, and ranks as infeasible.
"""

from math import inf

import numpy as np

from dyntunnel.problem.arrays import Array
from dyntunnel.problem.point import WORST_RANK, Evaluation, Point
from dyntunnel.problem.space.space import Space

from .allowed_region import AllowedRegion
from .evaluator import Evaluator, Runner
from .run_state import RunState


def create_evaluator(run: RunState, space: Space, runner: Runner) -> Evaluator:
    """Return an evaluator that enforces the run's ``keep_feasible`` constraints, if it has any."""
    evaluator_type = KeepFeasibleEvaluator if run.functions.enforced_constraints else Evaluator
    return evaluator_type(run, space, runner)


class KeepFeasibleEvaluator(Evaluator):
    def __init__(self, run: RunState, space: Space, runner: Runner) -> None:
        super().__init__(run, space, runner)
        self._region = AllowedRegion(run.functions.enforced_constraints, space)

    def is_allowed(self, x: Array) -> bool:
        return self._region.contains(x)

    def submit_batch(
        self, xs: Array, keys: list[bytes], with_derivatives: bool
    ) -> list[Evaluation]:
        """Pass on the allowed points, and extrapolate to the others."""
        by_index: dict[int, Evaluation] = {}
        if allowed := [index for index in range(len(xs)) if self.is_allowed(xs[index, ...])]:
            allowed_keys = [keys[index] for index in allowed]
            evaluations = super().submit_batch(xs[allowed], allowed_keys, with_derivatives)
            by_index.update(zip(allowed, evaluations, strict=True))
        return [
            by_index.get(index) or self._estimate_excluded(xs[index, ...], with_derivatives)
            for index in range(len(xs))
        ]

    def _estimate_excluded(self, x: Array, with_derivatives: bool) -> Evaluation:
        """Extrapolate the value to `x`, and use the derivatives of a nearby allowed point."""
        self.count_cache_hits(1)
        allowed_unit = self._region.find_allowed_point(self.space.to_unit(x))
        evaluation = self._extrapolate_value(x, allowed_unit)
        if with_derivatives and allowed_unit is not None:
            allowed_x = self.space.from_unit(allowed_unit)
            key = allowed_x.tobytes()
            # autograd evaluates the objective with its derivatives, which would repeat a call.
            if self.run.functions.jac != "autograd" or not self._log.get_cached(key):
                (nearby,) = super().submit_batch(allowed_x[None], [key], True)
                evaluation = evaluation._replace(gradient=nearby.gradient, jacobian=nearby.jacobian)
        self._log.append_excluded(x, evaluation)
        return evaluation

    def _extrapolate_value(self, x: Array, allowed_unit: Array | None) -> Evaluation:
        """Use f(x) = 2 f(a) - f(2a - x) for the allowed point a, or f(a) if 2a - x is excluded."""
        space, functions, value, gradient = self.space, self.run.functions, inf, None
        output_g = np.full(functions.output_constraint_count, np.nan)

        def evaluate_unit(unit: Array) -> Point:
            return self.evaluate_point(space.from_unit(unit), unit, False)

        if allowed_unit is not None:
            nearby, reflection = evaluate_unit(allowed_unit), 2 * allowed_unit - space.to_unit(x)
            value, gradient = nearby.fun, nearby.evaluation.gradient
            if output_g.size and nearby.g.size:
                output_g = nearby.g[-output_g.size :]
            is_within_bounds = np.all(reflection == space.clip(reflection))
            if is_within_bounds and self.is_allowed(space.from_unit(reflection)):
                value = min(2 * value - evaluate_unit(reflection).fun, inf)
        evaluation = self.add_constraints(x, value, output_g, gradient)
        if evaluation.failure:
            return evaluation
        violation = evaluation.maxcv or inf
        if abs(value) < inf:
            return evaluation._replace(rank=(violation, value))
        # Integer steps reach the allowed region only if a smaller violation ranks better.
        return evaluation._replace(rank=(violation, inf) if space.whole.size else WORST_RANK)
