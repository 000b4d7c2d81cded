"""Call functions that take a batch of points, for ``vectorized=True``.

The search stacks k points along the first axis: ``xs`` has shape (k, *x.shape). As in SciPy's
`differential_evolution`, the user's functions take them along the last axis: ``columns`` has shape
(*x.shape, k).
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from time import perf_counter
from typing import Any

import numpy as np

from dyntunnel.problem.arrays import EMPTY, Array
from dyntunnel.problem.point import Evaluation, Failure, build_unconstrained_evaluation
from dyntunnel.problem.validation import read_real_array

from .failures import CaughtError
from .user_functions import UserFunctions, split_value_and_gradient


@dataclass(frozen=True)
class PointwiseFunction:
    """Calls a vectorized function with a batch of one point, for derivatives and for workers."""

    function: Callable[..., Any]
    returns_gradient: bool = False

    def __call__(self, x: Array, *args: Any) -> Any:
        returned = self.function(x[..., None], *args)
        if not self.returns_gradient:
            return returned
        value, gradient = split_value_and_gradient(returned)
        return value, np.squeeze(gradient)


@dataclass(frozen=True)
class VectorizedFunctions:
    """Evaluates a batch with one call of the objective and of each nonlinear constraint."""

    #: The user's functions, which take ``columns``.
    batch_functions: UserFunctions

    def accepts_batch(self, point_count: int) -> bool:
        """If this is False, the runner evaluates the batch one point at a time."""
        return True

    def build_pointwise_functions(self) -> UserFunctions:
        """Return the same functions, adapted to take a single point."""
        functions = self.batch_functions
        constraints = tuple(
            constraint
            if constraint.is_linear
            else replace(constraint, fun=PointwiseFunction(constraint.fun))
            for constraint in functions.constraints
        )
        fun = PointwiseFunction(functions.fun, returns_gradient=functions.jac is True)
        return replace(functions, fun=fun, constraints=constraints)

    def __call__(self, xs: Array) -> list[Evaluation]:
        """Each point is given an equal part of the call's duration. An exception fails them all."""
        functions, start_time = self.batch_functions, perf_counter()
        columns = xs.T if xs.ndim == 2 else np.moveaxis(xs, 0, -1)
        try:
            returned = functions.fun(columns.copy(), *functions.args)
            duration = (perf_counter() - start_time) / len(xs)
            return self._build_evaluations(xs, columns, returned, duration)
        except CaughtError as error:
            duration = (perf_counter() - start_time) / len(xs)
            failure = functions.build_failure(Failure("failed", str(error)), False, duration)
            return [failure] * len(xs)

    def _build_evaluations(
        self, xs: Array, columns: Array, returned: Any, duration: float
    ) -> list[Evaluation]:
        """Validate what `fun` returned for the batch, and evaluate the constraints."""
        functions = self.batch_functions
        point_count = len(xs)
        gradients: list[Any] = [None] * point_count
        if functions.jac is True:
            returned, gradient_columns = split_value_and_gradient(returned)
            gradients = list(
                split_by_point("the gradient from fun", gradient_columns, point_count, xs[0].size)
            )
        returned, output_g = functions.split_output_constraints(returned, point_count)
        is_float_array = type(returned) is np.ndarray and returned.dtype == float
        if not (is_float_array and returned.shape == (point_count,)):
            returned = split_by_point("the return value of fun", returned, point_count, 1).ravel()
        values = returned.tolist()
        if not functions.is_constrained and functions.jac is not True:
            return [build_unconstrained_evaluation(value, duration) for value in values]
        constraint_values = self._evaluate_constraints(xs, columns, output_g)
        return [
            functions.build_evaluation(value, g, h, gradient, duration=duration)
            for value, (g, h), gradient in zip(values, constraint_values, gradients, strict=True)
        ]

    def _evaluate_constraints(
        self, xs: Array, columns: Array, output_g: Array
    ) -> list[tuple[Array, Array]]:
        """Return g and h for each point. `output_g` is the flattened (m, k) array from `fun`."""
        functions = self.batch_functions
        output_rows = output_g.reshape(functions.output_constraint_count, len(xs)).T
        if not functions.constraints:
            return [(g, EMPTY) for g in output_rows]
        values_by_constraint: list[Any] = []
        for constraint in functions.constraints:
            if constraint.is_linear:
                values_by_constraint.append([constraint.evaluate(x) for x in xs])
            else:
                name = f"the return value of {constraint.name}"
                returned = constraint.evaluate_unflattened(columns)
                values_by_constraint.append(split_by_point(name, returned, len(xs), None))
        return [
            functions.split_constraint_values(values, g)
            for g, *values in zip(output_rows, *values_by_constraint, strict=True)
        ]


def split_by_point(name: str, returned: Any, point_count: int, row_size: int | None) -> Array:
    """Convert an array with a column per point to one of shape (point_count, row_size).

    Errors call the array `name`. A `row_size` of None accepts any size.
    """
    array = read_real_array(name, returned)
    has_point_axis = (
        point_count == 1 or array.shape[-1:] == (point_count,) or array.shape == (point_count, 1)
    )
    if not has_point_axis or (row_size and array.size != row_size * point_count):
        raise ValueError(
            f"with vectorized=True, x has a column for each of {point_count} points, and so must "
            f"{name}, but it has shape {array.shape}"
        )
    return array.reshape(-1, point_count).T
