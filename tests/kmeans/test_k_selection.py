import numpy as np
import pytest
from hypothesis import given, settings
from scipy.sparse import csr_array
from sklearn.metrics import calinski_harabasz_score

from dyntunnel_kmeans import TunnelingKMeans, sweep

from .helpers import (
    assert_matches_brute_force,
    compute_squared_distances,
    draw_datasets,
    fit_model,
    make_blobs,
    make_documents,
)


def test_sweep_suggests_true_group_count():
    X = make_blobs(3000, 4, 5, spread=8)
    result = sweep(X, [8, *range(1, 7)], random_state=0)
    assert (result.ks, result.suggested_k) == ([1, 2, 3, 4, 5, 6, 8], 5)
    assert result.scores[4] == pytest.approx(calinski_harabasz_score(X, result.estimator.labels_))
    assert result.inertias[3] == pytest.approx(TunnelingKMeans(4).fit(X).inertia_)
    assert_matches_brute_force(result.estimator, X)


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_sparse_sweep_suggests_true_topic_count(metric):
    X = csr_array(make_documents())
    result = sweep(X, range(2, 8), metric=metric, random_state=0)
    assert result.suggested_k == 5
    assert result.inertias[3] == pytest.approx(-result.estimator.score(X))


@pytest.mark.parametrize("column_count", [1, 3])
@pytest.mark.parametrize("k_limit", [7, 20])
def test_collinear_groups_are_not_oversegmented(column_count, k_limit):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(600, column_count))
    X[:, 0] = 1000 * (X[:, 0] + 10 * rng.integers(3, size=600))
    assert sweep(X, range(2, k_limit), random_state=0).suggested_k == 3


@settings(max_examples=40)
@given(draw_datasets(1000))
def test_inertias_match_brute_force_and_never_increase(dataset):
    X, weights, k = dataset
    result = sweep(X, range(1, k + 1), sample_weight=weights, effort="quick", random_state=0)
    assert result.inertias == sorted(result.inertias, reverse=True)
    expected = [
        weights @ compute_squared_distances(X, centers).min(axis=1) for centers in result.centers
    ]
    np.testing.assert_allclose(result.inertias, expected, rtol=1e-10)


@pytest.mark.parametrize(("column_count", "effort"), [(1, "normal"), (4, "draft")])
def test_sweep_without_tunneling_matches_separate_fits(column_count, effort):
    X = make_blobs(800, column_count, 4)
    expected = [fit_model(X, k, effort=effort).inertia_ for k in range(1, 7)]
    assert sweep(X, range(1, 7), effort=effort).inertias == pytest.approx(expected)


@pytest.mark.parametrize("ks", [[], [0, 1], [2.5], range(2, 10**12)])
def test_sweep_rejects_invalid_ks(ks):
    with pytest.raises(ValueError, match="ks"):
        sweep([[0], [1], [2]], ks)


def test_sweep_rejects_scalar_ks():
    with pytest.raises(TypeError, match="such as range"):
        sweep(make_blobs(100, 2, 3, spread=8), 5)


@pytest.mark.parametrize("ks", [range(2, 4), range(3, 5), range(2, 8), range(1, 12)])
def test_three_groups_in_one_column_are_found_for_any_range(ks):
    for seed in range(30):
        rng = np.random.default_rng(seed)
        X = rng.normal(8 * rng.integers(3, size=(150, 1)))
        assert sweep(X, ks).suggested_k == 3, seed


def test_collinear_groups_with_isotropic_noise_are_not_merged():
    X = np.random.default_rng(0).normal(size=(800, 10))
    X[:, 0] += 8 * (np.arange(800) % 4)
    assert sweep(X, range(2, 5), random_state=0).suggested_k == 4
