"""Find the known point of which a told point is a rounded copy, in constant time."""

from collections import defaultdict
from math import sumprod

import numpy as np

from dyntunnel.problem.arrays import Array
from dyntunnel.problem.tolerances import EPSILON, TEXT_ROUNDING

#: The number of floats that lie within `TEXT_ROUNDING` of a given one, on each side.
MAX_ULPS = int(2 * TEXT_ROUNDING / EPSILON) + 1


class PointIndex:
    """Buckets points by a weighted sum of their coordinates' bit patterns.

    Adjacent floats have adjacent bit patterns, so a rounded copy falls in the same bucket or in one
    of the two next to it.
    """

    def __init__(self, variable_count: int) -> None:
        # Irregular weights separate the permutations of one point. They do not affect the search.
        self._weights = np.random.default_rng(0).integers(1, 1000, variable_count).tolist()
        self._key_length = variable_count * np.dtype(np.float64).itemsize
        self._bucket_width = MAX_ULPS * sum(self._weights)
        self._buckets: dict[int, list[bytes]] = defaultdict(list)
        #: Most points are told unrounded, so they are indexed only when a lookup needs them.
        self._unindexed: list[bytes] = []

    def add_key(self, key: bytes) -> None:
        """Add a point by its cache key, which may have a replicate's suffix."""
        self._unindexed.append(key[: self._key_length])

    def find_match(self, x: Array) -> Array:
        """Return a known point that equals `x` up to rounding, or else `x`."""
        for key in self._unindexed:
            self._buckets[self._compute_bucket(key)].append(key)
        self._unindexed.clear()
        bucket = self._compute_bucket(x.tobytes())
        keys = [
            key for index in range(bucket - 1, bucket + 2) for key in self._buckets.get(index, ())
        ]
        if not keys:
            return x
        points = np.frombuffer(b"".join(keys)).reshape(-1, x.size)
        errors = abs(points - x.ravel())
        matches = np.flatnonzero((errors <= TEXT_ROUNDING * abs(points)).all(axis=1))
        if not matches.size:
            return x
        return points[matches[errors[matches].sum(axis=1).argmin()]].reshape(x.shape).copy()

    def _compute_bucket(self, key: bytes) -> int:
        patterns = abs(np.frombuffer(key)).view(np.int64).tolist()
        return int(sumprod(self._weights, patterns)) // self._bucket_width
