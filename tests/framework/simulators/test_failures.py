"""`catch` and `eval_timeout`: calls that raise, crash or hang."""

import itertools
import multiprocessing
import os
import subprocess
import sys
import threading
import time
from concurrent.futures import BrokenExecutor, ThreadPoolExecutor

import numpy as np
import psutil
import pytest
import scipy.optimize

import dyntunnel
from dyntunnel import Integer, Status, load_evaluations

from ...landscapes import CAMEL_BOUNDS, CAMEL_MINIMUM, Spy, camel, summarize_result
from ..without_surrogate import Search, minimize


def run_minimize(fun, **options):
    return minimize(fun, **{"bounds": CAMEL_BOUNDS, "rng": 0, "max_evals": 300, **options})


def raise_in_region(x):
    if x[0] < -1:
        raise KeyError("no mesh")
    return camel(x)


def return_nan_in_region(x):
    return np.nan if x[0] < -1 else camel(x)


def wait_until(predicate):
    for _ in range(3000):
        if predicate():
            return
        time.sleep(0.01)
    raise TimeoutError


def is_running(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"jac": "autograd"},
        {"constraints": {"type": "ineq", "fun": lambda x: [x[1], 2 - x[0]]}},
        {"constraints": {"type": "eq", "fun": lambda x: x[0] - x[1]}, "x0": [-2, 1]},
        {"integrality": [True, False], "constraints": {"type": "ineq", "fun": lambda x: x[1]}},
    ],
)
def test_caught_exception_is_a_failed_evaluation(options):
    spy = Spy(raise_in_region)
    result = run_minimize(spy, catch=LookupError, max_evals=600, **options)
    reference = run_minimize(return_nan_in_region, max_evals=600, **options)
    assert result.success
    assert result.fun == pytest.approx(reference.fun, abs=1e-6)
    table = result.evaluations
    assert len(table["fun"]) == result.nfev
    assert list(table["status"]) == ["failed" if x < -1 else "ok" for x in table["x_0"]]
    failure_count = np.count_nonzero(table["x_0"] < -1)
    assert f"{failure_count} of {result.nfev} evaluations failed" in result.message


@pytest.mark.parametrize("options", [{}, {"catch": ValueError}])
def test_other_exception_propagates_with_table(options):
    with pytest.raises(KeyError) as exc_info:
        run_minimize(raise_in_region, x0=[1, 1], **options)
    result = exc_info.value.result
    assert len(result.evaluations["fun"]) == result.nfev > 0


def test_catch_does_not_hide_invalid_return_value():
    with pytest.raises(ValueError, match="must return a scalar"):
        run_minimize(lambda x: x, catch=Exception)


def test_run_whose_every_call_fails_reports_first_error():
    call_numbers = itertools.count(1)

    def fun(x):
        raise OSError(f"license error {next(call_numbers)}")

    result = run_minimize(fun, catch=OSError, max_evals=20)
    assert (result.success, result.status) == (False, Status.NO_FINITE_VALUE)
    assert result.message.endswith("The first error was: OSError: license error 1")
    with pytest.raises(RuntimeError, match="first error was: OSError: license error 21"):
        dyntunnel.curve_fit(lambda t, a: fun(a), [1, 2], [1, 2], catch=OSError, max_evals=20)


def test_exceptions_of_jac_and_constraints_are_caught():
    def jac(x):
        raise ArithmeticError

    def constraint(x):
        return raise_in_region(x) + 2

    constraints = {"type": "ineq", "fun": constraint}
    result = run_minimize(camel, jac=jac, constraints=constraints, catch=Exception, max_evals=600)
    assert (result.fun, result.njev) == (pytest.approx(CAMEL_MINIMUM), 0)


@pytest.mark.parametrize("integrality", [None, [True, False]])
@pytest.mark.parametrize("x0", [[-2, 0], [1, 1]])
def test_keep_feasible_constraint_that_raises_excludes_the_point(x0, integrality):
    constraint = scipy.optimize.NonlinearConstraint(raise_in_region, -2, 50, keep_feasible=True)
    spy = Spy(camel)
    options = {"x0": x0, "integrality": integrality, "constraints": constraint, "catch": KeyError}
    assert run_minimize(spy, **options).fun < -0.99
    assert min(x[0] for x in spy.points) >= -1


