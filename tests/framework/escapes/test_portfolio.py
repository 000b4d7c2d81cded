"""The default portfolio of escapes adapts to the structure that a run detects."""

import math
from itertools import combinations

import numpy as np
import pytest
from scipy.optimize import rosen

from dyntunnel import minimize
from dyntunnel.escapes.portfolio import select_default_escapes
from dyntunnel.local.nonsmoothness import SmoothnessState

from ...landscapes import has_at_least
from .problems import generate_points, generate_rotation, morse


def inspect_portfolio(fun, x0, **options):
    """Return the escapes' weights after the first descent, and whether it met a nonsmooth point."""

    def stop_with_state(problem, _minima):
        raise StopIteration(
            select_default_escapes(problem), problem.state_of(SmoothnessState).is_nonsmooth
        )

    with pytest.raises(StopIteration) as exc_info:
        minimize(fun, x0, escape=stop_with_state, rng=0, **options)
    return exc_info.value.args


@pytest.mark.parametrize(("shape", "dimension"), [((8, 3), 3), (24, 3), (24, 2), ((9, 2), 2)])
def test_point_set_is_detected_from_shape_or_translation_invariance(shape, dimension):
    weights, _ = inspect_portfolio(morse, generate_points(shape), args=(dimension,), jac=True)
    assert max(weights, key=weights.get) == "gaps"
    assert weights["yao"] > 0


def test_non_interchangeable_points_do_not_enable_vacancy_relocation():
    anchors = generate_points((8, 2), 1)

    def fun(x):
        return np.sum((x - anchors) ** 2), 2 * (x - anchors)

    weights, _ = inspect_portfolio(fun, 0 * anchors, jac=True)
    assert "gaps" not in weights


def test_rosenbrock_is_neither_point_set_nor_nonsmooth():
    weights, is_nonsmooth = inspect_portfolio(rosen, np.zeros(24))
    assert not is_nonsmooth
    assert not weights.keys() & {"gaps", "trades"}


def test_nonsmoothness_increases_weight_of_sampling_escapes():
    rotation = generate_rotation(20)
    weights, is_nonsmooth = inspect_portfolio(
        lambda x: abs(rotation @ x - 1).sum(), np.zeros(20), bounds=[(-5, 5)]
    )
    assert is_nonsmooth
    assert max(weights, key=weights.get) == "smoothed"
    assert weights["trades"] > weights["rays"]


def test_default_portfolio_follows_curved_nonsmooth_valley():
    def fun(x):
        return 10 * np.sqrt(abs(x[1] - np.sin(x[0]))) + 0.01 * (x[0] - 1) ** 2

    assert minimize(fun, [-2, 0], bounds=[(-3, 3)], rng=0).fun < 1e-4


def test_default_portfolio_packs_six_circles_in_a_square():
    def negative_radius(x):
        pairs = combinations(x.reshape(6, 2).tolist(), 2)
        squares = ((x1 - x2) * (x1 - x2) + (y1 - y2) * (y1 - y2) for (x1, y1), (x2, y2) in pairs)
        min_distance = math.sqrt(min(squares))
        return -min_distance / (2 + 2 * min_distance)

    def is_solved(seed):
        result = minimize(negative_radius, bounds=[(0, 1)] * 12, target=-0.18768, rng=seed)
        return result.fun <= -0.18768

    # About one run in ten ends at the second-best packing, and rounding errors decide which.
    assert has_at_least(2, map(is_solved, range(4)))
