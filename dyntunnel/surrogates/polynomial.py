"""Polynomial regression of noisy values, with the degree selected by Akaike's criterion (AIC).

The candidate models are nested: a separable quadratic, a full quadratic, a cubic and a quartic.

Source: Akaike (1974), "A new look at the statistical model identification". The test for asymmetry
is this project's heuristic.

Notation, for k points in n variables, t terms and m constraints:
    points        (k, n)           centered and of order one
    outputs       (k, 1 + m)       the objective, which is noisy, and then the exact constraints
    terms         (t, max_degree)  the variable indices of each monomial; index n is the factor 1
    coefficients  (t, 1 + m)
"""

from dataclasses import dataclass
from functools import cache
from math import comb, log
from typing import NamedTuple

import numpy as np
from scipy.linalg import cholesky, solve_triangular

from dyntunnel.problem.arrays import Array, Indices
from dyntunnel.problem.tolerances import TINY

from .regression import RIDGE, build_design_matrix, extract_hessian, list_monomials


@dataclass(frozen=True)
class PolynomialRegressionOptions:
    #: The highest degree tried.
    max_degree: int = 4
    #: A degree with more terms is not tried, because the time of a fit is quadratic in the terms.
    max_terms: int = 500
    #: The points that a model requires per term, so that its residuals can estimate the variance.
    min_points_per_term: int = 2


OPTIONS = PolynomialRegressionOptions()


class Polynomial(NamedTuple):
    terms: Indices
    coefficients: Array
    #: The mean square of the objective's residuals, per degree of freedom.
    residual_variance: float

    def predict_outputs(self, z: Array) -> Array:
        """Return the outputs at `z`, of shape (1 + m,)."""
        return np.append(z, 1.0)[self.terms].prod(axis=1).dot(self.coefficients)

    def compute_jacobian(self, z: Array) -> Array:
        """Return the outputs' Jacobian at `z`, of shape (1 + m, n), by the product rule."""
        term_count = len(self.terms)
        factors = np.append(z, 1.0)[self.terms]
        term_gradients = np.zeros((term_count, len(z) + 1))
        for factor_index in range(OPTIONS.max_degree):
            cofactors = np.delete(factors, factor_index, axis=1).prod(axis=1)
            term_gradients[range(term_count), self.terms[:, factor_index]] += cofactors
        return self.coefficients.T.dot(term_gradients[:, :-1])


class PolynomialFit(NamedTuple):
    polynomial: Polynomial
    #: The Hessian of the objective's quadratic model, of shape (n, n).
    hessian: Array
    #: The z-score of odd terms beyond the largest model. Unlike even terms, such terms bias the
    #: location of the minimizer.
    asymmetry_score: float
    #: The objective's values minus the selected model's, of shape (k,).
    residuals: Array


def fit_polynomial(points: Array, outputs: Array) -> PolynomialFit:
    """Fit every model for which there are enough points, and select one for the objective."""
    point_count, variable_count = points.shape
    degree = select_max_degree(point_count, variable_count)
    terms, term_counts, design_rows = _order_terms(variable_count, degree)
    # The asymmetry test adds the terms z |z|^2 to a quadratic model, and z |z|^4 to a higher one.
    extra_rows = points.T * np.vecdot(points, points) ** (1.0 if degree <= 2 else 2.0)
    if degree == 1:
        extra_rows = np.vstack([points.T**2, extra_rows])
    rows = build_design_matrix(points, np.ones(point_count), degree, extra_rows)
    design = rows[design_rows].T.copy()
    normal_matrix = design.T @ design
    normal_matrix.flat[:: len(normal_matrix) + 1] += RIDGE * normal_matrix.diagonal() + TINY
    # The models are nested, so the leading blocks of one Cholesky factor solve all of them.
    factor = cholesky(normal_matrix, lower=True)
    means = outputs.mean(axis=0)
    projections = solve_triangular(factor, design.T @ (outputs - means), lower=True)

    def solve_model(term_count: int) -> Polynomial:
        leading_factor = factor[:term_count, :term_count]
        coefficients = solve_triangular(leading_factor.T, projections[:term_count])
        residuals = design[:, :term_count] @ coefficients[:, 0] + means[0] - outputs[:, 0]
        coefficients[0] += means
        variance = residuals.dot(residuals) / max(point_count - term_count, 1)
        return Polynomial(terms[:term_count], coefficients, variance)

    def compute_aic(model: Polynomial) -> float:
        return point_count * log(model.residual_variance + TINY) + 2 * len(model.terms)

    models = [solve_model(term_count) for term_count in term_counts]
    selected, largest = min(models, key=compute_aic), models[-1]
    # The constraints have no noise to overfit, so they keep the largest model.
    coefficients = largest.coefficients.copy()
    coefficients[:, 0] = 0
    coefficients[: len(selected.terms), 0] = selected.coefficients[:, 0]

    quadratic = models[1] if len(models) > 1 else models[0]
    hessian_coefficients = np.zeros(len(rows))
    hessian_coefficients[design_rows[: len(quadratic.terms)]] = quadratic.coefficients[:, 0]
    # Without asymmetry, this statistic is about chi-squared with n degrees of freedom.
    odd_projections = projections[term_counts[-1] :, 0]
    chi_squared = np.sum(odd_projections**2) / (largest.residual_variance + TINY)
    fitted_values = design[:, : len(largest.terms)] @ coefficients[:, 0]
    return PolynomialFit(
        polynomial=Polynomial(largest.terms, coefficients, selected.residual_variance),
        hessian=extract_hessian(hessian_coefficients, variable_count, degree),
        asymmetry_score=(chi_squared - variable_count) / (2 * variable_count) ** 0.5,
        residuals=outputs[:, 0] - fitted_values,
    )


def get_min_sample_count(variable_count: int) -> int:
    """Return the number of points that the separable model requires."""
    return OPTIONS.min_points_per_term * (2 * variable_count + 1)


def select_max_degree(point_count: int, variable_count: int) -> int:
    """Return the highest degree that can be fitted in full, or 1 for the separable model alone."""
    max_terms = min(OPTIONS.max_terms, point_count // OPTIONS.min_points_per_term)
    degrees = range(2, OPTIONS.max_degree + 1)
    return max((d for d in degrees if comb(variable_count + d, d) <= max_terms), default=1)


@cache
def _order_terms(variable_count: int, degree: int) -> tuple[Indices, list[int], list[int]]:
    """Return the terms in nested order, each model's term count, and the design rows in that order.

    The rows of the asymmetry test come last, and have no terms.
    """
    monomials = list_monomials(variable_count, degree)
    squares = [(i, i) for i in range(variable_count)]
    if degree == 1:
        monomials += tuple(squares)
    terms = list(dict.fromkeys([(), *monomials[:variable_count], *squares, *monomials]))
    term_counts = [2 * variable_count + 1]
    term_counts += [comb(variable_count + d, d) for d in range(2, degree + 1)]
    row_by_term = {(): -1} | {term: row for row, term in enumerate(monomials)}
    rows = [*map(row_by_term.__getitem__, terms), *range(-1 - variable_count, -1)]
    padded_terms = [[*term, *[variable_count] * (OPTIONS.max_degree - len(term))] for term in terms]
    return np.array(padded_terms), term_counts, rows
