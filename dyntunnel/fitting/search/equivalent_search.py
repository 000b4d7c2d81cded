"""The search among fits of equal cost: it evaluates candidates and submits them for selection."""

from collections.abc import Callable
from dataclasses import dataclass

from dyntunnel.problem.arrays import Array
from dyntunnel.problem.point import Point
from dyntunnel.problem.problem import Problem
from dyntunnel.search.descent import Descent, evaluate_start
from dyntunnel.search.history import is_significant_improvement

from .equivalent_solutions import (
    OPTIONS,
    count_scan_steps,
    generate_aliases,
    generate_flat_moves,
    generate_null_space_moves,
    generate_sign_changes,
    generate_symmetric_points,
)
from .fit_selection import FitSelection


@dataclass(frozen=True, kw_only=True)
class EquivalentSearch:
    problem: Problem
    selection: FitSelection
    start: Array
    is_default_start: bool
    run_descent: Callable[[Point], Descent]
    #: A candidate may lead to a better fit, which the goal must record.
    record_descent: Callable[[Descent], bool]

    def try_candidates(self, may_be_undetermined: bool) -> None:
        self._try_aliases()
        self._try_sign_changes()
        problem, selection = self.problem, self.selection
        generators = [generate_symmetric_points]
        if may_be_undetermined:
            generators = [generate_flat_moves, *generators, generate_null_space_moves]
        for generate in generators:
            for x in generate(problem, selection.get_current, self.start):
                if selection.is_nearer(x) and (point := evaluate_start(problem, x)):
                    selection.submit_candidate(point)

    def _try_aliases(self) -> None:
        problem, selection, slack = self.problem, self.selection, OPTIONS.alias_cost_slack
        aliases = generate_aliases(
            problem, selection.get_current, self.start, self.is_default_start
        )
        for alias in aliases:
            if not (point := evaluate_start(problem, alias.x)):
                continue
            descent = self.run_descent(point)
            end = descent.lowest
            if is_significant_improvement(end, problem.minima.best):
                self.record_descent(descent)
            if (
                selection.is_equivalent(end, slack)
                and count_scan_steps(problem, end, alias.parameter_index)
                < alias.previous_step_count
            ):
                selection.submit_candidate(end, alias.overrides_start, slack)

    def _try_sign_changes(self) -> None:
        problem, selection = self.problem, self.selection
        for x in generate_sign_changes(problem, selection.get_current, self.start):
            point = evaluate_start(problem, x)
            if point and not selection.submit_candidate(point, self.is_default_start):
                self.record_descent(self.run_descent(point))
                problem.evaluator.begin_phase()
