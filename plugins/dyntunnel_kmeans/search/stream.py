"""Streaming K-means in bounded memory, behind `partial_fit`.

Batches are appended to a buffer of weighted points. Most batches only move each center to its new
mean, as in MacQueen (1967), "Some Methods for Classification and Analysis of Multivariate
Observations". When the new rows fit badly or have become many, the buffer is searched again, and
if it is full it is then compressed to a coreset. Those triggers are this project's own.

Pickled estimators refer to `Stream` by this module's path, and hold its attributes by name.
"""

from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np
from scipy.sparse import csr_array

from ..kernels.center_order import match_centers
from ..kernels.divisive_partition import compute_cell_means
from ..kernels.jit import Array
from ..rows.dataset import Dataset
from ..rows.summaries import Summary, concatenate_summaries, project_summary
from .lloyd import DescentResult
from .pipeline import FitPipeline


@dataclass(frozen=True)
class StreamOptions:
    #: Points per cluster in the compressed buffer, within the following limits.
    points_per_cluster: int = 700
    #: Values in the compressed buffer at least.
    min_coreset_values: int = 1 << 20
    #: Values in it at most, which bounds memory. Sparse data always gets this many.
    max_coreset_values: int = 1 << 22
    #: Points per cluster that it has despite those limits.
    min_points_per_cluster: int = 16
    #: Multiple of that size at which the buffer is full.
    buffer_factor: int = 2
    #: Multiple of that size to which a single larger batch is reduced before it is buffered.
    batch_factor: int = 4

    #: Fraction by which the inertia may exceed its extrapolation from the last search, before the
    #: next one.
    max_excess_inertia: float = 0.003
    #: Fraction of the weight that may shift between clusters before the next search.
    max_weight_shift: float = 0.02
    #: Factor by which the total weight may grow before the next search.
    max_weight_growth: float = 1.25
    #: Excess inertia, as a fraction, at which many centers may be misplaced, so that a fit from
    #: scratch is tried too.
    cold_start_excess_inertia: float = 0.05


OPTIONS = StreamOptions()

# The attribute names in pickles of release 0.2.0, and their current names.
_ATTRIBUTES_0_2_0 = {
    "masses": "weight_sums",
    "error": "search_inertia",
    "old_masses": "search_weight_sums",
    "pile": "buffer",
    "hidden": "compression_inertia",
    "added": "added_inertia",
}


class PipelineFactory(Protocol):
    def __call__(self, dataset: Dataset, *, is_warm_start: bool) -> FitPipeline: ...


@dataclass
class Stream:
    """What an estimator retains of all the batches so far."""

    centers: Array
    #: Each cluster's weight, of shape (k,).
    weight_sums: Array
    #: The inertia of all rows, and the clusters' weights, as of the last search.
    search_inertia: float
    search_weight_sums: Array
    buffer: list[Summary] = field(default_factory=list)
    #: The inertia of the rows about the buffer's points, which no choice of centers can lower.
    compression_inertia: float = 0.0
    #: The inertia of the rows that have arrived since the last search.
    added_inertia: float = 0.0

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(
            {_ATTRIBUTES_0_2_0.get(name, name): value for name, value in state.items()}
        )

    @classmethod
    def from_first_batch(
        cls, batch: Dataset, init: str | Array, create_pipeline: PipelineFactory
    ) -> Stream:
        if batch.weights is not None and not batch.weights.any():
            # The centers are provisional, and no row is retained.
            centers = cls.from_first_batch(batch.without_weights(), init, create_pipeline).centers
            return cls(centers, np.zeros(len(centers)), 0.0, np.zeros(len(centers)))
        batch.validate_for_fit()
        points = batch.with_rows(*_copy_batch(batch))
        result = _run_search(create_pipeline(points, is_warm_start=False), init)
        stream = cls(np.empty(0), np.empty(0), 0.0, np.empty(0))
        stream._store_search(points, result, _compute_coreset_capacity(batch))
        return stream

    @classmethod
    def from_fitted_centers(cls, centers: Array, weight_sums: Array, inertia: float) -> Stream:
        """Continue from `fit`. Each center stands in for the rows of its cluster."""
        buffer = [Summary(centers[weight_sums > 0], weight_sums[weight_sums > 0])]
        return cls(centers, weight_sums, inertia, weight_sums, buffer, compression_inertia=inertia)

    def add_batch(self, batch: Dataset, create_pipeline: PipelineFactory) -> None:
        """If this raises or is interrupted, the stream is unchanged."""
        if not batch.has_positive_weight():
            return
        if not self.weight_sums.any():
            vars(self).update(vars(self.from_first_batch(batch, self.centers, create_pipeline)))
            return
        buffer, capacity = [*self.buffer, _copy_batch(batch)], _compute_coreset_capacity(batch)
        statistics = batch.compute_statistics(self.centers)
        weight_sums = self.weight_sums + statistics.weight_sums
        added_inertia = self.added_inertia + batch.metric.inertia_factor * statistics.inertias.sum()

        # Compare with what more rows from an unchanged distribution would have given.
        growth = weight_sums.sum() / self.search_weight_sums.sum()
        weight_changes = abs(weight_sums - growth * self.search_weight_sums)
        weight_shift = weight_changes.sum() / weight_sums.sum() / 2
        expected_inertia = self.search_inertia * growth
        excess_inertia = self.search_inertia + added_inertia - expected_inertia
        needs_search = (
            excess_inertia > OPTIONS.max_excess_inertia * expected_inertia
            or weight_shift > OPTIONS.max_weight_shift
            or growth > OPTIONS.max_weight_growth
            or _is_full(buffer, batch, capacity)
        )
        if not needs_search:
            shifts = statistics.residuals / np.where(weight_sums > 0, weight_sums, np.inf)[:, None]
            self.centers = batch.metric.project_centers(self.centers + shifts)
            self.buffer, self.weight_sums, self.added_inertia = buffer, weight_sums, added_inertia
            return

        points = _concatenate_buffer(buffer, batch)
        result = _run_search(create_pipeline(points, is_warm_start=True), self.centers)
        if excess_inertia > OPTIONS.cold_start_excess_inertia * expected_inertia:
            cold_result = _run_search(create_pipeline(points, is_warm_start=False), "k-means++")
            if cold_result.inertia < result.inertia:
                centers = match_centers(cold_result.centers, self.centers)
                result = _run_search(create_pipeline(points, is_warm_start=True), centers)
        self._store_search(points, result, capacity)

    def _store_search(self, points: Dataset, result: DescentResult, capacity: int) -> None:
        """Adopt the result of a search on `points`, and compress them if the buffer is full."""
        buffer = [Summary(points.data, points.weights)]
        compression_inertia = self.compression_inertia
        if _is_full(buffer, points, capacity):
            compress = _compress_sparse if points.is_sparse else _compress_dense
            coreset = project_summary(compress(points, result.centers, capacity), points.metric)
            coreset_inertia = points.with_rows(*coreset).compute_inertia(result.centers)
            compression_inertia += result.inertia - coreset_inertia
            buffer = [coreset]
        self.centers = result.centers
        self.weight_sums = self.search_weight_sums = result.statistics.weight_sums
        self.search_inertia = self.compression_inertia + result.inertia
        self.buffer, self.compression_inertia, self.added_inertia = buffer, compression_inertia, 0.0


