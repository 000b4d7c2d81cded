"""The search distribution of CMA-ES, with negative weights and diagonal acceleration.

Sources: N. Hansen, "The CMA Evolution Strategy: A Tutorial", 2016, whose symbols and equation
numbers are used here; Y. Akimoto and N. Hansen, "Diagonal Acceleration for Covariance Matrix
Adaptation Evolution Strategies", 2020, for the idea of a separately adapted diagonal matrix D.

Notation, for n variables and a population of lambda points, of which the best mu are recombined:

    m             (n,)          the mean
    sigma D       (n,)          the step size of each variable; sigma is not stored separately
    C             (n, n)        the covariance matrix: x ~ N(m, sigma^2 D C D)
    y             (lambda, n)   the steps (x - m) / (sigma D), best first
    z             (lambda, n)   the whitened steps C^(-1/2) y
    p_sigma, p_c  (n,)          the evolution paths of the step size and of C

Deviations from the tutorial:

- c_mu has 1/4 added to its numerator, and is multiplied by `rank_mu_factor`.
- The sum of the negative weights is limited by (50) and (52), but not by (51).
- E|N(0, I)| is approximated by sqrt(n - 1/2), and the exponent of (44) is capped.
- (47) omits the correction delta(h_sigma).
- Each eigendecomposition first moves the diagonal of C into D, so C^(-1/2) is the inverse root of
  a correlation matrix. (The tutorial's D, the roots of the eigenvalues, is `axis_lengths`.)
- D has its own update, with a learning rate c_d that is this project's own.
- With many variables, C stays the identity and only D is adapted, as in sep-CMA-ES: R. Ros and
  N. Hansen, "A Simple Modification in CMA-ES Achieving Linear Time and Space Complexity", 2008.
"""

from dataclasses import dataclass
from math import exp, log, sqrt

import numpy as np

from dyntunnel.problem.arrays import Array


@dataclass(frozen=True)
class DistributionOptions:
    #: With more variables C is not adapted: that costs O(n^2) per point, and takes O(n^2) points.
    max_dense_variables: int = 300
    #: The factor on the rank-mu learning rate c_mu. Budgets are small and restarts are cheap, so
    #: fast adaptation matters more than reliability.
    rank_mu_factor: float = 1.8
    #: The largest increase of log(sigma) in one generation.
    max_log_sigma_change: float = 1.0
    #: c_d is reduced by this multiple of c_1 + c_mu: where C adapts fast, D would only add noise.
    diagonal_rate_reduction: float = 2.0
    #: The fraction of C that is replaced between two eigendecompositions, which cost O(n^3).
    decomposition_fraction: float = 0.05
    #: The floor on the eigenvalues of the correlation matrix, which keeps it invertible.
    min_eigenvalue: float = 1e-18
    #: Added to |z|^2 in (46), which is zero for a point at the mean.
    squared_norm_offset: float = 1e-12


OPTIONS = DistributionOptions()


