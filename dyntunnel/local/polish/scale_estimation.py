"""Estimation of each variable's length scale: the step that changes f by a target amount.

The method is this project's heuristic. Along each axis it extrapolates as if f were quadratic, and
bisects in the logarithm of the step once the target is bracketed.

Notation, for n variables in unit coordinates:
    lengths  (n,)  the current step along each axis
    axes     (k,)  the indices of the variables whose length is not yet accepted
    ratios   (k,)  the change of f over each step, divided by the target change
"""

from dataclasses import dataclass
from math import inf
from typing import NamedTuple

import numpy as np

from dyntunnel.problem.arrays import MAX_STORED_FLOATS, Array, Indices
from dyntunnel.problem.point import Point
from dyntunnel.problem.problem import Problem
from dyntunnel.problem.tolerances import EPSILON


@dataclass(frozen=True)
class ScaleEstimationOptions:
    #: The target change, as a fraction of the objective's magnitude.
    target_fraction: float = 1e-2
    #: Its minimum, as a multiple of the rounding error, so that shorter steps remain measurable.
    min_rounding_multiple: float = 1e7
    #: A length is accepted if its change of f is within this factor of the target.
    tolerance_factor: float = 10.0
    #: The first length tried, and that of a variable without effect, relative to `Space.grain`.
    initial_length: float = 0.01
    #: The limit on trial lengths for each variable. Each costs two evaluations.
    max_iterations: int = 25
    #: A length is multiplied by this if f does not change, and divided by it if f is not finite.
    expansion_factor: float = 1e4
    #: A variable has no effect if f is constant up to this multiple of `Space.grain`.
    max_length: float = 1e12
    #: The minimum length relative to the coordinate, so that a step is not lost in rounding.
    min_relative_length: float = 8 * EPSILON
    #: The minimum length at a zero coordinate. Its square does not underflow.
    min_length: float = 1e-150
    #: The relative perturbation of the coordinates that measures the rounding error of f.
    rounding_perturbation: float = 4 * EPSILON


OPTIONS = ScaleEstimationOptions()


class ScaleEstimate(NamedTuple):
    #: The step along each axis, in unit coordinates, that changes f by about `target_change`.
    lengths: Array
    target_change: float
    #: The variation of f among points that differ only in their last digits.
    rounding_error: float


def estimate_scales(
    problem: Problem, point: Point, magnitude: float, initial_lengths: Array | None = None
) -> ScaleEstimate:
    """Estimate the length scales at `point`, for an objective of the given `magnitude`.

    On a plateau the steps extend to its edge, so they may also find a lower point.
    """
    space, unit = problem.space, point.unit
    rounding_error = _estimate_rounding_error(problem, point)
    target_change = max(
        OPTIONS.target_fraction * magnitude, OPTIONS.min_rounding_multiple * rounding_error
    )
    nominal_lengths = space.grain(unit) * np.ones(space.size)
    default_lengths = OPTIONS.initial_length * nominal_lengths
    min_lengths = np.maximum(OPTIONS.min_relative_length * abs(unit), OPTIONS.min_length)
    max_lengths = np.maximum(space.upper - unit, unit - space.lower)
    if initial_lengths is None:
        initial_lengths = default_lengths
    lengths = np.clip(initial_lengths, min_lengths, max_lengths)
    bracket_lower, bracket_upper = np.zeros(space.size), np.full(space.size, inf)
    axes = np.arange(space.size)
    for _ in range(OPTIONS.max_iterations):
        current = lengths[axes]
        ratios = _measure_changes(problem, point, axes, current) / target_change
        bracket_lower[axes] = lower = np.where(ratios < 1, current, bracket_lower[axes])
        bracket_upper[axes] = upper = np.where(ratios < 1, bracket_upper[axes], current)

        factors = np.where(ratios < inf, ratios**-0.5, 1 / OPTIONS.expansion_factor)
        factors = np.where(ratios == 0, OPTIONS.expansion_factor, factors)
        is_bracketed = (lower > 0) & (upper < inf)
        proposed = np.where(is_bracketed, np.sqrt(lower * upper), current * factors)
        proposed = np.clip(proposed, min_lengths[axes], max_lengths[axes])

        is_unchanged = proposed == current
        is_at_limit = is_unchanged | (proposed > OPTIONS.max_length * nominal_lengths[axes])
        has_no_effect = (ratios == 0) & (upper == inf) & is_at_limit
        is_on_target = (ratios > 1 / OPTIONS.tolerance_factor) & (ratios < OPTIONS.tolerance_factor)
        is_accepted = has_no_effect | is_unchanged | is_on_target
        proposed = np.where(is_accepted, current, proposed)
        lengths[axes] = np.where(has_no_effect, default_lengths[axes], proposed)
        axes = axes[~is_accepted]
        if not axes.size:
            break
    return ScaleEstimate(lengths, target_change, rounding_error)


def _estimate_rounding_error(problem: Problem, point: Point) -> float:
    signs = problem.rng.choice([-1, 1], (2, problem.space.size))
    probes = problem.probe_many(point.unit * (1 + OPTIONS.rounding_perturbation * signs))
    changes = [abs(probe.fun - point.fun) for probe in probes]
    min_error = max(EPSILON * abs(point.fun), problem.minima.noise_tolerance / 2)
    return max([min_error, *(change for change in changes if change < inf)])


def _measure_changes(problem: Problem, point: Point, axes: Indices, lengths: Array) -> Array:
    """Return, for each of `axes`, the larger absolute change of f over a step to either side.

    If f is not finite on one side, the result is the other side's change, or inf if that is zero.
    """
    changes = np.empty((2, len(axes)))
    batch_size = max(MAX_STORED_FLOATS // (2 * problem.space.size), 1)
    for offset in range(0, len(axes), batch_size):
        batch = slice(offset, offset + batch_size)
        steps = np.zeros((len(axes[batch]), problem.space.size))
        steps[range(len(steps)), axes[batch]] = lengths[batch]
        probes = problem.probe_many(point.unit + np.concatenate([steps, -steps]))
        changes[:, batch] = np.reshape([abs(probe.fun - point.fun) for probe in probes], (2, -1))
    smaller, larger = changes.min(axis=0), changes.max(axis=0)
    return np.where(larger < inf, larger, np.where(smaller > 0, smaller, inf))
