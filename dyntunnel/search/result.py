"""The result of a run. Pickled results refer to this module and its classes by name."""

from dataclasses import dataclass, field, replace
from math import inf
from typing import Any

from scipy.optimize import OptimizeResult

from dyntunnel.problem.lone import copy_for_user
from dyntunnel.problem.point import Point
from dyntunnel.problem.space.encoding import VariableEncoding
from dyntunnel.problem.stopping import Status

#: The value of `Improvement.escape` for a descent that did not follow an escape.
NO_ESCAPE = "start"
MESSAGES = {
    Status.NO_LOWER_BASIN: "No lower basin was found: evidence of a global minimum, not proof.",
    Status.TARGET: "The target value was reached.",
    Status.MAX_EVALS: "The evaluation budget (max_evals) was reached.",
    Status.MAX_TIME: "The time limit (max_time) was reached.",
    Status.CALLBACK: "The callback requested termination.",
    Status.ALL_FIXED: "The bounds fix every variable.",
    Status.UNBOUNDED: "The objective appears to be unbounded below.",
    Status.INFEASIBLE: "No feasible point was found; x has the smallest constraint violation.",
    Status.NO_FINITE_VALUE: "No finite value of the objective was found.",
    Status.INTERRUPTED: "The run was interrupted, or has not ended yet.",
    Status.RUNAWAY: "There appears to be no minimum: x diverges while f approaches a limit.",
    Status.LIST_FULL: "Too many minima to list, perhaps infinitely many. Narrow the bounds.",
    Status.USED_UP: "Every point of the discrete space was evaluated, so the minimum is certain.",
}


@dataclass(frozen=True)
class Minimum:
    """An entry of ``result.minima``.

    Attributes
    ----------
    x : ndarray or dict
        The minimizer.
    fun : float
        The objective's value there.
    """

    x: Any
    fun: float


@dataclass(frozen=True)
class Improvement:
    """An entry of ``result.history``: a decrease of the best feasible value.

    Attributes
    ----------
    nfev : int
        The number of evaluations at which the run reached this value.
    fun : float
        The new best value.
    escape : str
        The escape that found it, or ``"start"``.
    x : ndarray or dict
        The new best point.
    tunnel, descent : tuple of ndarray
        The points along the path there, for problems of one or two variables.
    """

    nfev: int
    fun: float
    escape: str
    x: Any = field(repr=False)
    tunnel: tuple[Any, ...] = field(default=(), repr=False)
    descent: tuple[Any, ...] = field(default=(), repr=False)


class Result(OptimizeResult):
    """An OptimizeResult that prints only the lengths of its lists and its table."""

    def __repr__(self) -> str:
        lengths = {name: f"[{len(self[name])} entries]" for name in ("minima", "history")}
        if "evaluations" in self:  # A pickled result from release 0.2.0 has none.
            lengths["evaluations"] = f"[{len(self['evaluations']['fun'])} rows]"
        return repr(OptimizeResult(self | lengths))


def decode_result(result: OptimizeResult, variables: VariableEncoding | None) -> OptimizeResult:
    """Convert each point of a final or intermediate result to the form that `fun` receives."""
    if variables is None:
        return result
    decode = variables.to_user
    result.x = decode(result.x)
    if "minima" in result:
        result.minima = [replace(minimum, x=decode(minimum.x)) for minimum in result.minima]
        result.history = [
            replace(
                improvement,
                x=decode(improvement.x),
                tunnel=tuple(map(decode, improvement.tunnel)),
                descent=tuple(map(decode, improvement.descent)),
            )
            for improvement in result.history
        ]
    return result


def build_result(
    summary: OptimizeResult,
    best: Point,
    minima: list[Point],
    history: list[Improvement],
    status: Status,
    message: str,
) -> OptimizeResult:
    """Complete `summary`. `message` is used unless `status` is a failure."""
    if not best.feasible and status != Status.INTERRUPTED:
        status = Status.NO_FINITE_VALUE if best.fun == inf and summary.nfev else Status.INFEASIBLE
    success = status < Status.UNBOUNDED or status == Status.USED_UP
    return Result(
        summary,
        success=success,
        status=status,
        message=message if success else MESSAGES[status],
        minima=[Minimum(copy_for_user(minimum.x), minimum.fun) for minimum in minima],
        history=history,
    )
