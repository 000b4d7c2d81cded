"""Finite-difference derivatives within the bounds, with a step adapted to the objective's noise.

The noise level is estimated from high-order differences along a line, as in Moré and Wild (2011),
"Estimating computational noise". The step is proportional to ``sqrt(noise / curvature)``, as in
Moré and Wild (2012), "Estimating derivatives of noisy simulations". The schedule of spacings and
the thresholds are this project's own.

Notation: n free variables and m rows of ``g`` and ``h``. A point's outputs, of shape (1 + m,), are
the objective value followed by those rows. Points and steps are in unit coordinates.
"""

from collections.abc import Callable
from dataclasses import dataclass
from math import comb, inf, sqrt
from typing import NamedTuple

import numpy as np

from .arrays import Array
from .difference_quotients import DEFAULT_STEP, compute_quotients, orient_steps
from .point import Point
from .space.space import Space
from .tolerances import SUMMATION_ROUNDING

#: Maps unit coordinates of shape (k, n) to outputs of shape (k, 1 + m).
type EvaluateOutputs = Callable[[Array], Array]


@dataclass(frozen=True)
class FiniteDifferenceOptions:
    #: The step for the noisiest objective, in unit coordinates.
    max_step: float = 0.03
    #: The spacings of the noise samples, in unit coordinates, tried in order. Rounded or
    #: single-precision values are constant along a line that is too short.
    noise_spacings: tuple[float, ...] = (1e-7, 1e-5, 1e-3, 3e-2)
    #: The distance to the first noise sample, in unit coordinates. A minimum may be a nonsmooth
    #: point, which differences would mistake for noise.
    noise_offset: float = 1e-3
    #: Samples per spacing, which give three differences of `noise_order`.
    noise_sample_count: int = 7
    #: The order of the differences. It cancels the smooth part of the objective up to a cubic.
    noise_order: int = 4
    #: With fewer distinct sample values, the spacing is below the objective's resolution.
    min_distinct_values: int = 4
    #: The smallest component of the sampling direction, so that every variable moves.
    min_direction_component: float = 0.5
    #: Below this spacing, in unit coordinates, repeated changes of value suggest randomness.
    max_alternation_spacing: float = 0.01
    #: The distance over which the curvature is estimated, in unit coordinates.
    curvature_distance: float = 0.1
    #: The step is at least the spacing that resolved the objective, divided by this ratio.
    max_spacing_ratio: float = 10
    #: The safety factor on the estimated step.
    step_factor: float = 3
    #: An estimate up to this multiple of `DEFAULT_STEP` is attributed to ordinary rounding.
    noise_free_ratio: float = 30
    #: A constraint is rough if its noise exceeds this fraction of its variation.
    rough_constraint_level: float = 1e-11
    #: A variation is at most this multiple of the smallest change. A far larger change comes from a
    #: penalty nearby, and would make any noise seem negligible.
    max_variation_ratio: float = 100.0


OPTIONS = FiniteDifferenceOptions()


class StepSelection(NamedTuple):
    step: float
    #: Whether the objective only alternates between a few values, as a stochastic objective with
    #: discrete outcomes does.
    is_alternating: bool = False
    has_rough_constraint: bool = False
    #: As from `measure_variations`, or None if they were not measured.
    variations: Array | None = None


def estimate_derivatives(
    evaluate: EvaluateOutputs, space: Space, point: Point, step: float, central: bool
) -> tuple[Array, Array]:
    """Return the gradient, of shape (n,), and the constraints' Jacobian, of shape (m, n).

    A one-sided difference that is not finite is replaced by the opposite one, or else by 0.
    """
    unit = point.unit
    # Without constraints, this avoids a concatenation on a hot path.
    outputs = point.outputs if len(point.g) or len(point.h) else np.array([point.fun])
    steps = orient_steps(unit, step * space.grain(unit), space.lower, space.upper)
    targets = space.clip(unit + steps)
    derivatives = compute_quotients(evaluate, unit, outputs, np.arange(space.size), targets)
    if central or not np.vdot(derivatives, derivatives) < inf:
        opposite = space.clip(unit - steps)
        needs_opposite = central | ~np.isfinite(derivatives).all(axis=1)
        axes = np.flatnonzero(needs_opposite & (opposite != unit))
        first = derivatives[axes]
        second = compute_quotients(evaluate, unit, outputs, axes, opposite[axes])
        combined = np.where(np.isfinite(second), (first + second) / 2, first)
        derivatives[axes] = np.where(np.isfinite(first), combined, second)
        derivatives[~np.isfinite(derivatives)] = 0
    return derivatives[:, 0], derivatives[:, 1:].T


