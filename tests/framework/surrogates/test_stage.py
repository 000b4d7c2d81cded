"""When the surrogate stage runs, and how it works with the rest of the framework."""

import json
from dataclasses import replace
from time import sleep

import numpy as np
import pytest

from dyntunnel import Search, Status, find_minima, minimize
from dyntunnel.api import surrogate_plan
from dyntunnel.local.model_based import steps
from dyntunnel.surrogates.bayesian import model, observations

from ...landscapes import CAMEL_BOUNDS, CAMEL_MINIMUM, Spy, camel, summarize_result

OPTIONS = {"bounds": CAMEL_BOUNDS, "rng": 0}


@pytest.fixture
def fit_sizes(monkeypatch):
    """The number of points in each Gaussian process that is fitted."""
    sizes, fit = [], model.fit_gaussian_process
    monkeypatch.setattr(
        model,
        "fit_gaussian_process",
        lambda data, prior: sizes.append(len(data.features)) or fit(data, prior),
    )
    return sizes


def set_auto_options(monkeypatch, **changes):
    monkeypatch.setattr(surrogate_plan, "OPTIONS", replace(surrogate_plan.OPTIONS, **changes))


def run_batches(search, batch_size, batch_count):
    for _ in range(batch_count):
        for x in search.ask(batch_size):
            search.tell(x, camel(x))


@pytest.mark.parametrize(
    ("options", "is_expected"),
    [
        ({"max_evals": 1000}, True),
        ({"max_evals": 1001}, False),
        ({}, False),
        ({"max_time": 100}, False),
        ({"surrogate": True}, True),
        ({"max_evals": 50, "surrogate": False}, False),
        ({"max_evals": 50, "local": "Powell"}, False),
        ({"max_evals": 50, "jac": lambda x: 2 * x}, False),
        ({"max_evals": 50, "bounds": None, "x0": [1, 1]}, False),
    ],
)
def test_surrogate_is_used_only_for_small_budgets(options, is_expected):
    result = minimize(lambda x: x @ x, target=1e-3, **OPTIONS | options)
    assert result.surrogate_nfev == (result.nfev if is_expected else 0)


def test_slow_calls_under_max_time_use_the_surrogate(monkeypatch, tmp_path, fit_sizes):
    set_auto_options(monkeypatch, min_duration=0.002)
    options = OPTIONS | {"max_time": 100, "target": -1, "checkpoint": tmp_path / "run"}
    result = minimize(lambda x: sleep(0.003) or camel(x), **options)
    assert result.surrogate_nfev == result.nfev and fit_sizes
    # The recorded durations decide a replay, however fast the objective has become.
    replayed = minimize(camel, **options)
    assert (replayed.surrogate_nfev, replayed.fun) == (result.nfev, result.fun)


def test_search_without_max_evals_ends_surrogate_stage_at_evaluation_limit(monkeypatch):
    set_auto_options(monkeypatch, evaluations_per_variable=0, min_evaluations=12)
    with Search(**OPTIONS) as search:
        run_batches(search, 3, 150)
    result = search.result()
    assert 12 <= result.surrogate_nfev < 20
    assert result.converged and result.fun == pytest.approx(CAMEL_MINIMUM)


def test_search_matches_minimize():
    with Search(max_evals=14, **OPTIONS) as search:
        run_batches(search, 1, 14)
    expected = minimize(camel, max_evals=14, **OPTIONS)
    assert summarize_result(search.result()) == summarize_result(expected)


def test_batch_is_distinct_and_uses_every_told_result(fit_sizes):
    with Search(**OPTIONS) as search:
        for x in np.random.default_rng(0).uniform(-2, 2, (6, 2)):
            search.tell(x, camel(x))
        run_batches(search, 3, 1)
        fit_sizes.clear()
        batch = search.ask(6)
    assert set(fit_sizes) == {9}
    assert len(np.unique(np.round(batch, 3), axis=0)) == 6


