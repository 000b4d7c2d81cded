"""The residuals and Jacobian that the search has computed at the fit that it returns.

A model that fails at random may fail when that fit is evaluated again, and an exhausted budget
allows no retry. The log evicts old residuals, so these are kept separately.
"""

from typing import NamedTuple

import numpy as np

from dyntunnel.fitting.residuals.residual_access import MAX_BLOCK_FLOATS
from dyntunnel.fitting.solvers.model_structure import Linearization
from dyntunnel.problem.arrays import Array
from dyntunnel.problem.point import Evaluation, EvictableArray, Point

#: A Jacobian is valid for a point whose parameters agree with its own to this fraction.
JACOBIAN_REUSE_TOLERANCE = 1e-5


class StoredFit(NamedTuple):
    #: None if its residuals are no longer available.
    evaluation: Evaluation | None = None
    #: The transposed Jacobian in the free parameters, if a descent has converged there.
    jacobian_rows: Array | None = None


class FitStore:
    def __init__(self) -> None:
        self._evaluations: dict[bytes, Evaluation] = {}
        self._linearization: Linearization | None = None

    def retain_points(self, *points: Point | None) -> None:
        """Keep the residuals of `points` unless they are large, and release all others."""
        previous, self._evaluations = self._evaluations, {}
        for point in filter(None, points):
            key, holder = point.x.tobytes(), point.evaluation.residuals
            if key in previous:
                self._evaluations[key] = previous[key]
            elif holder and holder.array is not None and holder.array.size <= MAX_BLOCK_FLOATS:
                self._evaluations[key] = _attach_residuals(point.evaluation, holder.array)

    def retain_linearization(self, linearization: Linearization | None, x: Array) -> None:
        if _is_valid_at(linearization, x):
            self._linearization = linearization

    def get_fit(self, x: Array, best: Point, best_residuals: Array | None) -> StoredFit:
        """Return what is known at `x`, which is one of the retained points or the run's `best`."""
        evaluation, linearization = self._evaluations.get(x.tobytes()), self._linearization
        if best_residuals is not None and best.fun < np.inf and np.array_equal(x, best.x):
            evaluation = _attach_residuals(best.evaluation, best_residuals)
        rows = linearization.rows if linearization and _is_valid_at(linearization, x) else None
        return StoredFit(evaluation, rows)


def _attach_residuals(evaluation: Evaluation, residuals: Array) -> Evaluation:
    """Return a copy of `evaluation` from which the log cannot evict `residuals`."""
    holder_type = type(evaluation.residuals) if evaluation.residuals else EvictableArray
    return evaluation._replace(residuals=holder_type(residuals))


def _is_valid_at(linearization: Linearization | None, x: Array) -> bool:
    return linearization is not None and bool(
        np.all(abs(linearization.x - x) <= JACOBIAN_REUSE_TOLERANCE * abs(x))
    )
