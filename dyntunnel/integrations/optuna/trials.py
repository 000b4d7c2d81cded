"""Select a bounded number of a study's trials, and read their results as arrays.

Notation: there are N selected trials and m named constraints. `sign` is -1 for a study that
maximizes, and otherwise 1.
"""

from collections.abc import Sequence
from itertools import compress
from math import inf, nan

import numpy as np
from optuna.trial import FrozenTrial, TrialState
from scipy.spatial.distance import cdist

from dyntunnel.problem.arrays import Array, Mask
from dyntunnel.surrogates.bayesian.observations import select_retained


class TrialWindow:
    """The best and the latest finished trials. An update reads only the trials that can change."""

    def __init__(self, sign: float) -> None:
        self.sign = sign
        #: Both are in the order of their numbers.
        self.finished: list[FrozenTrial] = []
        self.unfinished: list[FrozenTrial] = []
        self._last_trial: FrozenTrial | None = None

    def is_prefix_of(self, trials: Sequence[FrozenTrial]) -> bool:
        """Return whether `trials` continue those of the last update, rather than another study."""
        last = self._last_trial
        return last is None or (
            last.number < len(trials) and trials[last.number].datetime_start == last.datetime_start
        )

    def update(self, trials: Sequence[FrozenTrial]) -> None:
        """`trials` are all of the study's, so that each one's number is its index."""
        unread = [trials[trial.number] for trial in self.unfinished]
        unread += trials[self._last_trial.number + 1 if self._last_trial else 0 :]
        self._last_trial = trials[-1]
        self.unfinished = [trial for trial in unread if not trial.state.is_finished()]
        finished = self.finished + [trial for trial in unread if trial.state.is_finished()]
        finished.sort(key=lambda trial: trial.number)
        ranks = [self._compute_rank(trial) for trial in finished]
        order = np.array(sorted(range(len(ranks)), key=ranks.__getitem__), dtype=np.intp)
        self.finished = [finished[index] for index in select_retained(order)]

    def _compute_rank(self, trial: FrozenTrial) -> tuple[float, float]:
        if trial.state != TrialState.COMPLETE or trial.value is None:
            return inf, inf
        return max([0, *trial.constraints.values()]), self.sign * trial.value


def read_results(trials: Sequence[FrozenTrial], units: Array, sign: float) -> tuple[Array, Array]:
    """Return the values to minimize, NaN for a failure, (N,); and the constraints, (N, m)."""
    is_complete = np.array([trial.state == TrialState.COMPLETE for trial in trials], dtype=bool)
    constraints = _read_constraints(trials, units, is_complete)
    values = sign * np.array([trial.value for trial in trials], dtype=float)
    values[~is_complete] = nan
    is_reference = np.isfinite(values)
    is_feasible = is_reference & (constraints <= 0).all(axis=1)
    # A pruned trial must not become the incumbent, since Optuna would not report it.
    floor = np.nextafter(values[is_feasible].min(), inf) if is_feasible.any() else -inf
    references = list(compress(trials, is_reference))
    curves: dict[int, Array] = {}
    for index, trial in enumerate(trials):
        if trial.state == TrialState.PRUNED and (step := trial.last_step) is not None:
            if step not in curves:
                curves[step] = _tabulate_final_values(references, step, sign)
            estimate = _estimate_final_value(sign * trial.intermediate_values[step], curves[step])
            values[index] = np.maximum(estimate, floor)
    return values, constraints


def _read_constraints(trials: Sequence[FrozenTrial], units: Array, is_complete: Mask) -> Array:
    """A missing value is that of the nearest trial that has one.

    It is at most 0 for a complete trial, which Optuna judges only by the constraints that it set.
    """
    rows = [trial.constraints for trial in trials]
    names = sorted({name for row in rows for name in row})
    constraints = np.array([[row.get(name, nan) for name in names] for row in rows], dtype=float)
    constraints = constraints.reshape(len(rows), len(names))
    for column in constraints.T:
        is_known, is_missing = np.isfinite(column), ~(column > -inf)
        imputed = np.zeros(is_missing.sum())
        if is_known.any():
            imputed = column[is_known][cdist(units[is_missing], units[is_known]).argmin(axis=1)]
        column[is_missing] = np.where(is_complete[is_missing], np.minimum(imputed, 0), imputed)
    return constraints


def _tabulate_final_values(complete_trials: Sequence[FrozenTrial], step: int, sign: float) -> Array:
    """Return the sorted intermediate values at `step`, and the sorted final values; (2, *)."""
    pairs = [(trial.intermediate_values.get(step, nan), trial.value) for trial in complete_trials]
    table = sign * np.array(pairs, dtype=float).reshape(-1, 2)
    return np.sort(table[np.isfinite(table[:, 0])], axis=0).T


def _estimate_final_value(intermediate_value: float, table: Array) -> float:
    """Map a quantile of the intermediate values to the same quantile of the final ones.

    The two may be different metrics. Beyond the worst, the map is linear with its mean slope.
    """
    intermediate_values, final_values = table
    if not len(final_values):
        return nan
    span = np.ptp(intermediate_values)
    slope = np.ptp(final_values) / span if span else 1.0
    excess = np.maximum(intermediate_value - intermediate_values[-1], 0)
    return np.interp(intermediate_value, intermediate_values, final_values) + slope * excess
