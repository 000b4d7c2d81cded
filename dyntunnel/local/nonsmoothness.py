"""A test of whether a slow descent is caused by nonsmoothness or only by ill-conditioning.

The test is this project's heuristic. Along a random direction d, of shape (n,), it estimates the
curvature (f(x + t d) - 2 f(x) + f(x - t d)) / t^2 at two step sizes t. The estimates agree for a
smooth f, and grow like 1 / t across a nonsmooth point.
"""

from dataclasses import dataclass

import numpy as np

from dyntunnel.problem.point import Point
from dyntunnel.problem.problem import Problem


@dataclass(frozen=True)
class NonsmoothnessOptions:
    #: The minimum of the long step, in unit coordinates, so that rounding does not dominate.
    min_step_length: float = 1e-5
    #: Under noise, that minimum is also this multiple of the finite-difference step.
    noisy_step_factor: float = 100.0
    #: The short step, as a fraction of the long one.
    short_step_fraction: float = 0.125
    #: The largest relative difference between the two estimates that counts as smooth.
    curvature_tolerance: float = 0.5


OPTIONS = NonsmoothnessOptions()


class SmoothnessState:
    """Records whether any descent of the run has detected nonsmoothness."""

    is_nonsmooth = False


def detect_nonsmoothness(problem: Problem, point: Point, step_length: float) -> bool:
    """Return whether f is nonsmooth within about `step_length` of `point`, by four evaluations."""
    space, unit = problem.space, point.unit
    direction = problem.rng.normal(0, space.size**-0.5, space.size)
    if problem.minima.noise_tolerance:
        step_length = max(step_length, OPTIONS.noisy_step_factor * problem.difference_step)
    step = max(step_length, OPTIONS.min_step_length) * direction
    step[(unit - abs(step) < space.lower) | (unit + abs(step) > space.upper)] = 0
    fraction = OPTIONS.short_step_fraction
    probes = problem.probe_many(unit + np.outer([1, -1, fraction, -fraction], step))
    changes = np.reshape([probe.fun - point.fun for probe in probes], (2, 2))
    long_curvature, short_curvature = changes.sum(axis=1) / [1, fraction**2]
    tolerance = OPTIONS.curvature_tolerance * abs(long_curvature)
    is_nonsmooth = bool(abs(long_curvature - short_curvature) > tolerance)
    problem.state_of(SmoothnessState).is_nonsmooth |= is_nonsmooth
    return is_nonsmooth
