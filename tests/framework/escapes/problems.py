"""Problems whose structure suits one escape each, and the random baseline to compare it with."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.spatial.distance import pdist, squareform

from dyntunnel.local import descend_default

from ..without_surrogate import minimize

SEEDS = range(8)
TARGET = 1e-4


def sample_uniformly(problem, _minima):
    """The baseline escape: start the next descent at a uniformly random point."""
    return problem.probe(problem.sample(1)[0]).x


def generate_rotation(size):
    return np.linalg.qr(np.random.default_rng(0).normal(size=(size, size))).Q


def rotate(function, size, center):
    """Return `function` with its origin moved to `center` and its axes rotated."""
    rotation = generate_rotation(size)
    return lambda x: function(rotation @ (x - center))


def rastrigin(z):
    return (z * z + 10 - 10 * np.cos(2 * np.pi * z)).sum()


def ackley(z):
    envelope = 20 - 20 * np.exp(-0.2 * np.sqrt((z * z).sum() / len(z)))
    return envelope + np.e - np.exp(np.cos(2 * np.pi * z).sum() / len(z))


def fixed_sum(x):
    """Minima lie near integer points, and a steep penalty fixes the sum of the variables."""
    separable_term = (1 - np.cos(2 * np.pi * x)).sum() + 0.1 * ((x - 1) ** 2).sum()
    return separable_term + 100 * (x.sum() - len(x)) ** 2


def consensus(x):
    """Minima lie near integer points, and in a global one all variables are equal."""
    return (1 - np.cos(2 * np.pi * x)).sum() + 0.05 * ((x - x.sum() / len(x)) ** 2).sum()


def isolated_basin(x):
    """A small global basin at x = 3, inside a shallow one that slopes toward the origin."""
    return min(1 + 0.001 * x @ x, 0.2 * ((x - 3) ** 2).sum())


def collinear_minima(z):
    """Minima lie near the integers on the first axis."""
    return 0.001 * z[0] ** 2 + 1 - np.cos(2 * np.pi * z[0]) + z[1:] @ z[1:]


def morse(x, dimension=3):
    """The Morse cluster energy with range parameter 6, and its gradient."""
    points = x.reshape(-1, dimension)
    distances = pdist(points)
    exponentials = np.exp(6 * (1 - distances))
    weights = squareform(12 * exponentials * (1 - exponentials) / distances)
    gradient = weights.sum(axis=1)[:, None] * points - weights @ points
    return np.sum(exponentials * (exponentials - 2)), gradient.reshape(x.shape)


def generate_points(shape, seed=0):
    return np.random.default_rng(seed).uniform(-1.5, 1.5, shape)


class BoxProblem(NamedTuple):
    """A function with global minimum 0, on the box [-half_width, half_width] ** size."""

    function: Callable
    size: int
    half_width: float
    max_evals: int

    def is_solved(self, escape, seed):
        """Whether a run from a random x0 reaches TARGET within `max_evals`."""
        x0 = np.random.default_rng([seed, 1]).uniform(-self.half_width, self.half_width, self.size)
        result = minimize(
            self.function,
            x0,
            bounds=[(-self.half_width, self.half_width)] * self.size,
            escape=escape,
            # The wrapper disables polishing, which can also leave a basin.
            local=lambda problem, x0: descend_default(problem, x0),
            max_evals=self.max_evals,
            target=TARGET,
            rng=seed,
        )
        return result.fun <= TARGET
