"""The known local minima, as local optimizers and escapes see them."""

from collections import deque
from collections.abc import Callable, Iterator
from copy import copy
from dataclasses import dataclass
from math import inf
from statistics import median_low
from typing import Self

import numpy as np

from .arrays import MAX_STORED_FLOATS, Array
from .point import Point


@dataclass(frozen=True)
class MinimaOptions:
    #: The default number of minima stored. Only the best are kept, so long runs do not slow down.
    max_count: int = 100
    #: The number of minima stored however many variables there are.
    min_capacity: int = 4
    #: The number of recent start values from which `Minima.spread` is estimated.
    start_value_count: int = 31
    #: The mean rank of the minimum whose distance from the best one `Minima.spacing` returns.
    spacing_mean_rank: float = 2
    #: Values are equal within this fraction of |f|, plus `spread_tolerance` times the spread.
    relative_tolerance: float = 1e-8
    spread_tolerance: float = 1e-12
    #: Constraint violations are equal within this fraction.
    violation_tolerance: float = 1e-3
    #: The factor on the value tolerance that leaves only rounding error.
    rounding_slack: float = 1e-4
    #: The factor on the value tolerance for two descents to one minimum, which may, for example,
    #: use different amounts of the constraint tolerance.
    duplicate_slack: float = 100
    #: Points within this distance in unit coordinates are the same minimum.
    duplicate_distance: float = 1e-6
    #: The same for points of equal value: a flat minimum's position is known less accurately.
    flat_duplicate_distance: float = 3e-3


OPTIONS = MinimaOptions()


class Minima:
    """The end points of descents, as a read-only sequence of `Point`, best first.

    It includes descents that stalled or were stopped early, because their end points identify a
    basin well enough to tunnel from. `converged` excludes them.

    Attributes
    ----------
    all_wanted : bool
        Whether `find_minima` started the run. If so, only verified minima are stored.
    """

    def __init__(
        self,
        size: int,
        locate: Callable[[Point], Array],
        all_wanted: bool = False,
        max_count: int = OPTIONS.max_count,
    ) -> None:
        """`locate` maps a point to the `size` coordinates in which minima are compared."""
        self._locate, self.all_wanted = locate, all_wanted
        #: The smallest meaningful difference between values, or None if it is unknown.
        self.resolution: float | None = None
        #: The difference between single values that noise can explain.
        self.noise_tolerance = 0.0
        #: Whether the best point is diverging to infinity instead of approaching a minimum.
        self.has_run_away = False
        #: For each minimum that `find_minima` verified, the increase of f per squared distance.
        self.bends: dict[Point, float] = {}
        memory_capacity = max(MAX_STORED_FLOATS // max(2 * size, 1), OPTIONS.min_capacity)
        self._capacity = min(memory_capacity, max_count)
        self._points: list[Point] = []
        self._unconverged: set[Point] = set()
        self._positions = np.empty((0, size))
        self._start_values: deque[float] = deque(maxlen=OPTIONS.start_value_count)

    def __len__(self) -> int:
        return len(self._points)

    def __getitem__(self, index: int) -> Point:
        return self._points[index]

    def __iter__(self) -> Iterator[Point]:
        return iter(self._points)

    @property
    def best(self) -> Point:
        """The best known minimum."""
        return self._points[0]

    @property
    def converged(self) -> list[Point]:
        """The feasible minima whose descents converged."""
        return [
            point for point in self._points if point.feasible and point not in self._unconverged
        ]

    def has_converged(self, point: Point) -> bool:
        """Return whether `point` is in `converged`."""
        return point.feasible and point not in self._unconverged and point in self._points

    @property
    def is_full(self) -> bool:
        """Whether storing another minimum would evict the worst one."""
        return len(self._points) >= self._capacity

    @property
    def spread(self) -> float:
        """The objective's scale: the median of ``abs(f(start) - f(best))`` over recent descents."""
        best = self.best.fun if self._points else inf
        differences = [abs(value - best) for value in self._start_values if value != best]
        return median_low(differences) if differences and best < inf else 1.0

    def pick(self, rng: np.random.Generator, depth: float) -> Point:
        """Return a random minimum, whose rank is exponentially distributed with mean `depth`."""
        return self._points[int(rng.exponential(depth)) % len(self._points)]

    def nearest(self, point: Point) -> tuple[Point, float]:
        """Return the known minimum nearest to `point`, and its distance in unit coordinates."""
        offsets = self._positions - self._locate(point)
        squared_distances = np.vecdot(offsets, offsets)
        index = squared_distances.argmin()
        return self._points[index], float(squared_distances[index]) ** 0.5

    def neighbours(self, point: Point, count: int) -> Array:
        """Return the unit coordinates of up to `count` other minima that are nearest to `point`."""
        offsets = self._positions - self._locate(point)
        squared_distances = np.vecdot(offsets, offsets)
        indices = np.argsort(squared_distances)[: count + 1]
        return point.unit + offsets[indices[squared_distances[indices] > 0][:count]]

    def spacing(self, rng: np.random.Generator) -> float:
        """Return the unit distance from the best minimum to a random other one of low rank."""
        if len(self._points) < 2:
            return 1.0
        index = 1 + int(rng.exponential(OPTIONS.spacing_mean_rank)) % (len(self._points) - 1)
        return float(np.linalg.norm(self._positions[index] - self._positions[0]))

    def level(self, one: Point, other: Point, slack: float = 1.0) -> bool:
        """Return whether two points have equal values, within `slack` times the tolerance."""
        if one.feasible != other.feasible:
            return False
        if not one.feasible:
            tolerance = OPTIONS.violation_tolerance * one.maxcv
            return one.rank == other.rank or abs(one.maxcv - other.maxcv) < tolerance
        absolute_tolerance = self.resolution
        if absolute_tolerance is None:
            absolute_tolerance = OPTIONS.spread_tolerance * self.spread
        tolerance = OPTIONS.relative_tolerance * abs(one.fun) + absolute_tolerance
        return abs(one.fun - other.fun) <= slack * tolerance + self.noise_tolerance

    def is_no_higher(self, point: Point, other: Point) -> bool:
        """Return whether `point` is better than `other`, or equal to it within rounding error."""
        return point < other or self.level(point, other, OPTIONS.rounding_slack)

    def copy(self) -> Self:
        """Return a snapshot that later descents do not change."""
        snapshot = copy(self)
        snapshot._points, snapshot._unconverged = self._points.copy(), self._unconverged.copy()
        snapshot._start_values = self._start_values.copy()
        return snapshot

    def emptied(self, place: Callable[[Point], Array]) -> Self:
        """Return an empty sequence with these tolerances, in which `place` gives the positions."""
        empty = copy(self)
        empty._locate, empty._points, empty._unconverged, empty.bends = place, [], set(), {}
        empty._positions, empty.has_run_away = self._positions[:0], False
        return empty
