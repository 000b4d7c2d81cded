"""Adapters that run a complete fit and return labels, from which the loss is recomputed."""

import os
import subprocess
import sys
from contextlib import contextmanager
from functools import partial
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory
from time import sleep
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array, issparse
from sklearn.cluster import KMeans, MiniBatchKMeans
from sklearn.preprocessing import normalize
from threadpoolctl import threadpool_info, threadpool_limits

from dyntunnel_kmeans import TunnelingKMeans

from ..tables import time_call

THREAD_COUNTS = (1, 2) if (os.process_cpu_count() or 1) > 1 else (1,)
#: Idle BLAS and OpenMP threads busy-wait briefly, which would take a core from the next solver.
COOLDOWN_SECONDS = 0.15


class Measurement(NamedTuple):
    #: The inertia, or the cosine dissimilarity.
    loss: float
    seconds: float


def format_case(name, X, k):
    return f"{name}, {X.shape[0]:,} x {X.shape[1]:,}, k={k:,}"


def compute_cluster_sums(X, labels):
    sums = csr_array((np.ones(len(labels)), (labels, np.arange(len(labels))))) @ X
    return sums.toarray() if issparse(sums) else sums


def compute_inertia(X, labels):
    labels = np.asarray(labels)
    counts = np.maximum(np.bincount(labels), 1)
    if issparse(X):
        return X.power(2).sum() - np.sum(compute_cluster_sums(X, labels) ** 2 / counts[:, None])
    inertia = 0.0
    for column in X.T:
        values = column.astype(float)
        inertia += np.sum((values - (np.bincount(labels, values) / counts)[labels]) ** 2)
    return inertia


def compute_cosine_dissimilarity(X, labels):
    """Return one minus the mean cosine between each row and its cluster's mean direction."""
    sums = compute_cluster_sums(normalize(X), labels)
    return 1 - np.linalg.norm(sums, axis=1).sum() / len(labels)


def measure_solver(name, X, k, seeds, thread_count, compute_loss=compute_inertia):
    """Return the loss and the time of a fit, averaged over `seeds`."""
    time_fit = time_super_kmeans if name == "SuperKMeans" else partial(time_call, SOLVERS[name])
    sleep(COOLDOWN_SECONDS)
    with threadpool_limits(thread_count):
        fits = [time_fit(X, k, seed, thread_count) for seed in seeds]
    measurements = [(compute_loss(X, labels), seconds) for labels, seconds in fits]
    return Measurement(*np.mean(measurements, axis=0))


def measure_at_fastest_thread_count(name, X, k, seeds):
    measurements = [measure_solver(name, X, k, seeds, count) for count in THREAD_COUNTS]
    return min(measurements, key=lambda measurement: measurement.seconds)


def fit_tunneling(X, k, seed, thread_count, **options):
    return TunnelingKMeans(k, random_state=seed, n_jobs=thread_count, **options).fit(X).labels_


def fit_bounded_draft(X, k, seed, thread_count):
    return fit_tunneling(X, k, seed, thread_count, effort="draft", size_max=2 * len(X) / k)


def fit_estimator(estimator_class, X, k, seed, _thread_count, **options):
    return estimator_class(n_clusters=k, random_state=seed, **options).fit(X).labels_


def fit_breathing_kmeans(*arguments):
    from bkmeans import BKMeans

    return fit_estimator(BKMeans, *arguments)


def fit_faiss(X, k, seed, _thread_count, use_all_rows, class_name="Kmeans", **options):
    """Unless `use_all_rows` is set, faiss trains on a sample of 256 rows per cluster."""
    import faiss

    rows = np.ascontiguousarray(X, dtype=np.float32)
    if use_all_rows:
        options["max_points_per_centroid"] = len(X)
    if options.get("spherical"):
        faiss.normalize_L2(rows := rows.copy())
    model = getattr(faiss, class_name)(
        X.shape[1], k, seed=seed, min_points_per_centroid=1, **options
    )
    model.train(rows)
    return model.assign(rows)[1]


