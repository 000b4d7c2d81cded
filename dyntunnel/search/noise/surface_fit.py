"""Fit the response surface's polynomials when noise has heavy tails or affects the constraints.

Notation, for k samples in n variables with m constraints:
    points   (k, n)
    outputs  (k, 1 + m)  the objective, followed by g and h
"""

from dataclasses import dataclass
from math import sqrt
from typing import NamedTuple

import numpy as np

from dyntunnel.problem.arrays import Array, Mask
from dyntunnel.problem.tolerances import TINY
from dyntunnel.surrogates.polynomial import Polynomial, fit_polynomial, select_max_degree
from dyntunnel.surrogates.regression import RIDGE, build_design_matrix

from .outliers import OPTIONS as OUTLIER_OPTIONS
from .outliers import clip_residuals, compute_scales


@dataclass(frozen=True)
class SurfaceFitOptions:
    #: A robust fit needs this many times the samples per term of a plain one.
    robust_sample_factor: int = 3
    robust_iterations: int = 8
    #: Outliers depend on the position if there are this many, and a linear model explains their
    #: occurrence with this z-score.
    min_systematic_outliers: int = 8
    dependence_z_score: float = 8.0
    #: A constraint is active within this many standard deviations of its boundary.
    active_deviations: float = 1.0


OPTIONS = SurfaceFitOptions()


class NoiseEstimate(NamedTuple):
    """The noise of each output at the center of the region. An exact output has variance 0."""

    variances: Array
    #: The variances of pseudo-observations, which apply to the outputs that have heavy tails.
    robust_variances: Array
    has_heavy_tails: Mask
    #: The relative standard errors of the two kinds of variance.
    relative_error: float
    robust_error: float


def suppress_outliers(points: Array, outputs: Array, noise: NoiseEstimate) -> tuple[Array, Array]:
    """Return `outputs` with pseudo-observations in heavy-tailed columns, and their variances."""
    outputs, variances = outputs.copy(), noise.variances.copy()
    for column in np.flatnonzero(noise.has_heavy_tails):
        residuals = _compute_robust_residuals(points, outputs[:, column])
        if not _are_outliers_systematic(points, residuals):
            outputs[:, column] += clip_residuals(residuals) - residuals
            variances[column] = noise.robust_variances[column]
    return outputs, variances


def has_interior_outlier(points: Array, residuals: Array) -> bool:
    """Return whether a residual is extreme near the center, where the model is most accurate."""
    limit = OUTLIER_OPTIONS.outlier_distance * compute_scales(residuals)
    return bool(limit) and bool(np.any(abs(residuals[np.vecdot(points, points) < 1]) > limit))


def refit_noisy_constraints(
    model: Polynomial, points: Array, outputs: Array, variances: Array
) -> None:
    """Select the degree of each noisy constraint, which `fit_polynomial` takes to be exact."""
    for column in 1 + np.flatnonzero(variances[1:]):
        polynomial = fit_polynomial(points, outputs[:, [column]]).polynomial
        model.coefficients[:, column] = polynomial.coefficients[:, 0]


def estimate_lagrangian_weights(
    model: Polynomial, z: Array, margins: Array, variances: Array, inequality_count: int
) -> Array:
    """Return 1 for the objective, and the Lagrange multiplier of each constraint at `z`."""
    values, jacobian = model.predict_outputs(z) + margins, model.compute_jacobian(z)
    is_active = values > -OPTIONS.active_deviations * np.sqrt(variances)
    is_active[1 + inequality_count :] = True
    is_active[0] = False
    weights = np.zeros(len(values))
    norms = np.linalg.norm(jacobian, axis=1)
    is_active &= norms > 0
    normals = jacobian[is_active] / norms[is_active, None]
    weights[is_active] = np.linalg.lstsq(normals.T, -jacobian[0])[0] / norms[is_active]
    weights[0] = 1
    return weights


def _compute_robust_residuals(points: Array, values: Array) -> Array:
    """Fit Huber's regression by iteratively reweighted least squares."""
    point_count, variable_count = points.shape
    degree = select_max_degree(point_count // OPTIONS.robust_sample_factor, variable_count)
    squares = points.T**2 if degree == 1 else None
    design = build_design_matrix(points, np.ones(point_count), degree, squares)
    residuals = values = values - np.median(values)
    for _ in range(OPTIONS.robust_iterations):
        if not (limit := OUTLIER_OPTIONS.clipping_distance * compute_scales(residuals)):
            break
        weighted = design * (limit / np.maximum(abs(residuals), limit))
        normal_matrix = weighted @ design.T
        normal_matrix.flat[:: len(design) + 1] += RIDGE * normal_matrix.diagonal() + TINY
        residuals = values - np.linalg.solve(normal_matrix, weighted @ values) @ design
    return residuals


def _are_outliers_systematic(points: Array, residuals: Array) -> bool:
    """Return whether outliers are likelier toward one side, so that they shift the minimizer.

    That is the case for a risk of a rare large loss, whose mean is part of the objective.
    """
    limit = OUTLIER_OPTIONS.outlier_distance * compute_scales(residuals)
    signs = np.where(abs(residuals) > limit, np.sign(residuals), 0)
    if np.count_nonzero(signs) < OPTIONS.min_systematic_outliers or not np.var(signs):
        return False
    offsets, degrees_of_freedom = points - points.mean(axis=0), points.shape[1]
    explained = offsets @ np.linalg.lstsq(offsets, signs)[0]
    chi_squared = explained @ explained / np.var(signs)
    excess = OPTIONS.dependence_z_score * sqrt(2 * degrees_of_freedom)
    return bool(chi_squared > degrees_of_freedom + excess)
