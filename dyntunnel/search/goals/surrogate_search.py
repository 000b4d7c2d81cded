"""The goal of `minimize` and `Search`: the lowest minimum, with a first stage on a surrogate.

During that stage the default local optimizer and the default portfolio are replaced by the two
components named "surrogate". Afterwards the search continues from the best point as usual.
"""

from scipy.optimize import OptimizeResult

from dyntunnel.escapes import Escape
from dyntunnel.escapes.model_tunneling import tunnel_on_model
from dyntunnel.local import LocalOptimizer, descend_default
from dyntunnel.local.model_based.steps import SurrogateState, get_surrogate_state
from dyntunnel.local.model_based.trust_region import SurrogateDescent
from dyntunnel.problem.point import Point
from dyntunnel.problem.problem import Problem
from dyntunnel.problem.stopping import Status
from dyntunnel.search.descent import Descent
from dyntunnel.search.settings import Settings

from .global_minimum import SLIGHT_NOISE_MESSAGE, GlobalMinimumSearch
from .surrogate_noise import OPTIONS as NOISE_OPTIONS
from .surrogate_noise import SurrogateNoise

SURROGATE_DESCENT = SurrogateDescent()
MODEL_ESTIMATE_MESSAGE = (
    "The results are noisy: fun and maxcv are a model's estimates at x, within about fun_error."
)


class SurrogateAssistedSearch(GlobalMinimumSearch):
    supports_surrogate = True

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        if settings.limits.surrogate.evaluations:
            self.run.log.retain_unread()
        self._is_active, self._surrogate_nfev = False, 0
        #: None unless both components of the surrogate stage are in use.
        self._stage_noise: SurrogateNoise | None = None

    def select_initial_escape(self, problem: Problem) -> Escape:
        if self._update_stage(problem):
            return tunnel_on_model
        return super().select_initial_escape(problem)

    def select_escapes(self, problem: Problem) -> dict[str, float]:
        return {"surrogate": 1} if self._update_stage(problem) else super().select_escapes(problem)

    def select_local(self, problem: Problem) -> LocalOptimizer:
        if self._update_stage(problem) and self.settings.local is descend_default:
            return SURROGATE_DESCENT
        return super().select_local(problem)

    def record_descent(self, problem: Problem, descent: Descent) -> bool:
        if self._get_estimator():
            self.progress.record_descent()
            return False
        return super().record_descent(problem, descent)

    def check_for_noise(self, problem: Problem, minimum: Point | None) -> None:
        self._update_stage(problem)
        if self._stage_noise:
            self._stage_noise.review_observations(problem)
        else:
            super().check_for_noise(problem, self.minima.best if self.minima else minimum)

    def review_progress(self, problem: Problem, is_idle: bool) -> bool:
        if not self._update_stage(problem):
            return super().review_progress(problem, is_idle)
        # The usual search polishes and checks the best point before it ends the run.
        stagnation = self.history.evaluations_since_improvement
        if is_idle or stagnation >= self._get_stagnation_limit(problem):
            get_surrogate_state(problem).is_exhausted = True
        return False

    def get_best_point(self) -> Point:
        if estimator := self._get_estimator():
            estimator.update_estimate(can_reach_target=False)
        return super().get_best_point()

    def _update_stage(self, problem: Problem) -> bool:
        """Return whether the surrogate stage is active, and start or end it if that has changed."""
        budget = self.run.budget
        length = budget.plan.surrogate.evaluations
        if length and self._get_estimator():
            length = max(length, NOISE_OPTIONS.min_stage_evaluations)
        is_active = (budget.nfev < length or budget.plan.max_evals <= length) and not self.noise
        if is_active and (min_duration := budget.plan.surrogate.min_duration):
            is_active = self.run.log.table.compute_mean_duration() >= min_duration
        # The usual search checks a finite space for noise before it calls the minimum certain.
        grid = self.run.log.grid
        is_active = is_active and (grid is None or grid.unevaluated_count > 0)
        is_active = is_active and not get_surrogate_state(problem).is_exhausted
        if is_active and not self._is_active:
            self._start_stage(get_surrogate_state(problem))
        elif self._is_active and not is_active:
            self._end_stage(get_surrogate_state(problem))
        if self._stage_noise:
            # The usual early replicate only saves finite differences, of which this stage has none.
            problem.evaluator.clear_evaluation_limit()
        return is_active

    def _start_stage(self, state: SurrogateState) -> None:
        self._is_active = True
        if self.settings.has_default_components:
            state.is_interleaved, self._stage_noise = True, SurrogateNoise(self, state)

    def _end_stage(self, state: SurrogateState) -> None:
        incumbent = self.run.incumbent
        if estimator := self._get_estimator():
            estimator.update_estimate(can_reach_target=True)
            incumbent.accept_single_values(incumbent.standard_error)
        else:
            incumbent.unrefined = incumbent.entry
        self._is_active = state.is_interleaved = False
        self._stage_noise, self._surrogate_nfev = None, self.run.budget.nfev

    def _build_result(self, best: Point, status: Status) -> OptimizeResult:
        result = super()._build_result(best, status)
        result.surrogate_nfev = result.nfev if self._is_active else self._surrogate_nfev
        return result

    def _describe_accuracy(self, convergence_warning: str) -> list[str]:
        if self._get_estimator():
            return [MODEL_ESTIMATE_MESSAGE]
        if self._stage_noise and self.run.incumbent.standard_error:
            return [convergence_warning, SLIGHT_NOISE_MESSAGE]
        return super()._describe_accuracy(convergence_warning)

    def _get_estimator(self) -> SurrogateNoise | None:
        """Return None unless the incumbent is a model's estimate."""
        return self._stage_noise if self._stage_noise and self._stage_noise.estimate else None
