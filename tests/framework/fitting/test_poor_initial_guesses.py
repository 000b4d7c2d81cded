"""Fits reach the global minimum from uninformative initial parameters."""

import numpy as np
import pytest
from scipy import optimize
from scipy.integrate import solve_ivp

from dyntunnel import curve_fit, least_squares

from ...landscapes import Spy, has_at_least

SEEDS = range(4)


def lorentzians(x, *p):
    return np.sum(p[::3] / (1 + ((x[:, None] - p[1::3]) / p[2::3]) ** 2), axis=1)


def generate_reference_fit(model, x, true_parameters, noise_std, seed):
    """Return noisy data, and the parameters that SciPy fits to them from the true ones."""
    y = model(x, *true_parameters) + np.random.default_rng([seed, 1]).normal(0, noise_std, len(x))
    options = {
        "method": "trf",
        "x_scale": np.abs(true_parameters),
        "diff_step": 1e-7,
        "ftol": 1e-14,
    }
    return y, optimize.curve_fit(model, x, y, true_parameters, gtol=None, xtol=1e-14, **options)[0]


def compute_cost(residuals):
    return residuals @ residuals / 2


# Each case is (model, xdata, true parameters, standard deviation of the noise).
CASES = {
    "tiny-amplitude": (
        lambda x, a, b, c: a * np.exp(b * x) + c,
        np.linspace(12, 21, 30),
        [9e-15, 1.5, 0.02],
        0.004,
    ),
    "overflow": (lambda t, a, b: np.exp(a * t + b), np.arange(2016.0, 2023), [0.3, -600], 3),
    "aliasing": (lambda t, w: np.sin(w * t), np.linspace(0, 100, 320), [1.83], 0.1),
    "period": (
        lambda t, a, b, period: a * np.sin(t / period) + b * np.cos(t / period),
        np.linspace(0, 1000, 300),
        [3, -2, 14],
        0.5,
    ),
    "distant-peak": (
        lambda x, a, center, width, c: a * np.exp(-(((x - center) / width) ** 2)) + c,
        np.linspace(400, 700, 150),
        [-50, 532, 9, 10],
        1,
    ),
    "large-x-offset": (
        lambda t, capacity, rate, midpoint: capacity / (1 + np.exp(-rate * (t - midpoint))),
        np.linspace(1950, 2020, 36),
        [3e5, 0.15, 1990],
        3e3,
    ),
}


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("name", CASES)
def test_default_p0_reaches_reference_fit(name, seed):
    model, x, true_parameters, noise_std = CASES[name]
    y, expected = generate_reference_fit(model, x, true_parameters, noise_std, seed)
    np.testing.assert_allclose(curve_fit(model, x, y, rng=seed)[0], expected, rtol=1e-3)


@pytest.mark.parametrize("seed", SEEDS)
def test_separates_five_peaks_with_identical_initial_parameters(seed):
    x = np.linspace(0, 100, 300)
    true_parameters = [3, 12, 2, 1, 30, 1, 4, 45, 3, 2, 66, 1.5, 5, 85, 2]
    y, expected = generate_reference_fit(lorentzians, x, true_parameters, 0.05, seed)
    bounds = [0, 0, 0.1] * 5, [20, 100, 30] * 5
    target = compute_cost(lorentzians(x, *expected) - y) * (1 + 1e-8)
    popt, _ = curve_fit(lorentzians, x, y, [1, 50, 5] * 5, bounds=bounds, target=target, rng=seed)
    peaks = popt.reshape(5, 3)
    np.testing.assert_allclose(peaks[peaks[:, 1].argsort()].ravel(), expected, rtol=1e-3)


@pytest.mark.parametrize("seed", SEEDS)
def test_peaks_preserve_order_and_signs_of_p0(seed):
    x, true_parameters = np.linspace(0, 100, 300), [3, 20, 1, 2, 50, 1, 4, 90, 1]
    y, expected = generate_reference_fit(lorentzians, x, true_parameters, 0.05, seed)
    popt, _ = curve_fit(lorentzians, x, y, [1, 1, 1, 1, 2, 1, 1, 3, 1], rng=seed)
    np.testing.assert_allclose(popt, expected, rtol=1e-3)


@pytest.mark.parametrize("seed", range(2))
def test_fits_ode_model_with_loose_solver_tolerance(seed):
    def simulate_prey(t, growth, death, **tolerances):
        def lotka_volterra(_, state):
            return state * [growth - state[1], state[0] - death]

        return solve_ivp(lotka_volterra, (0, t[-1]), [1.0, 1.0], t_eval=t, **tolerances).y[0]

    t = np.linspace(0, 6, 30)
    y = simulate_prey(t, 1.5, 3, rtol=1e-9) + np.random.default_rng(seed).normal(0, 0.2, len(t))
    reference = optimize.curve_fit(
        lambda *arguments: simulate_prey(*arguments, rtol=1e-10, atol=1e-10), t, y, [1.5, 3]
    )
    popt, pcov = curve_fit(simulate_prey, t, y, [1, 1], bounds=(0.1, 6), effort="quick", rng=seed)
    np.testing.assert_allclose(popt, reference[0], rtol=0.02)
    np.testing.assert_allclose(pcov.diagonal() ** 0.5, reference[1].diagonal() ** 0.5, rtol=0.3)


