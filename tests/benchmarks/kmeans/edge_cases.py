"""Univariate data, tiny data, scaling with problem size, and time limits."""

import numpy as np
from sklearn.datasets import load_sample_image

from dyntunnel_kmeans import TunnelingKMeans

from ..tables import print_table, time_call
from .datasets import extract_patches, make_mixture
from .solvers import measure_at_fastest_thread_count, measure_solver, warm_up_solvers


def report_univariate_data(_options):
    def build_row(name, values, k):
        seeds = range(max(1, 100_000 // len(values)))
        own, peer = (
            measure_at_fastest_thread_count(solver, values[:, None], k, seeds) for solver in solvers
        )
        timings = f"{own.seconds:.2g} s", f"{peer.seconds / own.seconds:.1f}"
        return [f"{len(values):,} {name}, k={k}", *timings, f"{own.loss / peer.loss - 1:+.0e}"]

    solvers = ["normal", "ckwrap"]
    warm_up_solvers(solvers)
    log_normal = np.random.default_rng(0).lognormal(size=1_000_000)
    gray_pixels = load_sample_image("china.jpg").mean(axis=2).ravel()
    cases = [("log-normal", log_normal[:count], k) for count in (1000, 10_000) for k in (5, 64)]
    cases += [("log-normal", log_normal, k) for k in (2, 5, 64)]
    cases += [("gray pixels", gray_pixels, 64)]
    header = ["Univariate data", "Time", "Speedup over ckwrap", "Inertia relative to ckwrap"]
    print_table(header, (build_row(*case) for case in cases))


def report_tiny_data(_options):
    def build_row(k):
        results = (measure_at_fastest_thread_count(solver, X, k, range(200)) for solver in solvers)
        return [f"k={k}", *(f"{1000 * result.seconds:.2f} ms" for result in results)]

    X, solvers = make_mixture(30, 4, 3, 2.0), ["draft", "quick", "normal", "KMeans"]
    warm_up_solvers(solvers)
    print_table(["30 x 4", *solvers], map(build_row, (3, 8)))


def report_scaling(_options):
    def build_row(title, cases):
        results = (measure_solver("quick", X, k, [0], 1) for X, k in cases)
        return [title, ", ".join(f"{result.seconds:.2f}" for result in results)]

    warm_up_solvers(["quick"])
    pixels, X = load_sample_image("china.jpg").reshape(-1, 3), extract_patches(260_000, (8, 8))
    row_counts, cluster_counts = [2**n * 4000 for n in range(7)], [2**n for n in range(3, 12)]
    series = {
        "250,000 and 250,001 pixels, k=256": [(pixels[:n], 256) for n in (250_000, 250_001)],
        "4,000 to 256,000 patches of 64 columns, k=64": [(X[:n], 64) for n in row_counts],
        "30,000 patches, 2 to 64 columns, k=64": [(X[:30_000, : 2**n], 64) for n in range(1, 7)],
        "30,000 patches of 64 columns, k=8 to 2,048": [(X[:30_000], k) for k in cluster_counts],
    }
    rows = (build_row(title, cases) for title, cases in series.items())
    print_table(["`quick`, as one size doubles", "Seconds"], rows)


def report_time_limits(_options):
    def build_row(row_count, column_count, k):
        X = make_mixture(row_count, column_count, 30, 1.0)
        model, fit_seconds = time_call(TunnelingKMeans(k, max_time=1, random_state=0).fit, X)
        timings = f"{fit_seconds:.2f} s", f"{time_call(model.score, X)[1]:.2f} s"
        return [f"{row_count:,} x {column_count:,}, k={k:,}", *timings, k - len(set(model.labels_))]

    warm_up_solvers(["normal"])
    cases = (20_000, 784, 256), (20_000, 20, 5000), (300, 20_000, 20), (2_000_000, 8, 50)
    header = ["`max_time=1`", "Fit", "One assignment pass", "Empty clusters"]
    print_table(header, (build_row(*case) for case in cases))
