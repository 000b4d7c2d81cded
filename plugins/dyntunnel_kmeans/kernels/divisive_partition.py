"""Principal direction divisive partitioning, which reduces rows to the weighted means of cells.

Source: Boley (1998), "Principal Direction Divisive Partitioning". The cells with the most scatter
are split repeatedly by a hyperplane through their mean. Estimating its normal by one power
iteration on a few rows is this project's own shortcut. Duplicate rows end up in one cell, an
outlier ends up alone, and nothing is random.

Notation: the scatter of a cell with mean m is sum_i w_i |x_i - m|^2, over its rows.

Checkpoints depend on the exact cells; see `search.checkpoints`.
"""

from dataclasses import dataclass
from math import sqrt
from time import monotonic
from typing import NamedTuple

import numpy as np

from .jit import Array, jit_helper, jit_kernel, jit_reduction
from .row_operations import compute_dense_squared_distance, to_kernel_rows, to_read_only


@dataclass(frozen=True)
class DivisivePartitionOptions:
    #: Rows, approximately, from which a cell's principal direction is estimated.
    direction_sample_size: int = 12
    #: Factor. Every cell whose scatter is within it of the largest is split in the same kernel
    #: call, which amortizes the call.
    scatter_ratio: float = 3
    #: Fraction of the scatter about the cell's first row. It is the floor of the scatter, so that
    #: cancellation cannot make a cell of distinct rows look unsplittable.
    min_relative_scatter: float = 1e-12


OPTIONS = DivisivePartitionOptions()
_DIRECTION_SAMPLE_SIZE = OPTIONS.direction_sample_size
_MIN_RELATIVE_SCATTER = OPTIONS.min_relative_scatter

# The rows of the scratch array `vectors`, of shape (4, d).
_DIRECTION, _INITIAL_DIRECTION, _OFFSET_SUM, _ORIGIN = range(4)


class _Cells(NamedTuple):
    """Cell c holds the rows ``row_order[starts[c]:ends[c]]``."""

    row_order: Array
    starts: Array
    ends: Array
    means: Array
    weight_sums: Array
    scatters: Array


def compute_cell_means(
    rows: Array, weights: Array, max_cells: int, min_cells: int, deadline: float
) -> tuple[Array, Array]:
    """Return the means and weight sums of up to `max_cells` cells, in the order of the split tree.

    After `deadline`, splitting stops as soon as there are `min_cells` cells.
    """
    rows, row_order = to_kernel_rows(rows), np.flatnonzero(weights).astype(np.int32)
    weights, max_cells = to_read_only(weights), min(max_cells, len(row_order))
    means = np.empty((max_cells, rows.shape[1]))
    starts, ends = np.zeros(max_cells, int), np.zeros(max_cells, int)
    cells = _Cells(row_order, starts, ends, means, *np.zeros((2, max_cells)))
    if not max_cells:
        return means, cells.weight_sums
    ends[0], means[0] = len(row_order), rows[row_order[0]]
    scratch = np.empty_like(row_order), np.empty((4, rows.shape[1]))
    selected, cell_count = np.zeros(0, int), 1
    _split_cells(rows, weights, cells, selected, cell_count, *scratch)  # Initializes the root.
    while cell_count < max_cells and (cell_count < min_cells or monotonic() < deadline):
        scatters = cells.scatters[:cell_count]
        selected = np.flatnonzero(scatters > scatters.max() / OPTIONS.scatter_ratio)
        if not selected.size:
            break
        if len(selected) > (capacity := max_cells - cell_count):
            selected = selected[np.argsort(-scatters[selected], kind="stable")[:capacity]]
        cell_count = _split_cells(rows, weights, cells, selected, cell_count, *scratch)
    tree_order = np.argsort(starts[:cell_count])
    return means[tree_order], cells.weight_sums[tree_order]


