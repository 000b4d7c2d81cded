"""Derivatives in unit coordinates: the user's if given and finite, else finite differences."""

from contextlib import suppress
from functools import partial
from math import inf
from typing import NamedTuple

import numpy as np

from dyntunnel.problem.arrays import MAX_STORED_FLOATS, Array
from dyntunnel.problem.difference_quotients import DEFAULT_STEP
from dyntunnel.problem.finite_differences import estimate_derivatives
from dyntunnel.problem.functions.failures import CaughtError
from dyntunnel.problem.point import Point
from dyntunnel.problem.space.space import Space

from .bounded_cache import MAX_CACHED_POINTS, BoundedCache
from .evaluator import Evaluator

#: The gradient, of shape (n,), and the Jacobian of the constraints, of shape (m, n).
type Derivatives = tuple[Array, Array]

#: The path of a phase is recorded only if it can be plotted.
MAX_PLOTTED_VARIABLES = 2


class Iterate(NamedTuple):
    """A point at which a component has requested derivatives, in the coordinates of `space`."""

    space: Space
    point: Point
    derivatives: Derivatives


class DerivativeCache:
    def __init__(self, step: float = DEFAULT_STEP) -> None:
        #: The finite-difference step, in unit coordinates.
        self.step = step
        self._is_central = step > DEFAULT_STEP
        self.has_used_differences = False
        #: Whether the user's derivatives have proved inexact, and finite differences replace them.
        self.ignores_jac = False
        self.latest_iterate: Iterate | None = None
        self._cache = BoundedCache[Derivatives](MAX_CACHED_POINTS, MAX_STORED_FLOATS)

    def set_step(self, step: float, is_central: bool = True) -> None:
        """Change the finite-difference step, and discard the results of the previous one."""
        self.step, self._is_central = step, is_central and step > DEFAULT_STEP
        self._cache.clear()

    def ignore_jac(self) -> None:
        """Use finite differences from now on."""
        self.ignores_jac = True
        self._cache.clear()

    def get_derivatives(
        self, evaluator: Evaluator, point: Point, step: float | None, central: bool
    ) -> Derivatives:
        """An explicit `step` or `central` recomputes a cached finite-difference gradient."""
        variable_count, key = evaluator.space.size, point.x.tobytes()
        cached = self._cache.get(key)
        if cached and len(cached[0]) != variable_count:
            cached = None  # The subproblem of the real variables shares this cache.
        uses_differences = self.ignores_jac or evaluator.run.functions.jac is None
        if cached and not ((step is not None or central) and uses_differences):
            return cached
        constraint_count = len(point.evaluation.g) + len(point.evaluation.h)
        if point.fun == inf:
            return np.zeros(variable_count), np.zeros((constraint_count, variable_count))
        if variable_count <= MAX_PLOTTED_VARIABLES and not cached:
            evaluator.phase.path.append(point)
        derivatives = self._compute_derivatives(evaluator, point, cached, step, central)
        self._cache.put([key], [derivatives], variable_count * (2 + constraint_count))
        if constraint_count:
            self.latest_iterate = Iterate(evaluator.space, point, derivatives)
        return derivatives

    def _compute_derivatives(
        self,
        evaluator: Evaluator,
        point: Point,
        cached: Derivatives | None,
        step: float | None,
        central: bool,
    ) -> Derivatives:
        functions, space = evaluator.run.functions, evaluator.space
        gradient, jacobian = None, cached[1] if cached else None
        if not cached and not self.ignores_jac:
            gradient, jacobian = _request_derivatives(evaluator, point)
        is_estimated = functions.provides_jacobian and not functions.has_exact_jacobian
        if evaluator.is_nested and gradient is not None and is_estimated:
            # UserFunctions differences the constraints without knowing the subproblem's scales.
            evaluate = partial(_evaluate_constraints, evaluator, point)
            jacobian = estimate_derivatives(evaluate, space, point, self.step, True)[1]
        if gradient is not None and jacobian is not None:
            return gradient, jacobian
        self.has_used_differences = True
        step, central = step or self.step, central or self._is_central
        estimates = estimate_derivatives(evaluator.evaluate_outputs, space, point, step, central)
        return (
            estimates[0] if gradient is None else gradient,
            jacobian if functions.provides_jacobian and jacobian is not None else estimates[1],
        )


def _evaluate_constraints(evaluator: Evaluator, point: Point, units: Array) -> Array:
    """Return rows of `Point.outputs` in which the objective is held at its value at `point`."""
    rows = np.full((len(units), len(point.outputs)), np.nan)
    for row, x in zip(rows, evaluator.space.from_unit(units), strict=True):
        with suppress(CaughtError):
            row[:] = np.concatenate([[point.fun], *evaluator.run.functions.evaluate_constraints(x)])
    return rows


def _request_derivatives(evaluator: Evaluator, point: Point) -> tuple[Array | None, Array | None]:
    """Return the user's gradient and Jacobian. Each is None if it is missing or not finite."""
    functions, space, evaluation = evaluator.run.functions, evaluator.space, point.evaluation
    gradient, jacobian = evaluation.gradient, evaluation.jacobian
    constraint_count = len(evaluation.g) + len(evaluation.h)
    needs_gradient = gradient is None and functions.jac not in (None, True)
    if needs_gradient or (jacobian is None and functions.provides_jacobian):
        (requested,) = evaluator.evaluate_uncached(point.x[None], [point.x.tobytes()], True)
        gradient = gradient if requested.gradient is None else requested.gradient
        jacobian = requested.jacobian
    if jacobian is not None and len(jacobian) != constraint_count:
        raise ValueError(
            f"constraints: jac returned {len(jacobian)} rows for {constraint_count} values"
        )

    def convert_if_finite(derivatives: Array | None) -> Array | None:
        if derivatives is None:
            return None
        converted = space.unit_slopes(point.x, derivatives)
        return converted if abs(np.add.reduce(converted, None)) < inf else None

    return (
        convert_if_finite(gradient),
        convert_if_finite(jacobian) if constraint_count else np.empty((0, space.size)),
    )
