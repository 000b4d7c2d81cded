"""Warm-started minimization over a subset of the parameters, for the points of a profile.

A profile needs many minimizations that start almost at their solution, so each takes damped
Gauss-Newton steps on residuals, or damped Newton steps on a likelihood, with none of a search's
setup. Source: J. Nocedal and S. J. Wright, "Numerical Optimization", 2006, sections 3.4 and 10.3.
The rules of `solvers.damping` do not apply: the first step is undamped, and the damping changes by
a constant factor.

For k free parameters, a *factor* F of shape (j, k), with j >= k, approximates the cost's Hessian by
F^T F. Each one sets the finite-difference steps for the next.
"""

from dataclasses import dataclass
from itertools import combinations
from math import inf
from typing import NamedTuple

import numpy as np

from dyntunnel.fitting.solvers.qr_least_squares import TriangularSystem, factorize_jacobian
from dyntunnel.problem.arrays import Array, Indices, compute_norms
from dyntunnel.problem.difference_quotients import compute_quotients, orient_steps

from .cost import Cost, Sample


@dataclass(frozen=True)
class WarmDescentOptions:
    max_iterations: int = 200
    #: A descent ends if the predicted reduction of the cost is below this.
    cost_tolerance: float = 1e-4
    #: It also ends below this fraction of the distance to the cost that the caller compares with.
    relative_tolerance: float = 0.02
    #: It stalls after this many consecutive reductions below `stall_fraction` of the tolerance.
    max_stalled_steps: int = 3
    stall_fraction: float = 0.01
    #: The damping after a rejected full step, relative to the column norms, and its factor after
    #: each further rejection. Beyond `max_damping`, the step is negligible.
    min_damping: float = 1e-5
    damping_factor: float = 5.0
    max_damping: float = 1e3
    #: The forward-difference step for residuals, in scales.
    residual_step: float = 1e-4
    #: The step for a likelihood's gradient and Hessian, in standard errors along principal axes.
    likelihood_step: float = 0.03
    #: It is divided by this, at most so many times, while it leaves the function's domain or
    #: changes the cost by more than `max_stencil_change`.
    stencil_divisor: float = 8.0
    max_stencil_attempts: int = 8
    max_stencil_change: float = 1.0
    #: The floor on a curvature, relative to the last one, which limits the step where it is flat.
    min_curvature_ratio: float = 0.01
    #: No standard error counts as more than this multiple of its parameter's magnitude or scale.
    max_error_ratio: float = 1e3


OPTIONS = WarmDescentOptions()


class LocalMinimum(NamedTuple):
    x: Array
    cost: float
    #: The factor for the parameters that were free.
    factor: Array


