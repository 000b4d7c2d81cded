"""Benchmark `find_minima`, with default stopping, against multistart and ``shgo``."""

from concurrent.futures import ProcessPoolExecutor

import numpy as np
from scipy import optimize

from ..tables import compute_geometric_mean, print_table
from .problems.multimodal import LANDSCAPES
from .runner import benchmark_environment

SEEDS = range(20)
START_COUNT = 2500
#: The number of starts for a landscape with hundreds of minima.
LARGE_START_COUNT = 12_000
#: The number of random orderings of the starts over which multistart's median is taken.
PERMUTATION_COUNT = 31
#: Two points are the same minimum within this fraction of each variable's range.
DUPLICATE_TOLERANCE = 2e-3


class Landscape:
    """A test function, and the minima found by any solver and confirmed by COBYQA."""

    def __init__(self, name):
        self.function, self.bounds, inequality = LANDSCAPES[name]
        self.constraints = [{"type": "ineq", "fun": lambda x: -inequality(x)}] if inequality else []
        self.lower, self.upper = np.transpose(self.bounds)
        self.width = self.upper - self.lower
        self.known_minima = np.empty((0, len(self.bounds)))
        self.rng = np.random.default_rng(0)

    def minimize_locally(self, x0, method, options=None):
        return optimize.minimize(
            self.function,
            x0,
            method=method,
            bounds=self.bounds,
            constraints=self.constraints,
            options=options,
        )

    def identify_minimum(self, x):
        """Return the index of `x` in `known_minima`, adding it if new, or None if not a minimum."""
        distances = abs((self.known_minima - x) / self.width).max(axis=1)
        if distances.min(initial=1) < DUPLICATE_TOLERANCE:
            return int(distances.argmin())
        radius = DUPLICATE_TOLERANCE * self.width.min() / 4
        options = {"initial_tr_radius": radius, "final_tr_radius": radius / 1000}
        for _ in range(3):
            perturbed = np.clip(x + radius * self.rng.normal(size=len(x)), self.lower, self.upper)
            converged = self.minimize_locally(perturbed, "COBYQA", options).x
            if abs((converged - x) / self.width).max() > DUPLICATE_TOLERANCE / 2:
                return None
        self.known_minima = np.vstack([self.known_minima, x])
        return len(self.known_minima) - 1

    def count_distinct_minima(self, points):
        return len({self.identify_minimum(x) for x in points} - {None})

    def run_multistart(self, start_count):
        """Return the median evaluations to find 1, 2, 3, ... minima, over orderings of starts."""
        method = "SLSQP" if self.constraints else "L-BFGS-B"
        results = [
            self.minimize_locally(self.rng.uniform(self.lower, self.upper), method)
            for _ in range(start_count)
        ]
        minimum_indices = np.array([self.identify_minimum(result.x) for result in results], float)
        evaluations, curves = np.array([result.nfev for result in results]), []
        for order in (self.rng.permutation(start_count) for _ in range(PERMUTATION_COUNT)):
            distinct, first_hits = np.unique(minimum_indices[order], return_index=True)
            curves.append(np.sort(np.cumsum(evaluations[order])[first_hits[np.isfinite(distinct)]]))
        return np.median(curves, axis=0)

    def run_shgo(self, evaluations):
        """Return the higher count of minima: with defaults, or with about `evaluations` samples."""
        sample_count = 2 ** int(np.log2(min(evaluations, 4096)))
        results = (
            optimize.shgo(self.function, self.bounds, constraints=self.constraints, **options)
            for options in ({}, {"n": sample_count, "sampling_method": "sobol"})
        )
        return max(self.count_distinct_minima(result.get("xl", [])) for result in results)

    def run_dyntunnel(self, seed):
        """Return the reported minima, the evaluations to the last one, and all evaluations."""
        import dyntunnel

        evaluated_points = []

        def evaluate(x):
            evaluated_points.append(x.tobytes())
            return self.function(x)

        result = dyntunnel.find_minima(
            evaluate, bounds=self.bounds, constraints=self.constraints, rng=seed
        )
        evaluation_numbers = {key: number for number, key in enumerate(evaluated_points, 1)}
        points = [minimum.x for minimum in result.minima]
        return points, max(evaluation_numbers[x.tobytes()] for x in points), result.nfev


def measure_landscape(name):
    """Return the numeric columns of this landscape's row in the report."""
    with benchmark_environment():
        landscape, is_large = Landscape(name), name == "Shubert 2-D"
        multistart_curve = landscape.run_multistart(LARGE_START_COUNT if is_large else START_COUNT)
        runs = map(landscape.run_dyntunnel, SEEDS[:3] if is_large else SEEDS)
        reported_points, evaluations_to_last, evaluations = zip(*runs, strict=True)
        counts = np.array([*map(landscape.count_distinct_minima, reported_points)])
        spurious_count = sum(map(len, reported_points)) - counts.sum()
        multistart_evaluations = multistart_curve[np.minimum(counts, len(multistart_curve)) - 1]
        shgo_count = landscape.run_shgo(np.mean(evaluations))
    return (
        len(landscape.known_minima),
        counts.min(),
        shgo_count,
        spurious_count,
        round(np.mean(evaluations)),
        np.mean(counts == len(landscape.known_minima)),
        compute_geometric_mean(evaluations_to_last / multistart_evaluations),
        compute_geometric_mean(evaluations / multistart_evaluations),
    )


def print_report(options):
    with ProcessPoolExecutor(options.jobs) as pool:
        # The slowest landscape is the last, so it is submitted first.
        results = list(pool.map(measure_landscape, reversed(LANDSCAPES)))[::-1]
    *_, complete_fractions, last_ratios, total_ratios = np.transpose(results)
    mean_ratios = map(compute_geometric_mean, (last_ratios, total_ratios))
    rows = [[name, *result] for name, result in zip(LANDSCAPES, results, strict=True)]
    rows.append(["All", *[""] * 5, complete_fractions.mean(), *mean_ratios])
    header = ["Function", "Minima", "Fewest found", "shgo", "Spurious", "Evaluations"]
    header += ["Complete runs", "Ratio at last minimum", "Ratio at termination"]
    print_table(
        header, ([*row[:6], f"{row[6]:.0%}", f"{row[7]:.2f}", f"{row[8]:.2f}"] for row in rows)
    )
