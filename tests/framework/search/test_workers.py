"""Parallel evaluation on threads, processes and a Dask cluster."""

import os
import threading
import time
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import psutil
import pytest
from distributed import Client, LocalCluster

from dyntunnel import curve_fit, least_squares

from ...benchmarks.simulated import SimulatedPool
from ...landscapes import (
    CAMEL_BOUNDS,
    CAMEL_MINIMUM,
    DISCONNECTED_CONSTRAINT,
    camel,
    summarize_result,
)
from ..without_surrogate import minimize

CLUSTER_OPTIONS = {"threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}


def run_minimize(fun=camel, **options):
    return minimize(fun, **{"bounds": CAMEL_BOUNDS, "rng": 0, "max_evals": 300, **options})


def list_worker_processes():
    return [child for child in psutil.Process().children() if "LokyProcess" in str(child.cmdline())]


@pytest.mark.parametrize("max_evals", [1, 2, 7, 101, 500])
@pytest.mark.parametrize(
    "options",
    [{}, {"constraints": DISCONNECTED_CONSTRAINT}, {"local": "COBYQA"}, {"local": "L-BFGS-B"}],
)
@pytest.mark.parametrize("ordered", [True, False])
def test_invariants_hold_with_concurrent_search_coroutines(max_evals, options, ordered):
    calls, thread_count = [], threading.active_count()

    def fun(x):
        calls.append(x)
        return camel(x)

    with ThreadPoolExecutor(4) as pool:
        result = run_minimize(fun, workers=pool, max_evals=max_evals, ordered=ordered, **options)
    assert len(calls) == result.nfev == max_evals
    assert result.fun == camel(result.x)
    assert np.all(np.abs(calls) <= [3, 2])
    assert threading.active_count() == thread_count


def test_result_is_independent_of_completion_order():
    def camel_with_random_delay(x):
        time.sleep(np.random.default_rng().uniform(0, 1e-3))
        return camel(x)

    with ThreadPoolExecutor(4) as pool:
        assert summarize_result(
            run_minimize(camel_with_random_delay, workers=pool)
        ) == summarize_result(run_minimize(workers=pool))


def test_search_coroutines_saturate_workers_with_analytic_gradient():
    barrier = threading.Barrier(4, timeout=20)

    def fun(x):
        barrier.wait()
        return x @ x + np.cos(5 * x).sum(), 2 * x - 5 * np.sin(5 * x)

    with ThreadPoolExecutor(4) as pool:
        assert run_minimize(fun, jac=True, workers=pool, max_evals=400).nfev == 400


@pytest.mark.parametrize("ordered", [True, False])
def test_unordered_mode_saturates_workers_with_variable_durations(ordered, monkeypatch):
    pool = SimulatedPool(8, lambda rng=np.random.default_rng(0): rng.lognormal())  # noqa: B008
    monkeypatch.setattr("dyntunnel.search.execution.worker_pool.wait", pool.wait)
    result = run_minimize(workers=pool, ordered=ordered, max_evals=2000)
    assert (result.nfev, result.fun) == (2000, pytest.approx(CAMEL_MINIMUM))
    assert (pool.work / (8 * pool.now) > 0.95) != ordered


def test_exception_preserves_evaluations_completed_out_of_order(monkeypatch):
    pool, values = SimulatedPool(3, iter([9, 1, 1]).__next__), iter([None, 2.0, 1.0])
    monkeypatch.setattr("dyntunnel.search.execution.worker_pool.wait", pool.wait)
    with pytest.raises(TypeError) as exc_info:
        run_minimize(lambda _: next(values), workers=pool)
    assert (exc_info.value.result.nfev, exc_info.value.result.fun) == (2, 1)


def test_workers_minus_one_uses_process_cpu_count(monkeypatch):
    monkeypatch.setattr(os, "process_cpu_count", lambda: 1)
    assert summarize_result(run_minimize(workers=-1)) == summarize_result(run_minimize())


def test_unpicklable_worker_exception_preserves_message():
    class UnpicklableError(Exception):
        def __init__(self, code, reason):
            super().__init__(f"{reason} ({code})")

    def failing_simulation(_):
        raise UnpicklableError(7, "mesh failed")

    with pytest.raises(RuntimeError, match=r"(?s)failing_simulation.*mesh failed \(7\)"):
        run_minimize(failing_simulation, workers=2)


def test_process_pool_accepts_closures_and_matches_thread_pool():
    parent_pid, process_counts = os.getpid(), []
    result = run_minimize(
        lambda x: camel(x) + (os.getpid() == parent_pid),
        workers=2,
        callback=lambda _: process_counts.append(len(list_worker_processes())),
    )
    with ThreadPoolExecutor(2) as pool:
        assert summarize_result(result) == summarize_result(run_minimize(workers=pool))
    assert (set(process_counts), list_worker_processes()) == ({2}, [])


def test_worker_exception_propagates_and_terminates_processes():
    with pytest.raises(KeyError, match="mine"):
        run_minimize(lambda x: {}["mine"] if x[0] > 1 else camel(x), workers=2)
    assert not list_worker_processes()


def test_interrupt_immediately_after_submit_terminates_processes(monkeypatch):
    from joblib.externals.loky.process_executor import _ExecutorManagerThread

    def raise_interrupt(*_, **__):
        raise KeyboardInterrupt

    # Keep the tasks in the executor's internal queue, as happens under high CPU load.
    monkeypatch.setattr(_ExecutorManagerThread, "add_call_item_to_queue", lambda _: None)
    monkeypatch.setattr("dyntunnel.search.execution.worker_pool.wait", raise_interrupt)
    with pytest.raises(KeyboardInterrupt):
        run_minimize(workers=2)
    assert not list_worker_processes()


def test_interrupt_cancels_queued_futures_in_user_executor(monkeypatch):
    def raise_interrupt(futures, *_):
        submitted.extend(futures)
        raise KeyboardInterrupt

    submitted, release = [], threading.Event()
    monkeypatch.setattr("dyntunnel.search.execution.worker_pool.wait", raise_interrupt)
    with ThreadPoolExecutor(2) as pool:
        pool.map(release.wait, [None, None])
        with pytest.raises(KeyboardInterrupt):
            run_minimize(workers=pool)
        release.set()
    assert [future.cancelled() for future in submitted] == [True, True]


@pytest.mark.filterwarnings("ignore::ResourceWarning", "ignore::DeprecationWarning")
def test_dask_run_survives_killed_worker(tmp_path):
    with LocalCluster(n_workers=2, **CLUSTER_OPTIONS) as cluster, Client(cluster) as client:
        pids_to_kill = [min(client.run(os.getpid).values())]

        def kill_worker_once(_):
            if pids_to_kill:
                psutil.Process(pids_to_kill.pop()).kill()

        result = run_minimize(
            workers=client.get_executor(), callback=kill_worker_once, max_evals=200
        )
        options = {"workers": client.get_executor(), "checkpoint": tmp_path / "run"}
        for max_evals in (40, 80):
            assert run_minimize(ordered=False, max_evals=max_evals, **options).nfev == max_evals
    with ThreadPoolExecutor(2) as pool:
        assert summarize_result(result) == summarize_result(
            run_minimize(workers=pool, max_evals=200)
        )
    assert not pids_to_kill
    assert result.fun == pytest.approx(CAMEL_MINIMUM)


@pytest.mark.filterwarnings("ignore::ResourceWarning", "ignore::DeprecationWarning")
def test_dask_run_uses_late_workers_and_records_failures(tmp_path):
    """The first call hangs on the only worker, so the run can go on only on those that join."""
    started_path, released_path = tmp_path / "started", tmp_path / "released"

    def simulate(x):
        if x[0] == 1:
            started_path.touch()
            while not released_path.exists():
                time.sleep(0.01)
        if x[0] < -1:
            raise KeyError("no mesh")
        return camel(x)

    def add_workers():
        while not started_path.exists():
            time.sleep(0.01)
        cluster.scale(3)

    with (
        LocalCluster(n_workers=1, processes=False, protocol="tcp", **CLUSTER_OPTIONS) as cluster,
        Client(cluster) as client,
        warnings.catch_warnings(),
    ):
        warnings.filterwarnings("ignore", "every worker")
        threading.Thread(target=add_workers, daemon=True).start()
        options = {"x0": [1, 1], "catch": KeyError, "eval_timeout": 2, "max_evals": 60}
        try:
            result = run_minimize(simulate, workers=client.get_executor(), **options)
        finally:
            released_path.touch()
    table = result.evaluations
    expected = np.select([table["x_0"] == 1, table["x_0"] < -1], ["timeout", "failed"], "ok")
    np.testing.assert_array_equal(table["status"], expected)
    assert (set(expected), result.nfev) == ({"ok", "failed", "timeout"}, 60)


def test_curve_fit_runs_in_worker_processes():
    t = np.linspace(0, 10, 100)
    popt, _ = curve_fit(lambda t, a, w: a * np.sin(w * t), t, 3 * np.sin(4 * t), workers=2, rng=0)
    assert popt == pytest.approx([3, 4])


def test_idle_search_yields_to_pending_evaluations():
    """With one parameter, a search coroutine gets only cache hits while another is polishing."""
    with ThreadPoolExecutor(3) as pool:
        result = least_squares(
            lambda p: np.array([p[0] - 0.7, p[0], 1.0]),
            bounds=([0], [2]),
            loss="cauchy",
            workers=pool,
            max_evals=39,
            rng=6,
        )
    assert result.nfev <= 39
    assert result.x == pytest.approx([0.35], abs=1e-4)
