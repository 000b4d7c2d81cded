"""The prices and horizons that one assignment leaves for the next; see `priced_assignment`.

An assignment is optimal if no price changes by more than a horizon. Wide horizons make that likely,
and narrow ones keep the arcs few. Adapting them is this project's own heuristic.
"""

from dataclasses import dataclass
from math import inf, sqrt

from .jit import Array, jit_kernel


@dataclass(frozen=True)
class HorizonOptions:
    #: Fraction of a cluster's mean squared distance: its first horizon.
    initial_fraction: float = 0.25
    #: Factor by which horizons grow when the arcs do not suffice.
    growth: float = 3.0
    #: Arcs that a cluster's rows should have per row that it last gave up.
    arcs_per_move: float = 6.0
    #: Arcs that they should have in addition, per square root of the mean cluster size.
    arcs_per_root_size: float = 16.0
    #: Arcs per row of a mean cluster at which that number is capped.
    max_arcs_per_row: float = 4.0
    #: Factor by which a horizon may change toward that number in one step.
    max_adjustment: float = 2.0
    #: Fraction of the mean squared distance below which no horizon falls, as tied rows would
    #: otherwise drive it to 0.
    min_fraction: float = 1e-6


OPTIONS = HorizonOptions()
_GROWTH = OPTIONS.growth
_ARCS_PER_MOVE = OPTIONS.arcs_per_move
_ARCS_PER_ROOT_SIZE = OPTIONS.arcs_per_root_size
_MAX_ARCS_PER_ROW = OPTIONS.max_arcs_per_row
_MAX_ADJUSTMENT = OPTIONS.max_adjustment
_MIN_FRACTION = OPTIONS.min_fraction


@jit_kernel
def widen_blocked_horizons(nodes: Array, prices: Array, horizons: Array) -> bool:
    """Prepare to repeat an assignment whose arcs did not suffice. Return False on overflow."""
    are_finite = True
    for j in range(len(prices)):
        prices[j] = nodes[j].price - nodes[-1].price
        # One horizon serves the arcs both to and from the outlier cluster.
        if nodes[j].is_blocked or j == len(prices) - 1:
            horizons[j] *= _GROWTH
        are_finite &= horizons[j] < inf
    return are_finite


@jit_kernel
def adapt_horizons(
    nodes: Array, arcs: Array, labels: Array, mean_cost: float, prices: Array, horizons: Array
) -> bool:
    """Update `prices` and `horizons` after an assignment, and return whether it was optimal."""
    min_change, max_change, min_price, max_price, min_horizon = inf, -inf, inf, -inf, inf
    for j in range(len(prices)):
        price, nodes[j].arc_count = nodes[j].price - nodes[-1].price, 0
        if price < inf:
            change, min_horizon = price - prices[j], min(min_horizon, horizons[j])
            min_change, max_change = min(min_change, change), max(max_change, change)
            min_price, max_price = min(min_price, price), max(max_price, price)
        prices[j] = price
    for arc in range(len(arcs)):
        label = labels[arcs[arc].row]
        nodes[label].arc_count += 1
        if arcs[arc].cluster == len(prices) - 1:
            # The outlier cluster's horizon admitted this arc, and with it the row's best one.
            nodes[label].arc_count -= 2
            nodes[len(prices) - 1].arc_count += 2
    mean_size = len(labels) / (len(prices) - 1)
    for j in range(len(prices)):
        target = _ARCS_PER_MOVE * nodes[j].move_count + _ARCS_PER_ROOT_SIZE * sqrt(mean_size)
        factor = min(target, _MAX_ARCS_PER_ROW * mean_size) / (nodes[j].arc_count + 1)
        factor = max(min(factor, _MAX_ADJUSTMENT), 1 / _MAX_ADJUSTMENT)
        # Without this limit, the horizon of a cluster that never has enough arcs would overflow.
        limit = max(horizons[j], max_price - min_price + mean_cost)
        floor = _MIN_FRACTION * mean_cost if mean_cost > 0 else horizons[j]
        horizons[j] = max(min(factor * horizons[j], limit), floor)
    return max_change - min_change <= min_horizon
