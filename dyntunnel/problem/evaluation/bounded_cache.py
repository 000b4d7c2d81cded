"""A cache of bounded size, keyed by the bytes of a point."""

from dyntunnel.problem.arrays import Array

#: The default number of points in a cache.
MAX_CACHED_POINTS = 4000


def compute_keys(xs: Array) -> list[bytes]:
    """Return ``x.tobytes()`` for each point of a batch."""
    buffer, key_length = xs.tobytes(), xs.nbytes // len(xs)
    return [buffer[start : start + key_length] for start in range(0, len(buffer), key_length)]


class BoundedCache[Value]:
    """A two-generation cache: when the new generation is full, the old one is discarded."""

    def __init__(self, max_entries: int, max_floats: int) -> None:
        self._generation_entries, self._generation_floats = max_entries // 2, max_floats // 2
        self._new_generation: dict[bytes, Value] = {}
        self._old_generation: dict[bytes, Value] = {}

    def get(self, key: bytes) -> Value | None:
        return self._new_generation.get(key) or self._old_generation.get(key)

    def list_keys(self) -> list[bytes]:
        return [*self._old_generation, *self._new_generation]

    def contains_any(self, keys: list[bytes]) -> bool:
        return not (
            self._new_generation.keys().isdisjoint(keys)
            and self._old_generation.keys().isdisjoint(keys)
        )

    def put(self, keys: list[bytes], values: list[Value], floats_per_entry: int) -> None:
        """Store `values` under the leading `keys`. A generation holds at least three entries."""
        count = len(self._new_generation)
        if count >= self._generation_entries or (
            count > 2 and count * floats_per_entry > self._generation_floats
        ):
            self._old_generation, self._new_generation = self._new_generation, {}
        self._new_generation.update(zip(keys, values, strict=False))

    def clear(self) -> None:
        self._old_generation, self._new_generation = {}, {}
