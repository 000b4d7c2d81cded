"""Yao's dynamic tunneling flow and the three terms of its energy function."""

from dataclasses import replace

import numpy as np
import pytest

from dyntunnel import YaoFlow, minimize
from dyntunnel.escapes.tunneling.energy import Energy

from ...landscapes import (
    CAMEL_BOUNDS,
    CAMEL_MINIMUM,
    CAMEL_WORST_MINIMIZER,
    DISCONNECTED_CONSTRAINT,
    Spy,
    camel,
    differentiable_shubert,
    shifted_quadratic,
)

TERMS = ["pole_term", "constraint_penalties", "tunneling_penalty"]


def apply_at_first_minimum(action, fun, x0, **options):
    """Return `action(energy)` for the energy whose pole is the first minimum of a run."""

    def escape(problem, minima):
        raise SystemExit(action(Energy(problem, minima.best, 2.0, a=0.01, lam=1.5, k=3.0, k_j=7.0)))

    with pytest.raises(SystemExit) as exc_info:
        minimize(fun, x0, escape=escape, rng=0, **options)
    return exc_info.value.args[0]


@pytest.mark.parametrize("seed", range(10))
def test_solves_camel_from_worst_local_minimum(seed):
    options = {"bounds": CAMEL_BOUNDS, "escape": "yao", "target": CAMEL_MINIMUM + 5e-9}
    result = minimize(camel, CAMEL_WORST_MINIMIZER, rng=seed, **options)
    assert result.history[0].fun == pytest.approx(2.10425, abs=1e-5)
    assert result.fun == pytest.approx(CAMEL_MINIMUM, abs=1e-8)


@pytest.mark.parametrize("seed", range(10))
def test_solves_shubert_with_autograd(seed):
    options = {"jac": "autograd", "escape": "yao", "max_evals": 20_000, "target": -186.7309}
    result = minimize(differentiable_shubert, bounds=[(-10, 10)] * 2, rng=seed, **options)
    assert result.fun <= -186.7309


@pytest.mark.parametrize("seed", range(10))
@pytest.mark.parametrize("bounds", [None, [(-3, 3)] * 2])
def test_crosses_infeasible_region(seed, bounds):
    options = {"constraints": DISCONNECTED_CONSTRAINT, "escape": "yao", "target": 0.49 + 1e-10}
    result = minimize(shifted_quadratic, [-1, 0], bounds=bounds, rng=seed, **options)
    assert result.history[0].fun == pytest.approx(1.69)
    assert result.x == pytest.approx([1, 0], abs=1e-4)


@pytest.mark.parametrize("term", [*TERMS, "energy"])
def test_energy_term_gradient_matches_finite_differences(term):
    def check_gradient(energy):
        """Compare the gradients at 20 points, and return the largest component."""
        value = getattr(energy, f"compute_{term}")
        gradient = getattr(energy, f"compute_{term}_gradient")
        probe, max_component = energy.problem.probe, 0
        for unit in np.random.default_rng(0).uniform(-0.4, 0.4, (20, 2)):
            numerical = [
                (value(probe(unit + step)) - value(probe(unit - step))) / 2e-6
                for step in 1e-6 * np.eye(2)
            ]
            np.testing.assert_allclose(gradient(probe(unit)), numerical, rtol=1e-4, atol=1e-6)
            max_component = max(max_component, *np.abs(numerical))
        return max_component

    constraints = [DISCONNECTED_CONSTRAINT, {"type": "eq", "fun": lambda x: x[1]}]
    options = {"constraints": constraints, "jac": "autograd"}
    assert apply_at_first_minimum(check_gradient, shifted_quadratic, [-1, 0], **options) > 1


def test_energy_matches_closed_form():
    def evaluate_energy(energy):
        point = energy.problem.evaluate([0.5, 2.0])
        return energy.compute_energy(point), np.linalg.norm(point.unit - energy.pole.unit)

    value, r = apply_at_first_minimum(
        evaluate_energy, shifted_quadratic, [-1, 0], constraints=DISCONNECTED_CONSTRAINT
    )
    h, g = (4.04 - 1.69) / 2, 0.75
    assert value == pytest.approx((h + 0.01) / r**3 + 7 / 2 * g**2 + 3 / 2 * h**2)


