"""Recognize signs of noise in evaluations that have been made anyway.

A smooth function changes in proportion to the step, whereas noise changes it by the same amount
over a finite-difference step as over a long one. The test is this project's heuristic.
"""

from dataclasses import dataclass
from fractions import Fraction
from itertools import pairwise
from math import isclose, isfinite

import numpy as np

from dyntunnel.problem.arrays import Array
from dyntunnel.problem.evaluation.evaluator import Evaluator
from dyntunnel.problem.point import Point
from dyntunnel.problem.tolerances import ARITHMETIC_ROUNDING, SUMMATION_ROUNDING


@dataclass(frozen=True)
class RoughnessOptions:
    #: The latest evaluations that are examined.
    window: int = 100
    #: Steps are short below the first length and long above the second, in unit coordinates.
    max_short_step: float = 1e-6
    min_long_step: float = 1e-3
    #: An output is rough if its slope over short steps exceeds that over long ones by this factor.
    slope_ratio: float = 100.0
    #: A value is taken to be a count, or a fraction of counts, up to this denominator.
    max_denominator: int = 10_000


OPTIONS = RoughnessOptions()


def has_rough_output(evaluator: Evaluator) -> bool:
    """Compare consecutive cached evaluations that have the same integer assignment."""
    space = evaluator.space
    short_slopes: list[Array] = []
    long_slopes: list[Array] = []
    for first, second in pairwise(_list_recent_points(evaluator)):
        if not space.same_design(first.x, second.x) or not (distance := first.distance(second)):
            continue
        rounding = SUMMATION_ROUNDING * abs(first.outputs)
        changes = abs(second.outputs - first.outputs)
        if distance < OPTIONS.max_short_step:
            short_slopes.append((changes - rounding) / distance)
        elif distance > OPTIONS.min_long_step:
            long_slopes.append((changes + rounding) / distance)
    if not (short_slopes and long_slopes):
        return False
    thresholds = OPTIONS.slope_ratio * np.max(long_slopes, axis=0)
    return bool(np.any(np.median(short_slopes, axis=0) > thresholds))


def is_count_ratio(value: float) -> bool:
    """Return whether `value` may be a count or an error rate, which noise can repeat by chance."""
    if not isfinite(value):
        return True
    nearest = Fraction(value).limit_denominator(OPTIONS.max_denominator)
    return isclose(nearest, value, rel_tol=ARITHMETIC_ROUNDING)


def _list_recent_points(evaluator: Evaluator) -> list[Point]:
    space, log, points = evaluator.space, evaluator.run.log, []
    for key in log.list_keys()[-OPTIONS.window :]:
        x = np.frombuffer(key, count=space.x_lower.size).reshape(space.shape)
        if evaluation := log.get_cached(key):
            points.append(Point(x, space.to_unit(x), evaluation))
    return [point for point in points if np.isfinite(point.outputs).all()]
