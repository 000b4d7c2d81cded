"""Neighborhood search over integer and categorical variables, alternating with a local optimizer.

A *move* changes one integer variable by 1, or one categorical variable to another choice. The
search applies moves with the real variables fixed, then optimizes the real variables with the
integer assignment fixed, and repeats. The procedure is this project's heuristic. Its pattern move
follows Hooke and Jeeves (1961), "'Direct search' solution of numerical and statistical problems".

Notation, for k moves from one point:
    variables  (k,)  the index into the flat x of the variable that each move changes
    changes    (k,)  the amount that each move adds to it
    neighbors        the k evaluated points that the moves lead to
"""

from contextlib import suppress
from dataclasses import dataclass
from math import inf

import numpy as np

from dyntunnel.local.early_stopping import create_early_stopping
from dyntunnel.local.interface import LocalOptimizer, check_returned_point
from dyntunnel.problem.arrays import Array, Indices
from dyntunnel.problem.point import Point
from dyntunnel.problem.problem import Problem
from dyntunnel.problem.space.mixed_integer import MixedIntegerSpace
from dyntunnel.problem.stopping import PhaseEnded

from .beam_search import find_compound_moves


@dataclass(frozen=True)
class NeighborhoodSearchOptions:
    #: The neighbors of a new best point whose real variables are optimized. Each costs a descent.
    max_reoptimized_neighbors: int = 12


OPTIONS = NeighborhoodSearchOptions()


