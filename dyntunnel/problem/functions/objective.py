"""The base class for objectives that supply problem-specific structure."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from dyntunnel.problem.arrays import Array


class Objective(ABC):
    """An objective that supplies its own starts, variable structure and default components.

    Only `value` is required. Arguments of `minimize` override the defaults that are set here.

    Attributes
    ----------
    bounds : bounds or None
        The default bounds, in any form that `minimize` accepts.
    scale : float or None
        The characteristic length of the objective, common to all variables. By default each
        variable is scaled by its bounds or its start.
    blocks : sequence of index arrays, or None
        Groups of related variables, such as an atom's coordinates, as indices into the flattened
        `x`. Escapes move one block at a time. By default each variable is a block.
    local, escape : str or object
        The components that ``"auto"`` selects for this objective.

    Examples
    --------
    >>> import dyntunnel
    >>> class Quadratic(dyntunnel.Objective):
    ...     def value(self, x):
    ...         return ((x - 2) ** 2).sum()
    ...     def start(self, rng):
    ...         return rng.normal(size=2)
    >>> dyntunnel.minimize(Quadratic(), rng=0).x.round(4)
    array([2., 2.])
    """

    bounds: Any = None
    scale: float | None = None
    blocks: Sequence[ArrayLike] | None = None
    local: Any = "auto"
    escape: Any = "auto"

    @abstractmethod
    def value(self, x: Array) -> float:
        """Return the objective's value at `x`."""

    def gradient(self, x: Array) -> Array:
        """Return the gradient at `x`. Unless this is overridden, finite differences are used."""
        raise NotImplementedError

    def start(self, rng: np.random.Generator) -> Array | None:
        """Return a random start, or None to have one sampled within the bounds."""
        return None

    def canonical(self, x: Array) -> Array:
        """Return the canonical representative of the points that are equivalent to `x`.

        Minima are compared in this form, so that a symmetry such as a permutation of labels does
        not produce a new minimum.
        """
        return x

    def patience(self, effort: str) -> int | None:
        """Return the stagnation limit for `effort`, or None for the default.

        That is the number of evaluations without improvement after which a run ends. It applies
        only while the objective's own escapes are used, that is, with ``escape="auto"``.
        """
        return None
