"""Detection of duplicate rows by their bit patterns; for dense rows, with linear probing."""

from typing import NamedTuple

import numpy as np

from .jit import Array, jit_inline, jit_kernel
from .row_operations import Matrix, is_dense

# Fibonacci hashing: the odd integer nearest to 2^64 divided by the golden ratio.
_HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)
_HALF_WORD_BITS = np.uint64(32)


class _HashTable(NamedTuple):
    #: The distinct rows as uint64, of shape (capacity, d).
    rows: Array
    #: For each slot, 1 + the index of its row, or 0 if it is free. The length is a power of two.
    slots: Array


class DistinctRowSet:
    """Up to `capacity` distinct rows, in the order of their first occurrence."""

    def __init__(self, capacity: int, column_count: int) -> None:
        slots = np.zeros(1 << (2 * capacity).bit_length(), np.int32)
        self._table = _HashTable(np.empty((capacity, column_count), np.uint64), slots)
        self._row_count = 0

    def insert_rows(self, rows: Array, indices: Array) -> bool:
        """Write each row's index in the set to `indices`. Return False if the set overflows."""
        # Adding 0 turns -0.0 into 0.0, which has other bits.
        bits = np.add(rows, 0.0, dtype=np.float64, order="C").view(np.uint64)
        self._row_count = _insert_rows(bits, self._table, self._row_count, indices)
        return self._row_count <= len(self._table.rows)

    @property
    def rows(self) -> Array:
        return self._table.rows[: self._row_count].view(np.float64)


def hash_rows(rows: Matrix) -> Array:
    """Return a uint64 for each row, which is the same for dense and sparse rows of any dtype.

    Pickles and the command's models store these, so the formula must not change.
    """
    if is_dense(rows):
        return np.asarray(_hash_values(rows, np.arange(rows.shape[1])).sum(axis=1))
    sums = np.cumulative_sum(_hash_values(rows.data, rows.indices), include_initial=True)
    return np.diff(sums[rows.indptr])


def _hash_values(values: Array, columns: Array) -> Array:
    """The hash of 0 is 0, and arithmetic wraps around at 2^64."""
    bits = np.add(values, 0.0, dtype=np.float64).view(np.uint64)
    column_factors = 2 * _mix_bits(columns.astype(np.uint64)) + 1
    return _mix_bits(_mix_bits(bits) * column_factors)


def _mix_bits(words: Array) -> Array:
    """Make each bit depend on all others, since a round number differs only in its high bits."""
    for _ in range(2):
        words = (words ^ (words >> _HALF_WORD_BITS)) * _HASH_MULTIPLIER
    return words ^ (words >> _HALF_WORD_BITS)


@jit_kernel
def _insert_rows(bits: Array, table: _HashTable, row_count: int, indices: Array) -> int:
    """Return the new number of distinct rows, or the capacity + 1 on overflow."""
    mask = len(table.slots) - 1
    for i in range(len(bits)):
        key = np.uint64(0)
        for word in bits[i]:
            key = (key ^ word ^ (word >> _HALF_WORD_BITS)) * _HASH_MULTIPLIER
        key = (key ^ (key >> _HALF_WORD_BITS)) * _HASH_MULTIPLIER
        slot = np.int64(key >> _HALF_WORD_BITS) & mask
        while table.slots[slot] and _are_different(bits[i], table.rows[table.slots[slot] - 1]):
            slot = (slot + 1) & mask
        if not table.slots[slot]:
            if row_count == len(table.rows):
                return row_count + 1
            for column in range(bits.shape[1]):
                table.rows[row_count, column] = bits[i, column]
            row_count = table.slots[slot] = row_count + 1
        indices[i] = table.slots[slot] - 1
    return row_count


@jit_inline
def _are_different(left: Array, right: Array) -> bool:
    column = 0
    while column < len(left) and left[column] == right[column]:
        column += 1
    return column < len(left)
