"""The transportation problem with few sinks, by successive shortest paths between clusters.

Sources: Ahuja, Magnanti and Orlin (1993), "Network Flows", for successive shortest paths; Tokuyama
and Nakano (1995), "Efficient Algorithms for the Hitchcock Transportation Problem", for the graph on
the sinks; Fredman, Sedgewick, Sleator and Tarjan (1986), "The Pairing Heap".

Notation: the nodes are the clusters and one *slack node*. A *move* shifts weight from one arc of a
row to another; see `priced_assignment`. The edge a -> b has a heap of the moves from a to b, keyed
by their change in cost, and its length is the least key + p_b - p_a. A cluster's *quota* is the
weight that it should hold, within its bounds, and its *excess* is its weight minus its quota. Edges
of key 0 to and from the slack node change a quota. All lengths stay at least 0, so the assignment
is optimal once no excess is left. With integer weights and bounds, all flows are integers.
"""

from math import inf
from typing import NamedTuple

import numpy as np

from .jit import Array, Count, jit_helper, jit_kernel

#: Fraction of a bound by which a sum of weights may miss it, since the sum is rounded.
MAX_ROUNDING_ERROR = 1e-12
#: The results of `augment_paths`.
BALANCED, BLOCKED, OUT_OF_MOVES = range(3)

NODE = np.dtype(
    [(name, float) for name in ("price", "lower", "upper", "load", "quota", "excess", "distance")]
    # `move_count` counts the moves out of the cluster. `queue` is the array of reached nodes.
    + [(name, int) for name in ("first_edge", "move_count", "is_settled", "is_blocked", "queue")]
    # The last edge of its shortest path. `parent_move` is -1 for an edge of the slack node.
    + [(name, int) for name in ("parent", "parent_move", "source_arc")]
    # The arcs of the cluster's rows; see `horizons`.
    + [("arc_count", int)]
)
_MOVE = np.dtype(
    [("key", float)] + [(name, np.int32) for name in ("source", "target", "child", "sibling")]
)
_EDGE = np.dtype([(name, np.int32) for name in ("target", "heap", "next")])


class Graph(NamedTuple):
    nodes: Array
    arcs: Array
    moves: Array
    edges: Array
    #: For each pair of clusters, the index of its edge, or 0. Index 0 is no edge and no move.
    edge_indices: Array
    #: The next free index in `moves` and in `edges`.
    counts: Array


def allocate_graph(nodes: Array, arcs: Array, move_count: int) -> Graph:
    size = len(nodes)
    moves, edges = np.empty(move_count, _MOVE), np.empty(min(move_count, size * size), _EDGE)
    return Graph(nodes, arcs, moves, edges, np.empty((size, size), np.int32), np.empty(2, int))


def balance_clusters(nodes: Array, arcs: Array, total_weight: float, horizons: Array) -> bool:
    """Change the arcs' flows and the nodes' prices until each `load` is within its bounds.

    The slack node is last. Return False if the arcs do not suffice; the nodes with `is_blocked`
    then need more. `total_weight` and `horizons` set the tolerances of the loads and the prices.
    """
    status, move_count = OUT_OF_MOVES, 2 * len(arcs) + 2 * len(nodes)
    while status == OUT_OF_MOVES:
        status = augment_paths(allocate_graph(nodes, arcs, move_count), total_weight, horizons)
        move_count *= 2
    return status == BALANCED


@jit_kernel
def reset_nodes(nodes: Array, labels: Array, weights: Array, prices: Array) -> None:
    """Start from the labels that are cheapest at these prices."""
    for j in range(len(nodes)):
        nodes[j].price = prices[j] if j < len(prices) else 0.0
        nodes[j].load, nodes[j].move_count = 0.0, 0
    for i in range(len(labels)):
        nodes[labels[i]].load += weights[i]


