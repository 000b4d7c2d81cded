"""The best point of a run, which is the one that the run returns."""

from math import inf
from typing import NamedTuple

from dyntunnel.problem.arrays import Array
from dyntunnel.problem.point import WORST_RANK, Evaluation
from dyntunnel.problem.stopping import Status

from .budget import Budget

#: A value at or below this is taken to be an overflow of an objective that is unbounded below.
OVERFLOW_THRESHOLD = -1e300
#: A noisy mean reaches `target` when it is this many standard errors below it.
TARGET_STANDARD_ERRORS = 2.0


class LogEntry(NamedTuple):
    x: Array
    evaluation: Evaluation
    #: The run's evaluation count, including this evaluation.
    nfev: int


class Incumbent:
    """Holds the best entry, and stops the run through `budget` when that reaches the target."""

    def __init__(self, budget: Budget) -> None:
        self._budget = budget
        self.entry: LogEntry | None = None
        #: An evaluation of lower rank replaces `entry`.
        self.threshold = WORST_RANK
        #: The standard error of the entry's value; 0 unless the objective is noisy.
        self.standard_error = 0.0
        #: A good entry from which no descent has started yet. The driver descends from it next.
        self.unrefined: LogEntry | None = None

    def replace_entry(self, entry: LogEntry) -> None:
        self.entry, self.threshold = entry, entry.evaluation.rank
        target = self._budget.limits.target - TARGET_STANDARD_ERRORS * self.standard_error
        if self.threshold <= (0.0, max(target, OVERFLOW_THRESHOLD)):
            is_overflow = self.threshold[1] <= OVERFLOW_THRESHOLD
            self._budget.stop_status = Status.UNBOUNDED if is_overflow else Status.TARGET

    def accept_single_values(self, standard_error: float) -> None:
        """Let a lower value replace the entry, even an estimate, because the noise is small."""
        self.standard_error = standard_error
        if self.entry:
            self.threshold = self.entry.evaluation.rank

    def set_estimate(
        self, x: Array, mean: Evaluation, standard_error: float, is_replicated: bool
    ) -> None:
        """Set the entry to a mean of noisy values. From now on no single value replaces it."""
        self.entry, self.standard_error = LogEntry(x, mean, self._budget.nfev), standard_error
        self.threshold = (-inf, -inf)
        upper_bound = (mean.rank[0], mean.rank[1] + TARGET_STANDARD_ERRORS * standard_error)
        if is_replicated and upper_bound <= (0.0, self._budget.limits.target):
            self._budget.stop_status = Status.TARGET
