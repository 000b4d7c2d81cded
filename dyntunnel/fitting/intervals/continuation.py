"""Predictor-corrector continuation of a profile, to where it crosses the threshold.

Source: D. M. Bates and D. G. Watts, "Nonlinear Regression Analysis and Its Applications", 1988,
chapter 6. The profile of a parameter is the cost minimized over the other parameters. Its *root*
tau = sqrt(2 (profile - minimum)) is linear in the parameter for a linear model, and the interval
ends where tau equals the quantile, so the secant method on tau needs few steps. The safeguards and
the test for an open side are this project's heuristics.
"""

from dataclasses import dataclass
from itertools import pairwise
from math import inf, nan, sqrt
from typing import NamedTuple

import numpy as np

from dyntunnel.fitting.covariance import CovarianceEstimate, compute_covariance
from dyntunnel.problem.arrays import Array, compute_norms
from dyntunnel.problem.tolerances import MIN_RELATIVE_STEP

from .cost import Sample
from .descent import LocalMinimum, WarmDescent


@dataclass(frozen=True)
class ContinuationOptions:
    #: The first step, as a fraction of the covariance's half-width. It is below 1, so that it does
    #: not skip a barrier before a mirror image of the optimum.
    first_step: float = 0.6
    #: The largest factor by which a step extends the distance from the start.
    max_growth: float = 3.0
    #: The end is accepted if the secant correction is below this fraction of the distance, and tau
    #: is within this fraction of the quantile. The corrected end is much more accurate.
    tolerance: float = 2e-3
    #: A point predicts the next one only if its tau is below this multiple of the quantile.
    max_predictor_root: float = 2
    #: Within a bracket, one step in this many is a bisection, which bounds the iterations where tau
    #: is far from linear.
    bisection_interval: int = 6
    #: A bracket below this fraction of the distance contains a jump or the edge of the domain.
    min_bracket: float = 1e-6
    #: A side is open beyond this many first steps, if the profile's increments are shrinking and
    #: the threshold is more than `asymptote_margin` of them away. Rounding eventually ends any
    #: valley, so following it further would give a finite end that is an artifact.
    asymptote_distance: float = 1e3
    asymptote_margin: float = 10.0
    #: A side is open in any case beyond this many first steps.
    max_distance: float = 1e12
    max_iterations: int = 200
    #: The relative error of a factor's columns, which decides its rank.
    factor_error: float = 1e-8
    #: The first step is at most this multiple of the parameter's magnitude or scale, because a
    #: nearly singular covariance is a poor predictor in a curved valley.
    max_first_step_ratio: float = 1.0


OPTIONS = ContinuationOptions()


class End(NamedTuple):
    #: The limit of the interval, which may be infinite.
    value: float
    #: The nearest point of the profile that was evaluated.
    x: Array
    #: Whether the profile stays below the threshold, so that `value` is the bound.
    is_open: bool


class _ProfilePoint(NamedTuple):
    #: From the start, along the profiled parameter.
    distance: float
    root: float
    x: Array
    factor: Array


def invert_factor(factor: Array) -> CovarianceEstimate:
    size = factor.shape[1]
    return compute_covariance(factor.T, np.full(size, OPTIONS.factor_error), np.empty((size, 0)))


