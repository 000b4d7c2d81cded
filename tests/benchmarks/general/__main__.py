"""Benchmark the general search against its peers: ``python -m tests.benchmarks.general``."""

import argparse
from importlib import import_module

import numpy as np

from ..tables import print_table
from . import (
    all_minima,
    default_stopping,
    entry_points,
    fit_speed,
    many_curves,
    noise,
    noisy_classics,
    parallel,
    scaling,
    standard_errors,
)
from .protocols import DYNTUNNEL, FIXED_TARGET
from .runner import load_or_run_peers, run_dyntunnel, run_dyntunnel_on_half_budget, run_suite
from .suites import PEER_LABELS, add_suite_arguments, select_suites


def report_suites(options):
    if options.plot:  # Importing this backend raises RuntimeError once minionpy is loaded.
        import_module("matplotlib.backends.backend_agg")
    solver = run_dyntunnel_on_half_budget if options.half_budget else run_dyntunnel
    fixed_target_runs = {}
    for suite in options.suites:
        runs_by_solver = {DYNTUNNEL: run_suite(solver, suite, options.jobs)}
        for peer, runs in load_or_run_peers(suite, options.jobs, options.rerun_peers).items():
            runs_by_solver[PEER_LABELS.get(peer, peer)] = runs
        results = {label: suite.group_by_problem(runs) for label, runs in runs_by_solver.items()}
        problem_names = suite.list_problems()
        print(f"\n{suite.title}: {len(problem_names)} problems, {len(suite.seeds)} seeds")
        header, *rows = suite.protocol.build_table(results)
        print_table(header, rows)
        if options.by_problem:
            columns = (map(suite.protocol.summarize_problem, runs) for runs in results.values())
            print_table(["Problem", *results], zip(problem_names, *columns, strict=True))
        if suite.protocol is FIXED_TARGET:
            fixed_target_runs[suite.title] = runs_by_solver
    if options.plot:
        plot_runtime_distributions(fixed_target_runs, options.plot)


def plot_runtime_distributions(runs_by_suite, path):
    """Plot the fraction of runs solved against evaluations, with one panel per suite."""
    from matplotlib.figure import Figure

    row_count = -(-len(runs_by_suite) // 3)
    figure = Figure(figsize=(12, 3 * row_count), layout="constrained")
    styles, lines = {DYNTUNNEL: {"color": "black", "linewidth": 2.5}}, {}
    for index, (title, runs_by_solver) in enumerate(runs_by_suite.items()):
        ax = figure.add_subplot(row_count, 3, index + 1)
        for solver, runs in runs_by_solver.items():
            line_style = "-" if len(styles) <= 10 else "--"
            style = styles.setdefault(solver, {"color": f"C{len(styles) - 1}", "ls": line_style})
            runtimes = sorted(run.solved_at for run in runs if run.solved_at)
            evaluations = [1, *runtimes, max(run.budget for run in runs)]
            fractions = np.append(np.arange(len(runtimes) + 1), len(runtimes)) / len(runs)
            (lines[solver],) = ax.step(evaluations, fractions, where="post", **style)
        ax.set(title=title, xscale="log", xlim=(10, None), ylim=(0, 1.02))
    figure.supxlabel("evaluations")
    figure.supylabel("fraction solved")
    figure.legend(lines.values(), lines, loc="outside right center")
    figure.savefig(path, dpi=80)


REPORTS = {
    "suites": report_suites,
    "default": default_stopping.print_report,
    "noise": noise.print_report,
    "noisy-classics": noisy_classics.print_report,
    "minima": all_minima.print_report,
    "errors": standard_errors.print_report,
    "fit-speed": fit_speed.print_report,
    "many-curves": many_curves.print_report,
    "scaling": scaling.print_report,
    "ways-in": entry_points.print_report,
    "workers": parallel.print_report,
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=REPORTS, default=list(REPORTS))
    add_suite_arguments(parser)
    parser.add_argument(
        "--afresh",
        dest="rerun_peers",
        nargs="+",
        default=[],
        metavar="PEER",
        help="rerun these peers, named by their keys in peer_results/",
    )
    parser.add_argument(
        "--half", dest="half_budget", action="store_true", help="halve dyntunnel's budget"
    )
    parser.add_argument("--by-problem", action="store_true", help="list each problem's result")
    parser.add_argument("--plot", help="output path for the fraction solved against evaluations")
    options = parser.parse_args()
    options.suites = select_suites(parser, options)
    for name in options.parts:
        REPORTS[name](options)


if __name__ == "__main__":
    main()
