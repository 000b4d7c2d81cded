"""The fit that `least_squares` and `curve_fit` both run."""

from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from copy import copy
from dataclasses import dataclass, replace
from functools import partial
from types import FunctionType, MethodType
from typing import Any

import numpy as np
from scipy.optimize import Bounds, OptimizeResult

from dyntunnel.api.arguments import Start
from dyntunnel.api.minimize import read_arguments
from dyntunnel.api.run import run_search
from dyntunnel.api.scipy_adapter import adapt_scipy_callback
from dyntunnel.problem.arrays import Array, Indices
from dyntunnel.problem.functions.user_functions import Evaluate, UserFunctions
from dyntunnel.problem.functions.vectorized import VectorizedFunctions
from dyntunnel.problem.space.bounds import format_interval, read_start
from dyntunnel.problem.space.variable_types import has_variable_types
from dyntunnel.problem.stopping import Status
from dyntunnel.problem.validation import format_number, read_real_array
from dyntunnel.search.settings import Settings

from .final_jacobian import FinalJacobian, count_final_evaluations
from .model_errors import GuardedFunction
from .residuals.broadcasting import OPTIONS as BROADCAST_OPTIONS
from .residuals.broadcasting import BroadcastResiduals
from .residuals.complex_values import join_parts
from .residuals.functions import ResidualFunctions, VectorizedResiduals
from .residuals.loss import Loss, read_loss
from .residuals.residual_access import DataLayout
from .residuals.residual_log import ResidualLog
from .result import (
    add_covariance_fields,
    add_jacobian_fields,
    confirm_convergence,
    convert_search_result,
    describe_undetermined,
    refine_fit,
)
from .search.data_scale_sampling import DataScaleSampling
from .search.goal import BestFitSearch, FitSettings
from .search.stored_fit import StoredFit
from .solvers.scipy_fit import DIFFERENCE_SCHEMES, extract_scipy_fit
from .weighted_model import WeightedModel

MAX_PARAMETERS = 2000


@dataclass(frozen=True, kw_only=True)
class FitRequest:
    """An entry point's arguments, before validation."""

    fun: Callable[..., Any]
    x0: Start
    jac: Any
    bounds: Any
    args: tuple[Any, ...] = ()
    #: The keywords of `minimize` and of SciPy's solvers, and `loss`, `f_scale` and `verbose`.
    options: Mapping[str, Any]
    #: For messages. By default they are the keys of `bounds`, or x[0], x[1], ...
    parameter_names: Sequence[str] = ()
    #: Whether the residuals have unit variance. Otherwise their variance is estimated from the fit.
    absolute_sigma: bool = False
    #: Whether SciPy would call `leastsq` for this problem, given a linear loss.
    prefers_leastsq: bool = False
    #: The quantiles of each independent variable, which enable `DataScaleSampling`.
    x_quantiles: Array | None = None
    #: The permutation of the residuals that sorts the independent variable.
    data_order: Indices | None = None
    #: The object behind `fun`, which may be able to evaluate many points in one call.
    model: WeightedModel | None = None
    #: Whether `x0` is a default, not the user's guess.
    is_default_start: bool = False


def run_fit(request: FitRequest) -> OptimizeResult:
    return search_best_fit(request)[0]


