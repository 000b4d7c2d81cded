"""Many small linear least-squares problems with bounds, solved together by their normal equations.

Source: M. Hintermüller, K. Ito and K. Kunisch, "The Primal-Dual Active Set Strategy as a Semismooth
Newton Method", 2002. A robust loss is minimized by iteratively reweighted least squares (IRLS).

Each of c problems has residuals r (m,) and a Jacobian J (m, n) with column norms D (n,). It is held
as H = (J / D)^T (J / D), of shape (c, n, n), and g = (J / D)^T r, of shape (c, n).
"""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from dyntunnel.fitting.residuals.loss import Loss
from dyntunnel.problem.arrays import Array, Indices, Mask


@dataclass(frozen=True)
class NormalEquationsOptions:
    #: Added to the diagonal of H, which is 1, so that dependent columns have a solution.
    ridge: float = 1e-13
    #: The limit on the updates of the active set, which can cycle.
    max_active_set_updates: int = 8


OPTIONS = NormalEquationsOptions()


class NormalEquations(NamedTuple):
    #: H. A column of J that is 0 or not finite has zeros here and in g, and a norm of 1.
    matrices: Array
    #: g.
    gradients: Array
    #: D.
    column_norms: Array

    @classmethod
    def from_rows(cls, rows: Array, residuals: Array) -> Self:
        """Reduce the transposed Jacobians `rows` (c, n, m) and the `residuals` (c, m)."""
        size = rows.shape[1]
        products = np.empty((len(rows), size, size))
        for index in range(size):
            row = np.vecdot(rows[:, index, None], rows[:, index:])
            products[:, index, index:] = products[:, index:, index] = row
        gradients = np.vecdot(rows, residuals[:, None])
        norms = np.sqrt(products.diagonal(axis1=1, axis2=2))
        is_usable = (norms > 0) & (norms < np.inf)
        if not is_usable.all():
            norms[~is_usable] = 1
            products[~(is_usable[:, None] & is_usable[:, :, None])] = gradients[~is_usable] = 0
        return cls(products / (norms[:, None] * norms[:, :, None]), gradients / norms, norms)

    def select_problems(self, rows: Indices | Mask) -> Self:
        return type(self)(*(array[rows] for array in self))

    def assign_rows(self, rows: Indices | slice, source: NormalEquations) -> None:
        for array, new_rows in zip(self, source, strict=True):
            array[rows] = new_rows

    def permute_variables(self, permutations: Indices, signs: Array) -> Self:
        """Return the equations for the variables ``signs * s[permutations]`` of each problem."""
        rows = np.arange(len(signs))[:, None]
        matrices = self.matrices[rows[:, None], permutations[:, :, None], permutations[:, None]]
        return type(self)(
            matrices * signs[:, None] * signs[:, :, None],
            self.gradients[rows, permutations] * signs,
            self.column_norms[rows, permutations],
        )

    def predict_reductions(self, steps: Array) -> Array:
        """Return the decrease of each cost that the linear model predicts for its step."""
        scaled = steps * self.column_norms
        return -np.vecdot(scaled, self.gradients + np.matvec(self.matrices, scaled) / 2)

    def solve_steps(self, lower: Array, upper: Array, damping: Array | float = 0.0) -> Array:
        """Return each s within the bounds that minimizes |r + J s|^2 + |damping D s|^2."""
        matrices, norms = add_ridge(self.matrices, damping * damping), self.column_norms
        steps = _solve_systems(matrices, -self.gradients) / norms
        if (violating := np.flatnonzero(((steps < lower) | (steps > upper)).any(axis=1))).size:
            bounds = [(bound * norms)[violating] for bound in (lower, upper)]
            scaled_steps = _apply_bounds(
                matrices[violating], self.gradients[violating], (steps * norms)[violating], *bounds
            )
            steps[violating] = scaled_steps / norms[violating]
            steps = np.minimum(np.maximum(steps, lower), upper)
        return steps


def add_ridge(matrices: Array, damping: Array | float = 0.0) -> Array:
    """Return a nonsingular copy of H, with `damping` added to its diagonal."""
    matrices, size = matrices.copy(), matrices.shape[1]
    diagonals = matrices.reshape(len(matrices), size * size)[:, :: size + 1]
    diagonals += damping + OPTIONS.ridge
    return matrices


def solve_linear_steps(
    bases: Array, residuals: Array, bounds: tuple[Array, Array], loss: Loss, irls_count: int
) -> tuple[Array, Array]:
    """Return the coefficients of `bases` (c, k, m) to add to `residuals` (c, m), and the sums.

    With a robust `loss`, each of the `irls_count` solves minimizes an upper bound on the cost, so
    no step control is needed. A count of 0 gives ordinary least squares.
    """
    is_weighted = loss.rho is not None and irls_count > 0
    updated = residuals
    for _ in range(irls_count if is_weighted else 1):
        if is_weighted:
            weights = loss.compute_weights(updated)[0]
            roots = np.sqrt(np.nan_to_num(weights / weights.max(axis=1, keepdims=True), nan=1))
            system = NormalEquations.from_rows(bases * roots[:, None], residuals * roots)
        else:
            system = NormalEquations.from_rows(bases, residuals)
        steps = system.solve_steps(*bounds)
        updated = np.vecmat(steps, bases)
        updated += residuals
    return steps, updated


def _solve_systems(matrices: Array, right_sides: Array) -> Array:
    if matrices.shape[1] == 1:
        return right_sides / matrices[:, 0]
    return np.linalg.solve(matrices, right_sides[:, :, None])[:, :, 0]


def _apply_bounds(
    matrices: Array, gradients: Array, steps: Array, lower: Array, upper: Array
) -> Array:
    """Update the active sets, starting from the unconstrained solutions `steps`."""
    at_lower, at_upper, identity = steps < lower, steps > upper, np.eye(steps.shape[1])
    for _ in range(OPTIONS.max_active_set_updates):
        is_active = at_lower | at_upper
        right_sides = np.where(at_lower, lower, np.where(at_upper, upper, -gradients))
        steps = _solve_systems(np.where(is_active[:, :, None], identity, matrices), right_sides)
        multipliers = gradients + np.matvec(matrices, steps)
        previous_lower, previous_upper = at_lower, at_upper
        stays_fixed = is_active & (lower == upper)
        at_lower = np.where(is_active, at_lower & (multipliers > 0), steps < lower) | stays_fixed
        at_upper = np.where(is_active, at_upper & (multipliers < 0), steps > upper) & ~stays_fixed
        if np.array_equal(at_lower, previous_lower) and np.array_equal(at_upper, previous_upper):
            break
    return steps
