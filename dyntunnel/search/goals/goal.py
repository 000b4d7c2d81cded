"""The base class of goals.

A goal supplies everything that differs between searching for the global minimum, for all minima and
for the best fit: the archive of minima, the options of each descent, the portfolio of escapes, the
termination rule and the result. Local optimizers and escapes do not know which goal they serve.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from math import inf
from typing import ClassVar

import numpy as np
from scipy.optimize import OptimizeResult

from dyntunnel.escapes import Escape
from dyntunnel.escapes.random_restart import sample_restart
from dyntunnel.local import LocalOptimizer, descend_default
from dyntunnel.problem.arrays import Array
from dyntunnel.problem.evaluation.budget import Budget
from dyntunnel.problem.evaluation.derivative_cache import DerivativeCache
from dyntunnel.problem.evaluation.descent_options import (
    DEFAULT_DESCENT_OPTIONS,
    AcceptanceTarget,
    DescentOptions,
)
from dyntunnel.problem.evaluation.evaluation_log import EvaluationLog
from dyntunnel.problem.evaluation.evaluator import Runner
from dyntunnel.problem.evaluation.incumbent import Incumbent
from dyntunnel.problem.evaluation.keep_feasible import create_evaluator
from dyntunnel.problem.evaluation.run_state import RunState
from dyntunnel.problem.functions.user_functions import Evaluate
from dyntunnel.problem.minima_archive import MinimaArchive
from dyntunnel.problem.point import Point
from dyntunnel.problem.problem import Problem, SearchContext
from dyntunnel.problem.space.space import Space
from dyntunnel.problem.stopping import Status
from dyntunnel.search.descent import Descent, run_descent
from dyntunnel.search.diagnostics.divergence import DivergenceDetector
from dyntunnel.search.diagnostics.gradient_monitor import (
    INEXACT_JAC_MESSAGE,
    GradientMonitor,
    has_user_derivatives,
)
from dyntunnel.search.diagnostics.minimum_checks import MinimumChecker
from dyntunnel.search.final_restoration import FinalRestoration
from dyntunnel.search.history import History
from dyntunnel.search.noise.detection import NoiseDetector
from dyntunnel.search.noise.optimizer import NoiseOptimizer
from dyntunnel.search.noise.replication import SampleMean
from dyntunnel.search.progress import ProgressReporter
from dyntunnel.search.result import NO_ESCAPE
from dyntunnel.search.settings import Settings

#: The search has nothing left to evaluate after this many consecutive tunnels and cache hits
#: without an uncached evaluation.
MAX_IDLE_COST = 20_000


class Goal(ABC):
    """What one search looks for, and what it has found so far."""

    #: The local optimizer that ``local="auto"`` selects.
    default_local: ClassVar[str] = "auto"
    #: The factor on the stagnation limit that `effort` sets.
    effort_factor: ClassVar[float] = 1.0
    #: Whether components with ``needs_residuals = True`` can be used.
    provides_residuals: ClassVar[bool] = False
    #: Whether the search can begin with a stage on a surrogate model.
    supports_surrogate: ClassVar[bool] = False
    #: See `RunState.can_diverge`.
    can_diverge: ClassVar[bool] = True
    descent_options: ClassVar[DescentOptions] = DEFAULT_DESCENT_OPTIONS
    problem_type: ClassVar[type[Problem]] = Problem
    log_type: ClassVar[type[EvaluationLog]] = EvaluationLog
    derivative_cache_type: ClassVar[type[DerivativeCache]] = DerivativeCache

    def __init__(self, settings: Settings) -> None:
        self.settings, self.space = settings, settings.space
        self.minima = self._create_archive()
        budget = Budget(settings.limits)
        incumbent = Incumbent(budget)
        self.progress = ProgressReporter(
            budget, incumbent, self.minima, settings.callback, settings.progress
        )
        log = self.log_type(budget, incumbent, self.space)
        self.run = RunState(
            settings.functions, budget, incumbent, log, self.progress.report, self.can_diverge
        )
        self.history = History(self.run, self.minima)
        self.noise_detector = NoiseDetector(
            settings, self.minima, self._create_noise_optimizer, self.provides_residuals
        )
        self.coroutine_count = 0
        #: Whether a coroutine is in `confirm_grid`, so that the others have nothing to evaluate.
        self.is_confirming_grid = False
        self._context = SearchContext(self.minima, settings.objective, self.derivative_cache_type())
        self._minimum_checker = MinimumChecker(self.minima)
        self._divergence = DivergenceDetector()
        # A fit compares its Jacobian with the residuals, which is more precise.
        verifies_jac = not (settings.skip_verification or self.provides_residuals)
        verifies_jac &= self.space.has_reals and has_user_derivatives(settings.functions)
        self._gradient_monitor = GradientMonitor(self.minima, settings.seed, verifies_jac)
        self._final_restoration = FinalRestoration()
        #: The number of coroutines that are polishing or verifying a minimum.
        self._refinement_count = 0

    @abstractmethod
    def select_escapes(self, problem: Problem) -> dict[str, float]:
        """Return the portfolio for ``escape="auto"``: each escape's name and its weight."""

    @abstractmethod
    def select_start(self, proposed: Point | None, lowest: Point | None) -> Point | None:
        """Choose the next descent's start from a tunnel's proposed point and its lowest one."""

    @abstractmethod
    def record_descent(self, problem: Problem, descent: Descent) -> bool:
        """Update the archive. Return whether the descent was a significant improvement."""

    @abstractmethod
    def review_progress(self, problem: Problem, is_idle: bool) -> bool:
        """Run any refinement that is due, and return whether the search should terminate.

        `is_idle` means that tunnels no longer find uncached points to evaluate.
        """

    @abstractmethod
    def _build_result(self, best: Point, status: Status) -> OptimizeResult: ...

    def select_initial_escape(self, problem: Problem) -> Escape:
        """Return the escape that finds a start while there is no minimum to tunnel from."""
        return sample_restart

    def select_local(self, problem: Problem) -> LocalOptimizer:
        """Return the local optimizer for the next descent."""
        return self.settings.local

    def adapt_escape(self, escape: Escape) -> Escape:
        """Return the variant of `escape` to use for this goal."""
        return escape

    def get_stagnation_factor(self, problem: Problem) -> float:
        """Return the factor on the stagnation limit that the problem's observed structure needs."""
        return 1.0

    def finalize_result(self, result: OptimizeResult, evaluate: Evaluate | None) -> OptimizeResult:
        """Complete the result after the search. `evaluate` is None if an exception ended it."""
        return result

    @property
    def noise(self) -> NoiseOptimizer | None:
        """None until noise is averaged."""
        return self.noise_detector.optimizer

    @property
    def max_idle_cost(self) -> int:
        return MAX_IDLE_COST

    @property
    def can_polish(self) -> bool:
        """Whether to polish minima. The result of a user-selected local optimizer is final."""
        return self.settings.local is descend_default

    @property
    def is_grid_exhausted(self) -> bool:
        """Whether every point has been evaluated, and replicates have shown no noise."""
        grid = self.run.log.grid
        return grid is not None and self.noise_detector.is_grid_confirmed and grid.is_exhausted

    def confirm_grid(self, problem: Problem) -> None:
        """Test for noise before the minimum of an exhausted grid is called certain."""
        grid, detector = self.run.log.grid, self.noise_detector
        is_due = not (detector.is_grid_confirmed or detector.level or self.is_confirming_grid)
        if grid and is_due and grid.is_exhausted:
            self.is_confirming_grid = True
            with self._defer_termination():
                detector.confirm_grid(problem)
            self.is_confirming_grid = False

    def create_problem(self, runner: Runner, rng: np.random.Generator) -> Problem:
        evaluator = create_evaluator(self.run, self.space, runner)
        problem = self.problem_type(evaluator, self._context, rng)
        self._gradient_monitor.attach(problem)
        self._final_restoration.attach(problem)
        return problem

    def descend(
        self,
        problem: Problem,
        start: Point | None,
        escape_name: str = NO_ESCAPE,
        target: AcceptanceTarget | None = None,
    ) -> bool:
        """Run and record a descent. Return whether it was a significant improvement."""
        if start is None:
            return False
        options = replace(self.descent_options, target=target) if target else None
        descent = self._run_descent(
            problem, start, self.select_local(problem), escape_name, options
        )
        return self.record_descent(problem, descent)

    def estimate_remaining(self, problem: Problem) -> float:
        """Return the number of evaluations until the run ends, if nothing improves."""
        budget = self.run.budget
        stagnation_limit = budget.plan.stagnation_limit * self.get_stagnation_factor(problem)
        remaining = min(
            budget.plan.max_evals - budget.nfev,
            stagnation_limit - self.history.evaluations_since_improvement,
        )
        return min(remaining, self.noise_detector.get_tunnel_budget(problem))

    def check_for_noise(self, problem: Problem, minimum: Point | None) -> None:
        """Test for noise at `minimum`, and descend again if the difference step was too small."""
        if not minimum or minimum.fun == inf:
            return
        detector = self.noise_detector
        with self._defer_termination():
            must_descend = detector.check_minimum(problem, minimum)
            must_descend |= detector.update_level(problem)
        self._handle_noise(problem)
        if must_descend and not self.noise:
            detector.limit_next_phase(problem)
            self.descend(problem, minimum)

    def _handle_noise(self, problem: Problem) -> None:
        """Act on the noise level, if any has been measured."""
        self.noise_detector.start_averaging_if_due(problem)

    def get_best_point(self) -> Point:
        entry = self.run.incumbent.entry
        assert entry is not None
        return Point(entry.x, self.space.to_unit(entry.x), entry.evaluation)

    def get_result(self, status: Status) -> OptimizeResult:
        """Return the result of the run so far, given the `status` that ended it."""
        with np.errstate(all="ignore"):
            best = self.get_best_point()
            if self.is_grid_exhausted and status in (Status.NO_LOWER_BASIN, Status.MAX_EVALS):
                status = Status.USED_UP
            result = self._build_result(best, self._divergence.get_final_status(best, status))
        if self._context.derivatives.ignores_jac:
            result.message += f" {INEXACT_JAC_MESSAGE}"
        return result

    def _run_descent(
        self,
        problem: Problem,
        start: Point,
        local: LocalOptimizer,
        escape_name: str = NO_ESCAPE,
        options: DescentOptions | None = None,
    ) -> Descent:
        self.history.current_escape = escape_name
        options = options or self.descent_options
        return run_descent(problem, start, local, self.settings.local, options, escape_name)

    @contextmanager
    def _defer_termination(self) -> Iterator[None]:
        """Mark a refinement. While it waits for evaluations, no other coroutine ends the run."""
        self._refinement_count += 1
        try:
            yield
        finally:
            self._refinement_count -= 1

    def _create_archive(self) -> MinimaArchive:
        return MinimaArchive(self.space.size, self._locate_point)

    def _create_noise_optimizer(self, space: Space, first_sample: SampleMean) -> NoiseOptimizer:
        return NoiseOptimizer(self.run, self.minima, self.history, space, first_sample)

    def _locate_point(self, point: Point) -> Array:
        """Return the unit coordinates of the point's canonical form."""
        if (objective := self.settings.objective) is None:
            return point.unit
        return self.space.to_unit(np.asarray(objective.canonical(point.x.copy())))
