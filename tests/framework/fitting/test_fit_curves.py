"""`fit_curves` finds each curve's global fit, for any kind of model."""

import math

import numpy as np
import pytest

from dyntunnel import curve_fit, fit_curves

from .curve_data import (
    P0,
    PARAMETERS,
    YDATA,
    X,
    assert_same_fits,
    evaluate_rows,
    fit_from_truth,
    fit_peaks,
    generate_curves,
    peak,
)


def assert_no_worse_than_truth(result, model, ydata, parameters, x=X):
    true_costs = np.sum(abs(evaluate_rows(model, parameters, x) - ydata) ** 2, axis=1) / 2
    assert result.success.all()
    assert np.all(result.cost <= true_costs)


def test_fits_match_scipy_from_the_true_parameters_without_full_searches():
    result = fit_peaks()
    assert_same_fits(result, *fit_from_truth(peak, YDATA, PARAMETERS))
    residuals = evaluate_rows(peak, result.x) - YDATA
    np.testing.assert_allclose(result.cost, np.sum(residuals**2, axis=1) / 2)
    np.testing.assert_allclose(result.stderr**2, result.covariance.diagonal(axis1=1, axis2=2))
    assert not result.searched.any() and not result.doubtful.any()


def test_no_guess_is_needed_at_any_origin_and_unit():
    x, ydata = 1.7e9 + 3600 * X, 1e-9 * YDATA[:40]
    result, expected = fit_curves(peak, x, ydata, rng=0), fit_peaks()
    scales = np.array([1e-9, 3600, 3600, 1e-9])
    covariance = expected.covariance[:40] * np.outer(scales, scales)
    assert_same_fits(result, expected.x[:40] * scales + [0, 1.7e9, 0, 0], covariance)


def test_equivalent_fits_are_nearest_to_the_guess():
    def two_peaks(x, a, first, a_width, b, second, b_width):
        return peak(x, a, first, a_width, 0) + peak(x, b, second, b_width, 0)

    lower, upper = [2, 1, 0.4, 2, 6, 0.4], [3, 4, 0.7, 3, 9, 0.7]
    parameters, ydata = generate_curves(two_peaks, lower, upper, 60)
    result = fit_curves(two_peaks, X, ydata, [2.5, 7, -0.5, 2.5, 3, 0.5], rng=0)
    starts = parameters[:, [3, 4, 5, 0, 1, 2]] * [1, 1, -1, 1, 1, 1]
    assert_same_fits(result, *fit_from_truth(two_peaks, ydata, starts))


def test_frequencies_near_the_nyquist_limit_keep_their_lowest_alias():
    def wave(x, amplitude, frequency, phase):
        return amplitude * np.sin(frequency * x + phase)

    x = X + 0.07  # The Nyquist frequency is 15.4, and an alias has another phase.
    parameters, ydata = generate_curves(wave, [1.8, 6, -1], [2.2, 15, 1], 150, x=x)
    result = fit_curves(wave, x, ydata, [2, 10, 0], rng=0)
    assert_same_fits(result, *fit_from_truth(wave, ydata, parameters, x))


def test_weak_term_is_found_beside_a_strong_one():
    def two_waves(x, a, slow, b, fast):
        return a * np.sin(slow * x) + b * np.sin(fast * x)

    parameters, ydata = generate_curves(two_waves, [2, 1, 0.15, 6], [4, 4, 0.3, 13], 100)
    result = fit_curves(two_waves, X, ydata, [3, 2, 0.2, 9], rng=0)
    assert_no_worse_than_truth(result, two_waves, ydata, parameters)


def test_curve_unlike_all_others_gets_the_full_search():
    def wave(x, amplitude, frequency):
        return amplitude * np.sin(frequency * x)

    _, ydata = generate_curves(wave, [1, 1], [2, 1.2], 40)
    ydata[7] = wave(X, 1.5, 12)
    result = fit_curves(wave, X, ydata, [1, 1], rng=0)
    assert result.searched[7] and result.searched.sum() == 2
    assert result.x[7] == pytest.approx([1.5, 12])


@pytest.mark.parametrize(("effort", "search_count"), [("quick", 3), ("thorough", 5)])
def test_effort_limits_the_searches_for_a_systematic_misfit(effort, search_count):
    ydata = np.outer(np.arange(1, 6), X**2)
    result = fit_curves(lambda x, a, b: a * x + b, X, ydata, effort=effort, rng=0)
    np.testing.assert_allclose(result.x, np.polyfit(X, ydata.T, 1).T)
    assert result.searched.sum() == search_count
    assert result.doubtful.tolist() == (~result.searched).tolist()


@pytest.mark.parametrize(
    ("model", "lower", "upper"),
    [
        (lambda x, center, width: peak(x, 3, center, width, 1), [1, 0.3], [9, 0.9]),
        (lambda x, center, offset: peak(x, 3, center, 0.5, offset), [1, -1], [9, 1]),
        (lambda x, a, b: abs(a) * x + b * np.sin(x), [0, -1], [0.002, 1]),
    ],
    ids=["no linear parameter", "term without an amplitude", "piecewise linear"],
)
def test_models_that_are_not_sums_of_scaled_terms(model, lower, upper):
    parameters, ydata = generate_curves(model, lower, upper, 40)
    result = fit_curves(model, X, ydata, upper, rng=0)
    residuals = evaluate_rows(model, result.x) - ydata
    np.testing.assert_allclose(result.cost, np.sum(residuals**2, axis=1) / 2)
    assert np.all(result.cost <= np.sum((evaluate_rows(model, parameters) - ydata) ** 2, 1) / 2)


