"""Cluster a Dask array of four times the workers' total memory, and compare with dask-ml."""

import logging
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import dask
import dask.array as da
import numpy as np
from distributed import Client, LocalCluster
from sklearn.metrics import pairwise_distances_argmin_min

from dyntunnel_kmeans import TunnelingKMeans

from ..tables import print_table, time_call
from .datasets import make_mixture

WORKER_MEMORY_BYTES = 500_000_000
CHUNK_ROW_COUNT, COLUMN_COUNT, CLUSTER_COUNT = 125_000, 32, 20
CHUNK_SHAPE = CHUNK_ROW_COUNT, COLUMN_COUNT
CHUNK_BYTES = 8 * CHUNK_ROW_COUNT * COLUMN_COUNT
SUBSET_CHUNK_COUNT = 8


def read_chunk(path, index):
    values = np.fromfile(path, count=CHUNK_ROW_COUNT * COLUMN_COUNT, offset=index * CHUNK_BYTES)
    return values.reshape(CHUNK_SHAPE)


def open_dask_array(path, chunk_count):
    chunks = (dask.delayed(read_chunk)(path, index) for index in range(chunk_count))
    return da.concatenate([da.from_delayed(chunk, CHUNK_SHAPE, float) for chunk in chunks])


def build_row(label, X, local_rows, estimator_class=TunnelingKMeans):
    """Fit `X`, and recompute the inertia on `local_rows`, the same data as a NumPy array."""
    model, seconds = time_call(estimator_class(CLUSTER_COUNT, random_state=0).fit, X)
    inertia = 0
    for chunk in np.array_split(local_rows, len(local_rows) // CHUNK_ROW_COUNT):
        distances = pairwise_distances_argmin_min(chunk, model.cluster_centers_)[1]
        inertia += distances @ distances
    return [f"{len(local_rows):,}", label, f"{inertia:.6g}", f"{seconds:.1f} s"]


@contextmanager
def start_two_workers(memory_limit):
    options = {"host": "127.0.0.1", "dashboard_address": None, "silence_logs": logging.ERROR}
    with (
        LocalCluster(
            n_workers=2, threads_per_worker=1, memory_limit=memory_limit, **options
        ) as cluster,
        Client(cluster),
    ):
        yield


def print_report(_options):
    from dask_ml.cluster import KMeans

    chunk_count = 4 * 2 * WORKER_MEMORY_BYTES // CHUNK_BYTES
    with TemporaryDirectory() as directory:
        path = Path(directory) / "rows"
        make_mixture(chunk_count * CHUNK_ROW_COUNT, COLUMN_COUNT, 30, 1.0).tofile(path)
        X = np.memmap(path, float, "r").reshape(-1, COLUMN_COUNT)
        subset = np.array(X[: SUBSET_CHUNK_COUNT * CHUNK_ROW_COUNT])
        TunnelingKMeans(CLUSTER_COUNT).fit(subset[:1000])  # Load the kernels before timing.
        rows = [build_row("memory-mapped", X, X)]
        with start_two_workers(WORKER_MEMORY_BYTES):
            rows.append(build_row("Dask", open_dask_array(path, chunk_count), X))
        rows.append(build_row("in memory", subset, subset))
        # dask-ml keeps the data in memory, so these workers have no memory limit.
        with start_two_workers(None):
            for label, estimator_class in ("Dask", TunnelingKMeans), ("dask-ml", KMeans):
                dask_subset = open_dask_array(path, SUBSET_CHUNK_COUNT)
                rows.append(build_row(label, dask_subset, subset, estimator_class))
    header = [f"Rows of {COLUMN_COUNT} columns, k={CLUSTER_COUNT}", "Fit", "Inertia", "Time"]
    print_table(header, rows)
