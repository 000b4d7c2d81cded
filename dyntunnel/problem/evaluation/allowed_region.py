"""The region in which the constraints with ``keep_feasible=True`` hold.

A point outside is moved inside by Newton projection, with a margin that grows until it succeeds.

Notation: n free variables, in unit coordinates, and m enforced rows. ``g``, of shape (m,), is
nonpositive inside the region, and its Jacobian has shape (m, n).
"""

from contextlib import suppress
from dataclasses import dataclass
from math import inf

import numpy as np

from dyntunnel.problem.arrays import EMPTY, Array
from dyntunnel.problem.difference_quotients import compute_quotients, orient_steps
from dyntunnel.problem.functions.constraints import Constraint
from dyntunnel.problem.functions.failures import CaughtError
from dyntunnel.problem.newton_projection import compute_projection_step
from dyntunnel.problem.space.space import Space


@dataclass(frozen=True)
class RestorationOptions:
    #: Newton iterations per point, which bounds the uncounted calls of the constraints.
    max_iterations: int = 30
    #: Iterations that need not reduce the largest violation. A later one that fails to is the last.
    nonmonotone_iterations: int = 2
    #: The finite-difference step, as a fraction of `Space.grain`.
    difference_step: float = 1e-7
    #: A satisfied row is active if its slack is within this multiple of the largest violation. It
    #: is small, because a point may be far outside, where few rows can keep their values.
    active_slack_factor: float = 1.0
    #: How far inside the boundary a step aims, as a fraction of the distance to it. A step that
    #: aims at the boundary itself ends outside a convex region.
    margin_fraction: float = 0.01
    #: The factor by which the margin grows with each iteration that ends outside.
    margin_growth: float = 1.5


OPTIONS = RestorationOptions()


class AllowedRegion:
    """Calls the constraints directly, in the current thread. The budget does not count this."""

    def __init__(self, constraints: list[Constraint], space: Space) -> None:
        self._constraints = constraints
        self._space = space

    def contains(self, x: Array) -> bool:
        """A point at which a constraint raises a caught exception is outside."""
        with suppress(CaughtError):
            return not self._constraints or bool(np.all(self._evaluate_constraints(x) <= 0))
        return False

    def find_allowed_point(self, unit: Array) -> Array | None:
        """Return the unit coordinates of an allowed point near `unit`, or None on failure."""
        with suppress(CaughtError):
            return self._project_point(unit) if self._space.has_reals else None
        return None

    def _project_point(self, unit: Array) -> Array | None:
        space = self._space
        best_violation = inf
        for iteration in range(OPTIONS.max_iterations):
            g = self._evaluate_constraints(space.from_unit(unit))
            if np.all(g <= 0):
                return unit
            if iteration > OPTIONS.nonmonotone_iterations and not g.max() < best_violation:
                return None
            best_violation = min(best_violation, g.max())
            jacobian = self._estimate_jacobian(unit, g)
            if not jacobian[g > 0].any(axis=1).all():
                return None  # A violated row is infinite or has a zero gradient.
            step = compute_projection_step(
                space,
                unit,
                jacobian,
                np.where(np.isnan(g), -inf, g),  # An undefined row is inactive.
                EMPTY,
                slack_factor=OPTIONS.active_slack_factor,
                margin_fraction=OPTIONS.margin_fraction,
                margin_factor=OPTIONS.margin_growth**iteration,
            )
            unit = space.clip(unit + step)
        return None

    def _evaluate_constraints(self, x: Array) -> Array:
        return np.concatenate(
            [constraint.evaluate_enforced_rows(x) for constraint in self._constraints]
        )

    def _estimate_jacobian(self, unit: Array, g: Array) -> Array:
        """Use one-sided differences. The columns of integer variables are zero."""
        space = self._space
        lengths = OPTIONS.difference_step * space.grain(unit)
        targets = space.clip(unit + orient_steps(unit, lengths, space.lower, space.upper))
        axes = np.setdiff1d(range(space.size), space.whole)

        def evaluate_rows(units: Array) -> list[Array]:
            return [self._evaluate_constraints(space.from_unit(row)) for row in units]

        jacobian = np.zeros((len(g), space.size))
        jacobian[:, axes] = compute_quotients(evaluate_rows, unit, g, axes, targets[axes]).T
        return np.nan_to_num(jacobian, nan=0, posinf=0, neginf=0)
