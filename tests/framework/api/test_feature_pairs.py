"""Any two features of `minimize` work together."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import combinations

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.optimize import LinearConstraint

from dyntunnel import Choice, Integer, Real, load_evaluations, minimize

MINIMIZER = np.array([1.0, 2.0, 3.0])
#: Both kinds of constraint keep the sum of the first two variables at or below this.
MAX_SUM = 2.0
NOISE_DEVIATION = 0.01
THREADS = ThreadPoolExecutor(2)
#: The keywords of each feature. Those without any change the objective or the bounds.
FEATURES = {
    "surrogate": {"surrogate": True, "max_evals": 60},
    "local": {"local": "surrogate", "max_evals": 90},
    "escape": {"escape": "surrogate", "max_evals": 150},
    "noise": {},
    "log": {},
    "integer": {},
    "choice": {},
    "nan": {},
    "catch": {"catch": ArithmeticError},
    "output_constraints": {"output_constraints": 1},
    "constraints": {"constraints": LinearConstraint([1, 1, 0], ub=MAX_SUM)},
    "keep_feasible": {"constraints": LinearConstraint([1, 1, 0], ub=MAX_SUM, keep_feasible=True)},
    "jac": {"jac": lambda x: 2 * (np.asarray(x, float) - MINIMIZER)},
    "x0": {"x0": [0.5, 0.5, 2]},
    "vectorized": {"vectorized": True},
    "workers": {"workers": THREADS},
    "ordered": {"workers": THREADS, "ordered": False},
    "eval_timeout": {"eval_timeout": 30},
    "checkpoint": {},
}


def compute_true_value(x):
    return np.sum((np.asarray(x, float).T - MINIMIZER) ** 2, axis=-1)


def build_objective(features):
    rng = np.random.default_rng(0)

    def evaluate(x):
        x = np.asarray(x, float)
        if "catch" in features and np.any(x[0] > 4.5):
            raise FloatingPointError
        value = compute_true_value(x)
        if "noise" in features:
            value = value + rng.normal(0, NOISE_DEVIATION, np.shape(value))
        if "nan" in features:
            value = np.where(x[1] > 4, np.nan, value)
        return (value, [x[0] + x[1] - MAX_SUM]) if "output_constraints" in features else value

    return evaluate


def build_bounds(features):
    last = Choice([2, 3, 5]) if "choice" in features else Integer(1, 5)
    is_discrete = features & {"choice", "integer"}
    return [Real(0.01, 5, log="log" in features), (0, 5), last if is_discrete else (0, 5)]


def interrupt_run(_intermediate_result):
    raise KeyboardInterrupt


def check_features(features, seed, checkpoint):
    fun = build_objective(features)
    options = {"bounds": build_bounds(features), "max_evals": 400, "surrogate": False, "rng": seed}
    for name in sorted(features):
        options |= FEATURES[name]
    if "checkpoint" in features:
        options["checkpoint"] = checkpoint
        with suppress(KeyboardInterrupt):
            minimize(fun, callback=interrupt_run, **options)
    result = minimize(fun, **options)
    assert result.success
    assert len(result.evaluations["fun"]) == result.nfev <= options["max_evals"]
    if "checkpoint" in features:
        assert len(load_evaluations(checkpoint)["fun"]) == result.nfev
    is_constrained = bool(features & {"output_constraints", "constraints", "keep_feasible"})
    assert not is_constrained or result.x[0] + result.x[1] <= MAX_SUM + 1e-8
    value = compute_true_value(result.x)
    assert abs(result.fun - value) <= 5 * NOISE_DEVIATION * ("noise" in features)
    assert value - 0.5 * is_constrained < (0.1 if "noise" in features else 0.01)


@pytest.mark.timeout(120)
@settings(max_examples=12)
@given(st.sampled_from([*combinations(FEATURES, 2)]), st.integers(0, 99))
def test_pair_of_features_finds_minimum(tmp_path_factory, pair, seed):
    check_features(set(pair), seed, tmp_path_factory.mktemp("pair") / "run.jsonl")
