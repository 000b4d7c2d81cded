"""One-sided difference quotients within bounds, on which all finite differences are built.

Callers choose the step lengths. Worker processes import this module, so it must not import SciPy.

Notation: `x`, of shape (n,), is a point in any coordinates, and `outputs`, of shape (m,), holds the
values of the differentiated function there.
"""

from collections.abc import Callable, Sequence

import numpy as np

from .arrays import Array, Indices
from .tolerances import MIN_RELATIVE_STEP

#: Maps points of shape (k, n) to their outputs, of shape (k, m).
type EvaluateOutputs = Callable[[Array], Array | Sequence[Array]]

#: The relative step for a function that is exact to double precision: about sqrt(epsilon).
DEFAULT_STEP = 1e-8
#: Points per batch. A fixed size keeps memory linear in n.
MAX_BATCH_SIZE = 64
_BATCH_ROWS = np.arange(MAX_BATCH_SIZE)


def orient_steps(x: Array, lengths: Array | float, lower: Array, upper: Array) -> Array:
    """Return a signed step for each coordinate, long enough that rounding does not cancel it.

    A step is positive unless it crosses the upper bound and the lower bound is farther away. In a
    narrow interval it may cross a bound either way, so the caller must clip ``x + steps``.
    """
    steps = np.maximum(lengths, MIN_RELATIVE_STEP * abs(x))
    crosses_upper = x + steps > upper
    if not np.count_nonzero(crosses_upper):
        return steps
    return np.where(crosses_upper & (upper - x < x - lower), -steps, steps)


def compute_quotients(
    evaluate: EvaluateOutputs, x: Array, outputs: Array, axes: Indices, targets: Array
) -> Array:
    """Return one row of quotients for each of `axes`, of shape (len(axes), m).

    Row i moves ``x[axes[i]]`` to ``targets[i]``, and divides by the step as it was rounded.
    """
    quotients = np.empty((len(axes), len(outputs)))
    for offset in range(0, len(axes), MAX_BATCH_SIZE):
        batch = slice(offset, offset + MAX_BATCH_SIZE)
        batch_axes = axes[batch]
        points = x[None].repeat(len(batch_axes), axis=0)
        points[_BATCH_ROWS[: len(batch_axes)], batch_axes] = targets[batch]
        quotients[batch] = evaluate(points)
    with np.errstate(all="ignore"):
        quotients -= outputs
        quotients /= (targets - x[axes])[:, None]
    return quotients
