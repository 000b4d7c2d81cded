"""The best point of a noisy objective, by a model's mean, since the lowest value is biased."""

from typing import NamedTuple

import numpy as np

from dyntunnel.problem.arrays import Array

from .observations import Observations
from .proposals import fit_local_model


class Estimate(NamedTuple):
    #: The index of an evaluated point.
    point_index: int
    value: float
    standard_error: float
    constraints: Array


def estimate_best(observations: Observations) -> Estimate:
    """Return the evaluated point with the lowest posterior mean, among those that seem feasible."""
    model = fit_local_model(observations, int(observations.order[0]))
    means, deviations = (output[:, 0] for output in model.objective.predict(model.features))
    constraints = observations.constraints[model.indices]
    violations = observations.violations[model.indices]
    if (is_noisy := observations.noise_deviations[1:] > 0).any():
        predicted, errors = model.constraints[0].predict(model.features)
        upper_bounds = model.to_constraints(predicted + model.margin * errors)
        violations = np.where(is_noisy, upper_bounds, constraints).max(axis=1, initial=0)
        constraints = np.where(is_noisy, model.to_constraints(predicted), constraints)
    best = np.lexsort((means, violations))[0]
    index = int(model.indices[best])
    if not observations.noise_deviations[0]:
        return Estimate(index, float(observations.values[index]), 0.0, constraints[best])
    # The transformation is nonlinear, so convert the ends of the interval, not its width.
    low, value, high = model.to_value(means[best] + deviations[best] * np.array([-1, 0, 1]))
    return Estimate(index, float(value), float(high - low) / 2, constraints[best])
