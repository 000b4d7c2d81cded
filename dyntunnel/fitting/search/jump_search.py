"""The search for discontinuities at a best fit that has stagnated.

A descent finds only the step parameters whose derivatives are 0, and a degenerate fit can look
discontinuous. This search determines them again, including those that also act smoothly.
"""

from contextlib import suppress

import numpy as np

from dyntunnel.fitting.solvers.step_search import detect_jumps
from dyntunnel.fitting.solvers.variable_projection import VariableProjection
from dyntunnel.problem.point import Point
from dyntunnel.problem.problem import Problem
from dyntunnel.problem.stopping import PhaseEnded
from dyntunnel.search.history import is_significant_improvement

from .scan_grids import compute_scan_steps


class JumpSearch:
    def __init__(self) -> None:
        self._last_searched: Point | None = None

    def update_step_parameters(self, problem: Problem, best: Point) -> bool:
        """Search once for each best fit. Return whether a new step parameter was found."""
        if not best.feasible or not is_significant_improvement(best, self._last_searched):
            return False
        self._last_searched, structure = best, problem.state_of(VariableProjection)
        indices, known = structure.get_nonlinear_indices(problem), structure.step_parameters
        problem.evaluator.begin_phase()
        with suppress(PhaseEnded):
            if indices.size:
                shifts = compute_scan_steps(problem, best, indices)
                found = detect_jumps(problem, best, np.tile(indices, 2), np.append(shifts, -shifts))
                structure.step_parameters = found
                return bool(np.setdiff1d(found, known).size)
        return False
