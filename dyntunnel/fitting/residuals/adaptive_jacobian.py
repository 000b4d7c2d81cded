"""A fit's Jacobian by finite differences with adaptive steps, in the user's coordinates.

The choice of steps is this project's heuristic. Each step is a fraction of its parameter's *scale*.
A parameter's *effect* is its scale times the norm of its derivatives. The *outputs* (m,) are the
residuals followed by the constraint values, and the Jacobian is stored transposed, as (n, m).
"""

from dataclasses import dataclass
from math import inf
from statistics import median
from typing import NamedTuple

import numpy as np

from dyntunnel.problem.arrays import Array, Indices, compute_norms
from dyntunnel.problem.difference_quotients import EvaluateOutputs, compute_quotients, orient_steps
from dyntunnel.problem.space.space import Space
from dyntunnel.problem.tolerances import EPSILON

#: Central differences are computed for groups of rows with at most this many floats.
MAX_GROUP_FLOATS = 200_000


@dataclass(frozen=True)
class AdaptiveJacobianOptions:
    #: The relative step of a forward difference, near the square root of machine epsilon.
    forward_step: float = 2e-8
    #: For a noisy model that step is the square root of the relative noise, up to this.
    max_forward_step: float = 0.05
    #: The relative steps of a central difference, in the order in which they are tried.
    central_steps: tuple[float, ...] = (1e-5, 1e-3, 2e-2, 1e-8, 1e-11)
    #: The same for a noisy model, where noise dominates short steps.
    noisy_central_steps: tuple[float, ...] = (1e-4, 1e-3, 1e-2, 0.05, 0.25)
    #: A scale is corrected if its effect is outside these multiples of the typical effect.
    min_effect_ratio: float = 1e-6
    max_effect_ratio: float = 3e4
    #: The correction multiplies it by at most this, or raises it to the variable's unit length.
    max_scale_growth: float = 1e3
    #: No further step is tried once the one-sided differences agree to this relative discrepancy.
    agreement_tolerance: float = 1e-4
    #: Below this discrepancy the model looks linear, so `linear_step` is tried: it is relative too,
    #: and has a smaller rounding error.
    linearity_tolerance: float = 1e-7
    linear_step: float = 0.3
    #: An error estimated from curvature is at least `linearity_tolerance` divided by this.
    min_error_divisor: float = 100
    #: The scale of a parameter that is 0, as a fraction of the variable's unit length.
    zero_scale_fraction: float = 0.25


OPTIONS = AdaptiveJacobianOptions()


class JacobianEstimate(NamedTuple):
    #: The derivatives of the outputs, with one row for each requested parameter.
    rows: Array
    #: The estimated relative error of each row.
    errors: Array


