"""Beam search for compound moves: sets of integer moves that improve a point only together.

An example is removing one item from a knapsack so that another fits. The effect of each single move
on the objective and the constraints is known from the neighbors. Assuming that effects are
additive, the search needs no evaluation. The model and the score are this project's heuristics.

Notation, for k single moves, m constraints and b states in the beam:
    variables  (k,)        the index of the variable that each move changes
    effects    (k, 1 + m)  each move's change of f, g and h, in units of the mean nonzero change
    outputs    (b, 1 + m)  each state's predicted change of f, and its predicted g and h
    move_sets  (b, depth)  the indices of each state's moves
"""

from dataclasses import dataclass

import numpy as np

from dyntunnel.problem.arrays import MAX_STORED_FLOATS, Array, Indices
from dyntunnel.problem.point import Point
from dyntunnel.problem.problem import Problem

#: The bits of a move's random hash. Sums over a move set stay within int64.
HASH_BITS = 48


@dataclass(frozen=True)
class BeamSearchOptions:
    #: The states kept at each depth. A new best point justifies the time of a wider beam.
    width: int = 24
    best_point_width: int = 400
    #: The consecutive depths without a better state that end the search.
    stagnation_limit: int = 4
    #: The range of the weight of the normalized violation in a state's score. Each search draws it
    #: log-uniformly, so that repeated searches keep different states.
    penalty_range: tuple[float, float] = (0.3, 3.0)
    #: A smaller normalized gain or violation is rounding error.
    tolerance: float = 1e-9


OPTIONS = BeamSearchOptions()


def find_compound_moves(
    problem: Problem, origin: Point, variables: Indices, neighbors: list[Point]
) -> list[Indices]:
    """Return the best move set of each size, if it is predicted to improve on `origin`.

    A set holds indices into `neighbors`, and changes each variable at most once.
    """
    rng = problem.rng
    effects = _measure_effects(origin, neighbors, rng)
    finite_indices = np.flatnonzero(np.isfinite(effects).all(axis=1))
    if len(finite_indices) < 2:
        return []
    variables, effects = variables[finite_indices], effects[finite_indices]
    output_scales = abs(effects).sum(axis=0) / np.maximum(np.count_nonzero(effects, axis=0), 1)
    output_scales[output_scales == 0] = 1
    effects = effects / output_scales
    inequality_count = len(origin.g)
    penalty = np.exp(rng.uniform(*np.log(OPTIONS.penalty_range)))
    is_new_best = not problem.minima or origin < problem.minima.best
    max_width = OPTIONS.best_point_width if is_new_best else OPTIONS.width
    width = int(np.clip(MAX_STORED_FLOATS / effects.size, 1, max_width))
    # A set's hash is the sum of its moves' hashes, which does not depend on their order.
    move_hashes = rng.integers(2**HASH_BITS, size=len(variables))

    # The beam starts with the empty set.
    move_sets = np.empty((1, 0), np.intp)
    set_hashes = np.zeros(1, int)
    outputs = np.append(0, origin.outputs[1:] / output_scales[1:])[None]
    is_excluded = np.zeros((1, len(variables)), bool)
    origin_rank = (float(_compute_violations(outputs, inequality_count)[0]), -OPTIONS.tolerance)
    best_rank = origin_rank
    proposals = []
    stagnant_count = 0
    while stagnant_count < OPTIONS.stagnation_limit and not is_excluded.all():
        # Extend each state by each permitted move, and remove duplicates.
        parents, moves = np.nonzero(~is_excluded)
        set_hashes, unique = np.unique(set_hashes[parents] + move_hashes[moves], return_index=True)
        parents, moves = parents[unique], moves[unique]
        outputs = outputs[parents] + effects[moves]
        values = outputs[:, 0]
        violations = _compute_violations(outputs, inequality_count)

        best_index = np.argmin(np.where(violations == violations.min(), values, np.inf))
        rank = (violations[best_index], values[best_index])
        if rank < origin_rank:
            move_set = np.append(move_sets[parents[best_index]], moves[best_index])
            proposals.append(finite_indices[move_set])
        stagnant_count = 0 if rank < best_rank else stagnant_count + 1
        best_rank = min(best_rank, rank)

        # Prune to the states of lowest score.
        scores = values + penalty * violations
        selected = np.argpartition(scores, min(width, len(scores)) - 1)[:width]
        parents, moves = parents[selected], moves[selected]
        outputs, set_hashes = outputs[selected], set_hashes[selected]
        move_sets = np.column_stack([move_sets[parents], moves])
        is_excluded = is_excluded[parents] | (variables == variables[moves, None])
    return proposals


def _measure_effects(origin: Point, neighbors: list[Point], rng: np.random.Generator) -> Array:
    """Return each neighbor's outputs minus those of `origin`.

    Where f is unavailable, as at an infeasible point under ``keep_feasible``, the move is assumed
    to decrease f by the absolute effect of a random other move.
    """
    effects = np.array([neighbor.outputs for neighbor in neighbors]) - origin.outputs
    is_unknown = effects[:, 0] == np.inf
    if is_unknown.any() and not is_unknown.all():
        imputed = rng.choice(effects[~is_unknown, 0], np.count_nonzero(is_unknown))
        effects[is_unknown, 0] = -abs(imputed)
    return effects


def _compute_violations(outputs: Array, inequality_count: int) -> Array:
    """Return the L1 norm of the constraint violations for each row of `outputs`."""
    g = outputs[:, 1 : 1 + inequality_count]
    h = outputs[:, 1 + inequality_count :]
    violations = np.maximum(g, 0).sum(axis=1) + abs(h).sum(axis=1)
    return np.where(violations > OPTIONS.tolerance, violations, 0)
