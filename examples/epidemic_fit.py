"""Fit an SIR model of an epidemic to case counts, and report the standard errors."""

import numpy as np
from scipy.integrate import odeint

import dyntunnel

POPULATION = 20_000


def predict_infected(days, infection_rate, recovery_rate, initial_cases):
    def compute_derivative(state, _day):
        susceptible, infected = state
        incidence = infection_rate * susceptible * infected / POPULATION
        return -incidence, incidence - recovery_rate * infected

    return odeint(compute_derivative, [POPULATION - initial_cases, initial_cases], days)[:, 1]


days = np.arange(0.0, 120, 2)
counts = np.random.default_rng(0).poisson(predict_infected(days, 0.32, 0.11, 4))
sigma = np.sqrt(counts + 1)

bounds = ([0, 0, 0.01], [5, 2, 1000])
parameters, covariance = dyntunnel.curve_fit(
    predict_infected, days, counts, sigma=sigma, absolute_sigma=True, bounds=bounds, rng=0
)

names = ["infection rate", "recovery rate", "initial cases"]
standard_errors = np.sqrt(covariance.diagonal())
for name, value, standard_error in zip(names, parameters, standard_errors, strict=True):
    print(f"{name}: {value:.4f} +- {standard_error:.4f}")

ax = dyntunnel.plot_fit(predict_infected, days, counts, parameters, covariance, sigma=sigma)
ax.figure.savefig("fit.png", dpi=80)
