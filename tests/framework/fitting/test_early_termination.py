"""A fit ends early on strong evidence, and evaluates batches in one call where that is valid."""

import math

import numpy as np
import pytest

from dyntunnel import Status, curve_fit, least_squares

X = np.linspace(0, 10, 60)
ERRORS = np.random.default_rng(0).normal(0, 0.05, len(X))


def peak(x, height, center, width):
    return height * np.exp(-(((x - center) / width) ** 2))


Y = peak(X, 3, 6, 1) + ERRORS


def run_fit(model, x=X, y=Y, p0=None, **options):
    return curve_fit(model, x, y, p0, full_output=True, rng=0, **options)[2]


@pytest.mark.parametrize("order", [slice(None), np.random.default_rng(0).permutation(len(X))])
def test_well_determined_fit_ends_without_tunneling(order):
    result = run_fit(peak, X[order], Y[order], [2, 5.5, 1])
    assert (result.ending, result.success) == (Status.NO_LOWER_BASIN, True)
    assert result.nfev < 120


def test_thorough_effort_and_budgets_ignore_the_evidence():
    assert run_fit(peak, p0=[2, 5.5, 1], max_evals=400).nfev == 400
    assert run_fit(peak, p0=[2, 5.5, 1], effort="thorough", max_evals=400).nfev == 400


def test_weak_term_is_searched_beyond_the_vicinity_of_a_good_fit():
    def model(x, slope, amplitude, frequency):
        return slope * x + amplitude * np.sin(frequency * x)

    x = np.sort(np.random.default_rng(1).uniform(0, 10, 60))
    result = run_fit(model, x, model(x, 2, 0.08, 14) + ERRORS, [2, 0.1, 1])
    assert result.x[2] == pytest.approx(14, abs=0.1)


def test_evaluations_of_a_linear_model_are_proportional_to_its_parameters():
    rng = np.random.default_rng(0)
    matrix, y = rng.normal(size=(300, 120)), rng.normal(size=300)
    result = least_squares(lambda p: matrix @ p - y, np.ones(120), effort="normal", max_time=60)
    np.testing.assert_allclose(result.x, np.linalg.lstsq(matrix, y)[0], rtol=1e-6)
    assert result.ending == Status.NO_LOWER_BASIN
    assert result.nfev < 25 * 120


@pytest.mark.parametrize("max_evals", [None, 900])
def test_each_point_of_a_broadcast_call_counts_as_an_evaluation(max_evals):
    def counting_peak(x, height, center, width):
        sizes.append(np.size(height))
        assert 0 <= np.min(center) <= np.max(center) <= 10
        return peak(x, height, center, width)

    sizes = []
    result = run_fit(counting_peak, max_evals=max_evals, bounds=(0, [np.inf, 10, np.inf]))
    assert len(sizes) < sum(sizes) == result.nfev == len(result.evaluations["fun"])
    assert result.nfev == (max_evals or result.nfev)


def test_model_that_rejects_arrays_gives_the_same_result():
    def scalar_peak(x, height, center, width):
        calls.append(1)
        return peak(x, height, center, math.copysign(width, width))

    calls, expected = [], run_fit(peak)
    result = run_fit(scalar_peak)
    assert result.x.tolist() == expected.x.tolist()
    assert len(calls) == result.nfev == expected.nfev


def test_model_that_mixes_the_rows_of_a_batch_is_evaluated_pointwise():
    def normalized_peak(x, area, center, width):
        profile = 1 / (1 + ((x - center) / width) ** 2)
        return area * profile / profile.sum()

    result = run_fit(normalized_peak, max_evals=1000)
    columns = [result.evaluations[key] for key in ("x_0", "x_1", "x_2")]
    with np.errstate(all="ignore"):
        costs = [np.sum((normalized_peak(X, *p) - Y) ** 2) / 2 for p in np.transpose(columns)]
    np.testing.assert_allclose(result.evaluations["fun"], costs)


def test_model_that_stores_its_arguments_receives_only_scalars():
    centers = []
    result = run_fit(lambda x, a, b, c: centers.append(b) or peak(x, a, b, c))
    assert np.shape(centers) == (result.nfev,)
