"""BFGS, L-BFGS and the quasi-Newton iterator, compared with SciPy and with dense formulas."""

from itertools import islice

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize

from dyntunnel import minimize
from dyntunnel.local.default import ObjectiveMerit
from dyntunnel.local.inverse_hessian import OPTIONS, BfgsInverseHessian, LbfgsInverseHessian
from dyntunnel.local.quasi_newton import QuasiNewtonIterator

VARIABLE_COUNT = 6
IDENTITY = np.eye(VARIABLE_COUNT)
ACTIVE_MASKS = [np.isin(range(VARIABLE_COUNT), indices) for indices in ([2], [0, 3, 4], range(5))]
#: The line searches and initial matrices differ from SciPy's, so the iteration counts do too.
MAX_ITERATION_RATIO = 2
MAX_ITERATIONS = 1000
#: The distance to the minimizer, in each variable, at which iterations are counted.
TOLERANCE = 1e-5


def generate_positive_definite(seed, condition_number=100):
    rotation = np.linalg.qr(np.random.default_rng(seed).normal(size=IDENTITY.shape)).Q
    return (rotation * np.geomspace(1, condition_number, VARIABLE_COUNT)) @ rotation.T


def generate_pairs(pair_count):
    """Return steps and gradient changes. Each pair has its own Hessian, so their order matters."""
    steps = np.random.default_rng(0).normal(size=(pair_count, VARIABLE_COUNT))
    changes = [generate_positive_definite(seed) @ step for seed, step in enumerate(steps, 1)]
    return steps, np.array(changes)


def add_pairs(inverse_hessian, steps, changes):
    for step, change in zip(steps, changes, strict=True):
        inverse_hessian.add_pair(step, change, step @ change)
    return inverse_hessian


def extract_matrix(inverse_hessian):
    return np.column_stack([-inverse_hessian.compute_direction(row, None) for row in IDENTITY])


def compute_scipy_bfgs_matrix(initial_matrix, steps, changes):
    reference = optimize.BFGS(init_scale=(initial_matrix + initial_matrix.T) / 2)
    reference.initialize(VARIABLE_COUNT, "inv_hess")
    for step, change in zip(steps, changes, strict=True):
        reference.update(step, change)
    return reference.get_matrix()


def compute_scipy_lbfgs_matrix(steps, changes):
    """SciPy starts from I. Scaling y by gamma and the result by gamma starts from gamma I."""
    gamma = steps[-1] @ changes[-1] / (changes[-1] @ changes[-1])
    return gamma * optimize.LbfgsInvHessProduct(steps, gamma * changes).todense()


@pytest.mark.parametrize("pair_count", [1, 2, 10])
def test_bfgs_update_matches_scipy(pair_count):
    steps, changes = generate_pairs(pair_count)
    initial_matrix = generate_positive_definite(seed=100)
    inverse_hessian = add_pairs(BfgsInverseHessian(initial_matrix.copy()), steps, changes)
    expected = compute_scipy_bfgs_matrix(initial_matrix, steps, changes)
    assert_allclose(extract_matrix(inverse_hessian), expected, rtol=1e-9, atol=1e-11)


def test_bfgs_initial_matrix_is_scaled_by_first_pair():
    steps, changes = generate_pairs(3)
    scale = OPTIONS.initial_scale_factor * (steps[0] @ steps[0]) / (steps[0] @ changes[0])
    inverse_hessian = add_pairs(BfgsInverseHessian(), steps, changes)
    expected = compute_scipy_bfgs_matrix(scale * IDENTITY, steps, changes)
    assert_allclose(extract_matrix(inverse_hessian), expected, rtol=1e-9, atol=1e-11)


@pytest.mark.parametrize("inverse_hessian_type", [BfgsInverseHessian, LbfgsInverseHessian])
def test_update_satisfies_secant_equation_and_stays_positive_definite(inverse_hessian_type):
    inverse_hessian = inverse_hessian_type()
    for step, change in zip(*generate_pairs(15), strict=True):
        inverse_hessian.add_pair(step, change, step @ change)
        matrix = extract_matrix(inverse_hessian)
        assert_allclose(matrix @ change, step, atol=1e-10)
        assert_allclose(matrix, matrix.T, atol=1e-12)
        assert np.linalg.eigvalsh(matrix).min() > 0


@pytest.mark.parametrize(("pair_count", "memory"), [(1, 4), (4, 4), (9, 4), (12, 12)])
def test_two_loop_recursion_matches_scipy_on_newest_pairs(pair_count, memory):
    steps, changes = generate_pairs(pair_count)
    inverse_hessian = add_pairs(LbfgsInverseHessian(memory), steps, changes)
    expected = compute_scipy_lbfgs_matrix(steps[-memory:], changes[-memory:])
    assert_allclose(extract_matrix(inverse_hessian), expected, rtol=1e-9, atol=1e-12)


@pytest.mark.parametrize("active", ACTIVE_MASKS)
def test_bfgs_direction_with_active_bounds_solves_reduced_newton_system(active):
    hessian = generate_positive_definite(seed=0)
    gradient = np.where(active, 0, np.random.default_rng(1).normal(size=VARIABLE_COUNT))
    direction = BfgsInverseHessian(np.linalg.inv(hessian)).compute_direction(gradient, active)
    expected = np.linalg.solve(hessian[np.ix_(~active, ~active)], -gradient[~active])
    assert_allclose(direction[~active], expected, rtol=1e-9)
    assert_array_equal(direction[active], 0)


