"""The quality of the best fit, which sets the cost tolerance and the stagnation limit.

The factors are this project's heuristics.
"""

from contextlib import suppress
from dataclasses import dataclass
from math import inf

from dyntunnel.fitting.residuals.fit_problem import get_fit
from dyntunnel.fitting.solvers.damping import compute_cost_tolerance
from dyntunnel.fitting.solvers.variable_projection import VariableProjection
from dyntunnel.problem.minima import Minima
from dyntunnel.problem.point import Point
from dyntunnel.problem.problem import Problem
from dyntunnel.problem.stopping import PhaseEnded
from dyntunnel.problem.tolerances import SUMMATION_ROUNDING

from .evidence import Evidence, assess_evidence, is_cost_negligible


@dataclass(frozen=True)
class FitAssessmentOptions:
    #: The weight of a linear parameter in the stagnation limit, since it is solved for directly.
    linear_weight: float = 0.25
    #: The factor on the stagnation limit while the best fit is poor, or the model is noisy.
    poor_fit_stagnation_factor: float = 4
    #: The same while the residuals are almost entirely a smooth curve, or are autocorrelated
    #: while terms cancel.
    gross_misfit_stagnation_factor: float = 12
    #: The same for a model with step parameters, whose descents are random searches.
    step_stagnation_factor: float = 16
    #: The factors for moderate and for strong evidence. The second is positive only so that an
    #: infinite limit stays infinite.
    moderate_evidence_factor: float = 0.12
    strong_evidence_factor: float = 1e-9
    #: A fit may be exact if its cost is below this multiple of the cost's rounding error.
    exact_cost_factor: float = 10
    #: Canceling terms inflate the estimated rounding error of the cost. Unless the fit is exact, it
    #: is capped at this fraction.
    max_rounding_fraction: float = 1e-5


OPTIONS = FitAssessmentOptions()


class FitAssessment:
    def __init__(self, minima: Minima) -> None:
        self._minima = minima
        self.is_exact = False
        #: Whether the cost is a sum of squares above rounding level, as Gauss-Newton steps assume.
        self.is_cost_quadratic = False
        #: The estimated rounding error of the best cost, and the cap on that of similar costs.
        self.cost_resolution, self.max_rounding = 0.0, inf
        self._is_autocorrelated = self._is_gross_misfit = False
        self._evidence = Evidence.WEAK
        #: The point at which the evidence was assessed.
        self._assessed: Point | None = None

    @property
    def is_evidence_current(self) -> bool:
        return self._assessed is not None and self._minima.level(self._assessed, self._minima.best)

    def get_evidence(self) -> Evidence:
        return self._evidence if self.is_evidence_current else Evidence.WEAK

    def record_best_fit(self, problem: Problem, best: Point) -> None:
        """Update the rounding error of the cost and the goodness of fit."""
        fit = get_fit(problem)
        rounding = SUMMATION_ROUNDING * problem.state_of(VariableProjection).model_norm
        resolution = compute_cost_tolerance(best.fun, 0, rounding)
        self.is_exact = False
        if best.fun <= OPTIONS.exact_cost_factor * resolution:
            with suppress(PhaseEnded):
                self.is_exact = is_cost_negligible(problem, best)
        self.is_cost_quadratic = not self.is_exact and not fit.loss.rho
        self.max_rounding = inf if self.is_exact else OPTIONS.max_rounding_fraction * best.fun
        self.cost_resolution = min(resolution, self.max_rounding)
        self._is_autocorrelated = not self.is_exact and fit.is_misfit(best)
        self._is_gross_misfit = self._is_autocorrelated and fit.is_gross_misfit(best)

    def update_evidence(self, problem: Problem, best: Point) -> None:
        self._evidence = assess_evidence(problem, best, self.is_exact, self._is_autocorrelated)
        self._assessed = best

    def record_confirmation(self) -> None:
        """Record that an independent descent has reached the same cost."""
        self._evidence = Evidence.STRONG

    def compute_stagnation_factor(self, problem: Problem, is_noisy: bool) -> float:
        structure = problem.state_of(VariableProjection)
        linear_count = 0 if problem.constrained else len(structure.linear)
        factor = 1 - (1 - OPTIONS.linear_weight) * linear_count / problem.space.size
        evidence = Evidence.WEAK if is_noisy else self.get_evidence()
        if evidence == Evidence.STRONG:
            return OPTIONS.strong_evidence_factor
        if evidence == Evidence.MODERATE:
            return factor * OPTIONS.moderate_evidence_factor
        if structure.step_parameters.size:
            return factor * OPTIONS.step_stagnation_factor
        is_degenerate = self._is_autocorrelated and structure.has_canceling_terms
        if (self._is_gross_misfit or is_degenerate) and not is_noisy:
            return factor * OPTIONS.gross_misfit_stagnation_factor
        is_poor = self._is_autocorrelated or structure.has_only_weak_terms
        return factor * (OPTIONS.poor_fit_stagnation_factor if is_poor or is_noisy else 1)
