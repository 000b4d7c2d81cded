"""`least_squares`, the entry point for a function that returns residuals."""

from collections.abc import Callable, Mapping
from functools import partial
from math import inf
from typing import Any

from scipy.optimize import OptimizeResult

from dyntunnel.api.arguments import Start

from .run import FitRequest, run_fit


def least_squares(
    fun: Callable[..., Any],
    x0: Start = None,
    jac: Callable[..., Any] | str | None = None,
    bounds: Any = (-inf, inf),
    method: str | None = None,
    ftol: float | None = 1e-8,
    xtol: float | None = 1e-8,
    gtol: float | None = 1e-8,
    x_scale: Any = None,
    loss: Callable[..., Any] | str = "linear",
    f_scale: float = 1.0,
    diff_step: Any = None,
    tr_solver: str | None = None,
    tr_options: Mapping[str, Any] | None = None,
    jac_sparsity: Any = None,
    max_nfev: int | None = None,
    verbose: int = 0,
    args: Any = (),
    kwargs: Mapping[str, Any] | None = None,
    callback: Callable[..., Any] | None = None,
    workers: Any = None,
    **options: Any,
) -> OptimizeResult:
    """Minimize a sum of squares globally. A drop-in replacement for SciPy's `least_squares`.

    Parameters
    ----------
    fun : callable
        ``fun(x, *args, **kwargs)`` returns the residuals, real or complex. NaN and ``inf`` rank
        last.
    x0 : array_like of shape (n,) or dict, optional
        The initial guess, required unless all bounds are finite. Among fits of equal cost, the
        nearest to it is returned. It must be within the bounds.
    jac : callable or "autograd", optional
        The Jacobian, of shape (m, n). None and SciPy's scheme names select finite differences.
    bounds : (lower, upper), scipy.optimize.Bounds, list or dict, optional
        Each is a scalar or has one value per parameter. Equal bounds fix a parameter. A dict, or
        a list with an `Integer` or a `Choice`, has an entry for each parameter as in `minimize`.
    method : {"trf", "dogbox", "lm"}, optional
        The method of the single descent that SciPy's solver runs from `x0`.
    ftol, xtol, gtol, x_scale, diff_step, tr_solver, tr_options, jac_sparsity, max_nfev
        As in SciPy. They configure only that descent.
    loss : {"linear", "soft_l1", "huber", "cauchy", "arctan"} or callable
    f_scale : float, default 1
        As in SciPy: the robust loss function, and the residual magnitude at which outliers begin.
    args : tuple, optional
    kwargs : dict, optional
        Additional arguments of `fun` and `jac`.
    verbose : int, default 0
        If nonzero, print the termination message, the evaluation count and the cost.
    callback : callable, optional
        As in SciPy. An intermediate result has the residuals as ``fun``, and ``cost``.
    workers : int, executor or callable, optional
        As in `minimize`.
    **options
        The keywords of `minimize`, such as `integrality`, `constraints`, `effort`, `rng` and
        `checkpoint`. `target` is a cost.

    Returns
    -------
    scipy.optimize.OptimizeResult
        SciPy's ``x``, ``cost``, ``fun``, ``jac``, ``grad``, ``optimality``, ``active_mask``,
        ``status``, ``success`` and ``message``. ``nfev`` includes finite differences.
        ``covariance`` and ``stderr`` use the residual variance of the fit, and are ``inf``
        for the parameters listed in ``undetermined``. ``minima`` and ``history`` are as from
        `minimize`, with costs as values, and ``ending`` is its `Status`.

    Examples
    --------
    >>> import numpy as np, dyntunnel
    >>> t = np.linspace(0, 10, 200)
    >>> def residuals(p):
    ...     return p[0] * np.sin(p[1] * t) - 3 * np.sin(7 * t)
    >>> dyntunnel.least_squares(residuals, [1, 1], rng=0).x.round(5)
    array([3., 7.])
    """
    if not callable(fun):
        raise TypeError(f"fun must be callable, not {fun!r:.80}")
    if kwargs:
        fun = partial(fun, **kwargs)
        jac = partial(jac, **kwargs) if callable(jac) else jac
    options |= {"loss": loss, "f_scale": f_scale, "verbose": verbose, "method": method}
    options |= {"ftol": ftol, "xtol": xtol, "gtol": gtol, "x_scale": x_scale}
    options |= {"diff_step": diff_step, "tr_solver": tr_solver, "tr_options": tr_options}
    options |= {"jac_sparsity": jac_sparsity, "max_nfev": max_nfev or options.get("maxfev")}
    options |= {"callback": callback, "workers": workers}
    request = FitRequest(fun=fun, x0=x0, jac=jac, bounds=bounds, args=tuple(args), options=options)
    return run_fit(request)
