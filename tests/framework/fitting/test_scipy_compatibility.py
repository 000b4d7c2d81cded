"""`curve_fit` and `least_squares` accept SciPy's arguments and reproduce its correct results."""

import inspect
import math

import numpy as np
import pytest
from scipy import optimize, sparse
from scipy.interpolate import interp1d

from dyntunnel import Status, curve_fit, least_squares

RNG = np.random.default_rng(0)
T = np.linspace(0, 4, 40)
SIGMA = 0.05 + 0.02 * T
COVARIANCE = np.outer(SIGMA, SIGMA) * 0.5 ** abs(np.subtract.outer(*[range(40)] * 2))


def decay(t, amplitude, rate, offset):
    return amplitude * np.exp(-rate * t) + offset


def decay_jacobian(t, amplitude, rate, offset):
    return np.column_stack([np.exp(-rate * t), -amplitude * t * np.exp(-rate * t), np.ones_like(t)])


Y = decay(T, 2.5, 1.3, 0.5) + RNG.normal(0, SIGMA)
Y_WITH_OUTLIERS = Y + 2 * (np.arange(40) % 13 == 5)
Y_WITH_NAN = np.where(np.arange(40) % 7 == 3, np.nan, Y)


def residuals(p, y=Y):
    return decay(T, *p) - y


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"p0": [2, 1, 0], "maxfev": 5000, "ftol": 1e-10, "epsfcn": 1e-12},
        {"sigma": SIGMA},
        {"sigma": 0.1, "absolute_sigma": True},
        {"sigma": COVARIANCE, "absolute_sigma": True},
        {"sigma": COVARIANCE, "jac": decay_jacobian},
        {"jac": lambda *arguments: decay_jacobian(*arguments).T, "col_deriv": True},
        {"bounds": (0, [3, 1, 0.6])},
        {
            "p0": [1, 1, 1],
            "bounds": optimize.Bounds([0] * 3, 9),
            "method": "dogbox",
            "x_scale": "jac",
            "jac": "3-point",
        },
        {"ydata": Y_WITH_NAN, "nan_policy": "omit", "sigma": COVARIANCE},
        {"ydata": list(Y), "xdata": list(T), "check_finite": False},
        *(
            {"ydata": Y_WITH_OUTLIERS, "method": "trf", "loss": loss, "f_scale": 0.2, "ftol": 1e-13}
            for loss in ("soft_l1", "huber", "cauchy", "arctan")
        ),
    ],
    ids=lambda options: " ".join(options),
)
def test_curve_fit_matches_scipy(options):
    options = {"xdata": T, "ydata": Y, **options}
    expected, actual = optimize.curve_fit(decay, **options), curve_fit(decay, rng=0, **options)
    np.testing.assert_allclose(actual[0], expected[0], rtol=1e-4)
    np.testing.assert_allclose(actual[1], expected[1], rtol=2e-3)


def test_full_output_with_multiple_independent_variables():
    def model(xy, a, b):
        return a * xy[0] + np.exp(b * xy[1])

    xy = np.vstack([T, np.cos(T)])
    popt, _, info, message, code = curve_fit(model, xy, model(xy, 2, 3), full_output=True, rng=0)
    assert popt == pytest.approx([2, 3])
    assert (info["fvec"].shape, info["nfev"] > 0, type(message)) == ((40,), True, str)
    assert code in (1, 2, 3, 4)


def cube_root_loss(z):
    """Return rho(z) and its first two derivatives, as SciPy requires of a callable loss."""
    return np.array([(1 + z) ** (1 / 3) - 1, (1 + z) ** (-2 / 3) / 3, -2 / 9 * (1 + z) ** (-5 / 3)])


