"""Vector quantization: hundreds to thousands of clusters, in data with no natural clusters."""

from ..tables import print_table
from .datasets import extract_patches, load_embeddings
from .solvers import (
    THREAD_COUNTS,
    compute_cosine_dissimilarity,
    compute_inertia,
    format_case,
    measure_solver,
    warm_up_solvers,
)


def generate_cases():
    """Yield (name, X, numbers of clusters)."""
    yield "patches", extract_patches(65_000, (2, 4)), [256]
    yield "patches", extract_patches(100_000, (8, 8)), [256, 1024, 4096]
    yield "color patches", extract_patches(30_000, (16, 16), color=True), [256, 1024]
    yield "sentences", load_embeddings(20_000), [256, 1024, 4096]


def print_comparison(title, solvers, cases, compute_loss=compute_inertia):
    """Print each solver's loss relative to that of the last solver, and its times."""

    def build_row(name, X, k):
        results_by_solver = [
            [measure_solver(solver, X, k, [0], count, compute_loss) for count in THREAD_COUNTS]
            for solver in solvers
        ]
        baseline = results_by_solver[-1][0].loss
        yield format_case(name, X, k)
        for results in results_by_solver:
            timings = " / ".join(f"{result.seconds:.3g}" for result in results)
            yield f"{results[0].loss / baseline - 1:+.1%}, {timings} s"

    warm_up_solvers(solvers)
    rows = (build_row(name, X, k) for name, X, cluster_counts in cases for k in cluster_counts)
    print_table([f"{title}; time on one / two threads", *solvers], rows)


def report_draft_effort(_options):
    solvers = ["draft", "SuperKMeans", "faiss"]
    print_comparison("Inertia relative to faiss", solvers, generate_cases())


def report_quick_effort(options):
    cases = (
        (name, X, [k for k in cluster_counts if k <= options.max_k])
        for name, X, cluster_counts in generate_cases()
    )
    print_comparison("Inertia relative to KMeans", ["quick", "KMeans"], cases)


def report_cosine_metric(_options):
    cases = [
        ("patches", extract_patches(100_000, (8, 8)) - 0.5, [256]),
        ("sentences", load_embeddings(20_000), [20, 256, 1024]),
    ]
    solvers = ["draft, cosine", "quick, cosine", "faiss, spherical"]
    print_comparison("1 - cos relative to faiss", solvers, cases, compute_cosine_dissimilarity)
