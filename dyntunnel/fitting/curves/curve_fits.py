"""The best fit so far of each curve in a block, and its improvement by batched descents."""

from dataclasses import dataclass, replace

import numpy as np

from dyntunnel.fitting.covariance import compute_batch_covariances, scale_covariance
from dyntunnel.fitting.residuals.adaptive_jacobian import compute_forward_step
from dyntunnel.fitting.residuals.autocorrelation import sum_lagged_products
from dyntunnel.fitting.solvers.batch_levenberg_marquardt import (
    DEFAULT_LIMITS,
    BatchDescents,
    DescentLimits,
    descend_batch,
)
from dyntunnel.fitting.solvers.batch_levenberg_marquardt import OPTIONS as DESCENT_OPTIONS
from dyntunnel.fitting.solvers.batch_projection import FitBatch, select_rows
from dyntunnel.fitting.solvers.damping import compute_cost_tolerance
from dyntunnel.fitting.solvers.normal_equations import NormalEquations
from dyntunnel.problem.arrays import Array, Indices, Mask
from dyntunnel.problem.tolerances import EPSILON

from .calibration import Calibration
from .inputs import CurveBlock
from .symmetries import Symmetries


@dataclass(frozen=True)
class CurveFitsOptions:
    #: A fit's evaluated cost may differ from that of its projection by this many tolerances.
    #: Otherwise the model is not separable there, as ``abs(a) * x`` is not for negative a.
    cost_slack: float = 10
    #: The previous fit is restored if the evaluated cost exceeds its cost by this many tolerances.
    rollback_slack: float = 2
    #: A descent ends with a step of up to this many standard errors, after which the Jacobian is
    #: not updated. It continues if the effect of that step shows that it has not converged.
    final_step_errors: float = 0.1


OPTIONS = CurveFitsOptions()


