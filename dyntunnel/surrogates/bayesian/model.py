"""The Gaussian processes of one region: for the objective, the constraints and the failures.

Each output is modeled after whichever of a few monotone transformations fits best, so that a few
huge values do not hide the rest: ``log(1 + (y - min(y)) / c)`` for the objective, and
``asinh(g / c)``, which keeps the sign, for a constraint. The largest scale c makes both linear.
"""

from dataclasses import dataclass

import numpy as np

from dyntunnel.problem.arrays import Array, Indices

from .gaussian_process import GaussianProcess, Prior, TrainingSet, fit_gaussian_process
from .policy import is_noisy
from .region import Region

#: Length scales are in half-widths of the region, times the square root of the dimension. A mean
#: at the worst value keeps global steps from the corners, where uncertainty is largest.
GLOBAL_PRIOR = Prior(length_scale=(0.6, 0.8), trend=(0.3, 2.0), noise=(1e-3, 3.0), mean_quantile=1)
#: Near a minimum, the objective is expected to be almost quadratic.
LOCAL_PRIOR = Prior(length_scale=(1.2, 0.8), trend=(10, 4.0), noise=(1e-5, 4.0), mean_quantile=0.5)
#: The prior of the noise term once replicates have differed.
NOISY_PRIOR = (1e-2, 2.5)
#: A scale c, relative to the largest magnitude, at which a transformation is linear.
LINEAR_SCALE = 1e16
#: The smallest scale c, relative to the largest magnitude, so that y / c cannot overflow.
MIN_SCALE = 1e-100


@dataclass(frozen=True)
class ModelOptions:
    #: The number of scales c that are tried, apart from the linear one.
    scale_count: int = 4
    #: The smallest is this quantile of the nonzero magnitudes. The likelihood grows without limit
    #: as c approaches 0.
    min_scale_quantile: float = 0.1
    #: A noisy constraint holds where its model is this many standard errors below 0.
    noisy_constraint_margin: float = 1.0
    #: The hyperparameters are fitted to at most this many points.
    max_fit_count: int = 80


OPTIONS = ModelOptions()


class RegionModel:
    def __init__(self, region: Region, indices: Indices, prior: Prior) -> None:
        """Model the observations at `indices`. The leading ones determine the hyperparameters."""
        observations = region.observations
        self.region = region
        median, deviation = prior.length_scale
        self._prior = prior._replace(length_scale=(median * len(region.center) ** 0.5, deviation))
        if is_noisy(observations):
            self._prior = self._prior._replace(noise=NOISY_PRIOR)
        features = region.compute_features(observations.units[indices])
        is_finite = observations.is_finite[indices]
        #: The indices of the modeled points that did not fail, and their features.
        self.indices, self.features = indices[is_finite], features[is_finite]
        self.failed_features = features[~is_finite]

        self.objective = self._fit_objective(observations.values[self.indices])
        #: The models whose outputs are feasible where at most 0: one for the constraints, if there
        #: are any, then one for failures, if an evaluation has failed.
        self.constraints: list[GaussianProcess] = []
        self.has_noisy_constraints = bool(observations.noise_deviations[1:].any())
        #: The standard deviations that are added to the means of those outputs.
        self.margin = OPTIONS.noisy_constraint_margin * self.has_noisy_constraints
        if observations.constraints.shape[1]:
            self.constraints.append(self._fit_constraints(observations.constraints[self.indices]))
        if not is_finite.all():
            signs = np.where(is_finite, -1.0, 1.0)[:, None, None]
            self.constraints.append(self._fit_process(features, signs, np.zeros_like(signs)))

    def to_value(self, output: Array) -> Array:
        """Convert the output of the objective's model to the objective's units."""
        (column,) = self.objective.columns
        ratios = np.expm1(output + self._offsets[column])
        return self._min_value + self._value_scales[column] * ratios

    def to_constraints(self, outputs: Array) -> Array:
        """Convert the outputs of the first of `constraints` to the constraints' units."""
        return self._constraint_scales.flat[self.constraints[0].columns] * np.sinh(outputs)

    def _fit_objective(self, values: Array) -> GaussianProcess:
        self._min_value = values.min()
        # Halving avoids overflow.
        ratios, log_scales, scales = _divide_by_scales((values / 2 - self._min_value / 2)[:, None])
        warped = np.log1p(ratios)
        self._value_scales = 2 * scales[0]
        self._offsets = _compute_quantile(warped[:, 0], self._prior.mean_quantile)
        return self._fit_process(self.features, warped - self._offsets, -warped - log_scales)

    def _fit_constraints(self, values: Array) -> GaussianProcess:
        ratios, log_scales, self._constraint_scales = _divide_by_scales(values)
        return self._fit_process(
            self.features, np.arcsinh(ratios), -np.log(np.hypot(1, ratios)) - log_scales
        )

    def _fit_process(
        self, features: Array, targets: Array, log_derivatives: Array
    ) -> GaussianProcess:
        def select_rows(count: int) -> TrainingSet:
            rows = features[:count], targets[:count], log_derivatives[:count]
            return TrainingSet(*rows, self.region.groups)

        model = fit_gaussian_process(select_rows(OPTIONS.max_fit_count), self._prior)
        if len(features) <= OPTIONS.max_fit_count:
            return model
        return GaussianProcess(select_rows(len(features)), model.theta, model.scale_index)


def _divide_by_scales(values: Array) -> tuple[Array, Array, Array]:
    """Return `values`, of shape (N, k), divided by each scale c; (N, k, w).

    Also return log c relative to the largest magnitude, and c itself; both (k, w).
    """
    largest = np.maximum(abs(values).max(axis=0), np.finfo(float).tiny)
    values = values / largest
    smallest = _compute_quantile(np.where(values == 0, 1, abs(values)), OPTIONS.min_scale_quantile)
    exponents = np.linspace(1, 0, OPTIONS.scale_count)
    scales = np.maximum(smallest, MIN_SCALE)[:, None] ** exponents
    scales = np.column_stack([scales, np.full(len(scales), LINEAR_SCALE)])
    return values[..., None] / scales, np.log(scales), scales * largest[:, None]


def _compute_quantile(rows: Array, quantile: float) -> Array:
    return np.sort(rows, axis=0)[round(quantile * (len(rows) - 1))]
