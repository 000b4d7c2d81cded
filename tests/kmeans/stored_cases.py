"""The estimators and checkpoints that are stored as fixtures, built from public names only.

To write a release's fixtures, run this file with that release installed:

    python tests/kmeans/stored_cases.py tests/data/kmeans-VERSION
"""

import json
import pickle
import shutil
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
from scipy.sparse import csr_array

import dyntunnel
from dyntunnel_kmeans import KMeansObjective, TunnelingKMeans, sweep


def make_rows(row_count, column_count=5, first_row=0):
    """Return three separate groups. Integer arithmetic makes them the same on every platform."""
    index = np.arange(first_row, first_row + row_count)[:, None]
    column = np.arange(column_count)
    noise = index**2 * (column + 3) % (10007 + 30 * column) / 4096
    return np.where(column % 3 == index % 3, 9 + noise, noise * (index % 2))


def make_frame(X):
    return pd.DataFrame(X, columns=list("abcde"))


def to_float32(X):
    return X.astype(np.float32)


def select_first_column(X):
    return X[:, :1]


def make_estimator(**params):
    return TunnelingKMeans(3, **{"random_state": 0, **params})


def fit_batches(model, *batches):
    for batch in batches:
        model.partial_fit(batch)
    return model


X = make_rows(30)
WEIGHTS = np.arange(30) % 4 / 2
# The first is too small to trigger a search, and the second triggers one.
NEXT_BATCHES = [make_rows(3, first_row=4), make_rows(30, first_row=100) + 0.5]

#: For each name: a function that converts rows to the input form, and one that fits the estimator.
ESTIMATOR_CASES = {
    "dense": (np.asarray, lambda X: make_estimator().fit(X)),
    "float32": (to_float32, lambda X: make_estimator().fit(X)),
    "sparse": (csr_array, lambda X: make_estimator().fit(X)),
    "cosine": (np.asarray, lambda X: make_estimator(metric="cosine").fit(X)),
    "weights": (np.asarray, lambda X: make_estimator().fit(X, sample_weight=WEIGHTS)),
    "feature-names": (make_frame, lambda X: make_estimator().set_output(transform="pandas").fit(X)),
    "one-column": (select_first_column, lambda X: make_estimator().fit(X)),
    "draft": (np.asarray, lambda X: make_estimator(effort="draft").fit(X)),
    "init-and-generator": (
        np.asarray,
        lambda X: make_estimator(init=X[2::-1], random_state=np.random.default_rng(0)).fit(X),
    ),
    "stream-first-batch": (np.asarray, lambda X: fit_batches(make_estimator(), X)),
    "stream-incremental": (np.asarray, lambda X: fit_batches(make_estimator(), X, X[3:6])),
    "stream-searched": (np.asarray, lambda X: fit_batches(make_estimator(), X, X + 0.25)),
    "stream-compressed": (
        np.asarray,
        lambda X: fit_batches(make_estimator(), np.tile(X, (12_000, 1)), X),
    ),
    "stream-after-fit": (np.asarray, lambda X: fit_batches(make_estimator().fit(X), X[3:6])),
    "stream-float32": (to_float32, lambda X: fit_batches(make_estimator(), X, X[3:6])),
    "stream-sparse": (csr_array, lambda X: fit_batches(make_estimator(), X, X[3:6])),
    "stream-cosine": (
        np.asarray,
        lambda X: fit_batches(make_estimator(metric="cosine"), X, X[3:6]),
    ),
}

#: For each name: the rows, their weights, and the estimator's parameters. A checkpoint belongs to
#: the coreset of a fit's first stage, so the cases cover each way in which that is built.
CHECKPOINT_CASES = {
    "quick": (lambda: make_rows(3000), None, {"effort": "quick"}),
    "normal": (lambda: make_rows(3000), None, {}),
    "thorough": (lambda: make_rows(6000), None, {"effort": "thorough"}),
    "all-rows": (lambda: X, WEIGHTS, {}),
    "float32": (lambda: to_float32(make_rows(3000)), None, {"effort": "quick"}),
    "weights": (lambda: make_rows(3000), np.tile(WEIGHTS, 100), {"effort": "quick"}),
    "cosine": (lambda: make_rows(3000), None, {"effort": "quick", "metric": "cosine"}),
    "duplicates": (lambda: np.tile(make_rows(900), (4, 1)), None, {"effort": "quick"}),
    "several-blocks": (lambda: make_rows(70_000), None, {"effort": "quick"}),
    "sparse": (lambda: csr_array(make_rows(3000)), None, {"effort": "quick"}),
    "sparse-sampled": (lambda: csr_array(make_rows(45_000)), None, {"effort": "quick"}),
}


def fit_with_checkpoint(name, path, random_state):
    make_input, weights, params = CHECKPOINT_CASES[name]
    model = make_estimator(checkpoint=path, random_state=random_state, **params)
    return model.fit(make_input(), sample_weight=weights)


def minimize_with_checkpoint(path, max_evals):
    return dyntunnel.minimize(KMeansObjective(X, 3), max_evals=max_evals, checkpoint=path, rng=0)


def record_behavior(model, convert):
    """Return the model's predictions, and its centers after each of two more batches."""
    new_rows = convert(make_rows(6, first_row=50))
    behavior = {
        "labels": model.predict(new_rows).tolist(),
        "distances": np.asarray(model.transform(new_rows))[0].tolist(),
        "score": model.score(new_rows),
    }
    for index, batch in enumerate(NEXT_BATCHES):
        model.partial_fit(convert(batch))
        behavior[f"centers after batch {index}"] = model.cluster_centers_.tolist()
        behavior[f"searched batch {index}"] = int(model.n_trials_ > 0)
    return behavior


def write_fixtures(output_directory):
    expected = {}
    for name, (convert, fit_estimator) in ESTIMATOR_CASES.items():
        serialized = pickle.dumps(fit_estimator(convert(X)))
        (output_directory / f"estimator-{name}.pickle").write_bytes(serialized)
        expected[f"estimator-{name}"] = record_behavior(pickle.loads(serialized), convert)
    (output_directory / "estimator-unfitted.pickle").write_bytes(pickle.dumps(make_estimator()))
    result = sweep(X, range(1, 5), random_state=0)
    (output_directory / "sweep.pickle").write_bytes(pickle.dumps(result))
    expected["sweep"] = record_behavior(result.estimator, np.asarray)

    with TemporaryDirectory() as scratch_directory:
        for name in CHECKPOINT_CASES:
            path = output_directory / f"checkpoint-{name}.jsonl"
            fit_with_checkpoint(name, path, random_state=0)
            resumed = fit_with_checkpoint(name, shutil.copy(path, scratch_directory), 1)
            expected[path.stem] = {"centers": resumed.cluster_centers_.tolist()}
    result = minimize_with_checkpoint(output_directory / "checkpoint-objective.jsonl", 20)
    expected["checkpoint-objective"] = {"fun": result.fun}
    lines = [f"{json.dumps(name)}: {json.dumps(values)}" for name, values in expected.items()]
    (output_directory / "expected.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    write_fixtures(Path(sys.argv[1]))
