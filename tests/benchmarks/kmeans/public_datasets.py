"""Speed and inertia on public data sets, against the peers and the best known values.

A case is (data set name, k). `results` maps each case to {solver: Measurement}.
"""

import csv

import numpy as np

from ..tables import compute_geometric_mean, print_table
from .datasets import load_dataset
from .solvers import (
    measure_at_fastest_thread_count,
    measure_hg_means,
    measure_solver,
    warm_up_solvers,
)

SMALL_CASES = [
    ("iris", 10),
    ("gr202", 30),
    ("glass", 40),
    ("liver", 25),
    ("ionosphere", 30),
    ("gr666", 20),
    ("u1060", 50),
    ("image", 20),
    ("pcb3038", 50),
    ("s2", 15),
    ("page", 20),
    ("a3", 50),
    ("d15112", 10),
]
#: HG-means takes more than a minute on these.
LARGE_CASES = [
    ("spam", 25),
    ("gas_partial", 25),
    ("eeg", 25),
    ("shuttle", 10),
    ("pla85900", 20),
    ("birch1", 100),
    ("skin", 15),
]
PEERS = ["KMeans", "KMeans(n_init=10)", "bkmeans"]
ELKAN = "KMeans(n_init=10), elkan"
FAST_SOLVERS = ["quick", "normal", "KMeans", "KMeans(n_init=10)", ELKAN, "bkmeans"]
EFFORTS = ["quick", "normal", "thorough"]
#: (population size, iterations). Its authors use the last, and (5, 500) for speed.
HG_MEANS_SETTINGS = [
    (2, 1),
    (2, 5),
    *((5, iterations) for iterations in (10, 25, 60, 125, 250, 500)),
    *((10, iterations) for iterations in (1000, 2000, 5000)),
]
#: Inertias within this relative tolerance count as equal.
INERTIA_TOLERANCE = 1e-6
#: Results are also reported separately for data sets below and above this number of rows.
ROW_COUNT_THRESHOLD = 5000
SEEDS = range(5)


def read_optima(directory):
    with (directory / "optima.csv").open() as file:
        return {(row["dataset"], int(row["k"])): row for row in csv.DictReader(file)}


def compute_excess(optima, case, measurement):
    """Return the relative excess of the inertia over the best known value."""
    return measurement.loss / float(optima[case]["lowest_reached"]) - 1


def summarize_solver(optima, results, solver):
    """Return the mean excess inertia and the geometric mean of the seconds."""
    measurements = {case: by_solver[solver] for case, by_solver in results.items()}
    excesses = [compute_excess(optima, *item) for item in measurements.items()]
    durations = [measurement.seconds for measurement in measurements.values()]
    return np.mean(excesses), compute_geometric_mean(durations)


def print_cases(optima, results, solvers):
    def build_row(case):
        yield "{}, {}".format(*case)
        for solver in solvers:
            measurement = results[case][solver]
            yield f"{compute_excess(optima, case, measurement):.3%}, {measurement.seconds:.2g} s"

    print_table(["Data, k", *solvers], map(build_row, results))


def format_speedups(speedups):
    return f"{compute_geometric_mean(speedups):.1f}", f"{min(speedups):.1f} to {max(speedups):.1f}"


def report_quick_effort(options):
    """Compare ``effort="quick"`` with scikit-learn and breathing k-means."""
    warm_up_solvers(FAST_SOLVERS)
    optima = read_optima(options.data_directory)
    results, small_results, large_results = {}, {}, {}
    for name, k in SMALL_CASES + LARGE_CASES:
        X = load_dataset(options.data_directory, name)
        by_solver = {
            solver: measure_at_fastest_thread_count(solver, X, k, SEEDS) for solver in FAST_SOLVERS
        }
        algorithms = by_solver["KMeans(n_init=10)"], by_solver.pop(ELKAN)
        by_solver["KMeans(n_init=10)"] = min(algorithms, key=lambda result: result.seconds)
        size_group = small_results if len(X) < ROW_COUNT_THRESHOLD else large_results
        results[name, k] = size_group[name, k] = by_solver
    solvers = [solver for solver in FAST_SOLVERS if solver != ELKAN]
    print_cases(optima, results, solvers)

    def build_row(peer, title, group):
        speedups = [result[peer].seconds / result["quick"].seconds for result in group.values()]
        excesses = (f"{summarize_solver(optima, group, name)[0]:.2%}" for name in ("quick", peer))
        return [peer, f"{title} ({len(group)})", *format_speedups(speedups), *excesses]

    small_title = f"under {ROW_COUNT_THRESHOLD:,} rows"
    groups = {"all": results, small_title: small_results, "larger": large_results}
    header = ["Peer", "Cases", "Speedup of `quick`", "Range", "Excess of `quick`", "Excess of peer"]
    print_table(header, (build_row(peer, *group) for peer in PEERS for group in groups.items()))
    if options.plot:
        summaries = {solver: summarize_solver(optima, results, solver) for solver in solvers}
        plot_excess_against_time(summaries, options.plot)


