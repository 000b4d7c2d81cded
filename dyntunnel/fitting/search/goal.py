"""The goal of a fit: the lowest cost and, among fits of equal cost, the nearest to the start."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from math import inf

import numpy as np
from scipy.optimize import OptimizeResult

from dyntunnel.fitting.residuals.fit_problem import FitDerivativeCache, FitProblem
from dyntunnel.fitting.residuals.residual_access import DataLayout
from dyntunnel.fitting.residuals.residual_log import ResidualLog
from dyntunnel.fitting.solvers.levenberg_marquardt import LevenbergMarquardt
from dyntunnel.fitting.solvers.variable_projection import VariableProjection
from dyntunnel.local import LocalOptimizer
from dyntunnel.local.polish.polish import polish
from dyntunnel.problem.arrays import Array, Indices, compute_norms
from dyntunnel.problem.evaluation.descent_options import AcceptanceTarget, DescentOptions
from dyntunnel.problem.functions.user_functions import Evaluate
from dyntunnel.problem.minima import OPTIONS as MINIMA_OPTIONS
from dyntunnel.problem.point import Point
from dyntunnel.problem.problem import Problem
from dyntunnel.problem.space.space import Space
from dyntunnel.problem.stopping import PhaseEnded, RunEnded, Status
from dyntunnel.search.descent import Descent, evaluate_start
from dyntunnel.search.goals.global_minimum import GlobalMinimumSearch
from dyntunnel.search.history import is_significant_improvement
from dyntunnel.search.noise.optimizer import NoiseOptimizer
from dyntunnel.search.noise.replication import SampleMean
from dyntunnel.search.result import NO_ESCAPE, Minimum
from dyntunnel.search.settings import Settings

from .assessment import FitAssessment
from .components import FitEarlyStopping, select_fit_escapes
from .data_scale_sampling import DataScaleSampling
from .equivalent_search import EquivalentSearch
from .evidence import Evidence
from .fit_selection import FitSelection
from .jacobian_check import check_jacobian
from .jump_search import JumpSearch
from .stored_fit import StoredFit

#: Converts the search's result to that of `least_squares`; see `Goal.finalize_result`.
type Finalize = Callable[[OptimizeResult, Evaluate | None, StoredFit], OptimizeResult]


@dataclass(frozen=True)
class BestFitOptions:
    #: Evaluations per parameter without improvement before SciPy's own descent is run.
    scipy_delay: int = 30
    #: The same before the search for jumps. It also delays the search for equivalent solutions if
    #: the run has no stagnation limit. Other runs search for those at their end.
    equivalence_delay: int = 100
    #: `Goal.max_idle_cost` for real parameters, where a tunnel repeats points only if it has no
    #: alternative, as in a linear model.
    max_idle_cost: int = 1000
    #: The factor on the cost tolerance for agreement with SciPy's less accurate descent.
    scipy_cost_slack: float = 100
    #: A tunnel's lowest point replaces its proposal if it reduces the best cost by this fraction.
    min_tunnel_gain: float = 1e-3
    #: For a noisy model, the final fraction of `max_evals` that is left for the Jacobian.
    final_jacobian_fraction: float = 0.15


OPTIONS = BestFitOptions()


@dataclass(frozen=True, kw_only=True)
class FitSettings:
    """What a fit's search needs in addition to `Settings`."""

    #: Runs once from x0, so that the result is never worse than SciPy's.
    scipy_fit: LocalOptimizer
    finalize: Finalize
    layout: DataLayout
    #: Whether x0 is a default, which says nothing about the solution.
    is_default_start: bool
    #: Selects the start of the first descent instead of such a default.
    initial_sampling: DataScaleSampling | None
    #: Whether the evidence for the best fit may end the search.
    stops_early: bool


