"""`plot_fit`, which draws data, a fitted curve and its residuals."""

# Otherwise `inspect.signature` would fail to resolve the names that only type checkers import.
from __future__ import annotations

from collections.abc import Callable
from math import erf, sqrt
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.optimize import OptimizeResult

from dyntunnel.plot import get_axes
from dyntunnel.problem.arrays import Array
from dyntunnel.problem.validation import read_real_array

from .intervals.band import compute_confidence_band

if TYPE_CHECKING:
    from matplotlib.axes import Axes

#: A curve through fewer data points than this is drawn on a grid of this many more.
CURVE_POINTS = 1000
#: The curve on that grid must match the one at the data to this fraction of its range.
MAX_REFINEMENT_ERROR = 2e-3
#: With this many data points, matplotlib's search for the best legend position is slow.
MAX_LEGEND_SEARCH_POINTS = 10_000
#: The confidence level of a band of one standard error.
STANDARD_ERROR_CONFIDENCE = erf(1 / sqrt(2))
#: The residual panel's left, bottom, width and height, in the coordinates of the main axes.
RESIDUAL_PANEL_BOUNDS = (0, -0.33, 1, 0.28)
DATA_STYLE: dict[str, Any] = {"fmt": "o", "markersize": 3, "elinewidth": 0.7, "color": "tab:gray"}
FIT_COLOR = "tab:red"


def plot_fit(
    f: Callable[..., Any],
    xdata: Any,
    ydata: ArrayLike,
    popt: ArrayLike | OptimizeResult,
    pcov: ArrayLike | None = None,
    *,
    sigma: ArrayLike | None = None,
    confidence: float | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw data and a fitted curve, with the residuals in a panel below.

    Parameters
    ----------
    f, xdata, ydata, sigma
        As given to `curve_fit`. With several independent variables, points are drawn by index.
    popt : array_like or OptimizeResult
        The parameters, or a result of `least_squares` for them.
    pcov : array_like, optional
        Their covariance. With it, a band shows one standard error of the curve.
    confidence : float, optional
        The level of that band instead, such as 0.95; see `compute_confidence_band`.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on. The default is a new figure.

    Returns
    -------
    matplotlib.axes.Axes
        The axes of the data. The residual panel is the last of their ``child_axes``.
    """
    if confidence is not None and pcov is None:
        raise ValueError(f"confidence={confidence!r} requires pcov, the parameters' covariance")
    parameters = read_real_array("popt", popt.x if isinstance(popt, OptimizeResult) else popt)
    y = read_real_array("ydata", ydata).ravel()
    errors = None if sigma is None else read_real_array("sigma", sigma)
    if errors is not None:
        is_covariance = errors.shape == (len(y), len(y))
        errors = np.sqrt(errors.diagonal()) if is_covariance else abs(errors.ravel()) + 0 * y
    inputs: Any = read_real_array("xdata", xdata) if isinstance(xdata, list | tuple) else xdata
    is_univariate = np.shape(inputs) == y.shape
    x = read_real_array("xdata", inputs) if is_univariate else np.arange(len(y), dtype=float)

    # Adding zeros broadcasts a model that returns a scalar.
    curve_x, curve_y = x, _evaluate_model(f, inputs, parameters) + 0 * x
    residuals = y - curve_y
    can_refine = is_univariate and len(y) < CURVE_POINTS
    if can_refine and (refined := _refine_curve(f, parameters, x, curve_y)):
        curve_x, curve_y = refined
        inputs = curve_x
    order = np.argsort(curve_x)

    ax = get_axes(ax)
    ax.errorbar(x, y, errors, label="data", **DATA_STYLE)
    ax.plot(curve_x[order], curve_y[order], color=FIT_COLOR, label="fit", zorder=3)
    if pcov is not None and np.isfinite(covariance := read_real_array("pcov", pcov)).all():
        level = STANDARD_ERROR_CONFIDENCE if confidence is None else confidence
        band = compute_confidence_band(f, inputs, parameters, covariance, confidence=level)
        lower, upper = ((limit.ravel() + 0 * curve_x)[order] for limit in band)
        label = "standard error" if confidence is None else f"{100 * level:g}% confidence"
        ax.fill_between(curve_x[order], lower, upper, color=FIT_COLOR, alpha=0.25, label=label)
    ax.set_ylabel("y")
    ax.tick_params(labelbottom=False)
    ax.legend(loc="best" if len(y) < MAX_LEGEND_SEARCH_POINTS else "upper right")
    residual_axes = ax.inset_axes(RESIDUAL_PANEL_BOUNDS, sharex=ax)
    residual_axes.axhline(0, color=FIT_COLOR)
    residual_axes.errorbar(x, residuals, errors, **DATA_STYLE)
    residual_axes.set(xlabel="x" if is_univariate else "point", ylabel="residual")
    return ax


def _evaluate_model(f: Callable[..., Any], inputs: Any, parameters: Array) -> Array:
    return read_real_array("the return value of f", f(inputs, *parameters)).ravel()


def _refine_curve(
    f: Callable[..., Any], parameters: Array, x: Array, fitted: Array
) -> tuple[Array, Array] | None:
    """Return a finer grid and the curve on it, or None if the model depends on its grid.

    A cumulative sum does so, and so does a model that adds a stored background.
    """
    is_finite = np.isfinite(x)
    fine_x = np.union1d(x[is_finite], np.linspace(np.nanmin(x), np.nanmax(x), CURVE_POINTS))
    try:
        fine_y = _evaluate_model(f, fine_x, parameters) + 0 * fine_x
        max_error = abs(np.interp(x, fine_x, fine_y) - fitted)[is_finite].max()
    except ValueError, IndexError, AttributeError:
        return None
    return (fine_x, fine_y) if max_error <= MAX_REFINEMENT_ERROR * np.ptp(fine_y) else None
