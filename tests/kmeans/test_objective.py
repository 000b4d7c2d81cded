"""`KMeansObjective` and its components, under `dyntunnel.minimize`."""

import numpy as np
import pytest
from scipy.optimize import approx_fprime

import dyntunnel
from dyntunnel_kmeans import KMeansObjective, Lloyd

from .helpers import compute_squared_distances, make_blobs

# Four Gaussian groups, modeled on the experiment in Lü (2009).
PAPER_CENTERS = np.array([[0.421, 1.210], [0.341, 0.532], [1.070, 1.284], [1.291, 0.556]])
PAPER_ROWS = PAPER_CENTERS.repeat(275, axis=0) + np.random.default_rng(0).normal(
    0, 0.0885, (1100, 2)
)


@pytest.fixture(scope="module")
def optimal_inertia():
    objective = KMeansObjective(PAPER_ROWS, 4)
    return dyntunnel.minimize(objective, PAPER_CENTERS, local="lloyd", callback=lambda _: True).fun


def test_value_and_gradient_match_references():
    X, weights = make_blobs(60, 3, 3), np.linspace(0, 2, 60)
    objective, centers = KMeansObjective(X, 3, sample_weight=weights), X[:3] + 0.1
    expected_value = weights @ compute_squared_distances(X, centers).min(axis=1)
    assert objective.value(centers) == pytest.approx(expected_value)
    expected_gradient = approx_fprime(centers.ravel(), objective.value, 1e-7)
    np.testing.assert_allclose(objective.gradient(centers).ravel(), expected_gradient, atol=1e-3)


def test_default_search_reaches_optimum_from_100_random_starts(optimal_inertia):
    objective = KMeansObjective(PAPER_ROWS, 4, init="random")
    results = [dyntunnel.minimize(objective, rng=seed) for seed in range(100)]
    assert [result.fun for result in results] == pytest.approx([optimal_inertia] * 100, rel=1e-9)
    assert all(result.fun == objective.value(result.x) for result in results)
    assert results[0].x.shape == (4, 2)


@pytest.mark.parametrize(
    ("local", "escape"),
    [("lloyd", "repeller"), (Lloyd(xi=0), "relocate"), ("L-BFGS-B", "yao"), ("hartigan", "jump")],
)
def test_generic_and_kmeans_components_combine(local, escape, optimal_inertia):
    local_minimum = [[0.38, 0.87], [1.07, 1.28], [1.22, 0.55], [1.36, 0.55]]
    objective = KMeansObjective(PAPER_ROWS, 4)
    # A run's best value never rises, so stopping at the optimum does not change the outcome.
    target = optimal_inertia * (1 + 1e-7)
    result = dyntunnel.minimize(
        objective, local_minimum, local=local, escape=escape, target=target, rng=0
    )
    # The first descent ends in the local minimum, so only the escape can reach the optimum.
    assert result.history[0].fun > 60
    assert result.fun == pytest.approx(optimal_inertia, rel=1e-6)


@pytest.mark.parametrize("max_evals", [1, 2, 3, 10, 77])
def test_trials_count_against_max_evals(max_evals):
    objective = KMeansObjective(PAPER_ROWS, 9)
    result = dyntunnel.minimize(objective, max_evals=max_evals, rng=0)
    assert (result.nfev, result.fun) == (max_evals, objective.value(result.x))


def test_kmeans_component_rejects_other_objective():
    with pytest.raises(ValueError, match="only on a KMeansObjective"):
        dyntunnel.minimize(lambda x: x @ x, [1.0], local="lloyd")


def test_run_resumes_from_best_centers(tmp_path):
    objective, path = KMeansObjective(make_blobs(500, 2, 1), 30), tmp_path / "run"
    first = dyntunnel.minimize(objective, max_evals=400, checkpoint=path)
    resumed = dyntunnel.minimize(objective, max_evals=401, checkpoint=path, callback=lambda _: True)
    assert resumed.history[0].fun <= first.fun
    with pytest.raises(dyntunnel.CheckpointMismatchError):
        dyntunnel.minimize(KMeansObjective(objective.points, 30, sample_weight=2), checkpoint=path)


def test_resumed_run_does_not_repeat_trials(tmp_path):
    objective, path = KMeansObjective(make_blobs(200, 2, 6), 6), tmp_path / "run"
    first = dyntunnel.minimize(objective, max_evals=300, checkpoint=path)
    resumed = dyntunnel.minimize(objective, max_evals=300, checkpoint=path)
    assert (resumed.nfev, resumed.nit, resumed.fun) == (300, 0, first.fun)
