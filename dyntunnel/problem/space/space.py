"""Unit coordinates: the free variables, scaled so that the search is independent of their units.

Notation: x is a point in the user's coordinates and u, of shape (size,), the same point in unit
coordinates. A linear axis has ``u = x / scale``. On a warped axis, whose bound of smaller magnitude
is b and whose other bound is ``r * b``, u is the mean of a linear and a logarithmic map::

    t = x / b,    u = sign(b) * ((t - 1) / (r - 1) + log(t) / log(r)) / 2

Its inverse is expressed by the Wright omega function. A variable with ``log=True`` has a warped
axis with the logarithmic map alone, ``u = log(t) / log(r)``. The heuristics are this project's own.
"""

from collections.abc import Sequence
from copy import copy
from dataclasses import dataclass

import numpy as np
from scipy.special import wrightomega

from dyntunnel.problem.arrays import Array, Indices
from dyntunnel.problem.point import Point

from . import scaling
from .bounds import has_infinite_bound

#: A best point this many units from the start may be diverging.
DIVERGENCE_DISTANCE = 1e8
#: No descent continues beyond this many units from the start.
MAX_DISTANCE = 1e50
#: Unit coordinates are clipped to this magnitude, which can still exceed `MAX_DISTANCE`.
MAX_COORDINATE = 10 * MAX_DISTANCE


@dataclass(frozen=True)
class SpaceOptions:
    #: Bounds of one sign with at least this ratio leave the order of magnitude unknown.
    min_warp_ratio: float = 1e3
    #: Above this ratio the smaller bound only stands for zero, and the axis stays linear.
    max_warp_ratio: float = 1e14
    #: The grain is this multiple of a coordinate's magnitude, if that is below one unit.
    grain_factor: float = 100
    #: In a larger range, in the user's units, the grain near zero shrinks down to this length.
    min_grain_length: float = 1024.0
    #: The further factor by which the grain may shrink near a bound at zero, where the solution
    #: may be many orders of magnitude smaller than the range.
    zero_bound_refinement: float = 1e4
    #: The smallest half-width of a window, and margin of a hull, along an unbounded axis, in units.
    base_radius: float = 0.5
    #: The probability that a window spans finite bounds that are otherwise treated as infinite.
    full_window_probability: float = 0.5
    #: A window's radius is multiplied by a power of ten whose exponent is exponentially distributed
    #: from this minimum, so that most windows are local and a few are far larger.
    min_window_exponent: float = -0.5
    #: The cap on that exponent, which keeps samples at a moderate distance.
    max_window_exponent: float = 6


OPTIONS = SpaceOptions()


