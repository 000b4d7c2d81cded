"""Prices at which whole rows of unequal weight meet the bounds, so that `predict` is exact.

The method is tâtonnement: an overloaded cluster raises its price just until enough rows leave, and
an underloaded one lowers it. It starts from the prices of the linear relaxation, and alternates
with moving the centers. Such prices need not exist if the bounds have little slack. Their use here
is this project's own heuristic.
"""

from dataclasses import dataclass

import numpy as np

from ..kernels.jit import Array
from ..search.deadlines import is_past
from .assignment import Assigner, Assignment
from .descent import are_centers_optimal, compute_shifts, move_centers
from .rounding import group_arcs_by_row


@dataclass(frozen=True)
class PriceAdjustmentOptions:
    #: Factor by which the horizons grow, since whole rows need larger changes than split ones.
    horizon_growth: float = 4.0
    #: Passes over the rows at most.
    max_passes: int = 40
    #: Rounds of adjustment at most, between two passes.
    max_rounds: int = 200
    #: Fraction of the way to the next row's margin by which a price overshoots. With a small
    #: one, two full clusters would pass the same row back and forth.
    overshoot: float = 0.9
    #: Fraction by which the cost may exceed that of the relaxation. With few rows per cluster,
    #: exchanges of rows are far cheaper.
    max_excess_cost: float = 1e-3


OPTIONS = PriceAdjustmentOptions()


def find_priced_assignment(
    assigner: Assigner, fractional: Assignment, fixed_count: int, deadline: float
) -> Assignment | None:
    """Return a feasible assignment of each row to its cheapest cluster, if it costs little.

    Until `deadline`, the centers also move to the means.
    """
    state = fractional.state.scale_horizons(OPTIONS.horizon_growth)
    max_cost = (1 + OPTIONS.max_excess_cost) * fractional.total_cost
    for _ in range(OPTIONS.max_passes):
        assignment = assigner.assign_at_prices(state)
        if assigner.bounds.compute_violations(assignment.loads).any():
            if (prices := _adjust_prices(assigner, assignment, max_cost)) is None:
                return None
            state = state._replace(prices=prices)
            continue
        if assignment.total_cost > max_cost:
            return None
        shifts = compute_shifts(assigner, assignment, fixed_count)
        if is_past(deadline) or are_centers_optimal(assigner, assignment, shifts):
            return assignment
        state = state._replace(centers=move_centers(assigner, state.centers, shifts, fixed_count))
    return None


def _adjust_prices(assigner: Assigner, assignment: Assignment, max_cost: float) -> Array | None:
    """Return prices at which the bounds hold, if only the boundary rows move."""
    arcs, prices, bounds = assignment.arcs, assignment.state.prices.copy(), assigner.bounds
    if not len(arcs):
        return None
    clusters, weights = arcs["cluster"], assigner.weights[arcs["row"]]
    starts, groups = group_arcs_by_row(arcs)
    indices = np.arange(len(arcs))
    interior_loads = assignment.loads - np.bincount(clusters, arcs["flow"], len(prices))
    max_boundary_cost = max_cost - assignment.total_cost + arcs["flow"] @ arcs["cost"]
    for _ in range(OPTIONS.max_rounds):
        reduced_costs = arcs["cost"] + prices[clusters]
        reduced_costs -= np.minimum.reduceat(reduced_costs, starts)[groups]
        chosen = np.minimum.reduceat(np.where(reduced_costs == 0, indices, len(arcs)), starts)
        loads = interior_loads + np.bincount(clusters[chosen], weights[chosen], len(prices))
        if not (violations := bounds.compute_violations(loads)).any():
            return prices
        if weights[chosen] @ arcs["cost"][chosen] > max_boundary_cost:
            return None
        reduced_costs[chosen] = np.inf
        if (surpluses := violations * (loads > bounds.upper)).any():
            margins = np.minimum.reduceat(reduced_costs, starts)
            steps = _compute_price_steps(clusters[chosen], margins, weights[chosen], surpluses)
        else:
            steps = -_compute_price_steps(clusters, reduced_costs, weights, violations)
        if not np.isfinite(steps).all():
            return None
        prices += steps
    return None


def _compute_price_steps(clusters: Array, margins: Array, weights: Array, amounts: Array) -> Array:
    """Return, for each cluster, a step that exceeds the margins of `amounts` of its weight."""
    order = np.flatnonzero(amounts[clusters])
    order = order[np.lexsort((margins[order], clusters[order]))]
    boundaries = np.searchsorted(clusters[order], np.arange(len(amounts) + 1))
    steps = np.zeros(len(amounts))
    for j in np.flatnonzero(amounts):
        members = order[boundaries[j] : boundaries[j + 1]]
        sorted_margins = np.append(margins[members], np.inf)
        margin = sorted_margins[np.searchsorted(np.cumsum(weights[members]), amounts[j])]
        next_margin = sorted_margins.min(where=sorted_margins > margin, initial=np.inf)
        steps[j] = (1 - OPTIONS.overshoot) * margin + OPTIONS.overshoot * next_margin
    return steps
