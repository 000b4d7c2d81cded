"""The buffers on which `kernels.priced_descent` runs, for a dataset of one dense block."""

from dataclasses import dataclass

import numpy as np

from ..kernels.gemm_ranking import allocate_tile, prepare_ranking_centers
from ..kernels.jit import Array
from ..kernels.priced_assignment import ARC, PricedCenters
from ..kernels.priced_descent import Workspace
from ..kernels.row_operations import to_read_only
from ..kernels.transportation import allocate_graph
from ..rows.dataset import Dataset


@dataclass(frozen=True)
class WorkspaceOptions:
    #: Arcs per row for which there is memory. A pass that needs more is made block by block.
    arcs_per_row: int = 12
    #: Moves per arc for which there is memory.
    moves_per_arc: int = 2
    #: Multiplications between checks of the time limit: a few milliseconds.
    cost_per_stop_check: float = 3e7
    #: Columns added to d in the cost of a pass, for the work per distance that is not GEMM.
    column_overhead: int = 16


OPTIONS = WorkspaceOptions()


def create_workspace(dataset: Dataset, weights: Array, nodes: Array) -> Workspace | None:
    """Return None unless the rows are dense, form one block, and all have a direction."""
    (block, *other_blocks), (row_count, column_count) = dataset.blocks, dataset.shape
    if dataset.is_sparse or other_blocks or np.any(block.zero_row_mask):
        return None
    rows, size = to_read_only(block.read_rows()), dataset.n_clusters + 1
    centers, residuals, shifts = np.zeros((3, dataset.n_clusters, column_count))
    ranking = prepare_ranking_centers(centers, rows[row_count // 2 :])
    arcs = np.empty(OPTIONS.arcs_per_row * row_count, ARC)
    return Workspace(
        rows=rows,
        weights=weights,
        total_weight=float(weights.sum()),
        is_spherical=dataset.metric.is_spherical,
        centers=PricedCenters(ranking, np.empty(size), np.empty(size)),
        tile=allocate_tile(ranking, row_count, group_count=1),
        labels=np.empty(row_count, np.int32),
        costs=np.empty(row_count),
        candidates=np.empty(size, ARC),
        is_zero=np.empty(0, bool),
        graph=allocate_graph(nodes, arcs, OPTIONS.moves_per_arc * len(arcs)),
        residuals=residuals,
        shifts=shifts,
    )


def estimate_pass_cost(row_count: int, n_clusters: int, values_per_row: int) -> int:
    """Return the cost of one pass, in multiplications."""
    return row_count * n_clusters * (values_per_row + OPTIONS.column_overhead)


def count_uninterrupted_passes(workspace: Workspace) -> int:
    row_count, column_count = workspace.rows.shape
    pass_cost = estimate_pass_cost(row_count, len(workspace.shifts), column_count)
    return 1 + int(OPTIONS.cost_per_stop_check / pass_cost)