def estimate_jacobian(
    evaluate_outputs: EvaluateOutputs,
    space: Space,
    x: Array,
    outputs: Array,
    indices: Indices,
    *,
    central: bool,
    relative_noise: float = 0.0,
    max_typical_effect: float = inf,
) -> JacobianEstimate:
    """Differentiate `outputs`, the values at `x`, with respect to the parameters `indices`.

    `relative_noise` is the relative variation of the cost between evaluations at one point. A row
    that has no finite estimate is 0. `max_typical_effect` may come from the other parameters.
    """
    forward_step = compute_forward_step(relative_noise)
    differences = _Differences(evaluate_outputs, space, x, outputs)
    scales = compute_parameter_scales(space, x)[indices]
    rows, steps = differences.compute_one_sided(indices, forward_step * scales)
    norms = compute_norms(rows)
    is_finite = norms.sum() < inf
    if not is_finite:
        failed = np.flatnonzero(~np.isfinite(rows.sum(axis=1)))
        rows[failed] = differences.compute_with_steps(indices[failed], -steps[failed])[0]
        norms = np.nan_to_num(compute_norms(rows), nan=0, posinf=0)

    effects = norms * scales
    median_effect = min(median(effects.tolist() or [0.0]), max_typical_effect)
    typical_effect = max(float(compute_norms(outputs)), median_effect)
    (misscaled,) = (
        (effects <= OPTIONS.min_effect_ratio * typical_effect)
        | (effects > OPTIONS.max_effect_ratio * typical_effect)
    ).nonzero()
    if misscaled.size:
        max_scales = np.maximum(OPTIONS.max_scale_growth * scales, space.lengths[indices])
        corrected_scales = scales[misscaled] * typical_effect / effects[misscaled]
        scales[misscaled] = np.fmin(corrected_scales, max_scales[misscaled])

    errors = np.full(len(indices), forward_step)
    if central:
        candidates = OPTIONS.noisy_central_steps if relative_noise else OPTIONS.central_steps
        group_size = max(MAX_GROUP_FLOATS // len(outputs), 1)
        for start in range(0, len(indices), group_size):
            group = slice(start, start + group_size)
            errors[group] = differences.refine_rows(
                indices[group], scales[group], rows[group], candidates, typical_effect
            )
    elif misscaled.size:
        lengths = forward_step * scales[misscaled]
        if (ratio := effects.max() / typical_effect) > OPTIONS.max_effect_ratio:
            # A large effect, as of a frequency times a timestamp, magnifies the rounding error of
            # every difference. The nearly parallel rows of such models need the cube root.
            change = min((EPSILON * ratio) ** (1 / 3), OPTIONS.max_forward_step) * typical_effect
            misscaled = np.arange(len(indices))
            lengths = np.fmin(change / norms, OPTIONS.max_forward_step * scales)
        rows[misscaled] = differences.compute_one_sided(indices[misscaled], lengths)[0]
    if misscaled.size or not is_finite:
        rows[~np.isfinite(rows.sum(axis=1))] = 0
    return JacobianEstimate(rows, errors)


def compute_forward_step(relative_noise: float) -> float:
    """Return the relative step that balances the truncation error against the noise."""
    return min(max(OPTIONS.forward_step, relative_noise**0.5), OPTIONS.max_forward_step)


def compute_parameter_scales(space: Space, x: Array) -> Array:
    """Return each parameter's magnitude, or a default if it is 0, up to the width of its bounds."""
    magnitudes = np.where(x != 0, abs(x), space.lengths * OPTIONS.zero_scale_fraction)
    return np.minimum(magnitudes, space.x_upper - space.x_lower)


@dataclass(frozen=True)
class _Differences:
    """Difference quotients at `x`, where the function's values are `outputs`."""

    evaluate_outputs: EvaluateOutputs
    space: Space
    x: Array
    outputs: Array

    def compute_one_sided(self, indices: Indices, lengths: Array) -> tuple[Array, Array]:
        """Return the result of `compute_with_steps` for steps that avoid the bounds."""
        lower, upper = self.space.x_lower[indices], self.space.x_upper[indices]
        steps = orient_steps(self.x[indices], lengths, lower, upper)
        return self.compute_with_steps(indices, steps)

    def compute_with_steps(self, indices: Indices, steps: Array) -> tuple[Array, Array]:
        """Return a row for each parameter, and the signed `steps` after rounding and clipping."""
        x, space = self.x, self.space
        targets = np.maximum(x[indices] + steps, space.x_lower[indices])
        targets = np.minimum(targets, space.x_upper[indices])
        rows = compute_quotients(self.evaluate_outputs, x, self.outputs, indices, targets)
        return rows, targets - x[indices]

    def refine_rows(
        self,
        indices: Indices,
        scales: Array,
        rows: Array,
        relative_steps: tuple[float, ...],
        typical_effect: float,
    ) -> Array:
        """Overwrite `rows` with the central differences of least discrepancy. Return the errors.

        A discrepancy is the relative difference between the two one-sided estimates.
        """
        discrepancies = np.full(len(indices), inf)

        def try_step(selected: Indices, relative_step: float) -> None:
            if selected.size:
                lengths = relative_step * scales[selected]
                new_rows, new_discrepancies = self._compute_central(indices[selected], lengths)
                is_better = new_discrepancies <= np.minimum(discrepancies[selected], 1)
                rows[selected[is_better]] = new_rows[is_better]
                discrepancies[selected[is_better]] = new_discrepancies[is_better]

        try_step(np.arange(len(indices)), relative_steps[0])
        # A discrepancy that is due to curvature cancels, and leaves an error of second order.
        is_curvature = (
            (discrepancies > OPTIONS.linearity_tolerance)
            & (discrepancies < OPTIONS.agreement_tolerance)
            & (relative_steps == OPTIONS.central_steps)
        )
        for relative_step in relative_steps[1:]:
            try_step((discrepancies >= OPTIONS.agreement_tolerance).nonzero()[0], relative_step)
        try_step((discrepancies < OPTIONS.linearity_tolerance).nonzero()[0], OPTIONS.linear_step)
        min_error = OPTIONS.linearity_tolerance / OPTIONS.min_error_divisor
        # With a small effect, the discrepancy may be rounding error instead, which does not cancel.
        changes = relative_steps[0] * scales * compute_norms(rows)
        rounding = np.fmin(EPSILON * typical_effect / changes, discrepancies)
        second_order = np.maximum(np.maximum(discrepancies**2, rounding), min_error)
        return np.where(is_curvature, second_order, np.minimum(discrepancies, 1))

    def _compute_central(self, indices: Indices, lengths: Array) -> tuple[Array, Array]:
        """Extrapolate two one-sided differences to a step of 0, so that curvature cancels."""
        first, first_steps = self.compute_one_sided(indices, lengths)
        second, second_steps = self.compute_with_steps(indices, -first_steps)
        # If the opposite side is undefined or beyond a bound, both points lie on one side.
        is_blocked = ~np.isfinite(second.sum(axis=1)) | (abs(second_steps) < abs(first_steps) / 2)
        if is_blocked.any():
            second[is_blocked], second_steps[is_blocked] = self.compute_with_steps(
                indices[is_blocked], 2 * first_steps[is_blocked]
            )
        total_norms = compute_norms(first) + compute_norms(second)
        difference = first - second
        discrepancies = compute_norms(difference) / total_norms
        difference *= (first_steps / (second_steps - first_steps))[:, None]
        return first + difference, discrepancies
