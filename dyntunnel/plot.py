"""Plot a run's convergence history, and an objective of one or two variables, with Matplotlib."""

# Without this, `inspect.signature` would evaluate `Axes`, which only type checkers import.
from __future__ import annotations

from collections.abc import Callable
from math import ceil
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy.optimize import OptimizeResult

from dyntunnel.extras import require_extra
from dyntunnel.problem.arrays import Array
from dyntunnel.problem.functions.constraints import read_constraints
from dyntunnel.problem.functions.objective import Objective
from dyntunnel.problem.functions.user_functions import UserFunctions
from dyntunnel.problem.space.encoding import VariableEncoding, wrap_user_function
from dyntunnel.problem.space.mixed_bounds import read_domain

if TYPE_CHECKING:
    from matplotlib.axes import Axes

ESCAPE_MARKERS = "osD^vP*X"
#: The limit on labeled values along the axis of a `Choice`.
MAX_TICKS = 12
#: A curve has this many times `resolution` samples.
CURVE_RESOLUTION_FACTOR = 5
#: The quantiles of the sampled values that are contour levels. They are denser at low values.
CONTOUR_QUANTILES = np.linspace(0, 1, 19) ** 1.5
DESCENT_STYLE: dict[str, Any] = {"color": "tab:blue", "linewidth": 1.8, "label": "descent"}
TUNNEL_STYLE: dict[str, Any] = {
    "color": "tab:red",
    "linewidth": 1.8,
    "linestyle": "--",
    "label": "tunnel",
}
INFEASIBLE_STYLE: dict[str, Any] = {
    "facecolor": "white",
    "alpha": 0.7,
    "hatch": "///",
    "edgecolor": "gray",
    "label": "infeasible",
}


def plot_history(result: OptimizeResult, ax: Axes | None = None) -> Axes:
    """Plot the best value against the evaluation count, and mark each improvement by its escape.

    Parameters
    ----------
    result : OptimizeResult
        The result of `minimize`.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on; by default those of a new figure.

    Returns
    -------
    matplotlib.axes.Axes
    """
    ax = get_axes(ax)
    history = result.history
    if history:
        counts = [improvement.nfev for improvement in history] + [result.nfev]
        values = [improvement.fun for improvement in history] + [history[-1].fun]
        ax.step(counts, values, where="post", color="gray", zorder=1)
        escape_names = list(dict.fromkeys(improvement.escape for improvement in history))
        handles = []
        for index, name in enumerate(escape_names):
            improvements = [improvement for improvement in history if improvement.escape == name]
            handle = ax.scatter(
                [improvement.nfev for improvement in improvements],
                [improvement.fun for improvement in improvements],
                marker=ESCAPE_MARKERS[index % len(ESCAPE_MARKERS)],
                label=name,
            )
            handles.append(handle)
        for text in ax.legend(handles, escape_names, title="found by").get_texts():
            text.set_parse_math(False)
    ax.set(xlabel="evaluations", ylabel="best value")
    return ax


def plot_landscape(
    fun: Callable[..., Any] | Objective,
    bounds: Any,
    result: OptimizeResult | None = None,
    ax: Axes | None = None,
    *,
    args: tuple[Any, ...] = (),
    jac: bool = False,
    constraints: Any = (),
    resolution: int = 150,
) -> Axes:
    """Plot a function of one or two variables, and optionally the path of a run.

    The plot shows the infeasible region, the minima found, and the descents and tunnels that
    improved the best value.

    Parameters
    ----------
    fun, args, constraints
        As passed to `minimize`.
    bounds : sequence, dict or scipy.optimize.Bounds
        The finite region to plot, in any form that `minimize` accepts.
    result : OptimizeResult, optional
        The result of `minimize`.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on; by default those of a new figure.
    jac : bool, default False
        Whether `fun` returns ``(value, gradient)``.
    resolution : int, default 150
        `fun` is sampled at ``resolution**2`` points, or ``5 * resolution`` for one variable.

    Returns
    -------
    matplotlib.axes.Axes
    """
    lower, upper, _, variables = read_domain(bounds, integrality=None, x0=None)
    variable_count = lower.size
    if variable_count > 2:
        raise ValueError(f"bounds must have 1 or 2 variables for a plot, not {variable_count}")
    function = fun.value if isinstance(fun, Objective) else fun
    function, encoded_jac = wrap_user_function(function, True if jac is True else None, variables)
    functions = UserFunctions(
        fun=function,
        args=args,
        jac=encoded_jac,
        constraints=read_constraints(constraints, variable_count, variables),
        lower=lower,
        upper=upper,
        constraint_tol=0.0,
    )
    x_shape = lower.shape if result is None or variables else result.x.shape

    def evaluate_points(points: Array) -> Array:
        """Return two rows: each point's value, and its largest inequality g."""
        if variables:
            points = np.where(variables.is_integer, np.rint(points), points)
        evaluations = (functions(x.reshape(x_shape), with_derivatives=False) for x in points)
        return np.array(
            [(evaluation.value, evaluation.g.max(initial=-np.inf)) for evaluation in evaluations]
        ).T

    def convert_to_plot_coordinates(points: Any) -> Any:
        """Return the horizontal and vertical coordinates of points in the user's representation."""
        if variables:
            points = [variables.from_user("x", x) for x in points]
        points = np.reshape(points, (-1, variable_count))
        return points.T if variable_count == 2 else (points[:, 0], evaluate_points(points)[0])

    ax = get_axes(ax)
    sample_count = resolution * (CURVE_RESOLUTION_FACTOR if variable_count == 1 else 1)
    coordinates = np.linspace(lower.ravel(), upper.ravel(), sample_count).T
    grid = np.stack(np.meshgrid(*coordinates), axis=-1)
    samples = evaluate_points(grid.reshape(-1, variable_count))
    values, violations = samples.reshape(2, *grid.shape[:-1])
    draw_objective = _draw_curve if variable_count == 1 else _draw_contours
    draw_objective(ax, coordinates, np.ma.masked_invalid(values), violations)
    if variables:
        _label_axes(ax, variables)
    if result is not None:
        _draw_run(ax, result, convert_to_plot_coordinates)
    _draw_legend(ax)
    return ax


