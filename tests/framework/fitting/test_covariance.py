"""Parameter covariance, standard errors and unidentifiable parameters."""

import numpy as np
import pytest
from scipy.optimize import LinearConstraint, OptimizeWarning

from dyntunnel import curve_fit, least_squares

X = np.linspace(1, 5, 30)
Y = 2 * X + 1 + np.random.default_rng(0).normal(0, 0.1, 30)
LINE_COEFFICIENTS, LINE_COVARIANCE = np.polyfit(X, Y, 1, cov=True)


@pytest.mark.parametrize("degree", [1, 2])
@pytest.mark.parametrize("y_scale", [1e-12, 1, 1e12])
def test_ill_conditioned_polynomial_matches_polyfit_at_any_scale(degree, y_scale):
    years = np.arange(1995.0, 2025)
    expected, covariance = np.polyfit(years, y_scale * Y, degree, cov=True)
    result = least_squares(lambda p: np.polyval(p, years) - y_scale * Y, np.ones(degree + 1), rng=0)
    np.testing.assert_allclose(result.x, expected, rtol=1e-4)
    np.testing.assert_allclose(result.stderr, np.sqrt(covariance.diagonal()), rtol=1e-3)
    assert result.undetermined == []


def test_warning_names_unidentifiable_parameters():
    def model(x, gain, slope, offset, unused):
        return gain * slope * x + offset

    with pytest.warns(OptimizeWarning, match="cannot determine gain, slope, unused"):
        popt, pcov = curve_fit(model, X, Y, rng=0)
    assert [popt[0] * popt[1], popt[2]] == pytest.approx(LINE_COEFFICIENTS)
    assert abs(popt).max() < 3
    assert pcov.diagonal() == pytest.approx([np.inf, np.inf, LINE_COVARIANCE[1, 1], np.inf])


def test_zero_degrees_of_freedom_give_infinite_covariance_unless_absolute_sigma():
    with pytest.warns(OptimizeWarning, match="too few data"):
        assert np.isinf(curve_fit(lambda x, a, b: a * x + b, X[:2], Y[:2])[1]).all()
    assert np.isfinite(curve_fit(lambda x, a, b: a * x + b, X[:2], Y[:2], None, 1, True)[1]).all()


def test_fixed_parameter_has_zero_covariance():
    result = least_squares(
        lambda p: np.polyval(p, X) - Y, [1, 1, 1], bounds=([0, -9, -9], [0, 9, 9])
    )
    np.testing.assert_allclose(result.covariance, np.pad(LINE_COVARIANCE, (1, 0)), rtol=1e-5)
    assert result.jac.shape == (30, 3)


def test_equality_constraint_makes_parameters_identifiable():
    equality = LinearConstraint([[1, -1, 0]], 0, 0)
    result = least_squares(
        lambda p: (p[0] + p[1]) * X + p[2] - Y, [1, 5, 0], constraints=equality, rng=0
    )
    standard_errors = np.sqrt(LINE_COVARIANCE.diagonal())
    assert result.x == pytest.approx(
        [LINE_COEFFICIENTS[0] / 2, LINE_COEFFICIENTS[0] / 2, LINE_COEFFICIENTS[1]], rel=1e-5
    )
    assert result.stderr == pytest.approx(
        [standard_errors[0] / 2, standard_errors[0] / 2, standard_errors[1]], rel=1e-4
    )


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize(
    "model", [lambda a, b, c: a * (X - b) + c, lambda a, b, c: a * X + b * (X + 0.001) + c]
)
def test_linearly_dependent_parameters_are_undetermined(model, seed):
    y = Y + np.random.default_rng(seed).normal(0, 0.02, 30)
    assert {1, 2} <= set(least_squares(lambda p: model(*p) - y, [1, 1, 1], rng=seed).undetermined)


def test_null_space_component_of_x0_is_preserved():
    result = least_squares(lambda p: (p[0] + p[1]) * X + p[2] - Y, [2, 1, 1], rng=0)
    assert result.x[0] - result.x[1] == pytest.approx(1, abs=1e-3)


def test_zero_valued_parameter_is_identifiable():
    assert least_squares(lambda p: np.sin(X + p[0]) - np.sin(X), [0.3], rng=0).undetermined == []


def test_phase_has_large_standard_error_with_unix_timestamps():
    t = 1.7e9 + np.linspace(0, 600, 200)
    y = 2 * np.sin(0.1 * t) + np.random.default_rng(0).normal(0, 0.1, 200)
    result = least_squares(lambda p: p[0] * np.sin(p[1] * t + p[2]) - y, [2, 0.1, 0], rng=1)
    assert result.stderr[2] > 1e4
