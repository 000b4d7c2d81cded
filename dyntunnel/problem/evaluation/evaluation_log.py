"""The log of a run: each evaluation is appended once, which counts, ranks and stores it."""

from itertools import count
from math import inf, isnan, nan

import numpy as np

from dyntunnel.problem.arrays import MAX_STORED_FLOATS, Array
from dyntunnel.problem.point import WORST_RANK, Evaluation, Failure
from dyntunnel.problem.space.discrete_grid import MAX_GRID_POINTS, DiscreteGrid
from dyntunnel.problem.space.space import Space

from .bounded_cache import MAX_CACHED_POINTS, BoundedCache
from .budget import Budget
from .constraint_tolerances import ConstraintTolerances
from .evaluation_table import EvaluationTable
from .incumbent import Incumbent, LogEntry

#: The capacity in floats of a cache whose points may be requested again at any time: those with
#: integer variables, and those that the search did not request.
MAX_LONG_TERM_FLOATS = 50_000_000
#: The number of unrequested real-valued points that are cached, of which at least half are kept.
MAX_UNREQUESTED_POINTS = 100_000
#: When this many retained evaluations are unread, no model is in use, and they are dropped.
MAX_UNREAD_EVALUATIONS = 5000


class EvaluationLog:
    #: Whether evaluations are so large that a runner must append each before making the next.
    has_large_evaluations = False

    def __init__(self, budget: Budget, incumbent: Incumbent, space: Space) -> None:
        self._budget, self._incumbent = budget, incumbent
        self.tolerances = ConstraintTolerances(space)
        self.table = EvaluationTable(space.x_lower.size)
        #: Tracks the evaluated points if the space is finite and small enough to exhaust.
        self.grid = DiscreteGrid.from_space(space)
        #: The first exception or timeout, and the number of evaluations that ended in one.
        self.first_failure: Failure | None = None
        self.failure_count = 0
        capacities = (MAX_CACHED_POINTS, MAX_STORED_FLOATS)
        unrequested_capacities = (MAX_UNREQUESTED_POINTS, MAX_LONG_TERM_FLOATS)
        if space.whole.size:
            capacities = unrequested_capacities = (2 * MAX_GRID_POINTS, MAX_LONG_TERM_FLOATS)
        self._cache = BoundedCache[Evaluation](*capacities)
        self._unrequested = BoundedCache[Evaluation](*unrequested_capacities)
        self._has_unrequested = False
        self._replicate_numbers = count()
        #: The evaluations since the last `take_unread`; None unless a model is built from them.
        self._unread: list[tuple[Array, Evaluation]] | None = None

    def get_cached(self, key: bytes) -> Evaluation | None:
        cached = self._cache.get(key)
        if cached is None and self._has_unrequested:
            cached = self._unrequested.get(key)
        return self.pad_failure(cached) if cached and cached.failure else cached

    def contains_any(self, keys: list[bytes]) -> bool:
        return self._cache.contains_any(keys) or (
            self._has_unrequested and self._unrequested.contains_any(keys)
        )

    def list_keys(self) -> list[bytes]:
        return [*self._cache.list_keys(), *self._unrequested.list_keys()]

    def create_replicate_key(self, x: Array) -> bytes:
        """Return an unused key that starts with the key of `x`, to bypass the cache."""
        return x.tobytes() + b"%d" % next(self._replicate_numbers)

    def clear_cache(self) -> None:
        """Allow all points to be evaluated again, as a noisy objective requires."""
        self._cache.clear()
        self.grid = None

    def retain_unread(self) -> None:
        """Keep the incumbent and all further evaluations for `take_unread`."""
        if self._unread is None:
            entry = self._incumbent.entry
            self._unread = [(entry.x, entry.evaluation)] if entry else []

    def take_unread(self) -> list[tuple[Array, Evaluation]]:
        self.retain_unread()
        unread, self._unread = self._unread, []
        return unread or []

    def append(self, xs: Array, keys: list[bytes], evaluations: list[Evaluation]) -> None:
        """Record evaluations of one kind, made at the leading points of `xs`."""
        first, budget, incumbent = evaluations[0], self._budget, self._incumbent
        if first.gradient is not None or first.residual_jacobian or first.failure:
            for evaluation in evaluations:
                budget.njev += evaluation.gradient is not None or bool(evaluation.residual_jacobian)
        if first.value is None:
            return
        if self.tolerances.are_adaptive:
            self.tolerances.correct_ranks(xs, evaluations)
        for index, evaluation in enumerate(evaluations):
            if evaluation.rank < incumbent.threshold or incumbent.entry is None:
                incumbent.replace_entry(LogEntry(xs[index], evaluation, budget.nfev + index + 1))
        budget.nfev += len(evaluations)
        self.record_rows(xs, evaluations)
        if self._unread is not None:
            self._unread += ((xs[i, ...], evaluation) for i, evaluation in enumerate(evaluations))
            if len(self._unread) > MAX_UNREAD_EVALUATIONS:
                self._unread = None
        if self.grid:
            for x, evaluation in zip(xs, evaluations, strict=False):
                has_failed = isnan(evaluation.value or 0) or evaluation.maxcv == inf
                self.grid.mark_evaluated(x, has_failed)
        if keys:
            self._cache.put(keys, evaluations, _count_floats(xs, first))

    def record_rows(self, xs: Array, evaluations: list[Evaluation]) -> None:
        """Add rows to the table, and replace failures in `evaluations` by padded ones."""
        if self.table.append_rows(xs, evaluations):
            for index, evaluation in enumerate(evaluations):
                if evaluation.failure:
                    self.first_failure = self.first_failure or evaluation.failure
                    self.failure_count += 1
                    evaluations[index] = self.pad_failure(evaluation)

    def append_unrequested(self, x: Array, evaluation: Evaluation, is_cached: bool = True) -> None:
        """Record an evaluation that the search did not request, and offer it as a start."""
        appended = [evaluation]
        self.append(x[None], [], appended)  # This may replace the entry with a reranked one.
        evaluation = evaluation if evaluation.failure else appended[0]
        if evaluation.value is not None and is_cached:
            self._unrequested.put([x.tobytes()], [evaluation], _count_floats(x[None], evaluation))
            self._has_unrequested = True
            if self._cache.get(x.tobytes()):
                self.replace_cached(x, evaluation)
            unrefined = self._incumbent.unrefined
            if evaluation.rank < (unrefined.evaluation.rank if unrefined else WORST_RANK):
                self._incumbent.unrefined = LogEntry(x, evaluation, self._budget.nfev)

    def append_reported(self, x: Array, evaluation: Evaluation) -> LogEntry | None:
        """Record a point that a component evaluated and counted itself.

        Return its entry if it is the new incumbent.
        """
        self.replace_cached(x, evaluation)
        if evaluation.rank < self._incumbent.threshold or self._incumbent.entry is None:
            self._incumbent.replace_entry(entry := LogEntry(x, evaluation, self._budget.nfev))
            return entry
        return None

    def append_excluded(self, x: Array, evaluation: Evaluation) -> None:
        """Record a point that `keep_feasible` excludes. It is the result if all points are."""
        if self.grid:
            self.grid.mark_evaluated(x, has_failed=False)
        if self._incumbent.entry is None and evaluation.rank[1] == inf:
            self._incumbent.entry = LogEntry(x, evaluation, self._budget.nfev)

    def replace_cached(self, x: Array, evaluation: Evaluation) -> None:
        self._cache.put([x.tobytes()], [evaluation], _count_floats(x[None], evaluation))

    def pad_failure(self, evaluation: Evaluation) -> Evaluation:
        """Give a failed evaluation as many constraint values as the others have, all NaN."""
        if self._incumbent.entry is None:
            return evaluation
        best = self._incumbent.entry.evaluation
        return evaluation._replace(g=np.full(len(best.g), nan), h=np.full(len(best.h), nan))


def _count_floats(xs: Array, evaluation: Evaluation) -> int:
    """Return the approximate size of a cache entry for a point of the batch `xs`."""
    constraint_count = len(evaluation.g) + len(evaluation.h)
    row_count = 1 + (evaluation.gradient is not None)
    row_count += (evaluation.jacobian is not None) * constraint_count
    return row_count * xs.size // len(xs) + constraint_count
