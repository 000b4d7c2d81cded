"""Unit coordinates for a space in which some variables are integers or choices."""

from copy import copy
from math import ceil

import numpy as np

from dyntunnel.problem.arrays import Array, Indices

from .encoding import VariableEncoding
from .space import Space

#: The number of integer variables whose neighbors are generated at a time.
MAX_GROUP_SIZE = 128


class MixedIntegerSpace(Space):
    """A continuous relaxation in which `from_unit` rounds the integer variables.

    Their bounds are extended by 1/2, so that every integer owns an interval of the same width. An
    integer assignment is a value for each integer variable.

    Attributes
    ----------
    is_integer : ndarray of bool
        Which unit coordinates belong to integer variables.
    integer_indices : ndarray of int
        The free integer variables, as indices into the flattened x.
    is_categorical : ndarray of bool
        Which variables of the flattened x are unordered choices.
    """

    def __init__(
        self,
        lower: Array,
        upper: Array,
        start: Array | None,
        scale: float | None,
        warp: bool,
        variables: VariableEncoding,
    ) -> None:
        is_rounded = variables.is_integer & (lower < upper)
        self._is_rounded = is_rounded
        real_upper, log_indices = np.where(is_rounded, lower, upper), variables.log_indices
        self._real_subspace = Space(lower, real_upper, start, scale, warp, log_indices)
        # The scale of an unbounded variable comes from its start, and must allow a step of 1.
        scaling_start = None if start is None else np.where(is_rounded & (start == 0), 1, start)
        margins = is_rounded / 2
        super().__init__(lower - margins, upper + margins, scaling_start, scale, warp, log_indices)
        self.x_lower, self.x_upper = lower, upper
        self.start = start
        self.is_integer = is_rounded.ravel()[self.free_indices]
        self.whole = np.flatnonzero(self.is_integer)
        self.integer_indices = self.free_indices[self.whole]
        self.is_categorical = np.isin(range(lower.size), variables.categorical_indices)

    def _set_scales(self, scales: Array) -> None:
        super()._set_scales(scales)
        # Shallow copies of this space share the subspace, so it is replaced rather than modified.
        self._real_subspace = copy(self._real_subspace)
        self._real_subspace._set_scales(scales[~self._is_rounded.ravel()[self.free_indices]])

    def snap(self, x: Array) -> Array:
        nearest = np.minimum(np.maximum(np.rint(x), self.x_lower), self.x_upper)
        # Adding 0.0 turns -0.0 into 0.0, so that each integer has one cache key.
        return np.where(self._is_rounded, nearest + 0.0, x)

    def from_unit(self, unit: Array) -> Array:
        return self.snap(super().from_unit(unit))

    def of_reals(self, x: Array) -> Space:
        space = copy(self._real_subspace)
        space.x_lower = np.where(self._is_rounded, x, self.x_lower)
        space.x_upper = np.where(self._is_rounded, x, self.x_upper)
        space._relaxed_bounds = space.x_lower, space.x_upper
        return space

    def same_design(self, one: Array, other: Array) -> bool:
        return not np.any((one != other) & self._is_rounded)

    def sample_groups(self, rng: np.random.Generator) -> list[Indices]:
        """Partition `integer_indices` at random into groups of at most `MAX_GROUP_SIZE`."""
        group_count = ceil(len(self.integer_indices) / MAX_GROUP_SIZE)
        return np.array_split(rng.permutation(self.integer_indices), group_count)

    def list_steps(self, x: Array, group: Indices, length: float = 1) -> tuple[Indices, Array]:
        """Return the variable index and the increment of each single-variable move from `x`.

        An ordered variable in `group` moves by `length` in both directions, clipped to its bounds.
        An unordered one moves to each of its other values.
        """
        x, lower, upper = x.ravel(), self.x_lower.ravel(), self.x_upper.ravel()
        ordered = group[~self.is_categorical[group]]
        unordered = group[self.is_categorical[group]]
        category_counts = upper[unordered].astype(int) + 1
        indices = np.concatenate([ordered.repeat(2), unordered.repeat(category_counts)])
        ordered_targets = x[ordered, None] + [-length, length]
        targets = np.concatenate([ordered_targets.ravel(), *map(np.arange, category_counts)])
        increments = np.minimum(np.maximum(targets, lower[indices]), upper[indices]) - x[indices]
        is_move = increments != 0
        return indices[is_move], increments[is_move]

    def list_neighbors(self, x: Array, group: Indices, length: float = 1) -> Array:
        """Return the point that each move of `list_steps` reaches, along the first axis."""
        indices, increments = self.list_steps(x, group, length)
        neighbors = np.tile(x.ravel(), (len(indices), 1))
        neighbors[range(len(indices)), indices] += increments
        return neighbors.reshape(-1, *self.shape)