def test_exact_data_are_fitted_to_rounding_error():
    result = fit_curves(peak, X, evaluate_rows(peak, PARAMETERS[:30]), P0, rng=0)
    np.testing.assert_allclose(result.x, PARAMETERS[:30], rtol=1e-10)
    assert result.success.all() and not result.doubtful.any()


def test_undetermined_parameters_have_infinite_errors_as_in_curve_fit():
    def product(x, a, b, c):
        return a * b * x + c

    _, ydata = generate_curves(product, [1, 1, 0], [2, 2, 1], 4)
    result = fit_curves(product, X, ydata, effort="quick", rng=0)
    covariances = np.polyfit(X, ydata.T, 1, cov=True)[1]
    assert np.isinf(result.stderr[:, :2]).all()
    np.testing.assert_allclose(result.stderr[:, 2] ** 2, covariances[1, 1], rtol=1e-5)


def test_single_precision_model_gets_longer_difference_steps():
    def rounded_peak(x, height, center, width, offset):
        return peak(x, height, center, width, offset).astype(np.float32)

    result, expected = fit_curves(rounded_peak, X, YDATA[:20], P0, rng=0), fit_peaks()
    assert_same_fits(result, expected.x[:20], expected.covariance[:20])


def test_complex_data_match_curve_fit():
    def impedance(w, resistance, time_constant):
        return resistance / (1 + 1j * w * time_constant)

    w, rng = np.geomspace(1, 1e4, 20), np.random.default_rng(0)
    parameters = rng.uniform([100, 1e-3], [300, 1e-1], (20, 2))
    ydata = evaluate_rows(impedance, parameters, w) + rng.normal(size=(20, 20, 2)) @ [1, 1j]
    ydata[3, 5] = np.nan
    sigma = np.linspace(1, 2, 20)
    result = fit_curves(impedance, w, ydata, sigma=sigma, rng=0)
    for row in 3, 11:
        expected = curve_fit(impedance, w, ydata[row], sigma=sigma, nan_policy="omit", rng=0)
        assert_same_fits(result, *expected, row)


def evaluate_geman_mcclure(z):
    return np.array([z / (1 + z), (1 + z) ** -2, -2 * (1 + z) ** -3])


@pytest.mark.parametrize("loss", ["soft_l1", evaluate_geman_mcclure])
def test_robust_loss_ignores_outliers_larger_than_the_peak(loss):
    ydata, options = YDATA[:30].copy(), {"loss": loss, "f_scale": 0.3}
    ydata[np.arange(30), (PARAMETERS[:30, 1] * 5 + 20).astype(int) % 50] += 5
    bounds = [-np.inf, -np.inf, 0.25, -np.inf], np.inf  # A narrower peak could fit the outlier.
    result = fit_curves(peak, X, ydata, P0, bounds=bounds, rng=0, **options)
    expected = fit_from_truth(peak, ydata, PARAMETERS[:30], bounds=bounds, **options)
    assert_same_fits(result, *expected)


def reject_arrays(x, height, center, width, offset):
    return peak(x, height, center, math.copysign(width, width), offset)


def mix_rows(x, height, center, width, offset):
    return peak(x, height, center, np.mean(width), offset)


def update_in_place(x, height, center, width, offset):
    values = np.exp(-(((x - center) / width) ** 2))
    values *= height
    width *= 2
    values += offset
    return values


@pytest.mark.parametrize("model", [reject_arrays, mix_rows, update_in_place])
def test_model_need_not_broadcast(model):
    result, expected = fit_curves(model, X, YDATA[:20], P0, rng=0), fit_peaks()
    assert_same_fits(result, expected.x[:20], expected.covariance[:20])


def test_model_that_mixes_rows_only_in_large_batches_is_detected():
    def model(x, height, center, width, offset):
        return peak(x, height, center, width if np.size(width) < 20 else np.mean(width), offset)

    result, expected = fit_curves(model, X, YDATA[:20], P0, rng=0), fit_peaks()
    assert_same_fits(result, expected.x[:20], expected.covariance[:20])


def test_model_that_broadcasts_is_called_for_many_curves_at_once():
    def counting_peak(x, *parameters):
        calls.append(1)
        return peak(x, *parameters)

    calls = []
    fit_curves(counting_peak, X, np.tile(YDATA, (7, 1)), P0, rng=0)
    assert len(calls) < 7 * len(YDATA)


def test_exceptions_propagate_unless_caught():
    def failing_peak(x, height, center, width, offset):
        if np.any(width < 0.2):
            raise KeyError("width")
        return peak(x, height, center, width, offset)

    with pytest.raises(KeyError, match="width"):
        fit_curves(failing_peak, X, YDATA[:20], P0, rng=0)
    result, expected = (
        fit_curves(failing_peak, X, YDATA[:20], P0, catch=KeyError, rng=0),
        fit_peaks(),
    )
    assert_same_fits(result, expected.x[:20], expected.covariance[:20])
