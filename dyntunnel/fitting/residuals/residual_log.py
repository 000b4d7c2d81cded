"""The evaluation log of a fit, which keeps the residuals of recent evaluations only."""

from collections import deque
from math import inf, nan

import numpy as np

from dyntunnel.problem.arrays import MAX_STORED_FLOATS, Array
from dyntunnel.problem.evaluation.bounded_cache import MAX_CACHED_POINTS
from dyntunnel.problem.evaluation.budget import Budget
from dyntunnel.problem.evaluation.evaluation_log import EvaluationLog
from dyntunnel.problem.evaluation.incumbent import Incumbent
from dyntunnel.problem.point import WORST_RANK, Evaluation, EvictableArray
from dyntunnel.problem.space.space import Space

from .functions import ComplexResiduals

#: However many residuals there are, one vector per parameter and this many more are kept, which
#: is enough for a finite-difference Jacobian.
EXTRA_RETAINED_VECTORS = 3


class ResidualLog(EvaluationLog):
    def __init__(self, budget: Budget, incumbent: Incumbent, space: Space) -> None:
        super().__init__(budget, incumbent, space)
        #: 0 until an evaluation has had a finite cost.
        self.residual_count = 0
        #: Whether the residuals were complex in that evaluation.
        self.is_complex = False
        #: The residuals of the best evaluation, which are never evicted.
        self.best_residuals: Array | None = None
        self._retained = deque[tuple[EvictableArray, int]]()
        self._retained_floats = 0

    def append(self, xs: Array, keys: list[bytes], evaluations: list[Evaluation]) -> None:
        if evaluations[0].value is not None:
            self.tolerances.correct_ranks(xs, evaluations)
            best_rank, retained = self._incumbent.threshold, self._retained
            for index, evaluation in enumerate(evaluations):
                if jacobian := evaluation.residual_jacobian:
                    self.retain_array(jacobian, jacobian.array)
                if not (holder := evaluation.residuals) or holder.array is None:
                    continue
                # A failed evaluation may return any number of NaNs.
                if len(holder.array) != self.residual_count and evaluation.rank[1] < inf:
                    evaluations[index] = evaluation = self._reconcile_count(evaluation, holder)
                retained.append((holder, len(holder.array)))
                self._retained_floats += len(holder.array)
                if evaluation.rank < best_rank:
                    best_rank, self.best_residuals = evaluation.rank, holder.array
            if self._retained_floats > MAX_STORED_FLOATS:
                self._evict_oldest(xs[0].size)
        super().append(xs, keys, evaluations)

    def retain_array(self, holder: EvictableArray, array: Array | None) -> None:
        """Store `array` in `holder` until it is among the oldest and memory is needed."""
        if array is not None:
            holder.array = array
            self._retained.append((holder, array.size))
            self._retained_floats += array.size

    def _evict_oldest(self, parameter_count: int) -> None:
        min_capacity = (parameter_count + EXTRA_RETAINED_VECTORS) * self.residual_count
        while self._retained_floats > max(MAX_STORED_FLOATS, min_capacity):
            holder, float_count = self._retained.popleft()
            holder.array = None
            self._retained_floats -= float_count

    def _reconcile_count(self, evaluation: Evaluation, holder: EvictableArray) -> Evaluation:
        """The first finite evaluation decides the count, and whether the residuals are complex."""
        assert holder.array is not None
        count = len(holder.array)
        if not self.residual_count:
            self.residual_count, self.is_complex = count, isinstance(holder, ComplexResiduals)
            self.has_large_evaluations = count > MAX_STORED_FLOATS / MAX_CACHED_POINTS
        elif self.is_complex and 2 * count == self.residual_count:
            holder.array = np.append(holder.array, np.zeros(count))
        elif count == 2 * self.residual_count and not self.is_complex:
            # A real model is complex outside its domain. A checkpoint records only the count.
            return evaluation._replace(value=nan, rank=WORST_RANK)
        else:
            raise ValueError(f"fun returned {self.residual_count} residuals, and now {count}")
        return evaluation
