"""Integer, categorical and named variables: validation, and support in every entry point."""

import json
from concurrent.futures import ThreadPoolExecutor

import autograd.numpy as anp
import numpy as np
import pytest
from scipy.optimize import LinearConstraint, NonlinearConstraint
from scipy.optimize import minimize as scipy_minimize

from dyntunnel import Choice, Integer, Status, curve_fit, find_minima, least_squares, scipy_method

from ...landscapes import summarize_result
from ..without_surrogate import Search, minimize

MATERIAL_PRICES = {"steel": 3.0, "oak": 1.0, "glass": 2.0}
BOUNDS = {
    "length": (0, 5),
    "bolts": Integer(2, 30),
    "gauge": Choice([2.38, 1.62, 1.8]),
    "material": Choice(["steel", "oak", "glass"]),
}
X0 = {"material": "glass", "gauge": 2.38, "bolts": 20, "length": 4}
EXPECTED_X = {"length": pytest.approx(1.75, abs=1e-5), "bolts": 7, "gauge": 1.8, "material": "oak"}


def cost(x):
    assert x.keys() == BOUNDS.keys()
    assert type(x["bolts"]) is int
    penalty = (x["length"] - x["bolts"] / 4) ** 2 + (x["bolts"] - 7.2) ** 2
    penalty += (x["gauge"] - 1.9) ** 2
    return penalty + MATERIAL_PRICES[x["material"]]


def length_derivative(x):
    return 2 * (x["length"] - x["bolts"] / 4)


def test_x0_callback_and_result_use_variable_names():
    evaluated, intermediate_results = [], []
    result = minimize(
        lambda x: evaluated.append(x) or cost(x),
        X0,
        bounds=BOUNDS,
        callback=intermediate_results.append,
        rng=0,
    )
    assert evaluated[0] == X0
    assert result.x == intermediate_results[-1].x == result.minima[0].x == EXPECTED_X
    assert result.history[-1].x == EXPECTED_X
    assert len({tuple(x.values()) for x in evaluated}) == len(evaluated) == result.nfev
    assert "oak" in repr(result)


def test_naming_variables_does_not_change_search():
    def fun(x):
        return np.sin(3 * x[0]) + (x[0] - x[1]) ** 2

    unnamed = minimize(fun, bounds=[(0, 5), (1, 2)], rng=0)
    named = minimize(lambda x: fun([x["a"], x["b"]]), bounds={"a": (0, 5), "b": (1, 2)}, rng=0)
    assert ([*named.x.values()], named.nfev) == (unnamed.x.tolist(), unnamed.nfev)


def test_list_bounds_give_array_of_values():
    numeric_bounds, categorical_bounds = list(BOUNDS.values())[:3], list(BOUNDS.values())
    result = minimize(lambda x: np.sum((x - [1, 7.2, 1.9]) ** 2), bounds=numeric_bounds, rng=0)
    assert (result.x.dtype, result.x[1:].tolist()) == (float, [7, 1.8])
    result = minimize(
        lambda x: cost(dict(zip(BOUNDS, x, strict=True))),
        [1, 2, 1.8, "oak"],
        bounds=categorical_bounds,
        rng=0,
    )
    assert result.x.tolist() == list(EXPECTED_X.values())


def test_single_bounds_entry_broadcasts_to_x0_shape():
    expected = np.array([[1, 4], [8, 2]])
    for variable in Integer(1, 9), Choice([1, 2, 4, 8]):
        result = minimize(
            lambda x: np.sum(abs(x - expected)), np.ones((2, 2)), bounds=[variable], rng=0
        )
        assert result.x.tolist() == expected.tolist()


def test_integrality_matches_differential_evolution_semantics():
    evaluated = []

    def fun(x):
        evaluated.append(x[0])
        return x[0] + (x[1] - 0.3) ** 2

    options = {"bounds": [(-1.5, 2.7), (0, 1)], "rng": 0}
    assert minimize(fun, [1.4, 0], integrality=[True, False], **options).x[0] == -1
    assert (evaluated[0], set(evaluated)) == (1, {-1, 0, 1, 2})
    assert minimize(fun, integrality=True, **options).x.tolist() == [-1, 0]
    scipy_arguments = {"options": {"integrality": [1, 0]}, "bounds": options["bounds"]}
    assert scipy_minimize(fun, [0, 0], method=scipy_method, **scipy_arguments).x[0] == -1


