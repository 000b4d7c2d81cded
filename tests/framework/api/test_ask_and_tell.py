"""The ask-and-tell interface, `Search`."""

import gc
import threading

import numpy as np
import pytest
from autograd import grad
from hypothesis import given, settings
from hypothesis import strategies as st

from dyntunnel import Status

from ...landscapes import (
    CAMEL_BOUNDS,
    CAMEL_MINIMUM,
    DISCONNECTED_CONSTRAINT,
    camel,
    count_duplicates,
    summarize_result,
)
from ..without_surrogate import Search, minimize

DEFAULT_OPTIONS = {"bounds": CAMEL_BOUNDS, "rng": 0, "max_evals": 300}


def run_to_completion(search, fun=camel):
    while not search.done:
        x = search.ask()
        search.tell(x, fun(x))
    return search.result()


def summarize_run(result):
    """Extend `summarize_result` by the gradient count, the history and the minima."""
    steps = [(step.nfev, step.fun, step.escape) for step in result.history]
    return summarize_result(result), result.njev, steps, [item.fun for item in result.minima]


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"max_evals": 1},
        {"max_evals": None, "effort": "quick"},
        {"target": -1.03},
        {"x0": [1e-9, 2.0], "bounds": None},
        {"bounds": [(1, 1), (2, 2)]},
        {"constraints": DISCONNECTED_CONSTRAINT},
        {"constraints": {**DISCONNECTED_CONSTRAINT, "jac": lambda x: [2 * x[0], 0]}},
        {"jac": grad(camel)},
        {"jac": True, "fun": lambda x: (camel(x), grad(camel)(x))},
        {"local": "COBYQA", "max_evals": 80},
        {"callback": lambda intermediate_result: intermediate_result.nit == 3},
        {"fun": lambda x: np.nan if x[0] > 0 else camel(x)},
        {"fun": lambda x: -x[0], "x0": [0.0], "bounds": None, "max_evals": None},
    ],
)
def test_sequential_ask_and_tell_matches_minimize(options):
    options = {**DEFAULT_OPTIONS, **options}
    fun = options.pop("fun", camel)
    with Search(**options) as search:
        run_to_completion(search, fun)
    assert summarize_run(search.result()) == summarize_run(minimize(fun, **options))


@settings(max_examples=25)
@given(st.integers(0, 999), st.integers(1, 12), st.integers(1, 400), st.booleans())
def test_pending_points_can_be_told_in_any_order(seed, max_pending, max_evals, has_x0):
    rng, told = np.random.default_rng(seed), []
    with Search(
        [1, 1] if has_x0 else None, **{**DEFAULT_OPTIONS, "max_evals": max_evals}
    ) as search:
        pending = search.ask(max_pending)
        assert len(pending) == min(max_pending, max_evals)
        while not search.done:
            x = pending.pop(rng.integers(len(pending)))
            search.tell(x, camel(x))
            told.append(x)
            search.result()
            pending += search.ask(int(rng.integers(not pending, max_pending - len(pending) + 1)))
    result = search.result()
    assert count_duplicates(told) <= 2
    assert len(told) == result.nfev == max_evals
    assert (result.fun, result.status) == (min(map(camel, told)), Status.MAX_EVALS)
    assert max_evals < 300 or result.fun == pytest.approx(CAMEL_MINIMUM, abs=1e-3)


def narrow_well(x):
    return 0.01 * x @ x - 5 * np.exp(-1e4 * np.sum((x - 2) ** 2))


@pytest.mark.parametrize("prior_evaluation_count", [0, 150])
def test_unsolicited_point_is_counted_and_starts_a_descent(prior_evaluation_count):
    options = {"bounds": [(-5, 5)] * 4, "max_evals": 900, "rng": 0}
    with Search(**options) as search:
        for _ in range(prior_evaluation_count):
            search.tell(x := search.ask(), narrow_well(x))
        for _ in range(2):
            search.tell(np.full(4, 2.009), narrow_well(np.full(4, 2.009)))
        assert search.result().nfev == prior_evaluation_count + 1
        assert run_to_completion(search, narrow_well).fun < -4.8
        assert minimize(narrow_well, **options).fun > -0.1


