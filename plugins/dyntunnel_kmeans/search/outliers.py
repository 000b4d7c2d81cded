"""Repair of a draft whose initial sample missed rare, distant rows.

This heuristic is the project's own. It pairs the costliest rows with the centers that are cheapest
to remove, and moves a center to a row wherever the row's cost exceeds the removal cost.
"""

from dataclasses import dataclass

import numpy as np

from ..kernels.assignment import assign_rows
from ..kernels.jit import Array
from ..rows.dataset import Dataset
from .lloyd import DescentResult


@dataclass(frozen=True)
class OutlierRepairOptions:
    #: Multiple of the median cluster's inertia above which a single row is an outlier.
    outlier_cost_ratio: float = 2.0
    #: Fraction of the inertia that the moves must be expected to gain, to justify another descent.
    min_relative_gain: float = 0.03
    #: The cost of removing a center, as a fraction of W_j times its squared distance to the next.
    removal_cost_fraction: float = 0.25


OPTIONS = OutlierRepairOptions()


def move_centers_to_outliers(dataset: Dataset, result: DescentResult) -> Array | None:
    """Return the new centers, or None if the expected gain is too small."""
    statistics, row_costs = result.statistics, result.statistics.max_row_costs
    min_gain = OPTIONS.min_relative_gain * statistics.inertias.sum()
    is_outlier = row_costs > OPTIONS.outlier_cost_ratio * np.median(statistics.inertias)
    if not row_costs[is_outlier].sum() > min_gain:
        return None
    # Each center's nearest center is itself, so the second nearest is its neighbor.
    neighbor_distances = assign_rows(result.centers, result.centers).second_squared_distances
    removal_costs = OPTIONS.removal_cost_fraction * statistics.weight_sums * neighbor_distances
    sources = np.argsort(removal_costs, kind="stable")
    targets = np.argsort(-row_costs, kind="stable")
    gains = row_costs[targets] - removal_costs[sources]
    if not gains[gains > 0].sum() > min_gain:
        return None
    centers, outlier_rows = result.centers.copy(), statistics.costliest_rows[targets[gains > 0]]
    centers[sources[gains > 0]] = dataset.read_as_centers(outlier_rows)
    return centers