@pytest.mark.parametrize(
    "values",
    [
        [0.1, 0.3, 0.1 + 0.2],
        [[8], [8, 8], (8,), 8],
        [{"k": np.ones(2)}, {"k": np.zeros(2)}],
        [np.nan, "mean", 0],
        [1, 1.0, True, "sqrt"],
    ],
)
def test_choice_distinguishes_similar_values(values):
    with Search(bounds={"option": Choice(values)}, rng=0) as search:
        while not search.done:
            x = search.ask()
            search.tell(x, next(i for i, value in enumerate(values) if value is x["option"]))
    assert search.result().x["option"] is values[0]
    assert search.result().nfev == len(values) + 2


def test_vectorized_boolean_choice_has_boolean_dtype():
    result = minimize(
        lambda x: 1.0 * ~x["on"], bounds={"on": Choice([False, True])}, vectorized=True
    )
    assert (result.x, result.fun) == ({"on": True}, 0)


def test_choice_accepts_arbitrary_objects():
    values = [np.sin, None, (1, 2), [3], {"a": 1}, np.arange(2), True]
    for expected in values:
        bounds, x0 = {"option": Choice(values)}, {"option": values[4]}
        result = minimize(
            lambda x, expected=expected: float(x["option"] is not expected), x0, bounds=bounds
        )
        assert (result.x["option"] is expected, result.status) == (True, Status.USED_UP)
    assert Choice([3, np.inf, 1, 3.0]).values == (1, 3, np.inf)
    assert not Choice([True, False]).ordered


@pytest.mark.parametrize(
    "options",
    [
        {"jac": lambda x: {"length": length_derivative(x)}},
        {"jac": lambda x: [length_derivative(x)]},
        {"jac": lambda x: [length_derivative(x), np.nan, 9, 9]},
        {
            "jac": True,
            "fun": lambda x: (cost(x), {"length": length_derivative(x), "material": None}),
        },
        {"jac": "autograd"},
    ],
)
def test_gradient_covers_only_continuous_variables(options):
    result = minimize(**{"fun": cost, **options}, bounds=BOUNDS, rng=0, max_evals=300)
    assert (result.x, result.njev > 0) == (EXPECTED_X, True)


def test_autograd_receives_decoded_values():
    result = minimize(
        lambda x: anp.sum((x - anp.array([0.5, 3.3, 6])) ** 2) + x[0] * x[2],
        bounds=[(-9, 9), Integer(0, 10**7), Choice([1, 5, 20])],
        jac="autograd",
        rng=0,
    )
    assert result.x == pytest.approx([-2, 3, 5])


@pytest.mark.parametrize(
    "constraint",
    [
        {"type": "ineq", "fun": lambda x: x["length"] + x["gauge"] - 4.8},
        {"type": "eq", "fun": lambda x: x["length"] + x["gauge"] - 4.8},
        NonlinearConstraint(lambda x: x["length"] + x["gauge"], 4.8, 9, lambda x: {"length": 1}),
        NonlinearConstraint(lambda x: x["length"] + x["gauge"], 4.8, 9, keep_feasible=True),
        LinearConstraint([[1, 0, 1, 0]], 4.8),
    ],
)
@pytest.mark.parametrize("jac", [None, lambda x: [length_derivative(x)]])
def test_constraints_receive_named_variables(constraint, jac):
    result = minimize(cost, bounds=BOUNDS, constraints=constraint, jac=jac, rng=0, max_evals=600)
    assert result.x == EXPECTED_X | {"gauge": 2.38, "length": pytest.approx(2.42)}


def test_vectorized_objective_receives_named_columns():
    def vectorized_cost(x):
        penalty = (x["length"] - x["bolts"] / 4) ** 2 + (x["bolts"] - 7.2) ** 2
        prices = [MATERIAL_PRICES[material] for material in x["material"]]
        return penalty + (x["gauge"] - 1.9) ** 2 + prices

    def vectorized_cost_with_gradient(x):
        return vectorized_cost(x), {"length": length_derivative(x)}

    options = {"bounds": BOUNDS, "rng": 0, "max_evals": 300, "vectorized": True}
    assert minimize(vectorized_cost, **options).x == EXPECTED_X
    assert minimize(vectorized_cost_with_gradient, jac=True, **options).x == EXPECTED_X