def select_step(
    evaluate: EvaluateOutputs, space: Space, point: Point, rng: np.random.Generator
) -> StepSelection:
    """Estimate the noise near `point`, and select a finite-difference step that resolves it."""
    direction, change_count = _sample_direction(space, point, rng), 0
    for spacing in OPTIONS.noise_spacings:
        distances = OPTIONS.noise_offset + spacing * np.arange(OPTIONS.noise_sample_count)
        outputs = evaluate(point.unit + distances[:, None] * direction)
        values = outputs[:, 0]
        if len(set(values)) >= OPTIONS.min_distinct_values:
            noise = np.array([*map(_estimate_noise, outputs.T)])
            variations = _evaluate_variations(evaluate, point, direction)
            step = _compute_step(noise[0], variations[0] / OPTIONS.curvature_distance**2, spacing)
            min_noise = OPTIONS.rough_constraint_level * variations
            is_rough = noise > min_noise + SUMMATION_ROUNDING * abs(point.outputs)
            has_variations = np.isfinite(variations).all()
            return StepSelection(
                step, False, bool(is_rough[1:].any()), variations if has_variations else None
            )
        if spacing < OPTIONS.max_alternation_spacing:
            # A failed evaluation is no sign of noise: a minimum may border a region of them.
            change_count += int(np.count_nonzero(np.diff(values[np.isfinite(values)])))
    return StepSelection(DEFAULT_STEP, is_alternating=change_count > 1)


def measure_variations(
    evaluate: EvaluateOutputs, space: Space, point: Point, rng: np.random.Generator
) -> Array:
    """Return the largest change of each output over `curvature_distance` in a few directions.

    If no change is finite, the distance shrinks once, and after that the result is 0.
    """
    directions = np.array([_sample_direction(space, point, rng) for _ in range(2)])
    directions[1] *= rng.choice([-1, 1], space.size)
    offsets = OPTIONS.curvature_distance * np.concatenate([directions, -directions])
    for factor in 1, OPTIONS.curvature_distance:
        units = point.unit + factor * offsets
        changes = abs(evaluate(2 * space.clip(units) - units) - point.outputs)
        smallest = np.where(np.isfinite(changes), changes, inf).min(axis=0)
        if np.isfinite(smallest).all():
            break
    largest = np.nan_to_num(changes, posinf=0).max(axis=0)
    return np.asarray(np.minimum(largest, OPTIONS.max_variation_ratio * smallest))


def compute_noisy_step(level: float) -> float:
    """Return the step for noise whose standard deviation is `level` times the variation."""
    return _compute_step(min(level, 1.0), OPTIONS.curvature_distance**-2, 0.0)


def _sample_direction(space: Space, point: Point, rng: np.random.Generator) -> Array:
    """Return a direction in which each variable moves toward its farther bound."""
    direction = rng.uniform(OPTIONS.min_direction_component, 1, space.size)
    direction[space.upper - point.unit < point.unit - space.lower] *= -1
    return direction


def _evaluate_variations(evaluate: EvaluateOutputs, point: Point, direction: Array) -> Array:
    distant = point.unit + OPTIONS.curvature_distance * direction
    return abs(evaluate(distant[None])[0] - point.outputs)


def _estimate_noise(values: Array) -> float:
    """Return the standard deviation of the noise in equally spaced `values`."""
    order = OPTIONS.noise_order
    # A difference of order k multiplies the variance of independent noise by C(2k, k).
    return sqrt(np.mean(np.diff(values, order) ** 2) / comb(2 * order, order))


def _compute_step(noise: float, curvature: float, spacing: float) -> float:
    """Return the step that balances the noise against the truncation error."""
    step = sqrt(noise / curvature) if 0 < curvature < inf and noise < inf else 0.0
    step = max(step, spacing / OPTIONS.max_spacing_ratio)
    if step > OPTIONS.noise_free_ratio * DEFAULT_STEP:
        return min(OPTIONS.step_factor * step, OPTIONS.max_step)
    return DEFAULT_STEP