def time_super_kmeans(X, k, seed, thread_count, is_hierarchical=False):
    """Return the labels and the seconds of a fit, which a subprocess runs and times."""
    python = os.environ.get("SUPERKMEANS_PYTHON", sys.executable)
    limits = dict.fromkeys(["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"], str(thread_count))
    with TemporaryDirectory() as directory:
        np.save(f"{directory}/rows.npy", X)
        script = Path(__file__).with_name("super_kmeans.py")
        command = [
            python,
            "-P",
            script,
            directory,
            *map(str, (k, seed, thread_count, int(is_hierarchical))),
        ]
        seconds = float(subprocess.check_output(command, env=os.environ | limits).split()[-1])
        return np.load(f"{directory}/labels.npy"), seconds


def fit_ckmeans(X, k, _seed, _thread_count):
    import ckwrap

    return ckwrap.ckmeans(X[:, 0], k).labels


EFFORTS = ["draft", "quick", "normal", "thorough"]
#: Each maps (X, k, seed, thread count) to labels.
SOLVERS = {
    **{effort: partial(fit_tunneling, effort=effort) for effort in EFFORTS},
    **{
        f"{effort}, cosine": partial(fit_tunneling, effort=effort, metric="cosine")
        for effort in EFFORTS
    },
    "faiss, spherical": partial(fit_faiss, use_all_rows=True, spherical=True),
    "draft, size_max": fit_bounded_draft,
    "faiss SuperKmeans": partial(fit_faiss, use_all_rows=True, class_name="SuperKmeans"),
    "ckwrap": fit_ckmeans,
    "KMeans": partial(fit_estimator, KMeans),
    "KMeans(n_init=10)": partial(fit_estimator, KMeans, n_init=10),
    "KMeans(n_init=10), elkan": partial(fit_estimator, KMeans, n_init=10, algorithm="elkan"),
    "MiniBatchKMeans": partial(fit_estimator, MiniBatchKMeans),
    "bkmeans": fit_breathing_kmeans,
    "faiss": partial(fit_faiss, use_all_rows=True),
    "faiss, sampling": partial(fit_faiss, use_all_rows=False),
}


def warm_up_solvers(names):
    """Trigger all imports and JIT compilation before any timing."""
    rng = np.random.default_rng(0)
    for X in (rng.random((3000, 3)), rng.random((3000, 30)), rng.random((3000, 30), np.float32)):
        for name, k in product(set(names) - {"thorough", "SuperKMeans"}, (3, 100)):
            SOLVERS[name](X, k, 0, 1)
    fit_tunneling(rng.integers(9, size=(3000, 1)), 3, 0, 1)
    large_data = rng.random((70_000, 8), np.float32)
    for X, effort in product((large_data, csr_array(large_data[:3000])), ("draft", "quick")):
        fit_tunneling(X, 20, 0, 1, effort=effort)
    # faiss bundles an old OpenBLAS, which falls back to a slow kernel on unrecognized processors.
    kernels = {pool["architecture"] for pool in threadpool_info() if pool.get("architecture")}
    if len(kernels) > 1:
        raise RuntimeError(f"solvers use different BLAS kernels {kernels}; set OPENBLAS_CORETYPE")


@contextmanager
def suppress_native_stdout():
    """Redirect file descriptor 1, which also silences output from compiled code."""
    saved_descriptor = os.dup(1)
    with Path(os.devnull).open("w") as null_device:
        os.dup2(null_device.fileno(), 1)
    try:
        yield
    finally:
        os.dup2(saved_descriptor, 1)
        os.close(saved_descriptor)


def measure_hg_means(X, k, seeds, population_size, iterations):
    """HG-means has one thread and a fixed seed, so each seed shuffles the rows before timing."""
    from hgmeans import PyHGMeans

    measurements = []
    for seed in seeds:
        rows = np.random.default_rng(seed).permutation(X)
        arguments = rows.tolist(), [1] * len(X), population_size, iterations, 1, [k]
        with suppress_native_stdout():
            (labels,), seconds = time_call(PyHGMeans().run, *arguments)
        measurements.append((compute_inertia(rows, labels), seconds))
    return Measurement(*np.mean(measurements, axis=0))