@pytest.mark.parametrize("jac", [None, lambda x: np.eye(2)])
@pytest.mark.parametrize("seed", range(4))
def test_fit_survives_constraint_that_fails_at_random(seed, jac):
    rng = np.random.default_rng(seed)

    def constraint(x):
        if rng.random() < 0.1:
            raise OSError
        return 1 - x[0]

    options = {"constraints": {"type": "ineq", "fun": constraint}, "catch": OSError, "rng": seed}
    result = dyntunnel.least_squares(lambda x: x - 2, [0, 0], jac=jac, max_evals=400, **options)
    assert result.fun == pytest.approx([-1, 0], abs=1e-4)


def test_catch_in_other_entry_points():
    options = {"catch": KeyError, "rng": 0, "max_evals": 1500}
    result = dyntunnel.find_minima(raise_in_region, bounds=CAMEL_BOUNDS, **options)
    assert result.minima[0].fun == pytest.approx(CAMEL_MINIMUM)
    result = scipy.optimize.minimize(
        raise_in_region, [-2, 0], method=dyntunnel.scipy_method, options=options
    )
    assert result.fun == pytest.approx(CAMEL_MINIMUM)

    def model(t, amplitude, frequency):
        if frequency < 2:
            raise KeyError
        return amplitude * np.sin(frequency * t)

    t = np.linspace(0, 5, 40)
    popt, pcov = dyntunnel.curve_fit(model, t, model(t, 2, 3), bounds=(0, 5), **options)
    assert popt == pytest.approx([2, 3])
    assert np.isfinite(pcov).all()


def test_exception_fails_whole_vectorized_batch():
    def fun(xs):
        if xs[0].min() < -2.5:
            raise KeyError
        return camel(xs)

    result = run_minimize(fun, vectorized=True, catch=KeyError, max_evals=1000)
    assert result.fun == pytest.approx(CAMEL_MINIMUM)
    assert set(result.evaluations["status"][result.evaluations["x_0"] < -2.5]) == {"failed"}


@pytest.mark.parametrize(
    ("options", "error", "pattern"),
    [
        ({"catch": "ValueError"}, TypeError, "catch must be"),
        ({"catch": KeyboardInterrupt}, TypeError, "catch must be"),
        ({"eval_timeout": 0}, ValueError, "eval_timeout"),
        ({"eval_timeout": 1, "workers": lambda f, xs: map(f, xs)}, ValueError, "cannot end"),
    ],
)
def test_invalid_argument_is_rejected(options, error, pattern):
    with pytest.raises(error, match=pattern):
        run_minimize(camel, **options)


def test_search_rejects_arguments_for_calling_the_objective():
    with pytest.raises(TypeError, match="'eval_timeout'"):
        Search(bounds=CAMEL_BOUNDS, eval_timeout=1)


def test_timeout_and_crash_end_child_processes_and_resume(tmp_path):
    """The first point hangs and the second kills its worker. Both leave a child process."""
    pid_path, checkpoint = tmp_path / "pids", tmp_path / "run.jsonl"

    def simulate(x):
        if x[0] in (1, 2):
            child = subprocess.Popen([sys.executable, "-c", "import time; time.sleep(600)"])
            with pid_path.open("a") as file:
                print(child.pid, file=file)
            if x[0] == 2:
                os._exit(3)
            child.wait()
        return (x[0] - 3) ** 2

    def visit_failures(problem, x):
        return min(problem.evaluate_many([[1], [2], [3]])).x

    options = {"x0": [4], "bounds": [(0, 5)], "local": visit_failures, "max_evals": 6, "rng": 0}
    options |= {"catch": Exception, "eval_timeout": 2, "checkpoint": checkpoint}
    result = minimize(simulate, **options)
    assert list(result.evaluations["status"][:4]) == ["ok", "timeout", "failed", "ok"]
    assert result.evaluations["duration"][1] >= 2
    assert result.fun == 0
    pids = [int(pid) for pid in pid_path.read_text().split()]
    assert len(pids) == 2
    wait_until(lambda: not any(map(is_running, pids)))
    np.testing.assert_array_equal(
        load_evaluations(checkpoint)["status"], result.evaluations["status"]
    )

    resumed = minimize(simulate, **options)
    assert summarize_result(resumed) == summarize_result(result)
    assert resumed.message == result.message
    assert "exceeded eval_timeout=2" in resumed.message


def test_dead_worker_raises_by_default():
    with pytest.raises(BrokenExecutor):
        run_minimize(lambda x: os._exit(3), workers=2, catch=ValueError)


