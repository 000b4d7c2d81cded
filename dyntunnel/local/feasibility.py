"""Feasibility restoration of an evaluated point, by Newton projection."""

from dataclasses import dataclass

import numpy as np

from dyntunnel.problem.newton_projection import compute_projection_step
from dyntunnel.problem.point import Point
from dyntunnel.problem.problem import Problem


@dataclass(frozen=True)
class RestorationOptions:
    #: Few steps suffice, because Newton's method converges quadratically from a small violation.
    max_newton_steps: int = 6
    #: A satisfied inequality is active if its slack is within this multiple of the largest
    #: violation, because the step could otherwise violate it.
    active_slack_factor: float = 10.0
    #: A step aims this many standard deviations inside a noisy inequality.
    noise_margin: float = 2.0


OPTIONS = RestorationOptions()


def restore_feasibility(problem: Problem, point: Point) -> Point:
    """Project a slightly infeasible `point` onto the constraints. The result is never worse."""
    noise = problem.evaluator.run.log.tolerances.noise
    for _ in range(OPTIONS.max_newton_steps):
        if point.feasible or not np.isfinite(point.rank[0]):
            break
        step = compute_projection_step(
            problem.space,
            point.unit,
            problem.derivatives(point)[1],
            point.g if noise is None else point.g + OPTIONS.noise_margin * noise[: len(point.g)],
            point.h,
            slack_factor=OPTIONS.active_slack_factor,
        )
        trial = problem.probe(point.unit + step)
        if not trial < point:
            break
        point = trial
    return point
