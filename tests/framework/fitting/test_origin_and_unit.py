"""Without `p0`, the origin and the unit of x change neither the fit nor, by much, its cost."""

import numpy as np
import pytest
from scipy import optimize

from dyntunnel import curve_fit

DAY = 86_400


def assert_reaches_reference_fit(model, x, true_parameters, noise_std, seed):
    """Return the result, after comparing it with a local fit from the true parameters."""
    y = np.random.default_rng(seed).normal(model(x, *true_parameters), noise_std)
    reference = optimize.curve_fit(model, x, y, true_parameters, epsfcn=1e-20, maxfev=9999)[0]
    result = curve_fit(model, x, y, rng=seed, full_output=True)[2]
    assert 2 * result.cost <= np.sum((model(x, *reference) - y) ** 2) * (1 + 1e-6)
    return result


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize(("origin", "day"), [(0, 1), (1.7e9, DAY), (2021, 1 / 365.25)])
@pytest.mark.parametrize("exponent", [-1, 1], ids=["period", "frequency"])
def test_annual_sine_has_a_period_of_one_year(exponent, origin, day, seed):
    def sinusoid(t, amplitude, parameter, phase, offset):
        return amplitude * np.sin(2 * np.pi * t * parameter**exponent + phase) + offset

    t, expected = origin + day * np.arange(0, 1100, 5.0), (365.25 * day) ** -exponent
    result = assert_reaches_reference_fit(sinusoid, t, [8, expected, 0.7, 12], 1, seed)
    assert result.x[1] == pytest.approx(expected, rel=0.01)


@pytest.mark.parametrize("seed", range(2))
def test_exponential_far_from_the_origin_needs_few_evaluations(seed):
    def decay(x, amplitude, rate, offset):
        return amplitude * np.exp(-rate * x) + offset

    x, true_parameters = np.linspace(4200, 4300, 50), [5 * np.exp(0.03 * 4200), 0.03, 1]
    assert assert_reaches_reference_fit(decay, x, true_parameters, 0.05, seed).nfev < 1500


@pytest.mark.parametrize("center", [300, 660], ids=["inside", "just outside"])
@pytest.mark.parametrize("origin", [0, 1.7e9])
def test_peak_is_found_at_any_origin(origin, center):
    def peak(x, height, center, width, offset):
        return height * np.exp(-(((x - center) / width) ** 2)) + offset

    x = origin + np.linspace(0, 600, 80)
    assert_reaches_reference_fit(peak, x, [5, origin + center, 120, 1], 0.01, 0)
