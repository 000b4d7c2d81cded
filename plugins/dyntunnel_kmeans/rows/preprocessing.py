"""Reductions of the data that make clustering cheaper, each with its inverse for the results.

Merging duplicate rows, dropping all-zero columns and subtracting offsets leave the optimal
clusters unchanged. Dropping rare columns is an approximation, used only while tunneling.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from ..kernels.deduplication import DistinctRowSet
from ..kernels.jit import Array
from .dataset import Dataset
from .validation import MAX_MAGNITUDE


@dataclass(frozen=True)
class PreprocessingOptions:
    #: Rows from which merging duplicates is worth its cost.
    min_deduplicated_rows: int = 1000
    #: Fraction of the rows. Duplicates are merged only if at most this many are distinct.
    max_distinct_fraction: float = 0.7
    #: Values in the distinct rows at most, since they are a copy.
    max_distinct_values: int = 1 << 23
    #: Multiple of sqrt(n): the size of the sample that is screened for duplicates first. If
    #: merging is worthwhile, at least 30 of its rows are expected to be duplicates.
    screening_sample_factor: int = 10
    #: Duplicates that the sample must have; well below that expectation.
    min_screening_duplicates: int = 18
    #: Columns, at most and evenly spaced, that the screening compares.
    screening_columns: int = 32
    #: Sparse rows from which offsets are subtracted. Fewer are processed quickly anyway.
    min_shifted_rows: int = 100
    #: Values (k times columns) to which sparse centers are cut down, to keep tunneling cheap.
    max_tunneled_center_values: int = 1 << 20
    #: Columns that are kept despite that limit, so that a large k does not discard most of them.
    min_tunneled_columns: int = 5000


OPTIONS = PreprocessingOptions()


class Reduction:
    """A reduced `dataset`, with the maps to and from the original. This class is the identity."""

    def __init__(self, dataset: Dataset) -> None:
        self.dataset = dataset

    def reduce_centers(self, centers: Array) -> Array:
        return centers

    def restore_centers(self, centers: Array) -> Array:
        return centers

    def count_original_rows(self, cluster_row_counts: Array) -> int:
        """Return the number of original rows of positive weight, given the reduced clusters'."""
        return int(cluster_row_counts.sum())

    def restore_labels(self, centers: Array) -> Any:
        """Return the original rows' labels. The last full pass must have been at `centers`."""
        return self.dataset.get_last_labels(centers)


class Deduplication(Reduction):
    """Each distinct row once, with the summed weight of its copies."""

    def __init__(self, original: Dataset, distinct_rows: Array, inverse_indices: Array) -> None:
        weights = np.bincount(inverse_indices, original.weights).astype(np.float64)
        super().__init__(original.with_rows(distinct_rows.astype(original.float_type), weights))
        self.inverse_indices, self._original = inverse_indices, original

    def count_original_rows(self, cluster_row_counts: Array) -> int:
        return sum(int(np.count_nonzero(block.weights)) for block in self._original.blocks)

    def restore_labels(self, centers: Array) -> Any:
        return super().restore_labels(centers)[self.inverse_indices]


class ColumnSelection(Reduction):
    """Some of the columns. Restored centers are 0 in the others."""

    def __init__(self, original: Dataset, column_mask: Array) -> None:
        columns = original.data[:, np.flatnonzero(column_mask)]
        super().__init__(original.with_rows(columns, original.weights))
        self._column_mask = column_mask

    def reduce_centers(self, centers: Array) -> Array:
        return self.dataset.metric.project_centers(centers.compress(self._column_mask, axis=1))

    def restore_centers(self, centers: Array) -> Array:
        restored = np.zeros((len(centers), len(self._column_mask)))
        restored[:, self._column_mask] = centers
        return restored


