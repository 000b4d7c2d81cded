"""The plotting functions draw the data of a result."""

import numpy as np
import pytest
from matplotlib.figure import Figure

import dyntunnel

from ..landscapes import (
    CAMEL_BOUNDS,
    CAMEL_WORST_MINIMIZER,
    DISCONNECTED_CONSTRAINT,
    camel,
    shifted_quadratic,
)


def get_legend_labels(ax):
    ax.figure.draw_without_rendering()
    return {text.get_text() for text in ax.get_legend().get_texts()}


def test_plot_history_labels_each_improvement_with_its_escape():
    result = dyntunnel.minimize(camel, CAMEL_WORST_MINIMIZER, bounds=CAMEL_BOUNDS, rng=0)
    ax = Figure().subplots()
    assert dyntunnel.plot_history(result, ax) is ax
    assert get_legend_labels(ax) == {step.escape for step in result.history}
    markers = np.vstack([collection.get_offsets() for collection in ax.collections])
    assert sorted(map(tuple, markers)) == sorted((step.nfev, step.fun) for step in result.history)


@pytest.mark.parametrize("size", [1, 2])
def test_plot_landscape_shows_search_path_and_infeasible_region(size):
    def fun(x):
        return shifted_quadratic(np.append(x, 0))

    problem = {"bounds": [(-2, 2)] * size, "constraints": DISCONNECTED_CONSTRAINT}
    result = dyntunnel.minimize(fun, [-1.5] * size, escape="yao", rng=0, **problem)
    ax = dyntunnel.plot_landscape(
        fun, result=result, ax=Figure().subplots(), resolution=20, **problem
    )
    assert get_legend_labels(ax) == {"infeasible", "descent", "tunnel", "start", "minima", "best"}
    assert ax.collections[-1].get_offsets()[0, 0] == pytest.approx(1)


def test_plot_landscape_rejects_three_variables():
    with pytest.raises(ValueError, match="1 or 2 variables"):
        dyntunnel.plot_landscape(sum, [(0, 1)] * 3)


def test_plot_fit_shows_curve_confidence_band_and_residuals():
    def line(x, slope, offset):
        return slope * x + offset

    x, y = np.arange(5.0), np.array([1, 3, 4, 8, 9.0])
    popt, pcov = dyntunnel.curve_fit(line, x, y)
    ax = dyntunnel.plot_fit(line, x, y, popt, pcov, sigma=0.5, ax=Figure().subplots())
    (curve,) = (artist for artist in ax.lines if artist.get_label() == "fit")
    assert curve.get_ydata() == pytest.approx(line(curve.get_xdata(), *popt))
    band_vertices = ax.collections[-1].get_paths()[0].vertices
    assert np.ptp(band_vertices[band_vertices[:, 0] == 0, 1]) == pytest.approx(
        2 * pcov[1, 1] ** 0.5
    )
    assert ax.child_axes[-1].lines[-1].get_ydata() == pytest.approx(y - line(x, *popt))


def test_plot_fit_supports_model_defined_only_on_xdata():
    x = np.linspace(0, 5, 20)
    for model in lambda x, a: a * np.cumsum(x), lambda x, a: a * np.arange(20.0) + x:
        ax = dyntunnel.plot_fit(model, x, model(x, 2), [2], ax=Figure().subplots())
        assert ax.lines[-1].get_ydata() == pytest.approx(model(x, 2))


def test_plot_landscape_labels_named_and_categorical_axes():
    def fun(x):
        return (x["$a$"] - 1) ** 2 + len(x["wood"]), {"$a$": 2 * (x["$a$"] - 1)}

    bounds = {"$a$": (-2, 2), "wood": dyntunnel.Choice(["birch", "oak", "maple"])}
    result = dyntunnel.minimize(fun, bounds=bounds, jac=True, rng=0)
    ax = dyntunnel.plot_landscape(fun, bounds, result, Figure().subplots(), jac=True, resolution=9)
    assert "best" in get_legend_labels(ax)
    assert (ax.get_xlabel(), ax.xaxis.label.get_parse_math()) == ("$a$", False)
    assert [label.get_text() for label in ax.get_yticklabels()] == ["birch", "oak", "maple"]
    assert ax.collections[-1].get_offsets()[0].tolist() == pytest.approx([1, 1])


def test_plot_fit_takes_sigma_in_the_shape_of_ydata_and_needs_pcov_for_confidence():
    x = np.arange(6.0).reshape(2, 3)
    ax = dyntunnel.plot_fit(np.multiply, x, 2 * x, [2], sigma=1 + x, ax=Figure().subplots())
    (bars,) = ax.containers[0].lines[2]
    assert np.ptp(np.array(bars.get_segments())[..., 1], axis=1).tolist() == [2, 4, 6, 8, 10, 12]
    with pytest.raises(ValueError, match="requires pcov"):
        dyntunnel.plot_fit(np.multiply, x, 2 * x, [2], confidence=0.9)
