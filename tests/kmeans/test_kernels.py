"""Each pruned or incremental kernel, against brute force."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.sparse import csr_array

from dyntunnel_kmeans import KMeansObjective
from dyntunnel_kmeans.kernels.assignment import assign_rows
from dyntunnel_kmeans.kernels.deduplication import hash_rows
from dyntunnel_kmeans.kernels.distances import fill_distance_matrix
from dyntunnel_kmeans.kernels.divisive_partition import compute_cell_means
from dyntunnel_kmeans.kernels.partition import ASSIGNED
from dyntunnel_kmeans.rows.dataset import Dataset
from dyntunnel_kmeans.search.hartigan import HartiganDescent, HartiganSchedule
from dyntunnel_kmeans.search.lloyd import run_lloyd
from dyntunnel_kmeans.search.swap_chain import SwapChain

from .helpers import (
    compute_partition_inertia,
    compute_squared_distances,
    draw_datasets,
    make_blobs,
    scale_to_unit_length,
)

CONVERTERS = [np.asarray, csr_array]


def run_hartigan(X, weights, k, **params):
    """Return the objective, and the partition to which a random start converges."""
    objective = KMeansObjective(X, k, sample_weight=weights, init="random", **params)
    centers = objective.start(np.random.default_rng(0))
    descent = HartiganDescent(objective.shared_rows, centers, HartiganSchedule())
    return objective, descent.run_rounds(lambda: False).partition


def run_swap_chain(X, weights, k, trial_count, **params):
    """Return the objective, the labels before the trials, and the chain after them."""
    objective, partition = run_hartigan(X, weights, k, **params)
    chain = SwapChain(objective, np.random.default_rng(0))
    chain.restart_from(partition)
    chain.run_batch(trial_count, 0.02, lambda: None)
    return objective, get_labels(partition), chain


def get_labels(partition):
    return partition.row_states["cluster_ids"][:, ASSIGNED].astype(int)


def compute_reference_inertia(X, labels, weights, metric):
    if metric == "euclidean":
        return compute_partition_inertia(X, labels, weights)
    sums = [weights[labels == j] @ scale_to_unit_length(X[labels == j]) for j in set(labels)]
    return weights.sum() - np.linalg.norm(sums, axis=1).sum()


def make_weighted_rows_with_zeros(seed, row_count):
    rng = np.random.default_rng(seed)
    X = make_blobs(row_count, 12, 3, seed, spread=1) * (rng.random((row_count, 12)) < 0.4)
    X[:, 0] += 0.1
    return X, rng.uniform(0.5, 2, row_count)


@given(draw_datasets(600), st.sampled_from([np.float32, np.float64]), st.sampled_from(CONVERTERS))
def test_assignment_and_distance_matrix_match_brute_force(dataset, dtype, convert):
    X, _, k = dataset
    X = X.astype(dtype)
    centers = X[:k].astype(float) * (1 + 1e-9)
    expected = compute_squared_distances(X, centers)
    labels, squared_distances, _ = assign_rows(convert(X), centers)
    rtol = 1e-13 if convert is np.asarray else 1e-9
    np.testing.assert_allclose(squared_distances, expected.min(axis=1), rtol=rtol)
    np.testing.assert_allclose(expected[np.arange(len(X)), labels], squared_distances, rtol=rtol)
    np.testing.assert_array_equal(Dataset(convert(X), None, k, 1).compute_labels(centers), labels)
    fill_distance_matrix(convert(X), centers, matrix := np.zeros_like(expected))
    np.testing.assert_allclose(matrix, expected, rtol=1e-9)


@pytest.mark.parametrize("column_count", [2, 30])
@pytest.mark.parametrize("convert", CONVERTERS)
def test_assignment_breaks_ties_by_lower_index(column_count, convert):
    points = np.random.default_rng(0).integers(3, size=(512, column_count)) + 0.0
    X, centers = np.split(points, [500])
    labels, _, second_squared_distances = assign_rows(convert(X), centers)
    expected = compute_squared_distances(X, centers)
    np.testing.assert_array_equal(labels, expected.argmin(axis=1))
    np.testing.assert_allclose(second_squared_distances, np.sort(expected)[:, 1], atol=1e-3)


@given(draw_datasets(40))
def test_hartigan_minimum_has_no_improving_move(dataset):
    X, weights, k = dataset
    partition = run_hartigan(X, weights, k)[1]
    labels, atol = get_labels(partition), 1e-25 * np.sum(X * X)
    inertia, weight_sums = (
        compute_partition_inertia(X, labels, weights),
        np.bincount(labels, weights, k),
    )
    distances = compute_squared_distances(X, partition.means.to_array())
    assert weights @ distances[np.arange(len(X)), labels] == pytest.approx(inertia, 1e-7, atol)
    for i in np.flatnonzero(np.bincount(labels)[labels] > 1):
        j = labels[i]
        saving = distances[i, j] * weight_sums[j] / (weight_sums[j] - weights[i])
        costs = np.delete(distances[i] * weight_sums / (weight_sums + weights[i]), j)
        assert weights[i] * (saving - costs.min()) <= 1e-9 * inertia + atol


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize("convert", CONVERTERS)
def test_hartigan_minimum_has_no_improving_move_for_each_format_and_metric(convert, metric):
    X, weights = make_weighted_rows_with_zeros(0, 60)
    labels = get_labels(run_hartigan(convert(X), weights, 5, metric=metric)[1])
    neighbors = (np.where(np.arange(60) == i, j, labels) for i in range(60) for j in range(5))
    minimum = min(compute_reference_inertia(X, moved, weights, metric) for moved in neighbors)
    assert minimum == pytest.approx(
        compute_reference_inertia(X, labels, weights, metric), rel=1e-10
    )


@pytest.mark.parametrize("gap", [0, 1e3, 1e6])
def test_hartigan_minimum_with_many_clusters_is_lloyd_fixed_point(gap):
    X = make_blobs(2000, 6, 1) + gap * (np.arange(2000) % 3)[:, None]
    partition = run_hartigan(X, None, 90)[1]
    distances = compute_squared_distances(X, partition.means.to_array())
    np.testing.assert_array_equal(get_labels(partition), distances.argmin(axis=1))


@given(draw_datasets(max_clusters=20))
def test_swap_chain_tracks_true_inertia(dataset):
    X, weights, k = dataset
    objective, initial_labels, chain = run_swap_chain(X, weights, k, 30)
    initial = compute_partition_inertia(X, initial_labels, weights)
    current = compute_partition_inertia(X, get_labels(chain.state.transaction), weights)
    atol = 1e-25 * np.sum(X * X)
    assert chain.state.cumulative_inertias[-1] == pytest.approx(current, rel=1e-7, abs=atol)
    assert chain.best_inertia <= initial * (1 + 1e-7) + atol
    assert objective.value(chain.best_centers) <= chain.best_inertia * (1 + 1e-7) + atol


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize("convert", CONVERTERS)
def test_swap_chain_improves_for_each_format_and_metric(convert, metric):
    X, weights = make_weighted_rows_with_zeros(1, 300)
    objective, initial_labels, chain = run_swap_chain(convert(X), weights, 25, 200, metric=metric)
    current = compute_reference_inertia(X, get_labels(chain.state.transaction), weights, metric)
    tracked = objective.metric.inertia_factor * chain.state.cumulative_inertias[-1]
    assert tracked == pytest.approx(current)
    assert objective.value(chain.best_centers) <= chain.best_inertia * (1 + 1e-9)
    assert chain.best_inertia < 0.999 * compute_reference_inertia(
        X, initial_labels, weights, metric
    )


def test_visits_per_swap_trial_do_not_grow_with_cluster_count():
    def count_visits(k):
        X = np.random.default_rng(0).random((20 * k, 2))
        return run_swap_chain(X, None, k, 30)[2].state.progress[0]["visit_count"]

    assert 0 < count_visits(3200) < 2 * count_visits(100)


@given(draw_datasets(400), st.sampled_from([1.0, 1.8]))
def test_lloyd_with_drift_bounds_reaches_true_fixed_point(case, relaxation):
    X, weights, k = case
    dataset = Dataset(X, weights, k, 1)
    result = run_lloyd(dataset, X[:k].copy(), 0, lambda: False, relaxation=relaxation)
    labels, atol = dataset.get_last_labels(result.centers), 1e-25 * np.sum(X * X)
    inertia_at_centers = weights @ compute_squared_distances(X, result.centers).min(axis=1)
    inertia_at_means = compute_partition_inertia(X, labels, weights)
    assert result.converged
    assert result.inertia == pytest.approx(inertia_at_centers, rel=1e-10)
    assert result.inertia == pytest.approx(inertia_at_means, rel=1e-7, abs=atol)


@given(draw_datasets(300), st.integers(1, 400))
def test_cell_means_preserve_weight_and_mean_and_merge_duplicates(dataset, max_cells):
    X, weights, _ = dataset
    means, weight_sums = compute_cell_means(X, weights, max_cells, 1, np.inf)
    assert weight_sums.sum() == pytest.approx(weights.sum())
    atol = 1e-12 * (weights @ abs(X).max(axis=1))
    np.testing.assert_allclose(weight_sums @ means, weights @ X, atol=atol)
    distinct_rows = np.unique(X, axis=0)
    assert len(means) == min(max_cells, len(distinct_rows))
    if max_cells >= len(distinct_rows):
        np.testing.assert_array_equal(np.unique(means, axis=0), distinct_rows)


def test_row_hashes_of_an_integer_grid_are_distinct_and_ignore_the_representation():
    grid = np.indices([11] * 5).reshape(5, -1).T - 5
    hashes = hash_rows(grid)
    assert len(np.unique(hashes)) == len(grid)
    np.testing.assert_array_equal(hash_rows(csr_array(grid.astype(np.float32))), hashes)