@pytest.mark.parametrize(
    "options",
    [
        {"method": "lm", "max_nfev": 500},
        {"args": (Y_WITH_OUTLIERS,), "loss": cube_root_loss, "ftol": 1e-14, "gtol": None},
        {
            "kwargs": {"y": Y_WITH_OUTLIERS},
            "jac": lambda p, y: sparse.csr_array(decay_jacobian(T, *p)),
        },
        {"bounds": ([0, 0, 0], [2, 9, 9]), "workers": map, "tr_solver": "exact"},
    ],
    ids=lambda options: " ".join(options),
)
def test_least_squares_matches_scipy(options):
    expected = optimize.least_squares(residuals, [1, 1, 1], **options)
    actual = least_squares(residuals, [1, 1, 1], rng=0, **options)
    expected.jac = expected.jac @ np.eye(3)
    assert set(expected) <= set(actual)
    for name in "x", "cost", "fun", "jac", "grad", "active_mask":
        np.testing.assert_allclose(actual[name], expected[name], rtol=1e-3, atol=1e-3)
    assert actual.cost <= expected.cost * (1 + 1e-9)
    assert (actual.success, actual.status > 0, actual.optimality < 1e-4) == (True, True, True)
    assert actual.ending == Status.NO_LOWER_BASIN


@pytest.mark.parametrize("seed", range(20))
def test_cost_does_not_exceed_scipy_cost(seed):
    rng = np.random.default_rng(seed)
    frequencies, x0 = rng.normal(0, 3, (30, 5)), rng.normal(size=5)

    def multimodal_residuals(x):
        return np.sin(frequencies @ x) - 0.5 + 0.1 * np.tile(x, 6) ** 2

    expected = optimize.least_squares(multimodal_residuals, x0)
    target = expected.cost * (1 + 1e-8)
    result = least_squares(multimodal_residuals, x0, effort="quick", target=target, rng=0)
    assert result.cost <= target


def test_callback_signature_follows_scipy_convention():
    received = []

    def record_and_stop(intermediate_result):
        received.append(intermediate_result.cost)
        raise StopIteration

    result = least_squares(residuals, [1, 1, 1], callback=record_and_stop)
    assert (result.status, result.cost) == (-2, pytest.approx(received[0]))
    least_squares(residuals, [1, 1, 1], callback=received.append, max_evals=100)
    assert received[-1].shape == (3,)


def test_model_may_raise_overflow_error():
    def model(ts, a, b):
        return [a * math.exp(b * t) + math.sqrt(b) for t in ts]

    assert curve_fit(model, T, model(T, 2, 1.5), rng=0)[0] == pytest.approx([2, 1.5])


@pytest.mark.parametrize(
    ("options", "error", "pattern"),
    [
        ({"ydata": Y_WITH_NAN}, ValueError, r"ydata .* nan at index \[3\]"),
        ({"ydata": Y_WITH_NAN, "nan_policy": "raise"}, ValueError, "ydata"),
        ({"nan_policy": "propagate"}, ValueError, "nan_policy"),
        ({"ydata": Y[1:]}, ValueError, r"\(40,\), but ydata has \(39,\)"),
        ({"ydata": [], "xdata": []}, ValueError, "empty"),
        ({"sigma": SIGMA[1:]}, ValueError, "sigma has shape"),
        ({"sigma": T}, ValueError, "sigma must not be 0"),
        ({"sigma": -COVARIANCE}, ValueError, "positive definite"),
        ({"bounds": [(0, 1)] * 3}, ValueError, r"\(lower, upper\)"),
        ({"bounds": ([0, 0], 1)}, ValueError, "bounds has 2"),
        ({"p0": [1, 7, 1], "bounds": (0, 5)}, ValueError, r"outside .* p0\[1\]=7 .* \(0, 5\)"),
        ({"f": lambda t, *p: t}, ValueError, "give p0"),
        ({"jac": lambda *arguments: decay_jacobian(*arguments).T}, ValueError, r"shape \(40, 3\)"),
        (
            {"jac": lambda *arguments: -decay_jacobian(*arguments), "loss": "soft_l1"},
            ValueError,
            "disagrees",
        ),
        ({"loss": "l1"}, ValueError, "soft_l1"),
        ({"method": "BFGS"}, ValueError, "method"),
        ({"args": (1,)}, ValueError, "args"),
        ({"max_eval": 5}, TypeError, "max_eval"),
        ({"f": lambda t, a: np.nan * t}, RuntimeError, "No finite value"),
    ],
)
def test_invalid_curve_fit_argument_is_rejected(options, error, pattern):
    with pytest.raises(error, match=pattern):
        curve_fit(**{"f": decay, "xdata": T, "ydata": Y, "rng": 0, **options})


