"""Central differences along the principal axes of the Hessian.

In an ill-conditioned valley, differences along the coordinate axes are dominated by the directions
of high curvature. Steps along the Hessian's eigenvectors, each scaled to the same second
difference, resolve the gradient along the valley too. The procedure is this project's heuristic.

Notation, for n variables in unit coordinates:
    S  (n, n)  `steps`, with one step in each row
    d          `target_difference`, the intended value of f(x + s) - 2 f(x) + f(x - s)

Once the steps are conjugate and scaled, S Hessian S' = d I, so the inverse Hessian is S' S / d.
"""

from dataclasses import dataclass

import numpy as np

from dyntunnel.problem.arrays import Array
from dyntunnel.problem.point import Point
from dyntunnel.problem.problem import Problem


@dataclass(frozen=True)
class PrincipalAxesOptions:
    #: The largest factor by which a step changes at once, since a second difference may be zero.
    max_scale_factor: float = 100.0
    #: The limit on passes of `rescale_steps`. Each costs two evaluations per step.
    max_rescale_iterations: int = 4
    #: A step is accepted if its second difference is within this factor of the target.
    tolerance_factor: float = 30.0
    #: The multiple of a rescaled step, and of a rotated step, that must fit within the bounds.
    rescaled_clearance: float = 2.0
    rotated_clearance: float = 3.0


OPTIONS = PrincipalAxesOptions()


@dataclass
class DifferenceStencil:
    """The objective as a merit function, differentiated along the rows of `steps`."""

    problem: Problem
    steps: Array
    #: Small enough for f to be nearly quadratic, but well above its rounding error.
    target_difference: float

    def estimate_inverse_hessian(self) -> Array:
        return self.steps.T.dot(self.steps) / self.target_difference

    def compute_value(self, point: Point) -> float:
        return point.fun

    def compute_gradient(self, point: Point) -> Array:
        forward = self._evaluate_side(point, self.steps)
        backward = self._evaluate_side(point, -self.steps)
        # Clipping and rounding alter the steps, so the system uses the actual displacements.
        pairs = list(zip(forward, backward, strict=True))
        displacements = np.array([first.unit - second.unit for first, second in pairs])
        differences = np.array([first.fun - second.fun for first, second in pairs])
        lengths = np.linalg.norm(self.steps, axis=1)
        matrix, right_side = displacements / lengths[:, None], differences / lengths
        try:
            return np.linalg.solve(matrix, right_side)
        except np.linalg.LinAlgError:
            return np.linalg.lstsq(matrix, right_side)[0]

    def rescale_steps(self, point: Point) -> None:
        """Scale each step that fits within the bounds toward the target second difference."""
        rows = np.flatnonzero(self._compute_clearances(point) > 1)
        for _ in range(OPTIONS.max_rescale_iterations):
            steps = self.steps[rows]
            forward = self._measure_changes(point, steps)
            backward = self._measure_changes(point, -steps)
            factors = _compute_scale_factors((forward + backward) / self.target_difference)
            factors = np.maximum(factors, 1 / OPTIONS.max_scale_factor)
            max_factors = self._compute_clearances(point)[rows] / OPTIONS.rescaled_clearance
            factors = np.minimum(factors, max_factors)
            tolerance = OPTIONS.tolerance_factor
            is_off_target = (factors**2 > tolerance) | (factors**2 < 1 / tolerance)
            rows = rows[is_off_target]
            self.steps[rows] *= factors[is_off_target, None]

    def rotate_steps(self, point: Point, max_count: int) -> Array:
        """Measure the Hessian in the basis of the steps, and align them with its eigenvectors.

        Return its eigenvalues in units of `target_difference`. Steps near a bound are excluded.
        Of more than `max_count` steps, a random subset of that size is rotated.
        """
        # A mixed difference adds two steps, so twice each step must fit within the bounds.
        rows = np.flatnonzero(self._compute_clearances(point) > 2)
        if len(rows) > max_count:
            rows = self.problem.rng.choice(rows, max_count, replace=False)
        steps = self.steps[rows]
        forward = self._measure_changes(point, steps)
        backward = self._measure_changes(point, -steps)
        hessian = np.diag(forward + backward)  # `eigh` reads only the lower triangle.
        for i in range(1, len(rows)):
            pair_changes = self._measure_changes(point, steps[i] + steps[:i])
            hessian[i, :i] = pair_changes - forward[i] - forward[:i]
        finite_indices = np.flatnonzero(np.isfinite(hessian + hessian.T).all(axis=0))
        finite_hessian = hessian[np.ix_(finite_indices, finite_indices)]
        eigenvalues, eigenvectors = np.linalg.eigh(finite_hessian / self.target_difference)
        rotated_steps = eigenvectors.T.dot(steps[finite_indices])
        factors = _compute_scale_factors(eigenvalues)
        self.steps[rows[finite_indices]] = factors[:, None] * rotated_steps
        max_factors = self._compute_clearances(point)[rows] / OPTIONS.rotated_clearance
        self.steps[rows] *= np.minimum(max_factors, 1)[:, None]
        return eigenvalues

    def _evaluate_side(self, point: Point, steps: Array) -> list[Point]:
        """Where f is not finite, substitute `point`, which gives a one-sided difference."""
        probes = self.problem.probe_many(point.unit + steps)
        return [probe if probe.fun < np.inf else point for probe in probes]

    def _measure_changes(self, point: Point, steps: Array) -> Array:
        probes = self.problem.probe_many(point.unit + steps)
        return np.array([probe.fun for probe in probes]) - point.fun

    def _compute_clearances(self, point: Point) -> Array:
        """Return the largest multiple of each step that is within the bounds on both sides."""
        space = self.problem.space
        bound_distances = np.minimum(space.upper - point.unit, point.unit - space.lower)
        return np.where(self.steps != 0, bound_distances / abs(self.steps), np.inf).min(axis=1)


def _compute_scale_factors(ratios: Array) -> Array:
    """Return the factors on steps whose second differences are `ratios` times the target."""
    return np.maximum(abs(ratios), OPTIONS.max_scale_factor**-2) ** -0.5
