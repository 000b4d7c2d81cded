"""Size bounds: equal sizes against k-means-constrained, a million rows, and a vector index.

All times are CPU seconds on one thread.
"""

import json
import os
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory
from time import process_time

import numpy as np
from scipy.spatial.distance import cdist
from sklearn.neighbors import NearestNeighbors
from threadpoolctl import threadpool_limits

from dyntunnel_kmeans import TunnelingKMeans

from ..tables import CACHE_DIRECTORY, print_table
from .datasets import extract_patches, load_dataset, make_mixture
from .solvers import (
    SOLVERS,
    Measurement,
    compute_cluster_sums,
    compute_inertia,
    format_case,
    time_super_kmeans,
)

INDEX_SOLVERS = [
    "draft",
    "draft, size_max",
    "faiss",
    "faiss SuperKmeans",
    "SuperKMeans",
    "SuperKMeans, hierarchical",
]
#: The settings were chosen on the first group, and not on the second.
EQUAL_SIZE_CASES = {
    "Tuned on": [
        ("iris", 3),
        ("ionosphere", 5),
        ("gr666", 6),
        ("u1060", 10),
        ("image", 7),
        ("s2", 12),
        ("a3", 10),
    ],
    "Held out": [
        ("gr202", 8),
        ("glass", 6),
        ("liver", 10),
        ("spam", 6),
        ("unbalance", 8),
        ("gas_partial", 4),
        ("eeg", 5),
    ],
}


def measure_constrained_peer(name, X, k):
    """Return the result of its ten starts, which is cached on disk."""
    path = CACHE_DIRECTORY / f"k-means-constrained-{name}-{k}.json"
    if not path.exists():
        python = os.environ.get("CONSTRAINED_PYTHON", sys.executable)
        limits = dict.fromkeys(["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"], "1")
        with TemporaryDirectory() as directory:
            np.save(f"{directory}/rows.npy", X)
            script = Path(__file__).with_name("constrained_peer.py")
            command = [python, "-P", script, directory, str(k), "0"]
            seconds = float(subprocess.check_output(command, env=os.environ | limits))
            inertia = compute_inertia(X, np.load(f"{directory}/labels.npy"))
        CACHE_DIRECTORY.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps([inertia, seconds]))
    return Measurement(*json.loads(path.read_text()))


def time_fit(function, *arguments, **keywords):
    with threadpool_limits(1):
        start_time = process_time()
        return function(*arguments, **keywords), process_time() - start_time


def fit_equal_sizes(X, k, seed):
    bounds = {"size_min": len(X) // k, "size_max": -(-len(X) // k)}
    return TunnelingKMeans(k, n_jobs=1, random_state=seed, **bounds).fit(X).labels_


def report_equal_sizes(options):
    def build_row(name, k):
        X = load_dataset(options.data_directory, name).astype(float)
        peer = measure_constrained_peer(name, X, k)
        labelings, seconds = zip(
            *(time_fit(fit_equal_sizes, X, k, seed) for seed in range(10)), strict=True
        )
        excesses = [compute_inertia(X, labels) / peer.loss - 1 for labels in labelings]
        yield from (format_case(name, X, k), f"{peer.seconds:.3g} s", f"{np.mean(seconds):.2g} s")
        yield f"{peer.seconds / np.mean(seconds):.0f}"
        yield from (f"{np.mean(excesses):+.2%}", f"{max(excesses):+.2%}")

    fit_equal_sizes(make_mixture(3000, 3, 5, 1), 5, 0)
    for title, cases in EQUAL_SIZE_CASES.items():
        header = [title, "Peer", "Ours", "Speedup", "Mean inertia", "Worst inertia"]
        print_table(header, (build_row(*case) for case in cases))


def report_million_rows(_options):
    X, k = make_mixture(1_000_000, 50, 50, 1), 50
    fit_equal_sizes(X[:30_000], 5, 0)
    _, unbounded = time_fit(TunnelingKMeans(k, n_jobs=1, random_state=0).fit, X)
    _, bounded = time_fit(fit_equal_sizes, X, k, 0)
    row = format_case("mixture", X, k), f"{unbounded:.1f} s", f"{bounded:.1f} s"
    print_table(["Data", "Unbounded", "Equal sizes"], [row])


def count_distance_computations(X, labels, queries, neighbors, recalls):
    """Return the mean work per query at each recall, probing the nearest cluster means first."""
    labels = np.unique(labels, return_inverse=True)[1]
    sizes = np.bincount(labels)
    distances = cdist(queries, compute_cluster_sums(X, labels) / sizes[:, None])
    order = distances.argsort(axis=1)
    ranks = np.take_along_axis(order.argsort(axis=1), labels[neighbors], axis=1)
    recall_curve = np.cumsum(np.bincount(ranks.ravel(), minlength=len(sizes))) / ranks.size
    work_curve = sizes[order].cumsum(axis=1).mean(axis=0)
    return len(sizes) + np.interp(recalls, [0, *recall_curve], [0, *work_curve])


def report_index(_options, names=INDEX_SOLVERS, k=256):
    rows = np.random.default_rng(0).permutation(extract_patches(101_000, (8, 8)))
    X, queries, recalls = rows[1000:], rows[:1000], [0.8, 0.9, 0.95]
    search = NearestNeighbors(n_neighbors=10, algorithm="brute").fit(X.astype(float))
    neighbors = search.kneighbors(queries, return_distance=False)

    def build_row(name):
        if name.startswith("SuperKMeans"):
            labels, seconds = time_super_kmeans(X, k, 0, 1, is_hierarchical="," in name)
        else:
            SOLVERS[name](X[:20_000], k, 0, 1)
            labels, seconds = time_fit(SOLVERS[name], X, k, 0, 1)
        yield from (name, f"{seconds:.2f} s", f"{compute_inertia(X, labels):,.0f}")
        yield f"{np.bincount(labels).max():,}"
        for count in count_distance_computations(X, labels, queries, neighbors, recalls):
            yield f"{count:,.0f}"

    header = [format_case("patches", X, k), "Time", "Inertia", "Largest cluster"]
    print_table([*header, *(f"Recall {recall:.0%}" for recall in recalls)], map(build_row, names))
