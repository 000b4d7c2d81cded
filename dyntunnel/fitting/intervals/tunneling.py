"""Tunneling from the ends of the intervals, to other basins that lie below the threshold.

An end is a local minimum of the cost on the half-space beyond it, and its cost is the threshold.
Any lower point that a global search finds there shows that the interval is too narrow. The scan
that decides whether residuals need that search is this project's heuristic.
"""

from dataclasses import dataclass
from math import inf
from typing import NamedTuple

import numpy as np
from scipy.optimize import Bounds

from dyntunnel.api.minimize import minimize
from dyntunnel.fitting.least_squares import least_squares
from dyntunnel.problem.arrays import Array

from .continuation import End, Profiler
from .cost import Sample
from .descent import LocalMinimum


@dataclass(frozen=True)
class EndTunnelingOptions:
    #: The evaluations of one search for each free parameter, and their factor if thorough.
    evaluations_per_parameter: int = 100
    thorough_factor: int = 10
    #: The search stays within this multiple of each parameter's magnitude or scale at the end. Much
    #: further out, cancellation in the user's function can produce spurious optima.
    max_magnitude_ratio: float = 1e4
    #: The difference in cost up to which two minima are equivalent.
    equivalence_tolerance: float = 3e-4
    #: The factor between successive distances along a ray of the scan, and their number.
    ray_growth: float = 2.0
    max_ray_samples: int = 7
    #: A ray ends where tau exceeds this multiple of the quantile.
    max_root_ratio: float = 50.0
    #: A decrease of tau along a ray by this fraction indicates another basin.
    min_root_decrease: float = 0.01
    #: A ray without one is examined if its last tau is below this fraction of a linear model's.
    max_linear_fraction: float = 0.5
    #: The iterations of a descent from a ray, which only has to show where it leads.
    max_descent_iterations: int = 8
    #: Another basin with tau below this multiple of the quantile triggers the search.
    low_root_ratio: float = 3.0


OPTIONS = EndTunnelingOptions()


class _RayPoint(NamedTuple):
    """A sample of a ray. `is_rising` is False if tau has decreased from its maximum so far."""

    is_rising: bool
    root: float
    sample: Sample


def has_low_basin(profiler: Profiler, optimum: LocalMinimum, steps: list[Array]) -> bool:
    """Scan a ray from `optimum` for each step, and descend from the most promising points."""
    descent, max_root = profiler.descent, OPTIONS.low_root_ratio * profiler.quantile
    points = [point for step in steps if (point := _scan_ray(profiler, optimum.x, step))]
    points.sort(key=lambda point: (point.is_rising, point.root))
    free = descent.cost.free_indices
    for point in points[: len(free)]:
        found = descent.minimize_subset(
            point.sample, free, optimum.factor, optimum.cost, OPTIONS.max_descent_iterations
        )
        if profiler.compute_root(found.cost) < max_root:
            found = descent.minimize_subset(
                descent.cost.evaluate_point(found.x), free, found.factor
            )
            if not is_equivalent(found.cost, optimum.cost):
                return True
    return False


def is_equivalent(cost: float, other_cost: float) -> bool:
    """Return whether minima of these costs count as images of each other under a symmetry."""
    return abs(cost - other_cost) <= OPTIONS.equivalence_tolerance


def _scan_ray(profiler: Profiler, origin: Array, step: Array) -> _RayPoint | None:
    """Return the lowest point after a decrease of tau, or else the last unexpectedly low one."""
    cost, max_root = profiler.descent.cost, 0.0
    points: list[_RayPoint] = []
    for exponent in range(1, OPTIONS.max_ray_samples + 1):
        multiple = OPTIONS.ray_growth**exponent
        x = cost.clip_point(origin + multiple * step)
        sample = cost.evaluate_point(x)
        root = profiler.compute_root(sample.cost)
        if root > OPTIONS.max_root_ratio * profiler.quantile:
            break
        is_rising = root > (1 - OPTIONS.min_root_decrease) * max_root
        if not is_rising or root < OPTIONS.max_linear_fraction * multiple * profiler.quantile:
            points.append(_RayPoint(is_rising, root, sample))
        max_root = max(max_root, root)
        if np.any((x != origin) & ((x == cost.lower) | (x == cost.upper))):
            break
    return min(
        points, key=lambda p: (p.is_rising, -p.root if p.is_rising else p.root), default=None
    )


@dataclass(frozen=True)
class EndTunneling:
    profiler: Profiler
    rng: np.random.Generator
    is_thorough: bool

    def find_lower_points(self, end: End, index: int, sign: int, is_fixed: bool) -> list[Array]:
        """Return the minima below the threshold with ``x[index]`` at `end`, or else beyond it."""
        cost, threshold = self.profiler.descent.cost, self.profiler.threshold
        lower, upper, start = cost.lower.copy(), cost.upper.copy(), end.x.copy()
        start[index] = end.value
        if sign > 0 or is_fixed:
            lower[index] = end.value
        if sign < 0 or is_fixed:
            upper[index] = end.value
        if not np.any(lower < upper):
            return []
        # In units of its scale, a parameter is the same for the search whatever the user's unit.
        scales = self.profiler.descent.scales
        max_magnitudes = OPTIONS.max_magnitude_ratio * np.maximum(abs(start / scales), 1)

        def evaluate_outputs(scaled: Array) -> Array | float:
            if np.any(abs(scaled) > max_magnitudes):
                return np.nan
            sample = cost.evaluate_point(np.clip(scaled * scales, lower, upper))
            return sample.cost - self.profiler.min_cost if cost.is_likelihood else sample.outputs

        max_evals = OPTIONS.evaluations_per_parameter * len(cost.free_indices)
        run_search = minimize if cost.is_likelihood else least_squares
        result = run_search(
            evaluate_outputs,
            start / scales,
            bounds=Bounds(lower / scales, upper / scales),
            max_evals=max_evals * (OPTIONS.thorough_factor if self.is_thorough else 1),
            rng=self.rng,
            surrogate=False,
        )
        offset = self.profiler.min_cost if cost.is_likelihood else 0
        found = [result.x, *(m.x for m in result.minima if -inf < m.fun + offset < threshold)]
        return [np.clip(scaled * scales, lower, upper) for scaled in found]
