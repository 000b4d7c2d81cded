"""Vacancy relocation for sets of interchangeable points (escape "gaps").

Points with few neighbors move to vacant sites with many, as in the surface moves of atomic cluster
optimization. One point moves at a time. The construction of the sites is this project's own and
uses distances only, so it assumes no particular potential.

Notation: `points` has shape (point_count, dimension), in the user's coordinates. `spacing` is the
median distance from a point to its nearest neighbor. The coordination number of a position is the
number of points within `neighbor_radius` spacings of it.
"""

from dataclasses import dataclass

import numpy as np
from scipy.spatial import KDTree

from dyntunnel.escapes.basin_hopping import BasinHopping
from dyntunnel.escapes.interface import Proposal, ProposingEscape
from dyntunnel.escapes.metropolis import MetropolisChain
from dyntunnel.problem.arrays import Array
from dyntunnel.problem.minima import Minima
from dyntunnel.problem.problem import Problem
from dyntunnel.registry import register_escape

from .detection import detect_point_dimension


@dataclass(frozen=True)
class VacancyRelocationOptions:
    #: Points within this many spacings are neighbors.
    neighbor_radius: float = 1.35
    #: A site is vacant if it is more than this many spacings from every point.
    min_clearance: float = 0.85
    #: The number of random sites generated for each relocation.
    site_count: int = 150
    #: The number of iterations that move each site to one spacing from its nearest points.
    relaxation_steps: int = 4
    #: The cap on spacing / distance in those iterations, for a site that coincides with a point.
    max_distance_ratio: float = 150.0
    #: The scale of the Gumbel noise on the coordination numbers of the sites, which varies their
    #: order between calls.
    site_noise: float = 0.5
    #: The number of sites at which the objective is evaluated for each relocation.
    evaluated_site_count: int = 3
    #: The minimum distance between those sites, and from the point's old position, in spacings.
    min_site_separation: float = 0.5
    #: The maximum number of relocations before a descent.
    max_relocations: int = 12
    #: After this many consecutive moves without improvement, the whole set is perturbed.
    stagnation_limit: int = 3
    #: The probability that this perturbation is a uniform displacement and not a twist.
    displacement_probability: float = 0.5
    #: The half-width of the displacement, in spacings. A twist opens a gap of half this size.
    perturbation_size: float = 0.55


OPTIONS = VacancyRelocationOptions()


@register_escape("gaps")
class VacancyRelocation(ProposingEscape):
    """Move points of low coordination to vacancies, and perturb the whole set on stagnation."""

    def propose_start(self, problem: Problem, minima: Minima) -> Proposal:
        dimension = detect_point_dimension(problem)
        if not dimension:
            return BasinHopping().propose_start(problem, minima)
        chain = problem.state_of(MetropolisChain, VacancyRelocation)
        is_stagnant = chain.failure_count >= OPTIONS.stagnation_limit
        if is_stagnant:
            move = chain.begin_forced_move(problem)
        else:
            move = chain.begin_move(problem, temperature=0)
        points = move.origin.x.reshape(-1, dimension)
        # Each point is its own nearest neighbor, so the second nearest is queried.
        neighbor_distances, _ = KDTree(points).query(points, [2])
        spacing = np.median(neighbor_distances)
        if not 0 < spacing < np.inf:
            return BasinHopping().propose_start(problem, minima)
        if is_stagnant:
            return move.propose(_perturb_points(points, spacing, problem.rng))
        return move.propose(_relocate_points(problem, points, spacing))