def test_model_size_is_bounded(fit_sizes):
    with Search(surrogate=True, **OPTIONS) as search:
        for x in np.random.default_rng(0).uniform(-2, 2, (3000, 2)):
            search.tell(x, camel(x))
        run_batches(search, 3, 2)
    assert 0 < max(fit_sizes) <= model.OPTIONS.max_fit_count
    assert search.result().fun == pytest.approx(CAMEL_MINIMUM, abs=1e-3)


def test_points_that_the_model_has_dropped_are_not_proposed_again(monkeypatch):
    monkeypatch.setattr(observations, "OPTIONS", replace(observations.OPTIONS, max_count=6))
    monkeypatch.setattr(steps, "OBSERVATION_OPTIONS", observations.OPTIONS)
    result = minimize(camel, surrogate=True, max_evals=60, **OPTIONS)
    assert result.surrogate_nfev == 60


@pytest.mark.parametrize("batch_size", [1, 4])
def test_resume_repeats_the_run_without_fitting(batch_size, tmp_path, fit_sizes):
    options, batch_count = OPTIONS | {"max_evals": 20}, 20 // batch_size
    with Search(**options) as uninterrupted:
        run_batches(uninterrupted, batch_size, batch_count)
    with Search(checkpoint=tmp_path / "run", **options) as search:
        run_batches(search, batch_size, 16 // batch_size)
    fit_sizes.clear()
    with Search(checkpoint=tmp_path / "run", **options) as search:
        assert fit_sizes == []
        run_batches(search, batch_size, 4 // batch_size)
    for column in "x_0", "x_1":
        expected = uninterrupted.result().evaluations[column]
        np.testing.assert_array_equal(search.result().evaluations[column], expected)
    plan = json.loads((tmp_path / "run").read_text().splitlines()[1])
    assert (plan["surrogate_evals"], plan["surrogate_duration"]) == (100, 0)


def test_checkpoint_resumes_with_the_surrogate_switched(tmp_path):
    spy = Spy(camel)
    for max_evals, surrogate in (10, False), (18, "auto"), (60, False):
        options = {"max_evals": max_evals, "surrogate": surrogate, "checkpoint": tmp_path / "run"}
        assert minimize(spy, **OPTIONS, **options).nfev == max_evals
    assert '"changed"' not in (tmp_path / "run").read_text()
    assert len(spy) == 60 + 2 * 2  # Each resume verifies two points.


def test_users_local_optimizer_descends_from_the_models_starts():
    starts = []

    def descend_by_gradient(problem, x):
        starts.append(x)
        for _ in range(15):
            x = x - 0.07 * problem.gradient(x)
        return x

    result = minimize(camel, local=descend_by_gradient, surrogate=True, target=-1.03, **OPTIONS)
    assert result.status == Status.TARGET and starts


def test_descent_works_with_other_escapes_and_takes_no_finite_differences():
    spy = Spy(lambda x: np.sum((x - [1, 0.5]) ** 2) + x[0] * x[1] / 2)
    result = minimize(spy, [-2, 1], local="surrogate", escape="fresh", target=0.183334, **OPTIONS)
    assert result.status == Status.TARGET and result.nfev < 25
    distinct = np.unique(spy.points, axis=0)
    assert np.sort(np.linalg.norm(distinct - [-2, 1], axis=1))[1] > 0.01


def test_escape_works_with_the_default_descent():
    result = minimize(camel, [1.6, 0.57], escape="surrogate", target=-1.03, **OPTIONS)
    assert result.history[-1].escape == "surrogate" and result.status == Status.TARGET


@pytest.mark.parametrize(
    ("entry_point", "options", "error_type", "message"),
    [
        (minimize, {"surrogate": "gp"}, ValueError, "must be 'auto', True or False, not 'gp'"),
        (minimize, {"surrogate": 1}, TypeError, "must be 'auto', True or False, not 1"),
        (minimize, {"surrogate": True, "bounds": [(0, 1)] * 201}, ValueError, "200 .* not 201"),
        (find_minima, {"surrogate": True}, ValueError, "requires minimize or Search"),
    ],
)
def test_invalid_surrogate_is_rejected(entry_point, options, error_type, message):
    with pytest.raises(error_type, match=message):
        entry_point(camel, **OPTIONS | options)