@jit_kernel
def _split_cells(
    rows: Array,
    weights: Array,
    cells: _Cells,
    selected: Array,
    cell_count: int,
    index_buffer: Array,
    vectors: Array,
) -> int:
    """Split the selected cells, and return the new cell count.

    With an empty selection it initializes the root cell, which saves compiling a second kernel.
    """
    if not len(selected):
        _update_moments(rows, weights, cells, cell_count - 1, vectors)
    for cell in selected:
        start, end = cells.starts[cell], cells.ends[cell]
        _estimate_principal_direction(rows, cells, cell, vectors)
        middle = _partition_rows(rows, cells, cell, index_buffer, vectors)
        if middle in (start, end):  # Rounding put all rows on one side.
            middle = (start + end) // 2
        cells.ends[cell], cells.starts[cell_count], cells.ends[cell_count] = middle, middle, end
        _update_moments(rows, weights, cells, cell, vectors)
        _update_moments(rows, weights, cells, cell_count, vectors)
        cell_count += 1
    return cell_count


@jit_helper
def _estimate_principal_direction(rows: Array, cells: _Cells, cell: int, vectors: Array) -> None:
    """Fill ``vectors[_DIRECTION]`` by one power iteration from the farthest sampled row."""
    start, end = cells.starts[cell], cells.ends[cell]
    step = max((end - start) // _DIRECTION_SAMPLE_SIZE, 1)
    farthest_row, squared_radius = cells.row_order[start], 0.0
    for position in range(start, end, step):
        i = cells.row_order[position]
        squared_distance = compute_dense_squared_distance(rows, i, cells.means, cell)
        if squared_distance > squared_radius:
            farthest_row, squared_radius = i, squared_distance
    for column in range(rows.shape[1]):
        offset = rows[farthest_row, column] - cells.means[cell, column]
        vectors[_DIRECTION, column] = 0.0
        vectors[_INITIAL_DIRECTION, column] = offset / squared_radius
    for position in range(start, end, step):
        i = cells.row_order[position]
        projection = _project_row(rows, i, cells.means, cell, vectors[_INITIAL_DIRECTION])
        coefficient = projection / sqrt(squared_radius)
        for column in range(rows.shape[1]):
            offset = rows[i, column] - cells.means[cell, column]
            vectors[_DIRECTION, column] += coefficient * offset


@jit_helper
def _partition_rows(
    rows: Array, cells: _Cells, cell: int, index_buffer: Array, vectors: Array
) -> int:
    """Stably partition the cell's rows by the hyperplane, and return where the far side starts."""
    start, end = cells.starts[cell], cells.ends[cell]
    middle, far_count, direction = start, 0, vectors[_DIRECTION]
    for position in range(start, end):
        i = cells.row_order[position]
        is_far = _project_row(rows, i, cells.means, cell, direction) > 0
        # Writing to both sides and advancing one avoids an unpredictable branch.
        cells.row_order[middle], index_buffer[far_count] = i, i
        middle, far_count = middle + 1 - is_far, far_count + is_far
    for position in range(far_count):
        cells.row_order[middle + position] = index_buffer[position]
    return middle


@jit_reduction
def _project_row(rows: Array, i: int, means: Array, cell: int, direction: Array) -> float:
    total = 0.0
    for column in range(rows.shape[1]):
        total += (rows[i, column] - means[cell, column]) * direction[column]
    return total


@jit_reduction
def _update_moments(rows: Array, weights: Array, cells: _Cells, cell: int, vectors: Array) -> None:
    """Compute a cell's weight sum, mean and scatter.

    Sums are taken about the cell's first row, so that identical rows have a scatter of exactly 0.
    """
    first_row, weight_sum, scatter = cells.row_order[cells.starts[cell]], 0.0, 0.0
    for column in range(rows.shape[1]):
        vectors[_OFFSET_SUM, column], vectors[_ORIGIN, column] = 0.0, rows[first_row, column]
    for position in range(cells.starts[cell], cells.ends[cell]):
        i = cells.row_order[position]
        weight, squared_distance = weights[i], 0.0
        for column in range(rows.shape[1]):
            offset = rows[i, column] - vectors[_ORIGIN, column]
            vectors[_OFFSET_SUM, column] += weight * offset
            squared_distance += offset * offset
        weight_sum, scatter = weight_sum + weight, scatter + weight * squared_distance
    scatter_about_origin = scatter
    for column in range(rows.shape[1]):
        mean_offset = vectors[_OFFSET_SUM, column] / weight_sum
        cells.means[cell, column] = vectors[_ORIGIN, column] + mean_offset
        scatter -= weight_sum * mean_offset * mean_offset
    cells.weight_sums[cell] = weight_sum
    cells.scatters[cell] = max(scatter, _MIN_RELATIVE_SCATTER * scatter_about_origin)
