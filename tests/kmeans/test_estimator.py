"""The results of `TunnelingKMeans.fit`, and its scikit-learn interface."""

import itertools
import pickle

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from sklearn.cluster import KMeans
from sklearn.datasets import load_iris
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

from dyntunnel_kmeans import TunnelingKMeans

from .helpers import (
    assert_matches_brute_force,
    compute_partition_inertia,
    draw_datasets,
    fit_model,
    ignore_convergence_warning,
    make_blobs,
    make_column,
)

# Aloise, Hansen and Liberti (2012), for k = 2 to 10.
IRIS_OPTIMA = [152.348, 78.8514, 57.2285, 46.4462, 39.04, 34.2982, 29.9889, 27.7861, 25.834]
# The inertia of scikit-learn's KMeans(6, n_init=10, random_state=0) on each seed's skewed data.
SKEWED_BASELINES = [
    *(11480.25, 14229.68, 14217.39, 12824.79, 12059.84, 13293.65),
    *(12884.39, 10079.01, 11584.05, 13071.25, 17576.32, 12533.33),
]


@ignore_convergence_warning
@parametrize_with_checks([TunnelingKMeans()])
def test_scikit_learn_estimator_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("seed", range(3))
def test_fit_reaches_proven_iris_optima(seed):
    X = load_iris().data
    inertias = [fit_model(X, k, random_state=seed).inertia_ for k in range(2, 11)]
    assert inertias == pytest.approx(IRIS_OPTIMA, abs=1e-4)


@ignore_convergence_warning
@given(draw_datasets(2000, 12))
def test_fit_converges_and_matches_brute_force(dataset):
    X, weights, k = dataset
    model = fit_model(X, k, weights, effort="quick")
    assert model.converged_
    assert_matches_brute_force(model, X, weights)
    assert len(set(model.labels_)) == min(k, len(np.unique(X, axis=0)))


@ignore_convergence_warning
@settings(max_examples=40)
@given(draw_datasets(7, 3))
def test_small_fit_matches_exhaustive_search(dataset):
    X, weights, k = dataset
    labelings = itertools.product([0], *[range(k)] * (len(X) - 1))
    optimum = min(compute_partition_inertia(X, np.array(labels), weights) for labels in labelings)
    assert fit_model(X, k, weights).inertia_ <= optimum * (1 + 1e-7) + 1e-25 * np.sum(X * X)