class Space:
    """The map between the user's variables and unit coordinates.

    Fixed variables are removed. Each other variable is divided by a power of two near its range,
    which is exact and gives a box about one unit wide. A variable whose bounds span many orders of
    magnitude gets a warped axis, half linear and half logarithmic, so that both ends are resolved.
    Constrained problems are not warped, because linear constraints would become nonlinear.

    Attributes
    ----------
    size : int
        The number of free variables.
    lower, upper : ndarray of shape (size,)
        The bounds in unit coordinates, which may be infinite.
    start : ndarray or None
        The run's x0.
    lengths : ndarray
        The length of one unit for each variable of the flattened x; 0 if it is fixed.
    from_zero : ndarray of int
        The unit coordinates with a bound at or near 0, whose order of magnitude is unknown.
    whole : ndarray of int
        The unit coordinates of integer and choice variables. Each of their values owns an
        interval, and `from_unit` rounds.
    """

    def __init__(
        self,
        lower: Array,
        upper: Array,
        start: Array | None,
        scale: float | None,
        warp: bool,
        log_indices: Sequence[int] = (),
    ) -> None:
        self.shape = lower.shape
        self.start = start
        self._has_explicit_scale = scale is not None
        self.x_lower, self.x_upper = lower, upper
        #: The user's coordinates of the box. They extend beyond the bounds of integer variables.
        self._relaxed_bounds = lower, upper
        self.whole: Indices = np.empty(0, np.intp)
        #: The index into the flattened x of each unit coordinate.
        self.free_indices = np.flatnonzero(lower < upper)
        self.size = len(self.free_indices)
        low, high = lower.ravel()[self.free_indices], upper.ravel()[self.free_indices]
        is_infinite = has_infinite_bound(low, high)
        self._has_finite_bounds = not is_infinite.any()

        ratios = np.maximum(low / high, high / low)
        has_one_sign = np.sign(low) == np.sign(high)
        spans_decades = has_one_sign & (ratios >= OPTIONS.min_warp_ratio) & ~is_infinite
        is_warped = spans_decades & (ratios <= OPTIONS.max_warp_ratio) & (scale is None) & warp
        is_logarithmic = np.zeros(lower.size, bool)
        is_logarithmic[list(log_indices)] = True
        is_logarithmic = is_logarithmic[self.free_indices]
        is_warped |= is_logarithmic
        self.warped_axes = np.flatnonzero(is_warped)
        #: The weight of the linear map in each warped axis.
        self._linear_weights = np.where(is_logarithmic, 0, 0.5)[is_warped]
        #: b and r of the module's notation, for each warped axis.
        self._warp_origins = np.where(low > 0, low, high)[is_warped]
        self._warp_ratios = ratios[is_warped]
        self.from_zero = np.flatnonzero((low == 0) | (high == 0) | (spans_decades & ~is_warped))

        scales, self._is_unbounded = scaling.estimate_scales(
            ranges=high - low,
            is_infinite=is_infinite,
            is_warped=is_warped,
            start_magnitudes=None if start is None else abs(start.ravel()[self.free_indices]),
            explicit_scale=scale,
        )
        self.bounded = not self._is_unbounded.any()
        self._set_scales(scales)

    def _set_scales(self, scales: Array) -> None:
        """Set the scale of each free variable, and every attribute that depends on it."""
        self._scales = scales
        self.lengths = np.zeros(self.x_lower.size)
        self.lengths[self.free_indices] = scales
        self.lower, self.upper = map(self.to_unit, self._relaxed_bounds)
        # False if a variable is fixed, or if a bound such as 1e-300 underflows when it is scaled.
        has_exact_bounds = all(
            np.array_equal(unit * scales, bound.ravel())
            for unit, bound in zip((self.lower, self.upper), self._relaxed_bounds, strict=True)
        )
        self._is_pure_scaling = has_exact_bounds and not self.warped_axes.size
        self._clip_lower = np.maximum(self.lower, -MAX_COORDINATE)
        self._clip_upper = np.minimum(self.upper, MAX_COORDINATE)
        self._start_unit = self.lower if self.start is None else self.clip(self.to_unit(self.start))

        is_unbounded = self._is_unbounded
        min_grain = np.where(is_unbounded, 1.0, np.minimum(OPTIONS.min_grain_length / scales, 1))
        min_grain[self.warped_axes] = 1
        refined_axes = self.from_zero[~is_unbounded[self.from_zero]]
        min_grain[refined_axes] *= 1 / OPTIONS.zero_bound_refinement
        self._min_grain = min_grain
        self._has_uniform_grain = self.bounded and bool(np.all(min_grain == 1))

    @property
    def has_reals(self) -> bool:
        """Whether any free variable is continuous."""
        return len(self.whole) < self.size

    def guessed_small(self) -> Indices:
        """Return the unbounded axes whose scale is very small only because their start is."""
        largest_scale = max(self._scales[self._is_unbounded].max(initial=0), 1)
        is_small = self._scales < scaling.OPTIONS.other_unit_ratio * largest_scale
        return np.flatnonzero(self._is_unbounded & is_small)

    def list_unscaled_axes(self) -> Indices:
        """Return the unbounded real axes whose start is 0, which says nothing about their scale."""
        if self.start is None or self._has_explicit_scale:
            return np.empty(0, np.intp)
        is_zero = self.start.ravel()[self.free_indices] == 0
        return np.setdiff1d(np.flatnonzero(self._is_unbounded & is_zero), self.whole)

    def widened(self, variables: Indices, factor: float | Array) -> Space:
        """Return a copy with the scales of `variables` multiplied by `factor`, a power of two."""
        scales = self._scales.copy()
        scales[variables] *= factor
        space = copy(self)
        space._set_scales(scales)
        return space

    def around(self, x: Array, lengths: Array) -> Space:
        """Return a linear space around `x`, with scales `lengths` in unit coordinates."""
        space = copy(self)
        space.start = x
        space.bounded = True
        space.warped_axes = space.from_zero = np.empty(0, np.intp)
        space._set_scales(scaling.round_to_power_of_two(lengths * self.stretch(x)))
        space._has_uniform_grain = True
        return space

    def grain(self, unit: Array) -> Array | float:
        """Return the local length scale of each axis at `unit`. Small steps are fractions of it.

        It is normally 1. It is smaller where a variable is close to zero relative to its range,
        and grows with the magnitude of an unbounded variable.
        """
        if self._has_uniform_grain:
            return 1.0
        magnitudes = abs(unit)
        grain = np.minimum(np.maximum(OPTIONS.grain_factor * magnitudes, self._min_grain), 1)
        # A value of exactly zero gives no evidence that the variable is small.
        zero_axes = self.from_zero[magnitudes[self.from_zero] == 0]
        grain[zero_axes] = np.minimum(OPTIONS.zero_bound_refinement * grain[zero_axes], 1)
        if self.bounded:
            return grain
        return np.where(self._is_unbounded, np.maximum(magnitudes, grain), grain)

    def finest(self, unit: Array) -> float:
        """Return the minimum of `grain` over the axes."""
        return 1.0 if self._has_uniform_grain else float(np.min(self.grain(unit)))

    def to_unit(self, x: Array) -> Array:
        """Return the unit coordinates of a point within the bounds."""
        return self._scale_free_values(x.ravel()[self.free_indices])

    def to_units(self, xs: Array) -> Array:
        """Return `to_unit` of each point along the first axis."""
        return self._scale_free_values(xs.reshape(-1, self.x_lower.size)[:, self.free_indices])

    def _scale_free_values(self, free_values: Array) -> Array:
        unit = free_values / self._scales
        if self.warped_axes.size:
            weights = self._linear_weights
            multiples = free_values[..., self.warped_axes] / self._warp_origins
            linear = (multiples - 1) / (self._warp_ratios - 1)
            logarithmic = np.log(multiples) / np.log(self._warp_ratios)
            warped = weights * linear + (1 - weights) * logarithmic
            unit[..., self.warped_axes] = np.sign(self._warp_origins) * warped
        return unit

    def adopt(self, point: Point) -> Point:
        """Return `point` with its unit coordinates recomputed from its x in this space."""
        return Point(point.x, self.to_unit(point.x), point.evaluation)

    def snap(self, x: Array) -> Array:
        """Round the integer variables of a point within the bounds, or of each row."""
        return x

    def of_reals(self, x: Array) -> Space:
        """Return the subspace in which the integer variables are fixed at their values in `x`."""
        return self

    def same_design(self, one: Array, other: Array) -> bool:
        """Return whether two points have the same integer assignment."""
        return True

    def from_unit(self, unit: Array) -> Array:
        """Return the user's point for unit coordinates within the box, or one for each row."""
        free_values = unit * self._scales
        batch_shape = unit.shape[:-1]
        if self._is_pure_scaling:
            return free_values.reshape(batch_shape + self.shape)
        if self.warped_axes.size:
            warped = abs(unit[..., self.warped_axes])
            free_values[..., self.warped_axes] = self._invert_warp(warped)
        x = np.empty((*batch_shape, self.x_lower.size))
        x[...] = self.x_lower.ravel()
        x[..., self.free_indices] = free_values
        x = x.reshape(batch_shape + self.shape)
        return np.minimum(np.maximum(x, self.x_lower), self.x_upper)

    def _invert_warp(self, magnitudes: Array) -> Array:
        """Solve ``c t + log(t) = 2 |u| log(r) + c`` for t, with ``c = log(r) / (r - 1)``."""
        log_ratios = np.log(self._warp_ratios)
        c = log_ratios / (self._warp_ratios - 1)
        blended = self._warp_origins * wrightomega(2 * magnitudes * log_ratios + c + np.log(c)) / c
        logarithmic = self._warp_origins * self._warp_ratios**magnitudes
        return np.where(self._linear_weights, blended, logarithmic)

    def stretch(self, x: Array) -> Array:
        """Return dx/du at `x`, the factors that convert a gradient to unit coordinates."""
        if not self.warped_axes.size:
            return self._scales
        multiples = x.ravel()[self.free_indices[self.warped_axes]] / self._warp_origins
        weights, ratios = self._linear_weights, self._warp_ratios
        rates = weights / (ratios - 1) + (1 - weights) / (multiples * np.log(ratios))
        factors = self._scales.copy()
        factors[self.warped_axes] = abs(self._warp_origins) / rates
        return factors

    def unit_slopes(self, x: Array, slopes: Array) -> Array:
        """Convert a flat gradient at `x`, or the rows of a Jacobian, to unit coordinates."""
        free_columns = slopes if self._is_pure_scaling else slopes[..., self.free_indices]
        return free_columns * self.stretch(x)

    def clip(self, unit: Array) -> Array:
        """Return the nearest finite point of the box."""
        return np.minimum(np.maximum(unit, self._clip_lower), self._clip_upper)

    def within(self, unit: Array, slope: Array) -> Array:
        """Return the projected gradient: `slope`, with 0 where a bound blocks the descent."""
        is_blocked = np.where(slope > 0, unit <= self.lower, unit >= self.upper)
        return np.where(is_blocked, 0, slope)

    def way_out(self, unit: Array) -> Array:
        """Return the displacement of `unit` from the start, with 0 along the bounded axes."""
        return np.where(self._is_unbounded, unit - self._start_unit, 0)

    def distance_out(self, unit: Array) -> float:
        """Return the maximum norm of `way_out`."""
        return 0.0 if self.bounded else float(abs(self.way_out(unit)).max())

    def hull(self, units: list[Array]) -> tuple[Array, Array]:
        """Return the lower and upper corner of a finite box that contains `units` and the start."""
        origin = self._start_unit
        offsets = np.array([origin, *units]) - origin
        margin = OPTIONS.base_radius + np.ptp(offsets, axis=0).max() / 2
        margins = np.where(self._is_unbounded, margin, np.inf)
        low = offsets.min(axis=0) - margins
        high = offsets.max(axis=0) + margins
        return self.clip(origin + low), self.clip(origin + high)

    def window(self, rng: np.random.Generator, center: Array | None = None) -> tuple[Array, Array]:
        """Return the lower and upper corner of a finite box to sample from.

        It spans the bounds of the bounded axes. Along the others it surrounds `center` (by default
        the start) with a random, heavy-tailed width, typically near its distance from the start.
        """
        if self.bounded or (
            self._has_finite_bounds and rng.random() < OPTIONS.full_window_probability
        ):
            return self.lower, self.upper
        center = self._start_unit if center is None else center
        radius = OPTIONS.base_radius + self.distance_out(center) * rng.random()
        exponent = rng.exponential(1.0) + OPTIONS.min_window_exponent
        radius *= 10 ** min(exponent, OPTIONS.max_window_exponent)
        radii = np.where(self._is_unbounded, radius, np.inf)
        return self.clip(center - radii), self.clip(center + radii)
