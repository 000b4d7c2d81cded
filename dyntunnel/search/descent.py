"""Run a local optimizer once, and return the outcome as a `Descent`."""

from collections.abc import Callable
from typing import Any, NamedTuple

from dyntunnel.local import LocalOptimizer
from dyntunnel.local.integer.neighborhood_search import NeighborhoodSearch
from dyntunnel.local.interface import check_returned_point
from dyntunnel.problem.arrays import Array
from dyntunnel.problem.evaluation.descent_options import DescentOptions
from dyntunnel.problem.point import Point
from dyntunnel.problem.problem import Problem
from dyntunnel.problem.space.mixed_integer import MixedIntegerSpace
from dyntunnel.problem.stopping import PhaseEnded

from .result import NO_ESCAPE


class Descent(NamedTuple):
    """The outcome of one call of the local optimizer."""

    start: Point
    #: The point that the local optimizer returned, or None if it was stopped early.
    end: Point | None
    lowest: Point
    stalled: bool
    #: The escape that proposed `start`.
    escape_name: str
    tunnel_path: list[Point]
    descent_path: list[Point]


def run_descent(
    problem: Problem,
    start: Point,
    local: LocalOptimizer,
    subsequent_local: LocalOptimizer,
    options: DescentOptions,
    escape_name: str,
) -> Descent:
    """Descend with `local`. After each integer step, `subsequent_local` takes over."""
    evaluator = problem.evaluator
    tunnel_path = [start] if escape_name == NO_ESCAPE else [*evaluator.phase.path, start]
    evaluator.begin_phase(start, options)
    space = problem.space
    if isinstance(space, MixedIntegerSpace) and not getattr(local, "handles_integers", False):
        search = NeighborhoodSearch(problem, space, subsequent_local)
        end = evaluate_result(problem, lambda: search.run(start, local))
    else:
        end = evaluate_result(problem, lambda: check_returned_point(local(problem, start.x.copy())))
    phase = evaluator.phase
    lowest = phase.lowest or start
    descent_path = [start, *phase.path, lowest]
    return Descent(start, end, lowest, phase.stalled, escape_name, tunnel_path, descent_path)


def evaluate_start(problem: Problem, x: Array) -> Point | None:
    """Evaluate the start of a descent in a phase of its own."""
    problem.evaluator.begin_phase()
    return evaluate_result(problem, lambda: x) or problem.lowest


def evaluate_result(problem: Problem, call_component: Callable[[], Any]) -> Point | None:
    """Evaluate the x that a component returns. Return None if there is none or the phase ends."""
    try:
        x = call_component()
        return None if x is None else problem.evaluate(x)
    except PhaseEnded:
        return None
