"""The CPU time of `curve_fit` beside SciPy's, on small data and with many parameters."""

import warnings
from contextlib import suppress
from time import process_time

import numpy as np
from scipy import optimize

import dyntunnel

from ..tables import print_table
from .problems.curves import CURVES, evaluate_gaussian, generate_data

SEEDS = range(20)
START_COUNT = 30
#: A fit is right if its cost exceeds that of SciPy's fit from the true parameters by at most this.
COST_TOLERANCE = 1e-4


def measure_cpu_time(function, *arguments, **options):
    start_time = process_time()
    with warnings.catch_warnings(action="ignore"):
        returned = function(*arguments, **options)
    return returned, process_time() - start_time


def compute_cost(model, x, y, parameters):
    return np.nan_to_num(np.sum((model(x, *parameters) - y) ** 2), nan=np.inf)


def fit_from_random_starts(curve, y, seed):
    """Start from the true parameters' typical magnitudes, each multiplied by 0.1 to 10."""
    magnitudes = (np.abs(curve.lower) + np.abs(curve.upper)) / 2
    factors = 10 ** np.random.default_rng(seed).uniform(-1, 1, (START_COUNT, len(magnitudes)))
    costs = [np.inf]
    for p0 in magnitudes * factors:
        with suppress(RuntimeError):
            popt, _ = optimize.curve_fit(curve.model, curve.x, y, p0)
            costs.append(compute_cost(curve.model, curve.x, y, popt))
    return min(costs)


def measure_curve(curve, seed):
    """Return both CPU times, whether each fit is right, and dyntunnel's evaluations."""
    model, x, (parameters, y) = curve.model, curve.x, generate_data(curve, seed)
    reference = optimize.curve_fit(model, x, y, parameters)[0]
    target = compute_cost(model, x, y, reference) * (1 + COST_TOLERANCE)
    fit, own_time = measure_cpu_time(dyntunnel.curve_fit, model, x, y, rng=seed, full_output=True)
    peer_cost, peer_time = measure_cpu_time(fit_from_random_starts, curve, y, seed)
    return own_time, peer_time, 2 * fit[2].cost <= target, peer_cost <= target, fit[2].nfev


def build_curve_row(name, seeds=SEEDS):
    curve = CURVES[name]
    means = np.mean([measure_curve(curve, seed) for seed in seeds], axis=0)
    own_time, peer_time, own_right, peer_right, nfev = means
    return [
        f"{name}, {len(curve.x)} points",
        f"{1e3 * own_time:.0f} ms; {own_right:.0%}",
        f"{1e3 * peer_time:.0f} ms; {peer_right:.0%}",
        f"{own_time / peer_time:.2f}",
        f"{nfev:,.0f}",
    ]


def make_linear_problem(count, rng):
    x = np.linspace(0, np.pi, 5 * count)
    basis = np.cos(np.outer(x, range(count)))
    return lambda _, *p: basis @ np.array(p), x, rng.normal(size=count), np.ones(count)


def make_peak_problem(count, rng):
    """The start is near the true parameters, so that one local descent is enough."""

    def model(x, *p):
        return evaluate_gaussian(x[:, None], *np.reshape(p, (-1, 3)).T).sum(axis=1)

    peak_count = count // 3
    centers = 10 * np.arange(peak_count) + rng.uniform(3, 7, peak_count)
    heights, widths = rng.uniform(1, 3, (2, peak_count))
    parameters = np.column_stack([heights, centers, widths]).ravel()
    x = np.linspace(0, 10 * peak_count, 5 * count)
    return model, x, parameters, parameters + rng.uniform(-0.3, 0.3, count)


def build_scaling_row(name, make_problem, count):
    rng = np.random.default_rng(0)
    model, x, parameters, p0 = make_problem(count, rng)
    y = rng.normal(model(x, *parameters), 0.02)
    fit, own_time = measure_cpu_time(dyntunnel.curve_fit, model, x, y, p0, rng=0, full_output=True)
    _, peer_time = measure_cpu_time(optimize.curve_fit, model, x, y, p0)
    times = f"{own_time:.2g} s", f"{peer_time:.2g} s", f"{own_time / peer_time:.1f}"
    return [f"{name}, {count} parameters", *times, f"{fit[2].nfev:,}"]


def generate_scaling_rows():
    for name, make_problem in ("linear", make_linear_problem), ("peaks", make_peak_problem):
        for count in 51, 99, 201:
            yield build_scaling_row(name, make_problem, count)


def print_report(_options):
    header = ["Model: time; right", "`curve_fit`", "SciPy, 30 starts", "Ratio", "Evaluations"]
    print_table(header, map(build_curve_row, CURVES))
    header = ["Model", "`curve_fit`", "SciPy, one descent", "Ratio", "Evaluations"]
    print_table(header, generate_scaling_rows())
