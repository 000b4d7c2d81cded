"""Variables with ``log=True``."""

import numpy as np
import pytest

from dyntunnel import Integer, Real, least_squares, minimize


def record_samples(bounds, **options):
    """Return uniform samples of the search space, in the user's coordinates."""
    samples = []

    def sample_space(problem, minima):
        samples.append(problem.space.from_unit(problem.sample(4000)))

    minimize(
        lambda x: 0.0,
        bounds=bounds,
        escape=sample_space,
        callback=lambda result: bool(samples),
        rng=0,
        **options,
    )
    return samples[0]


@pytest.mark.parametrize("constraints", [(), {"type": "ineq", "fun": lambda x: 1.0}])
def test_samples_are_uniform_over_decades(constraints):
    samples = record_samples([Real(1e-8, 1e-4, log=True), (0, 1)], constraints=constraints)
    counts = np.histogram(np.log10(samples[:, 0]), bins=4, range=(-8, -4))[0]
    assert counts / 4000 == pytest.approx([0.25] * 4, abs=0.03)


def test_log_integers_are_valid_and_include_both_bounds():
    samples = record_samples([Integer(1, 100, log=True), (0, 1)])[:, 0]
    assert (samples == np.rint(samples)).all() and (samples.min(), samples.max()) == (1, 100)
    assert np.mean(samples <= 7) == pytest.approx(np.log(15) / np.log(201), abs=0.03)


def test_jac_of_log_variable_is_in_user_coordinates():
    result = minimize(
        lambda x: np.log(x["rate"] / 3e-5) ** 2 + np.log(x["width"] / 200) ** 2,
        jac=lambda x: {"rate": 2 * np.log(x["rate"] / 3e-5) / x["rate"]},
        bounds={"rate": Real(1e-30, 1, log=True), "width": Integer(8, 1024, log=True)},
        effort="quick",
        rng=0,
    )
    assert result.x == {"rate": pytest.approx(3e-5), "width": 200}


def test_fit_accepts_log_parameters():
    t = np.linspace(0, 4000, 20)
    bounds = [Real(1e-9, 1, log=True), Real(0, 5)]
    result = least_squares(
        lambda p: p[1] * np.exp(-p[0] * t) - 2 * np.exp(-1e-3 * t), bounds=bounds, rng=0
    )
    assert result.x == pytest.approx([1e-3, 2])


@pytest.mark.parametrize("variable_type", [Real, Integer])
@pytest.mark.parametrize("ends", [(0, 5), (-3, -1), (1, None)])
def test_log_requires_finite_positive_bounds(variable_type, ends):
    with pytest.raises(ValueError, match=f"log=True requires positive .* not lower={ends[0]}"):
        variable_type(*ends, log=True)


def test_real_rejects_reversed_bounds():
    with pytest.raises(ValueError, match="no number lies between lower=2 and upper=1"):
        Real(2, 1)
