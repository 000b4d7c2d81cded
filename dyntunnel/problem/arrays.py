"""Array types and helpers that every layer uses."""

from math import inf

import numpy as np
from numpy.typing import NDArray

from .tolerances import TINY

type Array = NDArray[np.float64]
type Indices = NDArray[np.intp]
type Mask = NDArray[np.bool_]

EMPTY: Array = np.empty(0)
#: The default capacity of each cache and work array of the search, in floats (16 MB).
MAX_STORED_FLOATS = 2_000_000
#: The square of a smaller norm is close to underflow.
MIN_ACCURATE_NORM = 1e-140


def compute_norms(rows: Array) -> Array:
    """Return the Euclidean norm of each row, without overflow or underflow in the squares."""
    norms = np.sqrt(np.vecdot(rows, rows))
    if rows.ndim == 1:
        if MIN_ACCURATE_NORM < norms < inf:
            return norms
    elif np.count_nonzero((norms > MIN_ACCURATE_NORM) & (norms < inf)) == norms.size:
        return norms
    scales = np.maximum(rows.max(axis=-1), -rows.min(axis=-1)) + TINY
    scaled = (row / scale for row, scale in zip(np.atleast_2d(rows), np.ravel(scales), strict=True))
    return scales * np.sqrt([row.dot(row) for row in scaled]).reshape(np.shape(scales))