class OffsetRemoval(Reduction):
    """Sparse rows minus an offset per column, applied after another reduction.

    A large offset makes every sparse distance cancel, so that it is recomputed over all columns.
    """

    def __init__(self, inner: Reduction, offsets: Array) -> None:
        data = inner.dataset.data
        values = data.data - offsets.astype(data.dtype)[data.indices]
        shifted = csr_array((values, data.indices, data.indptr), data.shape)
        super().__init__(inner.dataset.with_rows(shifted, inner.dataset.weights))
        self._inner, self._offsets = inner, offsets

    def reduce_centers(self, centers: Array) -> Array:
        return self._inner.reduce_centers(centers) - self._offsets

    def restore_centers(self, centers: Array) -> Array:
        return self._inner.restore_centers(centers + self._offsets)

    def restore_labels(self, centers: Array) -> Any:
        # `predict` sees the centers after they have been rounded by adding the offsets.
        return self.dataset.compute_labels(centers + self._offsets - self._offsets)


def reduce_dataset(dataset: Dataset) -> Reduction:
    """Apply those exact reductions that are worthwhile."""
    if dataset.is_sparse:
        is_used = np.zeros(dataset.shape[1], bool)
        is_used[dataset.data.indices] = True
        has_zero_columns = is_used.any() and not is_used.all()
        inner = ColumnSelection(dataset, is_used) if has_zero_columns else Reduction(dataset)
        return remove_offsets(inner)
    row_count, column_count = dataset.shape
    is_eligible = dataset.is_local and row_count >= OPTIONS.min_deduplicated_rows
    if not (is_eligible and _has_duplicates_in_sample(dataset.data)):
        return Reduction(dataset)
    capacity = min(
        int(OPTIONS.max_distinct_fraction * row_count), OPTIONS.max_distinct_values // column_count
    )
    distinct, indices = DistinctRowSet(capacity, column_count), np.empty(row_count, np.int32)
    if all(distinct.insert_rows(block.data, indices[block.row_slice]) for block in dataset.blocks):
        return Deduplication(dataset, distinct.rows, indices)
    return Reduction(dataset)


def remove_offsets(inner: Reduction) -> Reduction:
    """Shift each sparse column that every row stores, if its values are within a factor of 2.

    By Sterbenz's lemma that subtraction is exact.
    """
    dataset, row_count = inner.dataset, inner.dataset.shape[0]
    if not dataset.is_sparse or dataset.metric.is_spherical or row_count < OPTIONS.min_shifted_rows:
        return inner
    is_full = np.bincount(dataset.data.indices, minlength=dataset.shape[1]) == row_count
    if not is_full.any():
        return inner
    values = dataset.data.data[is_full[dataset.data.indices]].reshape(row_count, -1)
    low, high = values.min(axis=0).astype(float), values.max(axis=0).astype(float)
    is_exact = np.where(low > 0, high / 2 <= low, low / 2 >= high)
    is_valid = np.maximum(high, -low) < MAX_MAGNITUDE  # Invalid values must reach validation.
    offsets = np.zeros(dataset.shape[1])
    offsets[is_full] = np.where(is_exact & is_valid, low, 0)
    return OffsetRemoval(inner, offsets) if offsets.any() else inner


def select_frequent_columns(dataset: Dataset) -> Reduction:
    """Drop the rarest columns of wide sparse data, which relate few rows to each other."""
    max_columns = max(
        OPTIONS.max_tunneled_center_values // dataset.n_clusters, OPTIONS.min_tunneled_columns
    )
    if not dataset.is_sparse or dataset.shape[1] <= max_columns:
        return Reduction(dataset)
    frequencies = sum(
        (block.weights > 0) @ (block.data != 0).astype(float) for block in dataset.blocks
    )
    column_mask = np.zeros(dataset.shape[1], bool)
    column_mask[np.argsort(-frequencies, kind="stable")[:max_columns]] = True
    return ColumnSelection(dataset, column_mask)


def _has_duplicates_in_sample(data: Array) -> bool:
    """Screen by the birthday paradox: a sample of O(sqrt(n)) rows shows frequent duplicates."""
    sample_size = int(OPTIONS.screening_sample_factor * len(data) ** 0.5)
    column_step = data.shape[1] // OPTIONS.screening_columns + 1
    indices = np.random.default_rng(0).choice(len(data), sample_size, replace=False)
    sample = data[indices, ::column_step]
    distinct = DistinctRowSet(sample_size - OPTIONS.min_screening_duplicates, sample.shape[1])
    return distinct.insert_rows(sample, np.empty(sample_size, np.int32))
