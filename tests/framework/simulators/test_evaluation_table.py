"""``result.evaluations`` and `load_evaluations`."""

import math
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest

import dyntunnel
from dyntunnel import Choice, Integer, load_evaluations
from dyntunnel.problem.evaluation.evaluation_table import ColumnSchema, EvaluationTable
from dyntunnel.problem.point import build_unconstrained_evaluation

from ...landscapes import CAMEL_BOUNDS, Spy, camel
from ..without_surrogate import Search, minimize


def assert_tables_equal(actual, expected):
    """A checkpoint stores durations to the microsecond."""
    frames = pd.DataFrame(actual), pd.DataFrame(expected)
    pd.testing.assert_frame_equal(
        *(frame.drop(columns="duration") for frame in frames), check_exact=True
    )
    np.testing.assert_allclose(actual["duration"], expected["duration"], atol=1e-6)


@pytest.mark.parametrize("options", [{}, {"x0": np.ones((2, 1))}, {"vectorized": True}])
def test_table_lists_every_call_in_order(options, tmp_path):
    points = []

    def fun(x):
        points.extend(x.reshape(2, -1).T)
        return camel(x)

    path = tmp_path / "run"
    result = minimize(fun, bounds=CAMEL_BOUNDS, max_evals=150, rng=0, checkpoint=path, **options)
    table = result.evaluations
    assert list(table) == ["x_0", "x_1", "fun", "maxcv", "duration", "status"]
    np.testing.assert_array_equal(np.column_stack([table["x_0"], table["x_1"]]), points)
    assert table["fun"] == pytest.approx([camel(x) for x in points])
    assert (table["duration"] > 0).all()
    assert_tables_equal(load_evaluations(path), table)
    assert_tables_equal(pickle.loads(pickle.dumps(result)).evaluations, table)
    assert "[150 rows]" in repr(result)


def test_table_has_the_users_names_and_values(tmp_path):
    bounds = {
        "rate": (0, 1),
        "width": Integer(1, 9),
        "kernel": Choice(["rbf", "1", "None"]),
        "gauge": Choice([0.5, 2.5]),
        "layers": Choice([(8,), (8, 8), None, {"depth": 2}]),
        "activation": Choice([math.sin, math.cos]),
    }
    points = []

    def fun(x):
        points.append(x)
        return x["rate"] + x["width"]

    result = minimize(fun, bounds=bounds, max_evals=60, rng=0, checkpoint=tmp_path / "run")
    loaded = load_evaluations(tmp_path / "run")
    for name in bounds:
        expected = [x[name] for x in points]
        assert result.evaluations[f"x_{name}"].tolist() == expected
        if name == "activation":
            expected = [function.__name__ for function in expected]
        assert loaded[f"x_{name}"].tolist() == expected
    assert pd.DataFrame(result.evaluations)["x_width"].dtype == np.int64


@pytest.mark.parametrize("workers", [1, 2])
def test_fit_table_includes_final_jacobian_calls(workers, tmp_path):
    spy = Spy(lambda p: p - [1, 2])
    with ThreadPoolExecutor(workers) as pool:
        options = {"workers": pool if workers > 1 else 1, "checkpoint": tmp_path / "run"}
        result = dyntunnel.least_squares(spy, [0, 0], max_evals=60, rng=0, **options)
    assert len(result.evaluations["fun"]) == result.nfev == len(spy)
    assert sorted(load_evaluations(tmp_path / "run")["fun"]) == sorted(result.evaluations["fun"])
    assert result.evaluations["fun"].min() == result.cost


def test_resumed_table_starts_with_the_recorded_rows(tmp_path):
    options = {"bounds": CAMEL_BOUNDS, "rng": 0, "checkpoint": tmp_path / "run"}
    first = minimize(camel, max_evals=40, **options).evaluations
    second = minimize(camel, max_evals=90, **options).evaluations
    assert_tables_equal({name: column[:40] for name, column in second.items()}, first)
    assert len(second["fun"]) == 90


def test_checkpoint_can_be_loaded_while_in_use(tmp_path):
    with Search(bounds=CAMEL_BOUNDS, rng=0, checkpoint=tmp_path / "run") as search:
        assert len(load_evaluations(tmp_path / "run")["fun"]) == 0
        search.tell([1, 1], 5.0)
        search.tell(search.ask(), np.nan)
        table = load_evaluations(tmp_path / "run")
    assert list(table["status"]) == ["ok", "failed"]
    assert list(np.isnan(table["duration"])) == [True, False]


def test_load_rejects_other_files(tmp_path):
    with pytest.raises(FileNotFoundError):
        load_evaluations(tmp_path / "missing")
    (tmp_path / "notes").write_text("notes\n")
    with pytest.raises(ValueError, match="not a dyntunnel checkpoint"):
        load_evaluations(tmp_path / "notes")


def test_full_table_keeps_the_latest_rows():
    table = EvaluationTable(2, max_bytes=100 * 48)
    for index in range(1000):
        table.append_rows(
            np.array([[index, -index]], float), [build_unconstrained_evaluation(index)]
        )
    columns = table.build_columns(ColumnSchema())
    assert 75 <= len(columns["fun"]) <= 100
    assert columns["fun"][-1] == 999
    np.testing.assert_array_equal(columns["x_1"], -columns["fun"])


def test_differing_replicate_is_accepted_once():
    with Search(bounds=CAMEL_BOUNDS) as search:
        for value in 1.0, 1.0, 1.5, 1.5:
            search.tell([1, 1], value)
        assert list(search.result().evaluations["fun"]) == [1.0, 1.5]


def test_rounded_copies_of_many_told_points_are_recognized():
    points = np.random.default_rng(0).uniform(-2, 2, (3000, 2))
    with Search(bounds=CAMEL_BOUNDS) as search:
        for x in points:
            search.tell(x, 1.0)
        for x in points[::10]:
            search.tell([float(f"{value:.15g}") for value in x], 1.0)
        assert search.result().nfev == 3000