def test_search_can_be_reopened_from_checkpoint_at_every_step(tmp_path):
    """Each `Search` asks for new points and tells earlier ones, rounded to 15 digits."""
    options = {**DEFAULT_OPTIONS, "max_evals": 90, "checkpoint": tmp_path / "run"}
    queue, asked = [], []
    while True:
        with Search(**options) as search:
            assert len(search.pending) == len(queue)
            for x in queue[::2]:
                search.tell([float(f"{item:.15g}") for item in x], camel(x))
            if search.done:
                break
            asked += (new_points := search.ask(4))
            queue = queue[1::2] + new_points
    assert count_duplicates(asked) <= 2
    assert len(asked) == search.result().nfev == 90
    assert search.result().fun == min(map(camel, asked))
    assert "changed" not in options["checkpoint"].read_text()


def test_resume_after_exception_matches_uninterrupted_run(tmp_path):
    call_indices = iter(range(300))
    options = {**DEFAULT_OPTIONS, "checkpoint": tmp_path / "run"}
    with pytest.raises(ZeroDivisionError), Search(**options) as search:
        run_to_completion(search, lambda x: camel(x) + 0 / (next(call_indices) - 77))
    with Search(**options) as search:
        assert summarize_run(run_to_completion(search)) == summarize_run(
            minimize(camel, **DEFAULT_OPTIONS)
        )
    assert summarize_run(minimize(camel, **options)) == summarize_run(search.result())


@pytest.mark.parametrize("changed_options", [{"x0": [1, 1]}, {"max_evals": 10}, {"escape": "rays"}])
def test_pending_points_survive_changed_options(tmp_path, changed_options):
    options = {**DEFAULT_OPTIONS, "max_evals": 100, "checkpoint": tmp_path / "run"}
    with Search(**options) as search:
        for _ in range(80):
            search.tell(x := search.ask(), camel(x))
        pending_points = search.ask(8)
    with Search(**options | changed_options) as search:
        assert len(search.pending) == 8
        for x in pending_points * 2:
            search.tell([float(f"{item:.15g}") for item in x], camel(x))
    with Search(**options) as search:
        assert (search.pending, search.result().nfev) == ([], 88)
        assert run_to_completion(search).nfev == 100


def test_abandoned_pending_points_are_reissued(tmp_path):
    options = {**DEFAULT_OPTIONS, "checkpoint": tmp_path / "run"}
    with Search(**options) as search:
        search.ask(5)
    with Search(**options) as search:
        assert (run_to_completion(search).nfev, search.pending) == (300, [])


@pytest.mark.parametrize(
    ("x", "value", "error", "pattern"),
    [
        ([0, 0, 0], 1, ValueError, "shape"),
        ([0, 9], 1, ValueError, r"x\[1\]=9 is not a finite number within its bounds \(-2, 2\)"),
        ([np.nan, 0], 1, ValueError, r"x\[0\]=nan"),
        ("here", 1, TypeError, "x must be real"),
        ("pending", None, TypeError, "^value must be real"),
        ("pending", "1.5", TypeError, "^value must be real"),
        ("pending", [1, 2], ValueError, "one number"),
    ],
)
def test_invalid_tell_raises_and_preserves_state(x, value, error, pattern):
    with Search(**DEFAULT_OPTIONS) as search:
        search.tell(told := search.ask(), camel(told))
        pending = search.ask()
        with pytest.raises(error, match=pattern):
            search.tell(pending if x == "pending" else x, value)
        search.tell(pending, camel(pending))
        assert summarize_result(run_to_completion(search)) == summarize_result(
            minimize(camel, **DEFAULT_OPTIONS)
        )


def test_calls_in_invalid_state_raise():
    with Search(**{**DEFAULT_OPTIONS, "max_evals": 2}) as search:
        with pytest.raises(RuntimeError, match="before the first tell"):
            search.result()
        points = search.ask(5)
        with pytest.raises(RuntimeError, match="waits for the 2 pending"):
            search.ask()
        for x in points:
            search.tell(x, camel(x))
        with pytest.raises(RuntimeError, match="is done"):
            search.ask()
    with pytest.raises(RuntimeError, match="closed"):
        search.tell([0, 1], 0)
    with pytest.raises(TypeError, match="'workers'"):
        Search(**DEFAULT_OPTIONS, workers=2)


def test_garbage_collected_search_releases_threads_and_checkpoint_lock(tmp_path):
    thread_count = threading.active_count()
    options = {**DEFAULT_OPTIONS, "checkpoint": tmp_path / "run"}
    search = Search(**options)
    search.ask(20)
    assert threading.active_count() > thread_count + 1
    del search
    gc.collect()
    assert threading.active_count() == thread_count
    with Search(**options) as search:
        assert len(search.pending) == 20
