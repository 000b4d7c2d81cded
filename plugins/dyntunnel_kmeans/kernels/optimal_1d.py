"""Optimal one-dimensional K-means, by Lagrangian relaxation of the number of clusters.

Sources: Aggarwal, Schieber and Tokuyama (1994), "Finding a Minimum-Weight k-Link Path in Graphs
with the Concave Monge Property and Applications", for the relaxation and the splicing; Hirschberg
and Larmore (1987), "The Least Weight Subsequence Problem", for the queue. The first guesses of the
penalty and the fallback to bins are this project's own.

The clusters of sorted values are contiguous segments. With a penalty per segment in place of a
fixed k, one pass of dynamic programming finds the best segmentation. A search over the penalty
finds one with k segments, so neither time nor memory grows with k.

Notation: `values` and `weights` have shape (n,), with values sorted and distinct. Boundary b, from
0 to n, lies before ``values[b]``; the segment from `start` to `end` is ``values[start:end]``.
"""

from dataclasses import dataclass
from time import monotonic
from typing import NamedTuple

import numpy as np

from .jit import Array, RowIndex, jit_helper, jit_inline, jit_kernel, jit_standalone_reduction


@dataclass(frozen=True)
class Optimal1DOptions:
    #: Bins per cluster. After the deadline the problem is solved on bins instead of values.
    bins_per_cluster: int = 8
    #: Bins at least, which keeps that fallback accurate for a small k.
    min_bins: int = 1000
    #: Ratio of the bracket's two segment counts, above which the penalty is guessed from a model of
    #: the inertia instead of by the secant.
    wide_bracket_ratio: float = 1.1
    #: Segments added to that threshold, so that it also suits small counts.
    wide_bracket_margin: int = 2
    #: Fraction of the prefix sum of weights. Smaller weights are raised to it, so that no
    #: segment's weight rounds to 0.
    min_relative_weight: float = 1e-15
    #: Growth factor of the step in the galloping search for a crossover.
    gallop_factor: int = 4


OPTIONS = Optimal1DOptions()
_MIN_RELATIVE_WEIGHT = OPTIONS.min_relative_weight
_GALLOP_FACTOR = OPTIONS.gallop_factor

# The columns of `_Workspace.prefixes`.
_WEIGHT_SUM, _VALUE_SUM, _COST = range(3)


class _Segmentation(NamedTuple):
    #: The start of each segment, followed by the end of the last.
    boundaries: Array
    inertia: float

    @property
    def segment_count(self) -> int:
        return len(self.boundaries) - 1


class _Workspace(NamedTuple):
    """The tables of the dynamic program, each with n + 1 entries."""

    #: For the values before each boundary: their weight, their weighted sum, and their least
    #: penalized inertia. The last omits the sum of squares, which no segmentation changes.
    prefixes: Array
    #: The start of the last segment in that optimum.
    predecessors: Array
    #: The queue of starts that can still become optimal, and the first end for which each is.
    queue: Array
    crossovers: Array


def compute_optimal_centers(
    values: Array, weights: Array, n_clusters: int, deadline: float
) -> Array:
    """Return the optimal centers, of shape (k, 1). After `deadline` they are optimal for bins."""
    value_count = len(values)
    if value_count <= n_clusters:
        return np.resize(values, (n_clusters, 1))
    size = value_count + 1
    workspace = _Workspace(np.empty((size, 3)), *np.empty((3, size), np.int32))
    means = np.empty(value_count)

    def evaluate_boundaries(boundaries: Array) -> _Segmentation:
        return _Segmentation(boundaries, _fill_segment_means(values, weights, boundaries, means))

    # Two optimal segmentations bracket k.
    coarse = evaluate_boundaries(np.array([0, value_count], np.int32))
    fine = _Segmentation(np.arange(size), 0.0)
    latest, uses_model = coarse, True
    while coarse.segment_count < n_clusters < fine.segment_count and monotonic() < deadline:
        if uses_model:  # For smooth data the inertia is about c / k^2. This is minus its slope.
            penalty = 2 * latest.inertia * latest.segment_count**2 / n_clusters**3
        else:  # The secant slope finds a count inside the bracket, if any penalty does.
            penalty = (coarse.inertia - fine.inertia) / (fine.segment_count - coarse.segment_count)
        first_index = _solve_penalized(values, weights, penalty, workspace)
        latest = evaluate_boundaries(workspace.queue[first_index:].copy())
        if coarse.segment_count < latest.segment_count < fine.segment_count:
            coarse, fine = (
                (latest, fine) if latest.segment_count <= n_clusters else (coarse, latest)
            )
            narrow = OPTIONS.wide_bracket_ratio * coarse.segment_count + OPTIONS.wide_bracket_margin
            uses_model = fine.segment_count > narrow
        elif uses_model:
            uses_model = False
        else:
            break
    if monotonic() > deadline and coarse.segment_count < n_clusters < fine.segment_count:
        bins = _bin_values(values, weights, OPTIONS.bins_per_cluster * n_clusters)
        return compute_optimal_centers(*bins, n_clusters, np.inf)
    boundaries = _splice_boundaries(coarse.boundaries, fine.boundaries, n_clusters)
    evaluate_boundaries(boundaries.astype(np.int32))
    return means[:n_clusters, None].copy()


