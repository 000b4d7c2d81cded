"""Least-squares fits within wide bounds: ODE models, peaks and oscillations.

Each model factory takes a generator and returns (model, true parameters, bounds, noise standard
deviation), so each seed gives different data.
"""

import numpy as np
from numba import njit
from scipy.linalg import expm
from scipy.optimize import least_squares

from ..case import EVALUATIONS_PER_VARIABLE, Case


@njit
def integrate_rk4(derivative, initial_state, rates, sample_interval, sample_count):
    """Integrate two ODEs with a fixed step, so that the solution is smooth in `rates`."""
    states, step = np.empty((sample_count, 2)), sample_interval / 20
    u, v = initial_state
    for sample in range(sample_count):
        for _ in range(20):
            k1 = derivative(u, v, rates)
            k2 = derivative(u + step / 2 * k1[0], v + step / 2 * k1[1], rates)
            k3 = derivative(u + step / 2 * k2[0], v + step / 2 * k2[1], rates)
            k4 = derivative(u + step * k3[0], v + step * k3[1], rates)
            u += step / 6 * (k1[0] + 2 * k2[0] + 2 * k3[0] + k4[0])
            v += step / 6 * (k1[1] + 2 * k2[1] + 2 * k3[1] + k4[1])
        states[sample] = u, v
    return states


@njit
def compute_lotka_volterra_derivative(prey, predators, rates):
    return prey * (rates[0] - rates[1] * predators), predators * (rates[2] * prey - rates[3])


@njit
def compute_sir_derivative(susceptible, infected, rates):
    incidence = rates[0] * susceptible * infected
    return -incidence, incidence - rates[1] * infected


def make_lotka_volterra_model(rng):
    def predict(p):
        return integrate_rk4(compute_lotka_volterra_derivative, (1.0, 1.0), p, 0.25, 40)

    true_parameters = np.array([1.5, 1, 1, 3]) * rng.uniform(0.7, 1.3, 4)
    return predict, true_parameters, [(0.05, 6)] * 4, 0.2


def make_sir_model(rng):
    """Parameters: infection rate, recovery rate, initial infected fraction, reported fraction."""

    def predict(p):
        states = integrate_rk4(compute_sir_derivative, (1 - p[2], p[2]), p, 2.0, 60)
        return 1e4 * p[3] * states[:, 1]

    true_parameters = np.array([0.35, 0.1, 1e-4, 0.3]) * rng.uniform(0.7, 1.3, 4)
    return predict, true_parameters, [(0.01, 3), (0.01, 1), (1e-7, 0.1), (0.01, 1)], 15


def make_alpha_pinene_model(rng):
    """Five first-order reactions among five species. The rate constants are per minute."""

    def predict(p):
        rate_matrix = np.zeros((5, 5))
        rate_matrix[[1, 2, 3, 4, 2], [0, 0, 2, 2, 4]] = p
        transition = expm(4500 * (rate_matrix - np.diag(rate_matrix.sum(axis=0))))
        concentrations = [100 * transition[:, 0]]
        for _ in range(7):
            concentrations.append(transition @ concentrations[-1])
        return np.array(concentrations)

    true_parameters = np.array([5.9e-5, 3e-5, 2e-5, 2.7e-4, 4e-5]) * rng.uniform(0.7, 1.3, 5)
    return predict, true_parameters, [(0, 1)] * 5, 0.7


def _make_peak_model(profile, peak_count, rng):
    """Each peak has an amplitude, a center and a width. `profile` takes the squared offset."""
    t = np.linspace(0, 100, 300)[:, None]

    def predict(p):
        return profile(((t - p[1::3]) / p[2::3]) ** 2) @ p[::3]

    centers = np.linspace(12, 88, peak_count) + rng.uniform(-6, 6, peak_count)
    amplitudes, widths = rng.uniform(1, 5, peak_count), rng.uniform(0.8, 4, peak_count)
    bounds = [(0, 10), (0, 100), (0.3, 15)] * peak_count
    return predict, np.column_stack([amplitudes, centers, widths]), bounds, 0.05


def make_gaussian_peak_model(rng):
    return _make_peak_model(lambda squared_offset: np.exp(-squared_offset / 2), 4, rng)


def make_lorentzian_peak_model(rng):
    return _make_peak_model(lambda squared_offset: 1 / (1 + squared_offset), 5, rng)


def make_damped_sine_model(rng):
    t, true_parameters = np.linspace(0, 10, 400), rng.uniform([1, 0.1, 5, -2.5], [4, 0.5, 45, 2.5])
    bounds = [(0, 10), (0, 2), (0.1, 50), (-np.pi, np.pi)]

    def predict(p):
        return p[0] * np.exp(-p[1] * t) * np.sin(p[2] * t + p[3])

    return predict, true_parameters, bounds, 0.1


def make_exponential_sum_model(rng):
    t = np.geomspace(1e-3, 1e3, 200)[:, None]
    true_parameters = np.array([2000, 30, 50, 0.5, 1.5, 0.004]) * rng.uniform(0.5, 2, 6)
    bounds = [(0, 1e4), (1e-5, 1e3)] * 3
    return lambda p: np.exp(-t * p[1::2]) @ p[::2], true_parameters, bounds, 0.02


MODEL_FACTORIES = {
    "predator and prey": make_lotka_volterra_model,
    "alpha-pinene": make_alpha_pinene_model,
    "epidemic": make_sir_model,
    "four Gaussians": make_gaussian_peak_model,
    "five Lorentzians": make_lorentzian_peak_model,
    "damped sine": make_damped_sine_model,
    "three exponentials": make_exponential_sum_model,
}


def make_case(name, seed):
    """The target is the sum of squares of a local fit that starts at the true parameters."""
    # With the solver's random stream, the solver's first start would correlate with the optimum.
    rng = np.random.default_rng([seed, 1])
    predict, true_parameters, bounds, noise_deviation = MODEL_FACTORIES[name](rng)
    true_parameters, (lower, upper) = true_parameters.ravel(), np.array(bounds, dtype=float).T
    observations = rng.normal(predict(true_parameters), noise_deviation)

    def compute_residuals(parameters):
        return (predict(parameters) - observations).ravel()

    reference_fit = least_squares(
        compute_residuals, true_parameters, x_scale=abs(true_parameters), bounds=(lower, upper)
    )
    target = 2 * reference_fit.cost * (1 + 1e-4)
    budget = EVALUATIONS_PER_VARIABLE * len(true_parameters)
    return Case(compute_residuals, lower, upper, budget, target, "residuals")
