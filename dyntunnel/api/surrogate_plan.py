"""The `surrogate` argument: for how many evaluations the search works on a model."""

from dataclasses import dataclass
from math import inf
from typing import Any

import numpy as np

from dyntunnel.problem.stopping import NO_SURROGATE, SurrogatePlan
from dyntunnel.search.settings import Settings

#: ``surrogate=True`` is refused above this many free variables.
MAX_SURROGATE_VARIABLES = 200


@dataclass(frozen=True)
class AutoSurrogateOptions:
    #: With more free variables, a few hundred points do not determine a model.
    max_variables: int = 30
    #: A `max_evals` up to this is small.
    max_budget: int = 1000
    #: The length of the surrogate stage, per variable, at least, and at most.
    evaluations_per_variable: int = 50
    min_evaluations: int = 100
    max_evaluations: int = 500
    #: Under `max_time`, calls are slow if they take this many seconds, several times a model's fit.
    min_duration: float = 0.1


OPTIONS = AutoSurrogateOptions()


def read_surrogate(
    surrogate: Any, settings: Settings, is_supported: bool, is_ask_and_tell: bool
) -> SurrogatePlan:
    if isinstance(surrogate, str) and surrogate == "auto":
        return _plan_automatically(settings, is_ask_and_tell) if is_supported else NO_SURROGATE
    if not isinstance(surrogate, bool | np.bool_):
        error_type = ValueError if isinstance(surrogate, str) else TypeError
        raise error_type(f"surrogate must be 'auto', True or False, not {surrogate!r:.80}")
    if not surrogate:
        return NO_SURROGATE
    if not is_supported:
        raise ValueError("surrogate=True requires minimize or Search")
    if settings.space.size > MAX_SURROGATE_VARIABLES:
        raise ValueError(
            f"surrogate=True supports at most {MAX_SURROGATE_VARIABLES} free variables, not "
            f"{settings.space.size}"
        )
    return SurrogatePlan(inf)


def _plan_automatically(settings: Settings, is_ask_and_tell: bool) -> SurrogatePlan:
    space, limits = settings.space, settings.limits
    # A gradient, or components that the user or the objective chose, serve better than a model.
    if (
        settings.functions.jac is not None
        or not settings.has_default_components
        or not space.bounded
        or not 0 < space.size <= OPTIONS.max_variables
    ):
        return NO_SURROGATE
    evaluations = OPTIONS.evaluations_per_variable * space.size
    evaluations = min(max(evaluations, OPTIONS.min_evaluations), OPTIONS.max_evaluations)
    has_no_budget = limits.max_evals == limits.max_time == inf
    if limits.max_evals <= OPTIONS.max_budget or (is_ask_and_tell and has_no_budget):
        return SurrogatePlan(evaluations)
    if limits.max_time < inf:
        return SurrogatePlan(evaluations, OPTIONS.min_duration)
    return NO_SURROGATE
