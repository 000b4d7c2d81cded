"""Model-based trust-region descent (local optimizer "surrogate"). It takes no finite differences.

Each step fits a Gaussian process to the evaluations near the lowest point, whichever component
made them, and evaluates the point of greatest expected improvement within the trust region. See
`dyntunnel.surrogates.bayesian` for the model and the region.
"""

from dataclasses import dataclass
from math import inf

import numpy as np

from dyntunnel.local.default import descend_default
from dyntunnel.local.integer.neighborhood_search import NeighborhoodSearch
from dyntunnel.problem.arrays import Array
from dyntunnel.problem.point import Point
from dyntunnel.problem.problem import Problem
from dyntunnel.problem.space.mixed_integer import MixedIntegerSpace
from dyntunnel.registry import register_local_optimizer
from dyntunnel.surrogates.bayesian import policy

from .steps import SurrogateStep, get_surrogate_state, wait_for_step


@dataclass(frozen=True)
class SurrogateDescentOptions:
    #: The first step along each axis, in unit coordinates, from a start with few neighbors.
    initial_radius: float = 0.1
    #: Points within this multiple of `initial_radius` times sqrt(n) are neighbors of the start.
    neighbor_radius_factor: float = 2.0
    #: A descent stalls after this many consecutive steps per variable without a lower point.
    stagnation_limit_per_variable: int = 12


OPTIONS = SurrogateDescentOptions()


@register_local_optimizer("surrogate")
class SurrogateDescent:
    """Descend by trust-region steps on a Gaussian-process model."""

    #: The driver passes it the whole space, rather than the real variables of one assignment.
    handles_integers = True

    def __call__(self, problem: Problem, x0: Array) -> Array:
        state, center = get_surrogate_state(problem), problem.evaluate(x0)
        if center.h.size or problem.evaluator.is_nested:
            # A model meets an equality only approximately, and describes the whole space.
            if isinstance(space := problem.space, MixedIntegerSpace):
                return NeighborhoodSearch(problem, space, descend_default).run(
                    center, descend_default
                )
            return descend_default(problem, x0)
        if state.is_interleaved:
            return _follow_policy(problem, center).x
        return _descend_to_convergence(problem, center).x


def _follow_policy(problem: Problem, center: Point) -> Point:
    """Take the steps that the policy assigns to this basin, until it assigns one elsewhere."""
    while True:
        step = wait_for_step(problem)
        index = step.select_center()
        is_assigned = index is not None and np.array_equal(step.state.entries[index][0], center.x)
        if not is_assigned or not (point := step.evaluate_proposal(index)):
            problem.stall(not _has_converged(step, center))
            return center
        center = min(center, point)


def _descend_to_convergence(problem: Problem, center: Point) -> Point:
    if center.rank[0] == inf:
        return center
    variable_count, radius = problem.space.size, OPTIONS.initial_radius
    step = wait_for_step(problem)
    distances = np.linalg.norm(step.observations.units - center.unit, axis=1)
    is_neighbor = distances <= OPTIONS.neighbor_radius_factor * radius * variable_count**0.5
    if np.count_nonzero(is_neighbor) <= variable_count:
        signs = np.where(center.unit + radius <= problem.space.upper, 1, -1)
        center = min(center, *problem.probe_many(center.unit + radius * np.diag(signs)))
    stagnation_limit = OPTIONS.stagnation_limit_per_variable * variable_count
    stagnant_count = 0
    while not _has_converged(step := wait_for_step(problem), center):
        index = _find_index(step, center)
        is_stalled = index is None or stagnant_count > stagnation_limit
        if is_stalled or not (point := step.evaluate_proposal(index)):
            problem.stall()
            break
        stagnant_count = 0 if point < center else stagnant_count + 1
        center = min(center, point)
    return center


def _has_converged(step: SurrogateStep, center: Point) -> bool:
    index = _find_index(step, center)
    return index is not None and policy.has_converged(step.observations, index)


def _find_index(step: SurrogateStep, point: Point) -> int | None:
    """Return the index of `point` among the observations, or None if it is absent."""
    matches = (i for i, (x, _) in enumerate(step.state.entries) if x.tobytes() == point.x.tobytes())
    return next(matches, None)