def search_best_fit(request: FitRequest) -> tuple[OptimizeResult, BestFitSearch]:
    """Return the result, and the goal with what the search has learned about the model."""
    x0, jac, bounds, options = request.x0, request.jac, request.bounds, dict(request.options)
    if not has_variable_types(bounds):
        bounds = read_scipy_bounds(bounds)
        if x0 is not None and not isinstance(x0, Mapping):
            if np.iscomplexobj(x0):
                raise ValueError(f"x0 must be real, not {x0!r:.80}; fit each part as a parameter")
            x0 = np.atleast_1d(read_start(x0))
            validate_start(x0, bounds.lb, bounds.ub, "p0" if request.model else "x0")
    loss_options = {"loss": options.pop("loss", "linear"), "f_scale": options.pop("f_scale", 1.0)}
    loss = read_loss(**loss_options)
    verbose = options.pop("verbose", 0)
    use_leastsq = request.prefers_leastsq and loss.rho is None
    scipy_fit = extract_scipy_fit(options, loss_options, jac, use_leastsq)
    if jac is True:
        raise ValueError("jac must be a function that returns the Jacobian or 'autograd', not True")
    options |= {"jac": None if jac in DIFFERENCE_SCHEMES else jac, "bounds": bounds}
    callback = None
    if callable(options.get("callback")):
        callback = adapt_scipy_callback(options["callback"])
        options["callback"] = lambda current: callback(_add_residuals(current, goal))

    arguments = read_arguments(request.fun, x0, request.args, BestFitSearch, **options)
    with arguments as (user_settings, execution):
        space = user_settings.space
        _validate_shape(space.shape, space.size)
        is_bounded = bool(np.isfinite([space.x_lower, space.x_upper]).any())
        scipy_fit.validate_options(space.shape[0], is_bounded)
        functions = _build_residual_functions(user_settings.functions, loss, user_settings.start)
        settings = _adapt_settings(user_settings, functions, request)
        has_default_escapes, vectorized = user_settings.escapes == ["auto"], settings.vectorized
        sampling = None
        if request.x_quantiles is not None and has_default_escapes:
            sampling = DataScaleSampling(request.x_quantiles)
            settings = replace(settings, escapes=["auto", ("data", sampling)])
        fit_settings = FitSettings(
            scipy_fit=scipy_fit,
            finalize=partial(_finalize_result, request, user_settings, functions),
            layout=DataLayout(
                slice(None) if request.data_order is None else request.data_order,
                vectorized.state if isinstance(vectorized, BroadcastResiduals) else None,
            ),
            is_default_start=request.is_default_start,
            initial_sampling=sampling if request.is_default_start else None,
            stops_early=has_default_escapes and options.get("effort") != "thorough",
        )
        goal: BestFitSearch = BestFitSearch(settings, fit_settings)
        result = run_search(goal, execution)
    if callback and result.ending != Status.CALLBACK:
        _report_final_result(callback, result)
    if verbose:
        print(f"{result.message}\nEvaluations: {result.nfev}. Cost: {result.cost:.6g}.")
    return result, goal


def read_scipy_bounds(bounds: Any) -> Bounds:
    """Read bounds in the ``(lower, upper)`` form of SciPy's fitting functions."""
    if isinstance(bounds, Bounds):
        return bounds
    if not isinstance(bounds, Collection) or len(bounds) != 2:
        raise ValueError(
            "bounds must be (lower, upper), each a scalar or one value per parameter, "
            f"not {bounds!r:.80}"
        )
    lower, upper = (read_real_array("bounds", values) for values in bounds)
    if lower.size != upper.size and 1 not in (lower.size, upper.size):
        raise ValueError(f"bounds has {lower.size} lower bounds, but {upper.size} upper bounds")
    if _is_pair_per_parameter(bounds, lower, upper):
        raise ValueError(
            f"bounds must be (lower, upper), but {bounds!r:.80} looks like a (min, max) pair for "
            f"each parameter; pass bounds=({[lower[0].item(), upper[0].item()]}, "
            f"{[lower[1].item(), upper[1].item()]}), or Bounds(lower, upper) to fix parameters"
        )
    return Bounds(lower, upper)


def _is_pair_per_parameter(bounds: Any, lower: Array, upper: Array) -> bool:
    """Recognize the form that `minimize` takes, which is ambiguous only for two parameters.

    SciPy rejects every such input, because read as (lower, upper) it has an empty interval.
    """
    if lower.shape != (2,) or upper.shape != (2,) or lower[0] >= lower[1] or upper[0] >= upper[1]:
        return False
    is_list_of_tuples = isinstance(bounds, list) and all(type(entry) is tuple for entry in bounds)
    is_empty = lower >= upper
    return bool(is_empty.any() if is_list_of_tuples else is_empty.all())


def validate_start(start: Array, lower: Array, upper: Array, name: str) -> None:
    """A fixed parameter takes its value from the bounds, and other errors are reported later."""
    if start.ndim != 1 or lower.shape not in ((1,), start.shape):
        return
    is_outside = (lower < upper) & ((start < lower) | (start > upper))
    if is_outside.any():
        index = int(is_outside.argmax())
        interval = format_interval(lower[index % lower.size], upper[index % upper.size])
        raise ValueError(
            f"Initial guess is outside of provided bounds: {name}[{index}]="
            f"{format_number(start[index])} is not within {interval}"
        )


