"""`curve_fit`, the entry point for a model and data."""

import warnings
from collections.abc import Callable, Sequence
from dataclasses import replace
from math import inf
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike
from scipy.optimize import Bounds, OptimizeResult, OptimizeWarning

from dyntunnel.problem.arrays import Array
from dyntunnel.problem.space.variable_types import has_variable_types
from dyntunnel.problem.validation import read_real_array

from .curve_arguments import (
    CurveData,
    compute_data_order,
    compute_default_start,
    compute_x_quantiles,
    factorize_sigma,
    get_parameter_names,
    read_data,
)
from .result import CONVERGED, FAILED, add_minpack_fields, describe_undetermined
from .run import FitRequest, read_scipy_bounds, run_fit
from .weighted_model import WeightedModel


def curve_fit(
    f: Callable[..., Any],
    xdata: Any,
    ydata: ArrayLike,
    p0: ArrayLike | None = None,
    sigma: ArrayLike | None = None,
    absolute_sigma: bool = False,
    check_finite: bool | None = None,
    bounds: Any = (-inf, inf),
    method: str | None = None,
    jac: Callable[..., Any] | str | None = None,
    *,
    full_output: bool = False,
    nan_policy: Literal["raise", "omit"] | None = None,
    **options: Any,
) -> tuple[Any, ...]:
    """Fit a model to data by global search. A drop-in replacement for SciPy's `curve_fit`.

    Parameters
    ----------
    f : callable
        The model, ``f(xdata, *parameters)``.
    xdata : array_like or object
    ydata : array_like
        The data. If `ydata` is complex, both parts are fitted, and `sigma` applies to each.
    p0 : array_like, optional
        The initial guess. By default each parameter in `f`'s signature is 1, or within its bounds.
        Among fits of equal cost, the nearest to it is returned. It must be within the bounds.
    sigma : float or array_like, optional
        The standard deviations of `ydata`, or their covariance matrix.
    absolute_sigma : bool, default False
        Treat `sigma` as absolute. Otherwise it is scaled to match the residual variance.
    check_finite : bool, optional
        Reject data that contain NaN or ``inf``. That is the default unless `nan_policy` is given.
    bounds : (lower, upper) or scipy.optimize.Bounds, optional
        Each is a scalar or has one value per parameter. Equal bounds fix a parameter.
    method : {"lm", "trf", "dogbox"}, optional
        The method of the single descent that SciPy's solver runs from `p0`.
    jac : callable or "autograd", optional
        ``jac(xdata, *parameters)`` returns the model's Jacobian. The default is finite differences.
    full_output : bool, default False
        Also return `infodict`, `mesg` and `ier`.
    nan_policy : {"raise", "omit"}, optional
        How to handle points that have NaN in `xdata` or `ydata`.
    **options
        The keywords of `least_squares`, such as `loss`, `constraints`, `effort` and `rng`.

    Returns
    -------
    popt : ndarray of shape (n,)
    pcov : ndarray of shape (n, n)
        The parameters and their covariance; ``np.sqrt(np.diag(pcov))`` are the standard errors.
    infodict : dict
        The result of `least_squares`, with the weighted residuals also as ``fvec``.
    mesg : str
    ier : int
        Its message and status, which is 1 to 4 for a fit that has converged.

    Raises
    ------
    ValueError, TypeError
        If the data or arguments are invalid.
    RuntimeError
        If the model never returned finite values, or no feasible point was found.

    Warns
    -----
    scipy.optimize.OptimizeWarning
        If the data cannot determine a parameter, which is named and has infinite variance; or if a
        limit ended the run before the fit had converged.

    Examples
    --------
    >>> import numpy as np, dyntunnel
    >>> def peak(x, height, center, width):
    ...     return height * np.exp(-(((x - center) / width) ** 2))
    >>> x = np.linspace(400, 500, 101)
    >>> popt, pcov = dyntunnel.curve_fit(peak, x, peak(x, 20, 460, 8), rng=0)
    >>> popt.round(3)
    array([ 20., 460.,   8.])
    """
    if not callable(f):
        raise TypeError(f"f must be callable, not {f!r:.80}")
    if unsupported := options.keys() & {"args", "kwargs", "vectorized"}:
        raise ValueError(f"curve_fit does not take {min(unsupported)!r}; use least_squares")
    if has_variable_types(bounds):
        raise ValueError(
            "curve_fit takes bounds as (lower, upper), and integer parameters by integrality; for "
            "Integer, Choice or named parameters, use least_squares"
        )
    bounds = read_scipy_bounds(bounds)
    names = get_parameter_names(f)
    if p0 is None:
        start = compute_default_start(len(names), bounds)
    else:
        start = np.ravel(read_real_array("p0", p0))
    names = [names[i] if i < len(names) else f"p[{i}]" for i in range(len(start))]
    data = read_data(xdata, ydata, sigma, check_finite=check_finite, nan_policy=nan_policy)
    options |= {"method": method}
    request = replace(
        build_request(f, data, start, bounds, options, jac),
        parameter_names=names,
        absolute_sigma=bool(absolute_sigma),
        is_default_start=p0 is None,
    )
    result = run_fit(request)
    _report_failures(result, names)
    result.fvec = result.fun
    if full_output:
        if request.prefers_leastsq:
            add_minpack_fields(result)
        return result.x, result.covariance, result, result.message, result.status
    return result.x, result.covariance


def build_request(
    f: Callable[..., Any],
    data: CurveData,
    start: Array,
    bounds: Bounds,
    options: dict[str, Any],
    jac: Any = None,
) -> FitRequest:
    # Bounds of another size are rejected by `run_fit`.
    can_clip = bounds.lb.size in (1, start.size)
    model = WeightedModel(
        model=f,
        jac=jac,
        is_jac_transposed=bool(options.get("col_deriv")),
        output_constraint_count=options.get("output_constraints", 0),
        xdata=data.x,
        ydata=data.y,
        sigma=factorize_sigma(data.sigma, data.y.size),
        start=np.clip(start, bounds.lb, bounds.ub) if can_clip else start,
    )
    is_unbounded = not np.isfinite([bounds.lb, bounds.ub]).any()
    return FitRequest(
        fun=model.compute_residuals,
        x0=start,
        jac=model.compute_jacobian if callable(jac) else jac,
        bounds=bounds,
        options={name: value for name, value in options.items() if name != "col_deriv"},
        prefers_leastsq=is_unbounded and options.get("method") in (None, "lm"),
        x_quantiles=compute_x_quantiles(data.x, data.y.size),
        data_order=compute_data_order(data),
        model=model,
    )


def _report_failures(result: OptimizeResult, parameter_names: Sequence[str]) -> None:
    """Raise or warn, because callers see no status unless they ask for `full_output`."""
    if result.status == FAILED:
        error = RuntimeError(f"Optimal parameters not found: {result.message}")
        error.result = result  # type: ignore[attr-defined]
        raise error
    if result.status != CONVERGED and not result.converged:
        warnings.warn(result.message, OptimizeWarning, stacklevel=3)
    elif not np.isfinite(result.covariance).all():
        cause = "There are too few data points or evaluations."
        if result.undetermined:
            cause = describe_undetermined(result.undetermined, parameter_names)
        message = f"Covariance of the parameters could not be estimated. {cause}"
        warnings.warn(message, OptimizeWarning, stacklevel=3)
