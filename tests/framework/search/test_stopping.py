"""Stopping criteria, callbacks, progress output and reproducibility."""

import io
from concurrent.futures import ThreadPoolExecutor
from itertools import combinations, pairwise

import numpy as np
import pytest
from scipy.optimize import rosen

from dyntunnel import Status

from ...landscapes import (
    CAMEL_BOUNDS,
    CAMEL_MINIMUM,
    CAMEL_WORST_MINIMIZER,
    Spy,
    camel,
    rastrigin,
    summarize_result,
)
from ..without_surrogate import minimize


def run_minimize(fun=camel, **options):
    return minimize(fun, CAMEL_WORST_MINIMIZER, **{"bounds": CAMEL_BOUNDS, "rng": 0, **options})


def test_effort_sets_stagnation_limit(capfd):
    results = [run_minimize(effort=effort) for effort in ("quick", None, "thorough")]
    assert results[0].nfev < results[1].nfev < results[2].nfev
    assert {result.status for result in results} == {Status.NO_LOWER_BASIN}
    assert "not proof" in results[1].message
    assert capfd.readouterr() == ("", "")


def test_max_evals_is_exhausted_unless_effort_is_set():
    assert summarize_result(run_minimize(max_evals=5e3))[2::2] == (5000, Status.MAX_EVALS)
    assert summarize_result(run_minimize(max_evals=5000, effort="normal")) == summarize_result(
        run_minimize()
    )


def test_stops_at_first_value_that_reaches_target():
    spy = Spy(camel)
    result = run_minimize(spy, target=-1)
    assert (result.status, result.success) == (Status.TARGET, True)
    assert spy.values[-1] == result.fun <= -1 < min(spy.values[:-1])


def test_max_time_is_exceeded_by_at_most_one_evaluation(monkeypatch):
    spy = Spy(camel)
    monkeypatch.setattr("dyntunnel.problem.evaluation.budget.monotonic", lambda: 0.01 * len(spy))
    result = run_minimize(spy, max_time=0.065)
    assert (result.status, result.nfev) == (Status.MAX_TIME, 7)


def test_callback_receives_first_minimum_and_can_stop_run():
    reports = []

    def callback(intermediate_result):
        reports.append(intermediate_result.fun)
        raise StopIteration

    result = run_minimize(callback=callback)
    assert (result.status, result.nit, reports) == (Status.CALLBACK, 1, [result.fun])
    assert result.fun == pytest.approx(2.10425, abs=1e-5)


def test_callback_runs_periodically_during_long_descent_and_can_stop_it():
    reports = []
    result = minimize(rosen, np.zeros(60), max_evals=3000, callback=reports.append, rng=0)
    assert result.nit == 0
    assert max(np.diff([0, *(report.nfev for report in reports), 3000])) < 700
    stopped_result = minimize(rosen, np.zeros(60), callback=lambda _: True, rng=0)
    assert (stopped_result.status, stopped_result.nit) == (Status.CALLBACK, 0)
    assert stopped_result.nfev < 700


def test_callback_and_progress_bar_update_after_each_slow_evaluation(monkeypatch):
    spy, reports, output = Spy(rosen), [], io.StringIO()
    for module in ("problem.evaluation.budget", "search.execution.runners", "search.progress"):
        monkeypatch.setattr(f"dyntunnel.{module}.monotonic", lambda: 60.0 * len(spy))
    progress_options = {"file": output, "mininterval": 0}
    minimize(
        spy,
        np.zeros(60),
        max_evals=9,
        callback=lambda r: reports.append(r.nfev),
        progress=progress_options,
    )
    assert reports == list(range(1, 10))
    assert all(f"{count}/9" in output.getvalue() for count in reports)


def test_keyboard_interrupt_propagates_with_partial_result():
    def fun(x):
        if len(spy) == 200:
            raise KeyboardInterrupt
        return camel(x)

    spy = Spy(fun)
    with pytest.raises(KeyboardInterrupt) as exc_info:
        run_minimize(spy)
    result = exc_info.value.result
    assert (result.fun, result.status) == (min(spy.values), Status.INTERRUPTED)


def test_minima_are_sorted_and_distinct_and_history_is_monotonic():
    spy = Spy(camel)
    result = run_minimize(spy)
    values = [minimum.fun for minimum in result.minima]
    assert values == sorted(values)
    assert values[:2] == pytest.approx([CAMEL_MINIMUM] * 2)
    assert all(np.linalg.norm(a.x - b.x) > 0.1 for a, b in combinations(result.minima, 2))
    assert all(a.fun > b.fun and a.nfev < b.nfev for a, b in pairwise(result.history))
    for step in result.history:
        assert step.fun == camel(step.x) == pytest.approx(spy.values[step.nfev - 1])
    assert "message" in repr(result)


def test_minima_archive_size_is_bounded():
    result = minimize(
        lambda x: np.sin(x).sum(), bounds=[(0, 500)] * 2, escape="fresh", max_evals=12_000, rng=0
    )
    assert 50 < len(result.minima) <= 100 < result.nit


def test_seed_determines_run_without_changing_global_rng():
    global_state = np.random.get_state()[1].copy(), np.random.get_state()[2]
    expected = summarize_result(run_minimize())
    assert summarize_result(run_minimize()) == expected
    assert summarize_result(run_minimize(rng=1)) != expected
    np.testing.assert_equal(np.random.get_state()[1:3], global_state)


def test_nested_and_threaded_runs_are_independent():
    def nested_objective(x):
        minimize(rastrigin, [0], max_evals=5, rng=0)
        return camel(x)

    expected = summarize_result(run_minimize(max_evals=200))
    assert summarize_result(run_minimize(nested_objective, max_evals=200)) == expected
    with ThreadPoolExecutor(2) as pool:
        results = list(pool.map(lambda _: run_minimize(max_evals=200), range(4)))
        assert [summarize_result(result) for result in results] == [expected] * 4


def test_progress_bar_shows_evaluations_best_value_and_minima(capsys):
    assert summarize_result(run_minimize(progress=True, max_evals=400)) == summarize_result(
        run_minimize(max_evals=400)
    )
    output = capsys.readouterr().err
    assert all(text in output for text in ("400/400", "best=-1.03162", "minima="))