def test_k_j_from_equation_5_balances_other_terms():
    def compute_gradient_norms(energy):
        point = energy.problem.evaluate([-0.5, 1.5])
        energy.k_j = energy.compute_min_k_j(point)
        pole_gradient = energy.compute_pole_term_gradient(point)
        other_terms = pole_gradient + energy.compute_tunneling_penalty_gradient(point)
        return np.linalg.norm(
            [energy.compute_constraint_penalties_gradient(point), other_terms], axis=1
        )

    penalty_norm, other_terms = apply_at_first_minimum(
        compute_gradient_norms, shifted_quadratic, [-1, 0], constraints=DISCONNECTED_CONSTRAINT
    )
    assert penalty_norm == pytest.approx(other_terms)


def test_published_field_stays_in_basin_and_full_gradient_escapes():
    def integrate_fields(energy):
        """Integrate the vector field as published, and the full gradient of the energy."""
        energy, problem = replace(energy, k=0.01, lam=2.0), energy.problem

        def published_field(point):
            r = np.linalg.norm(point.unit - energy.pole.unit)
            pole_term = energy.compute_h_plus_gradient(point) / r**4
            return pole_term + energy.compute_tunneling_penalty_gradient(point)

        def integrate_field(field):
            """Return the lowest value relative to the pole, and the final distance from it."""
            point, min_value = problem.probe(energy.pole.unit - [0.01, 0]), np.inf
            for _ in range(300):
                direction = field(point)
                point = problem.probe(point.unit - 0.001 * direction / np.linalg.norm(direction))
                min_value = min(min_value, point.fun)
            return min_value - energy.pole.fun, np.linalg.norm(point.unit - energy.pole.unit)

        return integrate_field(published_field), integrate_field(energy.compute_energy_gradient)

    published, full = apply_at_first_minimum(
        integrate_fields, camel, CAMEL_WORST_MINIMIZER, bounds=CAMEL_BOUNDS, jac="autograd"
    )
    assert published[0] >= 0
    assert published[1] < 0.002
    assert full[0] < -1


def collect_flow_points(flow, fun, x0, final_only=False, **options):
    """Return the points evaluated by 40 calls of `flow`, or only the final point of each call."""
    spy, call_offsets = Spy(fun), []

    def escape(problem, minima):
        call_offsets.append(len(spy))
        flow(problem, minima)
        if len(call_offsets) == 40:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        minimize(spy, x0, bounds=[(-2, 2)] * 2, escape=escape, max_evals=10**6, rng=0, **options)
    points = np.array(spy.points)
    return points[np.array(call_offsets[1:]) - 1] if final_only else points[call_offsets[0] :]


def test_pole_term_repels_flow_from_minimum():
    def measure_max_distance(lam):
        return np.linalg.norm(
            collect_flow_points(YaoFlow(lam=lam, k=0), lambda x: x @ x, [0, 0]), axis=1
        ).max()

    assert measure_max_distance(0) < 0.5 < 2 < measure_max_distance(2)


def test_tunneling_penalty_limits_objective_along_flow():
    def measure_value_quantile(k):
        return np.quantile(
            np.sum(collect_flow_points(YaoFlow(lam=2, k=k), lambda x: x @ x, [0, 0]) ** 2, axis=1),
            0.9,
        )

    assert measure_value_quantile(1e6) < measure_value_quantile(0) / 5


def test_constraint_penalties_reduce_final_violation():
    def measure_violation_quantile(k_j):
        disk = {"type": "ineq", "fun": lambda x: 0.25 - x @ x}
        points = collect_flow_points(
            YaoFlow(lam=2, k=0, k_j=k_j), lambda x: x @ x, [0, 0], final_only=True, constraints=disk
        )
        return np.quantile(np.sum(points**2, axis=1) - 0.25, 0.9)

    unpenalized_violation = measure_violation_quantile(0)
    assert measure_violation_quantile(None) < unpenalized_violation / 2
    assert measure_violation_quantile(1e6) < unpenalized_violation / 2
