"""The default local optimizer, ``local="auto"``, which selects a method for the problem.

Without constraints it runs BFGS, or L-BFGS for many variables. A new best minimum is then refined
with central differences and, for few variables, by Nelder-Mead. With constraints it runs SLSQP, or
the augmented Lagrangian method for many variables. The selection and the termination rules are this
project's heuristics. All lengths are in unit coordinates.
"""

from dataclasses import dataclass
from math import inf

import numpy as np

from dyntunnel.problem.arrays import Array
from dyntunnel.problem.difference_quotients import DEFAULT_STEP
from dyntunnel.problem.point import Point
from dyntunnel.problem.problem import Problem
from dyntunnel.problem.tolerances import NEGLIGIBLE_GAIN, SUMMATION_ROUNDING
from dyntunnel.registry import register_local_optimizer

from .augmented_lagrangian import descend_lagrangian
from .early_stopping import EarlyStopping, create_early_stopping
from .inverse_hessian import OPTIONS as INVERSE_HESSIAN_OPTIONS
from .inverse_hessian import create_inverse_hessian
from .nelder_mead import descend_nelder_mead
from .nonsmoothness import detect_nonsmoothness
from .quasi_newton import QuasiNewtonIterator
from .scipy_methods import ScipyLocal


@dataclass(frozen=True)
class DefaultOptimizerOptions:
    #: The time of an SLSQP iteration is cubic in the number of variables.
    max_slsqp_variables: int = 150
    #: The L-BFGS steps after which the augmented Lagrangian method counts as stalled.
    max_lagrangian_steps: int = 600
    #: Nelder-Mead is efficient only for few variables.
    max_nelder_mead_variables: int = 4
    #: The minimum edge length of its initial simplex.
    simplex_edge_length: float = 1e-3

    #: The first step of the run's first descent. It is short in order to stay in the basin of x0.
    first_descent_step_length: float = 0.02
    #: The first step of a later descent, as a fraction of the distance to the nearest known
    #: minimum, so that a start near that minimum stays in its own basin.
    initial_step_fraction: float = 0.2
    #: The range of that step's length.
    min_initial_step_length: float = 1e-7
    max_initial_step_length: float = 0.15
    #: The longest step under `DescentOptions.stays_in_basin`. A longer one may skip a basin.
    max_basin_step_length: float = 0.3
    #: A shorter quasi-Newton step indicates convergence.
    min_step_length: float = 1e-9

    #: The steps per variable after which polishing or an escape is more efficient. L-BFGS with
    #: finite differences has costly steps, and is limited to this number plus one per variable.
    max_steps_per_variable: int = 100
    #: The consecutive negligible steps that end the iteration.
    stagnation_limit: int = 3
    #: A step is negligible below this multiple of the minimum step length.
    negligible_step_factor: float = 10.0
    #: An unconverged descent has stalled unless its gradient norm is below this fraction of the
    #: largest one along its path.
    gradient_reduction: float = 1e-3

    #: Backtracking in more than this fraction of the steps suggests a nonsmooth objective, on which
    #: sampling makes more progress, and triggers the nonsmoothness test.
    max_backtracked_fraction: float = 0.25
    #: The evaluations between such tests, and the additional ones per variable before the first.
    smoothness_test_interval: int = 800
    smoothness_test_delay_per_variable: int = 8

    #: The forward-difference step is this multiple of sqrt(|f| / curvature), which balances the
    #: truncation error against the rounding error.
    balanced_step_factor: float = 6e-8
    #: That step is at least `DEFAULT_STEP` divided by this.
    max_balanced_step_reduction: float = 100.0
    #: The factor on the central-difference step from one refinement pass to the next.
    refinement_factor: float = 0.03
    #: Refinement ends when its difference step reaches this fraction of `DEFAULT_STEP`.
    min_refined_step_fraction: float = 1e-5
    #: The minimum step length during refinement, as a fraction of the difference step.
    refined_step_length_fraction: float = 0.01


OPTIONS = DefaultOptimizerOptions()
SLSQP = ScipyLocal("SLSQP")


@dataclass
class ObjectiveMerit:
    """The objective as a merit function, with adjustable finite differences."""

    problem: Problem
    #: None selects the problem's `difference_step`.
    difference_step: float | None = None
    is_central: bool = False

    def compute_value(self, point: Point) -> float:
        return point.fun

    def compute_gradient(self, point: Point) -> Array:
        step, central = self.difference_step, self.is_central
        return self.problem.derivatives(point, step=step, central=central)[0]


@register_local_optimizer("auto")
def descend_default(problem: Problem, x0: Array) -> Array:
    """Descend by BFGS or L-BFGS, or under constraints by SLSQP or an augmented Lagrangian."""
    start = problem.evaluate(x0)
    if start.rank[0] == inf:
        return x0
    if not problem.constrained:
        return _descend_unconstrained(problem, start).x
    if problem.space.size <= OPTIONS.max_slsqp_variables:
        return SLSQP(problem, x0)
    return descend_lagrangian(problem, start, OPTIONS.max_lagrangian_steps).x


