"""Compare the noise-free error of dyntunnel's solution with that of the CMA-ES mean."""

from concurrent.futures import ProcessPoolExecutor
from functools import partial

import numpy as np
from scipy.optimize import rosen

from ..tables import print_table
from .runner import benchmark_environment

SEEDS = range(20)
#: CMA-ES averages noise over its population, so these multiples of its default size are tried.
POPULATION_FACTORS = (1, 4, 16)


def evaluate_rotated_ellipsoid(z):
    rotation = np.linalg.qr(np.random.default_rng(0).normal(size=(len(z), len(z)))).Q
    return np.logspace(0, 3, len(z)) @ (rotation @ z) ** 2


#: name: (function with minimum 0 at the origin, dimension, noise standard deviation, budget).
#: A problem's position in this table is part of its seed.
PROBLEMS = {
    "sphere 5-D": (lambda z: z @ z, 5, 1, 3000),
    "sphere 20-D": (lambda z: z @ z, 20, 1, 10_000),
    "rotated ellipsoid": (evaluate_rotated_ellipsoid, 10, 1, 6000),
    "Rosenbrock 2-D": (lambda z: rosen(z + 1), 2, 1, 3000),
    "Rosenbrock 5-D": (lambda z: rosen(z + 1), 5, 1, 3000),
    "sine valley": (lambda z: 30 * (z[1] - np.sin(z[0])) ** 2 + 0.3 * z[0] ** 2, 2, 0.5, 2000),
    "asymmetric exponential": (lambda z: np.sum(np.exp(z) - z - 1), 5, 0.3, 3000),
    "cone": (np.linalg.norm, 5, 0.3, 3000),
    "asymmetric piecewise linear": (lambda z: np.sum(np.maximum(z, -3 * z)), 5, 0.3, 3000),
}


def make_instance(name, seed):
    """Return the noise-free function, the noisy function, the start and the budget."""
    function, dimension, noise_deviation, budget = PROBLEMS[name]
    rng = np.random.default_rng([seed, list(PROBLEMS).index(name), 1])
    center = rng.uniform(-2, 2, dimension)

    def evaluate_exact(x):
        return function(x - center)

    def evaluate_noisy(x):
        return evaluate_exact(x) + noise_deviation * rng.normal()

    return evaluate_exact, evaluate_noisy, rng.uniform(-4, 4, dimension), budget


def run_dyntunnel(name, seed):
    """Return the noise-free value at the solution, and the z-score of the reported value."""
    import dyntunnel

    evaluate_exact, evaluate_noisy, x0, budget = make_instance(name, seed)
    with benchmark_environment():
        result = dyntunnel.minimize(
            evaluate_noisy, x0, bounds=[(-5, 5)], max_evals=budget, rng=seed
        )
    exact_value = evaluate_exact(result.x)
    return exact_value, (result.fun - exact_value) / result.fun_error


def run_cma_es(name, population_factor, seed):
    """Return the noise-free value at the final mean of the search distribution."""
    import cma

    evaluate_exact, evaluate_noisy, x0, budget = make_instance(name, seed)
    population_size = population_factor * (4 + int(3 * np.log(len(x0))))
    options = {"bounds": [-5, 5], "seed": seed + 1, "verbose": -9, "popsize": population_size}
    with benchmark_environment():
        strategy = cma.CMAEvolutionStrategy(x0, 2, options)
        for _ in range(budget // population_size):
            points = strategy.ask()
            strategy.tell(points, [*map(evaluate_noisy, points)])
    return evaluate_exact(strategy.result.xfavorite)


def generate_rows(pool):
    all_z_scores = []
    for name, (_, *settings) in PROBLEMS.items():
        errors, z_scores = np.array([*pool.map(partial(run_dyntunnel, name), SEEDS)]).T
        peer_medians = [
            np.median([*pool.map(partial(run_cma_es, name, factor), SEEDS)])
            for factor in POPULATION_FACTORS
        ]
        all_z_scores += [*z_scores]
        medians = np.median(errors), peer_medians[0], min(peer_medians)
        yield [name, *settings, *(f"{median:.2g}" for median in medians)]
    mean, deviation = np.mean(all_z_scores), np.std(all_z_scores)
    print(f"\nThe error of fun is {mean:+.2f} ± {deviation:.2f} times fun_error.")


def print_report(options):
    header = ["Problem", "Variables", "Noise", "Evaluations"]
    header += ["dyntunnel", "CMA-ES", "CMA-ES, best population size"]
    with ProcessPoolExecutor(options.jobs) as pool:
        print_table(header, generate_rows(pool))
