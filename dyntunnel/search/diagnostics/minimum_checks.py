"""Inexpensive checks of the point at which a descent has ended."""

from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from dyntunnel.problem.minima_archive import MinimaArchive
from dyntunnel.problem.point import Point
from dyntunnel.problem.problem import Problem
from dyntunnel.problem.stopping import PhaseEnded

from .gradient_check import check_gradient_after_stall


@dataclass(frozen=True)
class MinimumCheckOptions:
    #: The user's gradient is compared with finite differences at most this many times in a run.
    max_gradient_checks: int = 2
    #: A minimum is probed at this fraction of the distance to the best one.
    probe_fraction: float = 1e-3
    #: Under noise, it is probed at least this many finite-difference steps away.
    noisy_probe_steps: int = 10


OPTIONS = MinimumCheckOptions()


class MinimumChecker:
    def __init__(self, minima: MinimaArchive) -> None:
        self._minima = minima
        self._gradient_check_count = 0

    def check_gradient(self, problem: Problem, stalled: Point) -> None:
        """Raise ValueError if a wrong gradient is the reason for the stall."""
        if problem.has_gradient and self._gradient_check_count < OPTIONS.max_gradient_checks:
            self._gradient_check_count += 1
            with suppress(PhaseEnded):
                check_gradient_after_stall(problem, stalled)

    def check_separation(self, problem: Problem, point: Point) -> None:
        """Mark `point` as unconverged unless f increases from it toward the best minimum.

        This guarantees that a convex problem reports a single minimum.
        """
        minima = self._minima
        if point is minima.best or not minima.has_converged(point):
            return
        if not problem.space.same_design(minima.best.x, point.x):
            return
        with suppress(PhaseEnded):
            direct_step = OPTIONS.probe_fraction * (minima.best.unit - point.unit)
            if minima.noise_tolerance:
                min_length = OPTIONS.noisy_probe_steps * problem.difference_step
                direct_step *= np.clip(
                    min_length / abs(direct_step).max(), 1, 1 / OPTIONS.probe_fraction
                )
            # On a plateau, the variable that has no effect usually has the largest difference.
            axial_step = np.where(abs(direct_step) == abs(direct_step).max(), direct_step, 0)
            for step in direct_step, axial_step:
                if minima.is_no_higher(problem.probe(point.unit + step), point):
                    minima.mark_unconverged(point)
                    break
