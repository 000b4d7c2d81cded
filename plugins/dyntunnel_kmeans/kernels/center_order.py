"""The order of centers, which determines the labels: sorted, or matched to reference centers."""

from dataclasses import dataclass

import numpy as np
from scipy.optimize import linear_sum_assignment

from .assignment import assign_rows
from .distances import fill_distance_matrix
from .jit import Array, jit_helper, jit_kernel


@dataclass(frozen=True)
class CenterOrderOptions:
    #: Relative difference. Coordinates that agree to within it differ by rounding, and are tied.
    tie_tolerance: float = 1e-14
    #: Centers, at most, from which the median magnitude of each column is estimated.
    magnitude_sample_size: int = 9


OPTIONS = CenterOrderOptions()
_TIE_TOLERANCE = OPTIONS.tie_tolerance


def sort_centers(centers: Array) -> Array:
    return centers[find_sorted_order(centers)]


def find_sorted_order(centers: Array) -> Array:
    """Return the indices in lexicographic order, treating rounding differences as ties."""
    # A coordinate near 0 has the rounding error of its column's typical magnitude. That is the
    # median, so that an outlier does not inflate it.
    step = len(centers) // OPTIONS.magnitude_sample_size + 1
    magnitudes = np.sort(abs(centers[::step]), axis=0)
    order = np.argsort(centers[:, 0])
    _sort_by_insertion(centers, magnitudes[(len(magnitudes) - 1) // 2], order)
    return order


@jit_kernel
def _sort_by_insertion(centers: Array, magnitudes: Array, order: Array) -> None:
    """Binary insertion sort, which moves little because `order` is almost sorted."""
    for end in range(1, len(order)):
        j, low, high = order[end], 0, end
        while low < high:
            middle = (low + high) // 2
            is_before = _is_before(centers[j], centers[order[middle]], magnitudes)
            low, high = (low, middle) if is_before else (middle + 1, high)
        for position in range(end, low, -1):
            order[position] = order[position - 1]
        order[low] = j


@jit_helper
def _is_before(left: Array, right: Array, magnitudes: Array) -> bool:
    for column in range(len(left)):
        tolerance = _TIE_TOLERANCE * (abs(left[column]) + magnitudes[column])
        if abs(left[column] - right[column]) > tolerance:
            return left[column] < right[column]
    return False


def match_centers(centers: Array, reference: Array) -> Array:
    return centers[find_matching_order(centers, reference)]


def find_matching_order(centers: Array, reference: Array) -> Array:
    """Return, for each reference center, the index of the center that replaces it.

    Mutual nearest neighbors with the same index keep it. A linear assignment matches the rest.
    """
    indices = np.arange(len(reference))
    forward = assign_rows(centers, reference).labels
    backward = assign_rows(reference, centers).labels
    unmatched = np.flatnonzero((forward != indices) | (backward != indices))
    if unmatched.size:
        costs = np.empty((len(unmatched), len(unmatched)))
        fill_distance_matrix(reference[unmatched], centers[unmatched], costs)
        indices[unmatched] = unmatched[linear_sum_assignment(costs)[1]]
    return indices
