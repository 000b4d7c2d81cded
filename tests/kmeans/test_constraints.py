"""Size bounds, fixed centers and outliers."""

import pickle
import tracemalloc
from itertools import product

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.optimize import linprog
from scipy.sparse import csr_array

from dyntunnel_kmeans import TunnelingKMeans, sweep
from dyntunnel_kmeans.constraints import workspace

from .helpers import (
    compute_partition_inertia,
    compute_squared_distances,
    draw_datasets,
    fit_model,
    ignore_convergence_warning,
    make_blobs,
    make_documents,
    override_options,
    scale_to_unit_length,
)


def solve_assignment(costs, lower, upper, outlier_count=0):
    """Return the least cost of the linear program, whose optimum is integral."""
    (row_count, k), scale = costs.shape, np.median(costs) or 1
    sizes = np.tile(np.eye(k + 1), row_count)
    result = linprog(
        np.column_stack([costs / scale, np.zeros(row_count)]).ravel(),
        A_ub=np.vstack([sizes, -sizes]),
        b_ub=[upper] * k + [outlier_count] + [-lower] * k + [-outlier_count],
        A_eq=np.eye(row_count).repeat(k + 1, axis=1),
        b_eq=np.ones(row_count),
    )
    return scale * result.fun


def enumerate_labels(weights, k, lower, upper):
    labels = np.array(list(product(range(k), repeat=len(weights))))
    loads = np.stack([(labels == j) @ weights for j in range(k)])
    return labels[((loads >= lower) & (loads <= upper)).all(axis=0)]


def assert_consistent(model, X, weights=None):
    """Check the bounds, the inertia and the free centers against the labels. Return the costs."""
    labels, k = model.labels_, model.n_clusters
    weights = np.ones(len(X)) if weights is None else weights
    is_cosine, is_kept = model.metric == "cosine", labels >= 0
    X = scale_to_unit_length(X) if is_cosine else X
    costs = compute_squared_distances(X, model.cluster_centers_) / (1 + is_cosine)
    loads = np.bincount(labels[is_kept], weights[is_kept], k)
    assert loads.min() >= (model.size_min or 0) * (1 - 1e-12)
    assert loads.max() <= (model.size_max or np.inf) * (1 + 1e-12)
    assert weights[~is_kept].sum() <= model.outlier_fraction * weights.sum() * (1 + 1e-12)
    inertia = weights[is_kept] @ costs[is_kept, labels[is_kept]]
    assert model.inertia_ == pytest.approx(inertia, rel=1e-6, abs=1e-14 * np.median(costs))
    fixed_count = 0 if model.fixed_centers is None else len(model.fixed_centers)
    for j in range(fixed_count, k) if model.converged_ else ():
        if loads[j]:
            mean = np.average(X[labels == j], axis=0, weights=weights[labels == j])
            mean /= np.linalg.norm(mean) if is_cosine else 1
            np.testing.assert_allclose(model.cluster_centers_[j], mean, atol=1e-7 * abs(X).max())
    return costs


@pytest.mark.parametrize("convert", [np.asarray, csr_array, np.float32])
@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize(
    ("lower", "upper", "outlier_count", "fixed_count"),
    [(30, 30, 0, 0), (26, None, 0, 0), (None, 33, 0, 2), (25, 28, 15, 1), (None, None, 6, 2)],
)
def test_assignment_matches_linear_program(
    convert, metric, lower, upper, outlier_count, fixed_count
):
    X = make_blobs(150, 6, 3).astype(np.float32).astype(float)
    params = {"size_min": lower, "size_max": upper, "outlier_fraction": outlier_count / 150}
    fixed = X[:fixed_count] + 1
    model = fit_model(convert(X), 5, effort="quick", metric=metric, fixed_centers=fixed, **params)
    costs = assert_consistent(model, X)
    expected = solve_assignment(costs, lower or 0, upper or 150, outlier_count)
    assert model.inertia_ == pytest.approx(expected, rel=1e-6)
    assert model.converged_
    assert np.count_nonzero(model.labels_ == -1) == outlier_count
    np.testing.assert_array_equal(model.predict(convert(X)), model.labels_)
    assert model.score(convert(X)) == pytest.approx(-model.inertia_)
    expected_fixed = scale_to_unit_length(fixed) if metric == "cosine" else fixed
    np.testing.assert_allclose(model.cluster_centers_[:fixed_count], expected_fixed, rtol=1e-14)


