"""The wrapper through which every solver evaluates a problem, so that all are counted alike."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

EVALUATIONS_PER_VARIABLE = 2000
#: The budget of a run with default stopping: far above what any solver uses.
NONBINDING_BUDGET = 10**6
INEQUALITY_TOLERANCE, EQUALITY_TOLERANCE = 1e-6, 1e-4
#: Solvers request the objective and the constraints separately, so recent points are cached.
MAX_CACHED_POINTS = 1000


class RunFinished(BaseException):
    """The target is reached or the budget is exhausted."""


class RunResult(NamedTuple):
    #: The number of the evaluation that reached the target, or None.
    solved_at: int | None
    evaluations: int
    budget: int
    #: The lowest value at a feasible point.
    best_value: float


@dataclass
class Case:
    """A problem instance that counts evaluations, records the best value and terminates the run.

    `output_kind` says what `function` returns: "value", "gradient" for (value, gradient),
    "residuals", or "constraints" for (value, g, h), feasible where g <= 0 and h = 0.
    """

    function: Callable
    lower: np.ndarray
    upper: np.ndarray
    budget: int
    target: float = -np.inf
    output_kind: str = "value"
    #: If False, `lower` and `upper` only define the region from which starts are drawn.
    is_bounded: bool = True
    #: A fixed starting point, used instead of a random one.
    x0: np.ndarray | None = None
    #: The shape of x, for a solver that accepts multidimensional points.
    shape: tuple = (-1,)
    #: A mask of the variables that are rounded to integers before `function` is called.
    integrality: np.ndarray | None = None
    #: The step size and the temperature of basinhopping, tuned for this problem.
    basinhopping_settings: tuple[float, float] | None = None
    stop_when_solved: bool = True

    def __post_init__(self):
        self.bounds = np.column_stack([self.lower, self.upper]).astype(float)
        if self.integrality is not None:  # Each integer gets an interval of equal width.
            self.bounds[self.integrality] += [-0.5, 0.5]
        self.evaluation_count, self.solved_at, self.best_value = 0, None, np.inf
        self._cache = {}

    @property
    def is_finished(self):
        return self.evaluation_count >= self.budget or (
            self.stop_when_solved and self.solved_at is not None
        )

    def get_result(self):
        return RunResult(self.solved_at, self.evaluation_count, self.budget, self.best_value)

    def draw_start(self, rng):
        return rng.uniform(*self.bounds.T) if self.x0 is None else self.x0.copy()

    def evaluate(self, x):
        output = self._compute_output(x)
        return output if self.output_kind == "value" else output[0]

    def evaluate_with_gradient(self, x):
        value, gradient = self._compute_output(x)
        return value, gradient.reshape(x.shape)

    def evaluate_residuals(self, x):
        return self._compute_output(x)[1]

    def build_constraints(self):
        """Return the constraints in the dictionary format of `scipy.optimize.minimize`."""
        if self.output_kind != "constraints":
            return []
        _, g, h = self.function(self._round_integers(self.bounds.mean(axis=1)))
        inequalities = {"type": "ineq", "fun": lambda x: -self._compute_output(x)[1]}
        equalities = {"type": "eq", "fun": lambda x: self._compute_output(x)[2]}
        return [inequalities] * bool(len(g)) + [equalities] * bool(len(h))

    def _round_integers(self, x):
        if self.integrality is None:
            return x
        return np.where(self.integrality, np.clip(np.rint(x), self.lower, self.upper), x)

    def _compute_output(self, x):
        if self.is_finished:
            raise RunFinished
        x = self._round_integers(np.asarray(x, dtype=float).ravel())
        if self.output_kind == "constraints":
            return self._compute_constrained_output(x)
        output = self.function(x)
        if self.output_kind == "residuals":
            output = output @ output, output
        self._record_evaluation(x, output if self.output_kind == "value" else output[0])
        return output

    def _compute_constrained_output(self, x):
        key = x.tobytes()
        if key not in self._cache:
            if len(self._cache) > MAX_CACHED_POINTS:
                del self._cache[next(iter(self._cache))]
            value, g, h = self._cache[key] = self.function(x)
            is_feasible = np.all(g <= INEQUALITY_TOLERANCE) and np.all(abs(h) <= EQUALITY_TOLERANCE)
            self._record_evaluation(x, value if is_feasible else np.inf)
        return self._cache[key]

    def _record_evaluation(self, x, value):
        self.evaluation_count += 1
        if value < self.best_value and (
            not self.is_bounded or np.all((self.lower <= x) & (x <= self.upper))
        ):
            self.best_value = float(value)
            if value <= self.target and self.solved_at is None:
                self.solved_at = self.evaluation_count
