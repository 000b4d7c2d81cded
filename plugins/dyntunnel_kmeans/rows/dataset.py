"""The weighted rows of a fit, and every pass over them. A pass never copies all of the data."""

from collections.abc import Callable, Generator
from contextlib import AbstractContextManager, closing, nullcontext
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np

from ..kernels.assignment import assign_rows, fill_labels
from ..kernels.cluster_statistics import ClusterStatistics, LabelCache, accumulate_label_changes
from ..kernels.distances import fill_distance_matrix
from ..kernels.divisive_partition import compute_cell_means
from ..kernels.gemm_ranking import RankingCenters, prepare_ranking_centers
from ..kernels.jit import Array
from ..kernels.metrics import EUCLIDEAN, Metric
from ..kernels.row_operations import Matrix, to_dense, to_kernel_rows
from . import summaries
from .block import MAX_BLOCK_ROWS, Block
from .summaries import (
    Summary,
    compute_points_per_block,
    concatenate_summaries,
    draw_stratified_sample,
    merge_coresets,
)
from .threads import SINGLE_THREADED_BLAS, map_in_threads
from .validation import check_scale

# These limits fix the blocks. Coresets depend on the blocks, and stored checkpoints on the
# coresets; see `search.checkpoints`.
MAX_BLOCK_VALUES = 1 << 21
MAX_BLOCK_MULTIPLICATIONS = 1 << 30
# Larger data has an even number of blocks, so that two threads get equal work.
MAX_UNSPLIT_VALUES = 1 << 16


@dataclass(frozen=True)
class DatasetOptions:
    #: Multiplications, about a millisecond. A cheaper pass is not worth a second thread.
    min_threaded_cost: float = 3e7
    #: Clusters added to k in the cost of labeling, n k d, for the work per row that is not GEMM.
    cluster_overhead: int = 12
    #: Columns added to d in that cost, for ranking each score.
    column_overhead: int = 16
    #: The cost of a pass over the stale rows, relative to labeling all rows.
    incremental_pass_cost: float = 0.25
    #: The cost of building a coreset, relative to labeling all rows.
    coreset_cost: float = 10
    #: Multiplications below which BLAS starts no threads, so that limiting it is unnecessary.
    min_threaded_blas_cost: int = 1 << 17
    #: Values up to which a fit caches dense data in the kernels' layout, which may be a copy.
    max_cached_values: int = 1 << 23


OPTIONS = DatasetOptions()


