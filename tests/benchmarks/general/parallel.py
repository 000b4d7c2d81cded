"""Parallel speedup, in exhausting a budget and in reaching the optimum, and worker utilization."""

import time
from concurrent.futures import ThreadPoolExecutor
from unittest.mock import patch

import numpy as np

import dyntunnel

from ..simulated import SimulatedPool
from ..tables import compute_geometric_mean, print_table, time_call
from .suites import SUITES

#: (suite key, problem name)
HARD_PROBLEMS = [
    ("bbob10", "f3"),
    ("bbob10", "f7"),
    ("bbob5", "f17"),
    ("bbob5", "f21"),
    ("clusters", "15 atoms"),
]


def make_slow_rastrigin(sleep_seconds=0.0, cpu_seconds=0.0):
    """Return a closure: it is pickled by value, so workers need not import the benchmarks."""

    def evaluate(x):
        deadline = time.process_time() + cpu_seconds
        while time.process_time() < deadline:
            pass
        time.sleep(sleep_seconds)
        return float(np.sum((x - 1) ** 2 + 10 - 10 * np.cos(2 * np.pi * x)))

    return evaluate


def build_throughput_row(description, fun, worker_count, budget):
    options = {"bounds": [(-4, 5)] * 5, "max_evals": budget, "surrogate": False, "rng": 0}
    serial_seconds, parallel_seconds = (
        time_call(dyntunnel.minimize, fun, workers=workers, **options)[1]
        for workers in (1, worker_count)
    )
    label = f"{worker_count} workers, {budget:,} evaluations of {description}"
    return [label, f"{serial_seconds / parallel_seconds:.2f}"]


def build_utilization_row(ordered):
    """Measure eight threads whose evaluations sleep for log-normal durations with sigma 1."""
    rng, fun, durations = np.random.default_rng(0), make_slow_rastrigin(), []

    def evaluate_with_delay(x):
        durations.append(time_call(time.sleep, 0.01 * rng.lognormal())[1])
        return fun(x)

    with ThreadPoolExecutor(8) as pool:
        options = {"bounds": [(-4, 5)] * 5, "max_evals": 2000, "ordered": ordered, "rng": 0}
        _, seconds = time_call(dyntunnel.minimize, evaluate_with_delay, workers=pool, **options)
    return [f"`ordered={ordered}`", f"{sum(durations) / (8 * seconds):.0%}"]


def simulate_time_to_target(suite_key, name, seed, worker_count):
    """Return the simulated time to reach the target, if each evaluation takes one unit."""
    case = SUITES[suite_key].make_case(name, seed)
    options = {"jac": case.output_kind == "gradient", "target": case.target, "rng": seed}
    x0 = case.draw_start(np.random.default_rng(seed))
    options |= {"bounds": case.bounds} if case.is_bounded else {"x0": x0}
    pool = SimulatedPool(worker_count, lambda: 1)
    with patch("dyntunnel.search.execution.worker_pool.wait", pool.wait):
        dyntunnel.minimize(case.function, workers=pool, max_evals=10 * case.budget, **options)
    return pool.now


def build_time_to_target_row(suite_key, name):
    serial_time, parallel_time = (
        compute_geometric_mean(
            [simulate_time_to_target(suite_key, name, seed, workers) for seed in range(6, 11)]
        )
        for workers in (1, 8)
    )
    label = f"8 workers, simulated time to the optimum of {SUITES[suite_key].title} {name}"
    return [label, f"{serial_time / parallel_time:.2f}"]


def print_report(_options):
    rows = [
        build_throughput_row("10 ms of CPU", make_slow_rastrigin(cpu_seconds=0.01), 2, 1000),
        build_throughput_row("20 ms of sleep", make_slow_rastrigin(sleep_seconds=0.02), 8, 1500),
        *(build_time_to_target_row(*problem) for problem in HARD_PROBLEMS),
    ]
    print_table(["Workload", "Speedup over one worker"], rows)
    header = ["Evaluations of variable duration", "Utilization of eight workers"]
    print_table(header, map(build_utilization_row, (True, False)))
