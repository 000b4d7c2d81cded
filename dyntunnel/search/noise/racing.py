"""Compare a candidate with the best point under noisy constraints, or among integer neighbors.

Both comparisons are this project's heuristics.
"""

from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from math import sqrt

import numpy as np

from dyntunnel.problem.newton_projection import compute_row_scales
from dyntunnel.problem.point import Point
from dyntunnel.problem.problem import Problem
from dyntunnel.problem.space.mixed_integer import MixedIntegerSpace
from dyntunnel.problem.stopping import PhaseEnded

from .replication import SampleMean, select_by_successive_halving
from .replicator import Replicator


@dataclass(frozen=True)
class RacingOptions:
    #: The standard errors by which a neighboring integer assignment must be lower to be adopted.
    neighbor_z_score: float = 1.5
    #: The fewest replicates of each point in that comparison.
    min_replicates: int = 6


OPTIONS = RacingOptions()


def compute_penalized_mean(
    problem: Problem, replicator: Replicator, replicates: list[Point]
) -> SampleMean:
    """Return the mean that a candidate would have if it were moved inside noisy constraints.

    A descent ends where a constraint has held by chance, so its value is too low.
    """
    mean = replicator.compute_mean(problem.evaluator, replicates, is_strict=True)
    point, tolerances = mean.point, problem.evaluator.run.log.tolerances
    assert tolerances.noise is not None
    if not (problem.space.has_reals and tolerances.satisfies_exact_rows(point.x, point.evaluation)):
        return mean
    reals = problem.of_reals(point)
    with suppress(PhaseEnded):
        gradient, jacobian = reals.derivatives(reals.space.adopt(point))
        violations = np.append(point.g, abs(point.h)) + tolerances.noise / sqrt(mean.sample_count)
        distance = np.maximum(violations, 0) @ compute_row_scales(jacobian)
        value = point.fun + float(np.linalg.norm(gradient) * distance)
        evaluation = point.evaluation._replace(value=value, rank=(0.0, value))
        return mean._replace(point=Point(point.x, point.unit, evaluation))
    return mean


def select_integer_assignment(
    problem: Problem, replicator: Replicator, best: Point, sample_count: int
) -> Point:
    """Return `best` or one of its neighbors, whichever replication favors."""
    space, rng, evaluator = problem.space, problem.rng, problem.evaluator
    assert isinstance(space, MixedIntegerSpace)
    # Half of the steps are longer than 1: in a wide range, adjacent values differ by less than the
    # noise.
    max_step = space.lengths[space.integer_indices].max() / 4
    step = max(round(max_step ** rng.uniform(-1, 1)), 1)
    xs = space.list_neighbors(best.x, space.sample_groups(rng)[0], step)
    neighbors = problem.evaluate_many(xs)
    # Only a neighbor gets the strict feasibility test, because `best` is already accepted.
    average = partial(replicator.compute_mean, evaluator, is_strict=True)
    candidate = select_by_successive_halving(
        evaluator, neighbors or [best], sample_count / 2, average
    )
    count = max(sample_count // 4, OPTIONS.min_replicates)
    candidate_mean = average(replicator.replicate_point(evaluator, candidate, count))
    best_mean = average(replicator.replicate_point(evaluator, best, count), is_strict=False)
    return candidate if candidate_mean.is_better(best_mean, OPTIONS.neighbor_z_score) else best
