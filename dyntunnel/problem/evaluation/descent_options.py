"""The options that the search's goal passes to a descent."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

from dyntunnel.problem.point import Point


class AcceptanceTarget(NamedTuple):
    """The value that a descent must reach to be useful, if not that of the best minimum."""

    threshold: float
    #: The typical difference between minima, which sets the accuracy that the descent needs.
    scale: float


@dataclass(frozen=True)
class DescentOptions:
    """The defaults suit a search for the global minimum."""

    #: A subclass of `dyntunnel.local.early_stopping.EarlyStopping`, or None for that class.
    early_stopping: Callable[..., Any] | None = None
    #: Whether to avoid long or compound steps, which may cross into another basin.
    stays_in_basin: bool = False
    #: Whether effort depends on the comparison with the best minimum: a descent that is ahead is
    #: refined, and one that is far behind is cut short.
    competes_with_best: bool = True
    #: A point near the start, to which the descent is expected to return. The first step is no
    #: longer than the distance to it, and integer variables stay fixed.
    anchor: Point | None = None
    target: AcceptanceTarget | None = None


DEFAULT_DESCENT_OPTIONS = DescentOptions()
