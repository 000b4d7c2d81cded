"""Convert all of SciPy's constraint types to the standard form ``g(x) <= 0``, ``h(x) == 0``."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from dyntunnel.problem.arrays import Array, Indices, Mask
from dyntunnel.problem.lone import copy_for_user
from dyntunnel.problem.point import Point
from dyntunnel.problem.space.encoding import VariableEncoding, wrap_user_function
from dyntunnel.problem.validation import format_number, read_dense_array, read_real_array

#: The limit on constraint rows times variables (800 MB of float64).
MAX_JACOBIAN_ENTRIES = 100_000_000
#: The magnitude that replaces a nonfinite value, which SciPy's methods cannot handle.
NONFINITE_SUBSTITUTE = 1e6


class StandardForm(NamedTuple):
    """``signs * values[rows] - offsets`` is a constraint's g followed by its h."""

    rows: Indices
    signs: Array
    offsets: Array
    inequality_count: int


@dataclass(frozen=True)
class Constraint:
    """``lower <= fun(x, *args) <= upper``, elementwise."""

    #: The expression for this constraint in an error message, such as ``constraints[0]``.
    name: str
    fun: Callable[..., Any]
    jac: Callable[..., Any] | None
    lower: Array
    upper: Array
    args: tuple[Any, ...]
    #: Whether the objective must not be called where a row is violated; one flag, or one per row.
    keep_feasible: Mask
    #: A cache by the number of rows, which is unknown until `fun` has been called.
    _standard_forms: dict[int, StandardForm] = field(default_factory=dict)

    @property
    def is_linear(self) -> bool:
        return isinstance(self.fun, LinearFunction)

    def evaluate(self, x: Array) -> Array:
        """Return the values of `fun` as a vector."""
        return self.evaluate_unflattened(x).ravel()

    def evaluate_unflattened(self, x: Array) -> Array:
        """Return the values in the shape that `fun` gives them. `x` may be a batch."""
        returned = self.fun(copy_for_user(x), *self.args)
        is_float_array = type(returned) is np.ndarray and returned.dtype == np.float64
        if is_float_array or isinstance(returned, float):  # The common cases need no validation.
            return np.array(returned, order="C")
        values = read_real_array(f"the return value of {self.name}", returned)
        # False would satisfy ``fun(x) >= 0``, and so silently disable the constraint.
        if self.lower.flat[0] <= 0 and np.asarray(returned).dtype == bool:
            raise TypeError(
                f"{self.name} returned {returned!r:.80}; it must return a signed margin such as "
                "1 - x[0], not True or False"
            )
        return values

    def evaluate_jacobian(self, x: Array) -> Array:
        """Return the result of `jac`, with a row for each value and a column for each variable."""
        assert self.jac is not None
        returned = self.jac(copy_for_user(x), *self.args)
        jacobian = read_dense_array(f"the return value of the jac of {self.name}", returned)
        has_wrong_columns = x.ndim == 1 and jacobian.ndim > 1 and jacobian.shape[-1] != x.size
        if jacobian.size % x.size or has_wrong_columns:
            raise ValueError(
                f"the jac of {self.name} returned shape {jacobian.shape}, but must have a column "
                f"for each of the {x.size} variables"
            )
        return jacobian.reshape(-1, x.size)

    def evaluate_enforced_rows(self, x: Array) -> Array:
        """Return the rows of g that have `keep_feasible`. As in SciPy, equalities never do."""
        values = self.evaluate(x)
        g, _ = self.split_rows(values)
        source_rows = self._get_standard_form(len(values)).rows[: len(g)]
        return g[np.broadcast_to(self.keep_feasible, values.shape)[source_rows]]

    def split_rows(self, array: Array) -> tuple[Array, Array]:
        """Convert the values of `fun`, or its Jacobian, to those of g and of h."""
        rows, signs, offsets, inequality_count = self._get_standard_form(len(array))
        stacked = signs * array[rows] - offsets if array.ndim == 1 else signs[:, None] * array[rows]
        return stacked[:inequality_count], stacked[inequality_count:]

    def _get_standard_form(self, row_count: int) -> StandardForm:
        if row_count not in self._standard_forms:
            self._standard_forms[row_count] = self._build_standard_form(row_count)
        return self._standard_forms[row_count]

    def _build_standard_form(self, row_count: int) -> StandardForm:
        """Order the rows as upper limits, lower limits, equalities."""
        if self.lower.size not in (1, row_count):
            raise ValueError(
                f"{self.name} has {self.lower.size} limits, but returned {row_count} values"
            )
        lower, upper = np.full(row_count, self.lower), np.full(row_count, self.upper)
        is_equality = lower == upper
        has_upper = (upper < np.inf) & ~is_equality
        has_lower = (lower > -np.inf) & ~is_equality
        groups, rows = np.nonzero([has_upper, has_lower, is_equality])
        is_lower_limit = groups == 1
        return StandardForm(
            rows=rows,
            signs=np.where(is_lower_limit, -1.0, 1.0),
            offsets=np.where(is_lower_limit, -lower[rows], upper[rows]),
            inequality_count=int(has_upper.sum() + has_lower.sum()),
        )