@jit_kernel
def augment_paths(graph: Graph, total_weight: float, horizons: Array) -> int:
    """Send each node's excess along shortest paths. Return BALANCED, BLOCKED or OUT_OF_MOVES."""
    nodes, arcs, slack = graph.nodes, graph.arcs, len(graph.nodes) - 1
    tolerance, price_tolerance = MAX_ROUNDING_ERROR * total_weight / slack / 8, inf
    graph.counts[0] = graph.counts[1] = 1
    for a in range(slack):
        price_tolerance = min(price_tolerance, MAX_ROUNDING_ERROR * horizons[a])
        for b in range(slack):
            graph.edge_indices[a, b] = 0
    nodes[slack].excess, nodes[slack].is_blocked = 0.0, 0
    for j in range(slack):
        node = nodes[j]
        if abs(node.price - nodes[slack].price) <= price_tolerance:
            node.quota = min(max(node.load, node.lower), node.upper)
        else:
            node.quota = node.upper if node.price > nodes[slack].price else node.lower
        node.excess, node.first_edge = node.load - node.quota, 0
        node.is_blocked = 0
        nodes[slack].excess -= node.excess
    has_capacity, status = True, Count(BALANCED)
    for arc in range(len(arcs)):
        if arcs[arc].flow > 0:
            has_capacity &= _push_moves(graph, arc)
    for source in range(len(nodes)):
        node = nodes[source]
        while node.excess > tolerance and has_capacity and not node.is_blocked:
            target = _find_shortest_path(graph, source, tolerance / len(nodes))
            if target < 0:
                for j in range(len(nodes)):
                    nodes[j].is_blocked |= nodes[j].is_settled
                status = Count(BLOCKED)
                break
            has_capacity = _push_flow(graph, source, target)
    return status if has_capacity else OUT_OF_MOVES


@jit_helper
def _push_flow(graph: Graph, source: int, target: int) -> bool:
    """Send as much as possible along the path. Return False if the heaps overflow."""
    nodes, arcs, moves, slack = graph.nodes, graph.arcs, graph.moves, len(graph.nodes) - 1
    amount, j, has_capacity = min(nodes[source].excess, -nodes[target].excess), target, True
    while j != source:
        node, parent = nodes[j], nodes[nodes[j].parent]
        if node.parent_move < 0:
            capacity = parent.upper - parent.quota if j == slack else node.quota - node.lower
        else:
            node.source_arc = moves[node.parent_move].source
            # Consecutive moves of one row are one move. The arc between them would otherwise
            # limit the amount to its flow, which may be a rounding error, in every augmentation.
            while node.parent != source and parent.parent_move >= 0:
                if moves[parent.parent_move].target != node.source_arc:
                    break
                node.source_arc, node.parent = moves[parent.parent_move].source, parent.parent
                parent = nodes[node.parent]
            capacity = arcs[node.source_arc].flow
        amount, j = min(amount, capacity), node.parent
    nodes[source].excess -= amount
    nodes[target].excess += amount
    j = target
    while j != source:
        node, parent = nodes[j], nodes[nodes[j].parent]
        if node.parent_move >= 0:
            target_arc = Count(moves[node.parent_move].target)
            if arcs[target_arc].flow == 0:
                has_capacity &= _push_moves(graph, target_arc)
            arcs[node.source_arc].flow -= amount
            arcs[target_arc].flow += amount
            parent.load, node.load = parent.load - amount, node.load + amount
            parent.move_count += 1
        elif j == slack:  # A saturated quota must equal its bound despite rounding.
            is_saturated = amount == parent.upper - parent.quota
            parent.quota = parent.upper if is_saturated else parent.quota + amount
        else:
            is_saturated = amount == node.quota - node.lower
            node.quota = node.lower if is_saturated else node.quota - amount
        j = node.parent
    return has_capacity


