"""Validate `bounds` with named, integer or choice variables, with `integrality` and `x0`."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from dyntunnel.problem.arrays import Array, Mask
from dyntunnel.problem.validation import format_number, read_real_array

from .bounds import format_interval, read_bounds, read_start
from .encoding import VariableEncoding
from .variable_types import Choice, Integer, Real, has_variable_types


class Domain(NamedTuple):
    """The encoded bounds and start, each in the shape of x."""

    lower: Array
    upper: Array
    #: `x0`, clipped to the bounds.
    start: Array | None
    #: None if all variables are real and unnamed.
    variables: VariableEncoding | None


def read_domain(bounds: Any, integrality: Any, x0: Any) -> Domain:
    """Validate the three arguments together, and encode every variable as a float."""
    variables = None
    if has_variable_types(bounds):
        variables, bounds = _read_typed_bounds(bounds, x0)
        x0 = None if x0 is None else variables.from_user("x0", x0)
    elif isinstance(x0, Mapping):
        raise TypeError(f"x0={x0!r:.80} is a dict, so bounds must be a dict with the same keys")
    start = None if x0 is None else read_start(x0)
    lower, upper = read_bounds(bounds, start)
    if variables and start is not None:
        check_integer_values("x0", start, lower, upper, variables)

    if (
        integrality is not None
        and (integrality_mask := _read_integrality(integrality, lower.shape)).any()
    ):
        if variables:
            variables = replace(variables, is_integer=integrality_mask | variables.is_integer)
        else:
            variables = VariableEncoding(names=None, is_integer=integrality_mask, choices={})
        lower, upper = _round_bounds_inward(lower, upper, variables)
        start = None if start is None else np.where(integrality_mask, np.rint(start), start)

    if start is not None:
        start = np.asarray(np.clip(start, lower, upper))
        if variables:
            # Adding 0.0 turns -0.0 into 0.0, so that each integer has one cache key.
            start = np.where(variables.is_integer, start + 0.0, start)
    return Domain(lower, upper, start, variables)


def check_integer_values(
    argument: str, x: Array, lower: Array, upper: Array, variables: VariableEncoding
) -> None:
    """Raise ValueError unless each integer variable of `x` is an integer within its bounds."""
    is_invalid = variables.is_integer & (np.clip(np.rint(x), lower, upper) != x)
    if is_invalid.any():
        index = int(np.argmax(is_invalid))
        raise ValueError(
            f"{variables.format_element(argument, index)}={format_number(x.flat[index])} is not an "
            f"integer from {lower.flat[index]:.0f} to {upper.flat[index]:.0f}"
        )


def _read_typed_bounds(bounds: Any, x0: Any) -> tuple[VariableEncoding, list[tuple[float, float]]]:
    """Return the encoding, and the (lower, upper) pair of each encoded variable."""
    if isinstance(bounds, Real | Integer | Choice):
        raise TypeError(f"bounds must have an entry for each variable, such as [{bounds!r:.80}]")
    names = tuple(bounds) if isinstance(bounds, Mapping) else None
    entries = list(bounds.values() if isinstance(bounds, Mapping) else bounds)
    if not entries:
        raise ValueError("bounds={} is an empty dict; it must have an entry for each variable")

    shape: tuple[int, ...] = (len(entries),)
    if names is None and x0 is not None and not isinstance(x0, Mapping):
        shape = _infer_shape(x0, entries)
        size = int(np.prod(shape))
        if len(entries) == 1:
            entries *= size
        if len(entries) != size:
            raise ValueError(f"bounds has {len(entries)} variables, but x0 has {size}")
    is_integer = np.reshape([isinstance(entry, Integer | Choice) for entry in entries], shape)
    choices = {index: entry for index, entry in enumerate(entries) if isinstance(entry, Choice)}

    pairs = []
    for index, entry in enumerate(entries):
        element = _format_bounds_entry(names, index)
        pair = _read_entry(element, entry)
        if x0 is None and np.isinf(pair).any():
            raise ValueError(
                f"x0=None and {element}={entry!r:.80}: pass x0, or finite bounds for every variable"
            )
        pairs.append(pair)
    log_indices = tuple(
        i for i, entry in enumerate(entries) if isinstance(entry, Real | Integer) and entry.log
    )
    return VariableEncoding(names, is_integer, choices, log_indices), pairs


def _infer_shape(x0: Any, entries: list[Any]) -> tuple[int, ...]:
    has_categories = any(isinstance(entry, Choice) and not entry.ordered for entry in entries)
    if has_categories and isinstance(x0, list | tuple):
        return (len(x0),)  # A category may be a sequence, which np.array would unpack.
    return np.array(x0, dtype=object).shape


def _read_entry(element: str, entry: Any) -> tuple[float, float]:
    """Return the encoded bounds for one entry of `bounds`, which errors call `element`."""
    if isinstance(entry, Choice):
        return 0, len(entry.values) - 1
    if isinstance(entry, Real | Integer):
        return entry.ends
    if isinstance(entry, range):
        raise TypeError(f"{element}={entry!r} is a range; use an Integer for an integer variable")
    try:
        lower, upper = read_bounds([entry], start=np.zeros(()))
    except (TypeError, ValueError) as error:
        raise type(error)(
            f"{element} must be (lower, upper) with lower <= upper, an Integer or a Choice, "
            f"not {entry!r:.80}"
        ) from None
    return float(lower), float(upper)


def _read_integrality(integrality: Any, shape: tuple[int, ...]) -> Mask:
    if isinstance(integrality, Mapping):
        raise TypeError(
            f"integrality={integrality!r:.80} is a dict; make those entries of bounds an Integer "
            "instead"
        )
    flags = read_real_array("integrality", integrality) != 0
    size = int(np.prod(shape))
    try:
        return flags.reshape(shape) if flags.size == size else np.broadcast_to(flags, shape)
    except ValueError:
        raise ValueError(
            f"integrality has {flags.size} entries, but there are {size} variables"
        ) from None


def _round_bounds_inward(
    lower: Array, upper: Array, variables: VariableEncoding
) -> tuple[Array, Array]:
    rounded_lower = np.where(variables.is_integer, np.ceil(lower) + 0.0, lower)
    rounded_upper = np.where(variables.is_integer, np.floor(upper) + 0.0, upper)
    is_empty = rounded_lower > rounded_upper
    if is_empty.any():
        index = int(np.argmax(is_empty))
        element = _format_bounds_entry(variables.names, index)
        interval = format_interval(lower.flat[index], upper.flat[index])
        raise ValueError(f"{element}={interval} contains no integer, which integrality requires")
    return rounded_lower, rounded_upper


def _format_bounds_entry(names: tuple[Any, ...] | None, index: int) -> str:
    return f"bounds[{index}]" if names is None else f"bounds[{names[index]!r}]"
