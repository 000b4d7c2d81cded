"""Convert points between the user's representation and the search's.

The search represents every point as an array of floats, in which a `Choice` is the index of its
value. The user's functions receive a dict or an array of the values themselves.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

import numpy as np

from dyntunnel.problem.arrays import Array, Mask
from dyntunnel.problem.validation import format_element, read_dense_array, read_real_array

from .variable_types import Choice

_JAC_RESULT = "the return value of jac"


@dataclass(frozen=True, eq=False)
class VariableEncoding:
    """The names and types of the variables. An index is one into the flattened x."""

    #: The keys of `bounds`, if it is a dict.
    names: tuple[Any, ...] | None
    #: Which variables are integers or choices, in the shape of x.
    is_integer: Mask
    #: The choice variables, by index.
    choices: dict[int, Choice]
    #: The variables with ``log=True``.
    log_indices: tuple[int, ...] = ()

    @property
    def categorical_indices(self) -> list[int]:
        """The indices of the unordered choices."""
        return [index for index, choice in self.choices.items() if not choice.ordered]

    @cached_property
    def integer_indices(self) -> list[int]:
        return np.flatnonzero(self.is_integer).tolist()

    def get_label(self, index: int) -> str:
        """Return the name of a variable for a message. Checkpoints store the named form."""
        return f"variable {index}" if self.names is None else repr(self.names[index])

    def format_element(self, argument: str, index: int) -> str:
        """Return the expression for one variable of a point, such as ``x0['width']``."""
        if self.names is None:
            return format_element(argument, self.is_integer.shape, index)
        return f"{argument}[{self.names[index]!r}]"

    def describe(self) -> list[Any]:
        """Return each variable's type, and name if it has one, as a checkpoint stores them."""
        types: list[Any] = [
            "whole" if is_integer else "real" for is_integer in self.is_integer.flat
        ]
        for index, choice in self.choices.items():
            types[index] = choice.described()
        if not self.names:
            return types
        return [[self.get_label(index), variable_type] for index, variable_type in enumerate(types)]

    def to_user(self, x: Any) -> Any:
        """Decode `x`, which may have a trailing batch axis or be traced by autograd."""
        if self.names is not None:
            is_single_point = not _is_traced(x) and x.ndim == 1
            decoded = dict(zip(self.names, x.tolist() if is_single_point else x, strict=True))
            for index in self.integer_indices:
                decoded[self.names[index]] = self._decode_variable(index, x[index])
            return decoded
        if _is_traced(x):
            return self._decode_traced_array(x)
        if not self.choices:
            return x
        rows = np.reshape(x, (self.is_integer.size, -1))
        has_categories = bool(self.categorical_indices)
        values = rows.astype(object if has_categories else float)
        for index in range(len(rows)) if has_categories else self.choices:
            values[index] = self._decode_variable(index, rows[index])
        return values.reshape(x.shape)

    def to_numeric_values(self, x: Array) -> Array:
        """Return the flattened `x` with the values of ordered choices, and 0 for unordered ones."""
        values = x.flatten()
        for index, choice in self.choices.items():
            values[index] = choice.values[int(values[index])] if choice.ordered else 0
        return values

    def from_user(self, argument: str, point: Any) -> Array:
        """Encode `point`, which errors call `argument`. Bounds and integrality are not checked."""
        if self.names is not None:
            values = self._list_named_values(argument, point)
        elif isinstance(point, Mapping):
            raise TypeError(
                f"{argument}={point!r:.80} is a dict, so bounds must be a dict with the same keys"
            )
        elif self.choices:
            values = self._list_positional_values(argument, point)
        else:
            return read_real_array(argument, point)

        for index, choice in self.choices.items():
            position = choice.position(values[index])
            if position is None:
                element = self.format_element(argument, index)
                raise ValueError(f"{element}={values[index]!r:.80} is not in {choice!r:.200}")
            values[index] = position
        numbers = []
        for index, value in enumerate(values):
            element = self.format_element(argument, index)
            number = read_real_array(element, value)
            if number.size != 1 or np.isnan(number):
                raise ValueError(f"{element} must be one number, not {value!r:.80}")
            numbers.append(number.item())
        return np.reshape(numbers, self.is_integer.shape)

    def expand_derivatives(self, derivatives: Any) -> Any:
        """Return derivatives with respect to all variables, with 0 for the integer ones.

        The last axis of `derivatives` covers either all variables or only the real ones. Named
        variables also allow a dict.
        """
        is_integer = self.is_integer.ravel()
        if isinstance(derivatives, Mapping) and self.names is not None:
            values = self._list_named_values(_JAC_RESULT, derivatives, is_optional=is_integer)
            columns = [read_real_array(_JAC_RESULT, values[i]) for i in np.flatnonzero(~is_integer)]
            derivatives = np.stack(np.broadcast_arrays(*columns), -1) if columns else np.empty(0)
        if not is_integer.any():
            return derivatives
        array = read_dense_array(_JAC_RESULT, derivatives)
        if array.shape == self.is_integer.shape:
            return np.where(self.is_integer, 0, array)
        if array.shape[-1:] == is_integer.shape:
            return np.where(is_integer, 0, array)
        array = np.atleast_1d(array)
        if array.shape[-1] != np.count_nonzero(~is_integer):
            return array  # The caller knows the expected shape, and reports the mismatch.
        expanded = np.zeros((*array.shape[:-1], len(is_integer)))
        expanded[..., ~is_integer] = array
        return expanded

    def _decode_variable(self, index: int, encoded: Any) -> Any:
        """Decode one variable: a scalar, or a vector with an entry for each point of a batch."""
        if not self.is_integer.flat[index]:
            return encoded if _is_traced(encoded) or np.ndim(encoded) else float(encoded)
        encoded = _strip_tracing(encoded)
        choice = self.choices.get(index)
        if not np.ndim(encoded):
            return choice.values[int(encoded)] if choice else int(encoded)
        if choice is None:
            return encoded.astype(int)
        values = [choice.values[position] for position in encoded.astype(int)]
        has_native_dtype = choice.ordered or all(isinstance(value, bool) for value in choice.values)
        return np.array(values) if has_native_dtype else np.fromiter(values, object)

    def _decode_traced_array(self, x: Any) -> Any:
        """Replace the integer variables by constants, so that their derivatives are 0."""
        import autograd.numpy as anp

        constants = self.to_numeric_values(_strip_tracing(x)).reshape(x.shape)
        return anp.where(self.is_integer, constants, x)

    def _list_named_values(
        self, argument: str, mapping: Any, is_optional: Mask | None = None
    ) -> list[Any]:
        """Return the values in the order of `names`, with None for a missing optional one."""
        assert self.names is not None
        if not isinstance(mapping, Mapping):
            raise TypeError(f"{argument} must be a dict because bounds is, not {mapping!r:.80}")
        known_names = set(self.names)
        for name in mapping:
            if name not in known_names:
                raise ValueError(
                    f"{argument} has the unknown key {name!r}; bounds has {list(self.names)}"
                )
        for index, name in enumerate(self.names):
            if name not in mapping and (is_optional is None or not is_optional[index]):
                raise ValueError(f"{argument} has no value for {name!r}")
        return [mapping.get(name) for name in self.names]

    def _list_positional_values(self, argument: str, point: Any) -> list[Any]:
        # A value of a Choice may be a sequence, which np.array would unpack.
        is_flat = self.is_integer.ndim == 1 and np.iterable(point) and not isinstance(point, str)
        values = list(point if is_flat else np.array(point, dtype=object).flat)
        if len(values) != self.is_integer.size:
            raise ValueError(
                f"bounds has {self.is_integer.size} variables, but {argument} has {len(values)}"
            )
        return values


