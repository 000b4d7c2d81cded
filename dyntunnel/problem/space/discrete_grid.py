"""Enumerate the points of a small space that has only integer variables."""

from collections.abc import Iterator
from itertools import islice
from math import ceil, prod

import numpy as np

from dyntunnel.problem.arrays import Array

from .space import Space

#: A larger grid is not enumerated, because no run is expected to exhaust it.
MAX_GRID_POINTS = 1_000_000
#: The number of unevaluated points that are sampled at a time.
MAX_SAMPLE_SIZE = 64
#: Failures count as deterministic if every failed point has been retried, with at least this many
#: retries in total, and none has succeeded.
MIN_TOTAL_RETRIES = 8
#: The limit on attempts at each point if failures are transient.
MAX_ATTEMPTS = 10


class DiscreteGrid:
    """All points of the space, indexed in row-major order, and the set of evaluated ones."""

    def __init__(self, space: Space) -> None:
        self._lower = space.x_lower
        self._free_indices = space.free_indices
        self._value_counts = _count_values(space)
        self.point_count = int(prod(self._value_counts))
        self._evaluated_keys: set[bytes] = set()
        #: The number of attempts at each point that has never had a value.
        self._failure_counts: dict[bytes, int] = {}
        self._has_transient_failures = False
        #: The rest of a random permutation of the points' indices.
        self._shuffled_indices: Iterator[int] = iter(())

    @classmethod
    def from_space(cls, space: Space) -> DiscreteGrid | None:
        """Return None unless the space is discrete and has at most `MAX_GRID_POINTS` points."""
        is_discrete = space.size > 0 and not space.has_reals
        return cls(space) if is_discrete and prod(_count_values(space)) <= MAX_GRID_POINTS else None

    @property
    def unevaluated_count(self) -> int:
        return self.point_count - len(self._evaluated_keys)

    @property
    def is_exhausted(self) -> bool:
        """Whether every point has a value, or has failed too often for that to be chance."""
        return not self.unevaluated_count and not self.sample_unconfirmed_failures()

    def mark_evaluated(self, x: Array, has_failed: bool) -> None:
        key = x.tobytes()
        if not has_failed:
            self._has_transient_failures |= self._failure_counts.pop(key, None) is not None
        elif key in self._failure_counts or key not in self._evaluated_keys:
            self._failure_counts[key] = self._failure_counts.get(key, 0) + 1
        else:
            self._has_transient_failures = True
        self._evaluated_keys.add(key)

    def sample_unconfirmed_failures(self) -> list[Array]:
        """Return some points that have always failed so far, but may succeed if retried."""
        max_attempts = MAX_ATTEMPTS
        if not self._has_transient_failures:
            retries_per_point = ceil(MIN_TOTAL_RETRIES / max(len(self._failure_counts), 1))
            max_attempts = min(1 + retries_per_point, MAX_ATTEMPTS)
        keys = (key for key, count in self._failure_counts.items() if count < max_attempts)
        batch = islice(keys, max(MAX_SAMPLE_SIZE, len(self._failure_counts) // MAX_SAMPLE_SIZE))
        return [np.frombuffer(key).reshape(self._lower.shape).copy() for key in batch]

    def sample_unevaluated(self, rng: np.random.Generator) -> Array:
        """Return random unevaluated points, one per row. At least one must exist."""
        while True:
            points = map(self.get_point, self._shuffled_indices)
            unevaluated = (x for x in points if x.tobytes() not in self._evaluated_keys)
            if sample := list(islice(unevaluated, MAX_SAMPLE_SIZE)):
                return np.array(sample)
            self._shuffled_indices = iter(rng.permutation(self.point_count))

    def get_point(self, index: int) -> Array:
        # The sum is a copy in which -0.0, whose bytes differ, has become 0.0. For a scalar x it is
        # a NumPy scalar, which would ignore the assignment through `flat`.
        x = np.asarray(self._lower + 0.0)
        x.flat[self._free_indices] += np.unravel_index(index, np.array(self._value_counts, int))
        return x


def _count_values(space: Space) -> list[float]:
    """Return the number of values of each free variable, which may be infinite."""
    return ((space.x_upper - space.x_lower).ravel()[space.free_indices] + 1).tolist()
