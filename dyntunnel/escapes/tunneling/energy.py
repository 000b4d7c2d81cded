"""The energy function of Yao's dynamic tunneling algorithm.

Source: Y. Yao, "Dynamic Tunneling Algorithm for Global Optimization", 1989, as restated by J. Lü,
"Research into K-means Clustering Algorithm Based on Dynamic Tunneling System", 2009. The equation
numbers are Lü's.

Notation: x, of shape (n,), is in unit coordinates. The pole x* is a local minimum of f subject to
g_j(x) <= 0 (2), r = |x - x*|, h = (f(x) - f(x*)) / objective_scale, and z+ = max(z, 0) (4). The
published system has three terms:

    dx/dt = - grad f / r^(2 lambda)  -  sum_j k_j (g_j)+ grad g_j  -  k h+ grad f           (3)
              pole term                 constraint penalties          tunneling penalty

Without constraints, (3) is a positive multiple of -grad f, so it returns to x*. The flow therefore
follows the full gradient of an energy with the same three terms:

    E = (h+ + a) / r^(2 lambda)  +  1/2 sum_j k_j ((g_j)+)^2  +  k/2 (h+)^2
        pole term                   constraint penalties         tunneling penalty

Where h > 0 and a = 0, -grad E equals (3) plus the repulsion 2 lambda h (x - x*) / r^(2 lambda + 2).
The repulsion, the offset a and the deflation poles are this project's additions to (3).
"""

from dataclasses import dataclass
from math import inf

import numpy as np

from dyntunnel.problem.arrays import Array
from dyntunnel.problem.point import Point
from dyntunnel.problem.problem import Problem


@dataclass(frozen=True)
class EnergyOptions:
    #: (5) is infinite on a constraint's boundary, so |g_j| is raised to its linearized value at
    #: this distance from the boundary, in unit coordinates.
    min_boundary_distance: float = 0.01
    #: The range of a deflation pole, as a fraction of its distance from x*. With unlimited range,
    #: many poles together would drive the flow to the corners of the bounds.
    deflation_range: float = 0.5


OPTIONS = EnergyOptions()


@dataclass
class Energy:
    """E around one local minimum. As a `MeritFunction` it is log E, which is better scaled."""

    problem: Problem
    #: x*.
    pole: Point
    #: The typical variation of f, which makes h dimensionless.
    objective_scale: float
    #: The offset that keeps the pole repelling where h <= 0.
    a: float
    #: lambda, the strength of the pole.
    lam: float
    #: The weight of the tunneling penalty.
    k: float
    #: The weights of the constraint penalties: a scalar, or one for each constraint.
    k_j: Array | float
    #: Other known minima that also repel the flow, of shape (pole_count, n).
    deflation_poles: Array | None = None

    def compute_energy(self, point: Point) -> float:
        return (
            self.compute_pole_term(point)
            + self.compute_constraint_penalties(point)
            + self.compute_tunneling_penalty(point)
        )

    def compute_energy_gradient(self, point: Point) -> Array:
        return (
            self.compute_pole_term_gradient(point)
            + self.compute_constraint_penalties_gradient(point)
            + self.compute_tunneling_penalty_gradient(point)
        )

    # The pole term: the first term of (3).

    def compute_pole_term(self, point: Point) -> float:
        """Return (h+ + a) / r^(2 lambda)."""
        denominator, _ = self._compute_denominator(point)
        return (self.compute_h_plus(point) + self.a) / denominator

    def compute_pole_term_gradient(self, point: Point) -> Array:
        denominator, log_gradient = self._compute_denominator(point)
        repulsion = (self.compute_h_plus(point) + self.a) * log_gradient
        return (self.compute_h_plus_gradient(point) - repulsion) / denominator

    def _compute_denominator(self, point: Point) -> tuple[float, Array]:
        """Return the pole term's denominator and the gradient of its logarithm.

        It is r^(2 lambda), times (d^2 / (d^2 + R^2))^lambda for each deflation pole, where d is
        the distance to that pole and R is its range.
        """
        offset = point.unit - self.pole.unit
        r_squared = offset.dot(offset)
        denominator = r_squared**self.lam
        log_gradient = 2 * self.lam / r_squared * offset
        if self.deflation_poles is not None:
            offsets = point.unit - self.deflation_poles
            d_squared = np.vecdot(offsets, offsets)
            separations = self.deflation_poles - self.pole.unit
            range_squared = OPTIONS.deflation_range**2 * np.vecdot(separations, separations)
            denominator *= np.prod(d_squared / (d_squared + range_squared)) ** self.lam
            coefficients = 1 / d_squared - 1 / (d_squared + range_squared)
            log_gradient += 2 * self.lam * coefficients.dot(offsets)
        return denominator, log_gradient

    # The constraint penalties: the second term of (3), with the weights of (5).

    def compute_constraint_penalties(self, point: Point) -> float:
        """Return 1/2 sum_j k_j ((g_j)+)^2. An equality counts as two opposite inequalities."""
        if not point.maxcv:
            return 0.0
        return float(np.sum(self.k_j * point.excess**2)) / 2

    def compute_constraint_penalties_gradient(self, point: Point) -> Array | float:
        if not point.maxcv:
            return 0.0
        _, jacobian = self.problem.derivatives(point)
        return (self.k_j * point.excess).dot(jacobian)

    def compute_min_k_j(self, point: Point) -> Array:
        """Return the bound of (5), k_j >= |grad f| / (|g_j| |grad g_j|), for each constraint.

        The gradient of the other two terms replaces grad f, so that the penalty balances both.
        """
        pole_gradient = self.compute_pole_term_gradient(point)
        other_norm = np.linalg.norm(pole_gradient + self.compute_tunneling_penalty_gradient(point))
        _, jacobian = self.problem.derivatives(point)
        gradient_norms = np.linalg.norm(jacobian, axis=1)
        magnitudes = np.maximum(
            abs(np.append(point.g, point.h)), OPTIONS.min_boundary_distance * gradient_norms
        )
        return np.where(gradient_norms > 0, other_norm / (magnitudes * gradient_norms), 0.0)

    # The tunneling penalty: the third term of (3), which is the gradient of (6).

    def compute_tunneling_penalty(self, point: Point) -> float:
        """Return (6), k times the integral of z+ from 0 to h, which is k/2 (h+)^2."""
        h_plus = self.compute_h_plus(point)
        return self.k / 2 * h_plus * h_plus

    def compute_tunneling_penalty_gradient(self, point: Point) -> Array:
        return self.k * self.compute_h_plus(point) * self.compute_h_plus_gradient(point)

    # h+ of (4), which the pole term and the tunneling penalty share.

    def compute_h_plus(self, point: Point) -> float:
        return max(point.fun - self.pole.fun, 0.0) / self.objective_scale

    def compute_h_plus_gradient(self, point: Point) -> Array:
        gradient, _ = self.problem.derivatives(point)
        return gradient * ((point.fun > self.pole.fun) / self.objective_scale)

    # The `MeritFunction` interface.

    def compute_value(self, point: Point) -> float:
        """Return log E, or inf where that is not finite."""
        energy = self.compute_energy(point)
        return float(np.log(energy)) if 0 < energy < inf else inf

    def compute_gradient(self, point: Point) -> Array:
        """Return the gradient of log E."""
        return self.compute_energy_gradient(point) / self.compute_energy(point)
