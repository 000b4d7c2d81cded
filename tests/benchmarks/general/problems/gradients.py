"""Unbounded problems with analytic gradients. Each objective returns (value, gradient).

Each problem factory returns (objective, half-widths of the start region, shape of x).
"""

from functools import partial

import numpy as np
from numba import njit

from ..case import Case

#: The lowest known Lennard-Jones energy by number of atoms, from the Cambridge Cluster Database.
CLUSTER_MINIMA = {
    15: -52.322627,
    20: -77.177043,
    25: -102.372663,
    30: -128.286571,
    38: -173.928427,
    50: -244.549926,
}
CLUSTER_NAMES = [f"{atom_count} atoms" for atom_count in CLUSTER_MINIMA]
CLUSTER_BUDGET, BUDGET = 50_000, 20_000


@njit(error_model="numpy")
def evaluate_lennard_jones(x):
    energy, gradient = 0.0, np.zeros_like(x)
    for i in range(0, len(x), 3):
        for j in range(0, i, 3):
            offset = x[i] - x[j], x[i + 1] - x[j + 1], x[i + 2] - x[j + 2]
            inverse_square = 1 / max(offset[0] ** 2 + offset[1] ** 2 + offset[2] ** 2, 1e-20)
            inverse_sixth = inverse_square**3
            energy += 4 * inverse_sixth * (inverse_sixth - 1)
            coefficient = (24 - 48 * inverse_sixth) * inverse_sixth * inverse_square
            for axis in range(3):
                gradient[i + axis] += coefficient * offset[axis]
                gradient[j + axis] -= coefficient * offset[axis]
    return energy, gradient


def make_cluster_case(shape, name, _seed):
    atom_count = int(name.split()[0])
    upper = np.full(3 * atom_count, 0.5 * atom_count ** (1 / 3))
    target = CLUSTER_MINIMA[atom_count] + 1e-3
    options = {"is_bounded": False, "shape": shape, "basinhopping_settings": (0.5, 1)}
    return Case(
        evaluate_lennard_jones, -upper, upper, CLUSTER_BUDGET, target, "gradient", **options
    )


@njit(error_model="numpy")
def evaluate_spring_energy(pairs, rest_lengths, repulsive_only, x):
    """Sum the squared deviations from `rest_lengths` of distances between points in the plane."""
    energy, gradient = 0.0, np.zeros_like(x)
    for pair in range(len(pairs)):
        i, j = 2 * pairs[pair, 0], 2 * pairs[pair, 1]
        offset = x[i] - x[j], x[i + 1] - x[j + 1]
        distance = max(np.sqrt(offset[0] ** 2 + offset[1] ** 2), 1e-12)
        extension = distance - rest_lengths[pair]
        if extension < 0 or not repulsive_only:
            energy += extension**2
            for axis in range(2):
                gradient[i + axis] += 2 * extension * offset[axis] / distance
                gradient[j + axis] -= 2 * extension * offset[axis] / distance
    return energy, gradient


def make_circle_packing(count, rng):
    """Minimize the overlap of unequal circles whose total area is 88% of a square's."""
    radii = rng.uniform(0.3, 0.7, count)
    half_side = np.sqrt(np.pi * radii @ radii / 0.88) / 2
    pairs, max_offsets = np.column_stack(np.triu_indices(count, 1)), np.repeat(half_side - radii, 2)
    contact_distances = radii[pairs].sum(axis=1)

    def evaluate_overlap(x):
        energy, gradient = evaluate_spring_energy(pairs, contact_distances, True, x)
        violation = x - np.minimum(np.maximum(x, -max_offsets), max_offsets)
        return energy + violation @ violation, gradient + 2 * violation

    return evaluate_overlap, max_offsets, (count, 2)


def make_sensor_localization(count, rng):
    """Locate sensors from the distances to their six nearest neighbors, with 3% noise."""
    half_side = np.sqrt(count) / 2
    positions = rng.uniform(-half_side, half_side, (count, 2))
    distances = np.linalg.norm(positions[:, None] - positions, axis=2)
    neighbors = np.argsort(distances, axis=1)[:, 1:7]
    pairs = np.array(sorted({(min(i, j), max(i, j)) for i in range(count) for j in neighbors[i]}))
    measured_distances = distances[tuple(pairs.T)] * rng.normal(1, 0.03, len(pairs))
    objective = partial(evaluate_spring_energy, pairs, measured_distances, False)
    return objective, np.full(2 * count, half_side), (count, 2)


@njit(error_model="numpy", fastmath=True)
def evaluate_negative_log_likelihood(samples, x):
    """The model is an equally weighted mixture of unit Gaussians in the plane, with means `x`."""
    total, gradient, weights = 0.0, np.zeros_like(x), np.empty(len(x) // 2)
    for sample in samples:
        for j in range(len(weights)):
            weights[j] = -((x[2 * j] - sample[0]) ** 2 + (x[2 * j + 1] - sample[1]) ** 2) / 2
        max_exponent, weight_sum = weights.max(), 0.0
        for j in range(len(weights)):
            weights[j] = np.exp(weights[j] - max_exponent)
            weight_sum += weights[j]
        total -= max_exponent + np.log(weight_sum / len(weights) / (2 * np.pi))
        for j in range(len(weights)):
            for axis in range(2):
                gradient[2 * j + axis] += weights[j] / weight_sum * (x[2 * j + axis] - sample[axis])
    return total, gradient


def make_gaussian_mixture(count, rng):
    half_side = 3 * np.sqrt(count)
    means = rng.uniform(-half_side, half_side, (count, 2))
    samples = means.repeat(12, axis=0) + rng.standard_normal((12 * count, 2))
    objective = partial(evaluate_negative_log_likelihood, samples)
    return objective, np.full(2 * count, half_side), (count, 2)


def make_xy_spin_glass(count, rng):
    """The variables are angles on a periodic square lattice with Gaussian couplings."""
    sites = np.arange(count).reshape(int(np.sqrt(count)), -1)
    i = np.tile(sites.ravel(), 2)
    j = np.concatenate([np.roll(sites, 1, axis).ravel() for axis in (0, 1)])
    couplings = rng.standard_normal(len(i))

    def evaluate_energy(x):
        angles = x[i] - x[j]
        torques = couplings * np.sin(angles)
        return -couplings @ np.cos(angles), np.bincount(i, torques) - np.bincount(j, torques)

    return evaluate_energy, np.full(count, np.pi), (count,)


#: name: (factory, sizes, basinhopping's best step size and temperature in a coarse grid search)
FAMILIES = {
    "circles": (make_circle_packing, (20, 35, 50), (0.5, 0.01)),
    "sensors": (make_sensor_localization, (50, 100, 200), (1.5, 0.1)),
    "means": (make_gaussian_mixture, (10, 20, 30), (4, 1)),
    "spins": (make_xy_spin_glass, (100, 196, 400), (1.5, 1)),
}
FIXED_BUDGET_NAMES = [
    f"{count} {family}" for family, (_, counts, _) in FAMILIES.items() for count in counts
]


def make_fixed_budget_case(name, _seed):
    count, family = name.split()
    make_problem, _, settings = FAMILIES[family]
    objective, upper, shape = make_problem(int(count), np.random.default_rng(int(count)))
    options = {"is_bounded": False, "shape": shape, "basinhopping_settings": settings}
    return Case(objective, -upper, upper, BUDGET, output_kind="gradient", **options)