@dataclass(frozen=True)
class LinearFunction:
    """``matrix @ x`` and its Jacobian. Unlike a closure, it can be pickled."""

    matrix: Any
    variables: VariableEncoding | None = None

    def __call__(self, x: Array) -> Array:
        values = np.nan_to_num(self.variables.to_numeric_values(x)) if self.variables else x.ravel()
        return np.asarray(self.matrix @ values)

    def get_jacobian(self, x: Array) -> Any:
        return self._jacobian

    @cached_property
    def _jacobian(self) -> Any:
        return self.variables.expand_derivatives(self.matrix) if self.variables else self.matrix


def read_constraints(
    constraints: Any, variable_count: int, variables: VariableEncoding | None = None
) -> tuple[Constraint, ...]:
    """Validate the `constraints` argument: None, one constraint, or an iterable of them."""
    if constraints is None:
        return ()
    if isinstance(constraints, Mapping) or not np.iterable(constraints):
        constraints = [constraints]
    return tuple(
        _read_constraint(f"constraints[{index}]", constraint, variable_count, variables)
        for index, constraint in enumerate(constraints)
    )


def build_scipy_constraints(
    evaluated_point: Point,
    evaluate_point: Callable[[Any], Point],
    compute_jacobian: Callable[[Point], Array],
    scales: Array | float = 1.0,
    equalities: Indices | None = None,
) -> list[dict[str, Any]]:
    """Return g and h as SciPy's constraint dicts, with each row multiplied by its scale.

    `evaluated_point` is any point, and gives the row counts. `equalities` selects rows of
    h; by default all are included.
    """
    inequality_count, equality_count = len(evaluated_point.g), len(evaluated_point.h)
    # SciPy's inequalities are ``fun(x) >= 0``, so g is negated.
    factors = scales * np.repeat([-1.0, 1.0], [inequality_count, equality_count])

    def build_dict(constraint_type: str, rows: Indices) -> dict[str, Any]:
        def evaluate_rows(x: Any) -> Array:
            point = evaluate_point(x)
            values = (factors * np.concatenate([point.g, point.h]))[rows]
            substitutes = np.where(values > 0, NONFINITE_SUBSTITUTE, -NONFINITE_SUBSTITUTE)
            return np.where(np.isfinite(values), values, substitutes)

        def differentiate_rows(x: Any) -> Array:
            return factors[rows, None] * compute_jacobian(evaluate_point(x))[rows]

        return {"type": constraint_type, "fun": evaluate_rows, "jac": differentiate_rows}

    if equalities is None:
        equalities = np.arange(equality_count)
    rows_by_type = {"ineq": np.arange(inequality_count), "eq": inequality_count + equalities}
    return [build_dict(name, rows) for name, rows in rows_by_type.items() if rows.size]


def check_jacobian_size(row_count: int, variable_count: int) -> None:
    if row_count * variable_count > MAX_JACOBIAN_ENTRIES:
        raise ValueError(
            f"constraints: {row_count:,} rows and {variable_count:,} variables exceed the limit of "
            f"{MAX_JACOBIAN_ENTRIES:,} Jacobian entries"
        )


