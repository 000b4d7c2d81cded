"""Fits of stochastic models, whose output differs between calls with equal parameters."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from scipy import optimize

from dyntunnel import curve_fit, least_squares

from ...landscapes import Spy

T = np.linspace(0, 10, 80)


def decay(t, amplitude, rate, offset):
    return amplitude * np.exp(-rate * t) + offset


Y = decay(T, 3, 0.5, 1) + np.random.default_rng(0).normal(0, 0.05, len(T))


def build_noisy_decay(noise_std):
    rng = np.random.default_rng(1)
    return lambda t, *parameters: decay(t, *parameters) + rng.normal(0, noise_std, len(t))


@pytest.mark.parametrize("max_evals", [None, 300])
@pytest.mark.parametrize("noise_std", [1e-5, 0.02])
def test_model_noise_does_not_reduce_standard_errors(noise_std, max_evals):
    noise_free, covariance = optimize.curve_fit(decay, T, Y)
    standard_errors = np.sqrt(covariance.diagonal())
    popt, pcov = curve_fit(
        build_noisy_decay(noise_std), T, Y, [1, 1, 1], max_evals=max_evals, rng=0
    )
    assert np.all(abs(popt - noise_free) < standard_errors)
    assert np.sqrt(pcov.diagonal()) / standard_errors == pytest.approx(1.1, abs=0.12)


def test_insufficient_budget_for_jacobian_gives_infinite_covariance():
    with pytest.warns(optimize.OptimizeWarning, match="too few data points or evaluations"):
        popt, pcov = curve_fit(build_noisy_decay(1e-4), T, Y, [1, 1, 1], max_evals=100, rng=0)
    assert popt == pytest.approx(optimize.curve_fit(decay, T, Y)[0], abs=0.01)
    assert np.isinf(pcov).all()


@pytest.mark.parametrize("seed", range(6))
def test_finds_global_minimum_with_noisy_residuals(seed):
    rng = np.random.default_rng(seed)

    def residuals(x):
        noise_free = [x[0] ** 2 - 1, (x[0] + 1) / 2, x[1] - 0.5, x[2] - 2.3, 0.1]
        return noise_free + rng.normal(0, 1e-6, 5)

    spy = Spy(residuals)
    result = least_squares(spy, [1, 1, 1], bounds=([-2, -2, 0], [2, 2, 5]), rng=seed)
    assert result.x == pytest.approx([-1, 0.5, 2.3], abs=1e-3)
    assert result.nfev == len(spy)


def test_noisy_residuals_are_averaged():
    rng, t = np.random.default_rng(0), np.linspace(0, 2, 30)

    def residuals(p):
        return p[0] * np.exp(-p[1] * t) - 3 * np.exp(-t) + rng.normal(0, 0.02, 30)

    result = least_squares(residuals, [1, 2], bounds=(0, 5), rng=0)
    assert result.x == pytest.approx([3, 1], abs=0.05)
    assert result.fun_error > 0


def test_parallel_fit_reserves_evaluations_for_covariance():
    with ThreadPoolExecutor(3) as pool:
        options = {"max_evals": 600, "workers": pool, "rng": 0}
        _, pcov = curve_fit(build_noisy_decay(1e-4), T, Y, [1, 1, 1], **options)
    assert pcov == pytest.approx(optimize.curve_fit(decay, T, Y)[1], rel=0.1)
