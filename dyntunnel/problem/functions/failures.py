"""The `catch` argument: the exceptions of the user's functions that become failed evaluations."""

from collections.abc import Callable
from dataclasses import dataclass
from traceback import format_exception_only
from typing import Any

#: An error message is truncated to this length, since a checkpoint stores one for each failure.
MAX_MESSAGE_LENGTH = 500

type ExceptionTypes = tuple[type[Exception], ...]


class CaughtError(Exception):
    """Replaces an exception that `catch` names, to distinguish it from a validation error."""


@dataclass(frozen=True)
class CatchingFunction:
    """Wraps `function`, and raises `CaughtError` for any exception of a type in `catch`."""

    function: Callable[..., Any]
    catch: ExceptionTypes

    def __call__(self, *args: Any) -> Any:
        try:
            return self.function(*args)
        except self.catch as error:
            message = "".join(format_exception_only(error)).strip()
            raise CaughtError(message[:MAX_MESSAGE_LENGTH]) from error


def read_catch(catch: Any) -> ExceptionTypes:
    """Validate `catch`: None, an exception type, or a collection of them."""
    if catch is None:
        return ()
    types = tuple(catch) if isinstance(catch, tuple | list | set) else (catch,)
    if not all(
        isinstance(error_type, type) and issubclass(error_type, Exception) for error_type in types
    ):
        raise TypeError(
            f"catch must be a subclass of Exception or a tuple of them, not {catch!r:.80}"
        )
    return types