def test_fits_single_precision_model():
    def model(x, a, b):
        return np.float32(a) * np.exp(np.float32(b) * x.astype(np.float32))

    x = np.linspace(0, 2, 30)
    y, expected = generate_reference_fit(lambda x, a, b: a * np.exp(b * x), x, [3, -1.7], 0.05, 0)
    popt, pcov = curve_fit(model, x, y, rng=0)
    np.testing.assert_allclose(popt, expected, rtol=1e-3)
    assert 0.01 < pcov[1, 1] ** 0.5 < 0.05


def test_linear_parameters_need_few_evaluations():
    x, true_parameters = np.linspace(-1, 1, 50), 10.0 ** np.arange(-3, 3) * [1, -1, 1, 1, -1, 1]
    errors = np.random.default_rng(0).normal(0, 0.1, 50)
    spy = Spy(lambda p: np.polyval(p - true_parameters, x) - errors)
    result = least_squares(spy, np.ones(6), rng=0)
    np.testing.assert_allclose(result.x, true_parameters + np.polyfit(x, errors, 5))
    assert result.history[0].nfev < 40
    assert result.nfev == len(spy) < 700


def test_fits_piecewise_linear_parameters():
    x = np.linspace(0, 3, 30)

    def model(x, a, b, c):
        return np.minimum(a, 5) * x + abs(b) + np.exp(c * x)

    y = 7 * x - 2 + np.exp(-x)
    reference = optimize.least_squares(lambda p: model(x, *p) - y, [1, 1, 0], bounds=(0, [5, 9, 9]))
    result = least_squares(
        lambda p: model(x, *p) - y, [1, 1, 1], target=reference.cost * 1.0001, rng=0
    )
    assert result.cost <= reference.cost * 1.0001


@pytest.mark.parametrize("seed", SEEDS)
def test_alternative_fit_with_similar_cost_is_listed(seed):
    result = least_squares(lambda p: [p[0] ** 2 - 4, 1, 0.02 * (p[0] - 1)], [-1], rng=seed)
    assert [minimum.x[0] for minimum in result.minima] == pytest.approx([2, -2], abs=1e-3)


@pytest.mark.parametrize(
    "model", [lambda t, w, a: a * np.sin(w * t), lambda t, w, a: np.sin(w * t)]
)
def test_aliased_frequency_is_replaced_by_equivalent_nearest_x0(model):
    t = np.linspace(0, 100, 320)
    y = np.sin(1.83 * t) + np.random.default_rng(0).normal(0, 0.1, len(t))
    alias = [1.83 - 30 * 2 * np.pi / t[1], 1]
    result = least_squares(lambda p: model(t, *p) - y, [1, 1], escape=lambda *_: alias, rng=0)
    assert result.x == pytest.approx([1.83, 1], abs=0.02)


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize(
    ("model", "true_parameters", "p0"),
    [
        (lambda t, a, w, phase: a * np.sin(w * t + phase), [2, 7, 2.5], [1, 1, 1]),
        (lambda t, a, period, phase: a * np.sin(t / period + phase), [2, 0.4, 0.5], [1, 0.15, 0]),
        (lambda t, a, m, c: a * np.exp(-((t - m) ** 2)) + c, [2e18, 5, 1e18], [1, 1, 1]),
    ],
    ids=["phase", "period", "large-ydata"],
)
def test_returns_canonical_equivalent_solution(model, true_parameters, p0, seed):
    t = np.linspace(0, 10, 100)
    y, expected = generate_reference_fit(model, t, true_parameters, true_parameters[0] / 20, seed)
    np.testing.assert_allclose(curve_fit(model, t, y, p0, rng=seed)[0], expected, rtol=1e-3)


@pytest.mark.parametrize("seed", SEEDS)
def test_recovers_term_without_amplitude_that_vanishes_at_p0(seed):
    x = np.linspace(1, 5, 40)

    def model(x, a, rate, center):
        return a * np.exp(-rate * x) + np.exp(-((x - center) ** 2))

    y, expected = generate_reference_fit(model, x, [4, 0.5, 3], 0.02, seed)
    np.testing.assert_allclose(curve_fit(model, x, y, [1, 1, 50], rng=seed)[0], expected, 1e-3)


def test_recovers_frequency_above_nyquist_from_nonuniform_samples():
    def sinusoid(t, offset, amplitude, frequency, phase):
        return offset + amplitude * np.sin(frequency * t + phase)

    def is_frequency_recovered(seed):
        rng = np.random.default_rng(seed)
        # Uniform sampling at this density would have a Nyquist limit of 1.9.
        t = np.sort(rng.uniform(0, 100, 60))
        errors = rng.normal(0, 0.1, 60)
        y = sinusoid(t, 20, 0.5, 6.5, 1) + errors
        popt, _ = curve_fit(sinusoid, t, y, target=compute_cost(errors), rng=seed)
        return abs(popt[2]) == pytest.approx(6.5, abs=0.01)

    assert has_at_least(4, map(is_frequency_recovered, range(6)))


@pytest.mark.parametrize("seed", [1, 2, 6, 7])
def test_recovers_small_narrow_peak_beside_large_peak(seed):
    def two_gaussians(t, a, center, width, b, other_center, other_width):
        first, second = (t - center) / width, (t - other_center) / other_width
        return a * np.exp(-(first**2)) + b * np.exp(-(second**2))

    t = np.linspace(0, 100, 300)
    errors = np.random.default_rng(seed).normal(0, 0.1, 300)
    y = two_gaussians(t, 100, 15, 5, 1, 80, 0.4) + errors
    popt, _ = curve_fit(two_gaussians, t, y, target=compute_cost(errors), rng=seed)
    assert sorted(popt[1::3]) == pytest.approx([15, 80], abs=0.2)
