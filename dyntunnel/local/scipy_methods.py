"""The methods of `scipy.optimize.minimize` as local optimizers, run on a `ScaledProblem`."""

import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from math import inf
from typing import Any, NoReturn

import numpy as np
from scipy import optimize

from dyntunnel.problem.arrays import Array
from dyntunnel.problem.point import Point
from dyntunnel.problem.problem import Problem
from dyntunnel.problem.stopping import PhaseEnded
from dyntunnel.problem.tolerances import COORDINATE_ROUNDING, NEGLIGIBLE_STEP
from dyntunnel.problem.validation import read_real_array
from dyntunnel.registry import register_local_optimizer

from .early_stopping import EarlyStopping, create_early_stopping
from .feasibility import restore_feasibility
from .scaled_problem import OPTIONS as SCALING_OPTIONS
from .scaled_problem import ScaledProblem, StagnationError
from .scipy_warnings import ignore_scipy_warnings, wrap_callback

#: Each method's default options. The tolerances are tight because the scaled objective is small.
DEFAULTS: dict[str, dict[str, Any]] = {
    "Nelder-Mead": {"xatol": 1e-9, "fatol": inf, "adaptive": True},
    "Powell": {"xtol": 1e-8, "ftol": 1e-12},
    "CG": {"gtol": 1e-9},
    "BFGS": {"gtol": 1e-9},
    "Newton-CG": {"xtol": 1e-9, "eps": 1e-4},
    "L-BFGS-B": {"ftol": 1e-15, "gtol": 1e-10},
    "TNC": {"ftol": 0, "gtol": 1e-10},
    "COBYLA": {"rhobeg": 0.1, "tol": 1e-8},
    "COBYQA": {"initial_tr_radius": 0.1, "final_tr_radius": 1e-8},
    "SLSQP": {"ftol": 1e-13, "maxiter": 300},
    "trust-constr": {"gtol": 1e-10, "xtol": 1e-10, "initial_tr_radius": 0.1, "maxiter": 300},
}
DERIVATIVE_FREE_METHODS = {"Nelder-Mead", "Powell", "COBYLA", "COBYQA"}
METHODS_WITHOUT_BOUNDS = {"CG", "BFGS", "Newton-CG"}
METHODS_WITH_CONSTRAINTS = {"COBYLA", "COBYQA", "SLSQP", "trust-constr"}


@dataclass(frozen=True)
class ScipyLocalOptions:
    #: The calls of SciPy in one descent. Each rescales the objective at its own start.
    max_runs: int = 5
    #: Added to a default ``maxiter`` for each variable, because a restart discards the Hessian.
    iterations_per_variable: int = 5
    #: The edge of Nelder-Mead's initial simplex, in unit coordinates.
    simplex_edge_length: float = 0.05


OPTIONS = ScipyLocalOptions()

#: The threads that hold SciPy's COBYQA lock, directly or through one of their search coroutines.
_cobyqa_threads: set[threading.Thread] = set()


