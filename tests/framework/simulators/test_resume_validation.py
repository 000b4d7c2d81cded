"""Resuming after random failures, changed rounding, a changed problem or a full disk."""

import errno
import tracemalloc

import numpy as np
import pytest

import dyntunnel
from dyntunnel import CheckpointMismatchError
from dyntunnel.search.checkpoint import summary

from ...landscapes import CAMEL_BOUNDS, Spy, camel, summarize_result
from ..without_surrogate import minimize


@pytest.fixture
def path(tmp_path):
    return tmp_path / "run.jsonl"


@pytest.mark.parametrize("seed", range(10))
def test_randomly_failing_objective_resumes(path, seed):
    rng = np.random.default_rng(seed)

    def fun(x):
        return np.nan if rng.random() < 0.1 else camel(x)

    options = {"bounds": CAMEL_BOUNDS, "rng": seed, "checkpoint": path}
    first = minimize(fun, max_evals=150, **options)
    assert summarize_result(minimize(fun, max_evals=150, **options)) == summarize_result(first)
    second = minimize(fun, max_evals=200, **options)
    np.testing.assert_array_equal(second.evaluations["fun"][:150], first.evaluations["fun"])
    assert second.nfev == 200
    assert b"changed" not in path.read_bytes()


@pytest.mark.parametrize("seed", range(5))
def test_randomly_failing_vectorized_objective_resumes(path, seed, monkeypatch):
    rng = np.random.default_rng(seed)
    # Batches are distinguished by their durations, which must not depend on the machine.
    clock = iter(np.cumsum(rng.random(10_000)))
    monkeypatch.setattr("dyntunnel.problem.functions.vectorized.perf_counter", clock.__next__)

    def fun(x):
        if rng.random() < 0.1:
            raise OSError
        return camel(x)

    options = {"bounds": CAMEL_BOUNDS, "rng": seed, "checkpoint": path, "max_evals": 400}
    first = minimize(fun, vectorized=True, catch=OSError, **options)
    assert minimize(fun, vectorized=True, catch=OSError, **options).fun == first.fun


def test_repaired_region_is_searched_and_other_evaluations_are_kept(path):
    def quadratic(x):
        return np.sum((x - [-2, 1]) ** 2)

    options = {"bounds": CAMEL_BOUNDS, "rng": 0, "checkpoint": path, "effort": "quick"}
    first = minimize(lambda x: np.nan if x[0] < 0 else quadratic(x), **options)
    assert first.fun > 3.9
    with pytest.raises(CheckpointMismatchError, match="now has values where it failed"):
        minimize(quadratic, max_evals=first.nfev, **options)
    second = minimize(quadratic, **options)
    assert second.fun < 1e-12
    np.testing.assert_array_equal(second.evaluations["fun"][: first.nfev], first.evaluations["fun"])
    spy = Spy(quadratic)
    assert summarize_result(minimize(spy, **options)) == summarize_result(second)
    assert len(spy) == 2


def test_unrepaired_region_with_random_failures_is_not_rejected(path):
    rng = np.random.default_rng(0)

    def fun(x):
        return np.nan if x[0] < 0 or rng.random() < 0.1 else camel(x)

    options = {"bounds": CAMEL_BOUNDS, "rng": 0, "checkpoint": path, "max_evals": 400}
    assert minimize(fun, **options).fun == minimize(fun, **options).fun


def test_objective_that_now_always_fails_is_rejected(path):
    minimize(camel, bounds=CAMEL_BOUNDS, max_evals=50, checkpoint=path)
    with pytest.raises(CheckpointMismatchError, match="was finite"):
        minimize(lambda x: np.nan, bounds=CAMEL_BOUNDS, checkpoint=path)


