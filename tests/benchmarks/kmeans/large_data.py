"""Large and high-dimensional data: fits, threads, memory, `predict`, `transform` and `sweep`."""

import tracemalloc
from timeit import repeat

import numpy as np
from sklearn.cluster import KMeans
from sklearn.datasets import load_sample_image
from threadpoolctl import threadpool_limits

from dyntunnel_kmeans import TunnelingKMeans, sweep

from ..tables import print_table, time_call
from .datasets import make_mixture
from .solvers import THREAD_COUNTS, format_case, measure_at_fastest_thread_count, warm_up_solvers

SOLVERS = ["quick", "normal", "KMeans(n_init=10)", "MiniBatchKMeans", "faiss, sampling"]


def generate_cases(row_factor=1):
    pixels = load_sample_image("china.jpg").reshape(-1, 3).astype(float)
    yield "photograph", np.tile(pixels, (row_factor, 1)), 64
    yield "mixture", make_mixture(1_000_000 * row_factor, 8, 80, 2.0), 50
    yield "mixture, float32", make_mixture(60_000 * row_factor, 384, 150, 0.4, np.float32), 100


def report_fits(_options):
    def build_row(name, X, k):
        results = {solver: measure_at_fastest_thread_count(solver, X, k, [0]) for solver in SOLVERS}
        baseline = results["KMeans(n_init=10)"].loss
        yield format_case(name, X, k)
        for inertia, seconds in results.values():
            yield f"{inertia / baseline - 1:+.2%}, {seconds:.2f} s"

    warm_up_solvers(SOLVERS)
    print_table(["Data", *SOLVERS], (build_row(*case) for case in generate_cases()))


def report_threads_and_memory(_options):
    def time_fit(X, k, n_jobs=None):
        return time_call(TunnelingKMeans(k, effort="quick", n_jobs=n_jobs, random_state=0).fit, X)

    def build_thread_row(name, X, k):
        (serial, serial_seconds), (parallel, parallel_seconds) = (time_fit(X, k, n) for n in (1, 2))
        is_identical = np.array_equal(serial.cluster_centers_, parallel.cluster_centers_)
        return [format_case(name, X, k), f"{serial_seconds / parallel_seconds:.2f}", is_identical]

    def build_memory_row(name, X, k):
        tracemalloc.start()
        _, seconds = time_fit(X, k)
        peak_bytes = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        sizes = f"{X.nbytes / 1e6:.0f} MB", f"{peak_bytes / 1e6:.0f} MB"
        return [format_case(name, X, k), f"{seconds:.1f} s", *sizes]

    warm_up_solvers(["quick"])
    header = ["Data", "Speedup on two threads", "Bitwise identical"]
    print_table(header, (build_thread_row(*case) for case in generate_cases()))
    header = ["Ten times the rows", "Time", "Data size", "Peak additional memory"]
    print_table(header, (build_memory_row(*case) for case in generate_cases(10)))


def time_method(model, method, X, repeat_count):
    """Return the shortest time of `method` on `X`, over repetitions and thread counts."""
    durations = []
    for thread_count in THREAD_COUNTS:
        if isinstance(model, TunnelingKMeans):
            model.set_params(n_jobs=thread_count)
        with threadpool_limits(thread_count):
            durations += repeat(lambda: getattr(model, method)(X), number=1, repeat=repeat_count)
    return min(durations)


def report_inference(_options):
    def build_row(column_count, k, dtype, max_row_count):
        X = make_mixture(max_row_count, column_count, k, 2.0, dtype)
        models = [
            estimator_class(k, random_state=0).fit(X[: 5 * k])
            for estimator_class in (KMeans, TunnelingKMeans)
        ]
        yield f"{column_count} columns of {dtype.__name__}, k={k}"
        for method in methods:
            for row_count in (1, 1000, max_row_count):
                repeat_count = 3 if row_count == max_row_count else 50
                peer_seconds, own_seconds = (
                    time_method(model, method, X[:row_count], repeat_count) for model in models
                )
                yield f"{peer_seconds / own_seconds:.1f}"

    methods = "predict", "transform"
    cases = [(2, 8, np.float64, 10**6), (8, 50, np.float64, 10**6), (16, 50, np.float32, 10**6)]
    cases += [(50, 10, np.float64, 10**6), (384, 100, np.float32, 10**5)]
    header = [f"`{method}` {rows}" for method in methods for rows in ("1", "1,000", "all")]
    print_table(["Speedup over scikit-learn", *header], (build_row(*case) for case in cases))


def report_sweep(_options):
    def build_row(row_count, effort):
        X, cluster_counts = make_mixture(row_count, 5, 12, 3.0), range(2, 21)
        options = {"effort": effort, "random_state": 0}
        result, sweep_seconds = time_call(sweep, X, cluster_counts, **options)
        separate_inertias, separate_seconds = time_call(
            lambda: [TunnelingKMeans(k, **options).fit(X).inertia_ for k in cluster_counts]
        )
        speedup = separate_seconds / sweep_seconds
        excess = np.mean(np.divide(result.inertias, separate_inertias)) - 1
        return [f"{row_count:,} x 5, {effort}", f"{speedup:.1f}", f"{excess:+.3%}"]

    warm_up_solvers(["quick"])
    header = ["Sweep over k = 2..20", "Speedup over separate fits", "Mean relative inertia"]
    rows = (build_row(n, effort) for n in (1000, 100_000) for effort in ("quick", "normal"))
    print_table(header, rows)
