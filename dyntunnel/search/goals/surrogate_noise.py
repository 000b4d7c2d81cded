"""Noise during the surrogate stage, where the model does the averaging instead of replicates."""

from dataclasses import dataclass

import numpy as np

from dyntunnel.local.model_based.steps import SurrogateState
from dyntunnel.problem.point import Point
from dyntunnel.problem.problem import Problem
from dyntunnel.search.noise.detection import OPTIONS as DETECTION_OPTIONS
from dyntunnel.search.noise.replication import SIGNIFICANT_STANDARD_ERRORS
from dyntunnel.surrogates.bayesian import policy
from dyntunnel.surrogates.bayesian.estimate import estimate_best

from .goal import Goal


@dataclass(frozen=True)
class SurrogateNoiseOptions:
    #: The best point is replicated after this multiple of the initial design's size.
    first_replicate_factor: float = 2
    #: If values tie, as random counts do, it is replicated again each time that the evaluations
    #: have grown by this factor, because such a replicate may repeat the value by chance.
    replicate_growth: float = 2.5
    #: With noise the stage lasts at least this long, because averaging by replicates needs
    #: hundreds of evaluations to match the model's estimate.
    min_stage_evaluations: int = 1000
    #: During the run, the estimate is updated when the evaluations have grown by this factor.
    update_growth: float = 1.1


OPTIONS = SurrogateNoiseOptions()


class SurrogateNoise:
    """Detects noise, and then keeps the model's best point as the goal's incumbent."""

    def __init__(self, goal: Goal, state: SurrogateState) -> None:
        self._goal, self._state = goal, state
        self._replicate_nfev = self._update_nfev = 0
        #: None until noise is detected.
        self.estimate: Point | None = None
        self._last_improvement = np.inf

    def review_observations(self, problem: Problem) -> None:
        budget = self._goal.run.budget
        observations = self._state.collect_observations(problem.space)
        if self.estimate or policy.is_noisy(observations):
            if budget.nfev >= OPTIONS.update_growth * self._update_nfev:
                self.update_estimate(can_reach_target=True)
            return
        if deviation := float(observations.noise_deviations[0]):
            error = DETECTION_OPTIONS.selection_deviations * deviation
            self._goal.run.incumbent.accept_single_values(error)
        values = observations.values[observations.is_finite]
        if self._replicate_nfev:
            has_ties = len(np.unique(values)) < len(values) - 1
            is_due = has_ties and budget.nfev >= OPTIONS.replicate_growth * self._replicate_nfev
        else:
            design_size = policy.compute_design_size(observations, budget.plan.max_evals)
            is_due = budget.nfev >= OPTIONS.first_replicate_factor * design_size
        if is_due and values.size:
            self._replicate_nfev = budget.nfev
            best_x, _ = self._state.entries[observations.order[0]]
            problem.evaluator.replicate_point(best_x, 1)

    def update_estimate(self, can_reach_target: bool) -> None:
        goal, run = self._goal, self._goal.run
        estimate = estimate_best(self._state.collect_observations(goal.space))
        x, observed = self._state.entries[estimate.point_index]
        g = estimate.constraints[: len(observed.g)]
        point = Point(
            x, goal.space.to_unit(x), run.functions.build_evaluation(estimate.value, g, observed.h)
        )
        if self.estimate is None:
            goal.history.remove_improvements()
        self.estimate, self._update_nfev = point, run.budget.nfev
        run.incumbent.set_estimate(x, point.evaluation, estimate.standard_error, can_reach_target)
        goal.minima.remove_all()
        goal.minima.insert_point(point)
        margin = SIGNIFICANT_STANDARD_ERRORS * estimate.standard_error
        if improved := point.feasible and point.fun + margin < self._last_improvement:
            self._last_improvement = point.fun
        goal.history.record_estimate(point, "surrogate", improved)