def _relocate_points(problem: Problem, points: Array, spacing: float) -> Array:
    """Relocate one point unconditionally, then others while their coordination can increase."""
    rng = problem.rng
    for relocation_index in range(OPTIONS.max_relocations):
        is_first = relocation_index == 0
        coordination = _count_neighbors(KDTree(points), points, spacing) - 1
        # Gumbel noise samples the first point from a softmax. Uniform noise only breaks ties.
        noise = rng.gumbel(size=len(points)) if is_first else rng.random(len(points))
        point_index = np.argmin(coordination - noise)
        sites, max_coordination = _select_vacancies(points, point_index, spacing, rng)
        if not sites or (not is_first and max_coordination <= coordination[point_index]):
            break
        candidates = np.repeat(points[None], len(sites), axis=0)
        candidates[:, point_index] = sites
        points = min(problem.evaluate_many(candidates)).x.reshape(points.shape)
    return points


def _select_vacancies(
    points: Array, point_index: np.intp, spacing: float, rng: np.random.Generator
) -> tuple[list[Array], int]:
    """Return distinct new sites for one point, and the highest coordination of any vacancy."""
    fixed_points = np.delete(points, point_index, axis=0)
    tree = KDTree(fixed_points)
    sites = _generate_vacancies(tree, fixed_points, spacing, rng)
    coordination = _count_neighbors(tree, sites, spacing)
    order = np.argsort(-OPTIONS.site_noise * rng.gumbel(size=len(sites)) - coordination)
    selected: list[Array] = []
    excluded_position = points[point_index]
    while len(selected) < OPTIONS.evaluated_site_count:
        distances = np.linalg.norm(sites[order] - excluded_position, axis=1)
        order = order[distances > OPTIONS.min_site_separation * spacing]
        if not len(order):
            break
        excluded_position = sites[order[0]]
        selected.append(excluded_position)
    return selected, int(coordination.max(initial=0))


def _generate_vacancies(
    tree: KDTree, points: Array, spacing: float, rng: np.random.Generator
) -> Array:
    """Return vacant sites about one spacing from their nearest `points`, which `tree` indexes."""
    dimension = points.shape[1]
    directions = rng.standard_normal((OPTIONS.site_count, dimension))
    offsets = spacing * directions / np.linalg.norm(directions, axis=1)[:, None]
    sites = rng.choice(points, OPTIONS.site_count) + offsets
    for _ in range(OPTIONS.relaxation_steps):
        # In d dimensions, the distances to d points determine a site.
        distances, indices = tree.query(sites, dimension)
        strains = spacing / np.maximum(distances, spacing / OPTIONS.max_distance_ratio) - 1
        forces = np.einsum("ij,ijk->ik", strains, sites[:, None] - points[indices])
        sites += 2 / dimension * forces
    clearances, _ = tree.query(sites)
    return sites[clearances > OPTIONS.min_clearance * spacing]


def _count_neighbors(tree: KDTree, positions: Array, spacing: float) -> Array:
    radius = OPTIONS.neighbor_radius * spacing
    return np.asarray(tree.query_ball_point(positions, radius, return_length=True))


def _perturb_points(points: Array, spacing: float, rng: np.random.Generator) -> Array:
    size = OPTIONS.perturbation_size * spacing
    if rng.random() < OPTIONS.displacement_probability:
        return points + size * rng.uniform(-1, 1, points.shape)
    return _twist_points(points, size / 2, rng)


def _twist_points(points: Array, separation: float, rng: np.random.Generator) -> Array:
    """Split the set by a random plane through its centroid, and rotate or reflect one half.

    That half also moves away from the plane by `separation`.
    """
    centroid = points.mean(axis=0)
    dimension = points.shape[1]
    # The first basis vector is the plane's normal.
    basis = np.linalg.qr(rng.standard_normal((dimension, dimension))).Q
    rotation = np.linalg.qr(rng.standard_normal((dimension - 1, dimension - 1))).Q
    signs = rng.choice([-1, 1], dimension - 1)
    coordinates = (points - centroid) @ basis
    is_above = coordinates[:, 0] > 0
    coordinates[is_above, 0] += separation
    coordinates[is_above, 1:] = coordinates[is_above, 1:] @ rotation * signs
    return np.asarray(centroid + coordinates @ basis.T)