@pytest.mark.parametrize("seed", range(5))
def test_grid_of_clusters_has_same_labels_for_every_seed(seed):
    coordinates = (10 * np.arange(5)[:, None] + [0, 2, 4]).ravel()
    X = np.array(list(itertools.product(coordinates, coordinates)))
    model = fit_model(X, 25, random_state=seed)
    assert model.inertia_ == pytest.approx(1200)
    np.testing.assert_array_equal(model.labels_, X // 10 @ [5, 1])


@pytest.mark.parametrize(("offset", "dtype"), [(1e9, np.float64), (1e4, np.float32)])
@pytest.mark.parametrize("column_count", [1, 40])
def test_large_offset_does_not_lose_precision(offset, dtype, column_count):
    X = np.tile(make_column(0, 0.1, 0.2, 1, 1.1, 1.2) + offset, column_count).astype(dtype)
    model = fit_model(X, 2)
    assert model.predict(X).tolist() == model.labels_.tolist() == [0, 0, 0, 1, 1, 1]
    assert -model.score(X) == model.inertia_ == pytest.approx(0.04 * column_count, rel=0.02)
    assert model.transform(X)[0] / column_count**0.5 == pytest.approx([0.1, 1.1], abs=2e-3)


@pytest.mark.parametrize("copy_count", [1, 2000])
def test_fewer_distinct_rows_than_clusters_warns(copy_count):
    with pytest.warns(ConvergenceWarning, match="distinct"):
        model = fit_model(np.repeat(make_column(0.1, 0.1, 0.1, 7, 7), copy_count, axis=0), 3)
    assert model.inertia_ == 0
    assert np.isfinite(model.cluster_centers_).sum() == 3


@pytest.mark.parametrize(
    ("X", "k", "params"),
    [
        (make_column(*[0] * 99, 1), 2, {}),
        (make_column(0, 1, 10, 11), 3, {"init": make_column(0, 10, 500)}),
        (make_column(5, 1, 3, 2), 4, {"init": "random"}),
        (make_column(5, 1, 3, 2), 1, {}),
    ],
)
def test_no_cluster_is_empty(X, k, params):
    assert len(set(fit_model(X, k, **params).labels_)) == k


@pytest.mark.parametrize(
    ("init", "expected"), [((20, 0, 10), [20.5, 0.5, 10.5]), ((18, 1, 0), [20.5, 10.5, 0.5])]
)
def test_centers_keep_the_indices_of_initial_centers(init, expected):
    model = fit_model(make_column(0, 1, 10, 11, 20, 21), 3, init=make_column(*init))
    assert model.cluster_centers_.ravel().tolist() == expected


@pytest.mark.parametrize("outlier", [1e10, 1e100])
def test_outlier_does_not_affect_center_order(outlier):
    X = [[1, 9], [2, 5], [3, 1], [outlier, 0]]
    assert fit_model(X[::-1], 4).cluster_centers_.tolist() == X


def test_zero_weight_rows_are_labeled_but_do_not_move_centers():
    model = fit_model(make_column(0, 4, 900), 2, [1, 1, 0])
    assert model.cluster_centers_.ravel().tolist() == [0, 4]
    assert model.labels_.tolist() == [0, 1, 1]


@pytest.mark.parametrize("is_weighted", [False, True])
def test_duplicate_rows_are_equivalent_to_weights(is_weighted):
    rng = np.random.default_rng(0)
    distinct_rows, indices = make_blobs(300, 3, 5), np.r_[:300, rng.integers(300, size=20_000)]
    weights = rng.integers(3, size=len(indices)) if is_weighted else None
    model = fit_model(distinct_rows[indices], 12, weights, effort="quick")
    expected = fit_model(distinct_rows, 12, np.bincount(indices, weights), effort="quick")
    np.testing.assert_array_equal(model.cluster_centers_, expected.cluster_centers_)
    assert_matches_brute_force(model, distinct_rows[indices], weights)


def test_fit_beyond_tunneling_limit_descends_to_convergence(monkeypatch):
    monkeypatch.setattr("dyntunnel_kmeans.search.pipeline.MAX_TUNNELED_VALUES", 20)
    X = make_blobs(500, 3, 1)
    for init in ("k-means++", X[:9]):
        model = fit_model(X, 9, init=init)
        assert (model.n_trials_, model.converged_) == (0, True)
        assert_matches_brute_force(model, X)


def test_tol_applies_only_to_large_data():
    X = np.random.default_rng(0).random((260_000, 2))
    assert not fit_model(X, 8, tol=1e-3, effort="quick").converged_
    assert fit_model(X, 8, tol=0, effort="quick").converged_
    assert fit_model(X[:50_000], 8, tol=1e-3, effort="quick").converged_


def test_expired_time_limit_still_matches_brute_force():
    X = make_blobs(100_000, 4, 9)
    model = fit_model(X, 20, max_time=1e-6)
    assert (model.converged_, model.n_iter_) == (False, 1)
    assert_matches_brute_force(model, X)


@pytest.mark.parametrize("init", ["k-means++", np.zeros((200, 40))])
def test_expired_time_limit_leaves_no_empty_cluster(init):
    X = make_blobs(1500, 40, 3)
    model = fit_model(X, 200, max_time=1e-6, init=init)
    assert len(set(model.labels_)) == 200
    assert_matches_brute_force(model, X)


@pytest.mark.parametrize("k", [9, 300])
@pytest.mark.parametrize("max_iter", [1, 2, 3])
def test_max_iter_limits_final_descent(k, max_iter):
    X = np.random.default_rng(0).random((30_000, 3))
    model = fit_model(X, k, effort="quick", max_iter=max_iter)
    assert (model.n_iter_, model.converged_) == (max_iter, False)
    assert_matches_brute_force(model, X)


@pytest.mark.parametrize(("seed", "baseline"), list(enumerate(SKEWED_BASELINES)))
def test_skewed_data_is_not_trapped_in_a_coreset_minimum(seed, baseline):
    rng = np.random.default_rng(seed)
    X = np.exp(0.35 * rng.standard_normal((5000, 11)) @ rng.normal(np.eye(11), 0.3))
    assert fit_model(X, 6).inertia_ <= baseline * (1 + 1e-5)


def test_high_dimensional_groups_mixed_by_the_coreset_are_recovered():
    rng = np.random.default_rng(0)
    centers, groups = 0.4 * rng.standard_normal((30, 300)), rng.integers(30, size=9000)
    X = centers[groups] + rng.standard_normal((9000, 300))
    true_inertia = compute_partition_inertia(X, groups, np.ones(9000))
    assert fit_model(X, 30, effort="quick").inertia_ <= true_inertia * (1 + 1e-9)


def test_memory_layout_does_not_change_result_or_input(tmp_path):
    X = make_blobs(5000, 3, 4)
    np.save(tmp_path / "x.npy", X)
    memory_mapped = np.load(tmp_path / "x.npy", mmap_mode="r")
    layouts = [
        memory_mapped,
        np.asfortranarray(X),
        np.repeat(X, 2, axis=1)[:, ::2],
        X.tolist(),
        X.astype(">f8"),
        pd.DataFrame(X),
    ]
    expected = fit_model(X, 6, effort="quick").cluster_centers_
    for layout in layouts:
        model = fit_model(layout, 6, effort="quick")
        np.testing.assert_array_equal(model.cluster_centers_, expected)
    np.testing.assert_array_equal(X, memory_mapped)


def test_predict_accepts_other_dtypes_than_fit():
    X = make_blobs(100, 2, 3).round()
    model = fit_model(X.astype(np.float32), 3)
    for dtype in (np.float64, np.int8, np.float16):
        np.testing.assert_array_equal(model.predict(X.astype(dtype)), model.labels_)


def test_accepts_every_kmeans_parameter():
    X, kmeans = make_blobs(300, 3, 4), KMeans(4, n_init=10, algorithm="elkan", random_state=0)
    model = TunnelingKMeans(**kmeans.get_params()).fit(X)
    assert model.inertia_ <= kmeans.fit(X).inertia_ * (1 + 1e-12)


def test_feature_names_and_set_output_survive_pickling():
    frame = pd.DataFrame(make_blobs(90, 2, 3), columns=["a", "b"])
    model = pickle.loads(pickle.dumps(fit_model(frame, 2).set_output(transform="pandas")))
    assert list(model.feature_names_in_) == ["a", "b"]
    assert list(model.fit_transform(frame)) == ["tunnelingkmeans0", "tunnelingkmeans1"]
    with pytest.raises(ValueError, match="feature names"):
        model.predict(frame[["b", "a"]])


def test_grid_search_over_pipeline():
    frame = pd.DataFrame(make_blobs(90, 2, 3), columns=["a", "b"])
    pipeline = make_pipeline(StandardScaler(), TunnelingKMeans(effort="quick", random_state=0))
    search = GridSearchCV(pipeline, {"tunnelingkmeans__n_clusters": [1, 3]}).fit(frame)
    assert search.best_params_ == {"tunnelingkmeans__n_clusters": 3}


def test_only_verbose_fit_prints_progress(capsys):
    fit_model(make_blobs(90, 2, 3), 3)
    assert capsys.readouterr() == ("", "")
    fit_model(make_blobs(90, 2, 3), 3, verbose=1)
    assert "best=" in capsys.readouterr().err
