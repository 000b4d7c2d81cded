"""Cheap objectives and user-defined components for the trace cases."""

import autograd.numpy as anp
import numpy as np
from scipy.optimize import minimize
from scipy.spatial.distance import pdist

import dyntunnel


def sphere(x):
    return np.sum((x - 0.7) ** 2)


def rastrigin(x):
    return np.sum((x - 1) ** 2 + 10 - 10 * np.cos(2 * np.pi * x))


def rastrigin_gradient(x):
    return 2 * (x - 1) + 20 * np.pi * np.sin(2 * np.pi * x)


def rastrigin_with_gradient(x):
    return rastrigin(x), rastrigin_gradient(x)


def rastrigin_vectorized(x):
    return np.sum((x - 1) ** 2 + 10 - 10 * np.cos(2 * np.pi * x), axis=0)


def rastrigin_autograd(x):
    return anp.sum((x - 1) ** 2 + 10 - 10 * anp.cos(2 * np.pi * x))


def rosenbrock(x):
    return np.sum(100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2)


def camel(point):
    x, y = point
    return (4 - 2.1 * x**2 + x**4 / 3) * x**2 + x * y + (4 * y**2 - 4) * y**2


def rotated_ellipsoid(x):
    return np.logspace(0, 8, len(x)) @ np.cumsum(x - 0.3)[::-1] ** 2


def coupled_quadratic(x):
    return np.sum(np.cumsum(x - 2.4) ** 2) + 30 * (x[0] - 1.7 * x[1]) ** 2


def l1_norm(x):
    return np.sum(np.abs(np.cumsum(x - 0.3)))


def max_norm(x):
    return np.max(np.abs(np.cumsum(x - 0.3)))


def penalized_total(x):
    return np.sum(x**2 + 3 * np.abs(np.sin(3 * x))) + 100 * abs(np.sum(x) - 4)


def lennard_jones(x):
    inverse_sixth = (pdist(x.reshape(-1, 3), "sqeuclidean") + 1e-12) ** -3
    return 4 * np.sum(inverse_sixth**2 - inverse_sixth)


def lennard_jones_with_gradient(x):
    points = x.reshape(-1, 3)
    offsets = points[:, None] - points
    squared = np.sum(offsets**2, axis=-1) + np.eye(len(points)) + 1e-12
    weights = 24 * squared**-4 - 48 * squared**-7
    return lennard_jones(x), np.sum(weights[..., None] * offsets, axis=1).reshape(x.shape)


def compute_beam_cost(x):
    price = {"steel": 3.0, "oak": 1.0, "pine": 0.8}[x["material"]]
    return price * x["width"] * x["gauge"] + 0.4 * x["bolts"] + 9 / x["width"]


def compute_beam_margin(x):
    strength = {"steel": 9.0, "oak": 2.0, "pine": 1.0}[x["material"]]
    return strength * x["width"] * x["gauge"] * x["bolts"] ** 0.5 - 60


def raise_in_region(x):
    if x[0] > 3:
        raise ZeroDivisionError(f"x[0]={x[0]} exceeds 3")
    return rastrigin(x)


def descend_by_step_halving(problem, x):
    step_length = 1.0
    for _ in range(20):
        trial = np.clip(x - step_length * problem.gradient(x), problem.lower, problem.upper)
        if problem.value(trial) < problem.value(x):
            x, step_length = trial, 2 * step_length
        else:
            step_length /= 2
    return x


def descend_by_slsqp(problem, x):
    return minimize(problem.value, x, jac=problem.gradient, constraints=problem.constraints).x


def descend_with_own_evaluations(problem, x):
    x = np.clip(np.round(x), problem.lower, problem.upper)
    problem.charge(min(3, problem.remaining))
    problem.report(x, rastrigin(x))
    return x


def reflect_coordinate(problem, minima):
    x = minima.best.x.copy()
    x.flat[problem.rng.integers(x.size)] *= -1
    return x


class MinimalObjective(dyntunnel.Objective):
    def __init__(self, function):
        self.function = function

    def value(self, x):
        return self.function(x)

    def start(self, rng):
        return rng.normal(size=(3, 2))


class BlockObjective(MinimalObjective):
    blocks = ((0, 1, 2), (3, 4, 5))


class CompleteObjective(MinimalObjective):
    escape = (reflect_coordinate, "auto")
    bounds = ((-4, 4),)
    scale = 2.0

    def patience(self, effort):
        return 400

    def gradient(self, x):
        return rastrigin_gradient(x)

    def canonical(self, x):
        return x[np.lexsort(x.T)]