class ScipyLocal:
    """A method of `scipy.optimize.minimize` as a local optimizer.

    Parameters
    ----------
    method : str
        Any method that needs no Hessian. Only COBYLA, COBYQA, SLSQP and trust-constr support
        constraints. Bounds are enforced for all methods.
    **options
        The method's options, and ``tol``. The method runs in unit coordinates on a scaled
        objective, so tolerances and step sizes are relative. An ``initial_simplex`` is in the
        coordinates of x, and is translated so that its first vertex is each descent's start.

    Examples
    --------
    >>> import dyntunnel
    >>> local = dyntunnel.ScipyLocal("L-BFGS-B", maxcor=20)
    >>> dyntunnel.minimize(lambda x: (x[0] - 3) ** 2, bounds=[(0, 1)], local=local).x
    array([1.])
    """

    def __init__(self, method: str, **options: Any) -> None:
        canonical_names = {name.lower(): name for name in DEFAULTS}
        if str(method).lower() not in canonical_names:
            raise ValueError(f"unknown method {method!r}; choose from {', '.join(DEFAULTS)}")
        self.method = canonical_names[method.lower()]
        self.options = options
        self.handles_constraints = self.method in METHODS_WITH_CONSTRAINTS
        # SciPy runs COBYQA under a global lock, so a concurrent descent would deadlock.
        self.is_exclusive = self.method == "COBYQA"
        if options:
            _validate_options(self.method, options)

    def __repr__(self) -> str:
        options = "".join(f", {name}={value!r}" for name, value in self.options.items())
        return f"ScipyLocal({self.method!r}{options})"

    def __call__(self, problem: Problem, x0: Array) -> Array:
        """Descend from `x0`. At a new best point, rescale and restart while that improves it."""
        point = problem.evaluate(x0)
        early_stopping = create_early_stopping(problem)
        minima = problem.minima
        has_converged = False
        for _ in range(OPTIONS.max_runs):
            if point.fun == inf:
                break
            previous = point
            point, is_success = self._run_method(problem, previous, early_stopping)
            has_improved = point < previous
            has_converged = is_success or (has_converged and not has_improved)
            if problem.descent_options.competes_with_best:
                is_final = bool(minima) and (
                    minima.best < point or minima.level(point, minima.best)
                )
            else:
                is_final = is_success
            if is_final or not has_improved:
                break
            if abs(point.unit - previous.unit).max() < NEGLIGIBLE_STEP:
                break
        if not has_converged:
            problem.stall()
        return point.x

    def _run_method(
        self, problem: Problem, start: Point, early_stopping: EarlyStopping
    ) -> tuple[Point, bool]:
        """Call SciPy once. Return the final point and whether the method converged."""
        uses_gradient = self.method not in DERIVATIVE_FREE_METHODS
        scaled = ScaledProblem(problem, start, early_stopping, uses_gradient)
        space, origin = problem.space, scaled.origin
        options = self._build_options(problem, start, origin)
        arguments: dict[str, Any] = {"tol": options.pop("tol", None), "options": options}
        if uses_gradient:
            arguments["jac"] = wrap_callback(scaled.compute_gradient)
        if self.method not in METHODS_WITHOUT_BOUNDS:
            arguments["bounds"] = optimize.Bounds(space.lower - origin, space.upper - origin)
        if problem.constrained:
            arguments["constraints"] = [
                constraint | {key: wrap_callback(constraint[key]) for key in ("fun", "jac")}
                for constraint in scaled.build_constraints()
            ]
        compute_value = wrap_callback(scaled.compute_value)

        with self._prevent_nested_cobyqa():
            try:
                with ignore_scipy_warnings():
                    result = optimize.minimize(
                        compute_value, start.unit - origin, method=self.method, **arguments
                    )
                unit, is_success = origin + result.x, result.success
            except StagnationError:
                unit, is_success = scaled.iterate.unit, True
            end = restore_feasibility(problem, problem.probe(_snap_to_bounds(problem, unit)))
        return scaled.recover_best_trial(end), is_success

    def _build_options(self, problem: Problem, start: Point, origin: Array) -> dict[str, Any]:
        """Return the method's defaults for this problem, overridden by the user's options."""
        options = dict(DEFAULTS[self.method])
        if "maxiter" in options:
            options["maxiter"] += OPTIONS.iterations_per_variable * problem.space.size
        if self.method == "Nelder-Mead":
            options["initial_simplex"] = start.unit - origin + self._build_simplex(problem, start)
        if "tol" in self.options:
            # SciPy applies `tol` only to the tolerances that are not set explicitly.
            options = {name: value for name, value in options.items() if "tol" not in name}
        return options | _omit_options(self.options, "initial_simplex")

    def _build_simplex(self, problem: Problem, start: Point) -> Array:
        """Return the offsets of Nelder-Mead's first vertices from `start`, in unit coordinates."""
        space, simplex = problem.space, self.options.get("initial_simplex")
        if simplex is None:
            length = OPTIONS.simplex_edge_length
            edges = np.where(start.unit + length <= space.upper, length, -length)
            return np.vstack([np.zeros_like(edges), np.diag(edges)])
        vertices = read_real_array("initial_simplex", simplex)
        if vertices.shape != (expected_shape := (space.size + 1, start.x.size)):
            raise ValueError(
                f"initial_simplex has shape {vertices.shape}, but {space.size} free real variables "
                f"of {start.x.size} require {expected_shape}"
            )
        return (vertices - vertices[0])[:, space.free_indices] / space.stretch(start.x)

    @contextmanager
    def _prevent_nested_cobyqa(self) -> Iterator[None]:
        """Raise ValueError where acquiring SciPy's COBYQA lock would deadlock."""
        if not self.is_exclusive:
            yield
            return
        thread = threading.current_thread()
        owner = getattr(thread, "owner", thread)
        if owner in _cobyqa_threads:
            raise ValueError(
                "local='COBYQA' cannot run inside another COBYQA run; "
                "use a different method for one of them"
            )
        _cobyqa_threads.add(owner)
        try:
            yield
        finally:
            _cobyqa_threads.discard(owner)


def _omit_options(options: dict[str, Any], *names: str) -> dict[str, Any]:
    return {name: value for name, value in options.items() if name not in names}


def _snap_to_bounds(problem: Problem, unit: Array) -> Array:
    """Move each coordinate that is within rounding error of a bound onto that bound."""
    for bound in problem.space.lower, problem.space.upper:
        tolerance = COORDINATE_ROUNDING * np.minimum(abs(unit), SCALING_OPTIONS.max_coordinate)
        unit = np.where(abs(unit - bound) < tolerance, bound, unit)
    return unit


def _validate_options(method: str, options: dict[str, Any]) -> None:
    """Raise ValueError for an option that `method` does not have.

    SciPy warns of unknown options before its first evaluation, so this starts a run and aborts it.
    """

    def abort_run(_: Array) -> NoReturn:
        raise PhaseEnded

    jac = None if method in DERIVATIVE_FREE_METHODS else abort_run
    method_options = _omit_options(options, "tol")
    if method == "Nelder-Mead":  # The simplex's shape depends on the problem.
        method_options = _omit_options(method_options, "initial_simplex")
    with warnings.catch_warnings(), suppress(PhaseEnded):
        warnings.simplefilter("ignore")
        warnings.filterwarnings("error", "Unknown solver options")
        try:
            optimize.minimize(abort_run, [0.0], method=method, jac=jac, options=method_options)
        except optimize.OptimizeWarning as warning:
            unknown_names = str(warning).partition(": ")[2]
            raise ValueError(
                f"unknown option {unknown_names!r} for {method}; see "
                f"scipy.optimize.show_options('minimize', {method!r})"
            ) from None


for _method in DEFAULTS:
    register_local_optimizer(_method)(ScipyLocal(_method))
