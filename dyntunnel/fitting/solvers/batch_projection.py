"""Variable projection for a batch of fits of one model; see `variable_projection` for the method.

The batch has c fits with p parameters and m residuals each. The model's values are
f0(b) + a Phi(b), with k linear parameters a and q nonlinear ones b. Jacobians list a first, and
omit parameters that are fixed in every fit. An array whose first axis has length 1 applies to all.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from dyntunnel.fitting.residuals.adaptive_jacobian import compute_forward_step
from dyntunnel.fitting.residuals.loss import Loss
from dyntunnel.problem.arrays import Array, Indices
from dyntunnel.problem.difference_quotients import orient_steps
from dyntunnel.problem.tolerances import SUMMATION_ROUNDING

from .normal_equations import NormalEquations, solve_linear_steps
from .qr_least_squares import OPTIONS as QR_OPTIONS
from .variable_projection import OPTIONS as PROJECTION_OPTIONS

#: The residuals that are processed at a time, which bounds the work arrays.
TILE_FLOATS = 64_000


class Component(NamedTuple):
    """Rows of Phi, and the only elements of b that they depend on. Both are positions."""

    rows: Indices
    parameters: Indices


@dataclass(frozen=True, kw_only=True)
class BatchStructure:
    """What is known about the model."""

    #: The parameter indices of a and of b.
    linear: Indices
    nonlinear: Indices
    #: The last rows of Phi, which do not depend on b, so that they need no evaluation.
    constant_bases: Array
    #: False if f0 is 0.
    has_offset: bool
    #: For each parameter, a change that alters the model's values by about their variation.
    lengths: Array
    #: The relative numerical error of those values.
    relative_error: float = 0.0
    #: If there are any, each is evaluated alone, with all other parameters as in `neutral_point`,
    #: whose a is 0. Those are then equal for all fits, so their terms take almost no time.
    components: tuple[Component, ...] = ()
    neutral_point: Array | None = None

    @cached_property
    def order(self) -> Indices:
        return np.concatenate([self.linear, self.nonlinear])

    def discard_linear_parameters(self) -> Self:
        """Treat all parameters as nonlinear, in the same order."""
        no_bases = self.constant_bases[:0]
        return replace(
            self,
            linear=self.linear[:0],
            nonlinear=self.order,
            constant_bases=no_bases,
            components=(),
        )


class Bases(NamedTuple):
    """The model's values are ``offsets + ((a - origins) / steps) @ rows``."""

    #: Shape (k, c, m).
    rows: Array
    #: Shape (c, m), or None for zeros.
    offsets: Array | None
    #: Shapes (c, k).
    origins: Array
    steps: Array


class Projection(NamedTuple):
    x: Array
    residuals: Array
    bases: Bases


