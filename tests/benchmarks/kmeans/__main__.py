"""Benchmark K-means against its peers: ``python -m tests.benchmarks.kmeans DATA``."""

import argparse
from pathlib import Path

from . import (
    command,
    edge_cases,
    large_data,
    large_k,
    out_of_core,
    public_datasets,
    size_bounds,
    sparse_text,
    streams,
)

REPORTS = {
    "public": public_datasets.report_quick_effort,
    "hg-means": public_datasets.report_hg_means,
    "draft": large_k.report_draft_effort,
    "large-k": large_k.report_quick_effort,
    "cosine": large_k.report_cosine_metric,
    "equal-sizes": size_bounds.report_equal_sizes,
    "million-bounded": size_bounds.report_million_rows,
    "index": size_bounds.report_index,
    "text": sparse_text.print_report,
    "streams": streams.print_report,
    "univariate": edge_cases.report_univariate_data,
    "tiny": edge_cases.report_tiny_data,
    "scaling": edge_cases.report_scaling,
    "time-limits": edge_cases.report_time_limits,
    "large": large_data.report_fits,
    "resources": large_data.report_threads_and_memory,
    "inference": large_data.report_inference,
    "sweep": large_data.report_sweep,
    "dask": out_of_core.print_report,
    "command": command.print_report,
    "proven": public_datasets.report_proven_optima,
    "best-known": public_datasets.report_best_known_values,
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "data_directory",
        type=Path,
        metavar="DATA",
        help="a directory of NAME.npz files (key X) and optima.csv",
    )
    parser.add_argument("--parts", nargs="+", choices=REPORTS, default=list(REPORTS))
    parser.add_argument(
        "--most-k",
        dest="max_k",
        type=int,
        default=1024,
        help="the largest k in large-k; KMeans is very slow at 4096",
    )
    parser.add_argument(
        "--to-equal-error",
        dest="to_equal_inertia",
        action="store_true",
        help="also run HG-means with smaller populations and fewer iterations",
    )
    parser.add_argument("--plot", help="output path for the plot of excess inertia against time")
    options = parser.parse_args()
    for name in options.parts:
        REPORTS[name](options)


if __name__ == "__main__":
    main()
