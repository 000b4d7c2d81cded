"""The real, integer and choice variable types, which are entries of `bounds`."""

from collections.abc import Iterable, Mapping
from dataclasses import KW_ONLY, dataclass
from math import inf, isnan
from numbers import Real as RealNumber
from typing import Any

import numpy as np

from dyntunnel.problem.tolerances import TEXT_ROUNDING
from dyntunnel.problem.validation import read_flag, read_real

from .bounds import MIN_INFINITE_BOUND

#: Above this magnitude, float64 cannot represent every integer.
MAX_EXACT_INTEGER = 2**53
_SEQUENCE_TYPES = list, tuple, np.ndarray


@dataclass(frozen=True)
class Real:
    """A real variable, as an entry of `bounds`. Without `log` it equals ``(lower, upper)``.

    Parameters
    ----------
    lower, upper : number or None
        The inclusive bounds. None means no bound, in which case the run requires `x0`.
    log : bool, default False
        Search on a logarithmic scale, so that all decades are sampled equally. It requires
        finite positive bounds. The user's functions still receive the value itself.

    Examples
    --------
    >>> import dyntunnel, math
    >>> bounds = {"rate": dyntunnel.Real(1e-6, 1, log=True)}
    >>> result = dyntunnel.minimize(lambda x: math.log(x["rate"] / 2e-4) ** 2, bounds=bounds, rng=0)
    >>> round(result.x["rate"], 7)
    0.0002
    """

    lower: float | None
    upper: float | None
    _: KW_ONLY
    log: bool = False

    def __post_init__(self) -> None:
        lower, upper = self.ends
        if lower > upper or lower == inf or upper == -inf:
            raise ValueError(
                f"Real: no number lies between lower={self.lower} and upper={self.upper}"
            )
        _check_log_scale(self)

    @property
    def ends(self) -> tuple[float, float]:
        """The smallest and the largest allowed value; infinite where there is no bound."""
        return _read_variable_bounds(self)


@dataclass(frozen=True)
class Integer:
    """An integer variable, as an entry of `bounds`.

    Parameters
    ----------
    lower, upper : number or None
        The inclusive bounds. None means no bound, in which case the run requires `x0`.
    log : bool, default False
        Search on a logarithmic scale. It requires finite positive bounds.

    Examples
    --------
    >>> import dyntunnel
    >>> bounds = {"teeth": dyntunnel.Integer(12, 60), "width": (1, 5)}
    >>> def cost(x):
    ...     return (x["teeth"] - 20.3) ** 2 + x["width"]
    >>> dyntunnel.minimize(cost, bounds=bounds, rng=0).x
    {'teeth': 20, 'width': 1.0}
    """

    lower: float | None
    upper: float | None
    _: KW_ONLY
    log: bool = False

    def __post_init__(self) -> None:
        lower, upper = self.ends
        for name, bound in ("lower", self.lower), ("upper", self.upper):
            if bound is not None and MAX_EXACT_INTEGER < abs(bound) < inf:
                raise ValueError(
                    f"Integer: {name}={bound} must be within 2**53 of 0; use None for no bound"
                )
        if lower > upper or lower == inf or upper == -inf:
            raise ValueError(
                f"Integer: no integer lies between lower={self.lower} and upper={self.upper}"
            )
        _check_log_scale(self)

    @property
    def ends(self) -> tuple[float, float]:
        """The smallest and the largest allowed integer; infinite where there is no bound."""
        lower, upper = _read_variable_bounds(self)
        return float(np.ceil(lower)), float(np.floor(upper))


