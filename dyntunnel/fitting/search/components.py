"""The portfolio of a fit, and its variant of early stopping."""

from dataclasses import dataclass

from dyntunnel.escapes.portfolio import CONSTRAINED, remove_unsupported
from dyntunnel.local.early_stopping import OPTIONS as EARLY_STOPPING_OPTIONS
from dyntunnel.local.early_stopping import EarlyStopping
from dyntunnel.problem.point import Point
from dyntunnel.problem.problem import Problem

#: The weights of the escapes in every fit, and those added if there are integer parameters.
FIT_WEIGHTS = {"decades": 4, "pursuit": 6, "yao": 0.4}
INTEGER_WEIGHTS = {"hop": 4}


@dataclass(frozen=True)
class FitEarlyStoppingOptions:
    #: A descent within this fraction of the best cost may lead to an equivalent solution.
    competitive_cost_fraction: float = 0.3
    #: The factor on the gain that such a descent needs in order to continue.
    competitive_gain_factor: float = 1e-7


OPTIONS = FitEarlyStoppingOptions()


def select_fit_escapes(problem: Problem) -> dict[str, float]:
    return remove_unsupported(
        problem,
        {
            **(INTEGER_WEIGHTS if problem.space.whole.size else {}),
            **(CONSTRAINED if problem.constrained else {}),
            **FIT_WEIGHTS,
        },
    )


class FitEarlyStopping(EarlyStopping):
    def _get_window(self) -> int:
        """Gauss-Newton steps converge fast, so the short window serves with a Jacobian too."""
        return EARLY_STOPPING_OPTIONS.window

    def _compute_min_gain(self, point: Point, gap: float) -> float:
        is_competitive = gap < OPTIONS.competitive_cost_fraction * self._problem.minima.best.fun
        factor = OPTIONS.competitive_gain_factor if is_competitive else 1
        return super()._compute_min_gain(point, gap) * factor
