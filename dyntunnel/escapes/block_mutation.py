"""Block mutation: swap, copy or resample blocks of variables (escape "jump").

These are the mutation operators of evolutionary algorithms, in a combination that is this project's
own. A block is a single variable, one point of a point set, or an entry of `Objective.blocks`.
"""

from dataclasses import dataclass

import numpy as np

from dyntunnel.problem.arrays import Array, Indices
from dyntunnel.problem.minima import Minima
from dyntunnel.problem.problem import Problem
from dyntunnel.registry import register_escape

from .point_sets.detection import detect_point_dimension


@dataclass(frozen=True)
class BlockMutationOptions:
    #: The probability of evaluating a batch of swaps of two blocks.
    swap_probability: float = 0.3
    #: The probability of copying one block to another. Otherwise one block is resampled.
    copy_probability: float = 0.3
    #: The number of random pairs drawn for each block.
    pairs_per_block: int = 2
    #: The maximum number of pairs, which bounds the size of a batch of swaps.
    max_pairs: int = 64
    #: The mean rank of the minimum that is mutated.
    origin_mean_rank: float = 0.3


OPTIONS = BlockMutationOptions()


@register_escape("jump")
def mutate_block(problem: Problem, minima: Minima) -> Array | None:
    """Swap, copy or resample blocks of a good minimum.

    A copied or resampled block starts a descent whatever its value. That suits constrained problems
    and fits, where a move improves only after the other variables have adjusted.
    """
    rng = problem.rng
    blocks = _get_blocks(problem)
    origin = minima.pick(rng, OPTIONS.origin_mean_rank).unit
    pair_count = min(OPTIONS.pairs_per_block * len(blocks), OPTIONS.max_pairs)
    index_pairs = rng.integers(len(blocks), size=(pair_count, 2))
    block_pairs = [
        (blocks[i], blocks[j])
        for i, j in index_pairs
        if i != j and len(blocks[i]) == len(blocks[j])
    ]
    # Without two blocks of equal size, resampling is the only applicable operator.
    operator_draw = rng.random() if block_pairs else 1.0
    if operator_draw < OPTIONS.swap_probability:
        _evaluate_swaps(problem, origin, block_pairs)
        return None
    mutant = origin.copy()
    if operator_draw < OPTIONS.swap_probability + OPTIONS.copy_probability:
        destination, source = block_pairs[0]
        mutant[destination] = origin[source]
    else:
        block = blocks[index_pairs[0, 0]]
        mutant[block] = problem.sample(1)[0, block]
    return problem.probe(mutant).x


def _evaluate_swaps(
    problem: Problem, origin: Array, block_pairs: list[tuple[Indices, Indices]]
) -> None:
    """Evaluate each swap. The driver descends only from one that improves on the best minimum."""
    mutants = np.tile(origin, (len(block_pairs), 1))
    for mutant, (first, second) in zip(mutants, block_pairs, strict=True):
        mutant[first], mutant[second] = origin[second], origin[first]
    problem.probe_many(mutants)


def _get_blocks(problem: Problem) -> list[Indices]:
    """Return the objective's blocks, else the points of a point set, else single variables."""
    if problem.objective and problem.objective.blocks is not None:
        return problem.blocks
    dimension = detect_point_dimension(problem)
    if not dimension:
        return problem.blocks
    point_indices = problem.space.free_indices // dimension
    return np.split(np.arange(len(point_indices)), np.flatnonzero(np.diff(point_indices)) + 1)