def test_changing_residual_count_is_rejected():
    with pytest.raises(ValueError, match="returned 40 residuals, and now 39"):
        least_squares(lambda p: residuals(p)[int(p[0] != 1) :], [1, 1, 1])


def test_model_value_error_propagates_only_at_p0():
    interpolant = interp1d(np.linspace(-1, 5, 200), np.sin(np.linspace(-1, 5, 200)))

    def model(t, amplitude, shift):
        return amplitude * interpolant(t + shift)

    assert curve_fit(model, T, model(T, 2, 0.3), [1, 0.1], rng=0)[0] == pytest.approx([2, 0.3])
    with pytest.raises(ValueError, match="interpolation range"):
        curve_fit(model, T, Y, [1, 9])


def test_good_fit_is_not_followed_by_extreme_parameter_values():
    rates = []
    curve_fit(lambda t, a, b, c: rates.append(b) or decay(t, a, b, c), T, Y, [2, 1, 0], rng=0)
    assert 0 < min(rates) < max(rates) < 10


@pytest.mark.parametrize(
    ("options", "pattern"),
    [
        ({"x_scale": "jacobian"}, "x_scale"),
        ({"tr_solver": "fast"}, "tr_solver"),
        ({"method": "lm", "bounds": (0, 5)}, "bounds"),
    ],
)
def test_invalid_scipy_option_is_rejected_before_any_evaluation(options, pattern):
    with pytest.raises(ValueError, match=pattern):
        least_squares(lambda _: pytest.fail("called"), [1, 2], **options)


def test_named_parameters_still_use_scipy_solver_from_x0(monkeypatch):
    def record_x0(*arguments, **options):
        initial_points.append(arguments[1].tolist())
        return original(*arguments, **options)

    initial_points, original = [], optimize.least_squares
    monkeypatch.setattr(optimize, "least_squares", record_x0)
    least_squares(lambda p: [p["a"] - 1, p["a"] + 2], {"a": 3}, bounds={"a": (-5, 5)}, rng=0)
    assert [3] in initial_points


@pytest.mark.parametrize(
    "function", [math.sqrt, math.log, math.log1p, math.acosh, math.acos, math.atanh]
)
def test_math_domain_error_is_treated_as_nan(function):
    expected = 1.5 if function is math.acosh else 0.5
    result = least_squares(
        lambda p: [function(p[0]) - function(expected)], bounds=([-9], [3]), rng=0
    )
    assert result.x == pytest.approx([expected])


def test_model_and_callback_annotations_are_not_evaluated():
    def line(t: OnlyForTypeCheckers, slope):  # noqa: F821
        return slope * t

    def callback(x: OnlyForTypeCheckers):  # noqa: F821
        received.append(x)

    received = []
    assert curve_fit(line, [1, 2, 3], [2, 4, 6], callback=callback)[0] == pytest.approx([2])
    assert received


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("loss", ["huber", "soft_l1", "cauchy", "arctan"])
def test_robust_loss_with_overflowing_model_is_no_worse_than_scipy(loss, seed):
    def compute_residuals(p):
        return p[0] + np.exp(p[1] * t) - y

    t = np.linspace(1, 10, 11)
    y = np.random.default_rng(seed).normal(1 + np.exp(0.1 * t), 0.1) + 5 * (t == t[3])
    expected = optimize.least_squares(compute_residuals, [0, 0], loss=loss, f_scale=0.1)
    result = least_squares(compute_residuals, [0, 0], loss=loss, f_scale=0.1, rng=seed)
    assert result.cost <= expected.cost * (1 + 1e-12)


@pytest.mark.parametrize("seed", range(3))
def test_less_converged_point_is_not_preferred_for_being_nearer_to_x0(seed):
    expected = optimize.least_squares(lambda x: x**2 + 5, 2.0)
    assert least_squares(lambda x: x**2 + 5, 2.0, rng=seed).cost <= expected.cost


