"""`compute_profile_intervals` against closed forms and directly computed profiles."""

import pickle

import numpy as np
import pytest
from scipy import optimize, stats

import dyntunnel
from dyntunnel import compute_profile_intervals

from ...benchmarks.intervals import REGRESSIONS, CallCounter, build_likelihoods, simulate_coverage

Z = stats.norm.ppf(0.975)


def fit_regression(name, seed=0):
    residuals = REGRESSIONS[name].simulate_residuals(seed)
    return residuals, optimize.least_squares(residuals, REGRESSIONS[name].truth).x


def compute_quadratic_nll(x):
    return x @ x / 2


@pytest.mark.parametrize("origin", [0, 1e6])
@pytest.mark.parametrize("absolute_sigma", [False, True])
def test_linear_model_gives_the_textbook_interval(origin, absolute_sigma):
    t = origin + np.arange(12.0)
    y = 3 * np.random.default_rng(0).normal(size=12) + np.arange(12)
    line = stats.linregress(t, y)
    x, stderr = np.array([line.slope, line.intercept]), [line.stderr, line.intercept_stderr]
    quantile = stats.t.ppf(0.95, 10)
    if absolute_sigma:
        quantile = stats.norm.ppf(0.95) / np.std(x[0] * t + x[1] - y, ddof=2)
    intervals = compute_profile_intervals(
        lambda p: p[0] * t + p[1] - y, x, confidence=0.9, absolute_sigma=absolute_sigma
    )
    assert intervals - x[:, None] == pytest.approx(np.outer(stderr, [-quantile, quantile]), 1e-4)


@pytest.mark.parametrize("name", REGRESSIONS)
def test_f_statistic_at_each_limit_is_the_critical_value(name):
    residuals, x = fit_regression(name)
    counter = CallCounter(residuals)
    intervals = compute_profile_intervals(counter, x)
    degrees_of_freedom = len(residuals(x)) - len(x)
    for (index, _), limit in np.ndenumerate(intervals):
        fit = optimize.least_squares(
            lambda others, i=index, value=limit: residuals(np.insert(others, i, value)),
            np.delete(x, index),
            method="lm",
        )
        statistic = (2 * fit.cost / np.sum(residuals(x) ** 2) - 1) * degrees_of_freedom
        assert statistic == pytest.approx(stats.f.ppf(0.95, 1, degrees_of_freedom), rel=2e-3)
    assert np.all((intervals[:, 0] < x) & (x < intervals[:, 1]))
    assert counter.count < 50 * len(x) ** 2


def test_normal_likelihood_gives_the_closed_form_interval():
    sample = np.random.default_rng(0).normal(3, 2, 10)

    def compute_nll(x, values):
        return np.sum(np.log(x[1]) + ((values - x[0]) / x[1]) ** 2 / 2)

    x = [sample.mean(), sample.std()]
    mean, deviation = compute_profile_intervals(compute_nll, x, args=(sample,))
    half_width = x[1] * np.sqrt(np.expm1(Z**2 / 10))
    assert mean == pytest.approx([x[0] - half_width, x[0] + half_width], rel=1e-4)
    changes = [compute_nll([x[0], limit], sample) - compute_nll(x, sample) for limit in deviation]
    assert changes == pytest.approx([Z**2 / 2] * 2, rel=1e-3)


@pytest.mark.parametrize("units", [[1e-30, 1e12], [1e100, -1e-9]])
@pytest.mark.parametrize("kind", ["residuals", "likelihood"])
def test_intervals_do_not_depend_on_units(kind, units):
    function, x = fit_regression("Michaelis-Menten")
    output_unit = 1e-40
    if kind == "likelihood":
        function, truth, _ = build_likelihoods(0)["gamma"]
        x, output_unit = optimize.minimize(function, truth, method="Nelder-Mead").x, 1
    expected = compute_profile_intervals(function, x, effort="quick")
    bounds = np.sort([np.zeros(2), np.multiply(units, np.inf)], axis=0)
    scaled = compute_profile_intervals(
        lambda p: function(p / units) * output_unit, x * units, bounds=bounds
    )
    assert np.sort(scaled / np.c_[units]) == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize("unit", [1e-25, 1e25])
