"""Families of curves for `fit_curves`: one model, with random true parameters for each curve."""

import numpy as np
from scipy.special import erfc

from .curves import CURVES, Curve, evaluate_gaussian

#: `fit_curves` was developed on these.
DEVELOPMENT_FAMILIES = CURVES | {
    "pseudo-Voigt peak": Curve(
        lambda x, a, m, s, eta, c: (
            a * (eta / (1 + ((x - m) / s) ** 2) + (1 - eta) * 0.5 ** (((x - m) / s) ** 2)) + c
        ),
        np.linspace(20, 40, 120),
        [50, 23, 0.3, 0.2, 5],
        [200, 37, 1.2, 0.8, 20],
        2,
    ),
    "weak peak on a decay": Curve(
        lambda x, a, k, b, m, s: a * np.exp(-k * x) + evaluate_gaussian(x, b, m, s),
        np.linspace(0, 10, 100),
        [4, 0.2, 0.6, 2, 0.12],
        [6, 0.6, 1, 9, 0.3],
        0.15,
    ),
    "two sines": Curve(
        lambda x, a, w, b, v: a * np.sin(w * x) + b * np.sin(v * x),
        np.linspace(0, 10, 120),
        [2, 1, 0.4, 8],
        [4, 6, 0.8, 34],
        0.5,
    ),
}

#: No design decision or setting was based on these.
HELD_OUT_FAMILIES = {
    "tailing peak": Curve(
        lambda x, a, m, s, tau: a * np.exp((m - x) / tau) * erfc((m - x) / s + s / (2 * tau)) / 2,
        np.linspace(0, 10, 100),
        [5, 2, 0.15, 0.3],
        [20, 6, 0.4, 0.9],
        0.1,
    ),
    "absorption and elimination": Curve(
        lambda x, a, fast, slow: a * (np.exp(-slow * x) - np.exp(-fast * x)),
        np.geomspace(0.25, 24, 12),
        [5, 0.8, 0.05],
        [20, 3, 0.25],
        0.15,
    ),
    "inversion recovery": Curve(
        lambda x, a, b, t1: a - b * np.exp(-x / t1),
        np.geomspace(50, 4000, 8),
        [300, 600, 300],
        [500, 950, 1800],
        8,
    ),
    "Gompertz growth": Curve(
        lambda x, a, b, k: a * np.exp(-b * np.exp(-k * x)),
        np.linspace(0, 48, 25),
        [0.5, 3, 0.1],
        [2, 20, 0.3],
        0.02,
    ),
    "melting curve": Curve(
        lambda x, low, high, tm, s: low + (high - low) / (1 + np.exp((tm - x) / s)),
        np.linspace(25, 95, 71),
        [100, 800, 40, 0.8],
        [300, 2000, 80, 3],
        20,
    ),
    "Rabi oscillation": Curve(
        lambda x, a, f, tau, c: a * np.exp(-x / tau) * np.cos(2 * np.pi * f * x) + c,
        np.linspace(0, 2, 80),
        [0.2, 1, 0.7, 0.4],
        [0.5, 12, 3, 0.6],
        0.03,
    ),
    "resonance doublet": Curve(
        lambda x, c, a, m, d, s: (
            c - a / (1 + ((x - m - d) / s) ** 2) - a / (1 + ((x - m + d) / s) ** 2)
        ),
        np.linspace(2800, 2940, 100),
        [0.95, 0.02, 2860, 8, 3],
        [1.05, 0.05, 2880, 45, 6],
        0.002,
    ),
    "Fano resonance": Curve(
        lambda x, a, q, m, s: a * (q + (x - m) / s) ** 2 / (1 + ((x - m) / s) ** 2),
        np.linspace(0, 10, 70),
        [0.8, 0.5, 3, 0.15],
        [1.5, 2, 7, 0.5],
        0.1,
    ),
    "three peaks": Curve(
        lambda x, a, m, s, b, n, t, c, o, u: (
            evaluate_gaussian(x, a, m, s)
            + evaluate_gaussian(x, b, n, t)
            + evaluate_gaussian(x, c, o, u)
        ),
        np.linspace(0, 60, 150),
        [1, 8, 1, 1, 25, 1, 1, 42, 1],
        [4, 18, 3, 4, 35, 3, 4, 52, 3],
        0.08,
    ),
}


def generate_curves(family, count, seed):
    """Return the true parameters, the noisy curves and one rough guess for all of them.

    The guess is a random point within the ranges of the parameters.
    """
    rng = np.random.default_rng([seed, 2])
    p0 = rng.uniform(family.lower, family.upper)
    parameters = rng.uniform(family.lower, family.upper, (count, len(p0)))
    ydata = rng.normal(0, family.noise_deviation, (count, len(family.x)))
    for start in range(0, count, 10_000):
        rows = slice(start, start + 10_000)
        ydata[rows] += family.model(family.x, *parameters[rows].T[:, :, None])
    return parameters, ydata, p0
