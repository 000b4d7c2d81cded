"""The design matrix and the Hessian of a polynomial regression, for `polynomial` and `quadratic`.

Notation, for k points in n variables and t terms:
    points  (k, n)  centered and of order one, or the normal equations are ill-conditioned
    design  (t, k)  the transposed design matrix: each term's weighted values at the points
A monomial is the sorted tuple of its variables' indices: (0, 0, 2) is x[0]**2 * x[2].
"""

from functools import cache
from itertools import combinations_with_replacement

import numpy as np

from dyntunnel.problem.arrays import Array, Indices

#: The relative increase of the normal matrix's diagonal, which keeps it nonsingular.
RIDGE = 1e-12


@cache
def list_monomials(variable_count: int, degree: int) -> tuple[tuple[int, ...], ...]:
    """Return the nonconstant monomials up to `degree`, by degree and then lexicographically."""
    return tuple(
        monomial
        for each_degree in range(1, degree + 1)
        for monomial in combinations_with_replacement(range(variable_count), each_degree)
    )


def build_design_matrix(
    points: Array, weights: Array, degree: int, extra_rows: Array | None = None
) -> Array:
    """Return the rows of `list_monomials`, then the weighted `extra_rows`, then the constant.

    Rows are written in place, because this function accounts for much of the search's overhead.
    """
    point_count, variable_count = points.shape
    coordinates = points.T.copy()
    extra_count = 0 if extra_rows is None else len(extra_rows)
    design = np.empty((len(list_monomials(variable_count, degree)) + extra_count + 1, point_count))
    np.multiply(coordinates, weights, out=design[:variable_count])
    start = variable_count
    # Each monomial times each variable from its last one onward gives the next degree, in order.
    for row, monomial in enumerate(list_monomials(variable_count, degree - 1)):
        stop = start + variable_count - monomial[-1]
        np.multiply(design[row], coordinates[monomial[-1] :], out=design[start:stop])
        start = stop
    if extra_rows is not None:
        design[start:-1] = extra_rows
    design[-1] = weights
    return design


def extract_hessian(coefficients: Array, variable_count: int, degree: int) -> Array:
    """Return the Hessian at 0 from coefficients in the order of `build_design_matrix`.

    For degree 1, the `variable_count` coefficients after the linear ones belong to the squares.
    """
    indices = _get_hessian_indices(variable_count, degree)
    triangle = np.zeros((variable_count, variable_count))
    triangle[indices] = coefficients[variable_count : variable_count + len(indices[0])]
    return triangle + triangle.T


@cache
def _get_hessian_indices(variable_count: int, degree: int) -> tuple[Indices, ...]:
    return np.triu_indices(variable_count) if degree > 1 else np.diag_indices(variable_count)
