"""The held-out problems. Do not read this module, or run it, while tuning the search."""

from math import exp, nan, sqrt

import numpy as np
from sklearn.ensemble import ExtraTreesClassifier
from sklearn.feature_selection import SelectKBest
from sklearn.kernel_approximation import Nystroem
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.pipeline import make_pipeline

from ..task import Range, Task, make_integer_range, make_log_range
from .common import (
    compute_validation_brier_score,
    compute_validation_mse,
    load_split,
    make_calibration_task,
)

BBOB_NAMES = ["f6", "f11", "f14", "f17", "f22"]
#: Each name's dimension; None is the function's own.
CLASSIC_DIMENSIONS = {"Hartmann3": None, "Griewank": 6, "Shubert": None}
CEC_2006_NAMES = ["g8", "g10"]


def evaluate_nystroem(alpha, **parameters):
    model = make_pipeline(Nystroem(**parameters, random_state=0), Ridge(alpha))
    return compute_validation_mse(model, load_split("diabetes", 200, 242))


def evaluate_extra_trees(**parameters):
    model = ExtraTreesClassifier(6, **parameters, random_state=0)
    return compute_validation_brier_score(model, load_split("digits", 200, 400))


def evaluate_logistic(k, **parameters):
    classifier = LogisticRegression(**parameters, solver="saga", max_iter=60, random_state=0)
    model = make_pipeline(SelectKBest(k=k), classifier)
    return compute_validation_brier_score(model, load_split("breast_cancer", 150, 400))


def simulate_battery(capacity, resistance, fast_resistance, fast_time, slow_resistance, slow_time):
    """Return the voltage drop in mV of a cell with two RC pairs, under pulses of current."""
    charge, fast, slow, series = 1.0, 0.0, 0.0, []
    for step in range(120):
        current = (3.0, 0.0, 1.0, 0.0)[step // 10 % 4]
        charge -= current * 10 / (3600 * capacity)
        fast += (current * fast_resistance - fast) * (1 - exp(-10 / fast_time))
        slow += (current * slow_resistance - slow) * (1 - exp(-10 / slow_time))
        series.append(0.7 * (1 - charge) + current * resistance + fast + slow)
    return 1000 * np.array(series)


def simulate_reactor(rate, activation, heat, cooling):
    """Return the temperature rise in an exothermic batch reactor; NaN after a thermal runaway."""
    reactant, rise, series = 1.0, 0.0, []
    for _ in range(200):
        reacted = reactant * (1 - exp(-0.1 * rate * exp(activation * rise / (300 + rise))))
        reactant -= reacted
        rise += heat * reacted - 0.1 * cooling * rise
        if rise > 50:
            return np.full(40, nan)
        series.append(rise)
    return np.array(series[::5])


def evaluate_production_line(cutters, welders, cutting_rate, welding_rate, batch_size):
    """Return the hourly cost of two queues in series, and the limits on load and lead time."""
    lead_time, loads = batch_size / 20, []
    for servers, rate in (cutters, cutting_rate), (welders, welding_rate):
        service_time = 0.4 + batch_size / rate
        loads.append(10 / batch_size * service_time / servers)
        load = min(loads[-1], 0.98)
        lead_time += service_time * (1 + load ** (sqrt(2 * servers + 2) - 1) / servers / (1 - load))
    cost = cutters * (8 + 0.3 * cutting_rate**1.6) + welders * (14 + 0.2 * welding_rate**1.8)
    return cost + 6 * lead_time, [max(loads) - 0.9, np.log(lead_time / 5)]


TASKS = {
    "nystroem": Task(
        evaluate_nystroem,
        {
            "kernel": ["rbf", "laplacian", "poly"],
            "gamma": make_log_range(1e-4, 3),
            "n_components": make_integer_range(3, 60, log=True),
            "alpha": make_log_range(1e-6, 100),
        },
        budget=48,
    ),
    "extra trees": Task(
        evaluate_extra_trees,
        {
            "criterion": ["gini", "entropy"],
            "max_depth": make_integer_range(2, 16),
            "min_samples_split": make_integer_range(2, 40, log=True),
            "max_features": Range(0.02, 1),
            "ccp_alpha": make_log_range(1e-5, 0.1),
            "bootstrap": [False, True],
        },
        budget=60,
    ),
    "logistic": Task(
        evaluate_logistic,
        {
            "k": make_integer_range(1, 30),
            "C": make_log_range(1e-4, 1e3),
            "l1_ratio": Range(0, 1),
            "class_weight": [None, "balanced"],
        },
        budget=40,
    ),
    "battery (rounded)": make_calibration_task(
        simulate_battery,
        {
            "capacity": (Range(1, 6), 2.4),
            "resistance": (make_log_range(0.002, 0.2), 0.035),
            "fast_resistance": (make_log_range(0.002, 0.2), 0.018),
            "fast_time": (Range(2, 60), 14),
            "slow_resistance": (make_log_range(0.002, 0.2), 0.045),
            "slow_time": (Range(60, 1000), 220),
        },
        budget=90,
        is_rounded=True,
    ),
    "reactor (NaN)": make_calibration_task(
        simulate_reactor,
        {
            "rate": (Range(0.01, 0.6), 0.09),
            "activation": (Range(5, 40), 16),
            "heat": (Range(30, 400), 120),
            "cooling": (Range(0.05, 2), 0.7),
        },
        budget=64,
        failure_penalty=18,
    ),
    "production line (noisy, constrained)": Task(
        evaluate_production_line,
        {
            "cutters": make_integer_range(1, 8),
            "welders": make_integer_range(1, 8),
            "cutting_rate": Range(1, 20),
            "welding_rate": Range(1, 20),
            "batch_size": make_integer_range(1, 50, log=True),
        },
        budget=60,
        constraint_count=2,
        noise=0.03,
    ),
}