@dataclass(frozen=True, kw_only=True)
class FitBatch:
    #: Maps points (c, p) to the model's values (c, m).
    evaluate: Callable[[Array], Array]
    structure: BatchStructure
    #: The observations times `weights`.
    data: Array
    #: The reciprocal standard deviations, which are 0 for a missing observation.
    weights: Array | None
    lower: Array
    upper: Array
    loss: Loss
    #: The norm of each row of `data`, and that of its deviation from a constant.
    data_norms: Array
    signal_norms: Array

    def select_fits(self, indices: Indices | slice) -> Self:
        return replace(
            self,
            data=select_rows(self.data, indices),
            weights=None if self.weights is None else select_rows(self.weights, indices),
            lower=select_rows(self.lower, indices),
            upper=select_rows(self.upper, indices),
            data_norms=select_rows(self.data_norms, indices),
            signal_norms=select_rows(self.signal_norms, indices),
        )

    def generate_tiles(self, indices: Indices) -> Iterator[tuple[slice, Self]]:
        """Yield consecutive ranges of `indices`, each with the batch of its fits."""
        size = max(TILE_FLOATS // self.data.shape[1], 1)
        for start in range(0, len(indices), size):
            span = slice(start, start + size)
            yield span, self.select_fits(indices[span])

    def clip_points(self, xs: Array) -> Array:
        return np.minimum(np.maximum(xs, self.lower), self.upper)

    def estimate_rounding(self) -> Array:
        """Return the norm of the numerical errors of each fit's residuals."""
        return max(self.structure.relative_error, SUMMATION_ROUNDING) * self.data_norms

    def compute_residuals(self, xs: Array) -> Array:
        return self._evaluate_weighted(xs[None])[0] - self.data

    def evaluate_bases(self, xs: Array) -> Bases:
        """Compute Phi by differences, which are exact for any step within the bounds."""
        structure, linear = self.structure, self.structure.linear
        count, constant_count = len(linear), len(structure.constant_bases)
        varying_count = count - constant_count
        lower, upper = self.lower[:, linear], self.upper[:, linear]
        origins = np.minimum(np.maximum(lower, 0), upper)
        needs_offset = structure.has_offset or not count or bool(origins.any())
        lengths = abs(xs[:, linear] - origins)
        # A short step would lose digits when f0 is subtracted.
        is_short = lengths < structure.lengths[linear] if needs_offset else lengths == 0
        lengths = np.where(is_short, structure.lengths[linear], lengths)
        targets = origins + orient_steps(origins, lengths, lower, upper)
        targets = np.minimum(np.maximum(targets, lower), upper)
        steps = targets - origins
        # The row of a fixed parameter is 0, so its step is arbitrary.
        steps[steps == 0] = 1
        steps[:, varying_count:] = 1  # The constant rows are stored for a unit step.

        points = xs[None].repeat(varying_count + needs_offset, axis=0)
        points[:, :, linear] = origins
        points[np.arange(varying_count), :, linear[:varying_count]] = targets.T[:varying_count]
        rows = np.empty((count, len(xs), self.data.shape[1]))
        offsets = None
        if needs_offset:
            values = self._evaluate_weighted(points)
            offsets = values[-1]
            np.subtract(values[:-1], offsets, out=rows[:varying_count])
        elif structure.components:
            for component in structure.components:
                rows[component.rows] = self._evaluate_component(points[component.rows], component)
        elif varying_count:
            rows[:varying_count] = self._evaluate_weighted(points)
        constants = structure.constant_bases[:, None]
        rows[varying_count:] = constants if self.weights is None else constants * self.weights
        return Bases(rows, offsets, origins, steps)

    def project_points(self, xs: Array, is_warm: bool = False) -> Projection:
        """Solve for a. If `is_warm`, a robust loss starts its reweighting from the a in `xs`."""
        linear, bases = self.structure.linear, self.evaluate_bases(xs)
        residuals = -self.data if bases.offsets is None else bases.offsets - self.data
        if not linear.size:
            return Projection(xs, residuals, bases)
        rows, origins, steps = bases.rows.swapaxes(0, 1), bases.origins, bases.steps
        bounds = [(bound[:, linear] - origins) / steps for bound in (self.lower, self.upper)]
        lower, upper = np.minimum(*bounds), np.maximum(*bounds)
        if is_warm and self.loss.rho:
            multiples = (xs[:, linear] - origins) / steps
            residuals = residuals + np.vecmat(multiples, rows)
        else:
            multiples, residuals = solve_linear_steps(rows, residuals, (lower, upper), self.loss, 0)
        if self.loss.rho:
            count = 1 if is_warm else PROJECTION_OPTIONS.batch_irls_iterations
            remaining = lower - multiples, upper - multiples
            changes, residuals = solve_linear_steps(rows, residuals, remaining, self.loss, count)
            multiples += changes
        xs = xs.copy()
        xs[:, linear] = origins + multiples * steps
        return Projection(self.clip_points(xs), residuals, bases)

    def linearize_residuals(
        self,
        projection: Projection,
        lengths: Array,
        min_curvature_fraction: float = QR_OPTIONS.min_curvature_fraction,
    ) -> NormalEquations:
        """Add forward differences in b. `lengths` (c, q) are as in `BatchStructure`."""
        xs, residuals, bases = projection
        nonlinear = self.structure.nonlinear
        values, lower, upper = xs[:, nonlinear], self.lower[:, nonlinear], self.upper[:, nonlinear]
        # The rounding error grows with the magnitude, and the truncation error with 1 / length.
        scales = np.sqrt(lengths * np.maximum(abs(values), lengths))
        scales *= compute_forward_step(self.structure.relative_error)
        targets = values + orient_steps(values, scales, lower, upper)
        targets = np.minimum(np.maximum(targets, lower), upper)
        rows = np.empty((len(self.structure.order), *residuals.shape))
        rows[: len(bases.rows)] = bases.rows
        if nonlinear.size:
            points = xs[None].repeat(len(nonlinear), axis=0)
            points[np.arange(len(nonlinear)), :, nonlinear] = targets.T
            differences = rows[len(bases.rows) :]
            self._compute_differences(projection, points, differences)
            if (is_fixed := targets == values).any():
                differences[is_fixed.T], targets[is_fixed] = 0, np.inf
        if self.loss.rho:
            row_factors, residual_factors = self.loss.compute_scaling(
                residuals, min_curvature_fraction
            )
            rows *= row_factors
            residuals = residuals * residual_factors
        matrices, gradients, norms = NormalEquations.from_rows(rows.swapaxes(0, 1), residuals)
        steps = np.concatenate([bases.steps, targets - values], axis=1)
        if (steps < 0).any():
            signs = np.sign(steps)
            matrices, gradients = matrices * signs[:, None] * signs[:, :, None], gradients * signs
        is_zero = matrices.diagonal(axis1=1, axis2=2) == 0
        return NormalEquations(matrices, gradients, np.where(is_zero, 1, norms / abs(steps)))

    def _compute_differences(self, projection: Projection, points: Array, output: Array) -> None:
        """Set `output` to the change of the values from the projection to `points` (q, c, p)."""
        xs, residuals, bases = projection
        structure = self.structure
        if bases.offsets is not None or not structure.components:
            np.subtract(self._evaluate_weighted(points), residuals + self.data, out=output)
            return
        multiples = xs[:, structure.linear] / bases.steps
        for component in structure.components:
            rows, parameters = component
            values = self._evaluate_component(points[parameters], component)
            fitted = sum(bases.rows[row] * multiples[:, row, None] for row in rows)
            for position, changed in zip(parameters, values, strict=True):
                np.subtract(changed, fitted, out=output[position])

    def _evaluate_component(self, points: Array, component: Component) -> Array:
        structure, isolated = self.structure, np.empty(points.shape)
        indices = np.append(
            structure.linear[component.rows], structure.nonlinear[component.parameters]
        )
        isolated[:] = structure.neutral_point
        isolated[:, :, indices] = points[:, :, indices]
        return self._evaluate_weighted(isolated)

    def _evaluate_weighted(self, points: Array) -> Array:
        """Map points of shape (r, c, p) to weighted values of shape (r, c, m)."""
        values = self.evaluate(points.reshape(-1, points.shape[2])).reshape(*points.shape[:2], -1)
        if self.weights is None:
            return values
        values = values * self.weights
        # The model may be undefined where an observation is missing.
        return np.where(self.weights == 0, 0, values) if np.isnan(values.sum()) else values


def select_rows(array: Array, indices: Indices | slice) -> Array:
    return array if len(array) == 1 else array[indices]