def test_parameter_at_zero_may_have_any_unit(unit):
    intervals = compute_profile_intervals(lambda x: compute_quadratic_nll(x / unit), [0.0])
    assert intervals[0] / unit == pytest.approx([-Z, Z])


def test_strongly_correlated_likelihood():
    covariance = np.array([[1, 1 - 1e-9], [1 - 1e-9, 1]])
    whitening = np.linalg.inv(np.linalg.cholesky(covariance))
    intervals = compute_profile_intervals(
        lambda x: compute_quadratic_nll(whitening @ x), [0, 0], effort="quick"
    )
    assert intervals == pytest.approx(np.array([[-Z, Z]] * 2), rel=1e-3)


def test_curved_valley_is_followed():
    def compute_residuals(x):
        return np.array([x[0] - 1, 30 * (x[1] - x[0] ** 2)])

    for function in compute_residuals, lambda x: compute_quadratic_nll(compute_residuals(x)):
        intervals = compute_profile_intervals(function, [1, 1], absolute_sigma=True)
        assert intervals[0] == pytest.approx([1 - Z, 1 + Z], rel=1e-3)
        assert intervals[1] == pytest.approx([-0.0564, (1 + Z) ** 2], abs=3e-3)


def test_open_side_is_infinite_or_the_bound():
    t = np.linspace(0.2, 2, 12)
    y = 10 * t / (20 + t) + np.random.default_rng(1).normal(0, 0.05, 12)

    def compute_residuals(x):
        return x[0] * t / (x[1] + t) - y

    x = optimize.least_squares(compute_residuals, [10, 20]).x
    for upper in np.inf, 1e4:
        intervals = compute_profile_intervals(compute_residuals, x, bounds=(0, [np.inf, upper]))
        assert np.all((intervals[:, 0] > 0) & (intervals[:, 0] < x))
        assert intervals[1, 1] == upper
        assert np.isinf(intervals[0, 1]) == np.isinf(upper)


def test_undetermined_parameters_do_not_change_the_others():
    residuals, x = fit_regression("line")
    intervals = compute_profile_intervals(
        lambda p: residuals([p[0], p[1] + p[2]]), [x[0], x[1] - 1, 1, 7]
    )
    assert intervals[0] == pytest.approx(compute_profile_intervals(residuals, x)[0], rel=1e-4)
    assert intervals[1:].tolist() == [[-np.inf, np.inf]] * 3


def test_optimum_on_a_bound_and_no_evaluation_outside():
    def compute_nll(x):
        assert x[0] >= 0 and x[1] <= 1 and x[2] == 5
        return ((x[0] + 1) ** 2 + (x[1] - x[0]) ** 2) / 2

    bounds = [0, -np.inf, 5], [np.inf, 1, 5]
    intervals = compute_profile_intervals(compute_nll, [0, 0, 5], bounds=bounds)
    upper = np.sqrt((Z**2 - 1) / 2)  # With x[1] on its bound.
    assert intervals == pytest.approx(np.array([[0, upper], [-Z, 1], [5, 5]]), rel=1e-3)


def test_interval_ends_at_a_jump_or_the_edge_of_the_domain():
    def compute_nll(x):
        return np.nan if x[0] < -0.5 else x[0] ** 2 / 2 + 10 * (x[0] > 1)

    assert compute_profile_intervals(compute_nll, [0])[0] == pytest.approx([-0.5, 1], rel=1e-5)


def test_complex_residuals_count_as_two_each():
    residuals, x = fit_regression("line")
    joined = compute_profile_intervals(lambda p: residuals(p)[:10] + 1j * residuals(p)[10:], x)
    assert joined == pytest.approx(compute_profile_intervals(residuals, x))


def test_indices_select_and_order_the_rows():
    residuals, x = fit_regression("decay")
    selected = compute_profile_intervals(residuals, x, indices=[-1, 0])
    assert selected == pytest.approx(compute_profile_intervals(residuals, x)[[2, 0]])


def compute_two_basin_residuals(x, center, excess):
    """The second basin is three times as wide in x[0], and `excess` higher in chi-square."""
    second = np.array([(x[0] - center[0]) / 3, x[1] - center[1], np.sqrt(excess)])
    return min(np.append(x, 0), second, key=np.linalg.norm)