def _add_residuals(intermediate_result: OptimizeResult, goal: BestFitSearch) -> OptimizeResult:
    """Return SciPy's intermediate result, in which `fun` is the residuals."""
    log = goal.run.log
    assert isinstance(log, ResidualLog)
    residuals = np.full(1, np.nan) if log.best_residuals is None else log.best_residuals
    fun = join_parts(residuals) if log.is_complex else residuals.copy()
    return OptimizeResult(intermediate_result, cost=intermediate_result.fun, fun=fun)


def _report_final_result(callback: Callable[[OptimizeResult], Any], result: OptimizeResult) -> None:
    """As in SciPy, the last call has the returned fit, which need not be the lowest point."""
    fields = "x", "cost", "fun", "fun_error", "maxcv", "nfev", "njev", "nit"
    with suppress(StopIteration):
        callback(OptimizeResult({name: copy(result[name]) for name in fields}))


def _validate_shape(shape: tuple[int, ...], free_count: int) -> None:
    if free_count > MAX_PARAMETERS:
        raise ValueError(f"a fit takes at most {MAX_PARAMETERS:,} parameters, not {free_count:,}")
    if len(shape) != 1:
        raise ValueError(f"x0 must have one dimension, but has shape {shape}")


def _build_residual_functions(
    functions: UserFunctions, loss: Loss, start: Array | None
) -> ResidualFunctions:
    fun = GuardedFunction(functions.fun, start)
    jac = GuardedFunction(functions.jac, start) if callable(functions.jac) else functions.jac
    return ResidualFunctions.from_functions(functions, fun=fun, jac=jac, loss=loss)


def _adapt_settings(
    user_settings: Settings, functions: ResidualFunctions, request: FitRequest
) -> Settings:
    """Return settings that evaluate residuals, and reserve evaluations for the final Jacobian."""
    vectorized: VectorizedFunctions | None = None
    if (model := request.model) and _may_broadcast(model, functions):
        vectorized = BroadcastResiduals(functions, model)
    if user_settings.vectorized:
        batch_functions = user_settings.vectorized.batch_functions
        vectorized = VectorizedResiduals(
            _build_residual_functions(batch_functions, functions.loss, user_settings.start)
        )
    max_evals = max(
        user_settings.limits.max_evals - count_final_evaluations(functions, user_settings.space), 1
    )
    limits = replace(user_settings.limits, max_evals=max_evals)
    return replace(user_settings, functions=functions, vectorized=vectorized, limits=limits)


def _may_broadcast(model: WeightedModel, functions: ResidualFunctions) -> bool:
    """A compiled function is excluded, since arguments of another type would recompile it."""
    return (
        isinstance(model.model, FunctionType | MethodType | partial)
        and 1 < model.ydata.size <= BROADCAST_OPTIONS.max_point_count
        and not functions.is_constrained
        and functions.variables is None
    )


def _finalize_result(
    request: FitRequest,
    user_settings: Settings,
    functions: ResidualFunctions,
    search_result: OptimizeResult,
    evaluate: Evaluate | None,
    stored: StoredFit,
) -> OptimizeResult:
    """Add the residuals, Jacobian and errors, unless `evaluate` is None, as after an exception."""
    result = convert_search_result(search_result)
    if evaluate is None:
        return result
    space, max_evals = user_settings.space.of_reals(search_result.x), user_settings.limits.max_evals
    final_jacobian = FinalJacobian(functions, space, evaluate, search_result, max_evals, stored)
    with np.errstate(all="ignore"):
        estimate = add_jacobian_fields(result, functions, space, final_jacobian)
        add_covariance_fields(result, estimate, space, request.absolute_sigma)
        if not functions.is_constrained and not user_settings.space.whole.size:
            confirm_convergence(result, space)
            if not functions.loss.rho:
                refine_fit(result, space, final_jacobian)
    result.nfev += final_jacobian.budget.nfev
    result.njev += final_jacobian.budget.njev
    if final_jacobian.is_complex:
        result.fun, result.jac = join_parts(result.fun), join_parts(result.jac)
    keys = functions.variables.names if functions.variables else None
    if result.undetermined:
        default_names = [*map(repr, keys)] if keys else [f"x[{i}]" for i in range(len(result.x))]
        names = request.parameter_names or default_names
        result.message += f" {describe_undetermined(result.undetermined, names)}"
    if keys:
        result.stderr = dict(zip(keys, result.stderr.tolist(), strict=True))
        result.undetermined = [keys[i] for i in result.undetermined]
    return result
