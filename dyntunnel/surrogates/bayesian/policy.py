"""The selection of the next step: a trust-region step around a known point, or a global step.

Global and trust-region steps alternate as in Y. Diouane, V. Picheny, R. Le Riche and A. Scotto Di
Perrotolo, "TREGO: a trust-region framework for efficient global optimization", 2023. A *seed* is a
point that is better than its nearest neighbors, as in A. Törn and S. Viitanen, "Topographical
global optimization", 1992. The schedule is this project's own.

Nothing here fits a model, so a checkpoint can replay these decisions quickly.
"""

from dataclasses import dataclass

import numpy as np

from dyntunnel.problem.arrays import Indices

from .observations import Observations


@dataclass(frozen=True)
class PolicyOptions:
    #: The initial design has this many points per variable, plus `design_offset`.
    design_per_variable: float = 1.5
    design_offset: int = 2
    #: It takes at most this fraction of a known budget.
    max_design_fraction: float = 0.3
    #: The repeating schedule while the best basin is unresolved, and afterwards. B is a step around
    #: the best point, S one around the best unresolved seed of another basin, and G a global one.
    schedule: str = "BGBBGS"
    resolved_schedule: str = "GSSGSB"
    #: The final fraction of a known budget has only steps around the best point.
    final_fraction: float = 0.1
    #: A point's neighborhood has this many points per variable, plus 1.
    neighbors_per_variable: float = 1.5
    #: The range to which a neighborhood's radius is clipped, where the width of the box is 1. A
    #: seed has no better point within that radius. The upper end is below the distance between two
    #: categories, so that the best point of each category is a seed.
    seed_distance_range: tuple[float, float] = (0.15, 0.49)
    #: A basin is resolved, so that its value is known, if its seed's neighborhood has this radius.
    resolved_radius: float = 0.03
    #: A descent has converged if the radius is this, or the values differ only by `flat_fraction`.
    converged_radius: float = 1e-7
    flat_fraction: float = 1e-12
    #: Replicates show noise that matters if they differ by this fraction of the values' spread.
    min_noise_fraction: float = 1e-2


OPTIONS = PolicyOptions()


def compute_design_size(observations: Observations, budget: float) -> int:
    size = OPTIONS.design_per_variable * observations.space.size + OPTIONS.design_offset
    size = max(size, int(observations.category_counts.max()))
    return int(max(min(size, OPTIONS.max_design_fraction * budget), OPTIONS.design_offset))


def needs_design(observations: Observations, budget: float) -> bool:
    """Return whether there are too few points, or too few distinct results, to fit a model."""
    size = compute_design_size(observations, budget)
    outputs = observations.outputs
    if observations.step_index < size or len(observations) < size / 2 or not len(outputs):
        return True
    return bool(observations.is_finite.all() and (outputs == outputs[0]).all())


def is_noisy(observations: Observations) -> bool:
    """Return whether replicates differ by enough to affect which of the best points is lowest."""
    if not observations.noise_deviations.any():
        return False
    outputs = observations.outputs
    spreads = np.median(outputs - outputs.min(axis=0), axis=0)
    return bool((observations.noise_deviations > OPTIONS.min_noise_fraction * spreads).any())


def select_center(observations: Observations, budget: float) -> int | None:
    """Return the index of the point to take a trust-region step from, or None for a global step."""
    if needs_design(observations, budget):
        return None
    best, step_index = int(observations.order[0]), observations.step_index
    has_improved = best == len(observations) - 1 and not len(observations.pending)
    is_final = step_index >= (1 - OPTIONS.final_fraction) * budget
    schedule = OPTIONS.resolved_schedule if is_resolved(observations, best) else OPTIONS.schedule
    step_type = "B" if has_improved or is_final else schedule[step_index % len(schedule)]
    if step_type == "B" and not has_converged(observations, best):
        return best
    if step_type == "G":
        return None
    others = (seed for seed in list_seeds(observations) if seed != best)
    return next((int(seed) for seed in others if not is_resolved(observations, seed)), None)


def list_seeds(observations: Observations) -> Indices:
    """Return the points that are better than their neighborhoods, best first."""
    rank = _count_neighbors(observations)
    radii = np.partition(observations.distances, rank, axis=1)[:, rank]
    radii = np.clip(radii, *OPTIONS.seed_distance_range)
    is_seed = (observations.nearest_better_distances > radii) & observations.is_finite
    return observations.order[is_seed[observations.order]]


def is_resolved(observations: Observations, index: int) -> bool:
    return _is_concentrated(observations, index, OPTIONS.resolved_radius)


def has_converged(observations: Observations, index: int) -> bool:
    return _is_concentrated(observations, index, OPTIONS.converged_radius)


def _is_concentrated(observations: Observations, index: int, radius: float) -> bool:
    """Return whether a point's neighborhood is within `radius`, or has equal values."""
    distances = observations.distances[index]
    neighbors = np.argsort(distances, kind="stable")[: _count_neighbors(observations) + 1]
    if len(neighbors) <= observations.space.size:
        return False
    values = observations.values[neighbors]
    is_flat = np.ptp(values) <= OPTIONS.flat_fraction * abs(values[0])
    return bool(
        distances[neighbors[-1]] < radius or (is_flat and not observations.violations[index])
    )


def _count_neighbors(observations: Observations) -> int:
    count = int(OPTIONS.neighbors_per_variable * observations.space.size) + 1
    return min(count, len(observations) - 1)
