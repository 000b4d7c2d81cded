"""The evaluator's invariants hold for every component, including one that breaks its contract."""

import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.optimize import rosen

from dyntunnel.search.noise.detection import OPTIONS as NOISE_DETECTION_OPTIONS

from ...landscapes import ESCAPE_NAMES, LOCAL_OPTIMIZER_NAMES, Spy, count_duplicates
from ..without_surrogate import minimize


def violate_contract(problem, x0):
    """Evaluate out of bounds, mutate the arguments, suppress errors, and return an invalid x."""
    problem.lower[:], problem.upper[:] = -1e300, 1e300
    for _ in range(problem.rng.integers(30)):
        x = x0 * problem.rng.normal(0, 100, x0.shape)
        try:
            problem.value(x), problem.gradient(x)
        except Exception:
            continue
        x[:] = x0[:] = problem.rng.choice([1, np.inf, np.nan], p=[0.9, 0.05, 0.05])
    return x0 + problem.rng.choice([1e30, np.nan])


CONSTRAINED_OPTIMIZERS = ("auto", "SLSQP", "COBYLA", "COBYQA", "trust-constr", violate_contract)


@st.composite
def draw_problem(draw):
    """Draw a badly scaled problem with fixed variables and a non-finite region.

    Return (objective, x0, bounds, constraint type, constraint function, max_evals).
    """
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))
    size = draw(st.integers(1, 4))
    width = 10.0 ** rng.integers(-9, 9, size)
    lower = width * rng.choice([-0.5, 0, 1e-6, 100], size)
    upper = lower + width * (rng.random(size) > 0.15)
    x0 = rng.uniform(lower - width / 2, upper) if draw(st.booleans()) else None
    value_scale = 10.0 ** draw(st.integers(-12, 12))
    nonfinite_width = draw(st.sampled_from([-1, 0.3, 0.8]))
    nonfinite_value = draw(st.sampled_from([np.nan, np.inf]))

    def normalize(x):
        return np.clip((x - lower) / width, -1e9, 1e9)

    def fun(x):
        u = normalize(x)
        if 0 <= u[0] < nonfinite_width:
            return nonfinite_value
        return value_scale * float(np.sum(u * u + np.cos(17 * u)))

    constraint_type = draw(st.sampled_from([None, "ineq", "eq"]))
    bounds = np.column_stack([lower, upper])
    if x0 is not None and draw(st.booleans()):
        bounds[-1, 1] = np.inf
    max_evals = draw(st.integers(1, 250))
    return fun, x0, bounds, constraint_type, lambda x: np.sum(normalize(x)) - 0.7, max_evals


@pytest.mark.parametrize(
    "component",
    [{"local": name} for name in [*LOCAL_OPTIMIZER_NAMES, violate_contract]]
    + [{"escape": name} for name in ESCAPE_NAMES[1:]]
    + [pytest.param({"surrogate": True}, id="surrogate")],
    ids=lambda component: getattr(*component.values(), "__name__", *component.values()),
)
@settings(max_examples=16)
@given(draw_problem(), st.integers(0, 99))
def test_evaluator_invariants(component, problem, seed):
    function, x0, bounds, constraint_type, constraint_function, max_evals = problem
    if component.get("local", "auto") not in CONSTRAINED_OPTIMIZERS:
        constraint_type = None
    if "surrogate" in component:
        max_evals = 1 + max_evals % 24  # Each step fits a model.
    fun, constraint = Spy(function), Spy(constraint_function)
    constraints = {"type": constraint_type, "fun": constraint} if constraint_type else ()
    result = minimize(
        fun, x0, bounds=bounds, constraints=constraints, max_evals=max_evals, rng=seed, **component
    )

    assert count_duplicates(fun.points) <= 2 + NOISE_DETECTION_OPTIONS.rough_replicates
    assert len(fun) == result.nfev <= max_evals
    evaluated_points = np.array(fun.points + constraint.points)
    assert np.isfinite(evaluated_points).all()
    assert np.all((bounds[:, 0] <= evaluated_points) & (evaluated_points <= bounds[:, 1]))
    np.testing.assert_equal(result.fun, function(result.x))
    compute_violation = {
        None: lambda x: 0,
        "ineq": lambda x: -constraint_function(x),
        "eq": lambda x: abs(constraint_function(x)),
    }[constraint_type]
    feasible_values = [
        value
        for x, value in zip(fun.points, fun.values, strict=True)
        if compute_violation(x) <= 1e-8 and value < np.inf
    ]
    assert result.success == bool(feasible_values)
    if feasible_values:
        assert result.fun == min(feasible_values) == result.minima[0].fun == result.history[-1].fun
        assert result.maxcv == max(compute_violation(result.x), 0)


def test_max_evals_is_exact_and_only_truncates_first_descent():
    reference = Spy(rosen)
    minimize(reference, np.zeros(10), max_evals=60, rng=0)
    for max_evals in range(1, 61):
        spy = Spy(rosen)
        result = minimize(spy, np.zeros(10), max_evals=max_evals, rng=0)
        assert result.nfev == max_evals
        assert spy.values == reference.values[:max_evals]
        assert result.fun == min(spy.values) == rosen(result.x)


@pytest.mark.parametrize("local", LOCAL_OPTIMIZER_NAMES)
def test_local_optimizer_stays_within_bounds(local):
    def fun(x):
        return math.sqrt(x[0]) + math.cos(9 * x[0])

    result = minimize(fun, bounds=[(0, 2)], local=local, rng=0, max_evals=400)
    assert result.fun == pytest.approx(-0.413711, abs=1e-4)


@pytest.mark.parametrize(
    "error", [KeyError("user error"), StopIteration(), ValueError("user error")]
)
@pytest.mark.parametrize("local", ["auto", "SLSQP"])
def test_objective_exception_propagates_with_partial_result(error, local):
    def fun(x):
        if len(spy) == 7:
            raise error
        return rosen(x)

    spy = Spy(fun)
    with pytest.raises(type(error)) as exc_info:
        minimize(spy, [0, 0], local=local)
    assert exc_info.value is error
    assert (error.result.nfev, error.result.fun) == (6, min(spy.values))


def test_descent_with_negligible_progress_is_terminated():
    def descend_indefinitely(problem, x):
        while True:
            x = x - 1e-12
            problem.value(x)

    options = {
        "bounds": [(0, 1)],
        "local": descend_indefinitely,
        "callback": lambda intermediate_result: intermediate_result.nit > 0,
    }
    assert minimize(lambda x: x[0], [1], **options).nit == 1


def test_caller_errstate_applies_inside_objective():
    with np.errstate(invalid="raise"), pytest.raises(FloatingPointError):
        minimize(lambda x: np.sqrt(x[0]), [-1.0])


@pytest.mark.parametrize("options", [{}, {"max_evals": 3000}])
def test_nonterminating_local_optimizer_and_noop_escape_do_not_hang(options):
    def reevaluate_indefinitely(problem, x0):
        while True:
            problem.value(x0)

    components = {"local": reevaluate_indefinitely, "escape": lambda *_: None}
    assert minimize(rosen, [0, 0], **components, **options).fun == 1
