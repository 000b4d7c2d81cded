"""Detection of a separable model's structure from evaluations. The tests are this project's own.

A separable model is a sum of terms a_k phi_k(b_k). Each a_k is a *linear* parameter. A *term* is
the index of a_k followed by those of the nonlinear parameters b_k that only phi_k depends on, such
as a peak's amplitude, center and width.
"""

from dataclasses import dataclass
from math import inf
from typing import NamedTuple

import numpy as np

from dyntunnel.fitting.residuals.adaptive_jacobian import compute_parameter_scales
from dyntunnel.fitting.residuals.fit_problem import get_fit
from dyntunnel.problem.arrays import Array, Indices, Mask, compute_norms
from dyntunnel.problem.point import Point
from dyntunnel.problem.problem import Problem
from dyntunnel.problem.tolerances import ARITHMETIC_ROUNDING


@dataclass(frozen=True)
class ModelStructureOptions:
    #: The length of a test step, as a fraction of the parameter's scale. It is long, so that any
    #: nonlinearity shows.
    test_step_fraction: float = 0.74
    #: A parameter is linear if its second difference is below this fraction of its first.
    linearity_tolerance: float = 1e-9
    #: A change of the residuals is significant if it exceeds their rounding error by this factor.
    significance_factor: float = 1e4
    #: The number of times that an inconclusive test of the terms is made.
    max_attempts: int = 4
    #: An inconclusive test of linearity is repeated at each start that is a new best point, and
    #: at this many other starts.
    max_optional_retries: int = 12
    #: An unbounded parameter whose step has no effect, and is below this fraction of the residual
    #: norm, may be far too small for the data. Its step is then that norm.
    small_step_fraction: float = 1e-8
    #: The range of the factors that the linear parameters are multiplied by to identify the terms.
    term_factor_range: tuple[float, float] = (0.95, 0.6)
    #: A nonlinear parameter belongs to a term if its Jacobian column scales by the term's factor to
    #: within this absolute tolerance.
    term_factor_tolerance: float = 1e-3


OPTIONS = ModelStructureOptions()


class Linearization(NamedTuple):
    x: Array
    #: The transposed Jacobian at `x`, with one row for each free parameter.
    rows: Array


