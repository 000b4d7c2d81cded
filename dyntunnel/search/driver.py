"""The dynamic tunneling cycle: descend to a local minimum, tunnel to another basin, repeat.

Source: Y. Yao, "Dynamic tunneling algorithm for global optimization", IEEE Transactions on Systems,
Man, and Cybernetics 19(5), 1989. The `Goal` says what is sought and when to stop, and the
`Scheduler` which escape tunnels next.
"""

from contextlib import suppress
from typing import NoReturn, Protocol

import numpy as np

from dyntunnel.escapes import Escape
from dyntunnel.escapes.interface import Proposal, request_proposal
from dyntunnel.problem.arrays import Array
from dyntunnel.problem.evaluation.evaluator import Runner
from dyntunnel.problem.minima import Minima
from dyntunnel.problem.point import Point
from dyntunnel.problem.problem import Problem
from dyntunnel.problem.stopping import PhaseEnded, RunEnded, Status

from .descent import evaluate_result, evaluate_start
from .diagnostics.gradient_check import check_autograd
from .diagnostics.scale_check import widen_insensitive_scales
from .diagnostics.zero_start import measure_zero_start_scales
from .goals.goal import Goal
from .noise.replication import detect_variation
from .result import NO_ESCAPE
from .scheduler import Allocation, Scheduler

#: The name in ``result.history`` for the enumeration of the remaining points of a finite space.
GRID_ESCAPE = "untried"


class SearchRunner(Runner, Protocol):
    """A runner that may interleave several coroutines of one search."""

    def notify_tunnel_start(self) -> None: ...

    def wait_for_pending(self) -> None:
        """Block until an evaluation completes, if another coroutine is waiting for one."""


