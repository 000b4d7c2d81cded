"""Estimate each variable's characteristic scale from its bounds, or else from its start.

The heuristics are this project's own. Every array has shape (n,), for n free variables.
"""

from dataclasses import dataclass

import numpy as np

from dyntunnel.problem.arrays import Array, Mask


@dataclass(frozen=True)
class ScalingOptions:
    #: Lengths within this ratio of their median probably have the same unit, and share one scale.
    same_unit_ratio: float = 2.0
    #: A range above this multiple of the start's magnitude (at least 1) may stand for "no bound".
    #: The variable is scaled by its start, and searched both near it and over the full range.
    unbounded_ratio: float = 1e5
    #: A start below this fraction of the largest is assumed to have another unit.
    other_unit_ratio: float = 1e-3
    #: The length of an unbounded variable, in multiples of its start's magnitude.
    start_factor: float = 4


OPTIONS = ScalingOptions()


def estimate_scales(
    ranges: Array,
    is_infinite: Mask,
    is_warped: Mask,
    start_magnitudes: Array | None,
    explicit_scale: float | None,
) -> tuple[Array, Mask]:
    """Return a power of two for each variable, and which variables are treated as unbounded."""
    if explicit_scale is not None:
        return np.full(len(ranges), round_to_power_of_two(explicit_scale)), is_infinite
    lengths = ranges.copy()
    is_unbounded = is_infinite
    if start_magnitudes is not None:
        is_wide = ranges > OPTIONS.unbounded_ratio * np.maximum(start_magnitudes, 1)
        is_unbounded = is_infinite | (is_wide & ~is_warped)
        lengths[is_unbounded] = _estimate_unbounded_lengths(start_magnitudes[is_unbounded])
    median = np.median(lengths) if lengths.size else 1.0
    lengths[np.maximum(lengths / median, median / lengths) < OPTIONS.same_unit_ratio] = median
    return round_to_power_of_two(lengths), is_unbounded


def round_to_power_of_two(lengths: Array | float) -> Array:
    """Division by the result is exact, so that scaling adds no rounding error."""
    return np.exp2(np.round(np.log2(lengths)))


def _estimate_unbounded_lengths(magnitudes: Array) -> Array:
    largest = magnitudes.max(initial=0) or 1.0
    # A start of 0 says nothing about the unit. It gets the largest, unless 1 is another unit.
    default = largest if largest * OPTIONS.other_unit_ratio < 1 else 1.0
    magnitudes = np.where(magnitudes == 0, default, magnitudes)
    has_other_unit = magnitudes < OPTIONS.other_unit_ratio * largest
    return OPTIONS.start_factor * np.where(has_other_unit, magnitudes, largest)
