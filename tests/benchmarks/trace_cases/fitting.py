"""Trace cases for `least_squares` and `curve_fit`."""

import autograd.numpy as anp
import numpy as np
from scipy.optimize import LinearConstraint, NonlinearConstraint

import dyntunnel
from dyntunnel import Choice, Integer

from .recorder import make_case, make_resumed_case

TIMES = np.linspace(0, 10, 60)
LOSS_NAMES = ("soft_l1", "huber", "cauchy", "arctan")


def line(t, slope, intercept):
    return slope * t + intercept


def sine(t, amplitude, frequency, phase):
    return amplitude * np.sin(frequency * t + phase)


def two_sines(t, amplitude_1, frequency_1, amplitude_2, frequency_2):
    return sine(t, amplitude_1, frequency_1, 0) + sine(t, amplitude_2, frequency_2, 0)


def peak(t, height, center, width):
    return height * np.exp(-(((t - center) / width) ** 2))


def two_peaks(t, height_1, center_1, width_1, height_2, center_2, width_2):
    return peak(t, height_1, center_1, width_1) + peak(t, height_2, center_2, width_2)


def decay(t, amplitude, rate):
    return amplitude * np.exp(-rate * t)


def decay_jacobian(t, amplitude, rate):
    return np.column_stack([decay(t, 1, rate), -t * decay(t, amplitude, rate)])


def two_decays(t, amplitude_1, rate_1, amplitude_2, rate_2):
    return decay(t, amplitude_1, rate_1) + decay(t, amplitude_2, rate_2)


def generate_data(model, parameters, t=TIMES, outliers=False):
    y = model(t, *parameters) + np.random.default_rng(2).normal(0, 0.05, len(t))
    if outliers:
        y[::9] += 4
    return y


def run_curve_fit(*arguments, **options):
    _, covariance, result, _, status = dyntunnel.curve_fit(*arguments, full_output=True, **options)
    return {**result, "covariance": covariance, "status": status}


def make_curve_case(model, parameters, t=TIMES, outliers=False, **options):
    y = generate_data(model, parameters, t, outliers)
    limit = {} if "max_evals" in options else {"effort": "quick"}
    return make_case(run_curve_fit, model, t, y, **limit | options)


def make_residual_case(function, x0=None, **options):
    limit = {} if "max_evals" in options else {"effort": "quick"}
    return make_case(dyntunnel.least_squares, function, x0, **limit | options)


DECAY_DATA = generate_data(decay, (3, 0.7))


def decay_residuals(x):
    return decay(TIMES, *x) - DECAY_DATA


def rosenbrock_residuals(x):
    return np.concatenate([10 * (x[1:] - x[:-1] ** 2), 1 - x[:-1]])


def descend_by_gauss_newton(problem, x):
    for _ in range(5):
        residuals, jacobian = problem.residuals(x), problem.jacobian(x)
        if not (np.isfinite(jacobian).all() and np.isfinite(residuals).all()):
            break
        x = x - np.linalg.lstsq(jacobian, residuals)[0]
    return x


