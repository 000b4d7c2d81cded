"""The share of the classics that are solved under noise, beside that of the exact runs."""

from concurrent.futures import ProcessPoolExecutor

import numpy as np

from ..tables import print_table
from .problems.classics import compute_minimum, load_classics
from .problems.known_minima import make_classic_case
from .runner import benchmark_environment

SEEDS = range(3)
#: Standard deviations, as fractions of the range of the values at `RANGE_SAMPLE_COUNT` points.
NOISE_LEVELS = (1e-10, 1e-6, 1e-3)
RANGE_SAMPLE_COUNT = 200
#: A run is solved within this many standard deviations, or within the exact suite's tolerance.
TOLERANCE_DEVIATIONS = 3


def run_instance(instance):
    """Return a row per noise level: solved with and without noise, and the ratio of evaluations."""
    import dyntunnel

    name, seed = instance
    with benchmark_environment():
        case, rng = make_classic_case(None, name, seed), np.random.default_rng([seed, 1])
        values = np.array([case.function(case.draw_start(rng)) for _ in range(RANGE_SAMPLE_COUNT)])
        minimum = compute_minimum(name, None)
        value_range = values[np.isfinite(values)].max() - minimum

        def solve(deviation):
            def evaluate(x):
                return case.function(x) + deviation * rng.normal()

            limits = {"effort": "normal", "max_evals": case.budget}
            result = dyntunnel.minimize(evaluate, bounds=case.bounds, rng=seed, **limits)
            return case.function(result.x), result.nfev

        (exact_value, exact_nfev), rows = solve(0), []
        for deviation in np.multiply(NOISE_LEVELS, value_range):
            target = max(case.target, minimum + TOLERANCE_DEVIATIONS * deviation)
            value, nfev = solve(deviation)
            rows.append([value <= target, exact_value <= target, nfev / exact_nfev])
    return rows


def print_report(options):
    instances = [(name, seed) for name in load_classics() for seed in SEEDS]
    with ProcessPoolExecutor(options.jobs) as pool:
        results = np.array([*pool.map(run_instance, instances)])
    print(f"\nClassics under noise: {len(instances)} runs per level")
    rows = [
        [f"{level:g}", f"{noisy.mean():.1%}", f"{exact.mean():.1%}", f"{np.median(ratios):.2f}"]
        for level, (noisy, exact, ratios) in zip(
            NOISE_LEVELS, results.transpose(1, 2, 0), strict=True
        )
    ]
    print_table(["Noise / range", "Solved", "Solved without noise", "Evaluations, ratio"], rows)
