"""A dataset backed by a Dask array. Each chunk is processed on its worker as a local `Dataset`."""

from collections.abc import Callable, Iterator
from functools import cached_property, partial
from typing import Any

import dask
import dask.array as da
import numpy as np
from scipy.sparse import issparse

from ..kernels.cluster_statistics import ClusterStatistics
from ..kernels.jit import Array
from ..kernels.metrics import Metric
from ..kernels.row_operations import to_dense
from .dataset import Dataset
from .summaries import Summary, compute_points_per_block, concatenate_summaries, merge_coresets
from .validation import check_unmasked, check_weight_shape, check_weight_values


def to_row_chunks(X: Any) -> Any:
    """Return a Dask array of known shape whose chunks are non-empty and hold whole rows."""
    X = _to_dask_array(X)
    if issparse(X._meta):
        raise TypeError(
            "X is a Dask array with sparse chunks, which is unsupported; pass X.compute()"
        )
    if X.ndim != 2 or not X.size or X.dtype.kind not in "fiub":
        raise ValueError(f"X must be a 2-D array of real numbers, not {X.dtype} of shape {X.shape}")
    row_chunks = tuple(filter(None, X.chunks[0])) if X.numblocks[1] == 1 else "auto"
    return X.rechunk({0: row_chunks, 1: -1})


def _to_dask_array(values: Any) -> Any:
    """Convert a Dask DataFrame or Series, an xarray array or an array-like."""
    if hasattr(values, "to_dask_array"):
        dtypes = set(values.dtypes) if values.ndim == 2 else {values.dtype}
        if any(dtype.kind not in "fiub" for dtype in dtypes):
            names = sorted(map(str, dtypes))
            raise ValueError(f"a Dask DataFrame or Series must hold real numbers, not {names}")
        float_type = np.float32 if dtypes == {np.dtype(np.float32)} else np.float64
        return values.astype(float_type).to_dask_array(lengths=True)
    array = da.asarray(values)
    return array.copy().compute_chunk_sizes() if np.isnan(array.shape).any() else array


class DaskDataset(Dataset):
    """A Dask array's rows. With no per-row state, every pass reads all rows; outputs are lazy."""

    is_local = False

    def __init__(
        self,
        data: Any,
        weights: Any,
        n_clusters: int,
        thread_count: int,
        metric: Metric,
        allow_zero: bool = False,
    ) -> None:
        if weights is not None:
            weights = _to_dask_array(weights).astype(np.float64)
            weights = da.broadcast_to(weights, data.shape[:1]) if weights.ndim == 0 else weights
            check_weight_shape(weights.shape, data.shape[0])
            weights = weights.rechunk(data.chunks[:1])
            weights = weights.map_blocks(_unmask, "sample_weight", meta=np.empty(0))
            smallest, largest = dask.compute(weights.min(), weights.max())
            if not (smallest >= 0 and largest < np.inf and (largest > 0 or allow_zero)):
                check_weight_values(weights.compute())
        super().__init__(data, weights, n_clusters, thread_count, metric)

    @cached_property
    def _chunks(self) -> list[tuple[Any, Any, int]]:
        """Each chunk's delayed rows, delayed weights and first row index."""
        rows = self.data.to_delayed().ravel()
        weights = [None] * len(rows) if self.weights is None else self.weights.to_delayed()
        first_rows = np.cumsum((0, *self.data.chunks[0][:-1])).tolist()
        return list(zip(rows, weights, first_rows, strict=True))

    def _create_task(self, method: Callable[..., Any], *args: Any) -> Callable[..., Any]:
        return partial(_call_on_chunk, method, args, self.n_clusters, self.metric)

    def _map_chunks(self, method: Callable[..., Any], *args: Any) -> Iterator[Any]:
        """Call a method of `Dataset` on each chunk, and gather the results, which must be small."""
        task = dask.delayed(self._create_task(method, *args))
        return iter(dask.compute(*(task(*chunk) for chunk in self._chunks)))

    def check_values(self) -> float:
        return float(max(self._map_chunks(Dataset.check_values)))

    def has_positive_weight(self) -> bool:
        return any(self._map_chunks(Dataset.has_positive_weight))

    def cache_blocks(self) -> None:
        """Do nothing: the chunks stay on the workers."""

    def collect_rows(self) -> Summary:
        return concatenate_summaries(self._map_chunks(Dataset.collect_rows))

    def build_coreset(self, max_points: int, deadline: float) -> Summary:
        if self.shape[0] <= max_points:
            return self.collect_rows()
        chunk_points = compute_points_per_block(max_points, len(self._chunks), self.n_clusters)
        # The deadline is on this process's monotonic clock, which the workers do not share.
        coresets = self._map_chunks(Dataset.build_coreset, chunk_points, np.inf)
        return merge_coresets(coresets, max_points, self.n_clusters, deadline)

    def sample_rows(self, sample_size: float) -> Summary:
        fraction = sample_size / self.shape[0]
        return concatenate_summaries(self._map_chunks(_sample_fraction, fraction))

    def read_as_centers(self, indices: Array) -> Array:
        return self.metric.project_centers(to_dense(self.data[indices].compute()))

    def compute_statistics(self, centers: Array, drift: Array | None = None) -> ClusterStatistics:
        total = ClusterStatistics.create_zeros(centers)
        for statistics in self._map_chunks(Dataset.compute_statistics, centers):
            total.merge_from(statistics)
        return total

    def compute_inertia(self, centers: Array) -> float:
        return self.map_sum(Dataset.compute_inertia, centers)

    def map_sum(self, function: Callable[..., float], *args: Any) -> float:
        return float(sum(self._map_chunks(function, *args)))

    def compute_labels(self, centers: Array) -> Any:
        return self.map_labels(Dataset.compute_labels, centers)

    def map_labels(self, function: Callable[..., Array], *args: Any) -> Any:
        task = self._create_task(function, *args)
        return self.data.map_blocks(task, drop_axis=1, meta=np.empty(0, np.int32))

    get_last_labels = compute_labels

    def compute_distances(self, centers: Array) -> Any:
        task = self._create_task(Dataset.compute_distances, centers)
        chunks = self.data.chunks[0], (len(centers),)
        return self.data.map_blocks(task, chunks=chunks, meta=np.empty((0, 0), self.float_type))


def _unmask(chunk: Any, name: str) -> Array:
    check_unmasked(chunk, name)
    return np.asarray(chunk)


def _sample_fraction(chunk: Dataset, fraction: float) -> Summary:
    return chunk.sample_rows(fraction * chunk.shape[0])


def _call_on_chunk(
    method: Callable[..., Any],
    args: tuple[Any, ...],
    n_clusters: int,
    metric: Metric,
    rows: Array,
    weights: Array | None = None,
    first_row: int = 0,
) -> Any:
    """Run on a worker, with one thread, since Dask provides the parallelism."""
    chunk = Dataset(
        _unmask(rows, "X"), weights, n_clusters, thread_count=1, metric=metric, first_row=first_row
    )
    return method(chunk, *args)
