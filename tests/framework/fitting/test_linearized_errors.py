"""`estimate_covariance` and `compute_confidence_band` against closed forms."""

import numpy as np
import pytest
from matplotlib.figure import Figure
from scipy import special, stats

from dyntunnel import compute_confidence_band, estimate_covariance, plot_fit

SAMPLE = np.random.default_rng(0).normal(size=20)
SAMPLE = (SAMPLE - SAMPLE.mean()) / SAMPLE.std()


def compute_normal_nll(x, sample):
    return np.sum(np.log(x[1]) + ((sample - x[0]) / x[1]) ** 2 / 2)


def line(t, slope, offset):
    return slope * t + offset


@pytest.mark.parametrize(
    ("mean", "deviation"), [(0, 1), (0, 1e-40), (0, 1e40), (3e-12, 1e-12), (1.7e9, 0.5)]
)
def test_covariance_is_right_for_any_unit_and_origin(mean, deviation):
    sample = mean + deviation * SAMPLE
    covariance = estimate_covariance(compute_normal_nll, [mean, deviation], args=(sample,))
    assert covariance / deviation**2 == pytest.approx(np.diag([1 / 20, 1 / 40]), abs=2e-6)


@pytest.mark.parametrize(("factor", "offset"), [(1e-12, 0), (1e12, 0), (1, 1e9)])
def test_covariance_is_right_for_any_magnitude_of_the_function(factor, offset):
    covariance = estimate_covariance(
        lambda x: factor * compute_normal_nll(x, SAMPLE) + offset, [0, 1]
    )
    assert covariance * factor == pytest.approx(np.diag([1 / 20, 1 / 40]), abs=2e-5)


def test_covariance_of_single_precision_function():
    covariance = estimate_covariance(lambda x: np.float32(compute_normal_nll(x, SAMPLE)), [0, 1])
    assert covariance == pytest.approx(np.diag([1 / 20, 1 / 40]), abs=2e-4)


def test_covariance_of_nearly_collinear_logistic_regression():
    t = np.linspace(-2, 2, 41)
    probabilities, origin = special.expit(t), 1e5

    def compute_nll(x):
        scores = x[0] * (t + origin) + x[1]
        return np.sum(np.logaddexp(0, scores) - probabilities * scores)

    design, shift = np.c_[t, np.ones(41)], np.array([[1, 0], [-origin, 1]])
    centered = np.linalg.inv(design.T * probabilities * (1 - probabilities) @ design)
    expected = shift @ centered @ shift.T
    assert estimate_covariance(compute_nll, [1, -origin]) == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize("combine", [np.add, np.multiply])
def test_undetermined_variance_is_infinite_and_fixed_variance_is_zero(combine):
    def compute_nll(x):
        return compute_normal_nll([combine(x[0], x[1]), x[2]], SAMPLE + combine(2, 3))

    bounds = [-np.inf] * 4 + [1], [np.inf] * 4 + [1]
    variances = estimate_covariance(compute_nll, [2, 3, 1, 7, 1], bounds=bounds).diagonal()
    assert variances == pytest.approx([np.inf, np.inf, 1 / 40, np.inf, 0], rel=1e-4)


def test_covariance_near_a_bound_evaluates_only_inside():
    def compute_nll(x):
        assert x[0] >= -1e-3
        return x[0] ** 2 + x[0] * x[1] + x[1] ** 2

    covariance = estimate_covariance(compute_nll, [0, 0], bounds=([-1e-3, -np.inf], np.inf))
    assert covariance == pytest.approx(np.linalg.inv([[2, 1], [1, 2]]))