def compute_time_to_inertia(measurements, target):
    """Return the shortest time among the `measurements` whose inertia reaches `target`."""
    threshold = target * (1 + INERTIA_TOLERANCE)
    return min(seconds for inertia, seconds in measurements if inertia <= threshold)


def report_hg_means(options):
    """Compare complete runs, and the time to the higher final inertia of `normal` and HG-means."""
    warm_up_solvers(EFFORTS)
    optima, solvers = read_optima(options.data_directory), [*EFFORTS, "HG-means"]
    results, complete_run_speedups, equal_inertia_speedups = {}, [], []
    settings = HG_MEANS_SETTINGS if options.to_equal_inertia else HG_MEANS_SETTINGS[-1:]
    for name, k in SMALL_CASES:
        X = load_dataset(options.data_directory, name)
        own = {effort: measure_at_fastest_thread_count(effort, X, k, SEEDS) for effort in EFFORTS}
        peer = [measure_hg_means(X, k, SEEDS[:3], *setting) for setting in settings]
        results[name, k] = {**own, "HG-means": peer[-1]}
        complete_run_speedups.append(peer[-1].seconds / own["normal"].seconds)
        target = max(own["normal"].loss, peer[-1].loss)
        equal_inertia_speedups.append(
            compute_time_to_inertia(peer, target) / compute_time_to_inertia(own.values(), target)
        )
    print_cases(optima, results, solvers)

    def build_row(solver):
        excess, seconds = summarize_solver(optima, results, solver)
        return [solver, f"{excess:.3%}", f"{seconds:.2g}"]

    print_table(["Solver", "Excess", "Seconds"], map(build_row, solvers))
    rows = [["complete run, with `normal`", *format_speedups(complete_run_speedups)]]
    if options.to_equal_inertia:
        rows.append(["to equal inertia", *format_speedups(equal_inertia_speedups)])
    print_table(["Comparison with HG-means", "Speedup", "Range"], rows)


def plot_excess_against_time(summaries, path):
    from matplotlib.figure import Figure

    figure = Figure(figsize=(7, 4.5), layout="constrained")
    ax = figure.subplots()
    for solver, (excess, seconds) in summaries.items():
        is_dyntunnel = solver in EFFORTS
        ax.scatter(seconds, 100 * excess, 60, "tab:red" if is_dyntunnel else "tab:blue")
        label = f"dyntunnel, {solver}" if is_dyntunnel else solver
        ax.annotate(label, (seconds, 100 * excess), (0, 8), textcoords="offset points", ha="center")
    ax.set_yscale("symlog", linthresh=0.01)
    ax.set(xscale="log", xlabel="seconds per fit (geometric mean)", xmargin=0.12, ymargin=0.12)
    ax.set(ylabel="inertia above the best known (mean, %)")
    ax.yaxis.set_major_formatter("{x:g}")
    ax.autoscale()
    figure.savefig(path, dpi=100)


def report_proven_optima(options):
    """Run ``effort="thorough"`` on each case with a proven optimum, with five seeds."""
    fit_count, failures, total_seconds = 0, [], 0.0
    for (name, k), optimum in read_optima(options.data_directory).items():
        if optimum["status"] != "proven":
            continue
        X = load_dataset(options.data_directory, name)
        for seed in SEEDS:
            inertia, seconds = measure_solver("thorough", X, k, [seed], 1)
            fit_count += 1
            total_seconds += seconds
            if inertia > float(optimum["published"]) + float(optimum["last_digit"]):
                failures.append((name, k, seed))
    summary = f"{fit_count - len(failures)} of {fit_count} fits in {total_seconds:.0f} s"
    print(f"\nProven optima: {summary}; failures: {failures}")


def report_best_known_values(options):
    """Run ``effort="thorough"`` on each case without a proven optimum, with one seed."""

    def build_row(name, k):
        result = measure_solver("thorough", load_dataset(options.data_directory, name), k, [0], 2)
        excess = compute_excess(optima, (name, k), result)
        return [name, k, f"{excess:+.4%}", f"{result.seconds:.1f}"]

    optima = read_optima(options.data_directory)
    rows = (build_row(*case) for case, optimum in optima.items() if optimum["status"] != "proven")
    print_table(["Data", "k", "Excess", "Seconds"], rows)
