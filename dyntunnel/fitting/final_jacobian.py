"""The residuals and the Jacobian at the best fit, evaluated after the search has ended."""

from dataclasses import dataclass

import numpy as np
from scipy.optimize import OptimizeResult

from dyntunnel.problem.arrays import Array
from dyntunnel.problem.evaluation.allowed_region import AllowedRegion
from dyntunnel.problem.evaluation.budget import Budget
from dyntunnel.problem.evaluation.evaluator import Evaluator
from dyntunnel.problem.evaluation.incumbent import Incumbent
from dyntunnel.problem.evaluation.run_state import RunState
from dyntunnel.problem.functions.user_functions import Evaluate, UserFunctions
from dyntunnel.problem.point import Evaluation
from dyntunnel.problem.space.space import Space
from dyntunnel.problem.stopping import Limits
from dyntunnel.search.execution.runners import SerialRunner

from .residuals.adaptive_jacobian import OPTIONS as JACOBIAN_OPTIONS
from .residuals.adaptive_jacobian import JacobianEstimate, estimate_jacobian
from .residuals.functions import DivisionResiduals
from .residuals.residual_access import pad_imaginary_rows
from .residuals.residual_log import ResidualLog
from .search.stored_fit import StoredFit


@dataclass(frozen=True)
class FinalJacobianOptions:
    #: For a noisy model, replicates here may use this fraction of the search's evaluations.
    replication_fraction: float = 0.5
    #: The limit on the further means that `refine_mean` evaluates.
    max_extra_means: int = 6
    #: Central differences are used if more than this many evaluations per parameter remain.
    central_difference_cost: int = 10
    #: If one-sided differences disagree by more than this at every step, the derivative is 0.
    max_derivative_error: float = 0.5
    #: The attempts to evaluate a model that fails at random, at the best fit.
    max_attempts: int = 10


OPTIONS = FinalJacobianOptions()


def count_final_evaluations(functions: UserFunctions, space: Space) -> int:
    """Return the minimum that `FinalJacobian` needs, which the search must leave of `max_evals`."""
    if functions.jac is None or functions.output_constraint_count:
        return 1 + space.size - len(space.whole)
    return 1 + (functions.jac == "autograd")


