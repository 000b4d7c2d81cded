"""The array type of x in a problem whose `x0` is a scalar."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from .arrays import Array


class Lone(np.ndarray):
    """A zero-dimensional array that also behaves as a sequence of length 1.

    SciPy converts a scalar `x0` to shape (1,), so functions written for SciPy use ``x[0]``. Others
    treat x as a scalar, as in ``math.sin(x)``. This class supports both.

    Users' pickled results refer to it as ``dyntunnel.problem.lone.Lone``, so neither the module
    path nor the class name may change.
    """

    def __getitem__(self, index: Any) -> Any:
        array = np.asarray(self)
        if self.ndim == 0 and isinstance(index, int | np.integer | slice):
            array = array.reshape(1)
        return array[index]

    def __len__(self) -> int:
        return len(_to_vector(self))

    def __iter__(self) -> Iterator[Any]:
        return iter(_to_vector(self))

    def __matmul__(self, other: Any) -> Any:
        return _to_vector(self) @ _to_vector(other)

    def __rmatmul__(self, other: Any) -> Any:
        return np.asarray(other) @ _to_vector(self)

    def __round__(self, digits: int | None = None) -> Any:
        return round(self.item(), digits)

    def __repr__(self) -> str:
        return repr(np.asarray(self))


def copy_for_user(x: Array) -> Array:
    """Return a copy of `x` that the user's code may modify: a `Lone` if `x` is a scalar."""
    return x.copy() if x.ndim else np.array(x).view(Lone)


def _to_vector(value: Any) -> Array:
    """Return a base-class array with at least one dimension."""
    return np.atleast_1d(np.asarray(value))