def _bin_values(values: Array, weights: Array, bin_count: int) -> tuple[Array, Array]:
    """Return the means and weight sums of bins that end at quantiles and at the widest gaps."""
    bin_count = min(max(bin_count, OPTIONS.min_bins), len(values) - 1)
    widest_gaps = np.argpartition(np.diff(values), -bin_count)[-bin_count:] + 1
    starts = np.union1d(np.arange(bin_count) * len(values) // bin_count, widest_gaps)
    weight_sums = np.add.reduceat(weights, starts)
    return np.add.reduceat(weights * values, starts) / weight_sums, weight_sums


def _splice_boundaries(coarse: Array, fine: Array, n_clusters: int) -> Array:
    """Join a prefix of `fine` to a suffix of `coarse`, to get exactly `n_clusters` segments.

    If both are optimal for the same penalty, so is the result.
    """
    missing_count = n_clusters + 1 - len(coarse)
    if len(fine) == n_clusters + 1 or not missing_count:
        return fine if missing_count else coarse
    # Switch at a segment of `fine` that lies within one of `coarse`.
    index = int(np.argmax(fine[missing_count + 1 : n_clusters + 1] <= coarse[1:]))
    return np.concatenate([fine[: index + missing_count + 1], coarse[index + 1 :]])


@jit_kernel
def _solve_penalized(values: Array, weights: Array, penalty: float, workspace: _Workspace) -> int:
    """Write the optimal boundaries to the end of ``workspace.queue``; return their first index."""
    first = 0
    for last in range(1, len(values)):
        # No optimal segment spans a gap whose two values alone cost more than the penalty.
        # Restarting the prefix sums there preserves their precision.
        left, right = weights[last - 1], weights[last]
        if (values[last] - values[last - 1]) ** 2 * left * right > penalty * (left + right):
            _solve_range(values, weights, first, last, penalty, workspace)
            first = last
    _solve_range(values, weights, first, len(values), penalty, workspace)
    index = boundary = len(values)
    while boundary:
        workspace.queue[index] = boundary
        index, boundary = index - 1, workspace.predecessors[boundary]
    workspace.queue[index] = 0
    return index


@jit_helper
def _solve_range(
    values: Array, weights: Array, first: int, last: int, penalty: float, workspace: _Workspace
) -> None:
    """Run the dynamic program on ``values[first:last]``.

    By the Monge property, a later start that is cheaper for one end is cheaper for all later ends.
    The useful starts therefore form a queue.
    """
    prefixes, queue, crossovers = workspace.prefixes, workspace.queue, workspace.crossovers
    prefixes[first, _WEIGHT_SUM] = prefixes[first, _VALUE_SUM] = prefixes[first, _COST] = 0.0
    origin = values[(first + last) // 2]
    for i in range(first, last):
        weight_sum = prefixes[i, _WEIGHT_SUM]
        prefixes[i + 1, _WEIGHT_SUM] = weight_sum + max(
            weights[i], _MIN_RELATIVE_WEIGHT * weight_sum
        )
        prefixes[i + 1, _VALUE_SUM] = prefixes[i, _VALUE_SUM] + weights[i] * (values[i] - origin)
    front = back = 0
    queue[0], crossovers[0] = first, first
    for end in range(first + 1, last + 1):
        while front < back and crossovers[front + 1] <= end:
            front += 1
        prefixes[end, _COST] = _compute_cost(prefixes, queue[front], end) + penalty
        workspace.predecessors[end] = queue[front]
        if end == last or not _is_cheaper(prefixes, end, queue[back], last):
            continue
        while back > front and _is_cheaper(prefixes, end, queue[back], crossovers[back]):
            back -= 1
        crossover = _find_crossover(prefixes, end, queue[back], max(crossovers[back], end), last)
        back += 1
        queue[back], crossovers[back] = end, crossover


@jit_inline
def _find_crossover(prefixes: Array, new_start: int, old_start: int, low: int, high: int) -> int:
    """Return the first end after `low` for which `new_start` is cheaper. It is usually close."""
    step = 2
    while high - low > 1:
        end = min(low + step, (low + high) // 2)
        low, high = (low, end) if _is_cheaper(prefixes, new_start, old_start, end) else (end, high)
        step *= _GALLOP_FACTOR
    return high


@jit_inline
def _is_cheaper(prefixes: Array, new_start: int, old_start: int, end: int) -> bool:
    return _compute_cost(prefixes, new_start, end) < _compute_cost(prefixes, old_start, end)


@jit_inline
def _compute_cost(prefixes: Array, start: int, end: int) -> float:
    """Return the optimal cost up to `start`, plus that of one segment from there to `end`."""
    left, right = RowIndex(start), RowIndex(end)
    value_sum = prefixes[right, _VALUE_SUM] - prefixes[left, _VALUE_SUM]
    weight_sum = prefixes[right, _WEIGHT_SUM] - prefixes[left, _WEIGHT_SUM]
    return prefixes[left, _COST] - value_sum * (value_sum / weight_sum)


@jit_kernel
def _fill_segment_means(values: Array, weights: Array, boundaries: Array, means: Array) -> float:
    """Write each segment's mean to `means`, and return the inertia."""
    inertia = 0.0
    for j in range(len(boundaries) - 1):
        segment = slice(boundaries[j], boundaries[j + 1])
        means[j] = values[boundaries[j]]
        weight_sum, offset_sum, _ = _compute_moments(values[segment], weights[segment], means[j])
        means[j] += offset_sum / weight_sum
        inertia += _compute_moments(values[segment], weights[segment], means[j])[2]
    return inertia


@jit_standalone_reduction
def _compute_moments(values: Array, weights: Array, origin: float) -> tuple[float, float, float]:
    """Return the weighted moments of order 0, 1 and 2 about `origin`."""
    weight_sum = offset_sum = square_sum = 0.0
    for i in range(len(values)):
        offset = values[i] - origin
        weight_sum, offset_sum = weight_sum + weights[i], offset_sum + weights[i] * offset
        square_sum += weights[i] * offset * offset
    return weight_sum, offset_sum, square_sum
