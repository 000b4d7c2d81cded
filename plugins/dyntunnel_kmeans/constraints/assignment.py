"""The optimal assignment of rows to given centers, within bounds on the clusters' loads.

A row's weight may be split between clusters. Only the arcs within the horizons enter the solver
(see `kernels.priced_assignment` and `kernels.horizons`), so memory does not grow with n k.
"""

from collections.abc import Iterator
from math import inf
from typing import NamedTuple

import numpy as np

from ..kernels.horizons import OPTIONS, adapt_horizons, widen_blocked_horizons
from ..kernels.jit import Array
from ..kernels.priced_assignment import (
    ARC,
    accumulate_residuals,
    add_prices,
    assign_with_prices,
)
from ..kernels.priced_descent import PassLimits, run_passes
from ..kernels.row_operations import (
    KernelRows,
    ScaledCenters,
    is_dense,
    to_kernel_rows,
    to_read_only,
)
from ..kernels.transportation import NODE, balance_clusters, reset_nodes
from ..rows.block import Block
from ..rows.dataset import Dataset
from .specification import LoadBounds
from .workspace import count_uninterrupted_passes, create_workspace

_NO_ZERO_ROWS = np.empty(0, bool)


class State(NamedTuple):
    """Centers, and the warm start for their assignment."""

    centers: Array
    prices: Array
    #: None before the first assignment.
    horizons: Array | None = None

    def scale_horizons(self, factor: float) -> State:
        return self if self.horizons is None else self._replace(horizons=factor * self.horizons)


class Assignment(NamedTuple):
    state: State
    #: Each row's cluster and squared distance. A boundary row's are superseded by its `arcs`.
    labels: Array
    costs: Array
    arcs: Array
    loads: Array
    #: sum_i w_i (x_i - c_j), of shape (k, d).
    residuals: Array
    #: The weighted sum of squared distances.
    total_cost: float
    is_optimal: bool


