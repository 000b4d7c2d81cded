"""Evaluators for subproblems: the same objective in rescaled or fewer coordinates."""

from dataclasses import dataclass
from math import inf

from dyntunnel.problem.arrays import Array
from dyntunnel.problem.point import Evaluation, Point
from dyntunnel.problem.space.space import Space

from .evaluator import ChargeRecorder, Evaluator


@dataclass(frozen=True)
class _ParentRunner:
    """Serves a nested evaluator from its parent, which therefore counts its evaluations too."""

    parent: Evaluator

    @property
    def recorder(self) -> ChargeRecorder | None:
        return self.parent.runner.recorder

    def evaluate_batch(
        self, xs: Array, keys: list[bytes], with_derivatives: bool
    ) -> list[Evaluation]:
        parent = self.parent
        evaluations = parent.submit_batch(xs, keys, with_derivatives)
        # The subproblem terminates by itself, so it is exempt from the limits of the parent phase.
        parent.phase.started_at = parent.phase.improved_at = parent.evaluation_count
        return evaluations


class NestedEvaluator(Evaluator):
    """Evaluates in a subproblem's `Space`, and passes each lowest point on to its parent."""

    is_nested = True

    def __init__(self, parent: Evaluator, space: Space, *, ends_on_stagnation: bool = True) -> None:
        super().__init__(parent.run, space, _ParentRunner(parent))
        self._parent = parent
        self.monitors = [parent.announce_batch]
        if not ends_on_stagnation:
            self._stagnation_limit = inf
            self.begin_phase()

    def is_allowed(self, x: Array) -> bool:
        return self._parent.is_allowed(x)

    def _propagate_lowest(self, point: Point) -> None:
        parent = self._parent
        if parent.phase.lowest is None or point < parent.phase.lowest:
            parent.set_lowest(parent.space.adopt(point))
