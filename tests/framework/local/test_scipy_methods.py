"""`ScipyLocal`: its options, and the process-wide state that it must not change."""

import warnings

import numpy as np
import pytest

from dyntunnel import ScipyLocal, Search, minimize

from ...landscapes import CAMEL_BOUNDS, Spy, camel


@pytest.mark.parametrize("method", ["L-BFGS-B", "Nelder-Mead", "SLSQP"])
def test_open_search_preserves_user_warning_filters(method):
    initial_filters = list(warnings.filters)
    with Search(bounds=CAMEL_BOUNDS, local=method, rng=0) as search:
        for _ in range(20):
            x = search.ask()
            search.tell(x, camel(x))
        assert warnings.filters == initial_filters
        warnings.filterwarnings("ignore", "set by the user")
        expected_filters = list(warnings.filters)
    assert warnings.filters == expected_filters


def test_initial_simplex_is_in_coordinates_of_x():
    simplex = np.array([[100, 0.5, 3], [130, 0.5, 3], [110, 0.75, 3]])
    spy = Spy(lambda x: (x[0] - 300) ** 2 / 1e4 + x[1] ** 2)
    local = ScipyLocal("Nelder-Mead", initial_simplex=simplex)
    bounds = [(0, 1000), (-1, 1), (3, 3)]
    result = minimize(spy, simplex[0], bounds=bounds, local=local, max_evals=300, rng=0)
    assert set(map(tuple, simplex)) <= set(map(tuple, spy.points[:6]))
    assert result.x == pytest.approx([300, 0, 3], abs=1e-3)


def test_initial_simplex_of_wrong_shape_is_rejected():
    local = ScipyLocal("Nelder-Mead", initial_simplex=[[0], [1]])
    with pytest.raises(ValueError, match=r"initial_simplex has shape \(2, 1\).*require \(3, 2\)"):
        minimize(camel, bounds=CAMEL_BOUNDS, local=local)
