"""The next point to evaluate, as a function of the observations and a random seed alone."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
from scipy.spatial.distance import pdist

from dyntunnel.problem.arrays import Array

from . import policy
from .acquisition import rank_candidates
from .model import GLOBAL_PRIOR, LOCAL_PRIOR, RegionModel
from .observations import Observations
from .region import build_global_region, build_trust_region


@dataclass(frozen=True)
class ProposalOptions:
    #: The initial design is the one of this many Latin hypercubes whose points are furthest apart.
    hypercube_count: int = 20
    #: Random points to try if the design's or the model's points are all unavailable.
    random_count: int = 1000
    #: The probability that those points are sampled on a logarithmic scale along the axes with a
    #: bound at zero, spanning up to `max_decades`.
    log_scale_probability: float = 0.5
    max_decades: float = 4.0
    #: The global model has at most this many points: those furthest from any better point.
    max_global_count: int = 150
    #: It omits a point this close to a better one, where the width of the box is 1.
    min_global_distance: float = 0.01


OPTIONS = ProposalOptions()


def propose_point(
    observations: Observations,
    center_index: int | None,
    seed: int,
    budget: float = np.inf,
    is_allowed: Callable[[Array], bool] = lambda x: True,
) -> Array | None:
    """Return a new point in the user's coordinates, or None if none was found.

    `center_index` is the result of `policy.select_center`, and `budget` the total number of
    evaluations that are planned.
    """
    space = observations.space
    for candidates in _generate_candidates(observations, center_index, seed, budget):
        for x in space.from_unit(candidates):
            if not observations.contains(space.to_unit(x)) and is_allowed(x):
                return np.asarray(x)
    return None


def fit_global_model(observations: Observations) -> RegionModel:
    distances = observations.nearest_better_distances
    indices = np.argsort(-distances, kind="stable")[: OPTIONS.max_global_count]
    if not policy.is_noisy(observations):
        indices = indices[distances[indices] > OPTIONS.min_global_distance]
    return RegionModel(build_global_region(observations), indices, GLOBAL_PRIOR)


def fit_local_model(observations: Observations, center_index: int) -> RegionModel:
    region, indices = build_trust_region(observations, center_index, policy.is_noisy(observations))
    return RegionModel(region, indices, LOCAL_PRIOR)


def _generate_candidates(
    observations: Observations, center_index: int | None, seed: int, budget: float
) -> Iterator[Array]:
    """Yield rows of unit coordinates in order of preference. Later batches are fallbacks."""
    rng = np.random.default_rng([seed, observations.step_index])
    if center_index is not None:
        no_minima = observations.units[:0]
        yield rank_candidates(fit_local_model(observations, center_index), no_minima, rng)
    if not policy.needs_design(observations, budget):
        seed_indices = policy.list_seeds(observations)
        resolved = [index for index in seed_indices if policy.is_resolved(observations, index)]
        yield rank_candidates(fit_global_model(observations), observations.units[resolved], rng)
    elif observations.step_index < (size := policy.compute_design_size(observations, budget)):
        yield _build_design(observations, size, seed)[None, observations.step_index]
    yield _sample_box(observations, rng)


def _build_design(observations: Observations, size: int, seed: int) -> Array:
    """Return a maximin Latin hypercube, preceded by the center of the box."""
    rng, (lower, upper) = np.random.default_rng(seed), observations.box
    shape = (OPTIONS.hypercube_count, size - 1, len(lower))
    hypercubes = (rng.random(shape).argsort(axis=1) + rng.random(shape)) / (size - 1)
    designs = np.insert(hypercubes, 0, 0.5, axis=1)
    return lower + (upper - lower) * max(designs, key=lambda design: pdist(design).min())


def _sample_box(observations: Observations, rng: np.random.Generator) -> Array:
    space = observations.space
    units = rng.uniform(*observations.box, (OPTIONS.random_count, space.size))
    if rng.random() < OPTIONS.log_scale_probability:
        decades = rng.uniform(0, OPTIONS.max_decades, (len(units), 1))
        exponents = decades * rng.random(units.shape)
        units[:, space.from_zero] *= 10 ** -exponents[:, space.from_zero]
    return space.clip(units)
