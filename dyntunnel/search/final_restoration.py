"""Feasibility restoration just before a budget ends a constrained descent.

The iterates of SLSQP and of the augmented Lagrangian method are feasible only in the limit, so a
run that is cut short would lose their progress. The latest iterate is therefore projected onto the
constraints by Newton's method, with the Jacobian updates of Broyden (1965), "A class of methods for
solving nonlinear simultaneous equations". Only the constraints are called until the last point, so
one evaluation suffices at any dimension, unless the objective itself returns constraints.

Notation, for n variables in unit coordinates and m constraints:
    values    (m,)    g followed by h
    jacobian  (m, n)
"""

from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from math import inf

import numpy as np

from dyntunnel.local.feasibility import OPTIONS as RESTORATION_OPTIONS
from dyntunnel.problem.arrays import Array
from dyntunnel.problem.evaluation.derivative_cache import Iterate
from dyntunnel.problem.functions.failures import CaughtError
from dyntunnel.problem.newton_projection import compute_projection_step, compute_row_scales
from dyntunnel.problem.point import Evaluation, Point
from dyntunnel.problem.problem import Problem
from dyntunnel.problem.space.space import Space
from dyntunnel.problem.tolerances import NEGLIGIBLE_GAIN


@dataclass(frozen=True)
class FinalRestorationOptions:
    #: Restoration starts when a batch would leave fewer evaluations than this, for each pending
    #: one and itself.
    reserved_evaluations: int = 1
    #: The same with output constraints, where each Newton step costs an evaluation.
    reserved_output_evaluations: int = 10
    #: The final fraction of `max_time` in which iterates are restored.
    final_time_fraction: float = 0.1
    #: In predicting a projection's value, the curvature is this multiple of the gradient's norm.
    curvature_factor: float = 5.0
    max_newton_steps: int = 40
    #: The Jacobian is recomputed after a step that leaves more than this fraction of the violation.
    max_violation_ratio: float = 0.5
    #: Restoration fails once steps that reduce nothing have been halved to this fraction.
    min_step_fraction: float = 0.03


OPTIONS = FinalRestorationOptions()


class FinalRestoration:
    def __init__(self) -> None:
        self._last_restored: Evaluation | None = None

    def attach(self, problem: Problem) -> None:
        """Restore feasibility before any batch of `problem` that may be among the last."""
        if problem.constrained and problem.space.has_reals:
            problem.evaluator.monitors.append(partial(self._restore_if_due, problem))

    def _restore_if_due(self, problem: Problem, batch_size: int) -> None:
        run = problem.evaluator.run
        budget, reserve = run.budget, OPTIONS.reserved_evaluations
        if run.functions.output_constraint_count:
            reserve = OPTIONS.reserved_output_evaluations
        # The batches that other coroutines have queued may be served first.
        is_due = budget.planned_remaining < (batch_size + reserve) * (1 + budget.reserved)
        if is_due or budget.is_near_deadline(OPTIONS.final_time_fraction):
            with suppress(CaughtError):
                if iterate := self._select_iterate(problem):
                    self._last_restored = iterate.point.evaluation
                    _project_iterate(problem, iterate)

    def _select_iterate(self, problem: Problem) -> Iterate | None:
        """Return an infeasible iterate whose projection may improve on the incumbent."""
        run, iterate = problem.evaluator.run, problem.context.derivatives.latest_iterate
        if (entry := run.incumbent.entry) is None:
            return None
        violation, value = entry.evaluation.rank
        if iterate is None:
            is_new = entry.evaluation is not self._last_restored
            if not (0 < violation < inf and is_new) or run.functions.output_constraint_count:
                return None
            space = problem.space.of_reals(entry.x)
            point = Point(entry.x, space.to_unit(entry.x), entry.evaluation)
            jacobian = _compute_jacobian(problem, space, entry.x)
            return Iterate(space, point, (np.zeros(space.size), jacobian))
        space, point, (gradient, jacobian) = iterate
        if not 0 < point.rank[0] < inf or point.evaluation is self._last_restored:
            return None
        step = _compute_step(space, point.unit, point.evaluation, jacobian)
        curvature = OPTIONS.curvature_factor * np.linalg.norm(gradient)
        predicted = point.fun + gradient @ step + curvature * (step @ step)
        return iterate if violation or predicted < value - NEGLIGIBLE_GAIN * abs(value) else None


def _project_iterate(problem: Problem, iterate: Iterate) -> None:
    """Take Newton steps until the constraints hold, and evaluate the objective there."""
    space, point, (_, jacobian) = iterate
    functions, x, unit = problem.evaluator.run.functions, point.x, point.unit
    current, step_fraction, row_scales = point.evaluation, 1.0, compute_row_scales(jacobian)

    def measure_violation(evaluation: Evaluation) -> float:
        excess = np.append(np.maximum(evaluation.g, 0), evaluation.h)
        return float(np.linalg.norm(excess * row_scales))

    for _ in range(OPTIONS.max_newton_steps):
        trial_unit = space.clip(
            unit + step_fraction * _compute_step(space, unit, current, jacobian)
        )
        step = trial_unit - unit
        if not 0 < step @ step < inf or step_fraction < OPTIONS.min_step_fraction:
            return
        trial_x = space.snap(space.from_unit(trial_unit))
        if functions.output_constraint_count:
            trial = problem.evaluate(trial_x).evaluation
        else:
            trial = problem.evaluator.add_constraints(trial_x, 0.0)
        if not trial.rank[0]:
            problem.evaluate(trial_x)
            return
        change = np.append(trial.g - current.g, trial.h - current.h)
        if np.isfinite(change).all():
            jacobian = jacobian + np.outer(change - jacobian @ step, step / (step @ step))
        ratio = measure_violation(trial) / measure_violation(current)
        if ratio < 1:
            x, unit, current = trial_x, trial_unit, trial
        step_fraction = 1.0 if ratio < 1 else step_fraction / 2
        if not ratio < OPTIONS.max_violation_ratio and not functions.output_constraint_count:
            jacobian = _compute_jacobian(problem, space, x)


def _compute_step(space: Space, unit: Array, evaluation: Evaluation, jacobian: Array) -> Array:
    jacobian = np.nan_to_num(jacobian, posinf=0, neginf=0)
    jacobian[:, space.whole] = 0
    slack_factor = RESTORATION_OPTIONS.active_slack_factor
    return compute_projection_step(
        space, unit, jacobian, evaluation.g, evaluation.h, slack_factor=slack_factor
    )


def _compute_jacobian(problem: Problem, space: Space, x: Array) -> Array:
    """Differentiate the constraints without calling the objective."""
    return space.unit_slopes(x, problem.evaluator.run.functions.evaluate_jacobian(x))
