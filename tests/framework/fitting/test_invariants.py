"""The evaluator's invariants hold in `least_squares` and `find_minima` on ill-posed problems."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dyntunnel import find_minima, least_squares

from ...landscapes import Spy
from ..problem.test_invariants import draw_problem


@pytest.mark.parametrize("entry_point", ["least_squares", "robust_least_squares", "find_minima"])
@settings(max_examples=25)
@given(draw_problem(), st.integers(0, 99), st.sampled_from([1, 1, 3]))
def test_evaluator_invariants(entry_point, problem, seed, workers):
    function, x0, bounds, constraint_type, constraint_function, max_evals = problem
    reference_point = bounds[:, 0] if x0 is None else x0
    max_evals *= 3
    options = {"max_evals": max_evals, "rng": seed}
    if constraint_type:
        options["constraints"] = {"type": constraint_type, "fun": constraint_function}
    with ThreadPoolExecutor(workers) if workers > 1 else nullcontext(1) as pool:
        if entry_point == "find_minima":
            spy = Spy(function)
            result = find_minima(spy, x0, bounds=bounds, workers=pool, **options)
            assert all(minimum.fun == function(minimum.x) for minimum in result.minima)
        else:
            spy = Spy(
                lambda x: np.array(
                    [function(x), constraint_function(x), x[0] - reference_point[0], 1]
                )
            )
            loss = "linear" if entry_point == "least_squares" else "cauchy"
            x0 = None if x0 is None else np.clip(x0, *bounds.T)
            result = least_squares(spy, x0, None, bounds.T, loss=loss, workers=pool, **options)
            np.testing.assert_equal(result.fun, spy.function(result.x))
    assert len(spy) == result.nfev <= max_evals
    evaluated_points = np.array(spy.points)
    assert np.isfinite(evaluated_points).all()
    assert np.all((bounds[:, 0] <= evaluated_points) & (evaluated_points <= bounds[:, 1]))