@dataclass(frozen=True)
class EncodedFunction:
    """Adapts a user's function to encoded points. Unlike a closure, it can be pickled."""

    function: Callable[..., Any]
    variables: VariableEncoding
    #: What `function` returns; "both" is the pair of ``jac=True``.
    returns: Literal["value", "derivatives", "both"]

    def __call__(self, x: Array, *args: Any) -> Any:
        variables = self.variables
        returned = self.function(variables.to_user(x), *args)
        if self.returns == "derivatives":
            return variables.expand_derivatives(returned)
        # The caller reports a malformed pair.
        if self.returns == "value" or not isinstance(returned, tuple | list) or len(returned) != 2:
            return returned
        value, gradient = returned
        if x.ndim == variables.is_integer.ndim:
            return value, variables.expand_derivatives(gradient)
        # A batch has one column per point, whereas expand_derivatives takes one row per point.
        if not isinstance(gradient, Mapping):
            gradient = np.reshape(gradient, (-1, x.shape[-1])).T
        return value, np.transpose(variables.expand_derivatives(gradient))


def wrap_user_function(fun: Any, jac: Any, variables: VariableEncoding | None) -> tuple[Any, Any]:
    """Adapt `fun` and `jac` to encoded points. A `jac` that is not callable is passed through."""
    if variables is None:
        return fun, jac
    encoded_fun = EncodedFunction(fun, variables, "both" if jac is True else "value")
    encoded_jac = EncodedFunction(jac, variables, "derivatives") if callable(jac) else jac
    return encoded_fun, encoded_jac


def _is_traced(x: Any) -> bool:
    """Whether `x` is one of autograd's boxes rather than a NumPy array or scalar."""
    return not isinstance(x, np.ndarray | np.generic)


def _strip_tracing(x: Any) -> Any:
    if not _is_traced(x):
        return x
    # A local import, so that runs and worker processes without autograd do not load it.
    from autograd.tracer import getval

    return getval(x)
