"""Data generators and brute-force references for the K-means tests."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import strategies as st

from dyntunnel_kmeans import TunnelingKMeans

#: Generated data may have fewer distinct rows than clusters.
ignore_convergence_warning = pytest.mark.filterwarnings(
    "ignore::sklearn.exceptions.ConvergenceWarning"
)


def fit_model(X, n_clusters, weights=None, **params):
    model = TunnelingKMeans(n_clusters, **{"random_state": 0, **params})
    return model.fit(X, sample_weight=weights)


def override_options(monkeypatch, module, **changes):
    monkeypatch.setattr(module, "OPTIONS", replace(module.OPTIONS, **changes))


def make_column(*values):
    return np.array(values)[:, None]


def make_blobs(row_count, column_count, group_count, seed=0, spread=4):
    rng = np.random.default_rng(seed)
    centers = spread * rng.standard_normal((group_count, column_count))
    groups = rng.integers(group_count, size=row_count)
    return centers[groups] + rng.standard_normal((row_count, column_count))


def make_documents(row_count=400, word_count=300, topic_count=5):
    """Return dense word counts. Row i has the topic ``i % topic_count``."""
    rng = np.random.default_rng(0)
    word_probabilities = rng.dirichlet(np.full(word_count, 0.05), topic_count)
    return rng.multinomial(30, word_probabilities[np.arange(row_count) % topic_count]) + 0.0


@st.composite
def draw_datasets(draw, max_rows=150, max_clusters=9):
    """Draw X, weights and k, with ties, duplicates, offsets, outliers and extreme scales."""
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))
    row_count = draw(st.integers(3, max_rows))
    column_count = draw(st.sampled_from([1, 2, 3, 5, 9, 25]))
    X = make_blobs(row_count, column_count, 4, rng, spread=draw(st.sampled_from([0, 3])))
    if draw(st.booleans()):
        X = X.round()
    X[0] += draw(st.sampled_from([0, 0, 1e7]))
    X = (X + draw(st.sampled_from([0, 0, 1e6]))) * draw(st.sampled_from([1, 1e-20, 1e20]))
    weights = 10 ** rng.uniform(-2, 2, row_count) if draw(st.booleans()) else np.ones(row_count)
    return X, weights, draw(st.integers(2, min(row_count, max_clusters)))


def scale_to_unit_length(X):
    return X / np.linalg.norm(X, axis=1, keepdims=True)


def compute_squared_distances(X, centers):
    """Return the matrix of shape (n, k), from the differences themselves."""
    X = np.asarray(X, dtype=float)
    squared_distances = np.empty((len(X), len(centers)))
    # Slices of rows keep the differences, of shape (rows, k, d), in the CPU cache.
    step = 50_000 // np.size(centers) + 1
    for start in range(0, len(X), step):
        differences = X[start : start + step, None] - centers
        squared_distances[start : start + step] = np.einsum("ijk,ijk->ij", differences, differences)
    return squared_distances


def compute_partition_inertia(X, labels, weights):
    inertia = 0
    for j in set(labels[weights > 0]):
        rows, row_weights = X[labels == j], weights[labels == j]
        mean = np.average(rows, axis=0, weights=row_weights)
        inertia += row_weights @ np.sum((rows - mean) ** 2, axis=1)
    return inertia


def assert_matches_brute_force(model, X, weights=None):
    """Check the labels and the inertia, and for a converged model that centers are means."""
    X, centers, labels = np.asarray(X), model.cluster_centers_, np.asarray(model.labels_)
    weights = np.ones(len(X)) if weights is None else np.asarray(weights, dtype=float)
    squared_distances = compute_squared_distances(X, centers)
    minima = squared_distances.min(axis=1)
    np.testing.assert_array_equal(labels, model.predict(X))
    np.testing.assert_allclose(squared_distances[np.arange(len(X)), labels], minima, rtol=1e-12)
    np.testing.assert_allclose(model.inertia_, weights @ minima, rtol=1e-10)
    for j in np.unique(labels[weights > 0]) if model.converged_ else ():
        offsets = X[labels == j] - centers[j]
        tolerance = 1e-11 * abs(offsets).max() + 1e-15 * abs(centers[j])
        assert np.all(abs(np.average(offsets, axis=0, weights=weights[labels == j])) <= tolerance)
