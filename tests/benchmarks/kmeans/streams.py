"""Compare `partial_fit` with `MiniBatchKMeans`, and with `fit` on all rows."""

import pickle

import numpy as np
from sklearn.cluster import MiniBatchKMeans

from dyntunnel_kmeans import TunnelingKMeans

from ..tables import print_table, time_call
from .datasets import extract_patches, load_dataset, load_embeddings, make_mixture
from .solvers import format_case, warm_up_solvers

BATCH_SIZE = 1000


def generate_cases(data_directory):
    yield "birch1", load_dataset(data_directory, "birch1"), 100
    yield "skin", load_dataset(data_directory, "skin"), 15
    yield "mixture", make_mixture(500_000, 8, 80, 2.0), 50
    yield "patches", extract_patches(200_000, (8, 8)), 64
    yield "sentences", load_embeddings(20_000), 50


def fit_in_batches(model, X):
    for start in range(0, len(X), BATCH_SIZE):
        model.partial_fit(X[start : start + BATCH_SIZE])
    return model


def generate_rows(name, X, k):
    X = X.astype(np.result_type(X, np.float32))
    baseline, baseline_seconds = time_call(TunnelingKMeans(k, random_state=0).fit, X)
    permutation = np.random.default_rng(0).permutation(len(X))
    for order_name, order in ("shuffled", permutation), ("sorted", np.argsort(X[:, 0])):
        runs = [
            time_call(fit_in_batches, estimator_class(k, random_state=0), X[order])
            for estimator_class in (TunnelingKMeans, MiniBatchKMeans)
        ]
        yield [
            f"{format_case(name, X, k)}, {order_name}",
            f"{baseline_seconds:.2g} s",
            *(
                f"{-model.score(X) / baseline.inertia_ - 1:+.2%}, {seconds:.2g} s"
                for model, seconds in runs
            ),
            f"{len(pickle.dumps(runs[0][0])) / 1e6:.0f} MB",
        ]


def print_report(options):
    warm_up_solvers(["normal"])
    header = [f"Inertia relative to `fit`; batches of {BATCH_SIZE:,}", "`fit`", "`partial_fit`"]
    rows = (row for case in generate_cases(options.data_directory) for row in generate_rows(*case))
    print_table([*header, "MiniBatchKMeans", "Pickle size"], rows)
