"""Everyday models for `curve_fit`, with random true parameters and no initial guess."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np


class Curve(NamedTuple):
    model: Callable
    x: np.ndarray
    #: The true parameters are uniform between these.
    lower: list[float]
    upper: list[float]
    noise_deviation: float


def evaluate_gaussian(x, height, center, width):
    return height * np.exp(-(((x - center) / width) ** 2))


CURVES = {
    "Gaussian peak": Curve(
        lambda x, a, center, width, c: evaluate_gaussian(x, a, center, width) + c,
        np.linspace(400, 700, 150),
        [20, 450, 5, 0],
        [80, 650, 30, 20],
        1,
    ),
    "Lorentzian peak": Curve(
        lambda x, a, center, width, c: a / (1 + ((x - center) / width) ** 2) + c,
        np.linspace(-10, 10, 80),
        [1, -7, 0.4, -1],
        [5, 7, 2, 1],
        0.05,
    ),
    "two peaks": Curve(
        lambda x, a, m, s, b, n, t: evaluate_gaussian(x, a, m, s) + evaluate_gaussian(x, b, n, t),
        np.linspace(0, 100, 200),
        [1, 15, 2, 1, 55, 2],
        [5, 45, 8, 5, 85, 8],
        0.05,
    ),
    "dose response": Curve(
        lambda x, bottom, top, ec50, n: bottom + (top - bottom) / (1 + (ec50 / x) ** n),
        np.geomspace(1e-3, 1e2, 12),
        [0, 80, 0.05, 0.7],
        [20, 120, 3, 2],
        3,
    ),
    "Michaelis-Menten": Curve(
        lambda x, vmax, km: vmax * x / (km + x), np.geomspace(1, 500, 10), [50, 5], [200, 80], 2
    ),
    "recovery": Curve(
        lambda x, a, tau, c: a * (1 - np.exp(-x / tau)) + c,
        np.linspace(0, 600, 40),
        [1, 30, 0],
        [3, 200, 1],
        0.03,
    ),
    "two exponentials": Curve(
        lambda x, a, k, b, q: a * np.exp(-k * x) + b * np.exp(-q * x),
        np.linspace(0, 20, 100),
        [2, 1, 1, 0.05],
        [6, 3, 3, 0.2],
        0.02,
    ),
    "logistic growth": Curve(
        lambda x, a, k, midpoint: a / (1 + np.exp(-k * (x - midpoint))),
        np.linspace(1950, 2020, 36),
        [100, 0.1, 1970],
        [900, 0.3, 2000],
        5,
    ),
    "fringes": Curve(
        lambda x, a, w, phase, c: a * np.sin(w * x + phase) + c,
        np.linspace(0, 10, 100),
        [1, 2, -3, 0],
        [3, 15, 3, 5],
        0.2,
    ),
    "damped cosine": Curve(
        lambda x, a, k, w, phase: a * np.exp(-k * x) * np.cos(w * x + phase),
        np.linspace(0, 10, 100),
        [1, 0.1, 2, -3],
        [4, 0.5, 12, 3],
        0.05,
    ),
}


def generate_data(curve, seed):
    """Return the true parameters and the noisy observations."""
    rng = np.random.default_rng([seed, 1])
    parameters = rng.uniform(curve.lower, curve.upper)
    return parameters, rng.normal(curve.model(curve.x, *parameters), curve.noise_deviation)
