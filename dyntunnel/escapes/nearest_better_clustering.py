"""Nearest-better clustering of a low-discrepancy sample (escape "survey").

Source: M. Preuss, "Niching the CMA-ES via Nearest-Better Clustering", 2010. A point that is far
from every better point probably lies in a basin of its own. Here the sample grows with each call,
and the unused point with the largest nearest-better distance starts the next descent. The sample is
a Kronecker sequence of the generalized golden ratio (the R_d sequence), which is evenly distributed
at any length.
"""

from dataclasses import dataclass
from itertools import islice

import numpy as np

from dyntunnel.problem.arrays import Array
from dyntunnel.problem.minima import Minima
from dyntunnel.problem.point import Point
from dyntunnel.problem.problem import Problem
from dyntunnel.registry import register_escape

from .random_restart import sample_restart

#: Replaces the nearest-better distance of a point that must not start a descent.
EXCLUDED = -1


@dataclass(frozen=True)
class NearestBetterOptions:
    #: The number of points that each call adds per variable.
    points_per_variable: int = 4
    #: Variables beyond this number do not increase that count.
    max_counted_variables: int = 10
    #: The sample is discarded beyond this many points, or this many coordinates in total, because
    #: the cost of adding a point grows with both.
    max_points: int = 4000
    max_coordinates: int = 100_000
    #: The number of fixed-point iterations that compute the generalized golden ratio.
    golden_ratio_iterations: int = 30
    #: The probability of a random restart if a variable is unbounded, because the sample then
    #: covers only the surroundings of the known minima.
    restart_probability: float = 0.15
    #: The best minima are concentrated if their extent is at most this, in unit coordinates.
    max_concentrated_extent: float = 0.1
    #: The number of best minima over which that extent is measured.
    extent_minima_count: int = 20
    #: The probability of starting among concentrated minima, which a global sample would miss.
    local_start_probability: float = 0.5
    #: With one known minimum, the scale of such a start is log-uniform over this many decades.
    local_scale_decades: float = 2.0


OPTIONS = NearestBetterOptions()


class KroneckerSequence:
    """Points u_k = (u_0 + k alpha) mod 1, with alpha_i = phi^-i and phi^(n + 1) = phi + 1."""

    def __init__(self) -> None:
        self._last_point: Array | None = None

    def draw_points(self, problem: Problem, count: int) -> Array:
        """Return the next `count` points, as rows of unit coordinates."""
        space = problem.space
        if space.bounded:
            lower, upper = space.lower, space.upper
        else:
            lower, upper = space.hull([minimum.unit for minimum in problem.minima])
        phi = 2.0
        for _ in range(OPTIONS.golden_ratio_iterations):
            phi = (1 + phi) ** (1 / (space.size + 1))
        alpha = phi ** -np.arange(1.0, space.size + 1)
        start = problem.rng.random(space.size) if self._last_point is None else self._last_point
        fractions = (start + np.outer(range(1, count + 1), alpha)) % 1
        self._last_point = fractions[-1]
        return lower + (upper - lower) * fractions


class NearestBetterSample:
    """Sampled points and known minima, each with its distance to the nearest better point."""

    def __init__(self) -> None:
        self.clear_points()

    def clear_points(self) -> None:
        self._points: list[Point] = []
        self._minima: set[Point] = set()
        self._units = np.empty((0, 0))
        #: Each `Point.rank` pair as a complex number, which NumPy orders lexicographically.
        self._ranks = np.empty(0, complex)
        #: The squared nearest-better distance of each point, or `EXCLUDED`.
        self._squared_distances = np.empty(0)

    @property
    def sampled_count(self) -> int:
        return len(self._points) - len(self._minima)

    def add_minima(self, minima: Minima) -> None:
        """Add the new minima, which count as better points but never start a descent."""
        for minimum in minima:
            if minimum not in self._minima:
                self._minima.add(minimum)
                self.add_points([minimum], are_excluded=True)

    def add_points(self, points: list[Point], *, are_excluded: bool = False) -> None:
        old_count = len(self._points)
        new_units = np.array([point.unit for point in points])
        old_units = self._units.reshape(old_count, new_units.shape[1])
        self._points += points
        self._units = np.concatenate([old_units, new_units])
        self._ranks = np.append(self._ranks, [complex(*point.rank) for point in points])

        # These broadcast to one row for every point and one column for each new point.
        pairwise = np.sum((self._units[:, None] - new_units) ** 2, axis=2)
        ranks, new_ranks = self._ranks[:, None], self._ranks[old_count:]

        is_new_better = new_ranks < ranks[:old_count]
        old_to_new = np.where(is_new_better, pairwise[:old_count], np.inf).min(axis=1)
        old_distances = np.minimum(self._squared_distances, old_to_new)
        # A tie counts as better, except for the point itself, whose distance is zero.
        new_distances = np.where((ranks <= new_ranks) & (pairwise > 0), pairwise, np.inf).min(0)
        new_distances[are_excluded | (new_ranks.imag == np.inf)] = EXCLUDED
        self._squared_distances = np.append(old_distances, new_distances)

    def pop_start(self) -> Point | None:
        """Return the unused point with the largest nearest-better distance, and exclude it."""
        index = self._squared_distances.argmax()
        squared_distance = self._squared_distances[index]
        self._squared_distances[index] = EXCLUDED
        return self._points[index] if squared_distance > 0 else None


@register_escape("survey")
def select_nearest_better_start(problem: Problem, minima: Minima) -> Array | None:
    """Extend the sample, and return the point that is farthest from any better one."""
    space, rng = problem.space, problem.rng
    if not space.bounded and rng.random() < OPTIONS.restart_probability:
        return sample_restart(problem, minima)
    is_local = bool(minima) and rng.random() < OPTIONS.local_start_probability
    if is_local and (start := _sample_among_minima(problem, minima)):
        return start.x
    sample = problem.state_of(NearestBetterSample)
    if sample.sampled_count > min(OPTIONS.max_points, OPTIONS.max_coordinates // space.size):
        sample.clear_points()
    count = OPTIONS.points_per_variable * min(space.size, OPTIONS.max_counted_variables)
    units = problem.state_of(KroneckerSequence).draw_points(problem, count)
    sample.add_points(problem.probe_many(units))
    sample.add_minima(minima)
    start = sample.pop_start()
    return start.x if start else None


def _sample_among_minima(problem: Problem, minima: Minima) -> Point | None:
    """Evaluate a random point near the best minima, or return None if they are not concentrated."""
    space, rng = problem.space, problem.rng
    units = np.array([minimum.unit for minimum in islice(minima, OPTIONS.extent_minima_count)])
    extent = np.ptp(units, axis=0).max()
    if extent > OPTIONS.max_concentrated_extent:
        return None
    if len(minima) == 1:
        max_extent = OPTIONS.max_concentrated_extent * space.finest(units[0])
        extent = max_extent * 10 ** -rng.uniform(0, OPTIONS.local_scale_decades)
    return problem.probe(units.mean(axis=0) + extent * rng.standard_normal(space.size))