@pytest.mark.parametrize(
    ("function", "options", "message"),
    [
        (lambda x: x, {}, "one number, not 2"),
        (lambda x: -x @ x, {}, "negative eigenvalue"),
        (lambda x: (x - 3) @ (x - 3), {}, "6 standard errors away"),
        (lambda x: abs(x).sum(), {}, r"no second derivative at x\[0\]"),
        (lambda x: x @ x, {"bounds": ([-1, 0], [1, 1])}, r"no second derivative at x\[1\]"),
    ],
)
def test_covariance_requires_a_smooth_interior_minimum(function, options, message):
    with pytest.raises(ValueError, match=message):
        estimate_covariance(function, [0, 0], **options)


@pytest.mark.parametrize("unit", [1e-30, 1, 1e30])
def test_band_follows_the_delta_method_in_any_unit(unit):
    t, covariance = np.linspace(0, 3, 6).reshape(2, 3), np.array([[0.04, 0.01], [0.01, 0.09]])
    band = compute_confidence_band(
        lambda t, a, k: a * np.exp(-k * t),
        t * unit,
        [2, 0.5 / unit],
        covariance * np.outer([1, 1 / unit], [1, 1 / unit]),
    )
    curve = 2 * np.exp(-t / 2)
    gradients = np.stack([curve / 2, -t * curve], axis=-1)
    half_width = stats.norm.ppf(0.975) * np.sqrt(np.vecdot(gradients @ covariance, gradients))
    assert np.array(band) == pytest.approx(np.array([curve - half_width, curve + half_width]))


def test_prediction_band_uses_student_t():
    _, upper = compute_confidence_band(
        line, [0], [2, 1], np.diag([1, 9]), confidence=0.9, degrees_of_freedom=5, sigma=4
    )
    assert upper == pytest.approx([1 + 5 * stats.t.ppf(0.95, 5)])


def test_band_is_infinite_only_where_an_undetermined_parameter_matters():
    covariance = [[np.inf, np.inf], [np.inf, 0]]
    lower, upper = compute_confidence_band(line, [0, 1], [2, 1], covariance)
    assert (lower.tolist(), upper.tolist()) == ([1, -np.inf], [1, np.inf])


def test_band_of_complex_model_bounds_each_part():
    _, upper = compute_confidence_band(lambda t, a: a * t * (1 + 2j), [1], [0], [[1]])
    assert upper == pytest.approx([stats.norm.ppf(0.975) * (1 + 2j)])


def test_band_at_the_edge_of_the_domain_uses_one_side():
    _, upper = compute_confidence_band(lambda t, a: np.sqrt(a) ** 2 * t, [1], [0], [[1]])
    assert upper == pytest.approx([stats.norm.ppf(0.975)])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"pcov": [1, 1]}, r"pcov must have shape \(2, 2\)"),
        ({"pcov": np.diag([1, -1])}, r"pcov\[1, 1\]=-1"),
        ({"pcov": [[1, 2], [2, 1]]}, "positive semidefinite"),
        ({"pcov": [[1, np.nan], [np.nan, 1]]}, "positive semidefinite"),
        ({"popt": [1, np.inf]}, r"popt\[1\]=inf"),
        ({"confidence": 0}, "confidence must be between"),
        ({"degrees_of_freedom": 0}, "degrees_of_freedom must be a number above 0"),
        ({"sigma": -1}, "sigma must be at least 0"),
        ({"sigma": [1, 2]}, r"shape \(3,\)"),
    ],
)
def test_invalid_band_argument_is_named(arguments, message):
    with pytest.raises(ValueError, match=message):
        compute_confidence_band(line, [0, 1, 2], **{"popt": [1, 1], "pcov": np.eye(2)} | arguments)


def test_plot_fit_draws_the_requested_confidence_band():
    t = np.arange(5.0)
    ax = plot_fit(line, t, t, [1, 0], np.eye(2), confidence=0.95, ax=Figure().subplots())
    vertices = ax.collections[-1].get_paths()[0].vertices
    assert ax.collections[-1].get_label() == "95% confidence"
    assert vertices[vertices[:, 0] == 0, 1].max() == pytest.approx(stats.norm.ppf(0.975))
