"""Calibrate a chemical reactor's simulator, which fails if the temperature runs away."""

from math import exp

import numpy as np

import dyntunnel
from dyntunnel import Real


def simulate_temperatures(rate, heat, cooling):
    """Return the kelvins above the coolant of an exothermic batch reaction, at 20 times."""
    concentration, temperature, temperatures = 1.0, 0.0, []
    for _ in range(200):
        reacted = concentration * (1 - exp(-rate * exp(temperature / 25)))
        concentration -= reacted
        temperature += heat * reacted - cooling * temperature
        if temperature > 60:
            raise OverflowError("thermal runaway")
        temperatures.append(temperature)
    return np.round(temperatures[::10], 2)


MEASURED = simulate_temperatures(rate=0.008, heat=120, cooling=0.05)


def compute_mean_squared_error(parameters):
    return np.mean((simulate_temperatures(**parameters) - MEASURED) ** 2)


bounds = {
    "rate": Real(1e-4, 1, log=True),
    "heat": Real(20, 500, log=True),
    "cooling": Real(0.005, 0.5, log=True),
}
result = dyntunnel.minimize(
    compute_mean_squared_error, bounds=bounds, catch=OverflowError, max_evals=70, rng=0
)
print(", ".join(f"{name} {value:.3g}" for name, value in result.x.items()))
print(f"root mean squared error {result.fun**0.5:.2f} K")
print(result.message)
