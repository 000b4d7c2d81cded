"""The violation of each constraint that still counts as feasible.

`UserFunctions` ranks an evaluation by the absolute `constraint_tol`, possibly in another process.
This module corrects that rank for what only the run knows: each constraint's scale and its noise.
The rules are this project's heuristics. Arrays have shape (m,), for the rows of g followed by h.
"""

from contextlib import suppress
from dataclasses import dataclass
from math import inf

import numpy as np

from dyntunnel.problem.arrays import Array, Mask
from dyntunnel.problem.functions.failures import CaughtError
from dyntunnel.problem.functions.user_functions import UserFunctions
from dyntunnel.problem.point import Evaluation
from dyntunnel.problem.space.space import Space
from dyntunnel.problem.tolerances import ARITHMETIC_ROUNDING


@dataclass(frozen=True)
class ConstraintToleranceOptions:
    #: The default tolerance is at most this fraction of a constraint's scale, which is its largest
    #: magnitude within `scale_distance` units of the start along the unbounded axes.
    relative_tolerance: float = 1e-7
    scale_distance: float = 1.0
    #: The random points at which the constraints are called if the evaluations so far leave open
    #: whether a small violation matters.
    probe_count: int = 6
    #: A tiny value with at most this many significant bits is the rounding error of terms that
    #: cancel, as in a constraint that holds identically.
    max_residue_bits: int = 8
    #: The standard errors by which a noisy constraint must be off to count as violated.
    noise_standard_errors: float = 4.0


OPTIONS = ConstraintToleranceOptions()


class ConstraintTolerances:
    _functions: UserFunctions

    def __init__(self, space: Space) -> None:
        self._space = space
        self._scales: Array | float = 0.0
        #: Whether any constraint may be too small in scale for the absolute tolerance.
        self._has_small_scales = self._has_probed = False
        #: The standard deviation of each constraint, or None if none is known to be noisy.
        self.noise: Array | None = None

    def set_functions(self, functions: UserFunctions) -> None:
        self._functions = functions
        self._has_small_scales = functions.is_constrained and functions.scales_constraint_tol

    @property
    def are_adaptive(self) -> bool:
        """Whether any rank may need a correction."""
        return self._has_small_scales or self.noise is not None

    @property
    def limits(self) -> Array | float:
        """The tolerance of each constraint, apart from its noise."""
        tolerance = self._functions.constraint_tol
        if not self._has_small_scales:
            return tolerance
        return np.minimum(OPTIONS.relative_tolerance * self._scales, tolerance)

    def correct_ranks(self, xs: Array, evaluations: list[Evaluation]) -> None:
        """Replace entries of `evaluations`, made at the leading points of `xs`, if necessary."""
        if self._has_small_scales and evaluations[0].maxcv < inf:
            self._record_magnitudes(xs[0, ...], evaluations[0])
        if not self.are_adaptive:
            return
        for index, evaluation in enumerate(evaluations):
            if evaluation.maxcv and (self.noise is not None or not evaluation.rank[0]):
                evaluations[index] = self.rank_value(xs[index, ...], evaluation)

    def rank_value(self, x: Array, evaluation: Evaluation) -> Evaluation:
        """Rank a single evaluation, in which a noisy equality can only hold approximately."""
        if self.noise is None:
            return self._rank_with_margins(x, evaluation, 0.0)
        margins = OPTIONS.noise_standard_errors * self.noise
        margins[: len(evaluation.g)] = 0
        return self._rank_with_margins(x, evaluation, margins)

    def rank_mean(self, x: Array, mean: Evaluation, count: float, is_strict: bool) -> Evaluation:
        """Rank a mean of `count` replicates. It is feasible unless it is significantly violated.

        If `is_strict`, a noisy inequality must instead hold by one standard error.
        """
        if self.noise is None:
            return self._rank_with_margins(x, mean, 0.0)
        factors = np.full(len(self.noise), OPTIONS.noise_standard_errors)
        if is_strict:
            factors[: len(mean.g)] = -1
        return self._rank_with_margins(x, mean, factors * self.noise / count**0.5)

    def satisfies_exact_rows(self, x: Array, evaluation: Evaluation) -> bool:
        """Return whether the constraints without noise hold."""
        margins = 0.0 if self.noise is None else np.where(self.noise > 0, inf, 0)
        return not self._rank_with_margins(x, evaluation, margins).rank[0]

    def _rank_with_margins(
        self, x: Array, evaluation: Evaluation, margins: Array | float
    ) -> Evaluation:
        if evaluation.maxcv == inf or evaluation.rank[1] == inf:
            return evaluation
        violations = np.concatenate([evaluation.g, abs(evaluation.h)]) - margins
        is_feasible = bool(np.all(violations <= self.limits))
        if not is_feasible and violations.max() <= self._functions.constraint_tol:
            self._probe_scales(x, evaluation)
            is_feasible = bool(np.all(violations <= self.limits))
        violation = 0.0 if is_feasible else evaluation.maxcv or float(violations.max())
        return evaluation._replace(rank=(violation, evaluation.rank[1]))

    def _record_magnitudes(self, x: Array, evaluation: Evaluation) -> None:
        magnitudes = np.nan_to_num(abs(np.concatenate([evaluation.g, evaluation.h])), posinf=0)
        if np.ndim(self._scales) and np.shape(self._scales) != magnitudes.shape:
            return
        if self._space.distance_out(self._space.to_unit(x)) <= OPTIONS.scale_distance:
            self._increase_scales(magnitudes)

    def _increase_scales(self, scales: Array) -> None:
        self._scales = np.maximum(self._scales, scales)
        self._has_small_scales = bool(np.any(self.limits < self._functions.constraint_tol))

    def _probe_scales(self, x: Array, evaluation: Evaluation) -> None:
        """Call the constraints around `x`, once in a run. The objective is not called."""
        if self._has_probed:
            return
        self._has_probed = True
        space, functions = self._space, self._functions
        offsets = np.random.default_rng(0).uniform(-0.5, 0.5, (OPTIONS.probe_count, space.size))
        offsets[:2] = [[-OPTIONS.scale_distance], [OPTIONS.scale_distance]]
        values = np.concatenate([evaluation.g, evaluation.h])
        samples = np.tile(values, (1 + OPTIONS.probe_count, 1))
        output_g = np.full(functions.output_constraint_count, np.nan)
        for row, unit in zip(samples[1:], space.clip(space.to_unit(x) + offsets), strict=True):
            with suppress(CaughtError), np.errstate(all="ignore"):
                probe_x = space.snap(space.from_unit(unit))
                row[:] = np.concatenate(functions.evaluate_constraints(probe_x, output_g))
        has_no_scale = np.all(samples == values, axis=0) | _is_residue(samples).all(axis=0)
        magnitudes = np.nan_to_num(abs(samples), posinf=0).max(axis=0)
        self._increase_scales(np.where(has_no_scale, inf, magnitudes))


def _is_residue(values: Array) -> Mask:
    mantissas = np.frexp(values)[0] * 2**OPTIONS.max_residue_bits
    return (abs(values) < ARITHMETIC_ROUNDING) & (mantissas == np.rint(mantissas))
