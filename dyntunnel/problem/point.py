"""The result of one call of the user's functions, and the evaluated point that components see."""

from math import inf, isnan, nan
from typing import Final, Literal, NamedTuple

import numpy as np

from .arrays import EMPTY, Array

#: The rank of a point whose objective value is NaN or +inf.
WORST_RANK = (inf, inf)


class EvictableArray:
    """A large array that the log may drop (set to None) while its evaluation is still in use."""

    __slots__ = ("array",)

    def __init__(self, array: Array | None) -> None:
        self.array = array


class Failure(NamedTuple):
    """Why a call of the user's functions returned nothing."""

    status: Literal["failed", "timeout"]
    message: str


class Evaluation(NamedTuple):
    """The outputs of one call, flattened and in the user's coordinates."""

    #: The objective value, or None if only derivatives were requested.
    value: float | None
    #: The sort key (violation if above the tolerance, else 0; value). Lower is better.
    rank: tuple[float, float]
    maxcv: float = 0.0
    #: Inequality constraints, feasible where g <= 0.
    g: Array = EMPTY
    #: Equality constraints, feasible where h == 0.
    h: Array = EMPTY
    gradient: Array | None = None
    #: The Jacobian of g and h.
    jacobian: Array | None = None
    #: Present only if the objective is a function of residuals.
    residuals: EvictableArray | None = None
    residual_jacobian: EvictableArray | None = None
    #: The seconds that the call took, or NaN if that is unknown.
    duration: float = nan
    failure: Failure | None = None


def compute_max_violation(g: Array, h: Array) -> float:
    """Return `maxcv`, which is infinite if a constraint value is NaN."""
    violation = float(np.concatenate([g, abs(h)]).max(initial=0.0))
    return inf if isnan(violation) else violation


def build_unconstrained_evaluation(
    value: float, duration: float = nan, gradient: Array | None = None
) -> Evaluation:
    """Build an `Evaluation` without calling its constructor, which is slow on this hot path."""
    rank = (0.0, value) if value < inf else WORST_RANK
    fields = (value, rank, 0.0, EMPTY, EMPTY, gradient, None, None, None, duration, None)
    return tuple.__new__(Evaluation, fields)


class Point:
    """An evaluated point. It is immutable: do not modify its arrays.

    ``a < b`` means that `a` is better: feasible first, then by violation, then by value.

    Attributes
    ----------
    x : ndarray
        The point in the user's coordinates and shape.
    unit : ndarray of shape (n_free,)
        The same point in unit coordinates; see `Space`.
    fun : float
        The objective's value, with NaN given as ``inf``.
    rank : tuple of float
        The sort key that defines ``<``.
    """

    __slots__ = ("evaluation", "fun", "rank", "unit", "x")

    def __init__(self, x: Array, unit: Array, evaluation: Evaluation) -> None:
        self.x: Final = x
        self.unit: Final = unit
        self.evaluation: Final = evaluation
        self.rank: Final = evaluation.rank
        self.fun: Final = evaluation.rank[1]

    def __lt__(self, other: Point) -> bool:
        return self.rank < other.rank

    def __repr__(self) -> str:
        return f"Point(fun={self.fun}, x={self.x})"

    def distance(self, other: Point) -> float:
        """Return the distance to another point, in unit coordinates."""
        offset = self.unit - other.unit
        return float(offset.dot(offset)) ** 0.5

    @property
    def g(self) -> Array:
        """The inequalities' values, as ``g <= 0``."""
        return self.evaluation.g

    @property
    def h(self) -> Array:
        """The equalities' values, as ``h == 0``."""
        return self.evaluation.h

    @property
    def maxcv(self) -> float:
        """The largest constraint violation."""
        return self.evaluation.maxcv

    @property
    def feasible(self) -> bool:
        """Whether the value is below ``inf`` and the constraints hold within ``constraint_tol``."""
        return self.rank[0] == 0

    @property
    def outputs(self) -> Array:
        """``fun``, ``g`` and ``h`` in one array."""
        return np.concatenate([[self.fun], self.g, self.h])

    @property
    def excess(self) -> Array:
        """``g+`` followed by ``h``: the signed violation of each constraint."""
        return np.concatenate([np.maximum(self.g, 0), self.h])