@ignore_convergence_warning
@settings(max_examples=40)
@given(draw_datasets(60, 6), st.integers(0, 3), st.sampled_from([0, 0, 0.1]))
def test_bounds_hold_and_assignment_is_optimal_on_degenerate_data(dataset, slack, fraction):
    X, _, k = dataset
    outlier_count = int(fraction * len(X) + 1e-9)
    kept_count = len(X) - outlier_count
    lower, upper = max(kept_count // k - slack, 0), -(-kept_count // k) + slack
    model = fit_model(
        X, k, effort="quick", size_min=lower, size_max=upper, outlier_fraction=fraction
    )
    costs = assert_consistent(model, X)
    expected = solve_assignment(costs, lower, upper, outlier_count)
    assert model.inertia_ <= expected * (1 + 1e-6) + 1e-12 * np.median(costs)


@pytest.mark.parametrize("seed", range(4))
def test_small_fit_matches_enumeration(seed):
    X, weights = np.random.default_rng(seed).exponential(size=(8, 2)), np.ones(8)
    partitions = enumerate_labels(weights, 3, 2, 3)
    partitions = partitions[partitions[:, 0] == 0]
    expected = min(compute_partition_inertia(X, labels, weights) for labels in partitions)
    assert fit_model(X, 3, size_min=2, size_max=3).inertia_ == pytest.approx(expected)


@pytest.mark.parametrize("seed", range(6))
def test_small_weighted_assignment_matches_enumeration(seed):
    rng = np.random.default_rng(seed)
    X, weights = rng.random((9, 2)), rng.integers(1, 8, 9).astype(float)
    upper = np.ceil(weights.sum() / 3) + 1
    model = fit_model(X, 3, weights, effort="quick", size_max=upper)
    costs = assert_consistent(model, X, weights)
    expected = (costs[np.arange(9), enumerate_labels(weights, 3, 0, upper)] @ weights).min()
    assert model.inertia_ == pytest.approx(expected)


@pytest.mark.parametrize(("slack", "fraction"), [(0.2, 0), (0.02, 0), (0.001, 0), (0.05, 0.03)])
@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_capacities_hold_with_unequal_weights(slack, fraction, metric):
    X, weights = make_blobs(1500, 3, 4), np.random.default_rng(1).lognormal(size=1500)
    weights[::50], k = 0, 8
    lower, upper = weights.sum() / k * (1 - slack), weights.sum() / k * (1 + slack)
    params = {"size_min": lower, "size_max": upper, "outlier_fraction": fraction}
    model = fit_model(X, k, weights, effort="quick", metric=metric, **params)
    assert_consistent(model, X, weights)
    assert len(model.overrides_) <= 4 * k
    for rows in X, csr_array(X):
        np.testing.assert_array_equal(model.predict(rows), model.labels_)
        assert model.score(rows, sample_weight=weights) == pytest.approx(-model.inertia_)


def test_weightless_copy_of_a_row_does_not_cancel_its_override():
    X, weights = np.array([[0.0], [1], [5], [9], [5]]), np.array([5.0, 4, 1, 2, 0])
    model = fit_model(X, 2, weights, effort="quick", size_max=6)
    assert np.bincount(model.predict(X), weights).tolist() == [6, 6]


@pytest.mark.parametrize("convert", [np.asarray, csr_array])
def test_prices_reproduce_labels_of_many_weighted_rows(convert):
    rng = np.random.default_rng(0)
    X, weights = rng.random((8000, 2)) ** 1.5, rng.lognormal(0, 0.5, 8000)
    model = fit_model(convert(X), 5, weights, effort="quick", size_max=weights.sum() * 0.21)
    assert_consistent(model, X, weights)
    assert model.converged_ and not model.overrides_
    np.testing.assert_array_equal(model.predict(convert(X)), model.labels_)


@pytest.mark.parametrize("seed", range(3))
def test_no_exchange_of_two_weighted_rows_gains_much(seed):
    rng = np.random.default_rng(seed)
    X, weights = rng.exponential(size=(200, 2)), rng.lognormal(size=200)
    model = fit_model(X, 6, weights, effort="quick", size_max=weights.sum() / 6 * 1.02)
    costs, labels = weights[:, None] * assert_consistent(model, X, weights), model.labels_
    spare_capacities = (model.size_max - np.bincount(labels, weights))[labels]
    fits = weights[:, None] - weights <= spare_capacities
    changes = costs[:, labels] - costs[np.arange(200), labels, None]
    assert (changes + changes.T)[fits & fits.T].min() > -1e-3 * model.inertia_


def test_integer_weights_fill_capacities_exactly():
    X, weights = make_blobs(600, 2, 3), np.tile([1.0, 2, 3, 7, 12], 120)
    assert_consistent(fit_model(X, 6, weights, size_min=500, size_max=500), X, weights)


def test_capacity_that_whole_rows_cannot_meet_is_an_error():
    model = TunnelingKMeans(2, size_max=5)
    with pytest.raises(ValueError, match="no assignment of whole rows that meets size_max=5"):
        model.fit([[0, 0], [1, 0], [2, 0]], sample_weight=[3, 3, 4])
    assert not hasattr(model, "labels_")


@pytest.mark.parametrize(("row_count", "value_count"), [(60, 1), (60, 2), (3000, 1), (3000, 3)])
def test_repeated_rows_are_split_between_clusters(row_count, value_count):
    X = np.random.default_rng(0).integers(value_count, size=(row_count, 2)).astype(float)
    model = fit_model(X, 6, effort="quick", size_max=row_count // 6)
    assert np.bincount(model.labels_).tolist() == [row_count // 6] * 6
    assert_consistent(model, X)


def test_rows_of_zeros_count_toward_sizes_with_cosine():
    X = make_documents(100, 40)
    X[:20] = 0
    model = fit_model(csr_array(X), 4, metric="cosine", effort="quick", size_max=25)
    assert np.bincount(model.labels_).tolist() == [25] * 4
    similarities = np.vecdot(
        scale_to_unit_length(X[20:]), model.cluster_centers_[model.labels_[20:]]
    )
    assert model.inertia_ == pytest.approx(np.sum(1 - similarities))


@pytest.mark.parametrize("params", [{"effort": "draft"}, {"max_time": 1e-9}, {"max_iter": 1}])
def test_bounds_hold_in_an_unfinished_fit_for_any_thread_count(params):
    X = make_blobs(20_000, 8, 3)
    first, second = (
        fit_model(X, 20, size_max=1000, n_jobs=n_jobs, **{"effort": "quick"} | params)
        for n_jobs in (1, 2)
    )
    assert_consistent(first, X)
    np.testing.assert_array_equal(first.labels_, second.labels_)
    np.testing.assert_array_equal(first.predict(X), first.labels_)


def test_bounds_that_do_not_bind_give_the_unconstrained_result():
    X = make_blobs(900, 3, 5)
    expected = fit_model(X, 5).labels_
    np.testing.assert_array_equal(fit_model(X, 5, size_min=1, size_max=800).labels_, expected)


@pytest.mark.parametrize("effort", ["draft", "quick", "normal"])
@pytest.mark.parametrize("weights", [None, 1 + np.arange(3000) % 2 * 1e-3])
def test_far_rows_are_left_out_instead_of_taking_clusters(effort, weights):
    rng = np.random.default_rng(0)
    groups = np.arange(3000) % 5
    X = 12 * np.eye(5)[groups] + rng.standard_normal((3000, 5))
    X[:6] = 1000 * rng.standard_normal((6, 5))
    model = fit_model(X, 5, weights, effort=effort, outlier_fraction=0.0021)
    assert np.flatnonzero(model.labels_ == -1).tolist() == list(range(6))
    assert len(set(zip(groups[6:], model.labels_[6:], strict=True))) == 5
    np.testing.assert_array_equal(model.predict(X), model.labels_)
    assert_consistent(model, X, weights)


def test_remote_outlier_costs_no_precision():
    X = make_blobs(300, 2, 3)
    expected = fit_model(X[1:], 3).cluster_centers_
    X[0] = 1e14
    model = fit_model(X, 3, effort="quick", outlier_fraction=1 / 300)
    assert model.converged_
    np.testing.assert_allclose(model.cluster_centers_, expected, rtol=1e-12)


def test_remote_row_of_zero_weight_is_an_outlier():
    X = [[0], [1], [2], [50], [99]]
    model = fit_model(X, 1, [1, 1, 1, 1, 0], outlier_fraction=0.25)
    assert model.labels_.tolist() == model.predict(X).tolist() == [0, 0, 0, -1, -1]


def test_bounded_descent_is_the_same_with_and_without_a_workspace(monkeypatch):
    X = make_blobs(400, 3, 2)
    params = {"init": X[:6], "effort": "quick", "size_min": 60, "outlier_fraction": 0.05}
    expected = fit_model(X, 6, **params)
    override_options(monkeypatch, workspace, arcs_per_row=0)
    model = fit_model(X, 6, **params)
    np.testing.assert_array_equal(model.labels_, expected.labels_)
    assert model.inertia_ == pytest.approx(expected.inertia_, rel=1e-12)


def test_free_centers_serve_the_groups_that_fixed_centers_do_not():
    grid = 20.0 * np.array(list(product(range(3), repeat=2)))
    X = grid[np.arange(900) % 9] + np.random.default_rng(0).standard_normal((900, 2))
    fixed = [[41, 40], [-500, 0], [0.1, 0]]
    model = fit_model(X, 10, fixed_centers=fixed)
    assert model.cluster_centers_[:3].tolist() == fixed
    assert compute_squared_distances(grid[1:-1], model.cluster_centers_[3:]).min(axis=1).max() < 0.3
    assert model.prices_ is None


def test_all_centers_may_be_fixed():
    model = fit_model([[0], [1], [2], [9]], 2, fixed_centers=[[9], [0]], size_max=2)
    assert (model.labels_.tolist(), model.inertia_) == ([1, 1, 0, 0], 50)


def test_initial_centers_fix_the_order():
    model = fit_model([[0], [1], [5], [6], [8], [9]], 3, size_max=2, init=[[9], [0], [5]])
    assert model.labels_.tolist() == [1, 1, 2, 2, 0, 0]


def test_stored_prices_label_dask_arrays_and_end_with_the_next_fit():
    X = make_blobs(300, 2, 2)
    model = fit_model(X, 3, effort="quick", size_max=98, outlier_fraction=0.02)
    model = pickle.loads(pickle.dumps(model)).set_params(size_max=None, outlier_fraction=0)
    np.testing.assert_array_equal(model.predict(da.from_array(X, (70, 2))), model.labels_)
    assert model.score(da.from_array(X, (70, 2))) == pytest.approx(-model.inertia_)
    with pytest.raises(ValueError, match="X contains NaN in row 1"):
        model.predict([[0, 0], [np.nan, 0]])
    with pytest.raises(ValueError, match="partial_fit cannot continue"):
        model.partial_fit(X)
    assert model.fit(X).prices_ is None


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"size_min": 4}, "needs 12 rows, but X has only 10"),
        ({"size_max": 3.9}, "holds at most 9 rows, but X has 10"),
        ({"size_min": 3, "outlier_fraction": 0.2}, "needs 9 rows, but X has only 8"),
        ({"size_min": 3, "size_max": 2}, "size_min=3 exceeds size_max=2"),
        ({"size_max": 0.5}, "size_max is a number of rows, not a fraction; .* pass size_max=5$"),
        ({"size_min": 0.2}, "size_min is a number of rows, not a fraction; .* pass size_min=2$"),
        ({"size_min": -1}, "size_min must be"),
        ({"size_max": np.nan}, "size_max must be"),
        ({"size_max": [4, 4, 4]}, "size_max must be"),
        ({"outlier_fraction": 1}, "outlier_fraction must be"),
        ({"fixed_centers": [0, 0]}, "fixed_centers must have one row per center"),
        ({"fixed_centers": [[0]]}, r"fixed_centers has shape \(1, 1\)"),
        ({"fixed_centers": np.ones((4, 2))}, "at most n_clusters=3 rows"),
        ({"fixed_centers": [[0, np.nan]]}, "fixed_centers contains NaN"),
        ({"fixed_centers": [[0, 0]], "metric": "cosine"}, "fixed_centers is all zeros in row 0"),
        ({"fixed_centers": pd.DataFrame({"b": [0], "a": [1]})}, "fixed_centers has the columns"),
        ({"size_max": 5, "checkpoint": "unused"}, "checkpoint does not support size_max=5"),
    ],
)
def test_invalid_constraints_are_rejected(params, message):
    with pytest.raises(ValueError, match=message):
        fit_model(pd.DataFrame(make_blobs(10, 2, 2), columns=["a", "b"]), 3, **params)


