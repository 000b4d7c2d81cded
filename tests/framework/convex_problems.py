"""Random, badly scaled convex problems with a known minimizer."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.optimize import LinearConstraint, NonlinearConstraint

# Strictly convex scalar functions with their minimum at 0, and their derivatives.
PROFILES = {
    "square": (lambda y: y * y, lambda y: 2 * y),
    "hyperbola": (lambda y: y * y / (1 + np.sqrt(1 + y * y)), lambda y: y / np.sqrt(1 + y * y)),
    "quartic": (lambda y: y * y + y**4 / 100, lambda y: 2 * y + y**3 / 25),
}


class ConvexProblem(NamedTuple):
    fun: Callable
    x0: np.ndarray
    options: dict
    #: Maps x to its maximum-norm distance from the minimizer, in unscaled coordinates.
    compute_error: Callable


def generate_convex_function(profile_name, size, rng):
    """Return a strictly convex function with its minimum at 0, and its gradient."""
    is_rotated = rng.random() < 0.7
    rotation = np.linalg.qr(rng.normal(size=(size, size))).Q if is_rotated else np.eye(size)
    matrix = rotation * 10 ** rng.uniform(0, rng.uniform(0, 2), (size, 1))
    profile, derivative = PROFILES[profile_name]
    return lambda z: profile(matrix @ z).sum(), lambda z: derivative(matrix @ z) @ matrix


def generate_convex_problem(seed, size, is_constrained, has_gradient):
    """Return a problem whose minimizer is z = 0, where x = offset + scale * z.

    The linear term is a combination of the normals of the active bounds and constraints, so that
    the KKT conditions hold at z = 0 with nonzero multipliers.
    """
    rng = np.random.default_rng(seed)
    function, gradient = generate_convex_function(rng.choice(list(PROFILES)), size, rng)
    scale = 10 ** (rng.uniform(-7, 7) + rng.choice([0, 1, 4]) * rng.uniform(-1, 1, size))
    shift = rng.normal(size=size) + rng.choice([0, 0, 1e5 if is_constrained else 1e7])
    offset, linear_term = scale * shift, np.zeros(size)
    value_scale, value_offset = 10 ** rng.uniform(-9, 9), rng.choice([0, 1, -100])
    z0 = rng.normal(size=size) * rng.choice([1, 1, 100])
    options = {"jac": has_gradient}
    if rng.random() < 0.4:
        lower, upper = -rng.uniform(1, 9, size), rng.uniform(1, 9, size)
        is_active = rng.random(size) < 0.2
        lower[is_active], linear_term[is_active] = 0, rng.uniform(0.5, 2, is_active.sum())
        options["bounds"] = offset[:, None] + scale[:, None] * np.column_stack([lower, upper])
    if is_constrained:
        rows = rng.normal(size=(min(1 + size // 4, 8), size))
        linear_term += rng.normal(size=len(rows)) @ rows
        # Duplicate and linearly dependent rows make the equality Jacobian rank-deficient.
        rows = np.vstack([rows, rows[:1], rng.normal(size=(2, len(rows))) @ rows])
        normal, center = rng.normal(size=size), rng.normal(size=size)
        linear_term += rng.uniform(0.5, 2) * normal + center / np.linalg.norm(center)
        options["constraints"] = [
            {"type": "eq", "fun": lambda x: rows @ ((x - offset) / scale)},
            LinearConstraint(np.outer([1, 2], normal / scale), normal @ shift * np.array([1, 2])),
            NonlinearConstraint(
                lambda x: (((x - offset) / scale - center) ** 2).sum(), -np.inf, center @ center
            ),
        ]

    def fun(x):
        z = (x - offset) / scale
        value = value_scale * (function(z) + linear_term @ z + value_offset)
        return (value, value_scale * (gradient(z) + linear_term) / scale) if has_gradient else value

    starts_at_origin = abs(shift).max() < 10 and rng.random() < 0.4
    x0 = np.zeros(size) if starts_at_origin else offset + scale * z0
    return ConvexProblem(fun, x0, options, lambda x: abs((x - offset) / scale).max())