class Assigner:
    """Assigns the rows of one dataset. Loads include the weights of rows without a direction."""

    def __init__(self, dataset: Dataset, bounds: LoadBounds, has_size_bounds: bool) -> None:
        self.dataset, self.bounds, self.has_size_bounds = dataset, bounds, has_size_bounds
        self.weights = to_read_only(dataset.weights)
        self.total_weight, self.has_outliers = float(self.weights.sum()), bounds.upper[-1] > 0
        self._nodes = np.zeros(len(bounds.lower) + 1, NODE)
        self._nodes["lower"][:-1], self._nodes["upper"][:-1] = bounds
        dataset.cache_blocks()
        self._workspace = (
            create_workspace(dataset, self.weights, self._nodes) if has_size_bounds else None
        )

    def assign_optimally(self, state: State) -> Assignment:
        while not (assignment := self.assign(state)).is_optimal:
            horizons = assignment.state.horizons
            assert horizons is not None
            if state.horizons is not None:
                horizons = np.maximum(horizons, state.horizons)
            state = assignment.state._replace(horizons=OPTIONS.max_adjustment * horizons)
        return assignment

    def assign(self, state: State) -> Assignment:
        """Return a feasible assignment, which is optimal or nearly so."""
        return self.advance_descent(state, PassLimits())[0]

    def advance_descent(self, state: State, limits: PassLimits) -> tuple[Assignment, int]:
        """Make one pass, or several on small data. Return the last assignment and pass count."""
        if not self.has_size_bounds:
            return self._trim_outliers(state.centers), 1
        if state.horizons is None or (self.has_outliers and state.prices[-1] == inf):
            state = self._initialize_horizons(state)
        if (workspace := self._workspace) is None:
            return self._assign_by_blocks(state), 1
        ranking, prices, horizons = workspace.centers
        centers, nodes = ranking.exact.vectors, self._nodes
        centers[:], prices[:], horizons[:] = state
        max_passes = min(limits.max_passes, count_uninterrupted_passes(workspace))
        pass_count, arc_count, total_cost, is_optimal = run_passes(
            workspace, limits._replace(max_passes=max_passes)
        )
        state = State(centers.copy(), prices.copy(), horizons.copy())
        if arc_count < 0:
            return self._assign_by_blocks(state), pass_count
        arcs, loads = workspace.graph.arcs[:arc_count], nodes["load"][:-1]
        arrays = workspace.labels, workspace.costs, arcs, loads, workspace.residuals
        labels, costs, arcs, loads, residuals = (array.copy() for array in arrays)
        assignment = Assignment(
            state, labels, costs, arcs, loads, residuals, total_cost, is_optimal
        )
        return assignment, pass_count

    def _initialize_horizons(self, state: State) -> State:
        nearest, size = self._trim_outliers(state.centers), len(state.prices)
        mean_cost = nearest.total_cost / self.total_weight or nearest.costs.max() or 1.0
        sums = np.bincount(nearest.labels, self.weights * nearest.costs, size)
        loads = np.bincount(nearest.labels, self.weights, size)
        scales = np.divide(sums, loads, out=np.full(size, mean_cost), where=sums > 0)
        prices = np.append(state.prices[:-1], nearest.state.prices[-1])
        return State(state.centers, prices, OPTIONS.initial_fraction * scales)

    def _assign_by_blocks(self, state: State) -> Assignment:
        centers, prices, horizons = state.centers, state.prices.copy(), np.array(state.horizons)
        while True:
            labels, costs, arcs, residuals = self._run_pass(centers, prices, horizons)
            nodes, initial_flows = self._nodes.copy(), arcs["flow"].copy()
            reset_nodes(nodes, labels, self.weights, prices)
            if balance_clusters(nodes, arcs, self.total_weight, horizons):
                break
            if not widen_blocked_horizons(nodes, prices, horizons):
                raise ValueError("size_min and size_max cannot be met within rounding error")
        flow_changes = arcs["flow"] - initial_flows
        total_cost = float(self.weights @ costs + flow_changes @ arcs["cost"])
        changed = np.flatnonzero(flow_changes)
        self._add_residuals(arcs[changed], flow_changes[changed], centers, residuals)
        mean_cost = total_cost / self.total_weight
        is_optimal = adapt_horizons(nodes, arcs, labels, mean_cost, prices, horizons)
        state, loads = State(centers, prices, horizons), nodes["load"][:-1]
        return Assignment(state, labels, costs, arcs, loads, residuals, total_cost, is_optimal)

    def assign_at_prices(self, state: State) -> Assignment:
        """Give each row its cheapest cluster, as `predict` does, regardless of the bounds."""
        assert state.horizons is not None
        labels, costs, arcs, residuals = self._run_pass(state.centers, state.prices, state.horizons)
        loads = np.bincount(labels, self.weights, len(state.prices))
        total_cost = float(self.weights @ costs)
        return Assignment(state, labels, costs, arcs, loads, residuals, total_cost, False)

    def evaluate_labels(self, assignment: Assignment, labels: Array) -> Assignment:
        """Return `assignment` with these labels instead, and no split row."""
        dataset, centers, weights = self.dataset, assignment.state.centers, self.weights
        rows = np.flatnonzero(labels != assignment.labels)
        costs, residuals = assignment.costs.copy(), self._sum_residuals(centers, labels, weights)
        kept = rows[labels[rows] < len(centers)]
        for i in kept:
            offsets = dataset.read_as_centers(np.array([i]))[0] - centers[labels[i]]
            is_zero = dataset.metric.find_zero_rows(dataset.data[[i]])
            costs[i] = 0 if is_zero is not None and is_zero[0] else offsets @ offsets
        return assignment._replace(
            labels=labels,
            costs=costs,
            loads=np.bincount(labels, weights, len(centers) + 1),
            residuals=residuals,
            total_cost=float((weights * (labels < len(centers))) @ costs),
        )

    def _trim_outliers(self, centers: Array) -> Assignment:
        """Assign each row to its nearest center, and then leave out the farthest rows."""
        size, weights = len(centers) + 1, self.weights
        prices = np.append(np.zeros(len(centers)), inf)
        results = assign_blocks(self.dataset, weights, State(centers, prices))
        labels, costs, arcs = _concatenate_results([result[2:] for result in results])
        if self.has_outliers:
            max_weight = self.bounds.upper[-1]
            rows = _find_farthest_rows(costs, weights, max_weight)
            flows = np.clip(max_weight - np.cumsum(weights[rows]) + weights[rows], 0, weights[rows])
            arcs = np.zeros((len(rows), 2), ARC)
            arcs["row"] = rows[:, None]
            arcs["cluster"][:, 0], arcs["cluster"][:, 1] = labels[rows], size - 1
            arcs["flow"][:, 0], arcs["flow"][:, 1] = weights[rows] - flows, flows
            arcs["cost"][:, 0] = costs[rows]
            weights = weights.copy()  # Subtracting the outliers from the sums would cancel.
            weights[rows] -= flows
            prices[-1], arcs = costs[rows[-1]], arcs.ravel()
        loads, total_cost = np.bincount(labels, weights, size), float(weights @ costs)
        loads[-1] = arcs["flow"][1::2].sum()
        residuals = self._sum_residuals(centers, labels, weights)
        state = State(centers, prices)
        return Assignment(state, labels, costs, arcs, loads, residuals, total_cost, True)

    def _run_pass(
        self, centers: Array, prices: Array, horizons: Array
    ) -> tuple[Array, Array, Array, Array]:
        residuals, results = np.zeros(centers.shape), []
        for block, rows, labels, costs, arcs in assign_blocks(
            self.dataset, self.weights, State(centers, prices, horizons)
        ):
            _accumulate_rows(rows, labels, block.weights, centers, residuals)
            results.append((labels, costs, arcs))
        return *_concatenate_results(results), residuals

    def _sum_residuals(self, centers: Array, labels: Array, weights: Array) -> Array:
        residuals = np.zeros(centers.shape)
        for block in self.dataset.blocks:
            block_weights = weights[block.row_slice] * (block.weights > 0)
            rows, block_labels = block.read_kernel_rows(), labels[block.row_slice]
            _accumulate_rows(rows, block_labels, block_weights, centers, residuals)
        return residuals

    def _add_residuals(self, arcs: Array, weights: Array, centers: Array, residuals: Array) -> None:
        """Add each arc's row to the residual of its cluster, with these weights."""
        dataset, step = self.dataset, self.dataset.blocks[0].data.shape[0]
        for start in range(0, len(arcs), step):
            batch, batch_weights = arcs[start : start + step], weights[start : start + step]
            rows, labels = dataset.data[batch["row"]], batch["cluster"].copy()
            if (is_zero := dataset.metric.find_zero_rows(rows)) is not None:
                batch_weights = batch_weights * ~is_zero
            rows = dataset.metric.transform_rows(to_kernel_rows(rows) if is_dense(rows) else rows)
            _accumulate_rows(to_kernel_rows(rows), labels, batch_weights, centers, residuals)


