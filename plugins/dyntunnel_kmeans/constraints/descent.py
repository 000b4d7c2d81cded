"""Lloyd's algorithm with a constrained assignment step. `search.lloyd` has the notation."""

from dataclasses import dataclass
from math import inf
from typing import NamedTuple

import numpy as np

from ..kernels import priced_descent
from ..kernels.jit import Array
from ..kernels.priced_descent import PassLimits, choose_step_factor, is_target_unreachable
from ..search.deadlines import StopCheck
from ..search.lloyd import MAX_PASSES, is_converged
from .assignment import Assigner, Assignment, State


@dataclass(frozen=True)
class DescentOptions:
    #: Fraction of the cost below which a gain is a rounding error.
    min_gain: float = 1e-15
    #: Consecutive passes with such a gain that end a descent.
    max_stalled_passes: int = 3
    #: Consecutive passes without a new lowest cost that end a descent. Assignments that are only
    #: nearly optimal can make it cycle.
    max_unimproved_passes: int = 20


OPTIONS = DescentOptions()


class Descent(NamedTuple):
    assignment: Assignment
    pass_count: int
    #: Whether each free center is the mean of its rows.
    converged: bool


def compute_shifts(assigner: Assigner, assignment: Assignment, fixed_count: int) -> Array:
    """Return the step from each center to its cluster's optimal one."""
    centers, loads = assignment.state.centers, assignment.loads[:-1]
    means = centers + assignment.residuals / np.where(loads > 0, loads, inf)[:, None]
    shifts = assigner.dataset.metric.project_centers(means) - centers
    shifts[:fixed_count] = 0
    return np.asarray(shifts)


def are_centers_optimal(assigner: Assigner, assignment: Assignment, shifts: Array) -> bool:
    radius = np.sqrt(abs(assignment.total_cost) / assigner.total_weight)
    centers = assignment.state.centers
    return is_converged(assigner.dataset, shifts, centers, np.full(len(centers), radius))


def move_centers(assigner: Assigner, centers: Array, steps: Array, fixed_count: int) -> Array:
    moved = assigner.dataset.metric.project_centers(centers + steps)
    moved[:fixed_count] = centers[:fixed_count]
    return moved


def run_descent(
    assigner: Assigner,
    state: State,
    fixed_count: int,
    should_stop: StopCheck,
    tolerance: float = 0.0,
    max_passes: int = MAX_PASSES,
    target: float = inf,
) -> Descent:
    """Iterate until the centers are fixed, or a step gains less than `tolerance` of the cost."""
    pass_count, stall_count, expected_gain, previous_cost = 0, 0, 0.0, inf
    lowest_cost, lowest_pass = inf, 0
    while True:
        remaining_passes = 1 if should_stop() else max_passes - pass_count
        limits = PassLimits(fixed_count, int(remaining_passes), float(tolerance), float(target))
        assignment, count = assigner.advance_descent(state, limits)
        state, cost, pass_count = assignment.state, assignment.total_cost, pass_count + count
        shifts = compute_shifts(assigner, assignment, fixed_count)
        gain = float(np.vdot(shifts, assignment.residuals))
        if cost < lowest_cost:
            lowest_cost, lowest_pass = cost, pass_count
        is_cycling = pass_count - lowest_pass > OPTIONS.max_unimproved_passes
        is_last = pass_count >= max_passes or is_cycling or should_stop()
        may_fill = not is_last and cost < previous_cost
        if may_fill and (filled := _fill_empty_clusters(assigner, assignment, fixed_count)):
            state, previous_cost = filled, cost
            continue
        converged = are_centers_optimal(assigner, assignment, shifts)
        if converged and not assignment.is_optimal and not is_last:
            continue
        is_unreachable = pass_count > 1 and is_target_unreachable(gain, cost, target)
        # With the cosine, a gain near 0 is a rounding error of either sign.
        stall_count = stall_count + 1 if gain < OPTIONS.min_gain * cost else 0
        is_stalled = stall_count > OPTIONS.max_stalled_passes or abs(gain) < tolerance * cost
        if converged or is_last or is_unreachable or is_stalled:
            return Descent(assignment, pass_count, converged)
        factor = choose_step_factor(gain, expected_gain, cost, pass_count == 1)
        centers = move_centers(assigner, state.centers, factor * shifts, fixed_count)
        state, expected_gain = state._replace(centers=centers), (factor - 1) ** 2 * gain


def _fill_empty_clusters(
    assigner: Assigner, assignment: Assignment, fixed_count: int
) -> State | None:
    """Move the free centers of empty clusters to the costliest rows. Return None if none moves."""
    loads, state = assignment.loads[fixed_count:-1], assignment.state
    is_empty = loads <= priced_descent.OPTIONS.empty_load * assigner.total_weight
    if not is_empty.any():
        return None
    empty_clusters = fixed_count + np.flatnonzero(is_empty)
    row_costs = assigner.weights * assignment.costs * (assignment.costs < state.prices[-1])
    rows = np.argsort(-row_costs, kind="stable")[: len(empty_clusters)]
    if not len(rows := rows[row_costs[rows] > 0]):
        return None
    centers, prices = state.centers.copy(), state.prices.copy()
    centers[empty_clusters[: len(rows)]] = assigner.dataset.read_as_centers(rows)
    prices[empty_clusters] = 0
    return State(centers, prices, state.horizons)
