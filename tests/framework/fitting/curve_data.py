"""A peak at a different position in each curve, shared by the tests of `fit_curves`."""

from functools import cache

import numpy as np
from scipy import optimize

from dyntunnel import fit_curves

X = np.linspace(0, 10, 50)
P0 = [3, 5, 0.6, 0]


def peak(x, height, center, width, offset):
    return height * np.exp(-(((x - center) / width) ** 2)) + offset


def evaluate_rows(model, parameters, x=X):
    return np.array([model(x, *row) for row in parameters])


def generate_curves(model, lower, upper, count, noise=0.05, x=X):
    rng = np.random.default_rng(0)
    parameters = rng.uniform(lower, upper, (count, len(lower)))
    return parameters, rng.normal(evaluate_rows(model, parameters, x), noise)


PARAMETERS, YDATA = generate_curves(peak, [2, 1, 0.3, -1], [5, 9, 0.9, 1], 300)


@cache
def fit_peaks():
    return fit_curves(peak, X, YDATA, P0, rng=0)


def fit_from_truth(model, ydata, parameters, x=X, **options):
    """Return SciPy's parameters and covariances from the true parameters."""
    pairs = zip(ydata, parameters, strict=True)
    fits = [optimize.curve_fit(model, x, y, start, **options) for y, start in pairs]
    return np.array([fit[0] for fit in fits]), np.array([fit[1] for fit in fits])


def assert_same_fits(result, expected_x, expected_covariance, rows=slice(None)):
    """The parameters agree to 5% of a standard error, and the covariances to 2% of a variance."""
    stderr = np.sqrt(expected_covariance.diagonal(axis1=-2, axis2=-1))
    assert result.success[rows].all()
    np.testing.assert_allclose((result.x[rows] - expected_x) / stderr, 0, atol=0.05)
    differences = result.covariance[rows] - expected_covariance
    np.testing.assert_allclose(differences / stderr[..., None] / stderr[..., None, :], 0, atol=0.02)
