"""Detection of variables that form a set of points, such as atoms, centers or facility locations.

The tests are this project's own. A 2-D x is recognized by its shape (point_count, dimension), and a
flat x by the objective's invariance under translation. Each test runs once, at the best minimum.
"""

from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from dyntunnel.problem.problem import Problem
from dyntunnel.problem.stopping import PhaseEnded


@dataclass(frozen=True)
class DetectionOptions:
    #: The numbers of coordinates per point, in the order in which they are tested.
    dimensions: tuple[int, ...] = (3, 2)
    #: Fewer points are treated as ordinary variables.
    min_point_count: int = 5
    #: The size of the test translation, as a fraction of the largest scale of any variable.
    translation_fraction: float = 0.01
    #: The objective is invariant if the translation changes it by less than this fraction of the
    #: change from a step of the same length in another direction.
    invariance_tolerance: float = 1e-6


OPTIONS = DetectionOptions()


@dataclass
class PointSetState:
    """The cached results of the tests; None until a test has started."""

    dimension: int | None = None
    is_interchangeable: bool | None = None


def detect_point_dimension(problem: Problem) -> int:
    """Return the number of coordinates of each point, or 0 if x is not a set of points."""
    state = problem.state_of(PointSetState)
    if state.dimension is None:
        # Assigned first, so that other search coroutines do not repeat a test that is in progress.
        state.dimension = 0
        with suppress(PhaseEnded):
            state.dimension = _infer_dimension(problem)
    return state.dimension


def are_points_interchangeable(problem: Problem) -> bool:
    """Return whether swapping the first two points leaves the objective unchanged."""
    state = problem.state_of(PointSetState)
    if state.is_interchangeable is None:
        state.is_interchangeable = False
        best = problem.minima.best
        points = best.x.reshape(-1, detect_point_dimension(problem))
        with suppress(PhaseEnded):
            swapped = problem.evaluate(np.concatenate([points[1::-1], points[2:]]))
            state.is_interchangeable = problem.minima.level(swapped, best)
    return state.is_interchangeable


def _infer_dimension(problem: Problem) -> int:
    shape = problem.space.shape
    if problem.space.whole.size:
        return 0
    if len(shape) == 2 and shape[0] >= OPTIONS.min_point_count and shape[1] in OPTIONS.dimensions:
        return shape[1]
    if len(shape) == 1:
        for dimension in OPTIONS.dimensions:
            if _is_translation_invariant(problem, dimension):
                return dimension
    return 0


def _is_translation_invariant(problem: Problem, dimension: int) -> bool:
    """Return whether the objective is unchanged when all points move by the same vector."""
    best, rng = problem.minima.best, problem.rng
    point_count, remainder = divmod(best.x.size, dimension)
    if remainder or point_count < OPTIONS.min_point_count:
        return False
    scale = OPTIONS.translation_fraction * problem.space.lengths.max()
    translation = np.tile(scale * rng.normal(size=dimension), point_count)
    control_step = rng.permutation(translation)
    translated, control = problem.evaluate_many([best.x + translation, best.x + control_step])
    tolerance = OPTIONS.invariance_tolerance * abs(control.fun - best.fun)
    return abs(translated.fun - best.fun) < tolerance < np.inf
