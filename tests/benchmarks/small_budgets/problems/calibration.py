"""The development problems that calibrate or design with a small simulator."""

from math import exp, nan

import numpy as np
from scipy.linalg import expm

from ..task import Range, Task, make_integer_range, make_log_range
from .common import make_calibration_task

_WEATHER_RNG = np.random.default_rng(1)
#: Millimeters per day.
RAINFALL = (_WEATHER_RNG.exponential(12, 150) * (_WEATHER_RNG.random(150) < 0.35)).tolist()
#: Young's modulus in Pa, the allowed stress in Pa, and the cost per cubic meter.
MATERIALS = {"steel": (200e9, 250e6, 9e3), "aluminum": (70e9, 160e6, 8e3), "oak": (11e9, 40e6, 2e3)}


def evaluate_pid(kp, ki, kd):
    """Return the integrated absolute step error for the plant 1 / (s + 1)^4; NaN if unstable."""
    # The states are the four lags, the error's integral and the constant setpoint.
    system = np.zeros((6, 6))
    system[:4, :4] = np.eye(4, k=-1) - np.eye(4)
    system[0, 2:] += -kd, kd - kp, ki, kp
    system[4, 3:] = -1, 0, 1
    if np.linalg.eigvals(system[:5, :5]).real.max() >= 0:
        return nan
    transition, state, total = expm(0.25 * system), np.eye(6)[5], 0.0
    for _ in range(160):
        state = transition @ state
        total += 0.25 * abs(1 - state[3])
    return total


def simulate_epidemic(transmission, incubation_days, infectious_days, initial_fraction):
    """Return the infectious percentage in an SEIR model, every fourth day."""
    susceptible, exposed, infectious, series = 1.0, initial_fraction, 0.0, []
    for _ in range(120):
        infections = susceptible * (1 - exp(-transmission * infectious))
        onsets = exposed / incubation_days
        susceptible -= infections
        exposed += infections - onsets
        infectious += onsets - infectious / infectious_days
        series.append(100 * infectious)
    return np.array(series[::4])


def simulate_drug(absorption, elimination, exchange, volume):
    """Return the plasma concentration after an oral dose, in a two-compartment model."""
    rates = [
        [-absorption, 0, 0],
        [absorption, -elimination - exchange, exchange / 2],
        [0, exchange, -exchange / 2],
    ]
    transition, amounts, series = expm(0.5 * np.array(rates)), np.array([100.0, 0, 0]), []
    for _ in range(24):
        amounts = transition @ amounts
        series.append(amounts[1] / volume)
    return np.array(series)


def simulate_predation(growth, predation, conversion, mortality, capacity):
    """Return both populations of a Lotka-Volterra model; NaN if either leaves its valid range."""
    prey, predators, series = 10.0, 5.0, []
    for _ in range(150):
        prey *= 1 + 0.1 * (growth * (1 - prey / capacity) - predation * predators)
        predators *= 1 + 0.1 * (conversion * prey - mortality)
        if not (0.5 < prey < 100 and 0.5 < predators < 100):
            return np.full((30, 2), nan)
        series.append((prey, predators))
    return np.array(series[::5])


def simulate_runoff(
    rain_factor,
    capacity,
    shape,
    evaporation,
    wilting,
    percolation,
    threshold,
    fast_rate,
    middle_rate,
    slow_rate,
):
    """Return the daily discharge of a catchment with a soil store and two reservoirs."""
    soil, upper, lower, series = capacity / 2, 0.0, 20.0, []
    for rain in RAINFALL:
        recharge = rain_factor * rain * min(soil / capacity, 1) ** shape
        soil += rain_factor * rain - recharge
        soil = max(soil - evaporation * min(soil / (wilting * capacity), 1), 0)
        seepage = min(percolation, upper + recharge)
        upper += recharge - seepage
        outflow = fast_rate * max(upper - threshold, 0) + middle_rate * upper
        baseflow = slow_rate * (lower + seepage)
        upper -= outflow
        lower += seepage - baseflow
        series.append(outflow + baseflow)
    return np.array(series)


def evaluate_cantilever(material, rib_count, width, root_height, middle_height, tip_height):
    """Return the cost of a ribbed 3 m beam under 10 kN, and its limits on stress and shape."""
    modulus, allowed_stress, price = MATERIALS[material]
    heights, arms = np.array([root_height, middle_height, tip_height]), np.array([3.0, 2, 1])
    inertias = width * heights**3 / 12
    stress = np.max(1e4 * arms * heights / (2 * inertias))
    deflection = np.sum(1e4 * (arms**3 - (arms - 1) ** 3) / (3 * modulus * inertias))
    slenderness = heights.max() / width / (3 + rib_count)
    cost = price * width * heights.sum() + 4 * rib_count
    return cost, np.array([stress / allowed_stress, deflection / 0.02, slenderness]) - 1


TASKS = {
    "pid (NaN)": Task(
        evaluate_pid,
        {"kp": Range(0, 30), "ki": Range(0, 15), "kd": Range(0, 25)},
        budget=60,
        failure_penalty=30,
    ),
    "epidemic (rounded)": make_calibration_task(
        simulate_epidemic,
        {
            "transmission": (Range(0.05, 2), 0.55),
            "incubation_days": (Range(1, 14), 4.2),
            "infectious_days": (Range(1, 20), 6.5),
            "initial_fraction": (make_log_range(1e-7, 1e-2), 2e-4),
        },
        budget=60,
        is_rounded=True,
    ),
    "drug (noisy)": make_calibration_task(
        simulate_drug,
        {
            "absorption": (make_log_range(0.1, 10), 1.8),
            "elimination": (make_log_range(0.01, 2), 0.25),
            "exchange": (make_log_range(0.01, 5), 0.6),
            "volume": (Range(2, 50), 12),
        },
        budget=60,
        noise=0.1,
    ),
    "predation (NaN)": make_calibration_task(
        simulate_predation,
        {
            "growth": (Range(0.1, 3), 1.1),
            "predation": (Range(0.01, 1), 0.16),
            "conversion": (Range(0.01, 0.5), 0.06),
            "mortality": (Range(0.1, 2), 0.9),
            "capacity": (make_log_range(10, 1000), 150),
        },
        budget=75,
        failure_penalty=25,
    ),
    "runoff (rounded)": make_calibration_task(
        simulate_runoff,
        {
            "rain_factor": (Range(0.6, 1.5), 1.15),
            "capacity": (Range(30, 600), 140),
            "shape": (Range(1, 6), 2.2),
            "evaporation": (Range(0.5, 6), 2.0),
            "wilting": (Range(0.3, 1), 0.8),
            "percolation": (Range(0, 6), 1.2),
            "threshold": (Range(0, 60), 14),
            "fast_rate": (Range(0.05, 0.6), 0.42),
            "middle_rate": (make_log_range(0.01, 0.4), 0.11),
            "slow_rate": (make_log_range(0.001, 0.15), 0.03),
        },
        budget=100,
        is_rounded=True,
    ),
    "cantilever (constrained)": Task(
        evaluate_cantilever,
        {
            "material": list(MATERIALS),
            "rib_count": make_integer_range(0, 8),
            "width": Range(0.01, 0.15),
            "root_height": Range(0.05, 0.5),
            "middle_height": Range(0.05, 0.5),
            "tip_height": Range(0.05, 0.5),
        },
        budget=60,
        constraint_count=3,
    ),
}
