"""CMA-ES against a transcription of Hansen's tutorial (2016), and against the cmaes package."""

from dataclasses import dataclass
from functools import cache

import cmaes
import numpy as np
import pytest
from scipy.linalg import eigh, fractional_matrix_power
from scipy.stats import ortho_group

from dyntunnel.escapes.cma_es.distribution import SearchDistribution


@dataclass(frozen=True)
class Deviations:
    """The deviations that distribution.py documents. The defaults are those of the tutorial."""

    c_mu_offset: float = 0.0
    c_mu_factor: float = 1.0
    applies_equation_51: bool = True
    simplifies_expected_norm: bool = False
    max_log_sigma_change: float = np.inf
    applies_delta_h_sigma: bool = True
    whitens_correlation_matrix: bool = False
    adapts_diagonal: bool = False
    decomposition_fraction: float = 0.0


DOCUMENTED_DEVIATIONS = Deviations(
    c_mu_offset=0.25,
    c_mu_factor=1.8,
    applies_equation_51=False,
    simplifies_expected_norm=True,
    max_log_sigma_change=1.0,
    applies_delta_h_sigma=False,
    whitens_correlation_matrix=True,
    adapts_diagonal=True,
    decomposition_fraction=0.05,
)


class ReferenceCmaEs:
    """The tutorial's equations, with a scalar sigma and an unnormalized C: x ~ N(m, sigma^2 C)."""

    def __init__(self, m, sigma, C, population_size, deviations):
        self.m, self.sigma, self.C, self.deviations = m, sigma, C, deviations
        n = len(m)
        self.p_sigma, self.p_c, self.generation = np.zeros(n), np.zeros(n), 0
        self.mu = mu = population_size // 2
        w = np.log((population_size + 1) / 2 / np.arange(1, population_size + 1))  # (49)
        self.mu_eff = mu_eff = w[:mu].sum() ** 2 / np.sum(w[:mu] ** 2)
        self.c_sigma = (mu_eff + 2) / (n + mu_eff + 5)  # (55)
        self.d_sigma = 1 + 2 * max(0, np.sqrt((mu_eff - 1) / (n + 1)) - 1) + self.c_sigma
        self.c_c = (4 + mu_eff / n) / (n + 4 + 2 * mu_eff / n)  # (56)
        self.c_1 = c_1 = 2 / ((n + 1.3) ** 2 + mu_eff)
        c_mu = 2 * (deviations.c_mu_offset + mu_eff - 2 + 1 / mu_eff) / ((n + 2) ** 2 + mu_eff)
        self.c_mu = c_mu = min(1 - c_1, deviations.c_mu_factor * c_mu)
        self.alpha = min(1 + c_1 / c_mu, (1 - c_1 - c_mu) / (n * c_mu))  # (50), (52)
        if deviations.applies_equation_51:
            negative_mu_eff = w[mu:].sum() ** 2 / np.sum(w[mu:] ** 2)
            self.alpha = min(self.alpha, 1 + 2 * negative_mu_eff / (mu_eff + 2))
        self.w = np.append(w[:mu] / w[:mu].sum(), self.alpha * w[mu:] / -w[mu:].sum())  # (53)
        self.expected_norm = np.sqrt(n) * (1 - 1 / (4 * n) + 1 / (21 * n**2))
        if deviations.simplifies_expected_norm:
            self.expected_norm = np.sqrt(n - 0.5)
        self.c_d = deviations.adapts_diagonal * max(mu_eff / (2 * n + mu_eff) - 2 * (c_1 + c_mu), 0)
        self.decomposition_interval = max(int(deviations.decomposition_fraction / (c_1 + c_mu)), 1)
        self.update_whitening_matrix()

    def update_whitening_matrix(self):
        scales = np.sqrt(np.diag(self.C)) if self.deviations.whitens_correlation_matrix else 1.0
        matrix = self.C / np.outer(scales, scales)
        self.whitening_matrix = fractional_matrix_power(matrix, -0.5).real / scales
        self.axis_ratio = np.sqrt(np.linalg.cond(matrix))

    def update_parameters(self, ranked_population):
        n, mu, w, mu_eff = len(self.m), self.mu, self.w, self.mu_eff
        c_sigma, c_c, c_1, c_mu = self.c_sigma, self.c_c, self.c_1, self.c_mu
        self.generation += 1
        y = (ranked_population - self.m) / self.sigma
        z = y @ self.whitening_matrix.T
        y_w = w[:mu] @ y[:mu]  # (41)
        self.m = self.m + self.sigma * y_w  # (42)
        path_step = np.sqrt(c_sigma * (2 - c_sigma) * mu_eff) * self.whitening_matrix @ y_w
        self.p_sigma = (1 - c_sigma) * self.p_sigma + path_step  # (43)
        norm = np.linalg.norm(self.p_sigma)
        exponent = c_sigma / self.d_sigma * (norm / self.expected_norm - 1)
        self.sigma *= np.exp(min(exponent, self.deviations.max_log_sigma_change))  # (44)
        corrected_norm = norm / np.sqrt(1 - (1 - c_sigma) ** (2 * self.generation))
        h_sigma = float(corrected_norm < (1.4 + 2 / (n + 1)) * self.expected_norm)
        self.p_c = (1 - c_c) * self.p_c + h_sigma * np.sqrt(c_c * (2 - c_c) * mu_eff) * y_w  # (45)
        normalization = np.where(np.arange(len(w)) < mu, 1, n / np.sum(z**2, axis=1))
        w_circle = w * normalization  # (46)
        delta = self.deviations.applies_delta_h_sigma * (1 - h_sigma) * c_c * (2 - c_c)
        self.C = (  # (47)
            (1 + c_1 * delta - c_1 - c_mu * w.sum()) * self.C
            + c_1 * np.outer(self.p_c, self.p_c)
            + c_mu * sum(w_i * np.outer(y_i, y_i) for w_i, y_i in zip(w_circle, y, strict=True))
        )
        if self.c_d:
            # The diagonal update uses negative weights with a sum of -1, and rescales each axis.
            weights = np.append(w_circle[:mu], w_circle[mu:] / self.alpha)
            factors = np.exp(self.c_d / (2 * max(self.axis_ratio - 1, 1)) * weights @ z**2)
            self.C = self.C * np.outer(factors, factors)
            self.p_c = self.p_c * factors
            self.whitening_matrix = self.whitening_matrix / factors
        if self.generation % self.decomposition_interval == 0:
            self.update_whitening_matrix()


