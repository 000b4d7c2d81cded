"""The evaluations that a model is built from, and their nearest-neighbor structure.

Notation: there are N evaluated and P pending points of d variables, with m constraint values each.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.spatial.distance import cdist

from dyntunnel.problem.arrays import Array, Indices, Mask
from dyntunnel.problem.space.mixed_integer import MixedIntegerSpace
from dyntunnel.problem.space.space import Space


@dataclass(frozen=True)
class ObservationOptions:
    #: Only this many points are used, the best and the latest, which bounds each step's time.
    max_count: int = 400
    #: The distance between two categories, where the width of the box is 1.
    category_distance: float = 0.5
    #: Along an unbounded axis, the box surrounds this many of the best points.
    hull_count: int = 5


OPTIONS = ObservationOptions()


@dataclass(frozen=True, eq=False)
class Observations:
    space: Space
    #: The unit coordinates of the evaluated points, in the order of evaluation; (N, d).
    units: Array
    #: The objective's values; not finite where an evaluation failed; (N,).
    values: Array
    #: The constraints' values, feasible where at most 0; (N, m).
    constraints: Array
    #: The largest violation, or 0 if it is within the tolerance; (N,).
    violations: Array
    #: The unit coordinates of the points under evaluation; (P, d).
    pending: Array
    #: The number of evaluations that are not among the N.
    dropped_count: int = 0

    def __len__(self) -> int:
        return len(self.values)

    @property
    def step_index(self) -> int:
        """The number of points that precede the next proposal."""
        return self.dropped_count + len(self) + len(self.pending)

    @cached_property
    def is_finite(self) -> Mask:
        return np.isfinite(self.values) & np.isfinite(self.constraints).all(axis=1)

    @cached_property
    def order(self) -> Indices:
        """The indices from best to worst. Among equal points the earlier one is better."""
        return np.lexsort((self.values, self.violations, ~self.is_finite))

    @cached_property
    def ranks(self) -> Indices:
        """Each point's index in `order`."""
        return np.argsort(self.order)

    @cached_property
    def box(self) -> tuple[Array, Array]:
        """The finite lower and upper corner of the region to search."""
        if self.space.bounded:
            return self.space.lower, self.space.upper
        return self.space.hull(list(self.units[self.order[: OPTIONS.hull_count]]))

    @cached_property
    def is_real(self) -> Mask:
        """Which variables are neither integers nor choices."""
        return ~np.isin(np.arange(self.space.size), self.space.whole)

    @cached_property
    def category_counts(self) -> Indices:
        """The number of categories of each variable; 0 unless it is an unordered choice."""
        space = self.space
        if not isinstance(space, MixedIntegerSpace):
            return np.zeros(space.size, np.intp)
        counts = np.where(space.is_categorical, space.x_upper.ravel() + 1, 0)
        return counts[space.free_indices].astype(np.intp)

    @cached_property
    def distances(self) -> Array:
        """The distances between the evaluated points, where the box has width 1; (N, N)."""
        lower, upper = self.box
        is_ordered = self.category_counts == 0
        ordered = (self.units / (upper - lower))[:, is_ordered]
        squares = cdist(ordered, ordered, "sqeuclidean")
        for column in self.units[:, ~is_ordered].T:
            squares += OPTIONS.category_distance**2 * (column[:, None] != column)
        return np.sqrt(squares)

    @cached_property
    def nearest_better_distances(self) -> Array:
        """Each point's distance to the nearest better one; infinite for the best."""
        return np.where(self.ranks < self.ranks[:, None], self.distances, np.inf).min(axis=1)

    @cached_property
    def outputs(self) -> Array:
        """The value and the constraints of each point that did not fail; (*, 1 + m)."""
        return np.column_stack([self.values, self.constraints])[self.is_finite]

    @cached_property
    def noise_deviations(self) -> Array:
        """Each output's standard deviation at one point, or 0 without replicates; (1 + m,)."""
        is_replicate = self.distances[np.ix_(self.is_finite, self.is_finite)] == 0
        first, second = np.nonzero(np.triu(is_replicate, 1))
        differences = self.outputs[first] - self.outputs[second]
        return np.linalg.norm(differences, axis=0) / max(2 * len(first), 1) ** 0.5

    def contains(self, unit: Array) -> bool:
        """Return whether a point has been evaluated or is pending."""
        return any((rows == unit).all(axis=1).any() for rows in (self.units, self.pending))


def select_retained(order: Indices) -> Indices:
    """Return the sorted indices of the best and the latest points, given their order by rank."""
    priorities = np.minimum(np.argsort(order), np.arange(len(order))[::-1])
    return np.sort(np.argsort(priorities, kind="stable")[: OPTIONS.max_count])