class FinalJacobian:
    """Uses a new run of the evaluator, which no target, time limit or callback interrupts."""

    def __init__(
        self,
        functions: UserFunctions,
        space: Space,
        evaluate: Evaluate,
        result: OptimizeResult,
        max_evals: float,
        stored: StoredFit,
    ) -> None:
        self._stored, self._has_exceeded_budget = stored, False
        self.budget = budget = Budget(Limits())
        self._max_evals = max_evals - result.nfev
        incumbent = Incumbent(budget)
        self._log = log = ResidualLog(budget, incumbent, space)
        self._run = run = RunState(functions, budget, incumbent, log, lambda: None, False)
        self._evaluator = Evaluator(run, space, SerialRunner(run, evaluate))
        self._region = AllowedRegion(functions.enforced_constraints, space)
        self._replicate_count, self._output_count = 1, 0
        self._has_finite_cost = np.isfinite(result.fun)
        if result.fun_error:
            # Noise in a Jacobian looks like information, and would make the errors too small.
            run.relative_noise = result.fun_error / (result.fun + result.fun_error)
            evaluations = min(self._max_evals, OPTIONS.replication_fraction * result.nfev)
            max_points = 1 + space.size * (2 + 2 * len(JACOBIAN_OPTIONS.noisy_central_steps))
            self._replicate_count = max(int(evaluations / max_points), 1)

    def evaluate_outputs(self, xs: Array) -> list[Array]:
        """Return the residuals and constraint values at each x; NaN if it cannot be evaluated."""
        evaluate = self._average_outputs if self._replicate_count > 1 else self._evaluate_once
        return [evaluate(x) for x in xs]

    def evaluate_best_fit(self, x: Array) -> Array:
        """Return the outputs at the best fit.

        If the model fails there although the search's cost is finite, the search's residuals are
        used. Without them, the evaluation is retried.
        """
        for _ in range(OPTIONS.max_attempts):
            self._output_count = 0
            (outputs,) = self.evaluate_outputs(x[None])
            if (outputs.size and np.isfinite(outputs.sum())) or not self._has_finite_cost:
                break
            if evaluation := self._stored.evaluation:
                self._log.append(
                    x[None], [], [evaluation._replace(gradient=None, residual_jacobian=None)]
                )
                self.budget.nfev -= 1  # The search has counted it.
                self._output_count = 0
                return self._read_outputs(evaluation)
            if self._remaining_budget <= 0:
                break
        return outputs

    def count_constraints(self) -> tuple[int, int]:
        """Return the numbers of inequalities and equalities, after `evaluate_best_fit`."""
        entry = self._run.incumbent.entry
        return (len(entry.evaluation.g), len(entry.evaluation.h)) if entry else (0, 0)

    def refine_mean(self, x: Array, outputs: Array) -> Array:
        """Average the noisy `outputs` at `x` with replicates, leaving budget for one more point."""
        count = int(
            min(self._remaining_budget / self._replicate_count - 1, OPTIONS.max_extra_means)
        )
        rows = [outputs, *self.evaluate_outputs(x[None].repeat(max(count, 0), axis=0))]
        return np.mean([row for row in rows if np.isfinite(row.sum())], axis=0)

    def compute_jacobian(self, x: Array, outputs: Array) -> JacobianEstimate:
        """Differentiate the `outputs` at `x`, with one row for each free parameter."""
        space, jac, noise = self._evaluator.space, self._run.functions.jac, self._run.relative_noise
        if self._run.functions.output_constraint_count:
            jac = None  # Only finite differences give the Jacobian of the constraints.
        is_finite = outputs.size and np.isfinite(outputs.sum())
        if (callable(jac) or (jac and self._remaining_budget > 0)) and is_finite:
            (evaluation,) = self._evaluator.submit_batch(x[None], [x.tobytes()], True)
            if (holder := evaluation.residual_jacobian) and holder.array is not None:
                blocks = pad_imaginary_rows(holder.array, self._log), evaluation.jacobian
                jacobian = np.vstack([block for block in blocks if block is not None])
                rows = jacobian.T[space.free_indices]
                if np.isfinite(rows.sum()):
                    return JacobianEstimate(rows, np.zeros(space.size))
        central = self._remaining_budget > OPTIONS.central_difference_cost * space.size
        if self._remaining_budget < space.size or (noise and not central) or not is_finite:
            return self._get_stored_jacobian(len(outputs))
        rows, errors = estimate_jacobian(
            self.evaluate_outputs,
            space,
            x,
            outputs,
            space.free_indices,
            central=central,
            relative_noise=noise,
        )
        if self._has_exceeded_budget and not central:  # A failed difference could not be repeated.
            return self._get_stored_jacobian(len(outputs))
        if not noise:  # A difference across a jump would corrupt the other parameters' variances.
            has_no_derivative = errors > OPTIONS.max_derivative_error
            rows[has_no_derivative], errors[has_no_derivative] = 0, 0
        return JacobianEstimate(rows, errors)

    @property
    def is_complex(self) -> bool:
        return self._log.is_complex

    @property
    def _remaining_budget(self) -> float:
        return self._max_evals - self.budget.nfev

    def _get_stored_jacobian(self, output_count: int) -> JacobianEstimate:
        """Return the search's Jacobian, or NaN if it has none."""
        rows, size = self._stored.jacobian_rows, self._evaluator.space.size
        if rows is None or rows.shape != (size, output_count):
            rows = np.full((size, output_count), np.nan)
        return JacobianEstimate(rows, np.full(size, JACOBIAN_OPTIONS.forward_step))

    def _average_outputs(self, x: Array) -> Array:
        """Average the replicates that succeed. If none does, return the last."""
        total, count = np.zeros(1), 0
        for outputs in map(self._evaluate_once, [x] * self._replicate_count):
            if outputs.size and np.isfinite(outputs.sum()):
                total, count = total + outputs, count + 1
        return total / count if count else outputs

    def _evaluate_once(self, x: Array) -> Array:
        self._has_exceeded_budget |= self._remaining_budget <= 0
        if self._remaining_budget <= 0 or not self._region.contains(x):
            return np.full(self._output_count, np.nan)
        (evaluation,) = self._evaluator.replicate_point(x, 1)
        if isinstance(evaluation.residuals, DivisionResiduals) and not self._output_count:
            raise evaluation.residuals.error  # At the best fit, it is an error in the model.
        return self._read_outputs(evaluation)

    def _read_outputs(self, evaluation: Evaluation) -> Array:
        if evaluation.residuals and evaluation.residuals.array is not None:
            outputs = np.concatenate([evaluation.residuals.array, evaluation.g, evaluation.h])
            evaluation.residuals.array = None  # Otherwise the log would hold a second Jacobian.
            self._output_count = self._output_count or len(outputs)
            if len(outputs) == self._output_count:  # A failed evaluation may return a single NaN.
                return outputs
        return np.full(self._output_count, np.nan)