@pytest.mark.parametrize("bounds", [(-3 * np.pi, 3 * np.pi), (-np.inf, np.inf)])
@pytest.mark.parametrize("options", [{}, {"max_evals": 600}])
def test_exact_fit_has_the_phase_nearest_to_p0(options, bounds):
    x = np.linspace(-2 * np.pi, 2 * np.pi, 40)
    popt, _ = curve_fit(
        lambda x, a: np.sin(x + a), x, np.sin(x), 2.1 * np.pi, bounds=bounds, rng=0, **options
    )
    assert popt == pytest.approx([2 * np.pi])


@pytest.mark.parametrize("bounds", [[(0, 5), (0, 5)], [(0, 5), (0, 9)], [[0, 5], [0, 5]]])
def test_pair_per_parameter_is_rejected_as_bounds(bounds):
    with pytest.raises(ValueError, match=r"\(lower, upper\).*bounds=\(\[0.0, 0.0\], \[5.0, "):
        curve_fit(lambda t, a, b: a * t + b, T, Y, bounds=bounds)


def test_division_by_zero_propagates_only_at_p0():
    def model(vs, a, e):
        calls.append(e)
        return [float(a) / math.exp(e / v) for v in vs]

    calls, v = [], T + 1
    y = model(v, 3, 2) + 0.05 * np.sin(3 * v)
    expected = optimize.curve_fit(model, v, y, [3, 2])[0]
    assert curve_fit(model, v, y, [3, 2], rng=0)[0] == pytest.approx(expected, rel=1e-5)
    assert min(calls) < -800
    with pytest.raises(ZeroDivisionError):
        curve_fit(model, v, y, [3, -800])


def test_intermediate_result_has_residuals():
    def record(intermediate_result):
        received.append(intermediate_result)

    received = []
    least_squares(residuals, [1, 1, 1], callback=record, rng=0)
    assert received
    for each in received:
        np.testing.assert_array_equal(each.fun, residuals(each.x))


def test_last_callback_receives_the_returned_fit():
    received = []
    result = least_squares(lambda x: x**2 + 5, 5.0, callback=received.append, rng=0)
    assert received[-1].tolist() == result.x.tolist()


def test_bound_is_active_if_scipy_ends_just_inside_it():
    def rosenbrock(x):
        return np.array([10 * (x[1] - x[0] ** 2), 1 - x[0]])

    result = least_squares(
        rosenbrock, [-1.2, 1], bounds=([-50, 0], [0.5, 100]), x_scale="jac", rng=0
    )
    assert result.active_mask.tolist() == [1, 0]
    assert result.optimality < 1e-8


def test_positional_parameters_are_those_of_scipy():
    expected = list(inspect.signature(optimize.least_squares).parameters)
    assert list(inspect.signature(least_squares).parameters) == [*expected, "options"]
    result = least_squares(residuals, [1, 1, 1], "2-point", (0, 9), "trf", 1e-10, rng=0)
    assert result.cost <= optimize.least_squares(residuals, [1, 1, 1]).cost * (1 + 1e-12)


def test_scalar_ydata_with_jac_matches_scipy():
    options = {"xdata": T, "ydata": 0, "jac": decay_jacobian, "p0": [1, 1, 1]}
    expected = optimize.curve_fit(lambda t, *p: decay(t, *p) - Y, **options)
    actual = curve_fit(lambda t, *p: decay(t, *p) - Y, rng=0, **options)
    np.testing.assert_allclose(actual[0], expected[0], rtol=1e-5)
    np.testing.assert_allclose(actual[1], expected[1], rtol=1e-3)


def test_infodict_has_the_factorization_of_minpack():
    expected = optimize.curve_fit(decay, T, Y, full_output=True)[2]
    actual = curve_fit(decay, T, Y, full_output=True, rng=0)[2]
    np.testing.assert_array_equal(actual["ipvt"], expected["ipvt"])
    assert (actual["fjac"].shape, actual["qtf"].shape) == (expected["fjac"].shape, (3,))
    triangles = [abs(np.triu(each["fjac"].T[:3])) for each in (actual, expected)]
    np.testing.assert_allclose(*triangles, rtol=1e-3)
