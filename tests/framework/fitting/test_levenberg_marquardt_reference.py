"""The least-squares solvers against NumPy's and SciPy's, without the global search around them."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize

import dyntunnel
from dyntunnel.fitting.residuals.loss import read_loss
from dyntunnel.fitting.solvers.levenberg_marquardt import LevenbergMarquardt
from dyntunnel.fitting.solvers.qr_least_squares import OPTIONS as QR_OPTIONS
from dyntunnel.fitting.solvers.qr_least_squares import factorize_jacobian
from dyntunnel.fitting.solvers.variable_projection import VariableProjection

ROW_COUNTS = [12, QR_OPTIONS.block_size, 2 * QR_OPTIONS.block_size + 17]
COLUMN_SCALES = np.array([1e-3, 1, 50, 1e4])
UNBOUNDED = np.full(4, np.inf)
DAMPING = np.array([0, 0.3, 1, 0.05])

T = np.linspace(0, 5, 60)
NOISE = np.random.default_rng(0).normal(0, 0.02, T.size)
OUTLIERS = np.where(np.arange(T.size) % 11 == 5, 2.0, 0.0)


def generate_linear_system(row_count):
    """Return a Jacobian with correlated columns of very different norms, and residuals."""
    rng = np.random.default_rng(row_count)
    columns = rng.normal(size=(row_count, 4)) + rng.normal(size=(row_count, 1))
    return columns * COLUMN_SCALES, columns @ [1, -2, 3, -1] + rng.normal(size=row_count)


def build_damped_system(jacobian, residuals, damping):
    """Return the full augmented system, in steps multiplied by COLUMN_SCALES."""
    scaled = jacobian / COLUMN_SCALES
    penalty = np.diag(damping * np.linalg.norm(scaled, axis=0))
    return np.vstack([scaled, penalty]), np.append(-residuals, np.zeros(4))


@pytest.mark.parametrize("row_count", ROW_COUNTS)
@pytest.mark.parametrize("damping", [np.zeros(4), DAMPING], ids=["undamped", "damped"])
def test_step_matches_lstsq(row_count, damping):
    jacobian, residuals = generate_linear_system(row_count)
    expected = np.linalg.lstsq(*build_damped_system(jacobian, residuals, damping))[0]

    system = factorize_jacobian([jacobian.T[:1], jacobian.T[1:]], residuals)
    step = system.solve_step(-UNBOUNDED, UNBOUNDED, damping)

    assert_allclose(step * COLUMN_SCALES, expected, rtol=1e-10)
    reduction = (np.sum(residuals**2) - np.sum((residuals + jacobian @ step) ** 2)) / 2
    assert system.predict_reduction(step) == pytest.approx(reduction, rel=1e-10)


@pytest.mark.parametrize("row_count", ROW_COUNTS)
def test_bounded_step_matches_lsq_linear(row_count):
    jacobian, residuals = generate_linear_system(row_count)
    lower, upper = np.array([-np.inf, -1, -0.3, -9]), np.array([np.inf, 0.2, 1, 9])
    matrix, right_side = build_damped_system(jacobian, residuals, DAMPING)
    expected = optimize.lsq_linear(matrix, right_side, (lower, upper), "trf", tol=1e-14).x
    assert_allclose(expected[1:3], [0.2, -0.3])  # An upper and a lower bound are active.

    system = factorize_jacobian([jacobian.T], residuals)
    step = system.solve_step(lower / COLUMN_SCALES, upper / COLUMN_SCALES, DAMPING)

    assert_allclose(step * COLUMN_SCALES, expected, rtol=1e-7)


@pytest.mark.parametrize("loss", ["soft_l1", "huber", "cauchy", "arctan"])
def test_reweighted_system_has_the_gradient_of_the_robust_cost(loss):
    jacobian, residuals = generate_linear_system(ROW_COUNTS[-1])
    options = {"loss": loss, "f_scale": 2.0}
    expected = optimize.least_squares(
        lambda step: residuals + jacobian @ step,
        np.zeros(4),
        lambda _: jacobian.copy(),
        max_nfev=1,
        **options,
    ).grad

    system = factorize_jacobian([jacobian.T], residuals, read_loss(**options))

    gradient = system.projected_residuals @ system.matrix * system.column_norms
    assert_allclose(gradient, expected, rtol=1e-9)


def call_with_problem(function, residuals, x0, **options):
    """Return ``function(problem, x0)`` for a new fit, and abort the rest of that fit."""
    returned = []

    class FitAbortedError(Exception):
        pass

    def run_once(problem, x):
        returned.append(function(problem, x))
        raise FitAbortedError

    with pytest.raises(FitAbortedError):
        dyntunnel.least_squares(residuals, x0, local=run_once, rng=0, **options)
    return returned[0]


def compute_decay_residuals(x):
    amplitude, rate, offset = x
    return amplitude * np.exp(-rate * T) + offset - (3 * np.exp(-1.3 * T) + 0.5 + NOISE)


@pytest.mark.parametrize("max_offset", [np.inf, 0.1], ids=["unbounded", "active bound"])
def test_variable_projection_matches_linear_least_squares(max_offset):
    rate = 2.0
    basis = np.column_stack([np.exp(-rate * T), np.ones(T.size)])
    data = -compute_decay_residuals([0, rate, 0])
    expected = np.linalg.lstsq(basis, data)[0]
    if max_offset < np.inf:
        assert expected[1] > max_offset
        expected = np.append(np.linalg.lstsq(basis[:, :1], data - max_offset)[0], max_offset)

    def project(problem, x0):
        projection = VariableProjection()
        projection.detect_linear_parameters(problem, problem.evaluate(x0))
        return projection.linear, projection.solve_linear_parameters(problem, x0)

    bounds = (-np.inf, [np.inf, np.inf, max_offset])
    linear, solution = call_with_problem(
        project, compute_decay_residuals, [1, rate, -1], bounds=bounds
    )

    assert_array_equal(linear, [0, 2])
    assert_allclose(solution.x, [expected[0], rate, expected[1]], rtol=1e-10)
    assert_allclose(solution.basis, basis.T, atol=1e-12)
    assert solution.cost == pytest.approx(np.sum((basis @ expected - data) ** 2) / 2, rel=1e-10)


def compute_rosenbrock_residuals(x):
    return np.array([10 * (x[1] - x[0] ** 2), 1 - x[0]])


def compute_logistic_residuals(x):
    """No parameter is linear, so variable projection has no part in this descent."""
    log_height, rate, midpoint = x
    data = 2 / (1 + np.exp(-3 * (T - 2))) + NOISE
    return np.exp(log_height) / (1 + np.exp(-rate * (T - midpoint))) - data


def compute_outlier_residuals(x):
    return compute_logistic_residuals(x) - OUTLIERS


@dataclass
class CountedFunction:
    function: Callable
    call_count: int = 0

    def __call__(self, x):
        self.call_count += 1
        return self.function(x)


DECAY_START = [1, 0.4, 1]
LOGISTIC_START = [0.4, 1.5, 2.5]
#: The residuals, x0, SciPy's method, and the options of both solvers.
INTERIOR_CASES = {
    "rosenbrock": (compute_rosenbrock_residuals, [-1.2, 1], "lm", {}),
    "separable": (compute_decay_residuals, DECAY_START, "lm", {}),
    "nonseparable": (compute_logistic_residuals, LOGISTIC_START, "lm", {}),
    **{
        loss: (compute_outlier_residuals, LOGISTIC_START, "trf", {"loss": loss, "f_scale": 0.1})
        for loss in ["soft_l1", "huber", "cauchy"]
    },
}
BOUNDED_CASES = {
    "linear": (compute_decay_residuals, [1, 0.4, 0.1], (0, [9, 9, 0.3])),
    "nonlinear": (compute_logistic_residuals, LOGISTIC_START, (-5, [5, 2, 5])),
}
MAX_EVALUATION_RATIO = 1.6


def assert_descent_matches_scipy(residuals, x0, method, options, *, polish):
    """Compare at equal tolerances and orders of finite differences. Return SciPy's result."""
    scipy_residuals, own_residuals = CountedFunction(residuals), CountedFunction(residuals)
    scheme, ftol = ("3-point", 1e-15) if polish else ("2-point", 1e-11)
    expected = optimize.least_squares(
        scipy_residuals, x0, scheme, method=method, ftol=ftol, xtol=1e-15, gtol=1e-15, **options
    )
    assert expected.success

    def descend(problem, x):
        return problem.evaluate(LevenbergMarquardt(polish)(problem, x)), problem.stalled

    point, is_stalled = call_with_problem(descend, own_residuals, x0, **options)

    assert not is_stalled
    assert_allclose(point.x, expected.x, rtol=1e-7 if polish else 1e-5)
    assert point.fun == pytest.approx(expected.cost, rel=1e-13 if polish else 1e-10, abs=1e-20)
    assert own_residuals.call_count <= MAX_EVALUATION_RATIO * scipy_residuals.call_count
    return expected


@pytest.mark.parametrize("polish", [False, True], ids=["default", "polish"])
@pytest.mark.parametrize("case", INTERIOR_CASES)
def test_single_descent_matches_scipy(case, polish):
    assert_descent_matches_scipy(*INTERIOR_CASES[case], polish=polish)


@pytest.mark.parametrize("case", BOUNDED_CASES)
def test_single_descent_to_an_active_bound_matches_scipy(case):
    """It polishes, because the default descent ends for slow progress on these problems."""
    residuals, x0, bounds = BOUNDED_CASES[case]
    expected = assert_descent_matches_scipy(residuals, x0, "trf", {"bounds": bounds}, polish=True)
    assert expected.active_mask.any()


def test_single_descent_with_robust_loss_and_linear_parameters_matches_scipy():
    def compute_residuals(x):
        return compute_decay_residuals(x) - OUTLIERS

    options = {"loss": "soft_l1", "f_scale": 0.1}
    assert_descent_matches_scipy(compute_residuals, DECAY_START, "trf", options, polish=True)
