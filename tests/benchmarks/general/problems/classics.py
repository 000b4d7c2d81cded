"""Classic test functions: those of ``opfunu``, and well-known ones that it lacks."""

import inspect
import warnings
from functools import cache

import numpy as np
from numpy import cos, exp, pi, sin, sqrt
from scipy.optimize import minimize

NOISY_FUNCTIONS = {"Quartic", "Stochastic", "XinSheYang01"}
SHEKEL_CENTERS = np.array(
    [
        *([coordinate] * 4 for coordinate in (4, 1, 8, 6)),
        *(pair * 2 for pair in ([3, 7], [2, 9])),
        [5, 5, 3, 3],
        *(pair * 2 for pair in ([8, 1], [6, 2], [7, 3.6])),
    ]
)
SHEKEL_WIDTHS = np.array([0.1, 0.2, 0.2, 0.4, 0.4, 0.6, 0.3, 0.7, 0.5, 0.5])


def get_one_based_indices(x):
    return np.arange(1, len(x) + 1)


def make_shekel(term_count):
    centers, widths = SHEKEL_CENTERS[:term_count], SHEKEL_WIDTHS[:term_count]
    return lambda x: -np.sum(1 / (((x - centers) ** 2).sum(axis=1) + widths))


def evaluate_shubert(x):
    j = np.arange(1, 6)
    return np.prod((j * cos(np.outer(x, j + 1) + j)).sum(axis=1))


def evaluate_weierstrass(x):
    a, b = 0.5 ** np.arange(21), 3.0 ** np.arange(21)
    return np.sum(a * cos(2 * pi * np.outer(x + 0.5, b))) - len(x) * np.sum(a * cos(pi * b))


def evaluate_whitley(x):
    y = 100 * (x[:, None] ** 2 - x) ** 2 + (1 - x) ** 2
    return np.sum(y**2 / 4000 - cos(y) + 1)


def evaluate_pinter(x):
    i, previous, following = get_one_based_indices(x), np.roll(x, 1), np.roll(x, -1)
    a = previous * sin(x) + sin(following)
    b = previous**2 - 2 * x + 3 * following - cos(x) + 1
    return np.sum(i * x**2 + 20 * i * sin(a) ** 2 + i * np.log10(1 + i * b**2))


def evaluate_trigonometric(x):
    u = (x - 0.9) ** 2
    return 1 + np.sum(8 * sin(7 * u) ** 2 + 6 * sin(14 * u) ** 2 + u)


def evaluate_schaffer(x):
    u = x[:-1] ** 2 + x[1:] ** 2
    return np.sum(0.5 + (sin(sqrt(u)) ** 2 - 0.5) / (1 + 0.001 * u) ** 2)


def evaluate_stretched_v(x):
    u = x[:-1] ** 2 + x[1:] ** 2
    return np.sum(u**0.25 * (sin(50 * u**0.1) ** 2 + 0.1))


def evaluate_powell(x):
    a, b, c, d = x
    return (a + 10 * b) ** 2 + 5 * (c - d) ** 2 + (b - 2 * c) ** 4 + 10 * (a - d) ** 4


def evaluate_trefethen(point):
    x, y = point
    oscillation = exp(sin(50 * x)) + sin(60 * exp(y)) + sin(70 * sin(x)) + sin(sin(80 * y))
    return oscillation - sin(10 * (x + y)) + (x * x + y * y) / 4


def evaluate_rosenbrock(x):
    return np.sum(100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2)


