"""Global optimization by dynamic tunneling: descend, tunnel to a lower basin, repeat."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from .extras import require_extra
from .registry import get_objective, register_escape, register_local_optimizer, register_objective

if TYPE_CHECKING:
    from .api.ask_and_tell import Search
    from .api.find_minima import find_minima
    from .api.load_evaluations import load_evaluations
    from .api.minimize import minimize
    from .api.scipy_adapter import scipy_method
    from .conformance import check_local_optimizer
    from .escapes import Escape, Repeller, YaoFlow
    from .fitting.curve_fit import curve_fit
    from .fitting.curves.fit_curves import fit_curves
    from .fitting.intervals.band import compute_confidence_band
    from .fitting.intervals.information import estimate_covariance
    from .fitting.intervals.profile_intervals import BetterOptimumError, compute_profile_intervals
    from .fitting.least_squares import least_squares
    from .fitting.plot import plot_fit
    from .local import LocalOptimizer, ScipyLocal
    from .plot import plot_history, plot_landscape
    from .problem.functions.objective import Objective
    from .problem.minima import Minima
    from .problem.point import Point
    from .problem.problem import Problem
    from .problem.space.space import Space
    from .problem.space.variable_types import Choice, Integer, Real
    from .problem.stopping import CheckpointMismatchError, Status
    from .search.result import Improvement, Minimum

# Imported on first use, so that the command line and worker processes start without SciPy.
_DEFINING_MODULES = {
    "BetterOptimumError": "fitting.intervals.profile_intervals",
    "CheckpointMismatchError": "problem.stopping",
    "Choice": "problem.space.variable_types",
    "Escape": "escapes",
    "Improvement": "search.result",
    "Integer": "problem.space.variable_types",
    "LocalOptimizer": "local",
    "Minima": "problem.minima",
    "Minimum": "search.result",
    "Objective": "problem.functions.objective",
    "Point": "problem.point",
    "Problem": "problem.problem",
    "Real": "problem.space.variable_types",
    "Repeller": "escapes",
    "ScipyLocal": "local",
    "Search": "api.ask_and_tell",
    "Space": "problem.space.space",
    "Status": "problem.stopping",
    "YaoFlow": "escapes",
    "check_local_optimizer": "conformance",
    "compute_confidence_band": "fitting.intervals.band",
    "compute_profile_intervals": "fitting.intervals.profile_intervals",
    "curve_fit": "fitting.curve_fit",
    "estimate_covariance": "fitting.intervals.information",
    "find_minima": "api.find_minima",
    "fit_curves": "fitting.curves.fit_curves",
    "least_squares": "fitting.least_squares",
    "load_evaluations": "api.load_evaluations",
    "minimize": "api.minimize",
    "plot_fit": "fitting.plot",
    "plot_history": "plot",
    "plot_landscape": "plot",
    "scipy_method": "api.scipy_adapter",
}
__all__ = [
    "BetterOptimumError",
    "CheckpointMismatchError",
    "Choice",
    "Escape",
    "Improvement",
    "Integer",
    "LocalOptimizer",
    "Minima",
    "Minimum",
    "Objective",
    "Point",
    "Problem",
    "Real",
    "Repeller",
    "ScipyLocal",
    "Search",
    "Space",
    "Status",
    "YaoFlow",
    "check_local_optimizer",
    "compute_confidence_band",
    "compute_profile_intervals",
    "curve_fit",
    "estimate_covariance",
    "find_minima",
    "fit_curves",
    "get_objective",
    "least_squares",
    "load_evaluations",
    "minimize",
    "plot_fit",
    "plot_history",
    "plot_landscape",
    "register_escape",
    "register_local_optimizer",
    "register_objective",
    "require_extra",
    "scipy_method",
]


def __getattr__(name: str) -> Any:
    if name not in _DEFINING_MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    globals()[name] = getattr(import_module(f".{_DEFINING_MODULES[name]}", __name__), name)
    return globals()[name]


def __dir__() -> list[str]:
    return __all__