class ModelStructure:
    """What the run has learned about the model. All search coroutines share one instance."""

    def __init__(self) -> None:
        #: The indices of the linear parameters. The array is replaced and never modified, so that a
        #: coroutine can detect by identity that another has updated it.
        self.linear: Indices = np.empty(0, np.intp)
        self.terms: list[Indices] = []
        #: The approximate norm of the model's values, from the latest descent to a new best fit.
        self.model_norm = 0.0
        #: The norms of the Jacobian's columns in that descent, with 0 for linear parameters.
        self.nonlinear_sensitivities: Array | float = 0.0
        #: The end of the latest converged descent, unless its Jacobian is large.
        self.linearization: Linearization | None = None
        #: The parameters that position a discontinuity, and their latest decorrelation lengths.
        self.step_parameters: Indices = np.empty(0, np.intp)
        self.step_lengths: Array = np.empty(0)
        #: Whether each nonlinear term of the best fit explains less than remains unexplained.
        self.has_only_weak_terms = False
        #: Whether a term of the best fit is far larger than the sum of the terms.
        self.has_canceling_terms = False
        #: The parameters whose last linearity test was inconclusive; None before the first test.
        self._inconclusive: Indices | None = None
        self._optional_retry_count = 0
        self._term_attempts = 0

    @property
    def has_inconclusive_parameters(self) -> bool:
        return self._inconclusive is None or self._inconclusive.size > 0

    def get_nonlinear_mask(self, problem: Problem) -> Mask:
        is_nonlinear = problem.space.x_lower < problem.space.x_upper
        is_nonlinear[self.linear] = False
        return is_nonlinear

    def get_nonlinear_indices(self, problem: Problem) -> Indices:
        return self.get_nonlinear_mask(problem).nonzero()[0]

    def discard_linear_parameters(self) -> None:
        """Treat every parameter as nonlinear for the rest of the run."""
        self.linear = np.empty(0, np.intp)
        self.terms = []
        self._inconclusive = np.empty(0, np.intp)

    def detect_linear_parameters(self, problem: Problem, point: Point) -> None:
        """Test the parameters that are not yet classified, if another attempt is due."""
        if not self.has_inconclusive_parameters or point.fun == inf:
            return
        if problem.minima and not point < problem.minima.best:
            if self._optional_retry_count >= OPTIONS.max_optional_retries:
                return
            self._optional_retry_count += 1
        candidates = self._inconclusive
        self._test_linearity(
            problem, point, problem.space.free_indices if candidates is None else candidates
        )

    def detect_terms(self, problem: Problem, point: Point, force: bool = False) -> list[Indices]:
        """Return the terms, testing for them at `point` if any are unknown or `force` is set.

        Each linear parameter is multiplied by a different factor, and the Jacobian columns of its
        term's nonlinear parameters scale by that factor.
        """
        linear, nonlinear = self.linear, self.get_nonlinear_indices(problem)
        if len(linear) < 2 or (self._term_attempts >= OPTIONS.max_attempts and not force):
            return self.terms
        fit, x = get_fit(problem), point.x.copy()
        x[linear] += compute_test_steps(problem, x)[linear] * (x[linear] == 0)
        scaled_x = x.copy()
        scaled_x[linear] *= np.linspace(*OPTIONS.term_factor_range, len(linear))
        scaled = problem.evaluate(scaled_x)
        scaled_norms = compute_norms(fit.compute_jacobian(scaled, nonlinear))
        ratios = scaled_norms / compute_norms(fit.compute_jacobian(problem.evaluate(x), nonlinear))
        # Shape (linear, nonlinear). A parameter that matches several factors belongs to no term.
        is_member = abs(ratios - (scaled.x / x)[linear, None]) < OPTIONS.term_factor_tolerance
        is_member &= is_member.sum(axis=0) == 1
        self.terms = [
            np.append(index, nonlinear[mask]) for index, mask in zip(linear, is_member, strict=True)
        ]
        self._term_attempts += OPTIONS.max_attempts if is_member.any(axis=0).all() else 1
        return self.terms

    def _test_linearity(self, problem: Problem, point: Point, candidates: Indices) -> None:
        """Accept a candidate if its second difference vanishes and its effect is additive.

        The second condition admits only one factor of a product such as ``a * b * x``.
        """
        fit, steps = get_fit(problem), np.diag(compute_test_steps(problem, point.x) / 2)
        residuals = fit.get_residuals(point)

        def compute_change(step: Array) -> Array:
            return fit.evaluate_residuals(fit.clip_points((point.x + step)[None]))[0] - residuals

        inconclusive, linear = [], list(self.linear)
        residual_norm = compute_norms(residuals)
        rounding = ARITHMETIC_ROUNDING * residual_norm
        min_change = OPTIONS.significance_factor * rounding
        joint_step = steps[linear].sum(axis=0)
        joint_change = compute_change(joint_step)
        for index in candidates:
            step = steps[index]
            is_unbounded = problem.upper[index] - problem.lower[index] == inf
            is_small = abs(step[index]) < OPTIONS.small_step_fraction * residual_norm
            change = compute_change(step)
            change_norm = compute_norms(change)
            if is_unbounded and change_norm <= min_change and (is_small or change_norm > 0):
                # A change that is too small to test shows by how much to lengthen the step.
                factor = residual_norm / (change_norm or abs(step[index]))
                step[index] *= factor
                change = compute_change(step)
                change_norm = compute_norms(change)
            if not min_change < change_norm < inf:
                inconclusive.append(index)
                continue
            tolerance = OPTIONS.linearity_tolerance * change_norm + rounding
            if compute_norms(compute_change(2 * step) - 2 * change) < tolerance:
                total_change = compute_change(joint_step + step)
                interaction = compute_norms(total_change - joint_change - change)
                if interaction < tolerance + ARITHMETIC_ROUNDING * compute_norms(total_change):
                    linear.append(index)
                    joint_step, joint_change = joint_step + step, total_change
        if len(linear) > len(self.linear):
            self.linear = np.unique(linear)
            self.terms = []
            self._term_attempts = 0
        self._inconclusive = np.array(inconclusive, np.intp)


def compute_test_steps(problem: Problem, x: Array) -> Array:
    """Return a long step for each parameter, directed away from 0 if the bounds allow it."""
    space = problem.space
    lengths = OPTIONS.test_step_fraction * compute_parameter_scales(space, x)
    to_upper, to_lower = space.x_upper - x, x - space.x_lower
    is_upward = np.where(np.minimum(to_upper, to_lower) > lengths, x >= 0, to_upper >= to_lower)
    return np.where(is_upward, np.minimum(lengths, to_upper), -np.minimum(lengths, to_lower))