case = make_curve_case
CURVE_CASES = {
    "linear": case(line, (2, -1)),
    "linear, default effort": case(line, (2, -1), effort=None),
    "sine": case(sine, (3, 7, 1)),
    "sine, aliased start": case(sine, (3, 2, -2), p0=[-1, 40, 9]),
    "sine, bounds": case(sine, (3, 7, 1), bounds=([0, 0, -4], [10, 15, 4])),
    "sine, period": case(lambda t, a, period: sine(t, a, 2 * np.pi / period, 0), (3, 0.9)),
    "sine, aliased period": case(
        lambda t, a, period: sine(t, a, 2 * np.pi / period, 0), (3, 0.9), p0=[1, 0.01]
    ),
    "sine, high frequency": case(
        lambda t, a, frequency: sine(t, a, frequency, 0),
        (3, 9000),
        np.sort(np.random.default_rng(3).uniform(0, 10, 300)),
        escape="pursuit",
        max_evals=4000,
    ),
    "two sines": case(two_sines, (3, 7, 1, 2.2)),
    "peak": case(peak, (20, 460, 8), np.linspace(400, 500, 60)),
    "two peaks": case(two_peaks, (3, 2, 0.5, 2, 7, 1), max_evals=2000),
    "two exponentials": case(two_decays, (3, 2, 1, 0.1)),
    "small scale": case(decay, (3e4, 2e-6), TIMES * 1e5),
    "active bound": case(decay, (3, 0.7), bounds=(0, [2, 5])),
    "fixed parameter": case(peak, (3, 4, 1), bounds=([0, 4, 0], [9, 4, 9])),
    "jac": case(decay, (3, 0.7), jac=decay_jacobian),
    "wrong jac": case(decay, (3, 0.7), jac=lambda *values: -decay_jacobian(*values)),
    "autograd": case(lambda t, a, b: a * anp.exp(-b * t), (3, 0.7), jac="autograd", max_evals=50),
    **{f"loss={name}": case(decay, (3, 0.7), outliers=True, loss=name) for name in LOSS_NAMES},
    "robust sine": case(sine, (3, 4, 1), outliers=True, loss="soft_l1", f_scale=0.1),
    "sigma": case(decay, (3, 0.7), sigma=0.05 + 0.01 * TIMES, absolute_sigma=True),
    "sigma matrix": case(
        decay, (3, 0.7), sigma=0.01 * 0.5 ** abs(TIMES[:, None] - TIMES), jac=decay_jacobian
    ),
    "method=dogbox": case(decay, (3, 0.7), method="dogbox", max_evals=200),
    "constrained": case(decay, (3, 0.7), constraints=LinearConstraint([1, 1], ub=3)),
    "equality": case(peak, (3, 4, 1), constraints=LinearConstraint([1, 0, 1], 5, 5), max_evals=500),
    "keep_feasible": case(
        decay, (3, 0.7), constraints=NonlinearConstraint(lambda x: x @ x, 0, 6, keep_feasible=True)
    ),
    "integrality": case(sine, (3, 7, 1), bounds=(0, 12), integrality=[False, True, False]),
    "noise": case(decay, (3, 0.7), noise=0.01),
    "noise, max_evals": case(decay, (3, 0.7), noise=0.01, max_evals=400),
    **{f"max_evals={count}": case(sine, (3, 7, 1), max_evals=count) for count in (3, 25, 150)},
    "workers": case(sine, (3, 7, 1), worker_count=3, max_evals=500),
    "undetermined": case(lambda t, a, b, c: a * b * t + c, (2, 3, 1)),
    "unused parameter": case(lambda t, a, b: a * t, (2, 3)),
    "NaN region": case(lambda t, a, b: a * np.sqrt(t + b), (2, 0.2)),
    "many residuals": case(peak, (3, 4, 1), np.linspace(0, 10, 20_000), max_evals=200),
}
case = make_residual_case
RESIDUAL_CASES = {
    "zero residual": case(rosenbrock_residuals, [-1.2, 1]),
    "30 parameters": case(rosenbrock_residuals, np.zeros(30), max_evals=1500),
    "no start": case(decay_residuals, bounds=([0, 0], [10, 10])),
    "underdetermined": case(lambda x: [x @ x - 1], [2, 1, 0.5]),
    "asymptote": case(lambda x: [1 / (1 + x[0] ** 2), x[1]], [1, 1]),
    "single precision": case(lambda x: decay_residuals(x).astype(np.float32), [1, 1]),
    "target": case(decay_residuals, [1, 1], target=0.1),
    "3-point": case(decay_residuals, [1, 1], jac="3-point", x_scale="jac", max_evals=200),
    "callable loss": case(
        decay_residuals,
        [1, 1],
        loss=lambda z: np.array([np.log1p(z), 1 / (1 + z), -1 / (1 + z) ** 2]),
        max_evals=200,
    ),
    "names": case(
        lambda x: decay_residuals([x["amplitude"], x["rate"]]) + x["offset"],
        bounds={"amplitude": Integer(0, 9), "rate": (0, 5), "offset": Choice([0, 0.5])},
    ),
    "only integers": case(lambda x: decay_residuals(x / 10), bounds=[Integer(0, 50)] * 2),
    "vectorized": case(
        lambda x: decay(TIMES[:, None], *x) - DECAY_DATA[:, None], [1, 1], vectorized=True
    ),
    "user's local": case(decay_residuals, [1, 1], local=descend_by_gauss_newton, max_evals=200),
    "local=BFGS": case(decay_residuals, [1, 1], local="BFGS", max_evals=200),
    **{
        f"escape={name}": case(decay_residuals, [1, 1], escape=name, max_evals=300)
        for name in ("decades", "pursuit", "yao")
    },
    "checkpoint": make_resumed_case(
        *(case(decay_residuals, [1, 1], max_evals=count) for count in (80, 250))
    ),
    "checkpoint, jac": make_resumed_case(
        *(
            case(decay_residuals, [1, 1], jac=lambda x: decay_jacobian(TIMES, *x), max_evals=count)
            for count in (40, 120)
        )
    ),
}

CASES = {f"fit, curve_fit: {name}": case for name, case in CURVE_CASES.items()} | {
    f"fit, least_squares: {name}": case for name, case in RESIDUAL_CASES.items()
}
