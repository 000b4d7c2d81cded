"""Compare dyntunnel with its peers at 10 to 20 evaluations per variable.

    python -m tests.benchmarks.small_budgets run --suites tuning --by-problem
    python -m tests.benchmarks.small_budgets run --set surrogate=False --save old.json
    python -m tests.benchmarks.small_budgets compare old.json new.json
    python -m tests.benchmarks.small_budgets sweep

The peers' runs are stored in peer_results/. The command `peers` adds the missing ones.
"""

import argparse
import shlex
from functools import partial
from pathlib import Path

from ..compare import initialize_worker, parse_variant
from ..tables import ROOT
from . import budget_sweep
from .reports import print_comparison, print_report
from .runner import (
    BATCH_SIZES,
    PEER_SEED_COUNT,
    Experiment,
    load_runs,
    run_experiment,
    run_missing_peers,
    save_runs,
)
from .solvers import OWN_SOLVERS, PEERS
from .suites import SUITES


def build_parser():
    selection, solver, detail = (argparse.ArgumentParser(add_help=False) for _ in range(3))
    selection.add_argument("--suites", nargs="+", choices=SUITES, default=list(SUITES))
    selection.add_argument("--problems", nargs="+", help="the first word of each problem's name")
    selection.add_argument("--modes", nargs="+", choices=BATCH_SIZES, default=list(BATCH_SIZES))
    selection.add_argument("--held-out", action="store_true", help="add the held-out problems")
    selection.add_argument("--seeds", type=int, default=PEER_SEED_COUNT, help="seeds per problem")
    solver.add_argument("--first-seed", type=int, default=0)
    solver.add_argument("--solver", choices=OWN_SOLVERS, default="search")
    solver.add_argument(
        "--set",
        nargs="+",
        default=[],
        metavar="NAME=VALUE",
        help="keywords of Search, or constants of dyntunnel as in tests.benchmarks.compare",
    )
    detail.add_argument("--by-problem", action="store_true", help="add a row for each problem")

    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add_command = parser.add_subparsers(dest="command", required=True).add_parser
    run = add_command("run", parents=[selection, solver, detail], help="run against the peers")
    run.add_argument("--half-budget", action="store_true", help="the peers keep their full budget")
    run.add_argument("--save", type=Path, metavar="FILE", help="write the runs as JSON")
    report = add_command("report", parents=[detail], help="report saved runs against the peers")
    report.add_argument("file", type=Path)
    compare = add_command("compare", parents=[detail], help="compare saved runs on paired seeds")
    compare.add_argument("old", type=Path)
    compare.add_argument("new", type=Path)
    sweep = add_command("sweep", parents=[selection, solver], help="vary the budget")
    sweep.add_argument("--budgets", nargs="+", type=int, default=budget_sweep.BUDGETS)
    peers = add_command("peers", parents=[selection], help="run and store the missing peer runs")
    peers.add_argument("--peers", nargs="+", choices=PEERS, default=list(PEERS))
    return parser


def select_experiments(parser, options):
    experiments = [
        Experiment(key, problem, mode)
        for key in options.suites
        for mode in SUITES[key].modes
        for problem in SUITES[key].development_names + SUITES[key].held_out_names * options.held_out
        if mode in options.modes
        and (not options.problems or problem.split()[0] in options.problems)
    ]
    if not experiments:
        parser.error("--suites, --problems and --modes select no problem")
    return experiments


def configure_solver(options):
    _, keywords, constants = parse_variant(shlex.join([".", *options.set]))
    initialize_worker(ROOT, constants)
    return partial(OWN_SOLVERS[options.solver], **keywords)


def main(arguments=None):
    parser = build_parser()
    options = parser.parse_args(arguments)
    if options.command == "report":
        print_report(load_runs(options.file), options.by_problem)
    elif options.command == "compare":
        print_comparison(load_runs(options.old), load_runs(options.new), options.by_problem)
    elif options.command == "peers":
        run_missing_peers(select_experiments(parser, options), options.peers, options.seeds)
    else:
        solver = configure_solver(options)
        seeds = range(options.first_seed, options.first_seed + options.seeds)
        if options.command == "sweep":
            options.problems = options.problems or budget_sweep.DEFAULT_PROBLEMS
            experiments = select_experiments(parser, options)
            budget_sweep.print_budget_sweep(solver, experiments, seeds, options.budgets)
            return
        run = partial(run_experiment, solver, budget_fraction=0.5 if options.half_budget else 1)
        runs = {
            experiment: {seed: run(experiment, seed) for seed in seeds}
            for experiment in select_experiments(parser, options)
        }
        if options.save:
            save_runs(options.save, runs)
        print_report(runs, options.by_problem)


if __name__ == "__main__":
    main()