def test_fractional_capacity_is_a_weight():
    X, weights = make_blobs(10, 2, 2), np.arange(10.0)
    with pytest.raises(ValueError, match=r"not a fraction; .* pass size_max=22\.5$"):
        fit_model(X, 3, weights, size_max=0.5)
    assert_consistent(fit_model(X, 3, weights / 45, size_max=0.5), X, weights / 45)


def test_row_heavier_than_capacity_is_named():
    with pytest.raises(ValueError, match="sample_weight is 6 in row 1, which exceeds size_max=5"):
        fit_model([[0], [1], [2]], 2, [1, 6, 1], size_max=5)


@pytest.mark.parametrize(
    "params", [{"size_min": 2}, {"fixed_centers": [[0, 0]]}, {"outlier_fraction": 0.1}]
)
def test_unsupported_combinations_are_rejected(params):
    X, name = make_blobs(20, 2, 2), next(iter(params))
    with pytest.raises(ValueError, match=f"partial_fit does not support {name}"):
        TunnelingKMeans(2, **params).partial_fit(X)
    with pytest.raises(ValueError, match=f"a Dask array does not support {name}"):
        fit_model(da.from_array(X), 2, **params)
    with pytest.raises(ValueError, match=f"sweep does not support {name}"):
        sweep(X, [2, 3], **params)


def test_memory_is_below_a_distance_matrix():
    X, k = make_blobs(100_000, 4, 20, spread=1), 100
    fit_model(X[:2000], 5, effort="draft", size_max=400)
    tracemalloc.start()
    try:
        fit_model(X, k, effort="draft", size_max=1000)
        peak_bytes = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak_bytes < 8 * len(X) * k / 2
