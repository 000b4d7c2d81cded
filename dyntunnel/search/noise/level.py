"""The noise level relative to the differences that the search judges.

The level is the standard deviation of replicates at the best point, divided by the *variation*: the
change of the same output over a tenth of the box from there, or to a neighboring integer point. It
determines the fraction of the run that averages noise. The rule is this project's heuristic.

Arrays have an entry for each of `Point.outputs`.
"""

from dataclasses import dataclass
from math import inf, sqrt

import numpy as np

from dyntunnel.problem.arrays import Array
from dyntunnel.problem.finite_differences import measure_variations
from dyntunnel.problem.point import Point
from dyntunnel.problem.problem import Problem
from dyntunnel.problem.space.mixed_integer import MixedIntegerSpace
from dyntunnel.problem.tolerances import TINY

from .replication import SampleMean, compute_deviations, replicate_point


@dataclass(frozen=True)
class NoiseLevelOptions:
    #: From this level, the whole run averages. Below it, the fraction that does is the level's
    #: ratio to this one, raised to `fraction_exponent`.
    full_averaging_level: float = 1e-4
    fraction_exponent: float = 0.65
    #: Up to this level nothing is averaged: single values locate x to about 3e-5 of its range.
    negligible_level: float = 1e-7
    #: The replicates of one measurement.
    replicate_count: int = 4
    #: The level is measured again after the best value has fallen by this many standard deviations.
    remeasure_decrease: float = 100.0
    #: Measurements may use this fraction of the run's evaluations, apart from the first few.
    max_cost_fraction: float = 0.02
    free_measurements: int = 2


OPTIONS = NoiseLevelOptions()


class NoiseLevel:
    def __init__(self, original: Point, replicate: SampleMean, deviations: Array) -> None:
        #: The latest replicate of the best point, from which averaging can start.
        self.sample = replicate
        #: The standard deviation of each output, or 0 for an exact one.
        self.deviations = deviations
        #: The variation of each output, or None until it is measured.
        self.variations: Array | None = None
        self._reference, self.measurement_count = original, 0

    @property
    def ratio(self) -> float:
        """The level of the noisiest output."""
        if self.variations is None:
            return inf
        return float(np.max(self.deviations / (self.variations + TINY)))

    @property
    def averaging_fraction(self) -> float:
        if (ratio := self.ratio) <= OPTIONS.negligible_level:
            return 0.0
        return min(ratio / OPTIONS.full_averaging_level, 1) ** OPTIONS.fraction_exponent

    def is_outdated(self, best: Point, nfev: int, is_urgent: bool) -> bool:
        """Return whether to measure at `best`. Noise and variation both depend on the position."""
        if not self.measurement_count and (self.variations is None or self.averaging_fraction < 1):
            return True
        reference = self._reference
        decrease = reference.fun - best.fun if reference.feasible or not best.feasible else inf
        extra_count = self.measurement_count - OPTIONS.free_measurements
        is_affordable = extra_count * OPTIONS.replicate_count < OPTIONS.max_cost_fraction * nfev
        has_decreased = decrease > OPTIONS.remeasure_decrease * self.deviations[0]
        return has_decreased and (is_affordable or is_urgent)

    def measure(self, problem: Problem, best: Point) -> None:
        """Update the deviations and the variations at `best`."""
        self._reference = best
        self.measurement_count += 1
        self.variations = _measure_variations(problem, best)
        replicates = replicate_point(problem.evaluator, best, OPTIONS.replicate_count)
        if finite := [point for point in replicates if np.isfinite(point.outputs).all()]:
            # The lowest value is included, so that an outlier that has misled the search counts.
            deviations = compute_deviations(problem.evaluator, [best, *finite])
            # Discrete noise may repeat a value by chance, which is no evidence that it has gone.
            self.deviations = np.where(deviations > 0, deviations, self.deviations)
            self.sample = SampleMean(finite[-1], float(deviations[0]) ** 2, 1)

    def compute_radius_factor(self) -> float:
        """Return the factor on the response surface's radius that suits a low level."""
        return min(sqrt(self.ratio / OPTIONS.full_averaging_level), 1)


def _measure_variations(problem: Problem, point: Point) -> Array:
    space = problem.space
    if isinstance(space, MixedIntegerSpace) and not space.has_reals:
        xs = space.list_neighbors(point.x, space.sample_groups(problem.rng)[0])
        changes = [neighbor.outputs - point.outputs for neighbor in problem.evaluate_many(xs)]
        return np.median(np.nan_to_num(np.abs(changes), posinf=0), axis=0)
    reals = problem.of_reals(point)
    evaluate = reals.evaluator.evaluate_outputs
    return measure_variations(evaluate, reals.space, reals.space.adopt(point), problem.rng)
