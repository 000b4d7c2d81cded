"""The Levenberg-Marquardt method, vectorized over a batch of fits; see `damping` for its rules.

Each fit has its own damping, and leaves the batch when it ends. The state of a fit is its normal
equations, whose size does not depend on the number of residuals. `batch_projection` has the
notation. The tests that end a descent early are this project's heuristics.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from dyntunnel.problem.arrays import Array, Indices, Mask

from . import damping
from .batch_projection import FitBatch, select_rows
from .normal_equations import NormalEquations, add_ridge


@dataclass(frozen=True)
class BatchLevenbergMarquardtOptions:
    #: The limit on the trial steps of a descent.
    max_steps: int = 150
    #: A descent has converged if a Gauss-Newton step predicts a reduction below this fraction of
    #: the cost. That step is returned, and needs no further Jacobian.
    cost_tolerance: float = 1e-6
    #: It has also converged, in a curved or unbounded valley, if this many consecutive accepted
    #: steps each gain less than that.
    slow_window: int = 4
    #: A descent is abandoned if it is more than this many of its latest gains above the incumbent,
    #: but not before this many accepted steps.
    max_gains_to_incumbent: float = 12
    min_accepted_steps: int = 3
    #: The length of a parameter with a vanishing effect is at most this multiple of its scale.
    max_length_factor: float = 100


OPTIONS = BatchLevenbergMarquardtOptions()


class DescentLimits(NamedTuple):
    #: The number of trial steps.
    step_count: int = OPTIONS.max_steps
    #: The change of each nonlinear parameter in one step.
    step_lengths: Array | float = np.inf


DEFAULT_LIMITS = DescentLimits()


class BatchDescents(NamedTuple):
    x: Array
    #: inf for a descent whose start has no finite cost.
    costs: Array
    has_converged: Mask
    #: The normal equations at `x`.
    system: NormalEquations
    #: The last Gauss-Newton step from `x`, which has not been evaluated; 0 if there is none.
    final_steps: Array


def descend_batch(
    batch: FitBatch,
    indices: Indices,
    starts: Array,
    incumbent_costs: Array | None = None,
    limits: DescentLimits = DEFAULT_LIMITS,
    final_step_errors: float = 0.0,
) -> BatchDescents:
    """Descend from each row of `starts`, for the fit of `batch` at the same row of `indices`.

    A Gauss-Newton step of up to `final_step_errors` standard errors also counts as convergence, if
    the last gain ratio says that it will suffice. The caller must check that it does.
    """
    state = _BatchState(batch, indices, starts, incumbent_costs)
    active = np.flatnonzero(state.costs < np.inf)
    for _ in range(limits.step_count):
        if not active.size:
            break
        active = state.take_steps(active, limits.step_lengths, final_step_errors)
    return BatchDescents(state.x, state.costs, state.has_converged, state.system, state.final_steps)


def _linearize_batch(
    batch: FitBatch, indices: Indices, xs: Array, lengths: Array, is_warm: bool
) -> tuple[Array, Array, NormalEquations]:
    """Return `xs` with optimal linear parameters, and the costs and normal equations there."""
    count, size = len(xs), len(batch.structure.order)
    projected, costs = np.empty_like(xs), np.empty(count)
    system = NormalEquations(np.empty((count, size, size)), *np.empty((2, count, size)))
    for span, tile in batch.generate_tiles(indices):
        projection = tile.project_points(xs[span], is_warm)
        costs[span] = batch.loss.compute_costs(projection.residuals)
        # The differences must not be evaluated at NaN.
        is_finite = np.isfinite(costs[span] + projection.x.sum(axis=1))
        if not is_finite.all():
            projection.x[~is_finite], costs[span][~is_finite] = xs[span][~is_finite], np.inf
        projected[span] = projection.x
        system.assign_rows(span, tile.linearize_residuals(projection, lengths[span]))
    return projected, costs, system


class _BatchState:
    def __init__(
        self, batch: FitBatch, indices: Indices, starts: Array, incumbent_costs: Array | None
    ) -> None:
        self._batch, self._indices, self._incumbent_costs = batch, indices, incumbent_costs
        structure, count = batch.structure, len(starts)
        self._order, self._linear_count = structure.order, len(structure.linear)
        self._typical_lengths = structure.lengths[structure.nonlinear]
        self._lower = select_rows(batch.lower, indices)[:, self._order]
        self._upper = select_rows(batch.upper, indices)[:, self._order]
        self._rounding = batch.estimate_rounding()[indices]
        # A constant background adds rounding error, so it lengthens the best difference step.
        self._data_norms = np.sqrt(batch.data_norms * batch.signal_norms)[indices]
        lengths = np.broadcast_to(self._typical_lengths, (count, len(structure.nonlinear)))
        self.x, self.costs, self.system = _linearize_batch(
            batch, indices, starts, lengths, is_warm=False
        )
        self.has_converged, self.final_steps = np.zeros(count, bool), np.zeros_like(starts)
        self._damping = np.full(count, damping.OPTIONS.initial_damping)
        #: The latest gain ratio minus 1, which is about the rate of convergence.
        self._ratio_errors = np.ones(count)
        self._accepted_counts, self._rejection_counts, self._slow_counts = np.zeros((3, count), int)

    def take_steps(
        self, active: Indices, max_lengths: Array | float, final_step_errors: float
    ) -> Indices:
        """Try one step for each of the descents `active`. Return those that continue."""
        system, order = self.system.select_problems(active), self._order
        x, costs = self.x[active], self.costs[active]
        lower = select_rows(self._lower, active) - x[:, order]
        upper = select_rows(self._upper, active) - x[:, order]
        scales = np.maximum(abs(x[:, order[self._linear_count :]]), self._typical_lengths)
        weights = self._compute_weights(system, scales, costs)
        radii = np.full(len(order), np.inf)
        radii[self._linear_count :] = max_lengths
        step_bounds = np.maximum(lower, -radii), np.minimum(upper, radii)
        steps = system.solve_steps(*step_bounds, np.sqrt(self._damping[active, None]) * weights)
        predicted = system.predict_reductions(steps)
        tolerances = damping.compute_cost_tolerance(
            costs, OPTIONS.cost_tolerance, self._rounding[active]
        )

        is_ended = self._rejection_counts[active] >= damping.OPTIONS.max_trials
        is_ended |= ~np.isfinite(predicted)
        if is_ended.any():
            is_stationary = damping.is_stationary(system.gradients, lower, upper, costs)
            self.has_converged[active[is_ended & (is_stationary | (costs <= tolerances))]] = True
        limits = final_step_errors**2 * costs / self._batch.data.shape[1]
        limits = np.maximum(
            tolerances, np.minimum(limits, tolerances / self._ratio_errors[active] ** 2)
        )
        if (tested := np.flatnonzero(~is_ended & (predicted <= limits))).size:
            regularization = damping.compute_gauss_newton_damping(weights[tested])
            subsystem = system.select_problems(tested)
            final_steps = subsystem.solve_steps(lower[tested], upper[tested], regularization)
            is_small = abs(subsystem.predict_reductions(final_steps)) <= limits[tested]
            converged = tested[is_small]
            self.has_converged[active[converged]] = is_ended[converged] = True
            self.final_steps[active[converged, None], order] = final_steps[is_small]

        continuing = np.flatnonzero(~is_ended)
        x[:, order] = np.clip(
            x[:, order] + steps, select_rows(self._lower, active), select_rows(self._upper, active)
        )
        lengths = self._data_norms[active, None] / system.column_norms[:, self._linear_count :]
        lengths = np.where(
            lengths > 0, np.fmin(lengths, OPTIONS.max_length_factor * scales), scales
        )
        return self._evaluate_trials(
            active[continuing],
            x[continuing],
            lengths[continuing],
            predicted[continuing],
            tolerances[continuing],
        )

    def _evaluate_trials(
        self, active: Indices, trials: Array, lengths: Array, predicted: Array, tolerances: Array
    ) -> Indices:
        x, costs, system = _linearize_batch(
            self._batch, self._indices[active], trials, lengths, is_warm=True
        )
        gains = self.costs[active] - costs
        is_accepted = gains > 0
        accepted, rejected = active[is_accepted], active[~is_accepted]
        self._damping[rejected] = damping.increase_damping(
            self._damping[rejected], self._rejection_counts[rejected]
        )
        self._rejection_counts[rejected] += 1
        gains, costs = gains[is_accepted], costs[is_accepted]
        self.x[accepted], self.costs[accepted] = x[is_accepted], costs
        self.system.assign_rows(accepted, system.select_problems(is_accepted))
        self._damping[accepted] = damping.update_damping(
            self._damping[accepted], gains, predicted[is_accepted]
        )
        self._ratio_errors[accepted] = gains / predicted[is_accepted] - 1
        self._rejection_counts[accepted] = 0
        self._accepted_counts[accepted] += 1

        slow_counts = (self._slow_counts[accepted] + 1) * (gains <= tolerances[is_accepted])
        self._slow_counts[accepted] = slow_counts
        self.has_converged[accepted] = is_ended = slow_counts >= OPTIONS.slow_window
        if self._incumbent_costs is not None:
            is_uncompetitive = (
                costs - self._incumbent_costs[accepted] > OPTIONS.max_gains_to_incumbent * gains
            )
            is_ended |= is_uncompetitive & (
                self._accepted_counts[accepted] >= OPTIONS.min_accepted_steps
            )
        is_continuing = ~is_accepted
        is_continuing[is_accepted] = ~is_ended
        return active[is_continuing]

    def _compute_weights(self, system: NormalEquations, scales: Array, costs: Array) -> Array:
        """Linear parameters have weight 0, since they are solved for again at each trial."""
        count, matrices = self._linear_count, system.matrices
        fractions = matrices.diagonal(axis1=1, axis2=2)[:, count:]
        if count:
            couplings = matrices[:, :count, count:]
            solved = np.linalg.solve(add_ridge(matrices[:, :count, :count]), couplings)
            fractions = np.maximum(fractions - np.vecdot(couplings.mT, solved.mT), 0)
        norms, weights = system.column_norms[:, count:], np.zeros(system.gradients.shape)
        weights[:, count:] = damping.compute_damping_weights(
            norms * np.sqrt(fractions), norms, scales, costs[:, None]
        )
        return weights