class SearchDistribution:
    """N(m, sigma^2 D C D), adapted from ranked populations of `population_size` points."""

    def __init__(self, mean: Array, step_sizes: Array, population_size: int) -> None:
        n = len(mean)
        self.population_size = population_size
        self.generation = 0
        self.mean = mean
        #: sigma D.
        self.step_sizes = step_sizes
        self._is_dense = n <= OPTIONS.max_dense_variables
        #: Unless it is dense, C is the scalar 1, for which `dot` is an elementwise product.
        self.C = np.eye(n) if self._is_dense else np.array(1.0)
        self.p_sigma = np.zeros(n)
        self.p_c = np.zeros(n)
        # C^(1/2), C^(-1/2) and the extreme axis lengths of C, as of the last eigendecomposition.
        self._sqrt_C = self._inverse_sqrt_C = self.C
        self._min_axis_length = self._max_axis_length = 1.0

        # The recombination weights, (49) and (53). Each group is normalized to a sum of 1 or -1.
        raw_weights = log((population_size + 1) / 2) - np.log(np.arange(1, population_size + 1))
        positive = raw_weights[raw_weights > 0]
        negative = raw_weights[raw_weights <= 0]
        self._positive_weights = positive / positive.sum()
        self._negative_weights = negative / -negative.sum()
        self._mu_eff = mu_eff = float(positive.sum() ** 2 / (positive @ positive))

        # Step-size control, (55).
        self._c_sigma = (mu_eff + 2) / (n + mu_eff + 5)
        self._d_sigma = 1 + 2 * max(0, sqrt((mu_eff - 1) / (n + 1)) - 1) + self._c_sigma

        # Covariance matrix adaptation: cumulation (56), and the rank-one and rank-mu rates.
        self._c_c = (4 + mu_eff / n) / (n + 4 + 2 * mu_eff / n)
        self._c_1 = c_1 = 2 / ((n + 1.3) ** 2 + mu_eff)
        c_mu = OPTIONS.rank_mu_factor * 2 * (mu_eff - 1.75 + 1 / mu_eff) / ((n + 2) ** 2 + mu_eff)
        self._c_mu = c_mu = min(1 - c_1, c_mu)
        alpha_mu = 1 + c_1 / c_mu  # (50)
        alpha_posdef = (1 - c_1 - c_mu) / (n * c_mu)  # (52)
        #: The magnitude of the sum of the negative weights in (53).
        self._alpha = min(alpha_mu, alpha_posdef)

        rate_reduction = OPTIONS.diagonal_rate_reduction * (c_1 + c_mu)
        self._c_d = max(mu_eff / (2 * n + mu_eff) - rate_reduction, 0)
        self._decomposition_interval = max(int(OPTIONS.decomposition_fraction / (c_1 + c_mu)), 1)

    @property
    def max_deviation(self) -> float:
        """An upper bound on the standard deviation along the longest principal axis."""
        return self._max_axis_length * max(self.step_sizes.tolist())

    def sample_population(self, rng: np.random.Generator) -> Array:
        """Return lambda points from N(m, sigma^2 D C D), as rows."""
        return self.unwhiten_points(rng.standard_normal((self.population_size, len(self.mean))))

    def whiten_points(self, x: Array) -> Array:
        """Return z = C^(-1/2) (x - m) / (sigma D), in which the distribution is N(0, I)."""
        return ((x - self.mean) / self.step_sizes).dot(self._inverse_sqrt_C)

    def unwhiten_points(self, z: Array) -> Array:
        """Return x = m + sigma D C^(1/2) z."""
        return self.mean + z.dot(self._sqrt_C) * self.step_sizes

    def update_parameters(self, ranked_population: Array) -> None:
        """Perform one generation's update from a population whose best point comes first."""
        n, mu = len(self.mean), len(self._positive_weights)
        c_sigma, c_c = self._c_sigma, self._c_c
        y = (ranked_population - self.mean) / self.step_sizes
        z = y.dot(self._inverse_sqrt_C)
        self.generation += 1

        # Selection and recombination.
        y_w = self._positive_weights.dot(y[:mu])  # (41)
        z_w = self._positive_weights.dot(z[:mu])
        self.mean = self.mean + self.step_sizes * y_w  # (42), with c_m = 1 (54)

        # Cumulative step-size adaptation.
        self.p_sigma *= 1 - c_sigma
        self.p_sigma += sqrt(c_sigma * (2 - c_sigma) * self._mu_eff) * z_w  # (43)
        norm_ratio = sqrt(self.p_sigma.dot(self.p_sigma) / (n - 0.5))  # |p_sigma| / E|N(0, I)|
        log_sigma_change = c_sigma / self._d_sigma * (norm_ratio - 1)  # (44)
        self.step_sizes = self.step_sizes * exp(min(OPTIONS.max_log_sigma_change, log_sigma_change))

        # Covariance matrix adaptation. h_sigma = 0 suspends p_c while sigma grows rapidly.
        startup_correction = sqrt(1 - (1 - c_sigma) ** (2 * self.generation))
        h_sigma = norm_ratio < (1.4 + 2 / (n + 1)) * startup_correction
        self.p_c *= 1 - c_c
        if h_sigma:
            self.p_c += sqrt(c_c * (2 - c_c) * self._mu_eff) * y_w  # (45)
        squared_norms = np.vecdot(z[mu:], z[mu:]) + OPTIONS.squared_norm_offset
        negative_weights = self._negative_weights * n / squared_norms  # (46)
        if self._c_d:
            self._update_diagonal(z, negative_weights)
        if self._is_dense:
            self._update_covariance(y, negative_weights)

    def _update_covariance(self, y: Array, negative_weights: Array) -> None:
        c_1, c_mu = self._c_1, self._c_mu
        weights = np.concatenate([self._positive_weights, self._alpha * negative_weights])
        rank_one = self.p_c[:, None] * self.p_c
        rank_mu = (y.T * weights).dot(y)
        decay = 1 - c_1 - c_mu * (1 - self._alpha)
        self.C = decay * self.C + c_1 * rank_one + c_mu * rank_mu  # (47)
        if self.generation % self._decomposition_interval == 0:
            self._decompose_covariance()

    def _update_diagonal(self, z: Array, negative_weights: Array) -> None:
        """Adapt D, with a damping that grows with the correlations in C."""
        damping = max(self._max_axis_length / self._min_axis_length - 1, 1)
        variance_change = np.concatenate([self._positive_weights, negative_weights]).dot(z**2)
        self.step_sizes *= np.exp(self._c_d / (2 * damping) * variance_change)

    def _decompose_covariance(self) -> None:
        """Move the diagonal of C into D, and recompute C^(1/2) and C^(-1/2)."""
        deviations = np.sqrt(abs(self.C.diagonal()))
        self.step_sizes = self.step_sizes * deviations
        self.p_c = self.p_c / deviations
        self.C = self.C / (deviations[:, None] * deviations)
        eigenvalues, B = np.linalg.eigh(self.C)
        axis_lengths = np.sqrt(np.maximum(eigenvalues, OPTIONS.min_eigenvalue))
        self._min_axis_length = float(axis_lengths[0])
        self._max_axis_length = float(axis_lengths[-1])
        self._sqrt_C = (B * axis_lengths).dot(B.T)
        self._inverse_sqrt_C = (B / axis_lengths).dot(B.T)