@pytest.mark.parametrize("seed", range(3))
def test_changed_rounding_resumes_but_changed_data_does_not(path, seed):
    rng = np.random.default_rng(seed)
    matrix = rng.normal(size=(12, 4))
    target = matrix @ rng.normal(size=4)
    options = {"x0": np.zeros(4), "rng": 0, "checkpoint": path, "effort": "quick"}
    first = minimize(lambda x: np.sum((matrix @ x - target) ** 2), **options)

    def sum_in_reverse(x):
        return np.sum((sum(matrix[:, i] * x[i] for i in (3, 2, 1, 0)) - target) ** 2)

    assert sum_in_reverse(first.x) != pytest.approx(first.fun, rel=1e-9, abs=0)
    assert summarize_result(minimize(sum_in_reverse, **options)) == summarize_result(first)
    with pytest.raises(CheckpointMismatchError):
        minimize(lambda x: np.sum((matrix @ x - target - 1e-5) ** 2), **options)


@pytest.mark.parametrize("deviation", [0.01, 0.1, 1])
@pytest.mark.parametrize("seed", range(4))
def test_noisy_objective_with_moved_optimum_is_rejected(path, seed, deviation):
    rng = np.random.default_rng(seed)

    def fun(x, center):
        return np.sum((x - center) ** 2) + deviation * rng.normal()

    options = {"bounds": [(-5, 5)] * 2, "rng": seed, "checkpoint": path, "max_evals": 200}
    first = minimize(fun, args=([0, 0],), **options)
    with pytest.raises(CheckpointMismatchError, match="mean of the objective"):
        minimize(fun, args=([1, 0],), **options)
    assert minimize(fun, args=([0, 0],), **options).fun == first.fun


def test_finished_fit_with_many_residuals_is_not_searched_again(path):
    t = np.linspace(0, 5, 2500)
    y = 2 * np.exp(-t) + np.random.default_rng(0).normal(0, 0.01, len(t))
    options = {"x0": [1, 2], "rng": 0, "checkpoint": path, "effort": "quick", "escape": "hop"}
    spy = Spy(lambda p: p[0] * np.exp(-p[1] * t) - y)
    first = dyntunnel.least_squares(spy, **options)
    content, call_count = path.read_bytes(), len(spy)
    second = dyntunnel.least_squares(spy, **options)
    assert len(spy) - call_count < 20 < call_count / 4
    for field in "x", "cost", "covariance", "nfev", "nit", "message", "ending":
        np.testing.assert_array_equal(second[field], first[field])
    assert [minimum.fun for minimum in second.minima] == [minimum.fun for minimum in first.minima]
    assert [entry.nfev for entry in second.history] == [entry.nfev for entry in first.history]
    assert path.read_bytes() == content
    assert dyntunnel.least_squares(spy, **options | {"effort": "normal"}).nfev > first.nfev


def test_resume_memory_is_like_that_of_the_run(path, monkeypatch):
    monkeypatch.setattr(summary, "MAX_SAMPLE_SIZE", 50)
    monkeypatch.setattr("dyntunnel.problem.evaluation.evaluation_log.MAX_CACHED_POINTS", 200)
    options = {"bounds": CAMEL_BOUNDS, "rng": 0, "escape": "fresh", "checkpoint": path}
    peaks = []
    for _ in range(2):
        tracemalloc.start()
        minimize(camel, max_evals=3000, **options)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < 2 * peaks[0]


def test_full_disk_raises_with_result_and_leaves_resumable_file(path):
    resource = pytest.importorskip("resource")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    options = {"bounds": CAMEL_BOUNDS, "rng": 0, "max_evals": 300}
    spy = Spy(camel)
    resource.setrlimit(resource.RLIMIT_FSIZE, (5000, limits[1]))
    try:
        with pytest.raises(OSError) as exc_info:
            minimize(spy, checkpoint=path, **options)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    error = exc_info.value
    assert (error.errno, error.filename) == (errno.EFBIG, str(path))
    assert (error.result.nfev, error.result.fun) == (len(spy), min(spy.values))
    resumed = minimize(camel, checkpoint=path, **options)
    assert summarize_result(resumed) == summarize_result(minimize(camel, **options))