@pytest.mark.parametrize("active", ACTIVE_MASKS)
def test_lbfgs_direction_solves_reduced_newton_system_for_pairs_on_active_bounds(active):
    """While the active set is constant, the iterator's pairs are zero in the active variables."""
    steps, changes = generate_pairs(4)
    steps[:, active] = 0
    changes = np.where(active, 0, steps @ generate_positive_definite(seed=0))
    gradient = np.where(active, 0, np.random.default_rng(1).normal(size=VARIABLE_COUNT))
    direction = add_pairs(LbfgsInverseHessian(), steps, changes).compute_direction(gradient, active)
    hessian = np.linalg.inv(compute_scipy_lbfgs_matrix(steps, changes))
    expected = np.linalg.solve(hessian[np.ix_(~active, ~active)], -gradient[~active])
    assert_allclose(direction[~active], expected, rtol=1e-9)
    assert_array_equal(direction[active], 0)


@pytest.mark.parametrize("active", ACTIVE_MASKS)
def test_lbfgs_direction_is_projected_for_pairs_from_before_bounds_became_active(active):
    steps, changes = generate_pairs(4)
    gradient = np.where(active, 0, np.random.default_rng(1).normal(size=VARIABLE_COUNT))
    direction = add_pairs(LbfgsInverseHessian(), steps, changes).compute_direction(gradient, active)
    expected = np.where(active, 0, -compute_scipy_lbfgs_matrix(steps, changes) @ gradient)
    assert_allclose(direction, expected, rtol=1e-9)


QUADRATIC_HESSIAN = generate_positive_definite(seed=0, condition_number=1000)


def evaluate_quadratic(x):
    gradient = QUADRATIC_HESSIAN @ (x - 1)
    return (x - 1) @ gradient / 2, gradient


def evaluate_rosenbrock(x):
    return optimize.rosen(x), optimize.rosen_der(x)


class DescentFinished(Exception):
    """Ends the search after its first descent."""


def collect_iterates(function, x0, bounds, inverse_hessian):
    iterates = []

    def run_iterator(problem, x):
        iterator = QuasiNewtonIterator(
            problem, ObjectiveMerit(problem), problem.evaluate(x), inverse_hessian, step_length=0.02
        )
        iterates.extend(point.x for point in islice(iterator, MAX_ITERATIONS))
        raise DescentFinished

    with pytest.raises(DescentFinished):
        minimize(function, x0, jac=True, bounds=bounds, local=run_iterator, rng=0)
    return np.array(iterates)


def collect_scipy_iterates(function, x0, bounds, method):
    iterates = []
    arguments = {"options": {"gtol": 1e-10}}
    if method == "L-BFGS-B":
        options = {"gtol": 1e-10, "ftol": 0, "maxcor": OPTIONS.memory}
        arguments = {"bounds": bounds, "options": options}
    optimize.minimize(
        function,
        x0,
        jac=True,
        method=method,
        callback=lambda x: iterates.append(x.copy()),
        **arguments,
    )
    return np.array(iterates)


def count_iterations(iterates, minimizer):
    """Count the iterations to reach TOLERANCE, which is independent of the termination rules."""
    return 1 + np.flatnonzero(abs(iterates - minimizer).max(axis=1) < TOLERANCE)[0]


@pytest.mark.parametrize("function", [evaluate_quadratic, evaluate_rosenbrock])
@pytest.mark.parametrize(
    ("inverse_hessian_type", "has_active_bounds", "scipy_method"),
    [
        (BfgsInverseHessian, False, "BFGS"),
        (LbfgsInverseHessian, False, "L-BFGS-B"),
        (BfgsInverseHessian, True, "L-BFGS-B"),
        (LbfgsInverseHessian, True, "L-BFGS-B"),
    ],
)
def test_iterator_matches_scipy_minimizer_and_iteration_count(
    function, inverse_hessian_type, has_active_bounds, scipy_method
):
    # All ranges have the same width, so unit coordinates preserve the condition number. They
    # exclude Rosenbrock's other local minimum, whose first variable is negative.
    bounds = np.tile([0.0, 8.0], (VARIABLE_COUNT, 1))
    if has_active_bounds:
        # Both exclude the unconstrained minimizer, at which every variable is 1.
        bounds[1] = 1.25, 9.25
        bounds[5] = -7.5, 0.5
    x0 = np.array([1.5, 2.0, 2.0, 0.5, 2.0, 0.25])

    iterates = collect_iterates(function, x0, bounds, inverse_hessian_type())
    scipy_iterates = collect_scipy_iterates(function, x0, bounds, scipy_method)

    minimizer = scipy_iterates[-1]
    is_on_bound = (minimizer[:, None] == bounds).any(axis=1)
    assert is_on_bound.any() == has_active_bounds
    assert_allclose(iterates[-1], minimizer, atol=1e-6)
    assert_array_equal(iterates[-1][is_on_bound], minimizer[is_on_bound])
    assert len(iterates) < MAX_ITERATIONS
    scipy_count = count_iterations(scipy_iterates, minimizer)
    assert count_iterations(iterates, minimizer) <= MAX_ITERATION_RATIO * scipy_count