def _run_search(pipeline: FitPipeline, init: str | Array) -> DescentResult:
    result = pipeline.fit_centers(init)
    return result._replace(centers=pipeline.reduction.restore_centers(result.centers))


def _concatenate_buffer(buffer: list[Summary], batch: Dataset) -> Dataset:
    """A mixture of dense and sparse batches becomes sparse."""
    if len({type(summary.points) for summary in buffer}) > 1:
        buffer = [Summary(csr_array(points), weights) for points, weights in buffer]
    return batch.with_rows(*concatenate_summaries(buffer))


def _compute_coreset_capacity(batch: Dataset) -> int:
    """Return the number of values in the compressed buffer."""
    center_values = batch.n_clusters * batch.values_per_row
    capacity = OPTIONS.max_coreset_values
    if not batch.is_sparse:
        preferred = max(OPTIONS.points_per_cluster * center_values, OPTIONS.min_coreset_values)
        capacity = min(preferred, capacity)
    return max(capacity, OPTIONS.min_points_per_cluster * center_values)


def _is_full(buffer: list[Summary], dataset: Dataset, capacity: int) -> bool:
    """One dense mean per cluster is not counted, since `_compress_sparse` always leaves those."""
    value_count = int(sum(points.size + len(weights) for points, weights in buffer))
    return value_count - dataset.n_clusters * dataset.shape[1] > OPTIONS.buffer_factor * capacity


def _copy_batch(batch: Dataset) -> Summary:
    """Return the batch or its coreset as a copy, since the caller may reuse the array."""
    max_points = OPTIONS.batch_factor * _compute_coreset_capacity(batch) // batch.values_per_row
    points, weights = project_summary(batch.build_coreset(max_points, np.inf), batch.metric)
    return Summary(points.copy(), weights.copy())


def _compress_dense(dataset: Dataset, centers: Array, capacity: int) -> Summary:
    """Divide each cluster into cells separately, which preserves the clusters' exact means."""
    (points, weights), statistics = dataset.collect_rows(), dataset.compute_statistics(centers)
    # Half of the capacity is allotted by inertia, and half equally.
    inertia_fractions = statistics.inertias / (statistics.inertias.sum() or 1)
    fractions = (inertia_fractions + 1 / len(centers)) / 2
    cell_counts = fractions * capacity / (dataset.values_per_row + 1)
    order = np.argsort(dataset.get_last_labels(centers), kind="stable")
    cluster_rows = np.split(order, np.cumsum(statistics.row_counts[:-1], dtype=int))
    return concatenate_summaries(
        compute_cell_means(
            points[indices], weights[indices], int(cell_count) + 1, min_cells=1, deadline=np.inf
        )
        for indices, cell_count in zip(cluster_rows, cell_counts, strict=True)
    )


def _compress_sparse(dataset: Dataset, centers: Array, capacity: int) -> Summary:
    """Keep a random subset of the rows, and merge the others into one mean per cluster."""
    (points, weights), labels = dataset.collect_rows(), dataset.compute_labels(centers)
    order = np.random.default_rng(len(labels)).permutation(len(labels))
    is_kept = np.cumsum(np.diff(points.indptr)[order] + 1) <= capacity
    kept, merged = order[is_kept], order[~is_kept]
    _, groups = np.unique(labels[merged], return_inverse=True)
    weight_sums = np.bincount(groups, weights[merged])
    averaging_matrix = csr_array(
        (weights[merged] / weight_sums[groups], (groups, merged)), (len(weight_sums), len(labels))
    )
    means = (averaging_matrix @ points).sorted_indices()
    return concatenate_summaries([(points[kept], weights[kept]), (means, weight_sums)])
