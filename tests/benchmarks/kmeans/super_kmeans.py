"""Time one SuperKMeans fit, in an interpreter that it supports:
``DIRECTORY K SEED THREADS HIERARCHICAL``.

The script reads DIRECTORY/rows.npy, writes DIRECTORY/labels.npy, and prints the seconds.
"""

import sys
from pathlib import Path
from time import perf_counter, process_time

import numpy as np
from superkmeans import SuperKMeans


def fit_super_kmeans(X, k, seed, thread_count, is_hierarchical):
    rows = np.ascontiguousarray(X, dtype=np.float32)
    no_sampling = {"sampling_fraction": 1.0, "max_points_per_cluster": len(X)}
    model = SuperKMeans(
        k, X.shape[1], bool(is_hierarchical), n_threads=thread_count, seed=seed, **no_sampling
    )
    return model.assign_training_points(rows, model.train(rows))


if __name__ == "__main__":
    directory, (k, *settings) = Path(sys.argv[1]), map(int, sys.argv[2:])
    X = np.load(directory / "rows.npy")
    fit_super_kmeans(X[:3000], 100, *settings)  # Warm up before timing.
    clock = process_time if settings[1] == 1 else perf_counter
    start_time = clock()
    labels = fit_super_kmeans(X, k, *settings)
    print(clock() - start_time)
    np.save(directory / "labels.npy", labels)
