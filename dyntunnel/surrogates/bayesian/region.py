"""The region in which a model is fitted and searched: the whole box, or a trust region.

A trust region is aligned with the principal components of the best points near its center, as in
E. Visser, C. E. van Daalen and J. C. Schoeman, "LABCAT: Locally adaptive Bayesian optimization
using principal-component-aligned trust regions", 2023. Here it is computed from the points alone,
with no state: it contracts as points accumulate around its center, and expands when the center
moves away from them. That rule is this project's own.

Notation: u = center + z @ axes, for unit coordinates u and the region's coordinates z, both of
shape (d,). The region is the cube |z_j| <= 1, clipped to the bounds.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from dyntunnel.problem.arrays import Array, Indices, Mask

from .observations import OPTIONS as OBSERVATION_OPTIONS
from .observations import Observations


@dataclass(frozen=True)
class TrustRegionOptions:
    #: The points of a local model, per variable and per coefficient of a quadratic, and at most.
    neighbors_per_variable: float = 6
    neighbors_per_coefficient: float = 1.6
    max_neighbors: int = 80
    #: The best fraction of those points determines the region's shape.
    elite_fraction: float = 0.5
    #: The shape and the neighbors depend on each other, and are updated in turn this many times.
    shape_iterations: int = 2
    #: The exponent on the principal standard deviations. Below 1, it allows for sampling error.
    shape_exponent: float = 0.8
    #: The largest ratio between two axes, which keeps the region from losing a dimension.
    max_axis_ratio: float = 1e3
    #: Points on a bound have no spread across it, although the objective may decrease inward. Such
    #: a variable gets this fraction of the elite's typical offset.
    bound_spread: float = 0.3
    #: The radius is the distance to the k-th nearest point, with this k per variable.
    radius_neighbors_per_variable: float = 1.5
    #: The half-widths are that radius divided by the number of variables to this power.
    dimension_exponent: float = 0.25
    #: The largest half-width along an axis, where the width of the box is 1.
    max_radius: float = 0.3
    #: A variable may act on a logarithmic scale if its bounds are positive and have this ratio.
    min_magnitude_ratio: float = 4
    #: A lower bound near 0 is shifted to this fraction of the upper one before the logarithm.
    min_magnitude: float = 0.02


OPTIONS = TrustRegionOptions()
#: The smallest half-width, below which rounding error dominates the coordinates.
MIN_RADIUS = 1e-13
#: The largest |z_j| within a region, with a margin for rounding error.
MAX_REGION_COORDINATE = 1 + 1e-9


@dataclass(frozen=True, eq=False)
class Region:
    observations: Observations
    center: Array
    #: One row for each z_j; (d, d). Only real variables are rotated.
    axes: Array
    #: Whether the region has only the center's categories, rather than all of them.
    has_fixed_categories: bool = False

    @cached_property
    def groups(self) -> Indices:
        """The variable of each feature."""
        counts = self.observations.category_counts
        return np.concatenate([np.flatnonzero(counts == 0), np.arange(len(counts)).repeat(counts)])

    @cached_property
    def _inverse_axes(self) -> Array:
        return np.linalg.inv(self.axes)

    def to_coordinates(self, units: Array) -> Array:
        return (units - self.center) @ self._inverse_axes

    def to_units(self, coordinates: Array) -> Array:
        return self.observations.space.clip(self.center + coordinates @ self.axes)

    def contains(self, units: Array) -> Mask:
        is_inside = abs(self.to_coordinates(units)) <= MAX_REGION_COORDINATE
        is_allowed = units == self.center if self.has_fixed_categories else True
        return np.where(self.observations.category_counts, is_allowed, is_inside).all(axis=1)

    def compute_features(self, units: Array) -> Array:
        """Return a model's inputs for M points, on each of v alternative scales; (M, v, *).

        They are z for the ordered variables, then the categories as one-hot. The first scale is
        linear. The second, if present, has the logarithms of the variables of wide positive range.
        """
        counts, (lower, upper) = self.observations.category_counts, self.observations.box
        scaled = [units, self._apply_log_map(units)] if self._log_axes.size else [units]
        units = np.stack(scaled, axis=1)
        coordinates = self.to_coordinates(units)
        if not counts.any():
            return coordinates
        blocks = [coordinates[..., counts == 0]]
        for axis in np.flatnonzero(counts):
            fractions = (units[..., [axis]] - lower[axis]) / (upper[axis] - lower[axis])
            blocks.append(np.floor(fractions * counts[axis]) == np.arange(counts[axis]))
        return np.concatenate(blocks, axis=-1)

    @cached_property
    def _log_axes(self) -> Indices:
        """The variables whose positive range is so wide that a logarithmic scale may fit better."""
        observations = self.observations
        lower, upper = observations.box
        is_wide = (lower >= 0) & (upper >= OPTIONS.min_magnitude_ratio * lower)
        is_wide[observations.space.warped_axes] = False
        return np.flatnonzero(is_wide & (observations.category_counts == 0))

    @cached_property
    def _log_map(self) -> tuple[Array, Array, Array]:
        """The start, offset and slope of a logarithm that maps the region's extent to itself."""
        lower, upper = self.observations.box
        half_widths = np.linalg.norm(self.axes, axis=0)
        ends = np.clip([self.center - half_widths, self.center + half_widths], lower, upper)
        start, end = ends[:, self._log_axes]
        offset = start + np.maximum(OPTIONS.min_magnitude * upper - lower, 0)[self._log_axes]
        return start, offset, (end - start) / np.log1p((end - start) / offset)

    def _apply_log_map(self, units: Array) -> Array:
        start, offset, slope = self._log_map
        axes, units = self._log_axes, units.copy()
        units[:, axes] = start + slope * np.log1p((units[:, axes] - start) / offset)
        return units


