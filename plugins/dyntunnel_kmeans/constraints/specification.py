"""The estimator's constraint parameters: their validation, and the bounds that they imply."""

from dataclasses import dataclass
from math import ceil, floor, inf
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from ..kernels.jit import Array
from ..kernels.transportation import MAX_ROUNDING_ERROR
from ..rows.dataset import Dataset
from ..rows.validation import parse_centers

#: With size bounds, the solver holds a table of k^2 integers.
MAX_BOUNDED_CLUSTERS = 5000


class LoadBounds(NamedTuple):
    """Two arrays of shape (k + 1,)."""

    lower: Array
    upper: Array

    def scale(self, factor: float) -> LoadBounds:
        return LoadBounds(factor * self.lower, factor * self.upper)

    def widen(self) -> LoadBounds:
        return LoadBounds(
            self.lower * (1 - MAX_ROUNDING_ERROR), self.upper * (1 + MAX_ROUNDING_ERROR)
        )

    def compute_violations(self, loads: Array, clusters: Any = slice(None)) -> Array:
        """Return by how much each load misses the bounds of its cluster, beyond rounding."""
        surplus = loads - self.upper[clusters] * (1 + MAX_ROUNDING_ERROR)
        shortfall = self.lower[clusters] * (1 - MAX_ROUNDING_ERROR) - loads
        return np.asarray(np.maximum(np.maximum(surplus, shortfall), 0))


@dataclass(frozen=True)
class Constraints:
    """The constraints of one fit. Weights and bounds are in multiples of `unit`."""

    #: Shape (f, d), where f may be 0.
    fixed_centers: Array
    weights: Array
    bounds: LoadBounds
    unit: float
    #: Whether all positive weights are 1, so that the bounds are integers and no row is split.
    has_unit_weights: bool
    #: Whether the size bounds exclude any partition.
    has_size_bounds: bool
    #: The parameters, for error messages.
    description: str

    @property
    def has_outliers(self) -> bool:
        return bool(self.bounds.upper[-1] > 0)


def describe_constraints(model: Any) -> str:
    """Return the constraint parameters that are set, or "" if there are none."""
    fraction = model.outlier_fraction
    if isinstance(fraction, bool) or not (isinstance(fraction, Real) and 0 <= float(fraction) < 1):
        raise ValueError(f"outlier_fraction must be at least 0 and below 1, not {fraction!r}")
    settings = []
    for name in ("size_min", "size_max"):
        if (size := getattr(model, name)) is not None:
            if isinstance(size, bool) or not (isinstance(size, Real) and float(size) >= 0):
                raise ValueError(f"{name} must be None or a number of at least 0, not {size!r}")
            settings.append(f"{name}={float(size):.12g}")
    if model.fixed_centers is not None:
        settings.append("fixed_centers")
    if fraction:
        settings.append(f"outlier_fraction={float(fraction):g}")
    return ", ".join(settings)


def reject_constraints(model: Any, feature: str) -> None:
    if description := describe_constraints(model):
        raise ValueError(f"{feature} does not support {description}")


def parse_constraints(model: Any, dataset: Dataset) -> Constraints:
    """Raise ValueError if the totals already show that no partition meets the constraints."""
    (row_count, column_count), n_clusters = dataset.shape, dataset.n_clusters
    fixed_centers = np.empty((0, column_count))
    if model.fixed_centers is not None:
        fixed_centers = _parse_fixed_centers(model, dataset)
    weights = np.ones(row_count) if dataset.weights is None else dataset.weights
    lower = float(model.size_min or 0)
    upper = inf if model.size_max is None else float(model.size_max)
    if dataset.weights is None:
        _reject_fractions(row_count, size_min=lower, size_max=upper)
    if lower > upper:
        raise ValueError(f"size_min={lower:.12g} exceeds size_max={upper:.12g}")
    total, unit, margin = float(weights.sum()), float(weights.max()), 1 + MAX_ROUNDING_ERROR
    has_unit_weights = bool(((weights == unit) | (weights == 0)).all())
    max_outliers = float(model.outlier_fraction) * total
    if has_unit_weights:
        max_outliers = unit * floor(max_outliers / unit * margin)
    else:
        unit = 1.0
    min_outliers = max_outliers if has_unit_weights else 0.0

    description = describe_constraints(model)
    quantity = "rows" if dataset.weights is None else "of total sample_weight"
    prefix = f"n_clusters={n_clusters} with {description}"
    if has_unit_weights and lower < inf:
        lower = unit * ceil(lower / unit / margin)
        upper = unit * floor(min(upper, total) / unit * margin)
    if n_clusters * lower > (total - min_outliers) * margin:
        raise ValueError(
            f"{prefix} needs {n_clusters * lower:.12g} {quantity}, but X has only "
            f"{total - min_outliers:.12g} to cluster; lower size_min or n_clusters"
        )
    if n_clusters * upper * margin < total - max_outliers:
        remedy = "raise size_max or n_clusters"
        if 0 < model.size_max < min(1, total):
            remedy += (
                ". size_max is a weight, not a fraction; for that fraction of the total, pass "
                f"size_max={model.size_max * total:.12g}"
            )
        raise ValueError(
            f"{prefix} holds at most {n_clusters * upper:.12g} {quantity}, but X has "
            f"{total - max_outliers:.12g} to cluster; {remedy}"
        )
    if weights.max() > max(upper, max_outliers) * margin:
        raise ValueError(
            f"sample_weight is {weights.max():.12g} in row {weights.argmax()}, which exceeds "
            f"size_max={upper:.12g}; split that row, or raise size_max"
        )
    has_size_bounds = lower > 0 or upper * margin < total
    if has_size_bounds and n_clusters > MAX_BOUNDED_CLUSTERS:
        raise ValueError(f"{prefix} exceeds the limit of {MAX_BOUNDED_CLUSTERS:,} bounded clusters")
    bounds = np.array([[lower, min(upper, total)]] * n_clusters + [[min_outliers, max_outliers]])
    bounds = (bounds / unit).round() if has_unit_weights else bounds
    return Constraints(
        fixed_centers,
        weights / unit,
        LoadBounds(*bounds.T),
        unit,
        has_unit_weights,
        has_size_bounds,
        description,
    )


def _reject_fractions(row_count: int, **sizes: float) -> None:
    """Rounded to whole rows, such a size_min would silently bound almost nothing."""
    for name, size in sizes.items():
        if 0 < size < 1:
            raise ValueError(
                f"{name}={size:.12g} is less than one row: {name} is a number of rows, not a "
                f"fraction; for that fraction of {row_count} rows, pass "
                f"{name}={size * row_count:.12g}"
            )


def _parse_fixed_centers(model: Any, dataset: Dataset) -> Array:
    names = getattr(model, "feature_names_in_", None)
    columns = getattr(model.fixed_centers, "columns", None)
    if names is not None and columns is not None and list(columns) != list(names):
        raise ValueError(f"fixed_centers has the columns {list(columns)}, but X has {list(names)}")
    centers = parse_centers(model.fixed_centers, "fixed_centers")
    if centers.shape[1] != dataset.shape[1] or len(centers) > dataset.n_clusters:
        raise ValueError(
            f"fixed_centers has shape {centers.shape}, but needs n_features={dataset.shape[1]} "
            f"columns and at most n_clusters={dataset.n_clusters} rows"
        )
    if dataset.metric.is_spherical and not (has_direction := centers.any(axis=1)).all():
        raise ValueError(
            f"fixed_centers is all zeros in row {has_direction.argmin()}, which has no direction "
            "for metric='cosine'"
        )
    return dataset.metric.project_centers(centers) if len(centers) else centers