def _descend_unconstrained(problem: Problem, start: Point) -> Point:
    merit = ObjectiveMerit(problem)
    iterator = _create_iterator(problem, merit, start)
    early_stopping = create_early_stopping(problem)
    early_stopping.check_step(start)
    if not _run_iterator(iterator, merit, early_stopping, OPTIONS.min_step_length):
        problem.stall()
        return iterator.point
    is_stationary = iterator.gradient_norm < OPTIONS.gradient_reduction * iterator.max_gradient_norm
    if not iterator.converged and not is_stationary:
        problem.stall()

    minima, end = problem.minima, iterator.point
    is_new_best = not minima or not (minima.best < end or minima.level(end, minima.best))
    if is_new_best and problem.descent_options.competes_with_best:
        return _refine_minimum(iterator, merit, early_stopping)
    return end


def _create_iterator(problem: Problem, merit: ObjectiveMerit, start: Point) -> QuasiNewtonIterator:
    minima, descent_options = problem.minima, problem.descent_options
    step_length = OPTIONS.first_descent_step_length
    if minima:
        step_length = OPTIONS.initial_step_fraction * minima.nearest(start)[1]
        step_length = max(step_length, OPTIONS.min_initial_step_length)
        step_length = min(step_length, OPTIONS.max_initial_step_length)
    length_scale = float(np.max(problem.space.grain(start.unit)))
    step_length = min(step_length, OPTIONS.max_initial_step_length * length_scale)
    if descent_options.anchor:
        step_length = descent_options.anchor.distance(start)
    max_step_length = inf
    if descent_options.stays_in_basin:
        max_step_length = OPTIONS.max_basin_step_length * length_scale
    return QuasiNewtonIterator(
        problem,
        merit,
        start,
        create_inverse_hessian(problem.space.size),
        step_length=step_length,
        max_step_length=max_step_length,
    )


def _refine_minimum(
    iterator: QuasiNewtonIterator, merit: ObjectiveMerit, early_stopping: EarlyStopping
) -> Point:
    """Continue with central differences of decreasing step, then by Nelder-Mead if necessary."""
    problem = iterator.problem
    difference_step = problem.difference_step
    min_difference_step = OPTIONS.min_refined_step_fraction * DEFAULT_STEP
    while not problem.has_gradient and difference_step > min_difference_step:
        if merit.is_central:
            difference_step *= OPTIONS.refinement_factor
        merit.difference_step = difference_step
        merit.is_central = True
        iterator.converged = False
        previous_value = iterator.point.fun
        min_step_length = OPTIONS.refined_step_length_fraction * min(difference_step, DEFAULT_STEP)
        _run_iterator(iterator, merit, early_stopping, min_step_length)
        gain = previous_value - iterator.point.fun
        if iterator.converged or gain <= NEGLIGIBLE_GAIN * abs(previous_value):
            break
    if not iterator.converged and problem.space.size <= OPTIONS.max_nelder_mead_variables:
        edge_length = max(OPTIONS.simplex_edge_length, problem.difference_step)
        return descend_nelder_mead(problem, iterator.point, edge_length)
    return iterator.point


def _run_iterator(
    iterator: QuasiNewtonIterator,
    merit: ObjectiveMerit,
    early_stopping: EarlyStopping,
    min_step_length: float,
) -> bool:
    """Iterate until progress ends. Return False at the step limit, or if f is nonsmooth."""
    problem, space = iterator.problem, iterator.problem.space
    max_steps = _compute_step_limit(problem)
    test_delay = OPTIONS.smoothness_test_delay_per_variable * space.size
    next_smoothness_test = problem.spent + OPTIONS.smoothness_test_interval + test_delay
    iterator.min_step_length = min_step_length * space.finest(iterator.point.unit)
    iterator.backtracked_step_count = 0
    previous_value = iterator.point.fun
    stagnant_count = 0
    for step_index, point in enumerate(iterator):
        if (
            problem.spent > next_smoothness_test
            and iterator.backtracked_step_count > OPTIONS.max_backtracked_fraction * step_index
        ):
            if detect_nonsmoothness(problem, point, iterator.step_length):
                return False
            next_smoothness_test = problem.spent + OPTIONS.smoothness_test_interval
        if step_index == max_steps:
            return False
        early_stopping.check_step(point)

        iterator.min_step_length = min_step_length * space.finest(point.unit)
        has_default_differences = not merit.is_central and problem.difference_step == DEFAULT_STEP
        if has_default_differences and iterator.max_curvature:
            merit.difference_step = _compute_difference_step(point.fun, iterator.max_curvature)

        is_negligible = (
            iterator.step_length < OPTIONS.negligible_step_factor * iterator.min_step_length
            or previous_value - point.fun < SUMMATION_ROUNDING * abs(previous_value)
        )
        stagnant_count = stagnant_count + 1 if is_negligible else 0
        if stagnant_count == OPTIONS.stagnation_limit:
            break
        previous_value = point.fun
    return True


def _compute_step_limit(problem: Problem) -> int:
    variable_count = problem.space.size
    if not problem.has_gradient and variable_count > INVERSE_HESSIAN_OPTIONS.max_dense_variables:
        return OPTIONS.max_steps_per_variable + variable_count
    return OPTIONS.max_steps_per_variable * (variable_count + 1)


def _compute_difference_step(value: float, curvature: float) -> float:
    """Return the forward-difference step that balances truncation and rounding errors."""
    step = OPTIONS.balanced_step_factor * (abs(value) / curvature) ** 0.5
    return min(max(step, DEFAULT_STEP / OPTIONS.max_balanced_step_reduction), DEFAULT_STEP)
