"""The loss functions of `scipy.optimize.least_squares`.

With residuals r (m,), the scale C (`f_scale`) and z = (r / C)^2, the cost is C^2 sum(rho(z)) / 2.
"""

from collections.abc import Callable
from dataclasses import dataclass
from math import inf
from typing import Any

import numpy as np

from dyntunnel.problem.arrays import Array
from dyntunnel.problem.tolerances import TINY
from dyntunnel.problem.validation import read_real, read_real_array

#: Maps z to rho(z) and its first and second derivatives.
type Rho = Callable[[Array], Any]


def _evaluate_soft_l1(z: Array) -> tuple[Array, ...]:
    root = np.sqrt(1 + z)
    return 2 * z / (root + 1), 1 / root, -0.5 / root**3


def _evaluate_huber(z: Array) -> tuple[Array, ...]:
    root = np.sqrt(np.maximum(z, 1))
    return np.where(z <= 1, z, 2 * root - 1), 1 / root, np.where(z <= 1, 0, -0.5 / root**3)


def _evaluate_cauchy(z: Array) -> tuple[Array, ...]:
    return np.log1p(z), 1 / (1 + z), -1 / (1 + z) ** 2


def _evaluate_arctan(z: Array) -> tuple[Array, ...]:
    derivative = 1 / (1 + z * z)
    return np.arctan(z), derivative, -2 * z * derivative**2


LOSSES = {
    "linear": None,
    "soft_l1": _evaluate_soft_l1,
    "huber": _evaluate_huber,
    "cauchy": _evaluate_cauchy,
    "arctan": _evaluate_arctan,
}


@dataclass(frozen=True)
class Loss:
    #: None for ordinary least squares.
    rho: Rho | None
    scale: float

    def compute_cost(self, residuals: Array) -> float:
        sum_of_squares = float(np.vdot(residuals, residuals))  # vdot does not warn of overflow.
        if self.rho is None or not sum_of_squares < inf:
            return sum_of_squares / 2
        with np.errstate(all="ignore"):
            return float(self._evaluate_rho(residuals)[0].sum()) * self.scale**2 / 2

    def compute_costs(self, rows: Array) -> Array:
        """Return the cost of each row of residuals."""
        with np.errstate(all="ignore"):
            sums_of_squares = np.vecdot(rows, rows)
            if self.rho is None:
                return sums_of_squares / 2
            costs, is_finite = sums_of_squares / 2, sums_of_squares < inf
            if is_finite.any():
                sums = self._evaluate_rho(rows[is_finite])[0].sum(axis=1)
                costs[is_finite] = sums * self.scale**2 / 2
            return costs

    def compute_weights(self, residuals: Array) -> tuple[Array, Array]:
        """Return the IRLS weights rho'(z), and the cost's second derivative by each residual."""
        _, first, second = self._evaluate_rho(residuals)
        return first, first + 2 * second * (residuals / self.scale) ** 2

    def compute_scaling(
        self, residuals: Array, min_curvature_fraction: float
    ) -> tuple[Array, Array]:
        """Return factors on the Jacobian and on the residuals that give the cost's gradient.

        The curvature of each residual is at least `min_curvature_fraction` of its IRLS weight.
        """
        weights, curvatures = self.compute_weights(residuals)
        # fmax skips the NaN curvature of a residual whose square overflows.
        roots = np.sqrt(np.fmax(curvatures, min_curvature_fraction * weights) + TINY)
        return roots, weights / roots

    def compute_gradient(self, residuals: Array) -> Array:
        """Return the gradient of the cost with respect to the residuals."""
        return residuals if self.rho is None else residuals * self._evaluate_rho(residuals)[1]

    def transform_residuals(self, residuals: Array) -> tuple[Array, Array | float]:
        """Return t such that the cost is |t|^2 / 2, and the elementwise derivative dt/dr."""
        if self.rho is None:
            return residuals, 1.0
        rho, first, _ = self._evaluate_rho(residuals)
        transformed = np.copysign(self.scale * np.sqrt(rho), residuals)
        derivatives = np.where(transformed != 0, first * residuals / transformed, np.sqrt(first))
        return transformed, derivatives

    def _evaluate_rho(self, residuals: Array) -> Any:
        assert self.rho is not None
        z = (residuals / self.scale) ** 2
        if self.rho in LOSSES.values():
            return self.rho(z)
        values = read_real_array("the return value of loss", self.rho(z.ravel()))
        if values.shape != (expected := (3, z.size)):
            raise ValueError(f"loss must return shape {expected}, not {values.shape}")
        return values.reshape(3, *z.shape)


def read_loss(loss: Any, f_scale: Any) -> Loss:
    if not callable(loss) and not (isinstance(loss, str) and loss in LOSSES):
        raise ValueError(f"loss must be a function or one of {', '.join(LOSSES)}, not {loss!r:.80}")
    scalar = np.asarray(f_scale).item() if np.size(f_scale) == 1 else f_scale
    scale = read_real("f_scale", scalar, 0, strict=True)
    return Loss(loss if callable(loss) else LOSSES[loss], scale)
