"""Consecutive passes of Lloyd's algorithm with size bounds, on one block of dense rows.

On small data the interpreter would take far longer than a pass does. This kernel therefore runs
the ordinary passes of `constraints.descent`, and returns to it for every other decision.
"""

from dataclasses import dataclass
from math import inf, nan, sqrt
from typing import NamedTuple

from .gemm_ranking import Tile, fill_coefficients
from .horizons import adapt_horizons, widen_blocked_horizons
from .jit import Array, Count, jit_helper, jit_inline_ir, jit_kernel
from .priced_assignment import (
    PricedCenters,
    accumulate_residuals,
    add_price_offsets,
    assign_priced_tiles,
)
from .row_operations import accumulate_row
from .transportation import BALANCED, OUT_OF_MOVES, Graph, augment_paths, reset_nodes


@dataclass(frozen=True)
class StepOptions:
    #: Multiple of the step to the mean. Over-relaxation saves passes, and converges below 2.
    relaxation: float = 1.8
    #: Passes. A descent is abandoned once so many more, each with the last one's gain, would not
    #: reach its target.
    projected_passes: float = 12.0
    #: Relative difference from the expected gain, within which no label is taken to have changed.
    unchanged_gain_tolerance: float = 1e-3
    #: Fraction of the cost. With a smaller gain the step is exact, so that the descent can end.
    min_relaxed_gain: float = 1e-9
    #: Fraction of the total weight up to which a load is a rounding error.
    empty_load: float = 1e-14


OPTIONS = StepOptions()
_RELAXATION = OPTIONS.relaxation
_PROJECTED_PASSES = OPTIONS.projected_passes
_UNCHANGED_GAIN_TOLERANCE = OPTIONS.unchanged_gain_tolerance
_MIN_RELAXED_GAIN = OPTIONS.min_relaxed_gain
_EMPTY_LOAD = OPTIONS.empty_load


class PassLimits(NamedTuple):
    """The first `fixed_count` centers do not move. The other fields are as in `run_descent`."""

    fixed_count: int = 0
    max_passes: int = 1
    tolerance: float = 0.0
    target: float = inf


class Workspace(NamedTuple):
    """The rows, and every array that a pass writes."""

    rows: Array
    weights: Array
    total_weight: float
    is_spherical: bool
    centers: PricedCenters
    tile: Tile
    labels: Array
    costs: Array
    #: Scratch for one row's arcs, and an empty mask of the rows without a direction.
    candidates: Array
    is_zero: Array
    graph: Graph
    #: Both have shape (k, d).
    residuals: Array
    shifts: Array


def choose_step_factor(gain: float, expected_gain: float, cost: float, is_first: bool) -> float:
    """If no label has changed, an over-relaxed step leaves exactly `expected_gain`."""
    is_unchanged = abs(gain - expected_gain) <= _UNCHANGED_GAIN_TOLERANCE * gain
    return 1.0 if is_first or is_unchanged or gain < _MIN_RELAXED_GAIN * cost else _RELAXATION


def is_target_unreachable(gain: float, cost: float, target: float) -> bool:
    return cost - _PROJECTED_PASSES * gain > target


_choose_step_factor = jit_helper(choose_step_factor)
_is_target_unreachable = jit_helper(is_target_unreachable)


@jit_kernel
def run_passes(space: Workspace, limits: PassLimits) -> tuple[int, int, float, bool]:
    """Return the number of passes, and the last assignment's arc count, cost and optimality.

    The arc count is -1 if the last pass needs more memory, and has only moved the centers.
    """
    centers, pass_count, expected_gain = space.centers, Count(0), 0.0
    while True:
        arc_count, pass_count = _balance_loads(space), pass_count + 1
        if arc_count < 0:
            return pass_count, arc_count, inf, False
        arcs = space.graph.arcs[:arc_count]
        cost = _sum_clusters(space, arcs)
        mean_cost, nodes = cost / space.total_weight, space.graph.nodes
        is_optimal = adapt_horizons(
            nodes, arcs, space.labels, mean_cost, centers.prices, centers.horizons
        )
        gain = _compute_shifts(space, limits.fixed_count)
        if (
            pass_count >= limits.max_passes
            or not gain > max(limits.tolerance, _MIN_RELAXED_GAIN) * cost
            or (pass_count > 1 and _is_target_unreachable(gain, cost, limits.target))
        ):
            return pass_count, arc_count, cost, is_optimal
        factor = _choose_step_factor(gain, expected_gain, cost, pass_count == 1)
        expected_gain, vectors = (factor - 1) * (factor - 1) * gain, centers.ranking.exact.vectors
        for j in range(limits.fixed_count, len(vectors)):
            for column in range(vectors.shape[1]):
                vectors[j, column] += factor * space.shifts[j, column]
            if space.is_spherical:
                _normalize_row(vectors, j)