def _read_constraint(
    name: str, constraint: Any, variable_count: int, variables: VariableEncoding | None
) -> Constraint:
    # A local import, so that worker processes, which only call constraints, start quickly.
    from scipy.optimize import Bounds, LinearConstraint, NonlinearConstraint

    if isinstance(constraint, Bounds):
        constraint = _convert_bounds(name, constraint, variable_count)
    fun: Any
    jac: Any
    args: tuple[Any, ...] = ()
    if isinstance(constraint, LinearConstraint):
        _check_matrix(name, constraint.A, variable_count, variables)
        fun = LinearFunction(constraint.A, variables)
        jac = fun.get_jacobian
        limits = constraint.lb, constraint.ub
    elif isinstance(constraint, NonlinearConstraint):
        fun, jac = constraint.fun, constraint.jac
        limits = constraint.lb, constraint.ub
    elif isinstance(constraint, Mapping):
        _check_dict(name, constraint)
        fun, jac = constraint["fun"], constraint.get("jac")
        limits = 0, 0 if str(constraint["type"]).lower() == "eq" else np.inf
        args = _read_args(constraint.get("args", ()))
    else:
        raise TypeError(
            f"{name} must be a dict, a LinearConstraint, a NonlinearConstraint or Bounds, "
            f"not {constraint!r:.80}"
        )
    if not callable(fun):
        raise TypeError(f"{name}: 'fun' must be callable, not {fun!r:.80}")
    if not isinstance(fun, LinearFunction):
        fun, jac = wrap_user_function(fun, jac, variables)
    lower, upper = _read_limits(name, *limits)
    keep_feasible = np.ravel(getattr(constraint, "keep_feasible", False)).astype(bool)
    return Constraint(
        name=name,
        fun=fun,
        jac=jac if callable(jac) else None,
        lower=lower,
        upper=upper,
        args=args,
        keep_feasible=keep_feasible & (lower < upper),
    )


def _convert_bounds(name: str, bounds: Any, variable_count: int) -> Any:
    """Return a `LinearConstraint` with a row for each variable that `bounds` limits."""
    from scipy.optimize import LinearConstraint
    from scipy.sparse import eye_array

    if bounds.lb.size not in (1, variable_count):
        raise ValueError(
            f"{name} has {bounds.lb.size} bounds, but there are {variable_count} variables"
        )
    lower, upper, keep_feasible = (
        np.broadcast_to(np.ravel(array), variable_count)
        for array in (bounds.lb, bounds.ub, bounds.keep_feasible)
    )
    rows = np.flatnonzero((lower != -np.inf) | (upper != np.inf))
    matrix = eye_array(variable_count, format="csr")[rows]
    return LinearConstraint(matrix, lower[rows], upper[rows], keep_feasible[rows])


def _check_matrix(
    name: str, matrix: Any, variable_count: int, variables: VariableEncoding | None
) -> None:
    row_count, column_count = matrix.shape
    if column_count != variable_count:
        raise ValueError(
            f"{name}: A has {column_count} columns, but there are {variable_count} variables"
        )
    check_jacobian_size(row_count, column_count)
    if variables is None:
        return
    for index in variables.categorical_indices:
        if abs(matrix[:, [index]]).sum():
            raise ValueError(
                f"{name}: column {index} of A must be zero, because it multiplies "
                f"{variables.get_label(index)}, which is categorical"
            )


def _check_dict(name: str, constraint: Mapping[str, Any]) -> None:
    constraint_type = constraint.get("type")
    if str(constraint_type).lower() not in ("eq", "ineq"):
        raise ValueError(f"{name}: 'type' must be 'eq' or 'ineq', not {constraint_type!r}")
    if "fun" not in constraint:
        raise ValueError(f"{name} must have the key 'fun', but has only {list(constraint)}")


def _read_args(args: Any) -> tuple[Any, ...]:
    is_sequence = isinstance(args, tuple | list | np.ndarray) and np.iterable(args)
    return tuple(args) if is_sequence else (args,)


def _read_limits(name: str, lb: Any, ub: Any) -> tuple[Array, Array]:
    lower, upper = np.broadcast_arrays(
        read_real_array(f"{name}: lb", lb).ravel(), read_real_array(f"{name}: ub", ub).ravel()
    )
    is_ordered = lower <= upper
    if not is_ordered.all():
        row = int(np.argmin(is_ordered))
        raise ValueError(
            f"{name}, row {row}: lower limit lb={format_number(lower[row])} must be at most "
            f"upper limit ub={format_number(upper[row])}"
        )
    return lower, upper