@dataclass(frozen=True)
class WarmDescent:
    cost: Cost
    scales: Array

    def minimize_all(self, sample: Sample) -> LocalMinimum:
        free = self.cost.free_indices
        return self.minimize_subset(sample, free, np.diag(1 / self.scales[free]))

    def minimize_subset(
        self,
        sample: Sample,
        free: Indices,
        factor: Array,
        reference_cost: float | None = None,
        max_iterations: int = OPTIONS.max_iterations,
    ) -> LocalMinimum:
        """Minimize over `free`, only as accurately as a comparison with `reference_cost` needs."""
        damping, stalled_count = 0.0, 0
        for _ in range(max_iterations if free.size and sample.cost < inf else 0):
            lengths = np.maximum(abs(sample.x), self.scales)[free]
            build_model = (
                self._fit_quadratic if self.cost.is_likelihood else self._linearize_residuals
            )
            if (system := build_model(sample, free, factor, lengths)) is None:
                break
            factor = system.matrix * system.column_norms
            limits = (self.cost.lower - sample.x)[free], (self.cost.upper - sample.x)[free]
            reduction = system.predict_reduction(system.solve_step(*limits))
            gap = 0 if reference_cost is None else abs(sample.cost - reduction - reference_cost)
            tolerance = max(OPTIONS.cost_tolerance, OPTIONS.relative_tolerance * gap)
            is_last = reduction < tolerance
            # Marquardt's scaling alone would not limit a parameter whose effect vanishes.
            weights = np.hypot(1, 1 / (system.column_norms * lengths))
            while True:
                x = sample.x.copy()
                x[free] += system.solve_step(*limits, damping * weights)
                trial = self.cost.evaluate_point(self.cost.clip_point(x))
                if trial.cost < sample.cost:
                    break
                if reduction < OPTIONS.cost_tolerance or damping > OPTIONS.max_damping:
                    return LocalMinimum(sample.x, sample.cost, factor)
                damping = max(OPTIONS.damping_factor * damping, OPTIONS.min_damping)
            is_stalled = sample.cost - trial.cost < OPTIONS.stall_fraction * tolerance
            stalled_count = stalled_count + 1 if is_stalled else 0
            sample, damping = trial, damping / OPTIONS.damping_factor
            if is_last or stalled_count == OPTIONS.max_stalled_steps:
                break
        return LocalMinimum(sample.x, sample.cost, factor)

    def _linearize_residuals(
        self, sample: Sample, free: Indices, factor: Array, lengths: Array
    ) -> TriangularSystem:
        cost, x = self.cost, sample.x
        step_lengths = OPTIONS.residual_step * np.minimum(1 / compute_norms(factor.T), lengths)
        steps = orient_steps(x[free], step_lengths, cost.lower[free], cost.upper[free])
        rows = np.full((len(free), len(sample.outputs)), np.nan)
        for direction in (1, -1):
            pending = ~np.isfinite(rows.sum(axis=1))
            rows[pending] = compute_quotients(
                lambda xs: [cost.evaluate_point(point).outputs for point in xs],
                x,
                sample.outputs,
                free[pending],
                (x[free] + direction * steps)[pending],
            )
        rows[~np.isfinite(rows.sum(axis=1))] = 0
        system = factorize_jacobian([rows], sample.outputs)
        # The placeholder norm of a zero column would depend on the parameter's unit.
        return system._replace(
            column_norms=np.where(rows.any(axis=1), system.column_norms, 1 / lengths)
        )

    def _fit_quadratic(
        self, sample: Sample, free: Indices, factor: Array, lengths: Array
    ) -> TriangularSystem | None:
        """Differentiate along the last Hessian's principal axes, where correlation does no harm."""
        regularized = np.vstack([factor, np.diag(1 / (OPTIONS.max_error_ratio * lengths))])
        norms = compute_norms(regularized.T)
        _, singular_values, axes = np.linalg.svd(regularized / norms, full_matrices=False)
        directions = np.zeros((len(free), len(sample.x)))
        directions[:, free] = axes / singular_values[:, None] / norms
        whitening = axes * singular_values[:, None] * norms

        step = OPTIONS.likelihood_step
        for _ in range(OPTIONS.max_stencil_attempts):
            if derivatives := self._differentiate_cost(sample, step * directions):
                gradient, hessian, center = derivatives
                curvatures, rotation = np.linalg.eigh(hessian / step**2)
                offset = whitening @ (sample.x - center)[free] / step
                gradient = rotation.T @ (gradient + hessian @ offset) / step
                roots = np.sqrt(np.maximum(abs(curvatures), OPTIONS.min_curvature_ratio))
                return factorize_jacobian([whitening.T @ rotation * roots], gradient / roots)
            step /= OPTIONS.stencil_divisor
        return None

    def _differentiate_cost(
        self, sample: Sample, steps: Array
    ) -> tuple[Array, Array, Array] | None:
        """Return the gradient and Hessian per step, and the stencil's center, inside the bounds."""
        cost, radius = self.cost, 2 * abs(steps).max(axis=0)
        if np.any(2 * radius > cost.upper - cost.lower):
            return None
        center = np.clip(sample.x, cost.lower + radius, cost.upper - radius)
        base = sample.cost if np.array_equal(center, sample.x) else cost.evaluate_point(center).cost

        def evaluate_change(step: Array) -> float:
            return cost.evaluate_point(cost.clip_point(center + step)).cost - base

        forward, backward = (np.array([*map(evaluate_change, side)]) for side in (steps, -steps))
        if not abs(forward + backward).max() < OPTIONS.max_stencil_change:
            return None
        hessian = np.diag(forward + backward)
        for i, j in combinations(range(len(steps)), 2):
            corner = evaluate_change(steps[i] + steps[j])
            hessian[i, j] = hessian[j, i] = corner - forward[i] - forward[j]
        return ((forward - backward) / 2, hessian, center) if np.isfinite(hessian).all() else None
