"""The model's symmetries, which map each curve's fit to the equivalent one nearest to the start.

Otherwise a map of a width would have random signs, and two peaks would swap labels between
neighboring curves. The candidates are those of `curve_fit`: signs, phases, swaps of terms and
aliased frequencies. They are tested once, at the calibration fit, by this project's own tests.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import combinations
from math import pi
from typing import NamedTuple

import numpy as np

from dyntunnel.fitting.curve_arguments import convert_xdata
from dyntunnel.problem.arrays import Array, Indices, Mask, compute_norms

from .calibration import Calibration, create_test_batch, evaluate_finite


@dataclass(frozen=True)
class SymmetryOptions:
    #: The range of the factors that give the linear parameters distinct magnitudes in a test.
    linear_factor_range: tuple[float, float] = (0.97, 0.71)
    #: A candidate is a symmetry if it changes the model's values by less than this fraction. The
    #: normal equations limit the accuracy, and each use of a symmetry is verified anyway.
    tolerance: float = 1e-6
    #: A periodic parameter must change them when it is shifted by this fraction of its period.
    partial_period: float = 0.37
    #: A fit is nearer to the start if its squared distance is smaller by this fraction.
    min_distance_gain: float = 1e-9
    #: The limit on the passes over all symmetries.
    max_passes: int = 8
    #: A Nyquist frequency is tested only below this multiple of the calibration fit's frequency.
    max_nyquist_ratio: float = 100
    #: The tested ratios between the unit of a frequency and the reciprocal unit of `xdata`.
    unit_factors: tuple[float, ...] = (1e-9, 1e-6, 1e-3, 1, 1e3, 1e6, 1e9)


OPTIONS = SymmetryOptions()


class Transform(NamedTuple):
    """Maps x to ``signs * x[permutation] + shifts``."""

    permutation: Indices
    signs: Array
    shifts: Array

    def map_points(self, xs: Array) -> Array:
        return self.signs * xs[:, self.permutation] + self.shifts


@dataclass(frozen=True)
class Symmetries:
    transforms: list[Transform]
    #: The parameters in which the model has period 2 pi.
    phases: Indices
    distance_scales: Array

    def select_nearest(
        self, xs: Array, starts: Array, lower: Array, upper: Array
    ) -> tuple[Array, Indices, Array]:
        """Return the equivalents of `xs`, and the permutations and signs that lead to them."""
        starts, lower, upper = (
            np.broadcast_to(array, xs.shape) for array in (starts, lower, upper)
        )
        xs = self.wrap_phases(xs.copy(), starts, lower, upper)
        permutations, signs = np.tile(np.arange(xs.shape[1]), (len(xs), 1)), np.ones(xs.shape)
        distances, active = self._measure_distances(xs, starts), np.arange(len(xs))
        for _ in range(OPTIONS.max_passes):
            is_changed = np.zeros(len(active), bool)
            references, low, high = starts[active], lower[active], upper[active]
            for transform in self.transforms:
                images = self.wrap_phases(transform.map_points(xs[active]), references, low, high)
                new_distances = self._measure_distances(images, references)
                is_nearer = new_distances < (1 - OPTIONS.min_distance_gain) * distances[active]
                is_nearer &= ((low <= images) & (images <= high)).all(axis=1)
                rows = active[is_nearer]
                xs[rows], distances[rows] = images[is_nearer], new_distances[is_nearer]
                permutations[rows] = permutations[rows][:, transform.permutation]
                signs[rows] = transform.signs * signs[rows][:, transform.permutation]
                is_changed |= is_nearer
            if not (active := active[is_changed]).size:
                break
        return xs, permutations, signs

    def swap_terms(self, xs: Array, rng: np.random.Generator) -> Array:
        """Return the rows of `xs` with a random swap applied to each; none if there is no swap."""
        swaps = [
            permutation
            for permutation, signs, _ in self.transforms
            if (np.diff(permutation) < 0).any() and (signs > 0).all()
        ]
        return np.take_along_axis(xs, rng.choice(swaps, len(xs)), axis=1) if swaps else xs[:0]

    def wrap_phases(self, xs: Array, starts: Array, lower: Array, upper: Array) -> Array:
        """Shift the phases in `xs` toward `starts`, into the bounds if that is possible."""
        for index in self.phases:
            values, nearest = xs[:, index], starts[:, index]
            min_periods = np.ceil((values - upper[:, index]) / (2 * pi))
            max_periods = np.floor((values - lower[:, index]) / (2 * pi))
            values -= (
                2 * pi * np.clip(np.rint((values - nearest) / (2 * pi)), min_periods, max_periods)
            )
        return xs

    def _measure_distances(self, xs: Array, starts: Array) -> Array:
        offsets = (xs - starts) / self.distance_scales
        return np.vecdot(offsets, offsets)


def detect_symmetries(calibration: Calibration) -> Symmetries:
    task, structure, x = calibration.task, calibration.structure, calibration.x.copy()
    linear, bounds = structure.linear, (task.lower[None], task.upper[None])
    x[linear] = np.where(x == 0, structure.lengths, x)[linear]
    x[linear] *= np.linspace(*OPTIONS.linear_factor_range, len(linear))
    x = np.clip(x, task.lower, task.upper)
    batch = create_test_batch(task, structure, evaluate_finite(task, x[None]))
    tolerance = max(OPTIONS.tolerance, calibration.tolerance) * batch.data_norms[0]

    def is_invariant(images: Array) -> Mask:
        is_inside = (batch.clip_points(images) == images).all(axis=1)
        return is_inside & (
            compute_norms(batch.compute_residuals(batch.clip_points(images))) <= tolerance
        )

    period_shifts = np.diag(np.where(x + 2 * pi <= task.upper, 2 * pi, -2 * pi))
    is_phase = is_invariant(x + period_shifts) & ~is_invariant(
        x + OPTIONS.partial_period * period_shifts
    )
    is_phase[linear] = False
    symmetries = Symmetries([], np.flatnonzero(is_phase), calibration.distance_scales)
    if not (candidates := list(_generate_candidates(calibration, symmetries.phases))):
        return symmetries
    images = np.concatenate([candidate.map_points(x[None]) for candidate in candidates])
    images = symmetries.wrap_phases(images, x[None], *bounds)
    projected = batch.project_points(batch.clip_points(images)).x
    for (permutation, signs, _), image, solution in zip(candidates, images, projected, strict=True):
        # Each linear parameter must take the value of one of them, up to its sign.
        if linear.size:
            sources = linear[abs(abs(solution[linear, None] / x[linear]) - 1).argmin(axis=1)]
            permutation[linear] = sources
            signs[linear] = np.copysign(1, solution[linear] * x[sources])
            image[linear] = signs[linear] * x[sources]
    is_symmetry = is_invariant(images)
    symmetries.transforms.extend(
        candidate
        for candidate, is_valid in zip(candidates, is_symmetry, strict=True)
        if is_valid and len(set(candidate.permutation)) == len(x)
    )
    return symmetries


def detect_nyquist_limits(calibration: Calibration) -> tuple[Array, Array]:
    """Return the range of each parameter's magnitude in which a frequency has its lowest alias.

    An alias equals the fit up to a change of phase, which lies in the span of the Jacobian.
    """
    task, structure, x = calibration.task, calibration.structure, calibration.x
    min_magnitudes, max_magnitudes = np.zeros(len(x)), np.full(len(x), np.inf)
    xdata = convert_xdata(task.model.xdata)
    if xdata.dtype.kind not in "iuf" or xdata.shape != (task.model.point_count,) or len(xdata) < 2:
        return min_magnitudes, max_magnitudes
    spacing = np.diff(np.unique(xdata)).min(initial=np.inf)
    sampling_rates = np.outer([1, 2 * pi], OPTIONS.unit_factors).ravel() / spacing
    batch = create_test_batch(task, structure, evaluate_finite(task, x[None]))
    steps = np.diag(OPTIONS.tolerance * structure.lengths)[structure.order]
    jacobian = batch.compute_residuals(batch.clip_points(np.concatenate([x + steps, x - steps])))
    span = np.linalg.qr((jacobian[: len(steps)] - jacobian[len(steps) :]).T)[0]
    tolerance = max(OPTIONS.tolerance, calibration.tolerance) ** 0.5 * batch.data_norms[0]
    for index in structure.nonlinear:
        for exponent in 1, -1:  # A frequency, and a period.
            frequency = abs(x[index]) ** exponent
            ratios = sampling_rates / 2 / frequency
            for rate in sampling_rates[(ratios > 1) & (ratios < OPTIONS.max_nyquist_ratio)]:
                images = np.array([x, x])
                magnitudes = (frequency + rate * np.array([1, OPTIONS.partial_period])) ** exponent
                images[:, index] = np.copysign(magnitudes, x[index])
                if (batch.clip_points(images) == images).all():
                    changes = batch.compute_residuals(images)
                    errors = compute_norms(changes - changes @ span @ span.T)
                    if errors[0] <= tolerance < errors[1]:
                        limits = max_magnitudes if exponent > 0 else min_magnitudes
                        limits[index] = (rate / 2) ** exponent
                        break
    return min_magnitudes, max_magnitudes


def _generate_candidates(calibration: Calibration, phases: Indices) -> Iterator[Transform]:
    """Yield transforms of the nonlinear parameters."""
    size, terms = len(calibration.x), [term.parameters for term in calibration.terms]
    negations = {(), tuple(calibration.structure.nonlinear)}
    for term in terms:
        negations |= {tuple(term), *combinations(term, 1), *combinations(term, 2)}
    for negated in sorted(negations):
        signs = np.ones(size)
        signs[list(negated)] = -1
        if negated:
            yield Transform(np.arange(size), signs.copy(), np.zeros(size))
        for phase in np.intersect1d(phases, negated) if negated else phases:
            yield Transform(np.arange(size), signs.copy(), pi * (np.arange(size) == phase))
    for first, second in combinations(terms, 2):
        if len(first) == len(second):
            permutation = np.arange(size)
            permutation[first], permutation[second] = second, first
            yield Transform(permutation, np.ones(size), np.zeros(size))
