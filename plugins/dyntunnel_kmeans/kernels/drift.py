"""Drift bounds, by which Lloyd's and Hartigan's methods skip rows that are unlikely to move.

Source: Hamerly (2010), "Making k-means Even Faster", for the exact form. The scaling below is this
project's own heuristic.

A cluster's *drift* is the distance that its center has moved, summed over all passes. A row's
*margin* is how much farther the next-best center is than its own. By the triangle inequality the
row keeps its label until the drift has grown by that margin. Its *drift limit* is the drift at
which that happens, and it is *stale* once the limit is reached.

In many dimensions only a small component of a center's displacement points at any one row, so
displacements are scaled by a factor that falls with d. The bound can then miss a row, and only a
pass over all rows proves convergence.
"""

from dataclasses import dataclass


@dataclass(frozen=True)
class DriftOptions:
    #: Exponent of d by which the factor falls; a random projection would give 0.5.
    dimension_exponent: float = 0.4


OPTIONS = DriftOptions()


def compute_drift_factor(column_count: int, safety_factor: float) -> float:
    """Return the drift per unit of displacement. It equals `safety_factor` in one dimension."""
    return float(safety_factor / column_count**OPTIONS.dimension_exponent)