def test_timeout_in_one_process_matches_serial_run():
    assert summarize_result(run_minimize(camel, eval_timeout=100)) == summarize_result(
        run_minimize(camel)
    )


def test_timeout_on_executor_abandons_call():
    release = threading.Event()

    def fun(x):
        return release.wait() if x[0] == 1 else camel(x)

    with ThreadPoolExecutor(2) as pool:
        try:
            result = run_minimize(fun, x0=[1, 1], workers=pool, eval_timeout=1, max_evals=400)
        finally:
            release.set()
    assert list(result.evaluations["status"]).count("timeout") == 1
    assert (result.nfev, result.fun) == (400, pytest.approx(CAMEL_MINIMUM))


def test_max_time_ends_run_whose_executor_is_occupied_by_abandoned_calls():
    release = threading.Event()
    with ThreadPoolExecutor(1) as pool, pytest.warns(RuntimeWarning, match="every worker"):
        try:
            result = run_minimize(
                lambda x: release.wait(), workers=pool, eval_timeout=0.05, max_time=1
            )
        finally:
            release.set()
    assert list(result.evaluations["status"]) == ["timeout"]


def test_map_like_workers_evaluate_batches(monkeypatch):
    monkeypatch.setattr(os, "process_cpu_count", lambda: 3)
    batch_sizes = []

    def map_batch(function, arguments):
        batch_sizes.append(len(arguments))
        return [function(argument) for argument in arguments]

    result = run_minimize(camel, workers=map_batch)
    assert (sum(batch_sizes), max(batch_sizes)) == (300, 3)
    with ThreadPoolExecutor(3) as pool:
        assert summarize_result(run_minimize(camel, workers=pool.map)) == summarize_result(result)
    batch_sizes.clear()
    fit = dyntunnel.least_squares(lambda p: p - 2, [0, 0], workers=map_batch, max_evals=40, rng=0)
    assert sum(batch_sizes) == fit.nfev


def test_multiprocessing_pool_map_is_used():
    with multiprocessing.get_context("spawn").Pool(2) as pool:
        result = minimize(
            np.linalg.norm, bounds=[(1, 2)] * 2, workers=pool.map, max_evals=30, rng=0
        )
    with ThreadPoolExecutor(2) as pool:
        expected = minimize(np.linalg.norm, bounds=[(1, 2)] * 2, workers=pool, max_evals=30, rng=0)
    np.testing.assert_array_equal(result.evaluations["x_0"], expected.evaluations["x_0"])


def test_scipy_method_accepts_workers_none():
    options = {"workers": None, "max_evals": 20}
    result = scipy.optimize.minimize(camel, [0, 0], method=dyntunnel.scipy_method, options=options)
    assert result.nfev == 20


@pytest.mark.parametrize("failure_rate", [0.1, 0.4])
def test_random_failures_are_retried_before_grid_minimum_is_certain(failure_rate):
    for seed in range(40):
        rng = np.random.default_rng(seed)

        def fun(x, rng=rng):
            return np.nan if rng.random() < failure_rate else np.sum((x - [1, 4]) ** 2) + 0.5

        result = minimize(fun, bounds=[Integer(0, 5)] * 2, max_evals=200, rng=seed)
        assert (result.status, result.fun) == (Status.USED_UP, 0.5)


def test_grid_with_unconfirmed_failure_is_not_certain():
    result = minimize(lambda x: np.nan if x[0] == 2 else x[0], bounds=[Integer(0, 3)], max_evals=6)
    assert result.status == Status.MAX_EVALS


def test_fit_of_randomly_failing_model_has_standard_errors():
    t = np.linspace(0, 5, 30)
    y = 2 * np.exp(-t) + np.random.default_rng(0).normal(0, 0.01, len(t))
    expected = dyntunnel.least_squares(lambda p: p[0] * np.exp(-p[1] * t) - y, [1, 2], rng=0)
    for seed in range(6):
        rng = np.random.default_rng(seed)

        def fun(p, rng=rng):
            return 1 // 0 if rng.random() < 0.2 else p[0] * np.exp(-p[1] * t) - y

        result = dyntunnel.least_squares(fun, [1, 2], catch=ArithmeticError, effort="quick", rng=0)
        assert result.x == pytest.approx(expected.x, rel=1e-4)
        assert result.stderr == pytest.approx(expected.stderr, rel=0.05)
