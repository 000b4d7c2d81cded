"""Complex data and residuals are fitted in both parts."""

import autograd.numpy as anp
import numpy as np
import pytest
from scipy import optimize

from dyntunnel import curve_fit, least_squares

T = np.linspace(0, 2, 30)
RNG = np.random.default_rng(0)
Y = 2 * np.exp((-0.5 + 3j) * T) + [1, 1j] @ RNG.normal(0, 0.05, (2, 30))
SIGMA = 0.05 + 0.03 * T


def spiral(t, amplitude, rate, frequency):
    return amplitude * anp.exp((-rate + 1j * frequency) * t)


def spiral_jacobian(t, amplitude, rate, frequency):
    values = spiral(t, amplitude, rate, frequency)
    return np.column_stack([values / amplitude, -t * values, 1j * t * values])


def split_parts(values):
    return np.append(values.real, values.imag)


@pytest.mark.parametrize(
    ("jac", "sigma"), [(None, SIGMA), (spiral_jacobian, np.diag(SIGMA**2)), ("autograd", SIGMA)]
)
def test_complex_fit_matches_scipy_on_the_stacked_parts(jac, sigma):
    expected = optimize.curve_fit(
        lambda *p: split_parts(spiral(*p)), T, split_parts(Y), [2, 0.5, 3], np.tile(SIGMA, 2)
    )
    popt, pcov, result, *_ = curve_fit(spiral, T, Y, sigma=sigma, jac=jac, full_output=True, rng=0)
    np.testing.assert_allclose(popt, expected[0], rtol=1e-6)
    np.testing.assert_allclose(pcov, expected[1], rtol=1e-4, atol=1e-10)
    np.testing.assert_allclose(result.fvec, (spiral(T, *popt) - Y) / SIGMA)
    np.testing.assert_allclose(result.jac, spiral_jacobian(T, *popt) / SIGMA[:, None], atol=1e-6)


@pytest.mark.parametrize("vectorized", [False, True])
def test_least_squares_accepts_complex_residuals(vectorized, tmp_path):
    t, y = (T[:, None], Y[:, None]) if vectorized else (T, Y)
    options = {"vectorized": vectorized, "checkpoint": tmp_path / "fit", "rng": 0}
    first = least_squares(lambda p: spiral(t, *p) - y, [1, 1, 1], **options)
    resumed = least_squares(lambda p: spiral(t, *p) - y, [1, 1, 1], **options)
    assert first.x == pytest.approx([2, 0.5, 3], abs=0.05)
    assert first.cost == pytest.approx(np.sum(abs(first.fun) ** 2) / 2)
    np.testing.assert_array_equal(resumed.fun, first.fun)


@pytest.mark.parametrize("seed", range(3))
def test_impedance_spectrum_is_fitted_from_ones(seed):
    def impedance(w, r0, r1, q, n, s):
        return r0 + 1 / (1 / (r1 + s * (1 - 1j) / w**0.5) + q * (1j * w) ** n)

    w = np.geomspace(0.1, 1e6, 50)
    exact = impedance(w, 20, 250, 2e-5, 0.85, 60)
    errors = [1, 1j] @ np.random.default_rng(seed).normal(0, 0.01 * abs(exact), (2, 50))
    popt, _ = curve_fit(impedance, w, exact + errors, target=np.sum(abs(errors) ** 2) / 2, rng=seed)
    assert np.linalg.norm(impedance(w, *popt) - exact - errors) <= np.linalg.norm(errors)


def test_complex_values_of_a_real_model_are_outside_its_domain():
    result = least_squares(lambda p: [np.emath.sqrt(p[0]) + 1, 0.1 * (p[0] + 900)], [1], rng=0)
    assert result.x == pytest.approx([0], abs=1e-3)
    assert np.isrealobj(result.fun)
    with pytest.raises(TypeError, match="ydata is real"):
        curve_fit(spiral, T, Y.real)
