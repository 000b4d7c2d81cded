"""Overhead and memory per evaluation, as the dimension and the length of the run grow."""

import tracemalloc
from functools import partial
from itertools import product
from time import perf_counter

import numpy as np
from scipy.optimize import dual_annealing

import dyntunnel

from ..tables import print_table, time_call

#: Rastrigin, Rosenbrock and Ackley. Each accepts x of shape (n,) or (n, batch size).
VECTORIZED_FUNCTIONS = [
    lambda x: np.sum((x - 1) ** 2 - 10 * np.cos(2 * np.pi * x), axis=0),
    lambda x: np.sum(100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2, axis=0),
    lambda x: (
        -20 * np.exp(-0.2 * np.sqrt(np.mean((x - 1) ** 2, axis=0)))
        - np.exp(np.mean(np.cos(2 * np.pi * x), axis=0))
    ),
]


def evaluate_rastrigin_with_gradient(x):
    shifted = x - 0.7
    phase = 2 * np.pi * shifted
    return np.sum(shifted**2 + 10 - 10 * np.cos(phase)), 2 * shifted + 20 * np.pi * np.sin(phase)


def build_dimension_row(dimension):
    options = {"jac": True, "bounds": [(-5, 5)] * dimension, "max_evals": 5000, "rng": 0}
    result, seconds = time_call(dyntunnel.minimize, evaluate_rastrigin_with_gradient, **options)
    tracemalloc.start()  # Tracing is slow, so memory is measured in a second run.
    dyntunnel.minimize(evaluate_rastrigin_with_gradient, **options)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return [f"{dimension:,}", f"{1e6 * seconds / result.nfev:.0f} µs", f"{peak_bytes / 1e6:.1f} MB"]


def build_long_run_row():
    """Return the time per evaluation in the first, fifth and last 100,000 of a million."""
    timestamps, evaluation_numbers = [perf_counter()], iter(range(1, 10**6 + 1))

    def evaluate(x):
        if next(evaluation_numbers) % 100_000 == 0:
            timestamps.append(perf_counter())
        return float(x @ x - 10 * np.cos(6.3 * x).sum())

    dyntunnel.minimize(evaluate, bounds=[(-50, 40)] * 5, max_evals=10**6, rng=0)
    return [f"{10 * seconds:.0f} µs" for seconds in np.diff(timestamps)[[0, 4, 9]]]


def measure_overhead(solver, dimension):
    """Return the microseconds per evaluation outside the objective, and the mean batch size."""
    objective_seconds, total_seconds, point_count, call_count = 0.0, 0.0, 0, 0
    bounds, budget = [(-4, 5)] * dimension, 4000 + 1000 * dimension
    for seed, function in product(range(3), VECTORIZED_FUNCTIONS):

        def evaluate_with_timing(x, function=function):
            nonlocal objective_seconds, point_count, call_count
            start_time = perf_counter()
            values = function(x)
            point_count += x.size // dimension
            call_count += 1
            objective_seconds += perf_counter() - start_time
            return values

        total_seconds += time_call(solver, evaluate_with_timing, bounds, budget, seed)[1]
    return 1e6 * (total_seconds - objective_seconds) / point_count, point_count / call_count


def build_overhead_row(dimension):
    def run_dyntunnel(fun, bounds, budget, seed, vectorized=False):
        dyntunnel.minimize(fun, bounds=bounds, max_evals=budget, rng=seed, vectorized=vectorized)

    def run_dual_annealing(fun, bounds, budget, seed):
        dual_annealing(fun, bounds, maxfun=budget, rng=seed)

    solvers = run_dual_annealing, run_dyntunnel, partial(run_dyntunnel, vectorized=True)
    results = [measure_overhead(solver, dimension) for solver in solvers]
    return [dimension, *(f"{overhead:.1f} µs" for overhead, _ in results), f"{results[-1][1]:.1f}"]


def print_report(_options):
    header = ["Variables", "`dual_annealing`", "dyntunnel", "Vectorized", "Mean batch size"]
    print_table(header, map(build_overhead_row, (2, 5, 10, 20, 50)))
    header = ["Variables, with a gradient", "Time per evaluation", "Peak memory"]
    print_table(header, map(build_dimension_row, (100, 1000, 10_000)))
    print_table(["First tenth of a million evaluations", "Fifth", "Last"], [build_long_run_row()])
