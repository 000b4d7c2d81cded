"""The user's functions in a fit: `fun` returns residuals, and `jac` their Jacobian."""

from collections.abc import Callable
from dataclasses import dataclass, fields
from math import inf
from typing import Any, Self

import numpy as np

from dyntunnel.fitting.model_errors import DivisionFailure
from dyntunnel.problem.arrays import EMPTY, Array
from dyntunnel.problem.functions.user_functions import UserFunctions
from dyntunnel.problem.functions.vectorized import VectorizedFunctions, split_by_point
from dyntunnel.problem.point import WORST_RANK, Evaluation, EvictableArray

from .complex_values import read_numeric_array, split_parts, split_traced_parts
from .loss import Loss

#: The limit on residuals times parameters (4 GB of float64).
MAX_JACOBIAN_ENTRIES = 500_000_000


class ComplexResiduals(EvictableArray):
    """Residuals that were complex, and are stored as their two parts."""

    __slots__ = ()


class DivisionResiduals(EvictableArray):
    """The NaN that replaces a `ZeroDivisionError`."""

    __slots__ = ("error",)
    error: ZeroDivisionError


@dataclass(frozen=True, kw_only=True)
class ResidualFunctions(UserFunctions):
    """The objective value is the cost that `loss` assigns to the residuals."""

    loss: Loss

    @classmethod
    def from_functions(cls, functions: UserFunctions, **changes: Any) -> Self:
        return cls(
            **{field.name: getattr(functions, field.name) for field in fields(functions)} | changes
        )

    def complete_evaluation(self, x: Array, returned: Any, duration: float) -> Evaluation:
        if not self.is_constrained:
            return self.build_from_residuals(returned, EMPTY, EMPTY, duration)
        returned, output_g = self.split_output_constraints(returned)
        return self.build_from_residuals(
            returned, *self.evaluate_constraints(x, output_g), duration
        )

    def build_from_residuals(
        self, returned: Any, g: Array, h: Array, duration: float
    ) -> Evaluation:
        residuals = read_numeric_array("the return value of fun", returned).ravel()
        holder = EvictableArray(residuals)
        if residuals.dtype.kind == "c":
            residuals = split_parts(residuals)
            holder = ComplexResiduals(residuals)
        elif type(returned) is DivisionFailure:
            holder = DivisionResiduals(residuals)
            holder.error = returned.error
        if not residuals.size:
            raise ValueError(f"fun must return at least one residual, not {returned!r:.80}")
        if len(residuals) * self.lower.size > MAX_JACOBIAN_ENTRIES:
            raise ValueError(
                f"{len(residuals):,} residuals and {self.lower.size:,} parameters exceed the limit "
                f"of {MAX_JACOBIAN_ENTRIES:,} Jacobian entries"
            )
        residuals.flags.writeable = False
        cost = self.loss.compute_cost(residuals)
        if not self.is_constrained:
            return _build_unconstrained_evaluation(cost, holder, duration)
        return self.build_evaluation(cost, g, h, duration=duration)._replace(residuals=holder)

    def build_from_rows(self, rows: Array, duration: float, is_complex: bool) -> list[Evaluation]:
        """Build an unconstrained evaluation from each row of real residuals."""
        rows.flags.writeable = False
        holder_type = ComplexResiduals if is_complex else EvictableArray
        return [
            _build_unconstrained_evaluation(cost, holder_type(row), duration)
            for cost, row in zip(self.loss.compute_costs(rows).tolist(), rows, strict=True)
        ]

    def evaluate_derivatives(self, x: Array) -> Evaluation:
        jacobian = self.evaluate_jacobian(x) if self.provides_jacobian else None
        if self.jac == "autograd":
            return self._differentiate_automatically(x)._replace(jacobian=jacobian)
        return Evaluation(None, WORST_RANK, jacobian=jacobian, residual_jacobian=self._call_jac(x))

    def _differentiate_automatically(self, x: Array) -> Evaluation:
        from dyntunnel.problem.functions.autodiff import compute_vector_and_jacobian

        def differentiate(function: Callable[..., Any], *arguments: Any) -> Any:
            return compute_vector_and_jacobian(
                lambda *inputs: split_traced_parts(function(*inputs)), *arguments
            )

        residuals, jacobian, g, h, duration = self.call_autograd(differentiate, x)
        with np.errstate(all="ignore"):
            gradient = self.loss.compute_gradient(residuals).dot(jacobian)
        evaluation = self.build_from_residuals(residuals, g, h, duration)
        return evaluation._replace(gradient=gradient, residual_jacobian=EvictableArray(jacobian))

    def _call_jac(self, x: Array) -> EvictableArray | None:
        """Return None if there is no `jac`, or it returns no finite entry."""
        if not callable(self.jac):
            return None
        returned = self.jac(x.copy(), *self.args)
        if hasattr(returned, "matmat") or hasattr(returned, "toarray"):
            returned = returned @ np.eye(x.size)  # A LinearOperator or a sparse matrix.
        jacobian = read_numeric_array("the return value of jac", returned)
        if not np.isfinite(jacobian).any():
            return None
        column_count = jacobian.shape[1] if jacobian.ndim == 2 else x.size
        if jacobian.ndim > 2 or jacobian.size % x.size or column_count != x.size:
            raise ValueError(
                f"jac returned shape {jacobian.shape}, but must have a column for each of the "
                f"{x.size} parameters"
            )
        jacobian = jacobian.reshape(-1, x.size)
        return EvictableArray(split_parts(jacobian) if jacobian.dtype.kind == "c" else jacobian)


def _build_unconstrained_evaluation(
    cost: float, residuals: EvictableArray, duration: float
) -> Evaluation:
    """Build an `Evaluation` without calling its constructor, which is slow on this hot path."""
    rank = (0.0, cost) if cost < inf else WORST_RANK
    values = (cost, rank, 0.0, EMPTY, EMPTY, None, None, residuals, None, duration, None)
    return tuple.__new__(Evaluation, values)


@dataclass(frozen=True)
class VectorizedResiduals(VectorizedFunctions):
    batch_functions: ResidualFunctions

    def _build_evaluations(
        self, xs: Array, columns: Array, returned: Any, duration: float
    ) -> list[Evaluation]:
        returned, output_g = self.batch_functions.split_output_constraints(returned, len(xs))
        name, is_complex = "the return value of fun", np.iscomplexobj(returned)
        rows = split_by_point(name, np.real(returned) if is_complex else returned, len(xs), None)
        if is_complex:
            rows = rows + 1j * split_by_point(name, np.imag(returned), len(xs), None)
        pairs = zip(rows, self._evaluate_constraints(xs, columns, output_g), strict=True)
        return [
            self.batch_functions.build_from_residuals(residuals, g, h, duration)
            for residuals, (g, h) in pairs
        ]