def get_axes(ax: Axes | None) -> Axes:
    """Return `ax`, or the axes of a new figure if it is None."""
    require_extra("plot", "matplotlib")
    if ax is not None:
        return ax
    from matplotlib import pyplot

    return pyplot.subplots(layout="constrained")[1]


def _draw_curve(ax: Axes, coordinates: Array, values: Any, violations: Array) -> None:
    ax.plot(coordinates[0], values, color="gray")
    is_infeasible: Any = violations > 0
    if is_infeasible.any():
        # In this transform, 0 and 1 are the bottom and the top of the axes.
        transform = ax.get_xaxis_transform()
        ax.fill_between(
            coordinates[0], 0, 1, where=is_infeasible, transform=transform, **INFEASIBLE_STYLE
        )
    ax.set(xlabel="x", ylabel="f(x)")


def _draw_contours(ax: Axes, coordinates: Array, values: Any, violations: Array) -> None:
    from matplotlib.colors import BoundaryNorm

    levels = np.unique(np.quantile(values.compressed(), CONTOUR_QUANTILES))
    if len(levels) > 1:
        norm = BoundaryNorm(levels, ncolors=256)
        contours = ax.contourf(*coordinates, values, levels, cmap="YlGn_r", norm=norm, alpha=0.75)
        ax.figure.colorbar(contours, ax=ax, label="f(x)", format="%.3g")
    if np.any(violations > 0):
        ax.contourf(
            *coordinates, violations, [0, np.inf], colors="white", alpha=0.6, hatches=["///"]
        )
        # An empty polygon provides the legend entry, which a contour set cannot.
        ax.fill([], [], **INFEASIBLE_STYLE)
    ax.set(xlabel="x[0]", ylabel="x[1]")


def _label_axes(ax: Axes, variables: VariableEncoding) -> None:
    """Show the variables' names, and the values of each `Choice` as tick labels."""
    for index, axis in enumerate([ax.xaxis, ax.yaxis][: variables.is_integer.size]):
        if variables.names is not None:
            axis.set_label_text(str(variables.names[index]), parse_math=False)
        if choice := variables.choices.get(index):
            value_count = len(choice.values)
            ticks = range(0, value_count, ceil(value_count / MAX_TICKS))
            labels = [f"{choice.values[tick]!s:.20}" for tick in ticks]
            axis.set_ticks(ticks, labels, parse_math=False)


def _draw_run(ax: Axes, result: OptimizeResult, convert_points: Callable[[Any], Any]) -> None:
    for improvement in result.history:
        if len(improvement.tunnel) > 1:
            ax.plot(*convert_points(improvement.tunnel), **TUNNEL_STYLE)
        if improvement.descent:
            ax.plot(*convert_points(improvement.descent), **DESCENT_STYLE)

    def draw_markers(points: Any, label: str, **style: Any) -> None:
        x, y = convert_points(points)
        ax.scatter(x, y, label=label, edgecolors="black", zorder=3, **style)

    if result.history and result.history[0].descent:
        draw_markers(result.history[0].descent[:1], "start", s=40, c="tab:blue", marker="s")
    if result.minima:
        draw_markers([minimum.x for minimum in result.minima], "minima", s=35, c="white")
    draw_markers([result.x], "best", s=220, c="gold", marker="*")


def _draw_legend(ax: Axes) -> None:
    """Draw one entry per distinct label, in a row above the axes."""
    handles, labels = ax.get_legend_handles_labels()
    if handles_by_label := dict(zip(labels, handles, strict=True)):
        ax.legend(
            handles_by_label.values(),
            handles_by_label.keys(),
            loc="lower center",
            bbox_to_anchor=(0.5, 1),
            ncols=6,
            frameon=False,
            columnspacing=1,
            handletextpad=0.4,
        )