class BestFitSearch(GlobalMinimumSearch):
    default_local = "levenberg"
    # Tunnels that use the residuals learn more from each evaluation.
    effort_factor = 0.45
    provides_residuals = True
    # The cost is bounded below, and parameters may be of any magnitude.
    can_diverge = False
    descent_options = DescentOptions(FitEarlyStopping)
    problem_type = FitProblem
    log_type = ResidualLog
    derivative_cache_type = FitDerivativeCache

    def __init__(self, settings: Settings, fit_settings: FitSettings) -> None:
        super().__init__(settings)
        self._fit_settings = fit_settings
        self._context.state[DataLayout, None] = fit_settings.layout
        self._assessment, self._jump_search = FitAssessment(self.minima), JumpSearch()
        is_plain = not settings.functions.is_constrained and not self.space.whole.size
        #: Whether this is an unconstrained, continuous fit by the default descent.
        self._is_standard = is_plain and self.can_polish
        self._pending_scipy_fit = fit_settings.scipy_fit if self._is_standard else None
        self._initial_sampling = fit_settings.initial_sampling if self._is_standard else None
        self._selection = FitSelection(self.minima, settings, fit_settings.is_default_start)
        #: The best fit at the last search for equivalent solutions.
        self._last_searched: Point | None = None
        self._has_checked_jacobian = False

    @property
    def max_idle_cost(self) -> int:
        return super().max_idle_cost if self.space.whole.size else OPTIONS.max_idle_cost

    @property
    def can_polish(self) -> bool:
        """A well-determined fit needs only one Gauss-Newton step with the final Jacobian."""
        if self._get_evidence() != Evidence.WEAK and self._assessment.is_cost_quadratic:
            return False
        return super().can_polish or isinstance(self.settings.local, LevenbergMarquardt)

    def get_linear_indices(self) -> Indices:
        """Return the parameters that the search has found to be linear."""
        return self._context.state.get((VariableProjection, None), VariableProjection()).linear

    def select_escapes(self, problem: Problem) -> dict[str, float]:
        return select_fit_escapes(problem)

    def select_start(self, proposed: Point | None, lowest: Point | None) -> Point | None:
        """In a flat valley, keep the proposal if a probe is only slightly below the best fit."""
        if proposed and lowest and self.minima and self.minima.best.feasible:
            gain = self.minima.best.fun - lowest.fun
            if gain < OPTIONS.min_tunnel_gain * self.minima.best.fun:
                return proposed
        return super().select_start(proposed, lowest)

    def descend(
        self,
        problem: Problem,
        start: Point | None,
        escape_name: str = NO_ESCAPE,
        target: AcceptanceTarget | None = None,
    ) -> bool:
        sampling = self._initial_sampling
        if sampling and start and np.array_equal(start.x, self.settings.start):  # type: ignore[arg-type]
            self._initial_sampling = None
            # A checkpoint that cannot be replayed supplies its best point instead.
            if entry := self.run.incumbent.unrefined:
                return super().descend(problem, evaluate_start(problem, entry.x))
            with suppress(PhaseEnded):
                start = problem.evaluate(sampling.select_initial_point(problem, start))
        return super().descend(problem, start, escape_name, target)

    def record_descent(self, problem: Problem, descent: Descent) -> bool:
        lowest, minima = descent.lowest, self.minima
        is_best = lowest.feasible and (not minima or lowest < minima.best)
        if is_best:
            self._assess_fit(problem, lowest)
        improved = super().record_descent(problem, descent)
        if self.noise or not lowest.feasible:
            return improved
        end = None if descent.stalled else descent.end
        problem.evaluator.begin_phase(lowest)
        with suppress(PhaseEnded):
            if descent.stalled and is_best and callable(self.settings.functions.jac):
                self._check_jacobian(problem, lowest)
            self._selection.record_end_point(problem, lowest, False)
            if end and end.feasible:
                self._selection.record_end_point(problem, end, True)
            if end and minima.level(lowest, minima.best):
                self._assess_evidence(problem, lowest)
        return improved

    def get_stagnation_factor(self, problem: Problem) -> float:
        return self._assessment.compute_stagnation_factor(problem, self.noise is not None)

    def review_progress(self, problem: Problem, is_idle: bool) -> bool:
        if self.noise and self.noise.is_in_final_replication:
            raise RunEnded(Status.MAX_EVALS)  # The final Jacobian needs the remaining evaluations.
        history, size = self.history, self.space.size
        if history.evaluations_since_improvement >= OPTIONS.equivalence_delay * size:
            self._search_for_jumps(problem)
        if (start := self.settings.start) is None or self._refinement_count:
            return super().review_progress(problem, is_idle)
        scipy_delay = min(OPTIONS.scipy_delay * size, self._get_stagnation_limit(problem))
        is_scipy_due = is_idle or history.evaluations_since_improvement >= scipy_delay
        if is_scipy_due or self._get_evidence() == Evidence.MODERATE:
            self._run_scipy_fit(problem, start)
        should_terminate = super().review_progress(problem, is_idle)
        is_stable = history.evaluations_since_improvement > OPTIONS.equivalence_delay * size
        is_due = should_terminate or (is_stable and self._get_stagnation_limit(problem) == inf)
        if (
            is_due
            and self.minima
            and is_significant_improvement(self.minima.best, self._last_searched)
        ):
            self._select_nearest_equivalent(problem, start)
            # The candidates may include a better fit, which is then refined like any other.
            return should_terminate and super().review_progress(problem, is_idle)
        return should_terminate

    def finalize_result(self, result: OptimizeResult, evaluate: Evaluate | None) -> OptimizeResult:
        stored, log = StoredFit(), self.run.log
        assert isinstance(log, ResidualLog)
        if evaluate and not result.fun_error and self.run.incumbent.entry:
            store = self._selection.store
            stored = store.get_fit(result.x, self.get_best_point(), log.best_residuals)
        return self._fit_settings.finalize(result, evaluate, stored)

    def _create_noise_optimizer(self, space: Space, first_sample: SampleMean) -> NoiseOptimizer:
        fraction = OPTIONS.final_jacobian_fraction
        optimizer = NoiseOptimizer(
            self.run, self.minima, self.history, space, first_sample, fraction
        )
        # With longer difference steps, Levenberg-Marquardt still works on a noisy model.
        self.run.incumbent.unrefined = self.run.incumbent.entry
        return optimizer

    def _create_polisher(self, rounds: int) -> LocalOptimizer:
        def polish_fit(problem: Problem, x: Array) -> Array:
            if not problem.constrained:
                x = LevenbergMarquardt(polish=True)(problem, x)
                if not (problem.stalled and problem.has_gradient):
                    return x
                problem.stall(False)  # The user's jac may be inexact, and `polish` does without it.
            return polish(problem, x, rounds)

        return polish_fit

    def _polish_start(self, problem: Problem) -> None:
        """No second descent is needed, because a fit's steps do not depend on guessed scales."""

    def _enqueue_unrefined_best(self) -> None:
        """A finite-difference probe that is lower only by rounding error needs no descent."""
        if not self.minima.level(self.get_best_point(), self.minima.best):
            super()._enqueue_unrefined_best()

    def _build_result(self, best: Point, status: Status) -> OptimizeResult:
        result, selected = super()._build_result(best, status), self._selection.get_result(best)
        if selected is not best and not self.noise:
            result.x, result.fun, result.maxcv = selected.x.copy(), selected.fun, selected.maxcv
            offsets = (self.space.to_unit(minimum.x) - selected.unit for minimum in result.minima)
            distances = [*map(compute_norms, offsets)]
            if min(distances, default=inf) < MINIMA_OPTIONS.flat_duplicate_distance:
                del result.minima[distances.index(min(distances))]
            result.minima.insert(0, Minimum(selected.x.copy(), selected.fun))
        return result

    def _assess_fit(self, problem: Problem, best: Point) -> None:
        """Update the cost tolerance and the goodness of fit for a new best fit."""
        assessment, selection = self._assessment, self._selection
        assessment.record_best_fit(problem, best)
        self.minima.resolution = resolution = assessment.cost_resolution
        selection.sensitivities = problem.state_of(VariableProjection).nonlinear_sensitivities
        selection.max_rounding = assessment.max_rounding
        if (broadcast := self._fit_settings.layout.broadcast) and broadcast.is_verified:
            self.run.absolute_rounding = resolution  # NumPy may round differently in a batch.

    def _get_evidence(self) -> Evidence:
        return Evidence.WEAK if self.noise else self._assessment.get_evidence()

    def _is_well_determined(self, problem: Problem) -> bool:
        """The evidence for an exact fit or a linear model says nothing of the Jacobian's rank."""
        is_linear = not problem.state_of(VariableProjection).get_nonlinear_indices(problem).size
        return self._get_evidence() != Evidence.WEAK and not (
            self._assessment.is_exact or is_linear
        )

    def _assess_evidence(self, problem: Problem, best: Point) -> None:
        can_stop_early = self._fit_settings.stops_early and self._is_standard
        if can_stop_early and not self._assessment.is_evidence_current:
            self._assessment.update_evidence(problem, best)

    def _check_jacobian(self, problem: Problem, point: Point) -> None:
        if self._is_standard and not self._has_checked_jacobian:
            self._has_checked_jacobian = True
            check_jacobian(problem, point)

    def _search_for_jumps(self, problem: Problem) -> None:
        if not self._is_standard or self.noise or self._refinement_count or not self.minima:
            return
        best, is_weak = self.minima.best, self._get_evidence() == Evidence.WEAK
        if is_weak and self._jump_search.update_step_parameters(problem, best):
            self.descend(problem, best)

    def _run_scipy_fit(self, problem: Problem, start: Array) -> None:
        scipy_fit, self._pending_scipy_fit = self._pending_scipy_fit, None
        if scipy_fit is None:
            return
        with self._defer_termination():
            if point := evaluate_start(problem, start):
                spent_before = problem.spent
                lowest = self._run_descent(problem, point, scipy_fit).lowest
                self.history.exclude_evaluations(problem.spent - spent_before)
                # A linear model's solution is more accurate than a tie in the cost could show.
                if problem.state_of(VariableProjection).get_nonlinear_indices(problem).size:
                    self._selection.record_scipy_result(lowest)
                if self._is_confirmed_by(lowest):
                    self._assessment.record_confirmation()
                if self._get_evidence() == Evidence.WEAK or lowest < self.minima.best:
                    self.descend(problem, lowest)
                elif not self._fit_settings.is_default_start:
                    with suppress(PhaseEnded):
                        self._selection.record_end_point(problem, lowest, False)

    def _is_confirmed_by(self, scipy_result: Point) -> bool:
        """After a sampled start, SciPy's descent is independent, so agreement is evidence."""
        return (
            self._fit_settings.initial_sampling is not None
            and self._get_evidence() == Evidence.MODERATE
            and self.minima.level(scipy_result, self.minima.best, OPTIONS.scipy_cost_slack)
        )

    def _select_nearest_equivalent(self, problem: Problem, start: Array) -> None:
        if self.noise or self._refinement_count or not self.minima.best.feasible:
            return
        selection = self._selection
        search = EquivalentSearch(
            problem=problem,
            selection=selection,
            start=start,
            is_default_start=self._fit_settings.is_default_start,
            run_descent=partial(self._run_descent, problem, local=self.settings.local),
            record_descent=partial(self.record_descent, problem),
        )
        with self._defer_termination():
            problem.evaluator.begin_phase()
            selection.is_final = False
            with suppress(PhaseEnded):
                search.try_candidates(not self._is_well_determined(problem))
            selection.is_final = True
            if (fit := selection.get_current()) is not self.minima.best and self.can_polish:
                self.record_descent(
                    problem, self._run_descent(problem, fit, self._create_polisher(1))
                )
        self._last_searched = self.minima.best
