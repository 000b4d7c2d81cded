"""Benchmark default stopping on the classic functions, against default ``dual_annealing``."""

from concurrent.futures import ProcessPoolExecutor
from functools import partial

import numpy as np

from ..tables import print_table, time_call
from .peers import run_dual_annealing
from .runner import benchmark_environment, run_dyntunnel
from .suites import SUITES

SOLVERS = {
    **{
        f'`effort="{effort}"`': partial(run_dyntunnel, effort=effort)
        for effort in ("quick", "normal", "thorough")
    },
    "`dual_annealing`": run_dual_annealing,
}


def measure_run(label, instance):
    """Return whether the run reached the target, its evaluations, and its overhead in seconds."""
    name, seed = instance
    with benchmark_environment():
        case = SUITES["classics"].make_case(name, seed)
        case.stop_when_solved, case.budget = False, np.inf
        evaluate, objective_durations = case.evaluate, []

        def evaluate_with_timing(x):
            value, duration = time_call(evaluate, x)
            objective_durations.append(duration)
            return value

        case.evaluate = evaluate_with_timing
        try:
            _, seconds = time_call(SOLVERS[label], case, np.random.default_rng(seed))
        except ValueError:  # dual_annealing raises this after too many NaN values.
            seconds = sum(objective_durations)
    return bool(case.solved_at), case.evaluation_count, seconds - sum(objective_durations)


def print_report(options):
    def build_row(label):
        # The slowest effort runs a third of the instances.
        stride = 3 if "thorough" in label else 1
        instances = SUITES["classics"].list_instances()[::stride]
        with ProcessPoolExecutor(options.jobs) as pool:
            results = list(pool.map(partial(measure_run, label), instances))
        solved, evaluations, seconds = np.array(results).T
        overhead = 1e6 * seconds.sum() / evaluations.sum()
        return [label, f"{solved.mean():.1%}", f"{evaluations.mean():,.0f}", f"{overhead:.0f} µs"]

    header = ["Solver", "Solved", "Mean evaluations", "Overhead per evaluation"]
    print_table(header, map(build_row, SOLVERS))