def test_ask_and_tell_use_named_variables(tmp_path):
    options = {"bounds": BOUNDS, "max_evals": 200, "rng": 0}
    with Search(checkpoint=tmp_path / "run", **options) as search:
        search.tell(X0, cost(X0))
        serialized_points = json.dumps(search.ask(5))
    with Search(checkpoint=tmp_path / "run", **options) as search:
        assert search.pending == json.loads(serialized_points)
        with pytest.raises(ValueError, match=r"x\['bolts'\]=\S+ is not an integer"):
            search.tell(X0 | {"bolts": 2.5}, 1.0)
        for x in json.loads(serialized_points):
            search.tell(x, cost(x))
        while not search.done:
            search.tell(x := search.ask(), cost(x))
    assert (search.result().x, search.result().nfev) == (EXPECTED_X, 200)


def test_checkpoint_resumes_with_workers_and_rejects_changed_choices(tmp_path):
    path = tmp_path / "run"
    with ThreadPoolExecutor(3) as pool:
        options = {"bounds": BOUNDS, "max_evals": 300, "rng": 0, "workers": pool}
        uninterrupted, content = minimize(cost, checkpoint=path, **options), path.read_bytes()
        path.write_bytes(content[: len(content) // 2])
        resumed = minimize(cost, checkpoint=path, **options)
    assert (resumed.x, resumed.nit) == (uninterrupted.x, uninterrupted.nit)
    assert resumed.x == EXPECTED_X
    assert b"changed" not in path.read_bytes()
    with pytest.raises(ValueError, match="other variables"):
        Search(bounds=BOUNDS | {"gauge": Choice([1, 2, 3])}, checkpoint=path)


def test_partial_result_on_exception_uses_variable_names():
    call_indices = iter(range(30))
    with pytest.raises(StopIteration) as exc_info:
        minimize(lambda x: 0 * next(call_indices) + cost(x), bounds=BOUNDS, rng=0)
    assert list(exc_info.value.result.x) == list(BOUNDS)


T = np.linspace(0.1, 3, 60)
DATA = 2.5 * T**3 * np.exp(-1.3 * T) + np.random.default_rng(0).normal(0, 0.01, len(T))


def test_fit_reports_standard_errors_for_continuous_parameters():
    def model(t, a, order, rate):
        assert order == round(order)
        return a * t**order * np.exp(-rate * t)

    def residuals(p):
        return p["a"] * T ** p["order"] * p["tail"](-p["rate"] * T) - DATA

    bounds = {"a": (0, 9), "order": Integer(0, 8), "rate": (0, 5), "tail": Choice([np.cos, np.exp])}
    result = least_squares(residuals, bounds=bounds, rng=0)
    (a, rate), covariance = curve_fit(lambda t, a, rate: model(t, a, 3, rate), T, DATA, rng=0)
    assert result.x == {
        "a": pytest.approx(a),
        "order": 3,
        "rate": pytest.approx(rate),
        "tail": np.exp,
    }
    standard_errors = np.sqrt(covariance.diagonal())
    assert list(result.stderr.values()) == pytest.approx(
        [standard_errors[0], 0, standard_errors[1], 0], rel=1e-3
    )
    popt, _ = curve_fit(model, T, DATA, integrality=[0, 1, 0], rng=0)
    assert popt == pytest.approx([a, 3, rate])


def test_fit_with_only_discrete_parameters():
    result = least_squares(lambda p: p - [2.2, 4.9], bounds=[Integer(0, 5), Choice([1, 5])], rng=0)
    assert (result.x.tolist(), result.success, result.ending) == ([2, 5], True, Status.USED_UP)


def test_find_minima_enumerates_mixed_integer_minima():
    def fun(x):
        return (x["u"] ** 2 - 1) ** 2 + 0.1 * x["u"] + np.cos(2 * np.pi * x["n"] / 5) + x["n"] / 50

    result = find_minima(fun, bounds={"u": (-2, 2), "n": Integer(0, 14)}, rng=0)
    actual = sorted((minimum.x["n"], round(minimum.x["u"])) for minimum in result.minima)
    assert actual == [(n, u) for n in (2, 7, 12) for u in (-1, 1)]


def test_single_value_choice_equals_fixed_variable():
    def fun(x):
        return np.sin(3 * x[0]) + x[1] * x[0] / 9

    unnamed = minimize(fun, bounds=[(0, 5), (2, 2)], rng=0)
    assert summarize_result(minimize(fun, bounds=[(0, 5), Choice([2])], rng=0)) == summarize_result(
        unnamed
    )


@pytest.mark.parametrize(
    ("call_or_options", "error", "pattern"),
    [
        (lambda: Integer(0.2, 0.8), ValueError, "no integer .* lower=0.2 and upper=0.8"),
        (lambda: Integer(5, 2), ValueError, "no integer .* lower=5 and upper=2"),
        (lambda: Integer("1", 2), TypeError, "Integer: lower"),
        (lambda: Integer(0, 2**63), ValueError, "within 2"),
        ({"bounds": {"a": range(2, 4)}}, TypeError, "use an Integer"),
        ({"bounds": {"a": Integer(0, None)}}, ValueError, r"\['a'\]=.* finite bounds"),
        ({"integrality": {"length": True}}, TypeError, "an Integer instead"),
        ({"bounds": [*BOUNDS.values()], "jac": "autograd"}, ValueError, "make bounds a dict"),
        (lambda: Choice([]), ValueError, "empty"),
        (lambda: Choice("oak"), TypeError, "list of values"),
        (lambda: Choice([1, np.nan]), ValueError, "NaN"),
        ({"x0": X0 | {"colour": 1}}, ValueError, "unknown key 'colour'"),
        ({"x0": {"length": 1}}, ValueError, "no value for 'bolts'"),
        ({"x0": X0 | {"material": "ash"}}, ValueError, r"x0\['material'\]='ash' is not in"),
        ({"x0": X0 | {"gauge": 2}}, ValueError, r"x0\['gauge'\]=2 is not in"),
        ({"x0": X0 | {"bolts": 2.5}}, ValueError, r"x0\['bolts'\]=2.5 is not an integer"),
        ({"x0": X0 | {"bolts": 99}}, ValueError, "from 2 to 30"),
        ({"x0": X0 | {"length": "long"}}, TypeError, r"x0\['length'\] must be real"),
        ({"x0": [1, 2, 1.8, "oak"]}, TypeError, "x0 must be a dict"),
        ({"x0": X0, "bounds": [(0, 1)]}, TypeError, "bounds must be a dict"),
        ({"x0": [1], "bounds": [(0, 1), Integer(0, 1)]}, ValueError, "x0 has 1"),
        ({"bounds": {}}, ValueError, "empty dict"),
        ({"bounds": {"a": (2, 1)}}, ValueError, r"bounds\['a'\] must be .* not \(2, 1\)"),
        ({"bounds": {"a": ["steel", "oak"]}}, TypeError, "an Integer or a Choice"),
        ({"bounds": Integer(0, 5)}, TypeError, "an entry for each variable"),
        (
            {"bounds": [(0.2, 0.8)], "integrality": True},
            ValueError,
            r"\(0.2, 0.8\) contains no integer",
        ),
        ({"bounds": [(0, 1)] * 3, "integrality": [1, 0]}, ValueError, "integrality has 2"),
        ({"constraints": LinearConstraint([[0, 0, 0, 1]], 1)}, ValueError, "multiplies 'material'"),
        ({"jac": lambda x: {"width": 1}}, ValueError, "unknown key 'width'"),
        (lambda: curve_fit(np.add, T, T, bounds=BOUNDS), ValueError, "use least_squares"),
    ],
)
def test_invalid_variable_specification_is_rejected(call_or_options, error, pattern):
    with pytest.raises(error, match=pattern):
        if callable(call_or_options):
            call_or_options()
        else:
            minimize(cost, **{"bounds": BOUNDS, **call_or_options})


def test_incorrect_gradient_error_names_variable():
    def fun(x):
        return x["a"] ** 2 + (x["b"] - 2) ** 2, {"a": 2 * x["a"], "b": 4 - 2 * x["b"]}

    with pytest.raises(ValueError, match="mostly along 'b'"):
        minimize(fun, {"a": 0, "b": 0}, bounds={"a": (0, 0), "b": (-5, 5)}, jac=True, rng=0)


def test_find_minima_enumerates_grid_of_scalar_integer_variable():
    def double_well(x):
        return float((x - 2) ** 2 * (x - 7) ** 2 + x)

    result = find_minima(double_well, 3, bounds=[(0, 10)], integrality=True, rng=0)
    assert [float(minimum.x) for minimum in result.minima] == [2, 7]
