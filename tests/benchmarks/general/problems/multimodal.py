"""Low-dimensional multimodal functions, for benchmarking the enumeration of all local minima."""

import numpy as np
from numpy import cos, exp, pi, sin

from .classics import ADDITIONAL_FUNCTIONS, evaluate_shubert, make_shekel


def evaluate_six_hump_camel(point):
    x, y = point
    return (4 - 2.1 * x**2 + x**4 / 3) * x**2 + x * y + (4 * y**2 - 4) * y**2


def evaluate_three_hump_camel(point):
    x, y = point
    return 2 * x**2 - 1.05 * x**4 + x**6 / 6 + x * y + y**2


def evaluate_himmelblau(point):
    x, y = point
    return (x * x + y - 11) ** 2 + (x + y * y - 7) ** 2


def evaluate_branin(point):
    x, y = point
    return (y - 5.1 * x * x / (4 * pi**2) + 5 * x / pi - 6) ** 2 + (10 - 1.25 / pi) * cos(x) + 10


def evaluate_goldstein_price(point):
    x, y = point
    first_factor = 1 + (x + y + 1) ** 2 * (19 - 14 * x + 3 * x * x - 14 * y + 6 * x * y + 3 * y * y)
    polynomial = 18 - 32 * x + 12 * x * x + 48 * y - 36 * x * y + 27 * y * y
    return first_factor * (30 + (2 * x - 3 * y) ** 2 * polynomial)


def evaluate_mueller_brown(point):
    x, y = point[0] - np.array([1, 0, -0.5, -1]), point[1] - np.array([0, 0.5, 1.5, 1])
    quadratic_forms = (
        [-1, -1, -6.5, 0.7] * x * x + [0, 0, 11, 0.6] * x * y + [-10, -10, -6.5, 0.7] * y * y
    )
    return exp(quadratic_forms) @ [-200, -100, -170, 15]


def make_rotated_rastrigin(dimension):
    rotation = np.linalg.qr(np.random.default_rng(dimension).normal(size=(dimension, dimension)))[0]
    return lambda x: x @ x - 3 * np.sum(cos(2 * pi * (rotation @ x)))


def make_random_sinusoids(dimension, term_count):
    rng = np.random.default_rng([dimension, term_count])
    frequencies, phases = (
        rng.normal(0, 2, (term_count, dimension)),
        rng.uniform(0, 2 * pi, term_count),
    )
    return lambda x: x @ x / 2 + np.sum(sin(frequencies @ x + phases))


evaluate_styblinski_tang = ADDITIONAL_FUNCTIONS["StyblinskiTang"][0]
#: name: (function, bounds, inequality g with g <= 0 feasible, or None)
LANDSCAPES = {
    "Shubert 1-D": (evaluate_shubert, [(-10, 10)], None),
    "six-hump camel": (evaluate_six_hump_camel, [(-3, 3), (-2, 2)], None),
    "three-hump camel": (evaluate_three_hump_camel, [(-5, 5)] * 2, None),
    "Himmelblau": (evaluate_himmelblau, [(-5, 5)] * 2, None),
    "Branin": (evaluate_branin, [(-5, 10), (0, 15)], None),
    "Goldstein-Price": (evaluate_goldstein_price, [(-2, 2)] * 2, None),
    "Müller-Brown": (evaluate_mueller_brown, [(-1.5, 1.2), (-0.3, 2)], None),
    "Styblinski-Tang 3-D": (evaluate_styblinski_tang, [(-5, 5)] * 3, None),
    "Styblinski-Tang 5-D": (evaluate_styblinski_tang, [(-5, 5)] * 5, None),
    "Shekel 10": (make_shekel(10), [(0, 10)] * 4, None),
    "Rastrigin 2-D": (ADDITIONAL_FUNCTIONS["Rastrigin"][0], [(-5.12, 5.12)] * 2, None),
    "rotated Rastrigin 2-D": (make_rotated_rastrigin(2), [(-2, 2)] * 2, None),
    "random sinusoids 2-D": (make_random_sinusoids(2, 12), [(-3, 3)] * 2, None),
    "random sinusoids 3-D": (make_random_sinusoids(3, 8), [(-2, 2)] * 3, None),
    "camel outside a disk": (evaluate_six_hump_camel, [(-3, 3), (-2, 2)], lambda x: 1 - x @ x),
    "Himmelblau within a disk": (evaluate_himmelblau, [(-5, 5)] * 2, lambda x: x @ x - 12),
    "Shubert 2-D": (evaluate_shubert, [(-10, 10)] * 2, None),
}
