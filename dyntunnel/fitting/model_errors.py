"""Conversion of a model's numerical failures to NaN.

A global search evaluates a model far from the start, where a local solver never would.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass, field
from traceback import walk_tb
from typing import Any, Self

import numpy as np

from dyntunnel.problem.arrays import Array

#: The messages with which the `math` module rejects an argument outside a function's domain.
DOMAIN_ERROR_PATTERN = re.compile(
    r"math domain error|expected (a (nonnegative|positive|finite) input|a noninteger or positive"
    r"|a number (in range from|between) -1|argument value)"
)


class DivisionFailure(float):
    """A NaN that keeps its `ZeroDivisionError`, which is raised if it occurs at the best fit."""

    error: ZeroDivisionError

    @classmethod
    def from_error(cls, error: ZeroDivisionError) -> Self:
        failure = cls("nan")
        failure.error = error
        return failure


def get_suppressed_warnings() -> dict[str, Any]:
    """Return the arguments of `np.errstate` that turn the caller's warnings off."""
    return {kind: "ignore" for kind, action in np.geterr().items() if action == "warn"}


@dataclass(frozen=True)
class GuardedFunction:
    """Calls `function` without floating-point warnings, and returns NaN if it fails numerically."""

    function: Callable[..., Any]
    #: At this point a library's error or a division by zero indicates a bug, and is not converted.
    start: Array | None
    suppressed_warnings: dict[str, Any] = field(default_factory=get_suppressed_warnings)

    def __call__(self, x: Array, *args: Any) -> Any:
        original = x.copy() if type(x) is np.ndarray else None  # The function may modify x.
        try:
            with np.errstate(**self.suppressed_warnings):
                return self.function(x, *args)
        except (OverflowError, ZeroDivisionError, ValueError) as error:
            if isinstance(error, OverflowError) or DOMAIN_ERROR_PATTERN.match(str(error)):
                return np.nan
            if original is None or x.ndim != 1 or np.array_equal(original, self.start):  # type: ignore[arg-type]
                raise
            if isinstance(error, ZeroDivisionError):
                return DivisionFailure.from_error(error)
            if self.start is not None and _is_library_error(error):
                return np.nan
            raise


def _is_library_error(error: Exception) -> bool:
    """Return whether NumPy or SciPy raised `error`.

    Examples are a value outside an interpolation range, and the shape mismatch after an ODE solver
    has returned too few points.
    """
    *_, (frame, _) = walk_tb(error.__traceback__)
    package = frame.f_globals.get("__name__", "").partition(".")[0]
    return package in ("numpy", "scipy") or "broadcast" in str(error)