class NeighborhoodSearch:
    """One mixed-integer descent. `local` optimizes the real variables after integer moves."""

    def __init__(self, problem: Problem, space: MixedIntegerSpace, local: LocalOptimizer) -> None:
        self._problem = problem
        self._space = space
        self._local = local
        self._descent_options = problem.descent_options
        self._early_stopping = create_early_stopping(problem)
        #: The bytes of each x at which the real variables have converged.
        self._converged_keys: set[bytes] = set()

    def run(self, start: Point, initial_local: LocalOptimizer) -> Array:
        """Descend from `start`, whose real variables `initial_local` optimizes, and return x."""
        problem, minima = self._problem, self._problem.minima
        competes_with_best = self._descent_options.competes_with_best
        incumbent = minima.best if minima and competes_with_best else None
        point = self._optimize_reals(start, incumbent, initial_local)
        # A descent with an anchor keeps its integer assignment.
        while not self._descent_options.anchor:
            candidate = self._optimize_integers(point)
            if candidate < point:
                point = self._optimize_reals(candidate, incumbent, self._local)
                continue
            is_new_best = not incumbent or (
                point < incumbent and not minima.level(point, incumbent)
            )
            if not (competes_with_best and is_new_best):
                break
            candidate = self._reoptimize_neighbors(point)
            if not candidate < point:
                break
            point = candidate
        problem.stall(point.x.tobytes() not in self._converged_keys)
        return point.x

    def _optimize_reals(
        self, start: Point, incumbent: Point | None, local: LocalOptimizer
    ) -> Point:
        """Descend in the real variables, stopping early if `incumbent` is out of reach."""
        if not self._space.has_reals:
            self._converged_keys.add(start.x.tobytes())
            return start
        subproblem = self._problem.of_reals(start, incumbent)
        with suppress(PhaseEnded):
            subproblem.evaluate(check_returned_point(local(subproblem, start.x.copy())))
            if not subproblem.stalled:
                self._converged_keys.add((subproblem.lowest or start).x.tobytes())
        return self._space.adopt(subproblem.lowest or start)

    def _optimize_integers(self, point: Point) -> Point:
        """Apply moves until no neighbor is better, with the real variables fixed."""
        while True:
            previous = point
            if self._descent_options.competes_with_best:
                self._early_stopping.check_step(point)
            for group in self._space.sample_groups(self._problem.rng):
                candidates = self._evaluate_neighbors(point, group)
                if candidates and not self._descent_options.stays_in_basin:
                    candidates.append(self._combine_moves(point, group, candidates))
                point = min([point, *candidates])
            if not point < previous:
                return point

    def _evaluate_neighbors(self, point: Point, group: Indices) -> list[Point]:
        return self._problem.evaluate_many(self._space.list_neighbors(point.x, group))

    def _combine_moves(self, origin: Point, group: Indices, neighbors: list[Point]) -> Point:
        """Return the result of several moves: by beam search under constraints, else greedily."""
        problem = self._problem
        variables, changes = self._space.list_steps(origin.x, group)
        point = origin
        if problem.constrained and origin.fun < inf:
            move_sets = find_compound_moves(problem, origin, variables, neighbors)
            xs = [_apply_moves(origin, variables[moves], changes[moves]) for moves in move_sets]
            point = min([origin, *problem.evaluate_many(xs)])
        if not point < min(neighbors):
            point = self._accumulate_moves(origin, variables, changes, neighbors)
        return self._extrapolate_move(origin, point)

    def _accumulate_moves(
        self, origin: Point, variables: Indices, changes: Array, neighbors: list[Point]
    ) -> Point:
        """Try the moves that improve `origin`, best first, and keep each that still improves."""
        point = origin
        for move in sorted(range(len(neighbors)), key=lambda index: neighbors[index].rank):
            if not neighbors[move] < origin:
                break
            variable = variables[move]
            if point.x.flat[variable] != origin.x.flat[variable]:
                continue
            variable_moves = np.flatnonzero(variables == variable)
            step_count = 1.0
            if not self._space.is_categorical[variable] and len(variable_moves) == 2:
                opposite_move = variable_moves[variable_moves != move][0]
                step_count = _estimate_step_count(
                    neighbors[move].fun, origin.fun, neighbors[opposite_move].fun
                )
            for multiple in [step_count, 1.0] if step_count > 1 else [1.0]:
                x = _apply_moves(point, variable, multiple * changes[move])
                trial = self._problem.evaluate(x)
                if trial < point:
                    point = trial if step_count > 1 else self._extrapolate_move(point, trial)
                    break
        return point

    def _extrapolate_move(self, origin: Point, point: Point, reoptimize: bool = False) -> Point:
        """Double the displacement from `origin` to `point` while that improves: a pattern move.

        Categorical variables stay fixed. `reoptimize` optimizes the real variables of each trial.
        """
        while point < origin:
            displacement = (point.x - origin.x).ravel()
            displacement[self._space.is_categorical] = 0
            trial = self._problem.evaluate(point.x.ravel() + displacement)
            if reoptimize and displacement[self._space.integer_indices].any():
                trial = self._optimize_reals(trial, point, self._local)
            if not trial < point:
                break
            point = trial
        return point

    def _reoptimize_neighbors(self, point: Point) -> Point:
        """Search for a move that improves `point` only after the real variables are optimized."""
        if not self._space.has_reals:
            return point
        group = self._space.sample_groups(self._problem.rng)[0]
        neighbors = sorted(
            self._evaluate_neighbors(point, group), key=lambda neighbor: neighbor.fun
        )
        for neighbor in neighbors[: OPTIONS.max_reoptimized_neighbors]:
            candidate = self._optimize_reals(neighbor, point, self._local)
            if candidate < point and not self._problem.minima.level(candidate, point):
                return self._extrapolate_move(point, candidate, reoptimize=True)
        return point


def _apply_moves(point: Point, variables: Indices, changes: Array) -> Array:
    x = point.x.flatten()
    x[variables] += changes
    return x


def _estimate_step_count(forward: float, center: float, backward: float) -> float:
    """Return the rounded minimizer, at least 1, of the parabola through values at 1, 0 and -1."""
    curvature = forward - 2 * center + backward
    if not 0 < curvature < inf:
        return 1.0
    return max(float(np.rint((backward - forward) / (2 * curvature))), 1.0)