class Choice:
    """A variable that takes one of the given values, as an entry of `bounds`.

    Parameters
    ----------
    values : iterable
        If all are numbers, the variable is ordinal: each value is a neighbor of the next larger
        one. Otherwise, as for strings or functions, it is categorical: all values are neighbors.

    Attributes
    ----------
    values : tuple
        The distinct values; numbers in ascending order.
    ordered : bool
        Whether all values are numbers.

    Examples
    --------
    >>> import dyntunnel
    >>> price = {"steel": 3, "oak": 2, "glass": 7}
    >>> bounds = {"material": dyntunnel.Choice(price), "gauge": dyntunnel.Choice([2.4, 1.6, 1.8])}
    >>> dyntunnel.minimize(lambda x: price[x["material"]] * x["gauge"], bounds=bounds).x
    {'material': 'oak', 'gauge': 1.6}
    """

    def __init__(self, values: Iterable[Any]) -> None:
        if isinstance(values, str | bytes) or not np.iterable(values):
            raise TypeError(f"Choice: values must be a list of values, not {values!r:.80}")
        if isinstance(values, set | frozenset):
            # The iteration order of a set differs between processes, and a seeded run must not.
            values = sorted(values, key=repr)
        items = [_to_builtin(value) for value in values]
        if not items:
            raise ValueError(f"Choice: values={values!r:.80} is empty; pass at least one value")
        self.ordered = all(map(_is_number, items))
        if self.ordered:
            if any(map(isnan, items)):
                raise ValueError(f"Choice: values={items!r:.80} contains NaN; remove it")
            self.values = tuple(sorted(set(items)))
        else:
            self.values = tuple({_get_key(item): item for item in items}.values())
        self._positions = {_get_key(item): index for index, item in enumerate(self.values)}

    def __repr__(self) -> str:
        return f"Choice({list(self.values)!r})"

    def position(self, value: Any) -> int | None:
        """Return the index of `value` in `values`, or None if it is absent.

        Without an exact match, return the first entry that equals `value` up to a round trip
        through text, which rounds numbers and turns tuples into lists.
        """
        index = self._positions.get(_get_key(_to_builtin(value)))
        if index is not None:
            return index
        return next((i for i, item in enumerate(self.values) if _is_equivalent(value, item)), None)

    def described(self) -> list[Any]:
        """Return a JSON description of `values`, by which a checkpoint detects a change."""
        return [_describe_value(value) for value in self.values]


def has_variable_types(bounds: Any) -> bool:
    """Whether `bounds` has named variables, a `Real`, an `Integer` or a `Choice`."""
    if isinstance(bounds, Mapping | Real | Integer | Choice):
        return True
    is_object_array = getattr(bounds, "dtype", None) == np.dtype(object)
    is_sequence = isinstance(bounds, list | tuple) or is_object_array
    return is_sequence and any(isinstance(entry, Real | Integer | Choice) for entry in bounds)


def _read_variable_bounds(variable: Real | Integer) -> tuple[float, float]:
    name = type(variable).__name__
    lower = -inf if variable.lower is None else read_real(f"{name}: lower", variable.lower)
    upper = inf if variable.upper is None else read_real(f"{name}: upper", variable.upper)
    return lower, upper


def _check_log_scale(variable: Real | Integer) -> None:
    name, (lower, upper) = type(variable).__name__, variable.ends
    if read_flag(f"{name}: log", variable.log) and not (
        lower > 1 / MIN_INFINITE_BOUND and upper < MIN_INFINITE_BOUND
    ):
        raise ValueError(
            f"{name}: log=True requires positive bounds between {1 / MIN_INFINITE_BOUND:g} and "
            f"{MIN_INFINITE_BOUND:g}, not lower={variable.lower} and upper={variable.upper}"
        )


def _is_number(value: Any) -> bool:
    return isinstance(value, RealNumber) and not isinstance(value, bool)


def _to_builtin(value: Any) -> Any:
    return value.item() if isinstance(value, np.number | np.str_ | np.bool_) else value


def _get_key(value: Any) -> tuple[Any, Any]:
    """Return a dict key that distinguishes 1, 1.0 and True. Unhashable values use identity."""
    try:
        hash(value)
    except TypeError:
        return None, id(value)
    return type(value), value


def _is_equivalent(value: Any, original: Any) -> bool:
    """Whether `value` could be `original` after a round trip through JSON or a spreadsheet."""
    if _is_number(value) and _is_number(original):
        if value == original:
            return True
        return bool(abs(value - original) <= TEXT_ROUNDING * abs(original) < inf)
    if isinstance(value, Mapping) and isinstance(original, Mapping):
        has_same_keys = value.keys() == original.keys()
        return has_same_keys and all(_is_equivalent(value[key], original[key]) for key in value)
    if isinstance(value, _SEQUENCE_TYPES) and isinstance(original, _SEQUENCE_TYPES):
        has_same_length = len(value) == len(original)
        return has_same_length and all(map(_is_equivalent, value, original, strict=True))
    if isinstance(value, _SEQUENCE_TYPES) or isinstance(original, _SEQUENCE_TYPES):
        return False
    return (value == original) is True


def _describe_value(value: Any) -> Any:
    """Describe other objects by name, because their repr may contain a memory address."""
    if isinstance(value, str | int | float | None):
        return repr(value)
    if isinstance(value, list | tuple):
        return [_describe_value(item) for item in value]
    return str(getattr(value, "__name__", getattr(value, "name", type(value).__name__)))
