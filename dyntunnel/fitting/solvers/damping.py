"""The rules of the Levenberg-Marquardt method, for one descent or elementwise for a batch.

Sources: D. W. Marquardt, "An Algorithm for Least-Squares Estimation of Nonlinear Parameters", 1963;
H. B. Nielsen, "Damping Parameter in Marquardt's Method", 1999. The damping weights are this
project's heuristic.

With residuals r (m,) and their Jacobian J (m, n), a step s (n,) minimizes |r + J s|^2 + mu |W s|^2
within the bounds. mu is the damping, and the diagonal W holds the damping weights. The gain ratio
is the actual reduction of the cost divided by the predicted one.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from dyntunnel.problem.arrays import Array

#: Limits that keep the damping and its weights finite and nonzero.
MIN_DAMPING = 1e-30
MIN_WEIGHT, MAX_WEIGHT = 1e-30, 1e30


@dataclass(frozen=True)
class DampingOptions:
    #: The limit on the trial steps of an iteration.
    max_trials: int = 10
    #: mu at the start of a descent.
    initial_damping: float = 3e-3
    #: The smallest factor on mu in Nielsen's update, which applies at a gain ratio near 1.
    min_damping_factor: float = 0.2
    #: The factor on mu after the first rejected step. It doubles with each further rejection.
    rejection_damping_factor: float = 4
    #: The Gauss-Newton step of the convergence test is regularized by this fraction of each column.
    gauss_newton_damping: float = 1e-7
    #: Changing a parameter by its own scale is penalized like this fraction of the residual norm.
    relative_step_weight: float = 0.3
    #: If all trials fail, the point is a minimum if no column of J has a larger cosine with r.
    orthogonality_tolerance: float = 1e-3


OPTIONS = DampingOptions()


def update_damping(damping: Any, actual_reduction: Any, predicted_reduction: Any) -> Any:
    """Apply Nielsen's update for an accepted step, whose `actual_reduction` is positive."""
    gain_ratio = actual_reduction / np.maximum(predicted_reduction, actual_reduction)
    factor = np.maximum(OPTIONS.min_damping_factor, 1 - (2 * gain_ratio - 1) ** 3)
    return np.maximum(damping * factor, MIN_DAMPING)


def increase_damping(damping: Any, previous_rejection_count: Any) -> Any:
    return damping * OPTIONS.rejection_damping_factor * 2.0**previous_rejection_count


def compute_damping_weights(
    sensitivities: Array, column_norms: Array, scales: Array, cost: Any
) -> Array:
    """Return W for the nonlinear parameters, relative to their `column_norms`.

    A parameter's sensitivity is the norm of its column's component that is orthogonal to the linear
    parameters' columns. The penalty on relative change bounds the step of a parameter whose
    sensitivity vanishes.
    """
    penalties = OPTIONS.relative_step_weight * np.sqrt(2 * cost) / scales
    weights = np.hypot(sensitivities, penalties) / column_norms
    return np.minimum(np.maximum(weights, MIN_WEIGHT), MAX_WEIGHT)


def compute_gauss_newton_damping(weights: Array) -> Array:
    """Return the damping of the convergence test's step, which is 0 for linear parameters."""
    return OPTIONS.gauss_newton_damping * np.sign(weights)


def compute_cost_tolerance(cost: Any, relative_tolerance: float, rounding: Any) -> Any:
    """Return the smallest significant reduction. `rounding` is the norm of the model's errors."""
    return relative_tolerance * cost + rounding * (cost**0.5 + rounding)


def is_stationary(gradient: Array, lower: Array, upper: Array, cost: Any) -> Any:
    """`gradient` is for unit columns of J, and `lower` and `upper` bound the step."""
    can_descend = np.where(gradient > 0, lower < 0, upper > 0)
    optimality = abs(np.where(can_descend, gradient, 0)).max(axis=-1)
    return optimality < OPTIONS.orthogonality_tolerance * np.sqrt(2 * cost)
