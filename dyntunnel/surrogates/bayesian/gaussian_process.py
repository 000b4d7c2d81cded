"""Gaussian-process regression with a Matérn 5/2 kernel and a quadratic trend.

Source: C. E. Rasmussen and C. K. I. Williams, "Gaussian Processes for Machine Learning", 2006,
whose equation numbers appear below. The choice among transformed targets by marginal likelihood
follows E. Snelson, C. E. Rasmussen and Z. Ghahramani, "Warped Gaussian Processes", 2003.

Notation: the features have shape (N, v, d), for N points on v alternative input scales. The targets
have shape (N, k, w), for k outputs in w alternative transformations. With a length scale l_j for
each feature::

    r = sqrt(5) |(x - x') / l|
    k(x, x') = s^2 ((1 + r + r^2 / 3) exp(-r)  +  t (1 + x.x' / d)^2  +  1  +  e [x is x'])
                    Matérn 5/2 (4.17)             quadratic trend     mean     noise

Each output has its own variance s^2 and transformation, which need no search. The input scale
and the hyperparameters theta = (log l, log t, log e) are shared, and maximize their posterior
density.
"""

from dataclasses import dataclass
from math import sqrt
from typing import NamedTuple

import numpy as np
from scipy.linalg import blas, lapack
from scipy.optimize import minimize
from scipy.spatial.distance import cdist

from dyntunnel.problem.arrays import Array, Indices


@dataclass(frozen=True)
class GaussianProcessOptions:
    #: Quasi-Newton iterations for one fit. Later ones change the proposed point very little.
    max_iterations: int = 8
    #: A fit also ends when the log posterior density changes by less than this.
    loss_tolerance: float = 0.03
    #: Each log hyperparameter stays within this many of its prior's standard deviations.
    max_deviations: float = 3.0
    #: The fraction by which the diagonal is increased, so that the Cholesky factor exists.
    jitter: float = 1e-12
    #: The negative log prior of each further input scale, which thus needs strong evidence. A
    #: logarithm that fits a few points by chance compresses the range, and hides basins there.
    input_scale_penalty: float = 4.0


OPTIONS = GaussianProcessOptions()
#: The smallest variance, for an output that is constant.
MIN_VARIANCE = 1e-200


class Prior(NamedTuple):
    """The median of each hyperparameter, and the standard deviation of its logarithm."""

    length_scale: tuple[float, float]
    trend: tuple[float, float]
    noise: tuple[float, float]
    #: The quantile of an objective's values that the caller subtracts, which makes it the mean.
    mean_quantile: float


class TrainingSet(NamedTuple):
    features: Array
    targets: Array
    #: The logarithm of each transformation's derivative, in the shape of `targets`.
    log_derivatives: Array
    #: For each feature, the index of its length scale. A one-hot block shares one.
    groups: Indices