def create_hessian(variable_count, condition_number):
    rotation = ortho_group.rvs(variable_count, random_state=0)
    return rotation * np.geomspace(1, condition_number, variable_count) @ rotation.T


def evaluate_ellipsoid(x, hessian):
    return np.vecdot(x, x @ hessian) / 2


def compute_covariance(distribution):
    return distribution.C * np.outer(distribution.step_sizes, distribution.step_sizes)


def assert_arrays_match(actual, expected, name):
    tolerance = 1e-8 * np.max(abs(expected))
    np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance, err_msg=name)


@pytest.mark.parametrize(
    ("variable_count", "population_size", "initial_distance"),
    [
        pytest.param(2, 6, 1, id="two variables"),
        pytest.param(5, 9, 1, id="odd population size"),
        pytest.param(5, 8, 1000, id="growing step size suspends p_c"),
        pytest.param(4, 100, 1, id="large population limits c_mu and the negative weights"),
        pytest.param(20, 12, 1, id="diagonal update and deferred decomposition"),
    ],
)
def test_updates_match_tutorial(variable_count, population_size, initial_distance):
    rng = np.random.default_rng(0)
    hessian = create_hessian(variable_count, 1e3)
    mean = initial_distance * rng.standard_normal(variable_count)
    scales = rng.uniform(0.5, 2, variable_count)
    distribution = SearchDistribution(mean, 0.3 * scales, population_size)
    reference = ReferenceCmaEs(
        mean, 0.3, np.diag(scales**2), population_size, DOCUMENTED_DEVIATIONS
    )
    for _ in range(30):
        population = distribution.sample_population(rng)
        ranked = population[np.argsort(evaluate_ellipsoid(population, hessian))]
        distribution.update_parameters(ranked)
        reference.update_parameters(ranked)
        # The two divide the scale between sigma and C differently, so products are compared.
        step_sizes = distribution.step_sizes * np.sqrt(np.diag(distribution.C))
        covariance = compute_covariance(distribution)
        p_c = distribution.step_sizes * distribution.p_c
        assert_arrays_match(distribution.mean, reference.m, "mean")
        assert_arrays_match(distribution.p_sigma, reference.p_sigma, "p_sigma")
        assert_arrays_match(p_c, reference.sigma * reference.p_c, "p_c")
        assert_arrays_match(step_sizes, reference.sigma * np.diag(reference.C) ** 0.5, "step sizes")
        assert_arrays_match(covariance, reference.sigma**2 * reference.C, "covariance")


