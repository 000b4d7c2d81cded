"""A check of the user's Jacobian after a descent has stalled.

Near a minimum the gradient is too small to check, but the Jacobian is not.
"""

import numpy as np

from dyntunnel.fitting.residuals.fit_problem import get_fit
from dyntunnel.problem.arrays import compute_norms
from dyntunnel.problem.point import Point
from dyntunnel.problem.problem import Problem

#: A finite-difference column is reliable if forward and central ones agree to this fraction.
MAX_DIFFERENCE_ERROR = 1e-4


def check_jacobian(problem: Problem, point: Point) -> None:
    """Raise ValueError for a column that points the wrong way. An approximate one is accepted."""
    fit, free = get_fit(problem), problem.space.free_indices
    central = fit.estimate_output_jacobian(point, free, central=True)
    errors = compute_norms(fit.estimate_output_jacobian(point, free, central=False) - central)
    is_reliable = errors < MAX_DIFFERENCE_ERROR * compute_norms(central)
    is_wrong = is_reliable & (np.vecdot(fit.compute_jacobian(point, free), central) < 0)
    if is_wrong.any():
        raise ValueError(
            f"jac disagrees with finite differences at x={point.x}: column "
            f"{free[is_wrong.argmax()]} has the opposite direction"
        )
