"""Spherical K-means: metric="cosine"."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.optimize import approx_fprime
from scipy.sparse import csr_array

from dyntunnel_kmeans import KMeansObjective

from .helpers import (
    draw_datasets,
    fit_model,
    ignore_convergence_warning,
    make_blobs,
    make_documents,
    scale_to_unit_length,
)

pytestmark = ignore_convergence_warning


@settings(max_examples=60)
@given(
    draw_datasets(1200, 12),
    st.sampled_from(["draft", "quick"]),
    st.sampled_from([np.asarray, csr_array]),
)
def test_cosine_fit_matches_brute_force(dataset, effort, convert):
    X, weights, k = dataset
    X[~X.any(axis=1)] = 1
    model = fit_model(convert(X), k, weights, metric="cosine", effort=effort)
    centers, labels = model.cluster_centers_, model.labels_
    np.testing.assert_allclose(np.linalg.norm(centers, axis=1), 1)
    distances = 1 - scale_to_unit_length(X) @ centers.T
    minima = distances.min(axis=1)
    np.testing.assert_allclose(model.transform(convert(X)), distances, atol=1e-12)
    np.testing.assert_array_equal(labels, model.predict(convert(X)))
    np.testing.assert_allclose(distances[np.arange(len(X)), labels], minima, atol=1e-12)
    assert model.inertia_ == pytest.approx(weights @ minima, abs=1e-9)
    assert model.converged_ or effort == "draft"
    for j in set(labels) if model.converged_ else ():
        row_sum = weights[labels == j] @ scale_to_unit_length(X[labels == j])
        np.testing.assert_allclose(row_sum, centers[j] * np.linalg.norm(row_sum), atol=1e-6)


@pytest.mark.parametrize("convert", [np.asarray, csr_array])
def test_row_norms_and_zero_rows_do_not_affect_fit(convert):
    X = make_documents()
    scales = 10.0 ** np.random.default_rng(0).integers(-200, 100, (len(X), 1))
    expected = fit_model(convert(X), 5, metric="cosine")
    padded = convert(np.vstack([X * scales, np.zeros((3, X.shape[1]))]))
    model = fit_model(padded, 5, metric="cosine")
    np.testing.assert_allclose(model.cluster_centers_, expected.cluster_centers_, atol=1e-12)
    assert model.labels_.tolist() == model.predict(padded).tolist() == [*expected.labels_, 0, 0, 0]
    assert model.inertia_ == pytest.approx(expected.inertia_) == pytest.approx(-model.score(padded))
    assert model.transform(padded)[-1].tolist() == [1] * 5


def test_cluster_with_zero_mean_converges():
    X = make_blobs(3000, 4, 1, spread=0)
    model = fit_model(np.vstack([X, -X]), 1, metric="cosine")
    assert (model.converged_, model.inertia_) == (True, pytest.approx(6000))


def test_gradient_matches_finite_differences():
    objective = KMeansObjective(make_blobs(60, 3, 3), 3, metric="cosine")
    x = make_blobs(3, 3, 3, seed=1)
    expected = approx_fprime(x.ravel(), objective.value, 1e-7)
    np.testing.assert_allclose(objective.gradient(x).ravel(), expected, atol=1e-5)


@pytest.mark.parametrize("metrics", [("euclidean", "cosine"), ("cosine", "euclidean")])
def test_changed_metric_has_no_effect_until_next_fit(metrics):
    X = np.random.default_rng(0).random((200, 3))
    unchanged, changed, other = (fit_model(X, 4, metric=metrics[index]) for index in (0, 0, 1))
    changed.set_params(metric=metrics[1])
    for method in ("predict", "transform", "score"):
        np.testing.assert_array_equal(getattr(changed, method)(X), getattr(unchanged, method)(X))
    assert changed.partial_fit(X).inertia_ == unchanged.partial_fit(X).inertia_
    assert changed.fit(X).inertia_ == other.inertia_