class CurveFits:
    def __init__(
        self, curves: CurveBlock, calibration: Calibration, symmetries: Symmetries
    ) -> None:
        self.batch = calibration.task.create_batch(curves, calibration.structure)
        self.observation_counts, self._symmetries = curves.observation_counts, symmetries
        self._task, order = calibration.task, calibration.structure.order
        #: Among equivalent fits, the nearest to these points is kept.
        self._references = calibration.x[None] if self._task.is_default_start else curves.start
        count, size = len(curves.data), len(order)
        self.x = np.broadcast_to(curves.start, (count, curves.start.shape[1])).copy()
        self.costs, self.has_converged = np.full(count, np.inf), np.zeros(count, bool)
        #: The normal equations at `x`, or within the last step of it.
        self.system = NormalEquations(
            np.zeros((count, size, size)), np.zeros((count, size)), np.ones((count, size))
        )
        #: The largest autocorrelation of the residuals, at lags 1 and 2.
        self.correlations = np.zeros(count)
        self.is_fixed = np.broadcast_to((curves.lower == curves.upper)[:, order], (count, size))

    def descend_from(
        self, indices: Indices, starts: Array, limits: DescentLimits = DEFAULT_LIMITS
    ) -> None:
        """Descend from `starts` (s, c, p) for the curves `indices`, and keep each better fit.

        Among equal fits, the one from the earlier start is kept.
        """
        repeated, starts = np.tile(indices, len(starts)), starts.reshape(-1, starts.shape[2])
        starts = np.clip(starts, *self._select_bounds(repeated))
        descents = descend_batch(
            self.batch, repeated, starts, self.costs[repeated], limits, OPTIONS.final_step_errors
        )
        reductions = descents.system.predict_reductions(
            descents.final_steps[:, self.batch.structure.order]
        )
        costs = (descents.costs - np.nan_to_num(reductions)).reshape(-1, len(indices))
        lowest = costs.min(axis=0)
        tolerances = self.compute_tolerances(indices, lowest)
        best_starts = (costs <= lowest + tolerances).argmax(axis=0)
        rows = best_starts * len(indices) + np.arange(len(indices))
        # A converged fit replaces an equal one that has not converged.
        is_newly_converged = descents.has_converged[rows] & ~self.has_converged[indices]
        margins = np.where(is_newly_converged, -tolerances, tolerances)
        is_better = lowest + margins < self.costs[indices]
        indices, rows = indices[is_better], rows[is_better]
        state = self.x, self.costs, self.has_converged, self.correlations, *self.system
        previous_state = [array[indices] for array in state]
        previous_costs = self.costs[indices]
        self._store_descents(self.batch, indices, descents, rows)
        # A model that is not separable there may be worse than its projection has predicted.
        is_worse = (
            self.costs[indices] > previous_costs + OPTIONS.rollback_slack * tolerances[is_better]
        )
        for array, old_rows in zip(state, previous_state, strict=True):
            array[indices[is_worse]] = old_rows[is_worse]

    def compute_tolerances(self, indices: Indices, costs: Array) -> Array:
        """Return the differences within which descents cannot distinguish `costs`."""
        rounding = self.batch.estimate_rounding()[indices]
        return compute_cost_tolerance(costs, DESCENT_OPTIONS.cost_tolerance, rounding)

    def compute_covariances(self) -> Array:
        """Return the covariances of all parameters, as `curve_fit` defines them."""
        batch, structure, system = self.batch, self.batch.structure, self.system
        order, (count, size) = structure.order, self.x.shape
        if batch.loss.rho:  # Descents bound the curvature of the loss, and the covariance does not.
            system = NormalEquations(*(array.copy() for array in system))
            indices = np.flatnonzero(self.costs < np.inf)
            for span, tile in batch.generate_tiles(indices):
                rows = indices[span]
                system.assign_rows(rows, self._linearize_exactly(tile, self.x[rows]))
        error = compute_forward_step(structure.relative_error)
        free_covariances, ranks = compute_batch_covariances(system, self.is_fixed, error)
        if not self._task.absolute_sigma:
            degrees_of_freedom = (self.observation_counts - ranks)[:, None, None]
            costs = self.costs[:, None, None]
            free_covariances = scale_covariance(free_covariances, costs, degrees_of_freedom)
            free_covariances[self.is_fixed[:, None] | self.is_fixed[:, :, None]] = 0
        covariances = np.zeros((count, size, size))
        covariances[:, order[:, None], order] = free_covariances
        return covariances

    def _linearize_exactly(self, tile: FitBatch, xs: Array) -> NormalEquations:
        structure = tile.structure.discard_linear_parameters()
        tile = replace(tile, structure=structure)
        lengths = structure.lengths[structure.order]
        return tile.linearize_residuals(tile.project_points(xs), lengths, EPSILON)

    def _select_bounds(self, indices: Indices) -> tuple[Array, Array]:
        return select_rows(self.batch.lower, indices), select_rows(self.batch.upper, indices)

    def _store_descents(
        self, batch: FitBatch, indices: Indices, descents: BatchDescents, rows: Indices
    ) -> None:
        """Take the last steps, apply the symmetries, and verify the fits by calls of the model."""
        bounds, x, costs = self._select_bounds(indices), descents.x[rows], descents.costs[rows]
        system, references = (
            descents.system.select_problems(rows),
            select_rows(self._references, indices),
        )
        stepped = np.clip(x + descents.final_steps[rows], *bounds)
        nearest, permutations, signs = self._symmetries.select_nearest(stepped, references, *bounds)
        self.has_converged[indices] = descents.has_converged[rows]
        self._store_points(indices, np.clip(nearest, *bounds))
        self.system.assign_rows(indices, system)
        tolerances = self.compute_tolerances(indices, costs)
        predicted = system.predict_reductions(descents.final_steps[rows][:, batch.structure.order])
        errors = abs(costs - predicted - self.costs[indices])
        # The next Gauss-Newton step would gain about errors^2 / predicted.
        is_verified = errors**2 <= tolerances * np.maximum(predicted, tolerances)
        is_transformed = ((permutations != np.arange(x.shape[1])) | (signs < 0)).any(axis=1)
        if (moved := np.flatnonzero(is_verified & is_transformed)).size:
            order = batch.structure.order
            positions = np.zeros(x.shape[1], np.intp)
            positions[order] = np.arange(len(order))
            permuted = system.select_problems(moved).permute_variables(
                positions[permutations[moved][:, order]], signs[moved][:, order]
            )
            self.system.assign_rows(indices[moved], permuted)
        if (failed := np.flatnonzero(~is_verified)).size:
            is_final = predicted[failed] <= tolerances[failed]
            self._repeat_descents(batch, indices[failed], x[failed], costs[failed], is_final)

    def _repeat_descents(
        self, batch: FitBatch, indices: Indices, x: Array, costs: Array, is_final: Mask
    ) -> None:
        """Handle descents to `x` whose last step did not have the predicted effect."""
        self._descend_accurately(batch, indices[~is_final], x[~is_final])
        indices, x, costs = indices[is_final], x[is_final], costs[is_final]
        self._store_points(indices, x)
        slack = OPTIONS.cost_slack * self.compute_tolerances(indices, costs)
        is_mispredicted = ~(abs(self.costs[indices] - costs) <= slack)
        if batch.structure.linear.size:
            batch = replace(batch, structure=batch.structure.discard_linear_parameters())
            self._descend_accurately(batch, indices[is_mispredicted], x[is_mispredicted])

    def _descend_accurately(self, batch: FitBatch, indices: Indices, starts: Array) -> None:
        if indices.size:
            descents = descend_batch(batch, indices, starts)
            self._store_descents(batch, indices, descents, np.arange(len(indices)))

    def _store_points(self, indices: Indices, xs: Array) -> None:
        loss = self.batch.loss
        self.x[indices] = xs
        for span, tile in self.batch.generate_tiles(indices):
            residuals = tile.compute_residuals(xs[span])
            self.costs[indices[span]] = np.nan_to_num(
                loss.compute_costs(residuals), nan=np.inf, posinf=np.inf
            )
            ordered = loss.compute_gradient(residuals)[:, self._task.data_order]
            sums = sum_lagged_products(ordered, len(tile.structure.order))
            self.correlations[indices[span]] = sums / np.vecdot(ordered, ordered)
