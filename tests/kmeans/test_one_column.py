"""The exact solver for one-dimensional data."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from .helpers import (
    assert_matches_brute_force,
    draw_datasets,
    fit_model,
    ignore_convergence_warning,
    make_blobs,
)

pytestmark = ignore_convergence_warning


def compute_optimal_inertia(values, weights, k):
    """Solve by the textbook dynamic program, in O(k n^2)."""
    order = np.argsort(values)
    values, weights, value_count = values[order], weights[order], len(values)
    segment_costs = np.full((value_count + 1, value_count + 1), np.inf)
    for start in range(value_count):
        for end in range(start + 1, value_count + 1):
            offsets, segment_weights = values[start:end] - values[start], weights[start:end]
            mean = segment_weights @ offsets / segment_weights.sum()
            segment_costs[start, end] = segment_weights @ (offsets - mean) ** 2
    prefix_costs = segment_costs[0]
    for _ in range(k - 1):
        prefix_costs = (prefix_costs[:, None] + segment_costs).min(axis=0)
    return prefix_costs[-1]


@given(draw_datasets(45, 30), st.sampled_from([0, 1e9]))
def test_inertia_matches_dynamic_program(dataset, gap):
    X, weights, k = dataset
    X = X[:, :1] + gap * np.ptp(X[1:, 0]) * (np.arange(len(X)) % 2)[:, None]
    model = fit_model(X, k, weights)
    atol = 1e-30 * weights @ X[:, 0] ** 2
    assert model.inertia_ <= compute_optimal_inertia(X[:, 0], weights, k) * (1 + 1e-9) + atol
    assert model.converged_
    assert_matches_brute_force(model, X, weights)


@pytest.mark.parametrize("k", [2, 7, 33, 50, 64, 99])
def test_evenly_spaced_values_with_tied_optima(k):
    sizes = np.diff(np.linspace(0, 100, k + 1).astype(int))
    model = fit_model(np.tile(np.arange(100.0), 50)[:, None], k)
    assert model.inertia_ == pytest.approx(50 * np.sum(sizes**3 - sizes) / 12)


def test_expired_time_limit_leaves_no_empty_cluster():
    X = make_blobs(5000, 1, 3)
    model = fit_model(X, 40, max_time=1e-9)
    assert len(set(model.labels_)) == 40
    assert_matches_brute_force(model, X)


def test_expired_time_limit_gives_nearly_optimal_inertia():
    X = np.random.default_rng(0).lognormal(size=(100_000, 1))
    assert fit_model(X, 50, max_time=1e-9).inertia_ < 1.01 * fit_model(X, 50).inertia_