class GaussianProcess:
    """The posterior for given hyperparameters `theta`, on the input scale at `scale_index`."""

    def __init__(self, data: TrainingSet, theta: Array, scale_index: int) -> None:
        self._data, self.theta, self.scale_index = data, theta, scale_index
        #: The factor on each feature that gives r.
        self._scaling = sqrt(5) * np.exp(-theta[data.groups])
        self._trend, self._noise = np.exp(theta[-2:])
        self._features = data.features[:, scale_index]
        self._distances = self._compute_distances(self._features)
        self._inverse_factor = self._invert_cholesky(self._features, self._distances)
        count, output_count, _ = data.targets.shape
        whitened = self._whiten_columns(data.targets.reshape(count, -1))
        variances = np.vecdot(whitened.T, whitened.T) / count + MIN_VARIANCE
        # (5.8), negated, with s^2 at its estimate and without constants.
        log_variances = np.log(variances).reshape(output_count, -1)
        losses = count / 2 * log_variances - data.log_derivatives.sum(axis=0)
        #: The most likely transformation of each output, as an index into the flattened (k, w).
        self.columns = losses.argmin(axis=1) + np.arange(0, losses.size, losses.shape[1])
        log_determinant = -np.log(self._inverse_factor.diagonal()).sum()
        self.loss = float(losses.flat[self.columns].sum() + output_count * log_determinant)
        self._variances = variances[self.columns]
        self._weights = _multiply_matrices(self._inverse_factor.T, whitened[:, self.columns])

    @property
    def length_scales(self) -> Array:
        """The length scale of each feature."""
        return sqrt(5) / self._scaling

    def predict(self, features: Array) -> tuple[Array, Array]:
        """Return the mean (2.25) and standard deviation (2.26) at M points, each (M, k)."""
        features = features[:, self.scale_index]
        covariances = self._compute_covariances(features, self._compute_distances(features))
        whitened = self._whiten_columns(covariances.T).T
        trends = (1 + np.vecdot(features, features) / features.shape[1]) ** 2
        prior_variances = 2 + self._trend * trends
        variances = np.maximum(
            prior_variances - np.vecdot(whitened, whitened), OPTIONS.jitter * prior_variances
        )
        means = _multiply_matrices(covariances[:, : len(self._weights)], self._weights)
        return means, np.sqrt(variances[:, None] * self._variances)

    def condition_on_mean(self, features: Array) -> None:
        """Reduce the variance as if the predicted mean had been observed at `features`."""
        if len(features):
            self._features = np.concatenate([self._features, features[:, self.scale_index]])
            distances = self._compute_distances(self._features)
            self._inverse_factor = self._invert_cholesky(self._features, distances)

    def compute_loss_gradient(self) -> Array:
        """Return the gradient of `loss` with respect to `theta` (5.9)."""
        features, r = self._features, self._distances
        standardized = self._weights / np.sqrt(self._variances)
        precision = _multiply_matrices(self._inverse_factor.T, self._inverse_factor)
        sensitivity = (len(self.columns) * precision - standardized @ standardized.T) / 2
        # The derivative of the Matérn term by log l_j is (1 + r) exp(-r) (z_j - z'_j)^2 / 3.
        weights, z = sensitivity * (1 + r) * np.exp(-r) / 3, features * self._scaling
        by_feature = 2 * (weights.sum(axis=0) @ z**2 - np.vecdot(z.T, z.T @ weights))
        gradient = np.bincount(self._data.groups, by_feature, len(self.theta))
        gradient[-2] = self._trend * np.vdot(sensitivity, self._compute_trend(features))
        gradient[-1] = self._noise * sensitivity.trace()
        return gradient

    def _whiten_columns(self, columns: Array) -> Array:
        return np.asarray(blas.dtrmm(1.0, self._inverse_factor, columns, lower=True))

    def _compute_distances(self, features: Array) -> Array:
        return cdist(features * self._scaling, self._features * self._scaling)

    def _compute_trend(self, features: Array) -> Array:
        return (1 + _multiply_matrices(features, self._features.T) / features.shape[1]) ** 2

    def _compute_covariances(self, features: Array, r: Array) -> Array:
        return (1 + r * (1 + r / 3)) * np.exp(-r) + self._trend * self._compute_trend(features) + 1

    def _invert_cholesky(self, features: Array, distances: Array) -> Array:
        covariances = self._compute_covariances(features, distances)
        diagonal = (1 + OPTIONS.jitter) * covariances.diagonal() + self._noise
        covariances.flat[:: len(covariances) + 1] = diagonal
        return lapack.dtrtri(lapack.dpotrf(covariances, lower=True)[0], lower=True)[0]


def _multiply_matrices(left: Array, right: Array) -> Array:
    """Return ``left @ right`` from SciPy's BLAS, which the factorizations and optimizers use.

    NumPy's wheel has a second BLAS. Its idle threads spin, so alternating between the two libraries
    makes their thread pools compete for the cores, and a step several times slower.
    """
    return np.asarray(blas.dgemm(1.0, right.T, left.T).T)


def fit_gaussian_process(data: TrainingSet, prior: Prior) -> GaussianProcess:
    """Return the posterior at the most probable hyperparameters, searched from their medians."""
    rows = [prior.length_scale] * (data.groups.max() + 1) + [prior.trend, prior.noise]
    medians, deviations = np.transpose(rows)
    models: list[tuple[float, GaussianProcess]] = []
    candidates = [GaussianProcess(data, np.log(medians), i) for i in range(data.features.shape[1])]
    initial = min(
        candidates, key=lambda model: model.loss + model.scale_index * OPTIONS.input_scale_penalty
    )

    def compute_loss(z_scores: Array) -> tuple[float, Array]:
        theta = initial.theta + deviations * z_scores
        model = GaussianProcess(data, theta, initial.scale_index) if z_scores.any() else initial
        models.append((loss := model.loss + float(z_scores @ z_scores) / 2, model))
        return loss, deviations * model.compute_loss_gradient() + z_scores

    # L-BFGS-B uses OpenBLAS's threads at any size, which takes milliseconds if the cores are busy.
    minimize(
        compute_loss,
        np.zeros(len(rows)),
        jac=True,
        method="SLSQP",
        bounds=[(-OPTIONS.max_deviations, OPTIONS.max_deviations)] * len(rows),
        options={"maxiter": OPTIONS.max_iterations, "ftol": OPTIONS.loss_tolerance},
    )
    return min(models, key=lambda entry: entry[0])[1]
