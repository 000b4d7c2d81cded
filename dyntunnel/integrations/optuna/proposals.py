"""Propose a trial's parameters from the other trials, where each may have different parameters.

A global step models every parameter, with an inactive one imputed by the center of its range. A
trust-region step models only the parameters of the trial at its center, so that other branches add
no dimensions. The latter rule is this project's heuristic.

Notation: a point has a column for each of D parameters, and is NaN where one is inactive.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import compress
from typing import Any

import numpy as np
from optuna.distributions import BaseDistribution
from optuna.trial import FrozenTrial, TrialState

from dyntunnel.api.surrogate_plan import MAX_SURROGATE_VARIABLES
from dyntunnel.problem.arrays import Array, Mask
from dyntunnel.surrogates.bayesian.observations import Observations
from dyntunnel.surrogates.bayesian.policy import select_center
from dyntunnel.surrogates.bayesian.proposals import propose_point

from .parameters import Parameter, build_parameter, build_parameter_space
from .trials import read_results


@dataclass(frozen=True)
class SamplerOptions:
    #: A parameter's range spans those of this many of its latest trials. A range that depends on
    #: another parameter is then covered, and a change by the user soon takes effect.
    range_trial_count: int = 10
    #: The latest running trials to avoid. Trials of a killed process stay in that state.
    max_pending_count: int = 100


OPTIONS = SamplerOptions()


def infer_parameters(trials: Sequence[FrozenTrial]) -> dict[str, Parameter]:
    """Return each parameter with more than one value that any of `trials` has, sorted by name."""
    distributions: dict[str, list[BaseDistribution]] = defaultdict(list)
    for trial in sorted(trials, key=lambda trial: -trial.number):
        for name, distribution in trial.distributions.items():
            distributions[name].append(distribution)
    parameters = {
        name: build_parameter(distributions[name][: OPTIONS.range_trial_count])
        for name in sorted(distributions)
    }
    return {
        name: parameter
        for name, parameter in parameters.items()
        if parameter.lower < parameter.upper
    }


class StudyPoints:
    """The finished and the running trials, as points of the parameters."""

    def __init__(
        self,
        parameters: Mapping[str, Parameter],
        finished: Sequence[FrozenTrial],
        pending: Sequence[Mapping[str, Any]],
        sign: float,
        trial_number: int,
    ) -> None:
        """`pending` holds the parameters of the running trials, and `sign` is -1 to maximize."""
        self._parameters = parameters
        points, is_usable = _encode_points(parameters, [trial.params for trial in finished])
        finished, self._points = list(compress(finished, is_usable)), points[is_usable]
        points, is_usable = _encode_points(parameters, pending[-OPTIONS.max_pending_count :])
        self._pending_points = points[is_usable]
        # A failed trial may have ended before requesting all of its parameters.
        has_failed = np.array([trial.state == TrialState.FAIL for trial in finished], dtype=bool)
        self._tried_points = self._points[~has_failed]
        self._is_constrained = any(trial.constraints for trial in finished)

        space = build_parameter_space(list(parameters.values()), self._is_constrained)
        self._box_center = space.from_unit((space.lower + space.upper) / 2)
        units = space.to_units(_impute_inactive(self._points, self._box_center))
        values, constraints = read_results(finished, units, sign)
        self._observations = Observations(
            space=space,
            units=units,
            values=values,
            constraints=constraints,
            violations=constraints.max(axis=1, initial=0),
            pending=space.to_units(_impute_inactive(self._pending_points, self._box_center)),
            # The step's index becomes the trial's number, which no other process can have.
            dropped_count=trial_number - len(units) - len(self._pending_points),
        )

    def propose_parameters(self, seed: int) -> dict[str, Any]:
        """Return a value for each parameter, or nothing if every point has been tried."""
        center_index = select_center(self._observations, budget=np.inf)
        point = self._propose_point(center_index, seed)
        if point is None and center_index is not None:
            point = self._propose_point(None, seed)
        if point is None:
            return {}
        pairs = zip(self._parameters.items(), point, strict=True)
        return {name: parameter.decode(encoded) for (name, parameter), encoded in pairs}

    def _propose_point(self, center_index: int | None, seed: int) -> Array | None:
        observations, base = self._observations, self._select_best_values()
        is_varied = np.ones(len(base), dtype=bool)
        if center_index is not None:
            is_varied = ~np.isnan(self._points[center_index])
            base = _impute_inactive(self._points[center_index], base)
        # Above the model's limit, a random subset of the parameters varies.
        rng = np.random.default_rng([seed, observations.step_index])
        is_varied[rng.permutation(np.flatnonzero(is_varied))[MAX_SURROGATE_VARIABLES:]] = False
        if not is_varied.all():
            observations = self._restrict_observations(is_varied, base)

        def expand_point(x: Array) -> Array:
            point = base.copy()
            point[is_varied] = x
            return point

        x = propose_point(
            observations, center_index, seed, is_allowed=lambda x: self._is_new(expand_point(x))
        )
        return None if x is None else expand_point(x)

    def _select_best_values(self) -> Array:
        """Return each parameter's value in the best point that has it, or its range's center."""
        rows = np.vstack([self._points[self._observations.order], self._box_center])
        return rows[np.isnan(rows).argmin(axis=0), np.arange(rows.shape[1])]

    def _restrict_observations(self, is_varied: Mask, base: Array) -> Observations:
        """Keep only the varied parameters, and impute the inactive ones from `base`."""
        varied = list(compress(self._parameters.values(), is_varied))
        space = build_parameter_space(varied, self._is_constrained)
        units, pending = (
            space.to_units(_impute_inactive(points, base)[:, is_varied])
            for points in (self._points, self._pending_points)
        )
        return replace(self._observations, space=space, units=units, pending=pending)

    def _is_new(self, point: Array) -> bool:
        """Return whether `point` differs from each trial in a parameter that the trial has."""
        return not (_impute_inactive(self._tried_points, point) == point).all(axis=1).any()


def _impute_inactive(points: Array, base: Array) -> Array:
    return np.where(np.isnan(points), base, points)


def _encode_points(
    parameters: Mapping[str, Parameter], rows: Sequence[Mapping[str, Any]]
) -> tuple[Array, Mask]:
    """Return the points, and which of them have a parameter and are within the ranges."""
    points = np.empty((len(rows), len(parameters)))
    is_outside = np.zeros(len(rows), dtype=bool)
    for column, (name, parameter) in zip(points.T, parameters.items(), strict=True):
        column[:] = [parameter.encode(row[name]) if name in row else np.nan for row in rows]
        is_outside |= (column < parameter.lower) | (column > parameter.upper)
    return points, ~is_outside & ~np.isnan(points).all(axis=1)
