"""Ignore SciPy's warnings while SciPy's own code runs, and at no other time.

`warnings.catch_warnings` cannot be held across an evaluation: the user's code runs there, and any
filter that it sets would be discarded. Entering it again after each evaluation would reset the
record of warnings already shown, so that the objective's warnings would repeat.
"""

import re
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

#: SciPy attributes some warnings to its caller.
_MODULES = re.compile(r"scipy\.(optimize|_lib)|dyntunnel\.(local|fitting)")
#: An entry of `warnings.filters`.
_FILTER = ("ignore", None, Warning, _MODULES, 0)


@contextmanager
def ignore_scipy_warnings() -> Iterator[None]:
    """Ignore SciPy's warnings in this block. Wrap each callback for SciPy in `wrap_callback`."""
    _add_filter()
    try:
        yield
    finally:
        _remove_filter()


def wrap_callback(callback: Callable[..., Any]) -> Callable[..., Any]:
    """Return `callback`, with the filter of `ignore_scipy_warnings` removed during each call."""

    def call_without_filter(*arguments: Any) -> Any:
        _remove_filter()
        try:
            return callback(*arguments)
        finally:
            _add_filter()

    return call_without_filter


def _add_filter() -> None:
    warnings.filters.insert(0, _FILTER)  # type: ignore[attr-defined]


def _remove_filter() -> None:
    with suppress(ValueError):  # Another thread may have replaced the list.
        warnings.filters.remove(_FILTER)  # type: ignore[attr-defined]
