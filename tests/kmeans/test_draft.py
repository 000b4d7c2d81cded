"""Fits with effort="draft", which do not tunnel."""

from functools import cache

import numpy as np
import pytest
from hypothesis import given
from scipy.sparse import csr_array
from sklearn.cluster import KMeans

from .helpers import (
    assert_matches_brute_force,
    draw_datasets,
    fit_model,
    ignore_convergence_warning,
    make_blobs,
)

pytestmark = ignore_convergence_warning


@given(draw_datasets(1500, 300))
def test_draft_matches_brute_force_and_has_no_empty_cluster(dataset):
    X, weights, k = dataset
    model = fit_model(X, k, weights, effort="draft")
    assert_matches_brute_force(model, X, weights)
    assert len(set(model.labels_)) == min(k, len(np.unique(X, axis=0)))
    assert model.n_trials_ == 0
    assert model.n_iter_ <= 25


@cache
def compute_lloyd_baseline(column_count, k):
    """Return data, and the inertia of ten Lloyd passes on it from random rows."""
    X = make_blobs(4000, column_count, 9, spread=1) / np.arange(1, column_count + 1)
    return X, KMeans(k, init="random", max_iter=10, n_init=1, random_state=0).fit(X).inertia_


@pytest.mark.parametrize(("column_count", "k"), [(3, 20), (40, 100), (200, 400)])
@pytest.mark.parametrize(("scale", "offset"), [(1, 0), (1e25, 0), (1e-25, 0), (1, 1e5)])
def test_draft_is_deterministic_and_beats_lloyd_from_random_rows(column_count, k, scale, offset):
    X, baseline_inertia = compute_lloyd_baseline(column_count, k)
    X = (X * scale + offset).astype(np.float32)
    first, second = (fit_model(X, k, effort="draft", random_state=None) for _ in range(2))
    np.testing.assert_array_equal(first.cluster_centers_, second.cluster_centers_)
    rounding_allowance = 0.1 * column_count * (offset > 0)
    max_inertia = baseline_inertia * (1.01 if k < 100 else 1) + rounding_allowance
    assert first.inertia_ / scale**2 < max_inertia


@pytest.mark.parametrize("k", [5, 100])
def test_draft_from_initial_centers_does_not_relocate_clusters(k):
    X = make_blobs(5000, 30, k, spread=5)
    centers = np.random.default_rng(0).permutation(fit_model(X, k, effort="quick").cluster_centers_)
    refitted = fit_model(X + 0.2, k, effort="draft", init=centers)
    np.testing.assert_allclose(refitted.cluster_centers_, centers + 0.2, atol=1e-9)
    # Tunneling would move the second center to the distant rows.
    local_minimum = fit_model([[0], [1], [10], [20]], 3, effort="draft", init=[[1], [0], [15]])
    assert local_minimum.cluster_centers_.ravel().tolist() == [1, 0, 15]


@pytest.mark.parametrize("convert", [np.asarray, csr_array])
def test_draft_recovers_well_separated_groups(convert):
    X = make_blobs(10_000, 20, 40, spread=100)
    assert fit_model(convert(X), 40, effort="draft").inertia_ < 1.01 * X.size


@pytest.mark.parametrize(
    ("row_count", "column_count", "k", "baseline"),
    [(300_000, 4, 16, 645_867), (20_000, 32, 256, 465_586)],
)
def test_draft_assigns_centers_to_outliers_missing_from_its_sample(
    row_count, column_count, k, baseline
):
    """`baseline` is the inertia of scikit-learn's KMeans(k, random_state=0)."""
    X = np.random.default_rng(0).normal(size=(row_count, column_count))
    X[:10] *= 1000
    model = fit_model(X, k, effort="draft")
    assert_matches_brute_force(model, X)
    assert model.inertia_ < 1.05 * baseline
