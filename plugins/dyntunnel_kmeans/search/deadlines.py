"""Time limits. A deadline is a value of `time.monotonic`, or inf."""

from collections.abc import Callable
from time import monotonic

#: Polled between passes. It returns True, or raises, when the caller should stop.
type StopCheck = Callable[[], bool | None]


def is_past(deadline: float) -> bool:
    return monotonic() > deadline


def create_deadline_check(deadline: float) -> StopCheck:
    return lambda: is_past(deadline)


def split_deadline(deadline: float, fraction: float) -> float:
    """Return the time at which `fraction` of the remaining time will have passed."""
    return deadline * fraction + monotonic() * (1 - fraction)
