"""Allocation of evaluations to escapes: stride scheduling with adaptive weights.

Source: C. A. Waldspurger and W. E. Weihl, "Stride Scheduling: Deterministic Proportional-Share
Resource Management", 1995. Each escape has a virtual time, which advances by the cost of each call
divided by the escape's weight, and the escape with the earliest virtual time runs next. The
adaptation of the weights is this project's heuristic. An escape is *late* if it sets
``pays_late = True``: like CMA-ES, it improves only near the end of a long call.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from dyntunnel.escapes import Escape
from dyntunnel.problem.problem import Problem
from dyntunnel.registry import ESCAPES


@dataclass(frozen=True)
class SchedulerOptions:
    #: An escape that improves on every call has 1 + this many times its base weight.
    success_bonus: float = 5
    #: The smoothing factor of the exponential moving average of success.
    success_smoothing: float = 0.3
    #: Evaluations per variable without improvement that halve an escape's weight.
    weight_half_life: int = 50
    #: Evaluations per variable in a typical call.
    typical_cost: int = 30
    #: Evaluations per variable allocated to a late escape's first call, and at most to any call.
    initial_allowance: int = 400
    max_allowance: int = 20_000
    #: A late escape's allowance, as a multiple of its longest call so far.
    allowance_growth: float = 4
    #: A late call takes the escape's entire remaining share if that is below this multiple of its
    #: allowance, so that the end of the run does not cut off a further call.
    final_allowance_factor: float = 3
    #: A call starts once the escape has earned this fraction of its cost.
    start_credit_fraction: float = 0.25


OPTIONS = SchedulerOptions()


@dataclass
class EscapeStatistics:
    """One escape's cost and success so far, which determine its weight."""

    name: str
    escape: Escape
    variable_count: int
    virtual_time: float = 0.0
    base_weight: float = 1.0
    success_rate: float = 0.0
    cost_since_improvement: int = 0
    max_cost: int = 0
    #: The number of coroutines that are running this escape.
    active_calls: int = 0

    @property
    def improves_late(self) -> bool:
        return getattr(self.escape, "pays_late", False)

    @property
    def weight(self) -> float:
        if self.improves_late:
            return self.base_weight
        decay = 1 + self.cost_since_improvement / (OPTIONS.weight_half_life * self.variable_count)
        return self.base_weight * (1 + OPTIONS.success_bonus * self.success_rate) / decay

    def compute_allowance(self, final_virtual_time: float, remaining: float) -> float:
        """Return the evaluations for the next call, when the run has `remaining` left."""
        count = self.variable_count
        if not self.improves_late:
            return OPTIONS.typical_cost * count
        allowance = max(OPTIONS.allowance_growth * self.max_cost, OPTIONS.initial_allowance * count)
        allowance = min(allowance, OPTIONS.max_allowance * count)
        remaining_quota = min(self.weight * (final_virtual_time - self.virtual_time), remaining)
        is_final_call = remaining_quota < OPTIONS.final_allowance_factor * allowance
        return remaining_quota if is_final_call else allowance

    def compute_priority(self, allowance: float) -> tuple[bool, int, float]:
        """Return a sort key. Last come calls too short to be useful, then escapes in use."""
        count = self.variable_count
        min_allowance = max(
            min(self.max_cost, OPTIONS.initial_allowance * count), OPTIONS.typical_cost * count
        )
        is_too_short = self.improves_late and allowance < min_allowance
        start_time = self.virtual_time + OPTIONS.start_credit_fraction * allowance / self.weight
        return is_too_short, self.active_calls, start_time


class Allocation(NamedTuple):
    """The escape to call next, and its evaluation budget for that call."""

    statistics: EscapeStatistics
    #: The number of evaluations that the call may plan for.
    allowance: float

    @property
    def named_escape(self) -> tuple[str, Escape]:
        return self.statistics.name, self.statistics.escape


class Scheduler:
    def __init__(
        self,
        escapes: list[tuple[str, Escape] | str],
        variable_count: int,
        select_portfolio: Callable[[Problem], dict[str, float]],
        adapt_escape: Callable[[Escape], Escape],
    ) -> None:
        """`select_portfolio` gives the weights that the entry "auto" in `escapes` stands for."""
        self._variable_count, self._virtual_time = variable_count, 0.0
        self._select_portfolio = select_portfolio if "auto" in escapes else None
        self._adapt_escape = adapt_escape
        self._explicit = [
            self._create_entry(*escape) for escape in escapes if isinstance(escape, tuple)
        ]
        self._portfolio: dict[str, EscapeStatistics] = {}

    def allocate(self, problem: Problem, remaining: float) -> Allocation:
        """Choose the next escape. The run ends after `remaining` evaluations unless it improves."""
        entries = self._explicit + self._update_portfolio(problem)
        consumed = sum(entry.weight * entry.virtual_time for entry in entries)
        final_virtual_time = (consumed + remaining) / sum(entry.weight for entry in entries)
        entry, allowance = min(
            ((entry, entry.compute_allowance(final_virtual_time, remaining)) for entry in entries),
            key=lambda candidate: candidate[0].compute_priority(candidate[1]),
        )
        entry.active_calls += 1
        self._virtual_time = max(self._virtual_time, entry.virtual_time)
        return Allocation(entry, max(allowance, OPTIONS.typical_cost * self._variable_count))

    def record_outcome(self, allocation: Allocation, cost: int, improved: bool) -> None:
        entry = allocation.statistics
        entry.active_calls -= 1
        entry.cost_since_improvement = 0 if improved else entry.cost_since_improvement + cost
        entry.success_rate += OPTIONS.success_smoothing * (improved - entry.success_rate)
        entry.max_cost = max(entry.max_cost, cost)
        entry.virtual_time += max(cost, 1) / entry.weight

    def _create_entry(self, name: str, escape: Escape) -> EscapeStatistics:
        escape = self._adapt_escape(escape)
        return EscapeStatistics(name, escape, self._variable_count, self._virtual_time)

    def _update_portfolio(self, problem: Problem) -> list[EscapeStatistics]:
        """Return the portfolio's current escapes, which together weigh as much as one other."""
        weights = self._select_portfolio(problem) if self._select_portfolio else {}
        total = sum(weights.values())
        for name, weight in weights.items():
            if name not in self._portfolio:
                self._portfolio[name] = self._create_entry(*ESCAPES.resolve("escape", name))
            self._portfolio[name].base_weight = weight / total
        return [self._portfolio[name] for name in weights]