def build_global_region(observations: Observations) -> Region:
    lower, upper = observations.box
    return Region(observations, (lower + upper) / 2, np.diag((upper - lower) / 2))


def build_trust_region(
    observations: Observations, center_index: int, is_noisy: bool
) -> tuple[Region, Indices]:
    """Return the region around an evaluated point, and the indices of the points to model."""
    lower, upper = observations.box
    size, widths = observations.space.size, upper - lower
    center = observations.units[center_index]
    offsets = (observations.units - center) / widths
    is_categorical = observations.category_counts > 0
    offsets[:, is_categorical] = OBSERVATION_OPTIONS.category_distance * (
        offsets[:, is_categorical] != 0
    )
    is_real = observations.is_real
    bound_distances = np.minimum(abs(observations.units - lower), abs(observations.units - upper))
    is_on_bound = bound_distances < MIN_RADIUS
    count = max(
        OPTIONS.neighbors_per_variable * size,
        OPTIONS.neighbors_per_coefficient * (size + 1) * (size + 2) / 2,
    )
    count = OPTIONS.max_neighbors if is_noisy else int(min(count, OPTIONS.max_neighbors))

    distances = observations.distances[center_index]
    for _ in range(OPTIONS.shape_iterations):
        neighbors = np.argsort(distances, kind="stable")[:count]
        elite = neighbors[np.argsort(observations.ranks[neighbors])]
        elite_count = max(int(OPTIONS.elite_fraction * len(elite)), 2 * size + 1)
        elite = elite[:elite_count]
        bound_fractions = np.mean(is_on_bound[elite], axis=0)
        directions, lengths = _estimate_shape(
            offsets[elite], bound_fractions, is_real, is_categorical
        )
        distances = np.linalg.norm(offsets @ directions.T / lengths, axis=1)

    neighbors = np.argsort(distances, kind="stable")[:count]
    rank = len(neighbors) // 2 if is_noisy else 0
    rank = max(rank, int(OPTIONS.radius_neighbors_per_variable * size) + 1)
    radius = distances[neighbors[min(rank, len(neighbors) - 1)]]
    radii = radius * lengths / size**OPTIONS.dimension_exponent
    radii = np.clip(radii, MIN_RADIUS, OPTIONS.max_radius)
    if not is_real.all():
        radii = np.maximum(radii, _compute_integer_steps(observations, center) / widths)
    # Around any point but the best, free categories would converge to those of the best point.
    has_fixed_categories = bool(observations.ranks[center_index])
    axes = radii[:, None] * directions * widths
    return Region(observations, center, axes, has_fixed_categories), neighbors


def _estimate_shape(
    offsets: Array, bound_fractions: Array, is_real: Mask, is_categorical: Mask
) -> tuple[Array, Array]:
    """Return the principal directions as rows, and their lengths, of which the largest is 1.

    `bound_fractions` is the fraction of the points that lie on a bound of each variable.
    """
    # Normalizing keeps a few distant points from determining the shape alone.
    norms = np.linalg.norm(offsets, axis=1, keepdims=True)
    offsets = offsets / np.maximum(norms, max(float(np.median(norms)), MIN_RADIUS))
    spread = OPTIONS.bound_spread * np.linalg.norm(offsets)
    offsets = np.concatenate([offsets, spread * np.diag(bound_fractions)])
    variances, directions = np.vecdot(offsets.T, offsets.T), np.eye(len(is_real))
    real_offsets = offsets[:, is_real]
    variances[is_real], eigenvectors = np.linalg.eigh(real_offsets.T @ real_offsets)
    directions[np.ix_(is_real, is_real)] = eigenvectors.T
    largest = variances[~is_categorical].max(initial=0)
    if largest <= 0:
        return directions, np.ones(len(is_real))
    lengths = np.maximum(variances / largest, 0) ** (OPTIONS.shape_exponent / 2)
    return directions, np.where(is_categorical, 1, np.maximum(lengths, 1 / OPTIONS.max_axis_ratio))


def _compute_integer_steps(observations: Observations, center: Array) -> Array:
    """Return the unit length of a step of 1 in each integer variable, and 0 for the real ones."""
    space = observations.space
    steps = np.zeros(space.size)
    steps[space.whole] = 1 / space.stretch(space.from_unit(center))[space.whole]
    return steps
