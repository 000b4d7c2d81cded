"""Projection onto the constraints by Newton's method for underdetermined systems.

Each step is the minimum-norm solution of the linearized active constraints. The choice of the
active set and the margin inside the boundary are this project's heuristics.

Notation, for n variables in unit coordinates and m constraints (g <= 0, followed by h == 0):
    jacobian   (m, n)
    distances  (m,)    the signed distances to the linearized boundaries; positive where g > 0
"""

import numpy as np

from .arrays import Array
from .space.space import Space
from .tolerances import MIN_RELATIVE_STEP, TINY


def compute_row_scales(jacobian: Array) -> Array:
    """Return the factors that convert constraint values to first-order distances."""
    norms = np.linalg.norm(jacobian, axis=1)
    return 1 / np.where(norms > 0, norms, 1.0)


def compute_projection_step(
    space: Space,
    unit: Array,
    jacobian: Array,
    g: Array,
    h: Array,
    *,
    slack_factor: float,
    margin_fraction: float = 0.0,
    margin_factor: float = 1.0,
) -> Array:
    """Return one Newton step from `unit` toward the constraints.

    A satisfied inequality is active if its slack is within `slack_factor` times the largest
    violation. The step aims inside the inequalities by `margin_fraction` of that violation, or by
    enough to survive rounding if that is more. `margin_factor` multiplies the margin.
    """
    row_scales = compute_row_scales(jacobian)
    distances = np.append(g, h) * row_scales
    is_equality = np.arange(len(distances)) >= len(g)
    max_violation = np.where(is_equality, abs(distances), distances).max()
    rounding_margin = MIN_RELATIVE_STEP * abs(unit).max()
    margin = margin_factor * max(margin_fraction * max_violation, rounding_margin, TINY)

    is_active = is_equality | (distances > -slack_factor * max_violation - margin)
    normals = (jacobian * row_scales[:, None])[is_active]
    excesses = np.where(is_equality, distances, np.maximum(distances + margin, 0))[is_active]
    correction = np.linalg.lstsq(normals, excesses)[0]
    # Solve again without the variables that a bound blocks.
    normals[:, space.within(unit, correction) == 0] = 0
    return -np.linalg.lstsq(normals, excesses)[0]
