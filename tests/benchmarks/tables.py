"""Utilities shared by all benchmarks: the cache directory, Markdown tables, timing and means."""

from pathlib import Path
from time import perf_counter

import numpy as np

ROOT = Path(__file__).parents[2]
CACHE_DIRECTORY = ROOT / ".benchmark_cache"


def print_table(header, rows):
    """Print a Markdown table, flushing each row as soon as `rows` yields it."""
    print("\n| " + " | ".join(header) + " |\n|" + "---|" * len(header), flush=True)
    for row in rows:
        print("| " + " | ".join(map(str, row)) + " |", flush=True)


def time_call(function, *args, **kwargs):
    """Return the result of the call and its wall-clock duration in seconds."""
    start_time = perf_counter()
    result = function(*args, **kwargs)
    return result, perf_counter() - start_time


def compute_geometric_mean(values):
    return float(np.exp(np.mean(np.log(values))))
