"""Record seeded K-means fits, or compare them bit for bit with a recording.

    python tests/benchmarks/kmeans_traces.py record before.json
    python tests/benchmarks/kmeans_traces.py compare before.json

It uses public names only, so one revision can record and another compare. Both must run on the
same machine, since vectorized sums round differently on different processors.
"""

import argparse
import hashlib
import json
import sys
import warnings
from functools import partial
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory

import dask.array as da
import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning

import dyntunnel
from dyntunnel_kmeans import Hartigan, KMeansObjective, Lloyd, Relocate, TunnelingKMeans, sweep

METRICS = ("euclidean", "cosine")


def make_blobs(row_count, column_count, group_count=6, spread=2.0):
    rng = np.random.default_rng(row_count + column_count)
    centers = spread * rng.standard_normal((group_count, column_count))
    noise = rng.standard_normal((row_count, column_count))
    return centers[rng.integers(group_count, size=row_count)] + noise


def make_sparse_rows(row_count, column_count, density):
    shape = row_count, column_count
    return sparse.random_array(shape, density=density, format="csr", rng=row_count)


def make_weights(row_count):
    return np.arange(row_count) % 5 / 2


def hash_array(array):
    array = np.ascontiguousarray(array)
    return f"{array.dtype}:{hashlib.sha256(array.tobytes()).hexdigest()[:16]}"


def describe_estimator(model, X):
    return {
        "centers": hash_array(model.cluster_centers_),
        "labels": hash_array(model.labels_),
        "inertia": float(model.inertia_),
        "counts": [int(model.n_iter_), int(model.n_trials_), int(model.converged_)],
        "predict": hash_array(model.predict(X[:500])),
        "transform": hash_array(model.transform(X[:500])),
        "score": model.score(X[:500]),
    }


def trace_fit(X, n_clusters, weights=None, **params):
    model = TunnelingKMeans(n_clusters, random_state=0, **params)
    return describe_estimator(model.fit(X, sample_weight=weights), X)


def trace_checkpoint(X, first_effort, second_effort):
    with TemporaryDirectory() as directory:
        fit = partial(trace_fit, X, 9, checkpoint=Path(directory) / "checkpoint.jsonl")
        return [fit(effort=first_effort), fit(effort=second_effort)]


def trace_stream(X, n_clusters, batch_size, starts_with_fit=False, **params):
    model, steps = TunnelingKMeans(n_clusters, random_state=0, **params), []
    for start in range(0, X.shape[0], batch_size):
        update = model.fit if starts_with_fit and not start else model.partial_fit
        update(X[start : start + batch_size])
        steps.append([model.inertia_, model.n_trials_])
    return describe_estimator(model, X) | {"steps": hash_array(steps)}


def trace_sweep(X, ks, **params):
    result = sweep(X, ks, random_state=0, **params)
    curves = hash_array([result.inertias, result.scores]), hash_array(np.vstack(result.centers))
    return describe_estimator(result.estimator, X) | {"k": result.suggested_k, "curves": curves}


def trace_minimize(X, objective_params, **params):
    objective = KMeansObjective(X, 7, **objective_params)
    result = dyntunnel.minimize(objective, rng=0, **params)
    return {
        "x": hash_array(result.x),
        "fun": result.fun,
        "counts": [result.nfev, result.nit],
        "gradient": hash_array(objective.gradient(result.x * 1.01)),
    }


