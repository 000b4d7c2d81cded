"""SciPy's solver as one descent, so that a fit is never worse than SciPy's from the same start."""

import warnings
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from math import isfinite
from typing import Any

import numpy as np
from scipy import optimize

from dyntunnel.fitting.residuals.fit_problem import get_fit
from dyntunnel.local.scipy_warnings import ignore_scipy_warnings, wrap_callback
from dyntunnel.problem.arrays import Array
from dyntunnel.problem.problem import Problem
from dyntunnel.problem.stopping import PhaseEnded

#: SciPy's finite-difference schemes. The evaluator is real-valued, so "cs" runs as "3-point".
HIGH_ACCURACY_SCHEMES = ("3-point", "cs")
DIFFERENCE_SCHEMES = ("2-point", *HIGH_ACCURACY_SCHEMES)
#: The keywords that only configure SciPy's solvers, by the function that takes them.
TOLERANCE_KEYWORDS = {"ftol", "xtol", "gtol"}
LEAST_SQUARES_KEYWORDS = TOLERANCE_KEYWORDS | {
    "method",
    "x_scale",
    "diff_step",
    "tr_solver",
    "tr_options",
    "max_nfev",
    "jac_sparsity",
}
LEASTSQ_KEYWORDS = TOLERANCE_KEYWORDS | {"maxfev", "epsfcn", "factor", "diag"}


@dataclass(frozen=True)
class ScipyFit:
    #: Whether to call `scipy.optimize.leastsq` instead of `scipy.optimize.least_squares`.
    use_leastsq: bool
    options: dict[str, Any]

    def validate_options(self, parameter_count: int, is_bounded: bool) -> None:
        """Raise SciPy's error for invalid options now. SciPy validates before it evaluates."""

        def abort_solver(_: Array) -> Array:
            raise PhaseEnded

        if self.use_leastsq:
            return
        x0, bounds = np.zeros(parameter_count), (-1, 1) if is_bounded else (-np.inf, np.inf)
        with warnings.catch_warnings(action="ignore"), suppress(PhaseEnded):
            optimize.least_squares(abort_solver, x0, bounds=bounds, **self.options)

    def __call__(self, problem: Problem, x0: Array) -> Array:
        fit, space, free = get_fit(problem), problem.space, problem.space.free_indices
        has_evaluation_raised = False

        def evaluate_free(values: Array, *, as_jacobian: bool) -> Array:
            nonlocal has_evaluation_raised
            x = x0.copy()
            x[free] = values
            try:
                if self.use_leastsq and isfinite(values.dot(values)):  # No bounds need checking.
                    point = problem.evaluator.evaluate_point(x, space.to_unit(x), False)
                else:
                    point = problem.evaluate(x)
                if as_jacobian:
                    return fit.compute_jacobian(point, free).T
                return fit.get_residuals(point).copy()
            except BaseException:
                has_evaluation_raised = True
                raise

        fun = wrap_callback(partial(evaluate_free, as_jacobian=False))
        jac = None
        if problem.has_gradient:
            jac = wrap_callback(partial(evaluate_free, as_jacobian=True))
        bounds = space.x_lower[free], space.x_upper[free]
        try:
            with ignore_scipy_warnings():
                if self.use_leastsq:
                    optimize.leastsq(fun, x0[free], Dfun=jac, full_output=True, **self.options)
                else:
                    options = {**self.options, "jac": jac} if jac else self.options
                    optimize.least_squares(fun, x0[free], bounds=bounds, **options)
        except ValueError, TypeError, np.linalg.LinAlgError:
            # An error of SciPy's own, as after an overflow, ends only this descent.
            if has_evaluation_raised:
                raise
        problem.stall()  # SciPy's tolerances are too loose for its result to count as a minimum.
        return (problem.lowest or problem.evaluate(x0)).x


def extract_scipy_fit(
    options: dict[str, Any], loss_options: dict[str, Any], jac: Any, use_leastsq: bool
) -> ScipyFit:
    """Remove SciPy's own keywords from `options`, and return the solver that they configure."""
    names = options.keys() & (LEAST_SQUARES_KEYWORDS | LEASTSQ_KEYWORDS)
    given = {name: options.pop(name) for name in names}
    if given.get("method") not in (None, "trf", "dogbox", "lm"):
        raise ValueError(f"method must be 'trf', 'dogbox' or 'lm', not {given['method']!r}")
    given.setdefault("max_nfev", given.get("maxfev"))
    accepted = LEASTSQ_KEYWORDS if use_leastsq else LEAST_SQUARES_KEYWORDS
    # None disables a tolerance, and selects the default of any other keyword.
    solver_options = {
        name: value
        for name, value in given.items()
        if name in accepted and (value is not None or name in TOLERANCE_KEYWORDS)
    }
    if not use_leastsq:
        solver_options |= loss_options
        if jac in HIGH_ACCURACY_SCHEMES:
            solver_options["jac"] = "3-point"
    return ScipyFit(use_leastsq, solver_options)