class Driver:
    """Runs `cycle` once for each search coroutine. They share the goal and the scheduler."""

    def __init__(self, goal: Goal) -> None:
        settings = goal.settings
        self.goal, self._run = goal, goal.run
        self._scheduler = Scheduler(
            settings.escapes, settings.space.size, goal.select_escapes, goal.adapt_escape
        )
        self._rng = np.random.default_rng(settings.seed)
        self._idle_cost, self._is_retrying = 0, False
        self._idle_limit = min(settings.limits.stagnation_limit, goal.max_idle_cost)
        # A fit scales its steps by the Jacobian instead.
        self._has_zero_start = settings.space.list_unscaled_axes().size > 0 and goal.can_diverge
        self._has_zero_start &= not settings.skip_verification
        self._are_scales_known = settings.start is None or not (
            self._has_zero_start or settings.space.guessed_small().size
        )

    def run_coroutine(self, runner: SearchRunner) -> NoReturn:
        """Search until `RunEnded` is raised. Only the first coroutine starts from x0."""
        goal = self.goal
        goal.coroutine_count += 1
        is_first = goal.coroutine_count == 1
        rng = self._rng if is_first else self._rng.spawn(1)[0]
        start = goal.settings.start if is_first else None
        with np.errstate(all="ignore"):
            if is_first:
                self._initialize_search(goal.create_problem(runner, rng), start)
            elif not self._are_scales_known:
                self._sample_until_scales_are_known(goal.create_problem(runner, rng), runner)
            problem = goal.create_problem(runner, rng)
            goal.noise_detector.schedule_early_check(problem.evaluator)
            self.cycle(problem, runner, start)

    def cycle(self, problem: Problem, runner: SearchRunner, start: Array | None) -> NoReturn:
        """Alternate tunneling and descent until `RunEnded` is raised."""
        goal, idle_cost = self.goal, 0
        while True:
            usage = _Usage(problem)
            if start is not None or (start := self._take_unrefined_point(problem)) is not None:
                goal.descend(problem, evaluate_start(problem, start))
                start = None
            elif goal.noise and goal.noise.is_round_due:
                goal.noise.run_round(problem)
            elif self._should_exhaust_grid(problem):
                goal.descend(problem, self._tunnel(problem, _evaluate_grid_batch)[0], GRID_ESCAPE)
                self._idle_cost = 0
            else:
                runner.notify_tunnel_start()
                self._tunnel_and_descend(problem)
            self._check_termination(problem)
            # Coroutines are not preempted, so one that evaluates nothing must let the others run.
            idle_cost = usage.update_idle_cost(idle_cost)
            if idle_cost > self._idle_limit or goal.is_confirming_grid:
                runner.wait_for_pending()

    def _tunnel_and_descend(self, problem: Problem) -> None:
        """Tunnel with the escape that the scheduler selects, and descend from the point reached."""
        allocation = self._allocate_tunnel(problem)
        if allocation:
            name, escape = allocation.named_escape
        else:
            name, escape = NO_ESCAPE, self.goal.select_initial_escape(problem)
        usage = _Usage(problem)
        self.goal.noise_detector.limit_next_phase(problem)
        start, proposal = self._tunnel(problem, escape)
        improved = self.goal.descend(problem, start, name, proposal.target)
        if start and proposal.record_outcome:
            improved |= proposal.record_outcome(problem.lowest or start)
        self._idle_cost = usage.update_idle_cost(self._idle_cost)
        if allocation:
            self._scheduler.record_outcome(allocation, usage.cost, improved)

    def _tunnel(self, problem: Problem, escape: Escape) -> tuple[Point | None, Proposal]:
        """Run an escape. Return the start of the next descent, if any, and the proposal."""
        problem.evaluator.begin_phase()
        proposal = Proposal(None)
        with suppress(PhaseEnded):
            proposal = request_proposal(escape, problem)
        proposed = evaluate_result(problem, lambda: proposal.x)
        return self.goal.select_start(proposed, problem.lowest), proposal

    def _allocate_tunnel(self, problem: Problem) -> Allocation | None:
        """Return None if there is no minimum to tunnel from."""
        if not problem.minima or problem.minima.has_run_away:
            return None
        problem.evaluator.begin_phase()  # Selecting the portfolio may evaluate points.
        allocation = self._scheduler.allocate(problem, self.goal.estimate_remaining(problem))
        problem.allowance = allocation.allowance
        return allocation

    def _take_unrefined_point(self, problem: Problem) -> Array | None:
        incumbent = self._run.incumbent
        if (entry := incumbent.unrefined) is None:
            return None
        incumbent.unrefined = None
        self.goal.noise_detector.limit_next_phase(problem)
        return entry.x

    def _should_exhaust_grid(self, problem: Problem) -> bool:
        """Return whether tunnels only hit the cache, and the budget covers all remaining points."""
        if not self._idle_cost or (grid := self._run.log.grid) is None:
            return False
        return 0 < grid.unevaluated_count <= self.goal.estimate_remaining(problem)

    def _retry_failed_grid_points(self, problem: Problem) -> None:
        """A minimum is certain only if no failure can have been a transient one."""
        log = self._run.log
        if self._is_retrying or log.grid is None or log.grid.unevaluated_count:
            return
        self._is_retrying = True
        while log.grid and (xs := log.grid.sample_unconfirmed_failures()):
            keys = [log.create_replicate_key(x) for x in xs]
            evaluations = problem.evaluator.submit_batch(np.array(xs), keys, False)
            for x, evaluation in zip(xs, evaluations, strict=True):
                log.replace_cached(x, evaluation)
        self._is_retrying = False

    def _check_termination(self, problem: Problem) -> None:
        goal = self.goal
        goal.check_for_noise(problem, goal.minima.best if goal.minima else None)
        self._retry_failed_grid_points(problem)
        goal.confirm_grid(problem)
        if goal.is_grid_exhausted:
            raise RunEnded(Status.USED_UP)
        grid, is_idle = self._run.log.grid, self._idle_cost > self._idle_limit
        is_idle |= bool(grid and goal.noise_detector.level and grid.is_exhausted)
        should_terminate = goal.review_progress(problem, is_idle)
        self._run.check_limits()
        if should_terminate and not self._run.incumbent.unrefined and not self._is_retrying:
            raise RunEnded(Status.NO_LOWER_BASIN)

    def _initialize_search(self, problem: Problem, start: Array | None) -> None:
        """Evaluate x0 before anything else uses the budget, then check scales and derivatives."""
        goal = self.goal
        if start is not None:
            point = problem.evaluate(start)
            goal.space = widen_insensitive_scales(problem, point)
            if self._has_zero_start:
                goal.space = measure_zero_start_scales(problem, goal.space, point)
        self._are_scales_known = True
        if not goal.space.size:
            problem.evaluate(problem.lower)
            raise RunEnded(Status.ALL_FIXED)
        if self._run.functions.jac == "autograd":
            check_autograd(problem, lambda point: detect_variation(problem.evaluator, point, 1))

    def _sample_until_scales_are_known(self, problem: Problem, runner: SearchRunner) -> None:
        """Keep a worker busy with random points, which do not depend on the final scales."""
        while not self._are_scales_known:
            usage = _Usage(problem)
            evaluate_result(problem, lambda: problem.probe(problem.sample(1)[0]).x)
            if not usage.has_evaluated:
                runner.wait_for_pending()


class _Usage:
    """The evaluations and cache hits of one coroutine since this object was created."""

    def __init__(self, problem: Problem) -> None:
        self._evaluator = evaluator = problem.evaluator
        self._evaluations, self._cache_hits = evaluator.evaluation_count, evaluator.cache_hit_count

    @property
    def has_evaluated(self) -> bool:
        return self._evaluator.evaluation_count > self._evaluations

    @property
    def cost(self) -> int:
        evaluations = self._evaluator.evaluation_count - self._evaluations
        return evaluations + self._evaluator.cache_hit_count - self._cache_hits

    def update_idle_cost(self, idle_cost: int) -> int:
        """Return 0 after an uncached evaluation, else `idle_cost` plus this iteration's cost."""
        return 0 if self.has_evaluated else idle_cost + 1 + self.cost


def _evaluate_grid_batch(problem: Problem, minima: Minima) -> None:
    grid = problem.evaluator.run.log.grid
    assert grid is not None
    problem.evaluate_many(grid.sample_unevaluated(problem.rng))