def generate_fit_cases():
    X, documents = make_blobs(3000, 6), make_sparse_rows(1200, 300, 0.04)
    outliers = make_blobs(300_000, 4, 1)
    outliers[:10] *= 1000
    years = 2015.0 + np.arange(1200)[:, None] % 9
    inputs = {
        "dense": (X, 12),
        "two columns": (make_blobs(5000, 2), 30),
        "float32": (X.astype(np.float32), 12),
        "integers with duplicates": (make_blobs(9000, 3).round().astype(int), 10),
        "data frame": (pd.DataFrame(X[:400], columns=list("abcdef")), 4),
        "wide": (make_blobs(2500, 70, 9, 0.5), 9),
        "many clusters": (make_blobs(3000, 3), 260),
        "sparse": (documents, 6),
        "sparse with an offset": (sparse.hstack([documents, years, 0 * years]).tocsr(), 6),
        "one column": (make_blobs(4000, 1), 17),
        "few distinct rows": (np.tile(X[:4], (30, 1)), 6),
        "dask": (da.from_array(make_blobs(9000, 3), (2500, 3)), 5),
    }
    for (name, (rows, k)), effort, metric in product(
        inputs.items(), ("draft", "quick", "normal"), METRICS
    ):
        yield (
            f"{name}, {effort}, {metric}",
            partial(trace_fit, rows, k, effort=effort, metric=metric),
        )
    for name, (rows, k) in inputs.items():
        weights = make_weights(rows.shape[0])
        yield f"{name}, weights", partial(trace_fit, rows, k, weights, effort="quick")
    for effort in ("draft", "quick", "normal"):
        yield f"init array, {effort}", partial(trace_fit, X, 12, init=X[:12], effort=effort)
        yield f"large, {effort}", partial(trace_fit, outliers, 16, effort=effort)
    yield "thorough", partial(trace_fit, X[:300], 5, effort="thorough")
    yield "thorough on a coreset", partial(trace_fit, make_blobs(6000, 2), 2, effort="thorough")
    yield "init random", partial(trace_fit, X, 12, init="random")
    yield "init callable", partial(trace_fit, X, 5, init=lambda X, k, random_state: X[:k])
    yield "init with empty clusters", partial(trace_fit, X, 5, init=X[[0] * 5], effort="draft")
    yield "max_iter", partial(trace_fit, X, 40, max_iter=2, effort="quick")
    yield "tol", partial(trace_fit, outliers[10:], 8, tol=1e-3, effort="quick", n_jobs=1)
    yield "one cluster", partial(trace_fit, X, 1)
    yield "one column in bins", partial(trace_fit, make_blobs(9000, 1), 20, max_time=1e-9)
    codebook_rows = make_blobs(5000, 200, 9, 1).astype(np.float32)
    yield "codebook", partial(trace_fit, codebook_rows, 400, effort="draft")
    yield "sparse sample", partial(trace_fit, make_sparse_rows(45_000, 40, 0.1), 3, effort="quick")
    wide_documents = make_sparse_rows(800, 30_000, 0.001)
    yield "sparse frequent columns", partial(trace_fit, wide_documents, 120, effort="quick")
    yield "dask, one column", partial(trace_fit, da.from_array(outliers[:, :1], 80_000), 6)
    for efforts in [("quick", "quick"), ("quick", "normal")]:
        yield f"checkpoint, {efforts}", partial(trace_checkpoint, X, *efforts)


def generate_stream_and_sweep_cases():
    X, documents = make_blobs(6000, 4), make_sparse_rows(1200, 300, 0.04)
    for metric in METRICS:
        yield f"stream, {metric}", partial(trace_stream, X, 8, 200, metric=metric)
        yield f"stream, sparse, {metric}", partial(trace_stream, documents, 4, 200, metric=metric)
        yield f"sweep, {metric}", partial(trace_sweep, X, range(1, 9), metric=metric)
    yield "stream, sorted", partial(trace_stream, X[X[:, 0].argsort()], 8, 500)
    yield "stream, thorough", partial(trace_stream, X, 4, 2000, effort="thorough")
    yield "stream after fit", partial(trace_stream, X, 8, 500, starts_with_fit=True)
    yield "stream, compressed", partial(trace_stream, make_blobs(90_000, 30), 4, 40_000)
    many_documents = make_sparse_rows(60_000, 300, 0.5)
    yield "stream, sparse, compressed", partial(trace_stream, many_documents, 2, 20_000)
    for effort in ("draft", "quick"):
        yield f"sweep, {effort}", partial(trace_sweep, X, [2, 5, 9], effort=effort)
    yield "sweep, weights", partial(trace_sweep, X, [2, 3], sample_weight=make_weights(len(X)))
    yield "sweep, sparse", partial(trace_sweep, documents, range(2, 5))
    yield "sweep, one column", partial(trace_sweep, X[:, :1], range(2, 12))


def generate_minimize_cases():
    X = make_blobs(400, 3)
    components = [
        ("auto", "auto"),
        ("lloyd", "repeller"),
        ("lloyd", "relocate"),
        ("hartigan", "jump"),
        ("L-BFGS-B", "yao"),
        (Lloyd(xi=0), Relocate(temperature=0.1, walkers=3)),
        (Hartigan(xi=1e-3), Relocate(walkers=1)),
    ]
    for local, escape in components:
        params = {"local": local, "escape": escape, "max_evals": 400}
        yield f"minimize, {local}, {escape}", partial(trace_minimize, X, {}, **params)
    for effort in ("quick", "normal", "thorough"):
        yield f"minimize, {effort}", partial(trace_minimize, X, {}, effort=effort)
    objective_params = {"init": "random", "metric": "cosine", "sample_weight": make_weights(400)}
    yield "minimize, cosine", partial(trace_minimize, X, objective_params)
    yield "minimize, sparse", partial(trace_minimize, make_sparse_rows(400, 90, 0.1), {})


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("action", choices=["record", "compare"])
    parser.add_argument("path", type=Path)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", ConvergenceWarning)
    generators = generate_fit_cases, generate_stream_and_sweep_cases, generate_minimize_cases
    serialized = json.dumps(
        {name: trace() for generate in generators for name, trace in generate()}, indent=1
    )
    if arguments.action == "record":
        arguments.path.write_text(serialized)
        return 0
    actual, expected = json.loads(serialized), json.loads(arguments.path.read_text())
    changed = [name for name in actual | expected if actual.get(name) != expected.get(name)]
    for name in changed:
        print(f"{name}\n  expected {expected.get(name)}\n  actual   {actual.get(name)}")
    print(f"{len(changed)} of {len(actual)} traces differ")
    return int(bool(changed))


if __name__ == "__main__":
    sys.exit(main())