class Dataset:
    """A dense, memory-mapped or CSR matrix, with its weights and the settings of its fit."""

    #: Whether the rows are in this process, so that state can be kept per row between passes.
    is_local = True

    def __init__(
        self,
        data: Any,
        weights: Any,
        n_clusters: int,
        thread_count: int,
        metric: Metric = EUCLIDEAN,
        first_row: int = 0,
    ) -> None:
        """`weights` may be None. For a Dask chunk, `first_row` is its offset in the whole array."""
        self.data, self.weights, self.thread_count = data, weights, thread_count
        self.n_clusters, self.metric, self.first_row = n_clusters, metric, first_row
        self.shape: tuple[int, int] = data.shape
        self.is_sparse = hasattr(data, "nnz")
        #: d for dense data, and the mean number of stored values for sparse data.
        self.values_per_row: int = max(data.size // self.shape[0], 1)
        self.value_count = self.shape[0] * self.values_per_row
        self._is_small = self.value_count * n_clusters < OPTIONS.min_threaded_blas_cost
        self.float_type = np.float32 if data.dtype == np.float32 else np.float64

    def with_rows(self, data: Matrix, weights: Array | None) -> Dataset:
        """Return a local dataset of other rows, with the same settings."""
        return Dataset(data, weights, self.n_clusters, self.thread_count, self.metric)

    def without_weights(self) -> Dataset:
        return type(self)(self.data, None, self.n_clusters, self.thread_count, self.metric)

    @cached_property
    def blocks(self) -> list[Block]:
        """The row blocks. They are independent of `thread_count`, and so is the order of sums."""
        return self._split_rows(MAX_BLOCK_ROWS, is_count_even=self.value_count > MAX_UNSPLIT_VALUES)

    def _split_rows(self, max_rows: int, is_count_even: bool) -> list[Block]:
        row_count = self.shape[0]
        max_values = min(MAX_BLOCK_VALUES, MAX_BLOCK_MULTIPLICATIONS // self.n_clusters)
        block_count = -(-row_count // max(min(max_rows, max_values // self.values_per_row), 1))
        if is_count_even:
            block_count = min(block_count + block_count % 2, row_count)
        boundaries = (row_count * index // block_count for index in range(block_count + 1))
        return [
            Block(slice(start, stop), self.data, self.weights, self.metric, self.first_row)
            for start, stop in pairwise(boundaries)
        ]

    def map_blocks[Output](
        self, function: Callable[[Block], Output], relative_cost: float = 1.0
    ) -> Generator[Output]:
        """Yield the results in order. `relative_cost` compares `function` with labeling a block."""
        if self._is_small and len(self.blocks) == 1:
            yield function(self.blocks[0])
            return
        with self.limit_blas_threads():
            yield from map_in_threads(
                function, self.blocks, self._choose_thread_count(relative_cost)
            )

    def _choose_thread_count(self, relative_cost: float) -> int:
        labeling_cost = (
            self.shape[0]
            * (self.n_clusters + OPTIONS.cluster_overhead)
            * (self.values_per_row + OPTIONS.column_overhead)
        )
        return self.thread_count if relative_cost * labeling_cost > OPTIONS.min_threaded_cost else 1

    def limit_blas_threads(self) -> AbstractContextManager[None]:
        return nullcontext() if self._is_small else SINGLE_THREADED_BLAS

    def check_values(self) -> float:
        """Raise ValueError for the first invalid value, or return the largest magnitude."""
        return max(self.map_blocks(Block.check_values))

    def validate_batch(self) -> None:
        """Raise ValueError unless the rows can be added to an existing model."""
        max_magnitude = self.check_values()
        if not self.metric.is_spherical:
            check_scale(max_magnitude)

    def validate_for_fit(self) -> None:
        """Raise ValueError unless the rows alone determine a model."""
        self.validate_batch()
        if self.metric.is_spherical and not self.has_positive_weight():
            raise ValueError(
                "metric='cosine' requires a row of X that has positive weight and is not all zeros"
            )

    def has_positive_weight(self) -> bool:
        return any(block.weights.any() for block in self.blocks)

    def cache_blocks(self) -> None:
        """Prepare for many passes, if memory allows."""
        if self.is_sparse or self.value_count <= OPTIONS.max_cached_values:
            for block in self.blocks:
                block.cache_rows()

    def collect_rows(self) -> Summary:
        """Return all rows of positive weight, transformed by the metric."""
        summary = concatenate_summaries((block.read_rows(), block.weights) for block in self.blocks)
        rows, weights = summary
        return summary if weights.all() else Summary(rows[weights > 0], weights[weights > 0])

    def build_coreset(self, max_points: int, deadline: float) -> Summary:
        """Return up to `max_points` weighted points that approximate the rows."""
        min_points = summaries.OPTIONS.min_points_per_cluster * self.n_clusters
        if self.shape[0] <= max_points:
            return self.collect_rows()
        if self.is_sparse:  # The means of cells would be dense.
            return self.sample_rows(max_points)
        if self.shape[0] <= MAX_BLOCK_ROWS and self.value_count <= MAX_BLOCK_VALUES:
            rows, weights = self.collect_rows()
            return Summary(*compute_cell_means(rows, weights, max_points, min_points, deadline))
        block_points = compute_points_per_block(max_points, len(self.blocks), self.n_clusters)

        def reduce_block(block: Block) -> tuple[Array, Array]:
            rows = block.read_rows()
            return compute_cell_means(rows, block.weights, block_points, min_points, deadline)

        # A traceback would keep the suspended generator, and with it the BLAS limit, alive.
        with closing(self.map_blocks(reduce_block, OPTIONS.coreset_cost)) as coresets:
            return merge_coresets(coresets, max_points, min_points, deadline)

    def sample_rows(self, sample_size: float) -> Summary:
        """Return about `sample_size` rows, drawn by weight with a fixed seed."""
        fraction = sample_size / self.shape[0]
        if fraction >= 1:
            return self.collect_rows()

        def sample_block(block: Block) -> Summary:
            indices, weights = draw_stratified_sample(block.weights, fraction, block.first_row)
            return Summary(block.read_rows(indices), weights)

        return concatenate_summaries(self.map_blocks(sample_block))

    def read_as_centers(self, indices: Array) -> Array:
        return self.metric.project_centers(to_dense(self.data[indices]))

    @cached_property
    def reference_row(self) -> Matrix:
        """The middle row of dense data, of shape (1, d): the origin for `gemm_ranking`."""
        middle = self.shape[0] // 2
        return self.metric.transform_rows(to_kernel_rows(self.data[middle : middle + 1]))

    def prepare_centers(self, centers: Array) -> RankingCenters:
        return prepare_ranking_centers(centers, self.data if self.is_sparse else self.reference_row)

    @cached_property
    def _label_cache(self) -> LabelCache:
        return LabelCache(np.empty(self.shape[0], np.int32), np.empty(self.shape[0]))

    def compute_statistics(self, centers: Array, drift: Array | None = None) -> ClusterStatistics:
        """Assign all rows to `centers`, and return the clusters' statistics.

        Given each cluster's `drift` since that full pass, reassign only the stale rows, and return
        the change in the statistics.
        """
        ranking_centers = self.prepare_centers(centers)
        statistics = ClusterStatistics.create_zeros(centers)
        if drift is None:
            self._label_cache.labels[:] = -1

        def assign_block(block: Block) -> tuple[Any, ...]:
            cache = LabelCache(*(array[block.row_slice] for array in self._label_cache))
            indices = None if drift is None else cache.find_stale_rows(drift)
            rows = block.read_rows(indices)
            indices = np.arange(rows.shape[0], dtype=np.int32) if indices is None else indices
            assignment = assign_rows(rows, ranking_centers)
            return to_kernel_rows(rows), indices, assignment, block.weights, cache, block.first_row

        total_drift = np.zeros(len(centers)) if drift is None else drift
        relative_cost = 1.0 if drift is None else OPTIONS.incremental_pass_cost
        # Threads assign the rows. This thread sums them, in a fixed order.
        for block_result in self.map_blocks(assign_block, relative_cost):
            accumulate_label_changes(statistics, ranking_centers.exact, total_drift, *block_result)
        if self.is_sparse:  # Sparse rows were summed without subtracting their centers.
            statistics.residuals[:] -= statistics.weight_sums[:, None] * centers
        return statistics

    def get_last_labels(self, centers: Array) -> Any:
        """Return the labels of the last `compute_statistics`, a full pass at `centers`."""
        for block in self.blocks:
            block.fill_zero_rows(self._label_cache.labels, value=0)
        return self._label_cache.labels

    def compute_inertia(self, centers: Array) -> float:
        ranking_centers = self.prepare_centers(centers)

        def sum_block(block: Block) -> float:
            assignment = assign_rows(block.read_rows(), ranking_centers)
            inertia = float(np.vdot(block.weights, assignment.squared_distances))
            if not inertia < np.inf:
                block.check_values()
            return inertia

        return self.metric.inertia_factor * sum(self.map_blocks(sum_block))

    def compute_labels(self, centers: Array) -> Any:
        ranking_centers, labels = self.prepare_centers(centers), np.empty(self.shape[0], np.int32)

        def label_block(block: Block) -> None:
            if not fill_labels(block.read_rows(), ranking_centers, labels[block.row_slice]):
                block.check_values()
            block.fill_zero_rows(labels, value=0)

        # This pass sums nothing, so it can use longer blocks, between which threads wait less.
        blocks = self._split_rows(
            self.shape[0], is_count_even=self._choose_thread_count(relative_cost=1) > 1
        )
        with self.limit_blas_threads():
            list(map_in_threads(label_block, blocks, self.thread_count))
        return labels

    def map_labels(self, function: Callable[..., Array], *args: Any) -> Any:
        """Return ``function(dataset, *args)``, which must label each row independently."""
        return function(self, *args)

    def map_sum(self, function: Callable[..., float], *args: Any) -> float:
        """Return ``function(dataset, *args)``, which must be a sum over the rows."""
        return function(self, *args)

    def compute_distances(self, centers: Array) -> Any:
        distances = np.empty((self.shape[0], len(centers)), self.float_type)

        def fill_block(block: Block) -> None:
            block.check_values()
            out = distances[block.row_slice]
            fill_distance_matrix(block.read_rows(), centers, out, self.metric.write_distances)
            block.fill_zero_rows(distances, value=1)

        list(self.map_blocks(fill_block))
        return distances
