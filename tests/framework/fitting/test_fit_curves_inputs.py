"""The shapes, weights, bounds and invalid values that `fit_curves` takes."""

from functools import partial

import numpy as np
import pytest
from scipy import optimize

from dyntunnel import fit_curves

from .curve_data import (
    P0,
    PARAMETERS,
    YDATA,
    X,
    assert_same_fits,
    fit_from_truth,
    fit_peaks,
    generate_curves,
    peak,
)

Y, TRUE = YDATA[:24], PARAMETERS[:24]


@pytest.mark.parametrize("shape", [(), (0,), (2, 3)])
def test_result_has_the_leading_axes_of_ydata(shape):
    count = int(np.prod(shape))
    result = fit_curves(peak, X, Y[:count].reshape(*shape, 50).tolist() or Y[:0], P0, rng=0)
    assert result.x.shape == result.stderr.shape == (*shape, 4)
    assert result.covariance.shape == (*shape, 4, 4)
    assert result.cost.shape == result.success.shape == result.doubtful.shape == shape
    np.testing.assert_allclose(result.x.reshape(-1, 4), fit_peaks().x[:count], atol=1e-3)


@pytest.mark.parametrize("shape", [(), (50,), (24, 1), (24, 50)])
def test_sigma_for_all_curves_or_for_each(shape):
    sigma = np.random.default_rng(0).uniform(0.03, 0.1, shape)
    result = fit_curves(peak, X, Y, P0, sigma, absolute_sigma=True, rng=0)
    for row, deviations in enumerate(np.broadcast_to(sigma, Y.shape)):
        expected = optimize.curve_fit(peak, X, Y[row], TRUE[row], deviations, absolute_sigma=True)
        assert_same_fits(result, *expected, row)


@pytest.mark.parametrize("is_masked", [False, True])
def test_missing_points_are_omitted(is_masked):
    is_missing = np.random.default_rng(0).random(Y.shape) < 0.2
    is_missing[:, 0] = True

    def model(x, *parameters):
        return peak(x, *parameters) + 0 * np.log(x)  # It is NaN at the first point.

    ydata = np.ma.array(Y, mask=is_missing) if is_masked else np.where(is_missing, np.nan, Y)
    result = fit_curves(model, X, ydata, P0, rng=0)
    expected = fit_from_truth(peak, np.where(is_missing, np.nan, Y), TRUE, nan_policy="omit")
    assert_same_fits(result, *expected)
    assert result.searched.sum() == 1


def test_invalid_curves_fail_without_affecting_the_others():
    ydata, sigma, p0 = Y.copy(), np.ones(Y.shape), np.tile(P0, (24, 1))
    lower = np.full(p0.shape, -20.0)
    ydata[0], ydata[1, 3:], ydata[2, 7], ydata[3, 7] = np.nan, np.nan, np.inf, 1e200
    sigma[4, 7], p0[5, 1], p0[6, 1], lower[7, 0] = 0, np.nan, -30, 30
    ydata[8] = 0
    result = fit_curves(peak, X, ydata, p0, sigma, bounds=(lower, 20), rng=0)
    assert result.success.tolist() == [False] * 8 + [True] * 16
    assert np.isnan(result.x[:8]).all() and np.isnan(result.stderr[:8]).all()
    assert result.cost[8] == 0 and np.isinf(result.stderr[8, 1:3]).all()
    assert_same_fits(result, fit_peaks().x[9:24], fit_peaks().covariance[9:24], slice(9, None))


def test_model_without_finite_values_fails_for_every_curve():
    result = fit_curves(lambda x, a: np.nan * a * x, X, Y[:2], rng=0)
    assert not result.success.any() and np.isnan(result.x).all()


def test_active_bounds_match_scipy_and_are_never_crossed():
    lower, upper = np.array([2, 0, 0.5, 0]), np.array([4, 10, 0.8, np.inf])
    truth, ydata = generate_curves(peak, [4, 1, 0.5, 0], [4, 9, 0.5, 0], 24)

    def checked_peak(x, *parameters):
        values = np.array(np.broadcast_arrays(*parameters)).reshape(4, -1).T
        is_inside.append(np.all((lower <= values) & (values <= upper)))
        return peak(x, *parameters)

    is_inside = []
    result = fit_curves(checked_peak, X, ydata, P0, bounds=(lower, upper), rng=0)
    assert_same_fits(result, *fit_from_truth(peak, ydata, truth, bounds=(lower, upper)))
    assert ((result.x == lower) | (result.x == upper)).sum() > 24
    assert all(is_inside)


def wave(x, amplitude, delay, frequency):
    return amplitude * np.cos(frequency * (x - delay))