@jit_inline_ir
def _balance_loads(space: Workspace) -> int:
    """Assign the rows within the bounds. Return the number of arcs, or -1 on overflow."""
    centers, graph, ranking = space.centers, space.graph, space.centers.ranking
    vectors, squared_norms = ranking.exact.vectors, ranking.squared_norms
    while True:
        fill_coefficients(
            vectors, ranking.origin, ranking.scale, ranking.coefficients, squared_norms
        )
        add_price_offsets(centers.prices, float(ranking.scale[0]), squared_norms)
        arc_count = assign_priced_tiles(
            space.rows,
            space.weights,
            space.is_zero,
            centers,
            space.tile,
            space.labels,
            space.costs,
            graph.arcs,
            space.candidates,
        )
        if arc_count > len(graph.arcs):
            return -1
        reset_nodes(graph.nodes, space.labels, space.weights, centers.prices)
        arcs = graph.arcs[:arc_count]
        status = augment_paths(
            Graph(graph.nodes, arcs, graph.moves, graph.edges, graph.edge_indices, graph.counts),
            space.total_weight,
            centers.horizons,
        )
        if status == BALANCED:
            return arc_count
        if status == OUT_OF_MOVES:
            return -1
        if not widen_blocked_horizons(graph.nodes, centers.prices, centers.horizons):
            return -1


@jit_inline_ir
def _sum_clusters(space: Workspace, arcs: Array) -> float:
    """Fill the residuals, and return the total cost."""
    exact, residuals, cost = space.centers.ranking.exact, space.residuals, 0.0
    for j in range(len(residuals)):
        for column in range(residuals.shape[1]):
            residuals[j, column] = 0.0
    accumulate_residuals(space.rows, space.labels, space.weights, exact, residuals)
    for i in range(len(space.costs)):
        cost += space.weights[i] * space.costs[i]
    for index in range(len(arcs)):
        i, j = arcs[index].row, arcs[index].cluster
        flow_change = arcs[index].flow - (space.weights[i] if j == space.labels[i] else 0.0)
        if flow_change != 0 and j < len(residuals):
            cost += flow_change * arcs[index].cost
            accumulate_row(space.rows, i, exact, j, flow_change, residuals)
    return cost


@jit_inline_ir
def _compute_shifts(space: Workspace, fixed_count: int) -> float:
    """Fill the free centers' steps, and return their gain; NaN if a cluster is empty."""
    vectors, shifts, gain = space.centers.ranking.exact.vectors, space.shifts, 0.0
    for j in range(fixed_count, len(vectors)):
        load = space.graph.nodes[j].load
        load = load if load > _EMPTY_LOAD * space.total_weight else nan
        for column in range(vectors.shape[1]):
            shifts[j, column] = vectors[j, column] + space.residuals[j, column] / load
        if space.is_spherical:
            _normalize_row(shifts, j)
        for column in range(vectors.shape[1]):
            shifts[j, column] -= vectors[j, column]
            gain += shifts[j, column] * space.residuals[j, column]
    return gain


@jit_helper
def _normalize_row(vectors: Array, j: int) -> None:
    squared_norm = 0.0
    for column in range(vectors.shape[1]):
        squared_norm += vectors[j, column] * vectors[j, column]
    for column in range(vectors.shape[1]):
        vectors[j, column] /= sqrt(squared_norm)