#: name: (function, lower, upper, minimizer). A scalar minimizer applies in any dimension.
ADDITIONAL_FUNCTIONS = {
    "Pinter": (evaluate_pinter, -10, 10, 0),
    "Powell": (evaluate_powell, -4, 5, [0] * 4),
    "Rastrigin": (lambda x: np.sum(x * x + 10 - 10 * cos(2 * pi * x)), -5.12, 5.12, 0),
    "Rosenbrock": (evaluate_rosenbrock, -30, 30, 1),
    "Schaffer": (evaluate_schaffer, -100, 100, 0),
    "Schwefel12": (lambda x: np.sum(np.cumsum(x) ** 2), -100, 100, 0),
    "Schwefel22": (lambda x: np.sum(abs(x)) + np.prod(abs(x)), -100, 100, 0),
    "Schwefel26": (lambda x: np.sum(418.9829 - x * sin(sqrt(abs(x)))), -500, 500, 420.968746),
    "Shekel05": (make_shekel(5), 0, 10, [4] * 4),
    "Shekel07": (make_shekel(7), 0, 10, [4] * 4),
    "Shekel10": (make_shekel(10), 0, 10, [4] * 4),
    "Shubert": (evaluate_shubert, -10, 10, [-7.0835, 4.858]),
    "Step": (lambda x: np.sum(np.floor(x + 0.5) ** 2), -100, 100, 0),
    "StretchedV": (evaluate_stretched_v, -10, 10, 0),
    "StyblinskiTang": (lambda x: np.sum(x**4 - 16 * x * x + 5 * x) / 2, -5, 5, -2.903534),
    "Trefethen": (evaluate_trefethen, -10, 10, [-0.0244031, 0.2106124]),
    "Trigonometric": (evaluate_trigonometric, -500, 500, 0.9),
    "Vincent": (lambda x: -np.sum(sin(10 * np.log(x))), 0.25, 10, 7.70628),
    "Wavy": (lambda x: 1 - np.mean(cos(10 * x) * exp(-x * x / 2)), -pi, pi, 0),
    "Weierstrass": (evaluate_weierstrass, -0.5, 0.5, 0),
    "Whitley": (evaluate_whitley, -10.24, 10.24, 1),
    "XinSheYang02": (lambda x: np.sum(abs(x)) * exp(-np.sum(sin(x * x))), -2 * pi, 2 * pi, 0),
}


def generate_opfunu_functions(dimension):
    """Yield the functions whose published minimizer attains their published minimum."""
    with warnings.catch_warnings(action="ignore"):
        from opfunu import name_based

    for name, function_class in inspect.getmembers(name_based, inspect.isclass):
        if name in {"Benchmark", "Mishra07", *NOISY_FUNCTIONS}:
            continue
        if dimension and not function_class().dim_changeable:
            continue
        function = function_class(ndim=dimension) if dimension else function_class()
        minimizer = np.array(function.x_global, dtype=float)
        if minimizer.shape != function.lb.shape:
            continue
        is_within_bounds = np.all((function.lb <= minimizer) & (minimizer <= function.ub))
        error = abs(function.evaluate(minimizer) - function.f_global)
        if is_within_bounds and error <= 1e-4 * max(1, abs(function.f_global)):
            yield name, (function.evaluate, function.lb, function.ub, minimizer)


@cache
def load_classics(dimension=None):
    """Map names to (function, lower, upper, minimizer). None selects each default dimension."""
    with np.errstate(all="ignore"):
        functions = dict(generate_opfunu_functions(dimension))
    for name, (function, lower, upper, minimizer) in ADDITIONAL_FUNCTIONS.items():
        if np.isscalar(minimizer) or not dimension:
            ones = np.ones(dimension or (2 if np.isscalar(minimizer) else len(minimizer)))
            functions[name] = (function, lower * ones, upper * ones, minimizer * ones)
    return dict(sorted(functions.items()))


@cache
def compute_minimum(name, dimension):
    """Return the minimum value, polished because the published minimizer is rounded."""
    function, lower, upper, minimizer = load_classics(dimension)[name]
    simplex = minimizer + np.vstack([0 * minimizer, 1e-5 * np.diag(upper - lower)])
    options = {"xatol": 1e-10, "fatol": 1e-10, "maxfev": 400, "initial_simplex": simplex}
    bounds = np.column_stack([lower, upper])
    return minimize(function, minimizer, method="Nelder-Mead", bounds=bounds, options=options).fun
