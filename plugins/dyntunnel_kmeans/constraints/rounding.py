"""From an assignment that splits rows to one label per row, and prices that reproduce the labels.

With unequal weights that is the generalized assignment problem, which is NP-hard. Each split row
first goes to its largest part. Moves and exchanges of boundary rows then repair the bounds and
lower the cost, which is this project's own heuristic. A small problem, or one that this does not
repair, goes to HiGHS.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy.optimize import Bounds, LinearConstraint, milp
from scipy.sparse import csr_array
from scipy.sparse.csgraph import connected_components

from ..kernels.jit import Array
from .specification import LoadBounds


@dataclass(frozen=True)
class RoundingOptions:
    #: Moves, the cheapest ones, that the repair considers between two clusters.
    moves_per_edge: int = 40
    #: Fraction of the cost that a round of exchanges must gain for another to follow.
    min_round_gain: float = 1e-4
    #: Arcs, the cheapest ones, that enter the integer program.
    max_program_arcs: int = 3000
    #: Branch-and-bound nodes at most. Unlike a time limit, this keeps the result reproducible.
    max_program_nodes: int = 2000
    #: Fraction of a weight or of a violation below which a part of it is a rounding error.
    weight_tolerance: float = 1e-9
    #: Fraction of the mean cost below which a reduced cost is a tie that rounding has perturbed.
    tie_tolerance: float = 1e-11
    #: Fraction of the mean cost by which prices move at most to break ties.
    max_price_change: float = 1e-6


OPTIONS = RoundingOptions()


type _Edges = dict[int, dict[int, Array]]


class _Chain(NamedTuple):
    """Exchanges of rows along a path of clusters."""

    path: list[int]
    arcs: list[int]
    #: The last cluster's load afterward.
    load: float
    #: The changes in the total violation and in the priced cost.
    violation_change: float
    cost: float


def group_arcs_by_row(arcs: Array) -> tuple[Array, Array]:
    """Return each boundary row's first arc, and each arc's index among the boundary rows."""
    is_first = np.diff(arcs["row"], prepend=-1) != 0
    return np.flatnonzero(is_first), np.cumsum(is_first) - 1


def _select_exchange(outgoing: Array, incoming: Array, index: Any) -> list[int]:
    """Return the arcs of one entry in the result of `ArcChoice._tabulate_exchanges`."""
    row, column = divmod(int(index), len(incoming) + 1)
    return [*outgoing[row : row + 1], *incoming[column : column + 1]]


class ArcChoice:
    """One chosen arc for each boundary row, and the resulting labels and loads."""

    def __init__(self, arcs: Array, labels: Array, weights: Array, prices: Array) -> None:
        self.arcs, self._labels, self._row_weights = arcs, labels, weights
        self._clusters, self._weights = arcs["cluster"].astype(int), weights[arcs["row"]]
        starts, self._groups = group_arcs_by_row(arcs)
        self._cluster_count = len(prices)
        self._priced_costs = arcs["cost"] + prices[self._clusters]
        self.chosen = np.lexsort((-arcs["flow"], self._groups))[starts]

    def get_labels(self) -> Array:
        labels = self._labels.copy()
        labels[self.arcs["row"][self.chosen]] = self._clusters[self.chosen]
        return labels

    def compute_loads(self) -> Array:
        return np.bincount(self.get_labels(), self._row_weights, self._cluster_count)

    def _get_source_clusters(self) -> Array:
        """Return, for each arc, the cluster that is currently chosen for its row."""
        return np.asarray(self._clusters[self.chosen][self._groups])

    def _compute_reduced_costs(self) -> Array:
        return np.asarray(self._priced_costs - self._priced_costs[self.chosen][self._groups])

    def keep_split_rows(self) -> None:
        """Make a row an outlier only if all of its weight is in the outlier cluster."""
        is_kept = (self._clusters < self._cluster_count - 1) & (
            self.arcs["flow"] > OPTIONS.weight_tolerance * self._weights
        )
        was_outlier = self._get_source_clusters() == self._cluster_count - 1
        arcs = np.flatnonzero(is_kept & was_outlier)
        self.chosen[self._groups[arcs]] = arcs

    def repair_bounds(self, bounds: LoadBounds) -> bool:
        """Return whether the bounds hold afterward."""
        loads = self.compute_loads()
        while (violations := bounds.compute_violations(loads)).any():
            edges = self._list_moves()
            is_changed, has_progress = np.zeros(len(loads), bool), False
            for j in np.argsort(-violations, kind="stable")[: np.count_nonzero(violations)]:
                if not is_changed[j]:
                    has_progress |= self._repair_cluster(j, edges, loads, bounds, is_changed)
            if not has_progress:
                return False
            previous_total, loads = violations.sum(), self.compute_loads()
            if not bounds.compute_violations(loads).sum() < previous_total:
                return False
        return True

    def exchange_rows(self, bounds: LoadBounds, total_cost: float) -> None:
        """Lower the cost of a feasible choice, by moves and exchanges between pairs of clusters."""
        gain = np.inf
        while gain > OPTIONS.min_round_gain * abs(total_cost):
            edges, loads, gain = self._list_moves(), self.compute_loads(), 0.0
            own_costs = self.arcs["cost"][self.chosen][self._groups]
            cost_changes = self._weights * (self.arcs["cost"] - own_costs)
            is_moved = np.zeros(len(self.chosen), bool)
            pairs = [(a, b) for a in edges for b in edges[a] if a < b]
            for a, b in pairs:
                outgoing, incoming = (
                    arcs[~is_moved[self._groups[arcs]]] for arcs in (edges[a][b], edges[b][a])
                )
                transfers, costs = self._tabulate_exchanges(outgoing, incoming, cost_changes)
                violations = bounds.compute_violations(loads[a] - transfers, a)
                violations += bounds.compute_violations(loads[b] + transfers, b)
                index = np.where(violations > 0, np.inf, costs).argmin()
                if costs[index] < 0 and not violations[index]:
                    arcs = _select_exchange(outgoing, incoming, index)
                    self.chosen[self._groups[arcs]], is_moved[self._groups[arcs]] = arcs, True
                    loads[[a, b]] += -transfers[index], transfers[index]
                    gain -= costs[index]

    def _tabulate_exchanges(
        self, outgoing: Array, incoming: Array, costs: Array
    ) -> tuple[Array, Array]:
        """Return the net weight and the cost of each pair of an outgoing and an incoming move."""
        # The last entry of each axis is no move.
        weights = (np.append(self._weights[arcs], 0) for arcs in (outgoing, incoming))
        move_costs = (np.append(costs[arcs], 0) for arcs in (outgoing, incoming))
        return np.subtract.outer(*weights).ravel(), np.add.outer(*move_costs).ravel()

    def _list_moves(self) -> _Edges:
        """Return ``edges[a][b]``: the cheapest arcs that would move a row from a to b.

        It also updates `_move_costs`, which `_extend_chain` reads.
        """
        self._move_costs = self._weights * self._compute_reduced_costs()
        sources = self._get_source_clusters()
        keys = sources * self._cluster_count + self._clusters
        order = np.lexsort((self._move_costs, keys))
        order = order[sources[order] != self._clusters[order]]
        edges: _Edges = {j: {} for j in range(self._cluster_count)}
        if not len(order):
            return edges
        for moves in np.split(order, np.flatnonzero(np.diff(keys[order])) + 1):
            a, b = divmod(int(keys[moves[0]]), self._cluster_count)
            edges[a][b] = moves[: OPTIONS.moves_per_edge]
            edges[b].setdefault(a, moves[:0])
        return edges

    def _repair_cluster(
        self,
        start: int,
        edges: _Edges,
        loads: Array,
        bounds: LoadBounds,
        is_changed: Array,
    ) -> bool:
        """Search breadth-first for a chain of exchanges that lowers the total violation.

        Each exchange repairs one cluster as far as it can, and may pass the violation on.
        """
        frontier, visited = [_Chain([start], [], loads[start], 0.0, 0.0)], {start}
        min_gain = OPTIONS.weight_tolerance * float(bounds.compute_violations(loads[start], start))
        while frontier:
            successors, solutions = [], []
            for chain in frontier:
                for b in edges[chain.path[-1]]:
                    if b in chain.path or is_changed[b]:
                        continue
                    successor = self._extend_chain(chain, b, edges, loads[b], bounds, min_gain)
                    if successor and successor.violation_change < -min_gain:
                        solutions.append(successor)
                    elif successor and b not in visited:
                        visited.add(b)
                        successors.append(successor)
            if solutions:
                best = min(solutions, key=lambda chain: chain.cost / -chain.violation_change)
                self.chosen[self._groups[best.arcs]], is_changed[best.path] = best.arcs, True
                return True
            frontier = successors
        return False

    def _extend_chain(
        self, chain: _Chain, b: int, edges: _Edges, load: float, bounds: LoadBounds, min_gain: float
    ) -> _Chain | None:
        """Move a row to cluster b, or one from it, or both. Return None if that repairs nothing."""
        a = chain.path[-1]
        outgoing, incoming = edges[a][b], edges[b][a]
        outgoing = outgoing[~np.isin(self._groups[outgoing], self._groups[chain.arcs])]
        transfers, costs = self._tabulate_exchanges(outgoing, incoming, self._move_costs)
        costs = chain.cost + costs.clip(min=0)
        source_changes = bounds.compute_violations(chain.load - transfers, a)
        source_changes -= bounds.compute_violations(np.array(chain.load), a)
        total_changes = source_changes + bounds.compute_violations(load + transfers, b)
        total_changes -= bounds.compute_violations(np.array(load), b)
        total_changes += chain.violation_change
        if (repairs := np.flatnonzero(total_changes < -min_gain)).size:
            index = repairs[
                np.lexsort((total_changes[repairs], costs[repairs] / -total_changes[repairs]))[0]
            ]
        elif source_changes.min() < -min_gain:
            index = np.lexsort((costs, (total_changes / min_gain).round(), source_changes))[0]
        else:
            return None
        arcs = [*chain.arcs, *_select_exchange(outgoing, incoming, index)]
        return _Chain(
            [*chain.path, b], arcs, load + transfers[index], total_changes[index], costs[index]
        )

    def solve_integer_program(self, bounds: LoadBounds, max_seconds: float) -> bool:
        """Choose among the cheapest arcs. Keep the choice unless the result is feasible."""
        move_costs = self._weights * self._compute_reduced_costs()
        is_chosen = np.isin(np.arange(len(self.arcs)), self.chosen)
        cheapest = np.argsort(np.where(is_chosen, np.inf, move_costs))[: OPTIONS.max_program_arcs]
        if not len(moves := cheapest[~is_chosen[cheapest]]):
            return False
        indices, sources = np.arange(len(moves)), self.chosen[self._groups[moves]]
        unit, shape = self._weights[moves].mean(), (self._cluster_count, len(moves))
        weights, loads = self._weights[moves] / unit, self.compute_loads()
        inflows = csr_array((weights, (self._clusters[moves], indices)), shape)
        outflows = csr_array((weights, (self._clusters[sources], indices)), shape)
        one_per_row = csr_array((np.ones(len(moves)), (self._groups[moves], indices)))
        costs = weights * (self.arcs["cost"][moves] - self.arcs["cost"][sources])
        result = milp(
            costs / (abs(costs).mean() or 1),
            integrality=1,
            bounds=Bounds(0, 1),
            constraints=[
                LinearConstraint(inflows - outflows, *((bound - loads) / unit for bound in bounds)),
                LinearConstraint(one_per_row, 0, 1),
            ],
            options={
                "node_limit": OPTIONS.max_program_nodes,
                "mip_rel_gap": 0,
                "time_limit": max_seconds,
            },
        )
        if result.x is None:
            return False
        previous, selected = self.chosen.copy(), moves[result.x > 0.5]
        self.chosen[self._groups[selected]] = selected
        if is_violated := bounds.compute_violations(self.compute_loads()).any():
            self.chosen = previous
        return not is_violated

    def compute_tie_breaks(self, mean_cost: float, max_change: float) -> Array:
        """Return small changes to the prices, after which the chosen arcs are strictly cheapest.

        The solver leaves a row tied on each edge of its last paths. Ties on a cycle must remain.
        """
        size, reduced_costs = self._cluster_count, self._compute_reduced_costs()
        sources = self._get_source_clusters()
        tolerance = OPTIONS.tie_tolerance * (mean_cost + abs(self._priced_costs))
        is_tied = (abs(reduced_costs) <= tolerance) & (sources != self._clusters)
        a, b = sources[is_tied], self._clusters[is_tied]
        graph = csr_array((np.ones(len(a)), (a, b)), (size, size))
        count, components = connected_components(graph, connection="strong")
        a, b = np.unique([components[a], components[b]], axis=1)
        a, b, levels = a[a != b], b[a != b], np.zeros(count)
        # Longest paths in the acyclic graph of components: each tie leads to a higher level.
        while (levels[b] <= levels[a]).any():
            np.maximum.at(levels, b, levels[a] + 1)
        max_change = min(max_change, OPTIONS.max_price_change * mean_cost)
        max_change = reduced_costs[reduced_costs > tolerance].min(initial=max_change)
        return np.asarray(levels[components] * max_change / (levels.max() + 1))
