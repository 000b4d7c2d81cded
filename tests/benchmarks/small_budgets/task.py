"""A solver-neutral problem description, and the wrapper that counts and scores its evaluations."""

from collections.abc import Callable
from dataclasses import dataclass
from math import exp, floor, inf, isfinite, log
from time import process_time
from typing import NamedTuple

import numpy as np

from ..general.case import INEQUALITY_TOLERANCE, RunFinished


class Range(NamedTuple):
    """A real or integer variable with inclusive bounds."""

    lower: float
    upper: float
    log: bool = False
    is_integer: bool = False


def make_log_range(lower, upper):
    return Range(lower, upper, log=True)


def make_integer_range(lower, upper, log=False):
    return Range(lower, upper, log, is_integer=True)


@dataclass(frozen=True)
class Task:
    """A problem as its user would state it."""

    #: Takes the variables as keywords. Returns the value, NaN for a failure, or (value, g) if there
    #: are constraints, which are satisfied where g <= 0.
    function: Callable
    #: Maps each name to a `Range`, or to a list of choices.
    variables: dict
    budget: int
    constraint_count: int = 0
    #: The standard deviation of the logarithm of a multiplicative noise factor.
    noise: float = 0.0
    #: The value that replaces NaN for a peer that needs a number: about the worst finite value.
    failure_penalty: float = inf
    #: The score is the excess of the value over this. Solvers do not see it.
    target: float = 0.0

    def decode(self, unit_point):
        """Map a point of the unit cube to keywords, preserving a (log-)uniform distribution."""
        pairs = zip(self.variables.items(), unit_point, strict=True)
        return {name: _decode_variable(variable, float(u)) for (name, variable), u in pairs}


def _decode_variable(variable, fraction):
    if isinstance(variable, list):
        return variable[min(int(fraction * len(variable)), len(variable) - 1)]
    margin = 0.5 * variable.is_integer
    lower, upper = variable.lower - margin, variable.upper + margin
    if variable.log:
        value = lower * exp(fraction * log(upper / lower))
    else:
        value = lower + fraction * (upper - lower)
    if variable.is_integer:
        value = floor(value + 0.5)
    return min(max(value, variable.lower), variable.upper)


class Objective:
    """Evaluates a task for one run, within its budget."""

    def __init__(self, task, seed):
        self.task = task
        self.evaluation_count = 0
        #: The CPU time of all evaluations, in seconds.
        self.cpu_time = 0.0
        #: The feasible point with the lowest observed value, or None.
        self.best_point, self._best_value = None, inf
        self._noise_rng = np.random.default_rng([seed, 1])

    @property
    def remaining_budget(self):
        return self.task.budget - self.evaluation_count

    def evaluate(self, point):
        """Return the observed value and the constraints' values at `point`, a dict."""
        if not self.remaining_budget:
            raise RunFinished
        start_time = process_time()
        value, constraints = self._compute_true_output(point)
        value *= exp(self.task.noise * self._noise_rng.normal())
        self.evaluation_count += 1
        if value < self._best_value and np.all(constraints <= INEQUALITY_TOLERANCE):
            self.best_point, self._best_value = dict(point), value
        self.cpu_time += process_time() - start_time
        return value, constraints

    def compute_score(self, point):
        """Return the noise-free excess over the target, or inf if `point` is not a solution."""
        if point is None:
            return inf
        value, constraints = self._compute_true_output(point)
        is_valid = isfinite(value) and np.all(constraints <= INEQUALITY_TOLERANCE)
        return max(value - self.task.target, 0.0) if is_valid else inf

    def _compute_true_output(self, point):
        output = self.task.function(**point)
        value, constraints = output if self.task.constraint_count else (output, ())
        return float(value), np.asarray(constraints, dtype=float)
