"""The Gaussian process and the expected improvement, against references."""

import numpy as np
import pytest
from scipy.integrate import quad
from scipy.optimize import approx_fprime
from sklearn.gaussian_process import GaussianProcessRegressor, kernels

from dyntunnel.surrogates.bayesian.acquisition import compute_log_improvement
from dyntunnel.surrogates.bayesian.gaussian_process import (
    GaussianProcess,
    TrainingSet,
    fit_gaussian_process,
)
from dyntunnel.surrogates.bayesian.model import GLOBAL_PRIOR

RNG = np.random.default_rng(0)
FEATURES, QUERIES = RNG.uniform(-1, 1, (25, 3)), RNG.uniform(-1, 1, (6, 3))
OUTPUTS = np.column_stack([np.sin(3 * FEATURES[:, 0]) + FEATURES[:, 1] ** 2, FEATURES.prod(axis=1)])
LENGTH_SCALES, TREND, NOISE = [0.7, 1.3, 2.0], 0.4, 1e-3
THETA = np.log([*LENGTH_SCALES, TREND, NOISE])


def build_process(outputs, theta=THETA, groups=(0, 1, 2)):
    targets = outputs[..., None]
    data = TrainingSet(FEATURES[:, None], targets, 0 * targets, np.array(groups))
    return GaussianProcess(data, theta, 0)


def test_posterior_matches_scikit_learn():
    trend = TREND / 9 * kernels.DotProduct(sigma_0=3**0.5) ** 2
    kernel = kernels.Matern(LENGTH_SCALES, nu=2.5) + trend + 1
    y = OUTPUTS[:, 0]
    variance = y @ np.linalg.solve(kernel(FEATURES) + NOISE * np.eye(len(y)), y) / len(y)
    reference = GaussianProcessRegressor(variance * kernel, alpha=variance * NOISE, optimizer=None)
    expected = reference.fit(FEATURES, y).predict(QUERIES, return_std=True)
    process = build_process(OUTPUTS[:, :1])
    np.testing.assert_allclose(np.squeeze(process.predict(QUERIES[:, None])), expected, rtol=1e-6)
    constant = len(y) / 2 * np.log(2 * np.pi * np.e)
    assert process.loss + constant == pytest.approx(-reference.log_marginal_likelihood_value_)


def test_loss_gradient_matches_finite_differences():
    theta, groups = THETA[1:], (0, 1, 1)
    expected = approx_fprime(theta, lambda theta: build_process(OUTPUTS, theta, groups).loss, 1e-6)
    gradient = build_process(OUTPUTS, theta, groups).compute_loss_gradient()
    np.testing.assert_allclose(gradient, expected, rtol=1e-3)


def test_conditioning_on_the_mean_changes_only_the_variance():
    process = build_process(OUTPUTS)
    means, deviations = process.predict(QUERIES[:, None])
    process.condition_on_mean(QUERIES[:2, None])
    new_means, new_deviations = process.predict(QUERIES[:, None])
    np.testing.assert_allclose(new_means, means)
    assert (new_deviations[:2] < deviations[:2] / 2).all() and (new_deviations <= deviations).all()


def test_likelihood_selects_the_transformation_that_undoes_an_exponential():
    y = np.exp(4 * OUTPUTS[:, :1])
    targets, log_derivatives = np.stack([y, np.log(y)], -1), np.stack([0 * y, -np.log(y)], -1)
    data = TrainingSet(FEATURES[:, None], targets, log_derivatives, np.arange(3))
    assert GaussianProcess(data, THETA, 0).columns.tolist() == [1]


@pytest.mark.parametrize(("transform", "expected"), [(np.asarray, 0), (np.log, 1)])
def test_likelihood_selects_the_input_scale_on_which_the_output_is_smooth(transform, expected):
    x = 10 ** (FEATURES - 1)
    features = np.stack([2 * x - 1, FEATURES], axis=1)
    targets = (transform(x) ** 2).sum(axis=1)[:, None, None]
    data = TrainingSet(features, targets, 0 * targets, np.arange(3))
    assert fit_gaussian_process(data, GLOBAL_PRIOR).scale_index == expected


@pytest.mark.parametrize("z", [3.0, 0.0, -0.99, -1.01, -8.0, -300.0, -1e5])
def test_log_improvement_matches_quadrature(z):
    scale = 1 / max(-z, 1)
    integral = quad(lambda t: t * np.exp(t * scale * z - (t * scale) ** 2 / 2), 0, 60)[0]
    log_ratio = compute_log_improvement(np.array([z]))[0] + z**2 / 2
    assert log_ratio == pytest.approx(np.log(integral * scale**2 / np.sqrt(2 * np.pi)), abs=1e-5)