@pytest.mark.parametrize(
    ("kind", "center"), [("residuals", (1, 8)), ("residuals", (20, 0)), ("likelihood", (14, -9))]
)
def test_second_basin_widens_the_interval(kind, center):
    def function(x):
        residuals = compute_two_basin_residuals(x, center, 1)
        return residuals if kind == "residuals" else compute_quadratic_nll(residuals)

    reach = np.sqrt(Z**2 - 1) * np.array([3, 1])
    expected = np.c_[np.minimum(center - reach, -Z), np.maximum(center + reach, Z)]
    intervals = compute_profile_intervals(function, [0, 0], absolute_sigma=True)
    assert intervals == pytest.approx(expected, rel=1e-3)
    local = compute_profile_intervals(function, [0, 0], absolute_sigma=True, effort="quick")
    assert local == pytest.approx(np.array([[-Z, Z]] * 2), rel=1e-3)


def test_minima_of_a_result_are_used_without_a_search():
    minima = [dyntunnel.Minimum(np.array(x), 0) for x in ([0.0, 0], [500.0, 900])]
    intervals = compute_profile_intervals(
        compute_two_basin_residuals,
        optimize.OptimizeResult(x=minima[0].x, minima=minima),
        args=((500, 900), 1),
        absolute_sigma=True,
        effort="quick",
    )
    assert intervals[1] == pytest.approx([-Z, 900 + np.sqrt(Z**2 - 1)], rel=1e-4)


def test_symmetric_images_are_not_included():
    residuals, x = fit_regression("damped wave")
    searched = compute_profile_intervals(
        lambda p: np.sum(residuals([p[0], *x[1:3], p[1]]) ** 2) / 0.08, x[[0, 3]]
    )
    assert np.all(np.ptp(searched, axis=1) < 0.5)


def test_better_basin_raises_with_its_location():
    def compute_nll(x):
        return min(x[0] ** 2, (x[0] - 9) ** 2 - 4)

    with pytest.raises(dyntunnel.BetterOptimumError, match="lower by 4") as raised:
        compute_profile_intervals(compute_nll, [0])
    assert pickle.loads(pickle.dumps(raised.value)).x == pytest.approx([9])


def test_unconverged_start_raises_and_a_rounded_one_does_not():
    residuals, x = fit_regression("decay")
    with pytest.raises(dyntunnel.BetterOptimumError, match="sum of squares") as raised:
        compute_profile_intervals(residuals, 1.2 * x)
    assert raised.value.x == pytest.approx(x, rel=1e-3)
    rounded = compute_profile_intervals(residuals, x.round(3))
    assert rounded == pytest.approx(compute_profile_intervals(residuals, x), rel=1e-4)


def test_coverage_is_nominal_where_the_covariance_undercovers():
    profile, covariance = simulate_coverage(100, effort="quick")
    assert profile == pytest.approx([0.95, 0.95], abs=0.03)
    assert np.all(covariance < 0.9)


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"fun": 3}, TypeError, "fun must be callable"),
        ({"fun": lambda x: None}, TypeError, "return value of fun"),
        ({"fun": lambda x: np.nan}, ValueError, "finite values at x"),
        ({"fun": lambda x: x + 1}, ValueError, "2 residuals for 2 free parameters"),
        ({"fun": lambda x: np.zeros(5)}, ValueError, "0 up to rounding"),
        ({"fun": lambda x: np.tile(x - 1, 3) + 1e-16, "x": [1, 1]}, ValueError, "up to rounding"),
        ({"x": [0, np.nan]}, ValueError, r"x\[1\]=nan"),
        ({"x": [[0, 0]]}, ValueError, r"shape \(p,\)"),
        ({"x": {"a": 0}}, TypeError, "named variables"),
        ({"confidence": 95}, ValueError, "such as 0.95, not 95"),
        ({"bounds": (1, 2)}, ValueError, r"x\[0\]=0 is outside its bounds \(1, 2\)"),
        ({"bounds": [(-1, 1), (-1, 1)]}, ValueError, r"must be \(lower, upper\)"),
        ({"indices": [2]}, ValueError, "out of range for 2"),
        ({"indices": [0.5]}, TypeError, "integers"),
        ({"effort": "fast"}, ValueError, "effort must be 'quick'"),
    ],
)
def test_invalid_argument_is_named(arguments, error, message):
    with pytest.raises(error, match=message):
        compute_profile_intervals(**{"fun": compute_quadratic_nll, "x": [0, 0]} | arguments)
