"""Check that the result improves with the budget, and is never behind random search."""

from dataclasses import replace

from ..tables import print_table
from .reports import compute_median_score, compute_win_rate, format_own_time
from .runner import BATCH_SIZES, run_task
from .solvers import run_random_search

BUDGETS = [20, 50, 100, 200, 500, 1000, 2000, 5000]
#: Problems whose objectives take well under a millisecond.
DEFAULT_PROBLEMS = ["epidemic", "cantilever", "f15", "Shekel05"]


def generate_rows(solver, experiment, seeds, budgets):
    for budget in budgets:
        tasks = {seed: replace(experiment.make_task(seed), budget=budget) for seed in seeds}
        own_runs, random_runs = (
            [
                run_task(run, task, seed, BATCH_SIZES[experiment.mode])
                for seed, task in tasks.items()
            ]
            for run in (solver, run_random_search)
        )
        yield [
            budget,
            f"{compute_median_score(own_runs):g}",
            f"{max(run.score for run in own_runs):.3g}",
            f"{compute_median_score(random_runs):g}",
            f"{compute_win_rate(own_runs, random_runs):.0%}",
            format_own_time([own_runs]),
        ]


def print_budget_sweep(solver, experiments, seeds, budgets):
    header = ["Budget", "Median", "Worst", "Random search's median", "Win rate", "Own ms"]
    for experiment in experiments:
        print(f"\n## {', '.join(experiment)}")
        print_table(header, generate_rows(solver, experiment, seeds, budgets))
