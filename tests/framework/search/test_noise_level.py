"""Noise as a quantity: negligible noise, every variable type, noisy constraints, heavy tails."""

import numpy as np
import pytest

import dyntunnel
from dyntunnel import Choice, Integer, Status, find_minima

from ...landscapes import CAMEL_BOUNDS, CAMEL_MINIMUM, camel, rastrigin
from ..without_surrogate import minimize
from .test_noise import add_noise, sphere

RASTRIGIN_BOUNDS = [(-4, 5)] * 3


# With these seeds, a search that averages from the start ends in a higher basin.
@pytest.mark.parametrize("seed", [1, 2, 4])
@pytest.mark.parametrize("noise_std", [1e-10, 1e-6])
def test_negligible_noise_keeps_global_minimum(noise_std, seed):
    result = minimize(add_noise(rastrigin, noise_std, seed), bounds=RASTRIGIN_BOUNDS, rng=seed)
    assert rastrigin(result.x) < 5 * noise_std
    assert abs(result.fun - rastrigin(result.x)) < 3 * result.fun_error < 50 * noise_std
    assert (result.converged, "slightly noisy" in result.message) == (True, True)


def test_negligible_noise_keeps_list_of_minima():
    result = minimize(add_noise(camel, 1e-10, 0), bounds=CAMEL_BOUNDS, rng=0)
    assert [minimum.fun for minimum in result.minima[:2]] == pytest.approx([CAMEL_MINIMUM] * 2)


@pytest.mark.parametrize("stopping_options", [{"max_evals": 1500}, {"effort": "quick"}])
def test_small_noise_is_averaged_at_end_of_run(stopping_options):
    fun = add_noise(sphere, 1e-4, 0)
    result = minimize(fun, bounds=RASTRIGIN_BOUNDS, rng=0, **stopping_options)
    assert sphere(result.x) < 1e-5
    assert abs(result.fun - sphere(result.x)) < 4 * result.fun_error < 2e-4


@pytest.mark.parametrize("seed", [0, 4])
def test_penalty_beside_minimum_does_not_make_noise_seem_negligible(seed):
    fun = add_noise(lambda x: np.sum((x - 1) ** 2) + 1e9 * (x[0] < 0.8), 0.1, seed)
    result = minimize(fun, bounds=[(-3, 5)] * 3, max_evals=1000, rng=seed)
    assert abs(result.fun - np.sum((result.x - 1) ** 2)) < 0.1


@pytest.mark.parametrize("batch_size", [1, 8])
def test_averaging_stops_after_leaving_a_plateau(batch_size):
    fun = add_noise(lambda x: min(camel(x), 2.0), 1e-10, 0)
    options = {"bounds": CAMEL_BOUNDS, "max_evals": 800, "surrogate": False, "rng": 0}
    with dyntunnel.Search([2.9, 1.9], **options) as search:
        while points := search.ask(batch_size):
            for x in points:
                search.tell(x, fun(x))
    result = search.result()
    assert "slightly noisy" in result.message
    assert camel(result.x) == pytest.approx(CAMEL_MINIMUM, abs=1e-8)


def test_low_sample_of_small_noise_does_not_satisfy_target():
    options = {"bounds": RASTRIGIN_BOUNDS, "max_evals": 600, "rng": 0}
    assert minimize(add_noise(sphere, 1e-9, 0), target=-1e-9, **options).status == Status.MAX_EVALS
    assert minimize(add_noise(sphere, 1e-9, 0), target=1e-6, **options).status == Status.TARGET


@pytest.mark.parametrize("noise_std", [1e-12, 1e-6])
def test_find_minima_accepts_negligible_noise(noise_std):
    result = find_minima(add_noise(camel, noise_std, 7), bounds=CAMEL_BOUNDS, rng=7)
    values = sorted(camel(minimum.x) for minimum in result.minima)
    assert values == pytest.approx(np.repeat([CAMEL_MINIMUM, -0.21546, 2.10425], 2), abs=1e-4)


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("discrete", [Integer(-5, 5), Choice([-2, 1, 4])])
def test_noise_is_detected_with_real_and_discrete_variables(discrete, seed):
    bounds = [(-3, 3), (-3, 3), discrete]
    result = minimize(add_noise(sphere, 0.1, seed), bounds=bounds, max_evals=300, rng=seed)
    assert sphere(result.x) < 0.01
    assert 0 < abs(result.fun - sphere(result.x)) < 4 * result.fun_error