@jit_helper
def _find_shortest_path(graph: Graph, source: int, min_deficit: float) -> int:
    """Run Dijkstra's algorithm to the nearest deficit, and update the prices. Return it, or -1."""
    nodes, moves, slack = graph.nodes, graph.moves, len(graph.nodes) - 1
    for j in range(len(nodes)):
        nodes[j].distance, nodes[j].is_settled = inf, 0
    nodes[source].distance, nodes[0].queue = 0.0, source
    settled_count, reached_count = 0, Count(1)
    while settled_count < reached_count:
        nearest, distance = settled_count, inf
        for index in range(settled_count, reached_count):
            if nodes[nodes[index].queue].distance < distance:
                nearest, distance = index, nodes[nodes[index].queue].distance
        a = nodes[nearest].queue
        nodes[nearest].queue, nodes[settled_count].queue = nodes[settled_count].queue, a
        if nodes[a].excess < -min_deficit:
            for index in range(settled_count):
                node = nodes[nodes[index].queue]
                node.price += distance - node.distance
            return a
        nodes[a].is_settled, settled_count = 1, settled_count + 1
        # The slack node has an edge to or from each cluster whose quota can still change.
        for b in range(0 if a == slack else slack, slack if a == slack else slack + 1):
            if nodes[b].quota > nodes[b].lower if a == slack else nodes[a].quota < nodes[a].upper:
                reached_count = _relax_edge(nodes, a, b, 0.0, Count(-1), reached_count)
        edge_index = Count(0 if a == slack else nodes[a].first_edge)
        while edge_index:
            edge = graph.edges[edge_index]
            if not nodes[edge.target].is_settled:
                while edge.heap and graph.arcs[moves[edge.heap].source].flow == 0:
                    edge.heap = _pop_move(moves, Count(edge.heap))
                if edge.heap:
                    b, move = Count(edge.target), Count(edge.heap)
                    reached_count = _relax_edge(nodes, a, b, moves[move].key, move, reached_count)
            edge_index = Count(edge.next)
    return -1


@jit_helper
def _relax_edge(nodes: Array, a: int, b: int, key: float, move: int, reached_count: int) -> int:
    """Return the new number of reached nodes."""
    node, length = nodes[b], key + nodes[b].price - nodes[a].price
    distance = nodes[a].distance + (length if length > 0 else 0.0)
    if distance < node.distance:
        if node.distance == inf:
            nodes[reached_count].queue = b
            reached_count += 1
        node.distance, node.parent, node.parent_move = distance, a, move
    return reached_count


@jit_helper
def _push_moves(graph: Graph, source: int) -> bool:
    """Add the moves from this arc to the other arcs of its row. Return False on overflow."""
    arcs, counts, target = graph.arcs, graph.counts, source
    row, a = arcs[source].row, arcs[source].cluster
    while target > 0 and arcs[target - 1].row == row:
        target -= 1
    while target < len(arcs) and arcs[target].row == row:
        if target != source:
            if counts[0] == len(graph.moves):
                return False
            b, move = arcs[target].cluster, graph.moves[counts[0]]
            move.key, move.child = arcs[target].cost - arcs[source].cost, 0
            move.source, move.target = source, target
            if not graph.edge_indices[a, b]:
                edge = graph.edges[counts[1]]
                edge.target, edge.heap, edge.next = b, 0, graph.nodes[a].first_edge
                graph.edge_indices[a, b] = graph.nodes[a].first_edge = counts[1]
                counts[1] += 1
            edge = graph.edges[graph.edge_indices[a, b]]
            edge.heap = _meld_heaps(graph.moves, Count(edge.heap), counts[0])
            counts[0] += 1
        target += 1
    return True


@jit_helper
def _meld_heaps(moves: Array, first: int, second: int) -> int:
    if not (first and second):
        return first + second
    root, child = (second, first) if moves[second].key < moves[first].key else (first, second)
    moves[child].sibling, moves[root].child = moves[root].child, child
    return root


@jit_helper
def _pop_move(moves: Array, root: int) -> int:
    """Meld the root's children in pairs, and then all pairs from last to first."""
    first, pairs, heap = Count(moves[root].child), Count(0), Count(0)
    while first:
        second = Count(moves[first].sibling)
        remaining = Count(moves[second].sibling if second else 0)
        pair = _meld_heaps(moves, first, second)
        moves[pair].sibling, pairs, first = pairs, pair, remaining
    while pairs:
        remaining = Count(moves[pairs].sibling)
        heap, pairs = _meld_heaps(moves, heap, pairs), remaining
    return heap
