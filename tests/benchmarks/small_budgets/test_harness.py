"""The small-budget harness counts, scores and compares correctly, without a peer's package."""

from collections import Counter
from dataclasses import replace
from math import inf, nan

import numpy as np
import pytest

from ..general.case import RunFinished
from . import runner
from .__main__ import build_parser, main, select_experiments
from .reports import compute_paired_win_rate, compute_win_rate
from .runner import Experiment, Run, run_task
from .solvers import run_random_search, run_search
from .suites import SUITES
from .task import Objective, Range, Task, make_integer_range, make_log_range

UNIT_RANGE = {"x": Range(0, 1)}


def make_runs(*scores):
    return [Run(score, 0) for score in scores]


def test_objective_keeps_the_best_feasible_point_within_the_budget():
    task = Task(lambda x: (nan if x > 0.8 else x, [0.3 - x]), UNIT_RANGE, 3, constraint_count=1)
    objective = Objective(task, seed=0)
    for x in 0.9, 0.5, 0.1:
        objective.evaluate({"x": x})
    with pytest.raises(RunFinished):
        objective.evaluate({"x": 0.4})
    assert objective.best_point == {"x": 0.5}
    assert [objective.compute_score({"x": x}) for x in (0.9, 0.5, 0.1)] == [inf, 0.5, inf]


def test_noisy_run_scores_the_true_value_at_the_reported_point():
    def report_upper_bound(objective, _seed, _batch_size):
        assert objective.evaluate({"x": 0.25})[0] != 0.25
        return {"x": 1.0}

    assert run_task(report_upper_bound, Task(lambda x: x, UNIT_RANGE, 5, noise=1), 0).score == 1


def test_decoding_is_uniform_on_each_variables_scale():
    variables = {"a": make_log_range(1e-4, 1), "b": make_integer_range(1, 3), "c": ["u", "v"]}
    points = [Task(None, variables, 1).decode([u] * 3) for u in np.arange(0.5, 6) / 6]
    assert sum(point["a"] < 0.01 for point in points) == 3
    assert Counter(point["b"] for point in points) == {1: 2, 2: 2, 3: 2}
    assert Counter(point["c"] for point in points) == {"u": 3, "v": 3}


@pytest.mark.parametrize("solver", [run_search, run_random_search])
def test_batches_use_exactly_the_budget(solver):
    objective = Objective(Task(lambda x: (x - 0.3) ** 2, UNIT_RANGE, 11), seed=0)
    solver(objective, 0, 8)
    assert objective.evaluation_count == 11


def test_win_rate_compares_three_digits_and_counts_ties_as_half():
    assert compute_win_rate(make_runs(1.001, inf), make_runs(1.002, 2, inf)) == 3 / 6
    new, old = dict(enumerate(make_runs(1, 5, 0))), dict(enumerate(make_runs(2, 5)))
    assert compute_paired_win_rate(new, old) == 0.75


@pytest.mark.parametrize(("flags", "expected_count"), [([], 0), (["--held-out"], 22)])
def test_held_out_problems_run_only_on_request(flags, expected_count):
    parser = build_parser()
    experiments = select_experiments(parser, parser.parse_args(["run", *flags]))
    assert sum(experiment.is_held_out for experiment in experiments) == expected_count


def test_stored_peer_runs_are_extended_and_expire_when_the_problem_changes(tmp_path, monkeypatch):
    task = Task(lambda x: x, UNIT_RANGE, 5)
    monkeypatch.setitem(SUITES, "tuning", SUITES["tuning"]._replace(make_task=lambda *_: task))
    monkeypatch.setattr(runner, "PEER_RESULTS_DIRECTORY", tmp_path)
    monkeypatch.setattr(runner, "compute_fingerprint", runner.compute_fingerprint.__wrapped__)
    experiment = Experiment("tuning", "line", "serial")
    for seed_count in 1, 2:
        runner.run_missing_peers([experiment], ["random"], seed_count)
        assert len(runner.load_peer_runs(experiment, "random")) == seed_count
    task = replace(task, budget=6)
    assert runner.load_peer_runs(experiment, "random") == []


def test_saved_runs_tie_with_themselves(tmp_path, capsys):
    path = str(tmp_path / "runs.json")
    selection = ["--problems", "epidemic", "--modes", "serial", "--seeds", "1", "--half-budget"]
    main(["run", *selection, "--by-problem", "--save", path])
    assert "| random |" in capsys.readouterr().out
    main(["compare", path, path])
    assert "| Pooled | 50% (50% to 50%) |" in capsys.readouterr().out