def test_noisy_constraint_is_detected_with_real_and_discrete_variables():
    constraint = {"type": "ineq", "fun": add_noise(lambda x: 0.5 - x[0], 0.1, 0)}
    bounds = [(-3, 3), Integer(-5, 5)]
    result = minimize(sphere, bounds=bounds, constraints=constraint, max_evals=600, rng=0)
    assert result.x == pytest.approx([0.48, 1], abs=0.03)


@pytest.mark.parametrize(
    "draw_value",
    [
        lambda rng, x: rng.poisson(1 + sphere(x)),
        lambda rng, x: float(rng.random() < 0.3 + sphere(x) / 20),
        lambda rng, x: rng.binomial(200, 0.1 + sphere(x) / 40) / 200,
        lambda rng, x: sphere(x) + 1e-10 * rng.normal(),
        lambda rng, x: sphere(x) or 0.1 * rng.normal(),
    ],
    ids=["count", "binary", "error-rate", "negligible", "only-at-minimum"],
)
@pytest.mark.parametrize("max_evals", [9, 80])
def test_minimum_of_noisy_grid_is_not_called_certain(draw_value, max_evals):
    for seed in range(5):
        rng = np.random.default_rng(seed)
        options = {"bounds": [Integer(0, 2)] * 2, "max_evals": max_evals, "rng": seed}
        result = minimize(lambda x, rng: draw_value(rng, x), args=rng, **options)
        assert (result.status == Status.USED_UP, "certain" in result.message) == (False, False)


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize(("constraint_type", "min_violation"), [("ineq", -0.06), ("eq", -0.02)])
def test_noisy_constraint_holds_on_average(constraint_type, min_violation, seed):
    constraint = {"type": constraint_type, "fun": add_noise(lambda x: 1 - x @ x, 0.1, seed)}
    result = minimize(sum, bounds=[(-2, 2)] * 2, constraints=constraint, max_evals=800, rng=seed)
    assert (result.success, "constraints are noisy" in result.message) == (True, True)
    assert min_violation < result.x @ result.x - 1 < min_violation + 0.06
    assert result.fun == pytest.approx(-(2**0.5), abs=0.05)


def test_noisy_constraint_on_integers_holds_on_average():
    constraint = {"type": "ineq", "fun": add_noise(lambda x: 0.69 - 0.1 * x[0], 0.02, 0)}
    options = {"bounds": [Integer(0, 20)], "constraints": constraint, "max_evals": 800, "rng": 0}
    result = minimize(lambda x: -x[0], **options)
    assert (result.success, result.x[0]) == (True, 6)


@pytest.mark.parametrize(
    "draw_noise",
    [lambda rng: rng.standard_cauchy(), lambda rng: rng.normal() - 1000 * (rng.random() < 0.02)],
    ids=["cauchy", "outliers"],
)
@pytest.mark.parametrize("seed", range(2))
def test_heavy_tails_do_not_displace_minimizer(draw_noise, seed):
    rng = np.random.default_rng([seed, 1])
    options = {"bounds": [(-3, 3)] * 3, "max_evals": 1500, "rng": seed}
    result = minimize(lambda x: sphere(x) + 0.1 * draw_noise(rng), **options)
    assert result.x == pytest.approx(1, abs=0.03)


def test_rare_loss_that_depends_on_position_counts_in_mean():
    """The mean is (x - 1)^2 + 20 risk(x), whose minimizer is 0.5. That of the median is 1."""
    rng = np.random.default_rng(0)

    def simulate(x):
        risk = np.clip(0.05 * (x[0] + 1), 0, 1)
        return sphere(x) + 0.1 * rng.normal() + 20 * (rng.random() < risk)

    assert minimize(simulate, bounds=[(-1, 3)], max_evals=4000, rng=0).x[0] < 0.75


def test_resume_with_larger_budget_replays_noisy_run(tmp_path):
    checkpoint, fun = tmp_path / "run", add_noise(sphere, 0.1, 0)
    for max_evals in 200, 400:
        result = minimize(
            fun, bounds=[(-3, 3)] * 2, max_evals=max_evals, checkpoint=checkpoint, rng=0
        )
    assert (result.nfev, '"changed"' in checkpoint.read_text()) == (400, False)


def test_search_continues_on_single_values_after_surrogate_stage():
    fun = add_noise(camel, 1e-10, 0)
    result = dyntunnel.minimize(fun, bounds=CAMEL_BOUNDS, max_evals=400, rng=0)
    assert camel(result.x) == pytest.approx(CAMEL_MINIMUM, abs=1e-8)