def test_step_size_growth_is_capped():
    distribution = SearchDistribution(np.zeros(3), np.ones(3), 7)
    reference = ReferenceCmaEs(np.zeros(3), 1.0, np.eye(3), 7, DOCUMENTED_DEVIATIONS)
    outliers = 10 + np.random.default_rng(0).standard_normal((7, 3))
    distribution.update_parameters(outliers)
    reference.update_parameters(outliers)
    assert reference.sigma == pytest.approx(np.e)
    assert_arrays_match(compute_covariance(distribution), np.e**2 * reference.C, "covariance")


VARIABLE_COUNT = 8
POPULATION_SIZE = 10
HESSIAN = create_hessian(VARIABLE_COUNT, condition_number=1e6)
TARGET = 1e-10
MAX_GENERATIONS = 2000
SEEDS = range(5)
#: The limit on the median evaluation count, as a multiple of the cmaes package's.
MAX_EVALUATION_RATIO = 1.0


@cache
def minimize_ellipsoid(seed):
    """Return the evaluations needed to reach `TARGET`, and the final distribution."""
    rng = np.random.default_rng(seed)
    ones = np.ones(VARIABLE_COUNT)
    distribution = SearchDistribution(3 * ones, ones, POPULATION_SIZE)
    for generation in range(1, MAX_GENERATIONS + 1):
        population = distribution.sample_population(rng)
        values = evaluate_ellipsoid(population, HESSIAN)
        if values.min() <= TARGET:
            return generation * POPULATION_SIZE, distribution
        distribution.update_parameters(population[np.argsort(values)])
    pytest.fail(f"seed {seed} did not reach {TARGET} in {MAX_GENERATIONS} generations")


def count_cmaes_evaluations(seed):
    mean = np.full(VARIABLE_COUNT, 3.0)
    optimizer = cmaes.CMA(mean, sigma=1.0, seed=seed, population_size=POPULATION_SIZE)
    for generation in range(1, MAX_GENERATIONS + 1):
        population = np.array([optimizer.ask() for _ in range(POPULATION_SIZE)])
        values = evaluate_ellipsoid(population, HESSIAN)
        if values.min() <= TARGET:
            return generation * POPULATION_SIZE
        optimizer.tell(list(zip(population, values, strict=True)))
    pytest.fail(f"cmaes with seed {seed} did not reach {TARGET} in {MAX_GENERATIONS} generations")


@pytest.mark.parametrize("seed", SEEDS)
def test_covariance_becomes_proportional_to_inverse_hessian(seed):
    _, distribution = minimize_ellipsoid(seed)
    # Exact proportionality makes these eigenvalues equal. Initially their ratio is 1e6.
    eigenvalues = eigh(compute_covariance(distribution), np.linalg.inv(HESSIAN), eigvals_only=True)
    assert 1 <= eigenvalues[-1] / eigenvalues[0] < 15


def test_evaluation_count_is_competitive_with_cmaes_package():
    evaluation_count = np.median([minimize_ellipsoid(seed)[0] for seed in SEEDS])
    reference_count = np.median([count_cmaes_evaluations(seed) for seed in SEEDS])
    assert evaluation_count <= MAX_EVALUATION_RATIO * reference_count