def test_positive_amplitude_needs_no_full_search():
    truth, ydata = generate_curves(wave, [1, 0, 2], [2, 3, 2.1], 24)
    result = fit_curves(wave, X, ydata, bounds=([0, -1, 1], [np.inf, 4, 3]), rng=0)
    np.testing.assert_allclose(result.x[:, [0, 2]], truth[:, [0, 2]], atol=0.05)
    assert result.searched.sum() == 1


def test_bounds_for_each_curve_select_a_period_and_fix_a_parameter():
    truth, ydata = generate_curves(wave, [1, 0, 2], [2, 30, 3], 24)
    lower, upper = np.subtract(truth, [9, 0.6, 0]), np.add(truth, [9, 0.3, 0])
    result = fit_curves(wave, X, ydata, bounds=(lower, upper), rng=0)
    assert result.x[:, 2].tolist() == truth[:, 2].tolist()
    assert not result.covariance[:, 2].any()
    for row, (*start, frequency) in enumerate(truth):
        model = partial(wave, frequency=frequency)
        popt, pcov = optimize.curve_fit(model, X, ydata[row], start)
        assert np.all(abs(result.x[row, :2] - popt) < 0.05 * pcov.diagonal() ** 0.5)
        np.testing.assert_allclose(result.stderr[row, :2] ** 2, pcov.diagonal(), rtol=0.02)


def test_parameter_fixed_for_all_curves_has_variance_zero():
    bounds = [-np.inf, -np.inf, -np.inf, 0.5], [np.inf, np.inf, np.inf, 0.5]
    ydata = Y - TRUE[:, 3:] + 0.5
    result = fit_curves(peak, X, ydata, P0, bounds=bounds, rng=0)
    x, covariance = fit_from_truth(lambda x, a, m, s: peak(x, a, m, s, 0.5), ydata, TRUE[:, :3])
    np.testing.assert_allclose(result.x, np.column_stack([x, np.full(24, 0.5)]), atol=1e-3)
    np.testing.assert_allclose(result.stderr[:, :3] ** 2, covariance.diagonal(0, 1, 2), rtol=0.02)
    assert not result.stderr[:, 3].any()


def test_guess_for_each_curve_selects_among_equivalent_fits():
    signs = np.ones(TRUE.shape)
    signs[::2, 2] = -1
    result, expected = fit_curves(peak, X, Y, signs * P0, rng=0), fit_peaks()
    covariance = expected.covariance[:24] * signs[:, None] * signs[:, :, None]
    assert_same_fits(result, expected.x[:24] * signs, covariance)


def test_several_independent_variables_and_integer_data():
    def spot(xy, height, x0, y0):
        return height * np.exp(-((xy[0] - x0) ** 2 + (xy[1] - y0) ** 2) / 3)

    xy = np.mgrid[:8, :8].reshape(2, -1)
    parameters, ydata = generate_curves(spot, [100, 1, 1], [200, 6, 6], 20, 2, xy)
    ydata = ydata.round().astype(np.int16)
    result = fit_curves(spot, xy, ydata, rng=0)
    assert_same_fits(result, *fit_from_truth(spot, ydata, parameters, xy))


@pytest.mark.parametrize(
    ("arguments", "error", "pattern"),
    [
        ({"f": 1}, TypeError, "f must be callable"),
        ({"f": lambda x, *p: x, "p0": None}, ValueError, "give p0"),
        ({"f": lambda x, *p: x[1:]}, ValueError, r"f returns shape \(49,\)"),
        ({"xdata": X * np.nan}, ValueError, "xdata must not contain"),
        ({"ydata": 1.0}, ValueError, r"ydata must have shape \(..., m\)"),
        ({"ydata": np.array([["a"]])}, TypeError, "ydata must be numbers"),
        ({"sigma": np.ones(24)}, ValueError, r"sigma has shape \(24,\).* \(24, 50\)"),
        ({"sigma": 0}, ValueError, "sigma must not be 0"),
        ({"p0": np.ones((5, 4))}, ValueError, r"p0 has shape \(5, 4\)"),
        ({"p0": [1, np.nan, 1, 1]}, ValueError, "p0 must be finite"),
        ({"bounds": (0, 4)}, ValueError, r"p0\[1\]=5 is not within"),
        ({"bounds": ([0, 0, 0], 9)}, ValueError, r"bounds has shape \(3,\)"),
        ({"bounds": (9, 0)}, ValueError, "lower=9 must not exceed upper=0"),
        ({"bounds": (P0, P0)}, ValueError, "bounds must leave a parameter free"),
        ({"effort": "draft"}, ValueError, "effort must be"),
        ({"block_size": 0}, ValueError, "block_size must be"),
        ({"loss": "l1"}, ValueError, "loss must be"),
    ],
)
def test_invalid_shared_arguments_raise(arguments, error, pattern):
    with pytest.raises(error, match=pattern):
        fit_curves(**{"f": peak, "xdata": X, "ydata": Y, "p0": P0, **arguments})
