"""Quadratic regression by weighted least squares, solved through the normal equations.

The model is c + gradient.x + x' hessian x / 2. The weights are this project's heuristic.

Notation, for k points in n variables:
    points  (k, n)  centered and of order one, or the normal equations are ill-conditioned
    values  (k,)

A residual's weight is 1 at the best value and 1 / (1 + weight_decay) at the median.
"""

from dataclasses import dataclass

import numpy as np

from dyntunnel.problem.arrays import Array
from dyntunnel.problem.tolerances import TINY

from .regression import RIDGE, build_design_matrix, extract_hessian


@dataclass(frozen=True)
class QuadraticRegressionOptions:
    #: A full Hessian requires more points than this per coefficient. Otherwise it is isotropic.
    min_points_per_coefficient: float = 1.5
    #: The floor on an eigenvalue's magnitude, relative to the largest, which keeps the step finite.
    min_curvature_ratio: float = 1e-9


OPTIONS = QuadraticRegressionOptions()


def find_quadratic_minimum(points: Array, values: Array, weight_decay: float = 0.0) -> Array | None:
    """Return the fitted model's minimizer, or None if the fit fails or has no positive curvature.

    Negative eigenvalues are replaced by their magnitudes, which gives a descent direction at 0.
    """
    try:
        gradient, hessian = fit_quadratic(points, values, weight_decay)
        eigenvalues, eigenvectors = np.linalg.eigh(hessian)
    except np.linalg.LinAlgError:
        return None
    curvatures = np.maximum(abs(eigenvalues), OPTIONS.min_curvature_ratio * eigenvalues[-1])
    minimizer = -eigenvectors.dot(gradient.dot(eigenvectors) / curvatures)
    return minimizer if eigenvalues[-1] > 0 and np.isfinite(minimizer).all() else None


def count_coefficients(variable_count: int) -> int:
    """Return the number of coefficients of a full quadratic model."""
    return (variable_count + 1) * (variable_count + 2) // 2


def fit_quadratic(points: Array, values: Array, weight_decay: float) -> tuple[Array, Array]:
    """Return the fitted model's gradient at 0, of shape (n,), and Hessian, of shape (n, n)."""
    point_count, variable_count = points.shape
    is_full = point_count > OPTIONS.min_points_per_coefficient * count_coefficients(variable_count)
    excesses = values - values.min()
    partitioned = excesses.copy()
    partitioned.partition(point_count // 2)  # The method has less overhead than `np.partition`.
    median_excess = partitioned[point_count // 2]
    weights = 1 / (1 + weight_decay * excesses / (median_excess + TINY))

    if is_full:
        degree, squared_norms = 2, None
    else:
        coordinates = points.T.copy()
        degree, squared_norms = 1, np.einsum("ij,ij->j", coordinates * weights, coordinates)[None]
    design = build_design_matrix(points, weights, degree, squared_norms)
    normal_matrix = design @ design.T
    diagonal = normal_matrix.ravel()[:: len(normal_matrix) + 1]  # A writable view.
    diagonal *= 1 + RIDGE
    diagonal += TINY
    coefficients = np.linalg.solve(normal_matrix, design.dot(excesses * weights))
    gradient = coefficients[:variable_count]
    if is_full:
        return gradient, extract_hessian(coefficients, variable_count, degree)
    return gradient, np.diag(np.full(variable_count, 2 * coefficients[variable_count]))
