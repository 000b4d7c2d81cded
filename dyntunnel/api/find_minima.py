"""`find_minima`, the entry point that enumerates all local minima."""

from collections.abc import Callable
from typing import Any, Unpack

from scipy.optimize import OptimizeResult

from dyntunnel.problem.functions.objective import Objective
from dyntunnel.search.goals.minima_enumeration import MinimaEnumeration

from .arguments import RunKeywords, Start
from .minimize import solve_goal


def find_minima(
    fun: Callable[..., Any] | Objective,
    x0: Start = None,
    args: Any = (),
    **options: Unpack[RunKeywords],
) -> OptimizeResult:
    """Enumerate the local minima of a function, regardless of their values.

    Each minimum is listed once, and only after a descent from a nearby point has returned to it.
    Minima on a bound or a constraint are included. Without a budget, the search ends when further
    minima have become unlikely.

    Parameters
    ----------
    fun, x0, args
        As in `minimize`. The objective must be deterministic, apart from negligible noise.
    **options
        All keywords of `minimize`.

    Returns
    -------
    scipy.optimize.OptimizeResult
        As from `minimize`, with up to 10,000 ``minima``. ``completeness`` estimates the fraction of
        all minima that were found, from the number that only one descent has reached.

    Examples
    --------
    >>> import dyntunnel
    >>> def double_well(x):
    ...     return (x[0] ** 2 - 1) ** 2 + 0.3 * x[0]
    >>> result = dyntunnel.find_minima(double_well, bounds=[(-2, 2)], rng=0)
    >>> [minimum.x.round(2) for minimum in result.minima]
    [array([-1.04]), array([0.96])]
    """
    return solve_goal(fun, x0, args, MinimaEnumeration, **options)
