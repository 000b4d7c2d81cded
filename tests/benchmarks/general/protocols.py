"""The three scoring protocols: fixed target, fixed budget and default stopping.

A solver's runs are grouped as one list per problem, in seed order.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy import stats

from ..tables import compute_geometric_mean

DYNTUNNEL = "dyntunnel"


class Protocol(NamedTuple):
    #: If False, each solver is called once and terminates by its own criteria.
    has_budget: bool
    #: Maps {solver: runs} to a header and one row per solver, best first.
    build_table: Callable
    #: Maps one problem's runs to a table cell.
    summarize_problem: Callable
    #: Each maps (new run, old run) of one instance to a number that is positive if new is worse.
    paired_metrics: dict[str, Callable]


def compute_confidence_interval(differences):
    """Return the mean and the half-width of its 95% interval, for shape (problems, seeds).

    The sampling unit is the problem, not the run, so a gain on one function is not significant.
    """
    means = np.mean(differences, axis=1)
    return means.mean(), stats.t.ppf(0.975, len(means) - 1) * stats.sem(means)


def map_runs(metric, *grouped_runs):
    """Apply `metric` to corresponding runs, and return an array of shape (problems, seeds)."""
    return np.array(
        [list(map(metric, *runs, strict=True)) for runs in zip(*grouped_runs, strict=True)]
    )


def is_solved(run):
    return run.solved_at is not None


def get_evaluations(run):
    return run.evaluations


def compute_runtime(run):
    """Return the evaluations to the target; an unsolved run counts as twice its budget (PAR2)."""
    return run.solved_at or 2 * run.budget


def compute_cost(run):
    return compute_runtime(run) / run.budget


def round_to_four_digits(value):
    return float(f"{value:.4g}")


def compute_median_value(runs):
    return round_to_four_digits(np.median([run.best_value for run in runs]))


def _build_cost_table(results):
    costs = {solver: map_runs(compute_cost, runs) for solver, runs in results.items()}
    yield ["Solver", "Solved", "Cost", "Cost ratio", "Cost difference", "Runtime"]
    for solver in sorted(costs, key=lambda solver: costs[solver].mean()):
        yield [
            solver,
            f"{map_runs(is_solved, results[solver]).mean():.0%}",
            f"{costs[solver].mean():.3f}",
            f"{costs[solver].mean() / costs[DYNTUNNEL].mean():.2f}",
            "{:+.2f} ± {:.2f}".format(
                *compute_confidence_interval(costs[solver] - costs[DYNTUNNEL])
            ),
            f"{compute_geometric_mean(map_runs(compute_runtime, results[solver])):,.0f}",
        ]


def _build_rank_table(results):
    medians = {
        solver: np.array([*map(compute_median_value, runs)]) for solver, runs in results.items()
    }
    ranks = stats.rankdata(list(medians.values()), axis=0).mean(axis=1)
    yield ["Solver", "Mean rank", "dyntunnel wins", "Ties", "dyntunnel losses"]
    for rank, solver in sorted(zip(ranks, medians, strict=True)):
        own, peer = medians[DYNTUNNEL], medians[solver]
        yield [solver, f"{rank:.2f}", sum(own < peer), sum(own == peer), sum(own > peer)]


def _build_success_table(results):
    solved = {solver: map_runs(is_solved, runs) for solver, runs in results.items()}
    yield ["Solver", "Solved", "Evaluations"]
    for solver in sorted(solved, key=lambda solver: -solved[solver].sum()):
        evaluations = compute_geometric_mean(map_runs(get_evaluations, results[solver]))
        yield [solver, f"{solved[solver].sum()} of {solved[solver].size}", f"{evaluations:,.0f}"]


def _summarize_successes(metric, runs):
    return (
        f"{sum(map(is_solved, runs))} solved, {compute_geometric_mean([*map(metric, runs)]):,.0f}"
    )


def _compare_best_values(new_run, old_run):
    """Return 1 if `new_run` ends higher to four digits, -1 if lower, and 0 for a tie."""
    new, old = round_to_four_digits(new_run.best_value), round_to_four_digits(old_run.best_value)
    return (new > old) - (new < old)


def _compute_difference(metric, new_run, old_run):
    return metric(new_run) - metric(old_run)


def _compute_log_ratio(metric, new_run, old_run):
    return np.log(metric(new_run) / metric(old_run))


def _is_unsolved(run):
    return not is_solved(run)


FIXED_TARGET = Protocol(
    has_budget=True,
    build_table=_build_cost_table,
    summarize_problem=partial(_summarize_successes, compute_runtime),
    paired_metrics={
        "cost": partial(_compute_difference, compute_cost),
        "log ratio of runtimes": partial(_compute_log_ratio, compute_runtime),
    },
)
FIXED_BUDGET = Protocol(
    has_budget=True,
    build_table=_build_rank_table,
    summarize_problem=compute_median_value,
    paired_metrics={"loss rate minus win rate": _compare_best_values},
)
DEFAULT_STOPPING = Protocol(
    has_budget=False,
    build_table=_build_success_table,
    summarize_problem=partial(_summarize_successes, get_evaluations),
    paired_metrics={
        "failure rate": partial(_compute_difference, _is_unsolved),
        "log ratio of evaluations": partial(_compute_log_ratio, get_evaluations),
    },
)
