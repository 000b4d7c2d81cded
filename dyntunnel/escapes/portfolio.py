"""The default portfolio of escapes (escape "auto").

Each table maps the registered name of an escape to its weight, to which its fraction of the
evaluations is proportional. A problem gets one base table plus every supplement that applies.
"""

from collections import Counter
from collections.abc import Iterator, Mapping

from dyntunnel.local.default import OPTIONS as DEFAULT_OPTIMIZER_OPTIONS
from dyntunnel.local.nonsmoothness import SmoothnessState
from dyntunnel.problem.problem import Problem

from .cma_es import restarts, surrogate
from .point_sets.detection import are_points_interchangeable, detect_point_dimension

#: The base table for an unconstrained problem without a gradient, or with few variables.
BLACK_BOX = {"smoothed": 12, "rays": 4, "chords": 2, "funnel": 2, "fresh": 2, "jump": 2}
#: The base table with a gradient and many variables, where a descent costs far less than a scan.
WITH_GRADIENT = {"hop": 6, "yao": 6, "jump": 2, "rays": 1, "fresh": 0.5, "smoothed": 0.5}
#: The base table under constraints, where a value means little until a descent has restored
#: feasibility.
CONSTRAINED = {"fresh": 4, "jump": 5, "yao": 0.7, "rays": 0.3, "smoothed": 0.3}
#: Up to this many real variables, `BLACK_BOX` is the base table even with a gradient.
MAX_LOW_DIMENSION = 10

#: The supplement to `BLACK_BOX` if there is a gradient, which makes Yao's flow cheap.
LOW_DIMENSION_WITH_GRADIENT = {"yao": 2}
#: The supplement to `BLACK_BOX` if descents stall at nonsmooth points, which do not stop sampling.
NONSMOOTH = {"smoothed": 12, "trades": 6}
#: The supplement for integer variables if a quadratic model applies: few variables, no constraints.
INTEGER_WITH_MODEL = {"valley": 24}
#: The supplement for integer variables otherwise.
INTEGER = {"hop": 30}
#: The supplement if x is a set of points.
POINT_SET = {"jump": 4}
#: The further supplement if the objective is invariant under permutations of those points.
INTERCHANGEABLE_POINTS = {"gaps": 30}


def select_default_escapes(problem: Problem) -> dict[str, float]:
    """Return the weights of the escapes that suit what is currently known about `problem`."""
    weights = Counter[str]()
    for table in _select_tables(problem):
        weights.update(table)
    return remove_unsupported(problem, weights)


def remove_unsupported(problem: Problem, weights: Mapping[str, float]) -> dict[str, float]:
    """Return `weights` without CMA-ES if `problem` has too many variables for it."""
    supported = dict(weights)
    if problem.space.size > restarts.OPTIONS.max_variables:
        supported.pop("smoothed", None)
    return supported


def _select_tables(problem: Problem) -> Iterator[Mapping[str, float]]:
    space = problem.space
    if space.whole.size:
        supports_model = not problem.constrained and space.size <= surrogate.OPTIONS.max_variables
        yield INTEGER_WITH_MODEL if supports_model else INTEGER
    if problem.constrained:
        yield CONSTRAINED
    elif problem.has_gradient and space.size - len(space.whole) > MAX_LOW_DIMENSION:
        yield WITH_GRADIENT
    else:
        yield BLACK_BOX
        if problem.has_gradient:
            yield LOW_DIMENSION_WITH_GRADIENT
        if _appears_nonsmooth(problem):
            yield NONSMOOTH
    if detect_point_dimension(problem):
        yield POINT_SET
        if are_points_interchangeable(problem):
            yield INTERCHANGEABLE_POINTS


def _appears_nonsmooth(problem: Problem) -> bool:
    """Return whether nonsmoothness was detected, or a descent too large for Nelder-Mead stalled."""
    is_large = problem.space.size > DEFAULT_OPTIMIZER_OPTIONS.max_nelder_mead_variables
    has_stalled = is_large and not problem.minima.has_converged(problem.minima.best)
    return has_stalled or problem.state_of(SmoothnessState).is_nonsmooth