@dataclass(frozen=True)
class Profiler:
    descent: WarmDescent
    min_cost: float
    #: The value of tau at the ends.
    quantile: float

    @property
    def threshold(self) -> float:
        return self.min_cost + self.quantile**2 / 2

    @property
    def _max_predictor_root(self) -> float:
        return OPTIONS.max_predictor_root * self.quantile

    def compute_root(self, cost: float) -> float:
        return sqrt(2 * max(cost - self.min_cost, 0))

    def find_end(self, start: LocalMinimum, index: int, sign: int) -> tuple[End, LocalMinimum]:
        """Follow the profile of ``x[index]`` from `start`. Also return its lowest point."""
        cost, origin = self.descent.cost, start.x[index]
        bound = (cost.upper if sign > 0 else cost.lower)[index]
        is_other = cost.free_indices != index
        first_step, tangent = self._predict_first_step(start, index)
        tangent = sign * tangent
        inside = [
            _ProfilePoint(0, self.compute_root(start.cost), start.x, start.factor[:, is_other])
        ]
        latest, outside, lowest = inside[0], None, start
        distance, max_distance = first_step, abs(bound - origin)
        for iteration in range(OPTIONS.max_iterations):
            if inside[-1].distance >= max_distance or self._has_asymptote(inside, first_step):
                return End(bound, inside[-1].x, True), lowest
            distance = min(distance, max_distance)
            nearest = latest if latest.root < self._max_predictor_root else inside[-1]
            value = bound if distance == max_distance else origin + sign * distance
            minimum = self._correct_prediction(nearest, tangent, distance, index, value)
            lowest = min(lowest, minimum, key=lambda point: point.cost)
            previous = latest
            latest = _ProfilePoint(
                distance, self.compute_root(minimum.cost), minimum.x, minimum.factor
            )
            if latest.root < self._max_predictor_root and distance != nearest.distance:
                tangent = (latest.x - nearest.x) / (distance - nearest.distance)
            if latest.root >= self.quantile:
                outside = latest
            else:
                inside.append(latest)
                outside = outside if outside and outside.distance > distance else None

            secant = self._compute_secant(previous, latest)
            if abs(secant - distance) < OPTIONS.tolerance * distance and (
                abs(latest.root - self.quantile) < OPTIONS.tolerance * self.quantile
            ):
                return End(origin + sign * min(secant, max_distance), latest.x, False), lowest
            low = inside[-1].distance
            if outside is None:
                limit = OPTIONS.max_growth * low
                distance = secant if low < secant < limit else limit
            elif outside.distance - low > max(
                OPTIONS.min_bracket * low, MIN_RELATIVE_STEP * abs(origin)
            ):
                is_bisection_due = (iteration + 1) % OPTIONS.bisection_interval == 0
                is_usable = low < secant < outside.distance and not is_bisection_due
                distance = secant if is_usable else (low + outside.distance) / 2
            elif outside is latest and previous is inside[-1]:
                break
            else:  # The outer point came from a distant prediction, so it may be a false minimum.
                latest, distance = inside[-1], outside.distance
        return End(inside[-1].x[index], inside[-1].x, False), lowest

    def _predict_first_step(self, start: LocalMinimum, index: int) -> tuple[float, Array]:
        """Return the first distance, and the derivative of x along the profile."""
        free = self.descent.cost.free_indices
        position = int(np.searchsorted(free, index))
        # In these units the covariance can neither overflow nor underflow.
        scales = self.descent.scales[free]
        column = invert_factor(start.factor * scales).covariance[position]
        tangent = np.zeros(len(start.x))
        stderr = scales[position]
        if 0 < column[position] < inf:
            stderr *= sqrt(column[position])
            derivatives = np.nan_to_num(column, posinf=0) / column[position]
            tangent[free] = derivatives * scales / scales[position]
        conditional_stderr = min(1 / compute_norms(start.factor[:, position]), scales[position])
        length = OPTIONS.max_first_step_ratio * max(abs(start.x[index]), conditional_stderr)
        step = OPTIONS.first_step * self.quantile * min(stderr, length)
        return float(max(step, MIN_RELATIVE_STEP * abs(start.x[index]))), tangent

    def _correct_prediction(
        self, nearest: _ProfilePoint, tangent: Array, distance: float, index: int, value: float
    ) -> LocalMinimum:
        """Minimize with ``x[index] = value``, from the extrapolation of the `nearest` point."""
        cost = self.descent.cost
        others = cost.free_indices[cost.free_indices != index]

        def evaluate_start(x: Array) -> Sample:
            x[index] = value
            return cost.evaluate_point(cost.clip_point(x))

        sample = evaluate_start(nearest.x + (distance - nearest.distance) * tangent)
        if others.size and self.compute_root(sample.cost) > self._max_predictor_root:
            sample = min(sample, evaluate_start(nearest.x.copy()), key=lambda point: point.cost)
        return self.descent.minimize_subset(sample, others, nearest.factor, self.threshold)

    def _compute_secant(self, first: _ProfilePoint, second: _ProfilePoint) -> float:
        """Return the distance at which tau reaches the quantile, or NaN unless tau increases."""
        root_change = second.root - first.root
        distance_change = second.distance - first.distance
        if not 0 < root_change * distance_change < inf:
            return nan
        return second.distance + (self.quantile - second.root) * distance_change / root_change

    def _has_asymptote(self, inside: list[_ProfilePoint], first_step: float) -> bool:
        distance = inside[-1].distance / first_step
        if distance < OPTIONS.asymptote_distance:
            return False
        earlier, later = (b.root - a.root for a, b in pairwise(inside[-3:]))
        gap = self.quantile - inside[-1].root
        is_flat = later <= max(earlier, 0) and OPTIONS.asymptote_margin * later < gap
        return is_flat or distance > OPTIONS.max_distance