def _accumulate_rows(
    rows: KernelRows, labels: Array, weights: Array, centers: Array, residuals: Array
) -> None:
    scaled_centers = ScaledCenters.from_array(centers)
    accumulate_residuals(rows, labels, to_read_only(weights), scaled_centers, residuals)
    if not is_dense(rows):  # Sparse rows are summed without subtracting their centers.
        residuals -= np.bincount(labels, weights, len(centers) + 1)[:-1, None] * centers


def _concatenate_results(results: list[tuple[Array, Array, Array]]) -> tuple[Array, Array, Array]:
    if len(results) == 1:
        return results[0]
    labels, costs, arcs = (np.concatenate(arrays) for arrays in zip(*results, strict=True))
    return labels, costs, arcs


def assign_blocks(
    dataset: Dataset, weights: Array, state: State
) -> Iterator[tuple[Block, Array, Array, Array, Array]]:
    """Yield each block, its kernel rows, and the result of `assign_with_prices` for them."""
    horizons = np.zeros(len(state.prices)) if state.horizons is None else state.horizons
    centers = add_prices(dataset.prepare_centers(state.centers), state.prices, horizons)

    def assign_block(block: Block) -> tuple[Block, Array, Array, Array, Array]:
        rows, mask = block.read_kernel_rows(), block.zero_row_mask
        labels, costs, arcs = assign_with_prices(
            rows, weights[block.row_slice], _NO_ZERO_ROWS if mask is None else mask, centers
        )
        arcs["row"] += block.row_slice.start
        return block, rows, labels, costs, arcs

    return dataset.map_blocks(assign_block)


def _find_farthest_rows(costs: Array, weights: Array, min_weight: float) -> Array:
    """Return the fewest rows, farthest first, whose positive weights sum to `min_weight`."""
    count = int(2 * len(costs) * min_weight / weights.sum()) + 1
    while True:
        rows = np.argpartition(-costs, min(count, len(costs) - 1))[:count]
        rows = rows[weights[rows] > 0]
        rows = rows[np.lexsort((rows, -costs[rows]))]
        sums = np.cumsum(weights[rows])
        if (end := np.searchsorted(sums, min_weight)) < len(rows) or count >= len(costs):
            return rows[: end + 1]
        count *= 2
