"""Minimize a polynomial model in the unit ball, under modeled constraints and bounds, by SLSQP.

Notation, for n variables and m constraints:
    z        (n,)      whitened coordinates, in which a step is z @ axes
    axes     (n, n)
    offsets  (1 + m,)  added to the model's outputs; that of the objective has no effect
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy.optimize import minimize

from dyntunnel.problem.arrays import Array
from dyntunnel.problem.tolerances import TINY
from dyntunnel.surrogates.polynomial import Polynomial


@dataclass(frozen=True)
class SubproblemOptions:
    #: SLSQP's ``ftol`` on the normalized model.
    tolerance: float = 1e-14
    #: SLSQP has failed if its solution's |z|^2 reaches this.
    max_squared_norm: float = 2.0


OPTIONS = SubproblemOptions()


class TrustRegion(NamedTuple):
    axes: Array
    #: The distances from the center to the upper bounds, followed by those to the lower bounds.
    bound_distances: Array


def solve_subproblem(
    model: Polynomial, region: TrustRegion, initial_z: Array, offsets: Array, inequality_count: int
) -> Array:
    """Return the model's minimizer, or `initial_z` if SLSQP fails."""
    center_z = np.zeros(len(initial_z))
    center_value = model.predict_outputs(center_z)[0]
    scales = 1 / (np.linalg.norm(model.compute_jacobian(center_z), axis=1) + TINY)
    scales[0] = 1 / (abs(model.coefficients[1:, 0]).max() + TINY)

    def build_model_constraint(constraint_type: str, rows: slice) -> dict[str, Any]:
        return {
            "type": constraint_type,
            "fun": lambda z: -((model.predict_outputs(z) + offsets) * scales)[rows],
            "jac": lambda z: -(model.compute_jacobian(z).T * scales).T[rows],
        }

    first_equality_row = 1 + inequality_count
    result = minimize(
        lambda z: (model.predict_outputs(z)[0] - center_value) * scales[0],
        initial_z,
        jac=lambda z: model.compute_jacobian(z)[0] * scales[0],
        method="SLSQP",
        constraints=[
            _build_region_constraint(region),
            build_model_constraint("ineq", slice(1, first_equality_row)),
            build_model_constraint("eq", slice(first_equality_row, None)),
        ],
        options={"ftol": OPTIONS.tolerance},
    )
    return result.x if result.x.dot(result.x) < OPTIONS.max_squared_norm else initial_z


def _build_region_constraint(region: TrustRegion) -> dict[str, Any]:
    """Return the trust region, and the bounds that intersect it, as inequalities in z."""
    normals, distances = np.hstack([region.axes, -region.axes]).T, region.bound_distances
    norms = np.linalg.norm(normals, axis=1)
    intersects = distances < norms
    normals = normals[intersects] / norms[intersects, None]
    distances = distances[intersects] / norms[intersects]
    return {
        "type": "ineq",
        "fun": lambda z: np.append(distances - normals @ z, 1 - z @ z),
        "jac": lambda z: -np.vstack([normals, 2 * z]),
    }
