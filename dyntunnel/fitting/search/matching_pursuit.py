"""An escape by matching pursuit: scan one parameter for the term that best explains the residuals.

Source: S. G. Mallat and Z. Zhang, "Matching Pursuits with Time-Frequency Dictionaries", 1993.
Generating the dictionary by a scan of a black-box model is this project's heuristic.

Let r (m,) be the residuals of a known fit. Each grid point gives an atom d (m,), the change of the
residuals from r. With P the projection orthogonal to the linear parameters' Jacobian columns, its
score is (d . P r)^2 / |P d|^2: the reduction of |r|^2 if d could be added with any coefficient. The
score peaks at a missing peak's center or a missing frequency even where the cost does not.
"""

from dataclasses import dataclass
from math import inf

import numpy as np

from dyntunnel.fitting.residuals.adaptive_jacobian import compute_parameter_scales
from dyntunnel.fitting.residuals.fit_problem import get_fit
from dyntunnel.fitting.solvers.qr_least_squares import factorize_jacobian
from dyntunnel.fitting.solvers.variable_projection import VariableProjection
from dyntunnel.problem.arrays import Array, Indices, compute_norms
from dyntunnel.problem.minima import Minima
from dyntunnel.problem.point import Point
from dyntunnel.problem.problem import Problem
from dyntunnel.problem.tolerances import RANK_TOLERANCE, TINY
from dyntunnel.registry import register_escape

from .scan_grids import ScanGrid, draw_grid, draw_high_frequency_grid


@dataclass(frozen=True)
class MatchingPursuitOptions:
    #: The mean rank of the minimum to improve, where the best has rank 0.
    mean_minimum_rank: float = 0.3
    #: The grid points that are evaluated as one batch: at first, and at most. A batch is half as
    #: long as the scan so far, which limits the evaluations past the scan's end.
    batch_size: int = 8
    max_batch_size: int = 64
    #: Unevenly spaced data can resolve frequencies beyond the usual grid. While the best fit has
    #: only weak terms, one scan in this many covers those, as a frequency and a period in turn.
    high_frequency_interval: int = 8
    #: A scan ends when the change between neighboring points falls below this fraction of its
    #: maximum, as when the term has left the data, or above the maximum divided by its cube.
    min_change_fraction: float = 0.05
    #: It also ends one batch after a score above this fraction of |P r|^2.
    match_fraction: float = 0.4
    #: The probability of scanning the weakest term rather than a random one.
    weakest_term_probability: float = 0.7
    #: A degenerate term matches nothing, so these are the probabilities of first copying another
    #: term's parameters, of resetting them to the start, and of rescaling one.
    copy_probability: float = 0.4
    reset_probability: float = 0.25
    rescale_probability: float = 0.2
    #: Terms cancel if one exceeds their sum by this factor, as when a long period fits a trend.
    #: Their amplitudes then mislead a scan, so one parameter is restarted with this probability.
    cancellation_ratio: float = 8
    restart_probability: float = 0.75
    #: The factor on `reset_probability` if the residuals are autocorrelated.
    poor_fit_reset_factor: float = 2
    #: An atom scores 0 if |P d|^2 is below this fraction of |d|^2, where cancellation dominates.
    min_orthogonal_fraction: float = 1e-8


OPTIONS = MatchingPursuitOptions()


@dataclass
class _PursuitState:
    #: The number of consecutive scans during which the best fit had only weak terms.
    weak_scan_count: int = 0


@register_escape("pursuit")
class MatchingPursuit:
    """Scan one nonlinear parameter of a known fit, preferably of its weakest term."""

    needs_residuals = True

    def __call__(self, problem: Problem, minima: Minima) -> Array | None:
        projection = problem.state_of(VariableProjection)
        base = minima.pick(problem.rng, OPTIONS.mean_minimum_rank)
        if base.fun == inf or not projection.get_nonlinear_indices(problem).size:
            return None
        scorer = _AtomScorer(problem, projection.linear, base)
        if base is problem.minima.best:
            _assess_terms(problem, projection, scorer)
        is_restarted = (
            scorer.has_cancellation and problem.rng.random() < OPTIONS.restart_probability
        )
        prepare = _restart_parameter if is_restarted else _prepare_term
        x, indices = prepare(problem, projection, base, scorer)
        origin = problem.evaluate(x)
        if origin.fun == inf:
            return None
        state = problem.state_of(_PursuitState)
        state.weak_scan_count = state.weak_scan_count + 1 if projection.has_only_weak_terms else 0
        cycle, position = divmod(state.weak_scan_count, OPTIONS.high_frequency_interval)
        if cycle and not position:
            grid = draw_high_frequency_grid(problem, origin, indices, is_period=cycle % 2 == 0)
        else:
            grid = draw_grid(problem, origin, indices, is_short=not scorer.is_autocorrelated)
        return _scan_grid(problem, scorer, origin, grid)


class _AtomScorer:
    """Scores atoms against the residuals of `base`. With a robust loss, r is its gradient."""

    def __init__(self, problem: Problem, linear: Indices, base: Point) -> None:
        fit = get_fit(problem)
        self._residuals = fit.get_residuals(base)
        self._basis = basis = fit.compute_jacobian(base, linear)
        system = factorize_jacobian([basis], self._residuals)
        inverse = np.linalg.pinv(np.nan_to_num(system.matrix), RANK_TOLERANCE)
        #: Maps inner products with the basis to coordinates in an orthonormal basis of its span.
        self._whitening = whitening = inverse.T / system.column_norms
        gradient = fit.loss.compute_gradient(self._residuals)
        #: P r.
        self._unexplained = self.project_rows(gradient)
        self.unexplained_square = self._unexplained.dot(self._unexplained)
        self.is_autocorrelated = fit.is_misfit(base)
        term_norms = compute_norms(basis) * abs(base.x[linear])
        sum_norm = compute_norms(base.x[linear] @ basis)
        self.has_cancellation = term_norms.max(initial=0) > OPTIONS.cancellation_ratio * sum_norm
        #: For each linear parameter, the norm of what its term explains and the others cannot.
        self.contributions = np.zeros(len(base.x))
        self.contributions[linear] = abs(base.x[linear]) / (compute_norms(whitening.T) + TINY)
        self.contributions[linear[~basis.any(axis=1)]] = 0

    def project_rows(self, rows: Array) -> Array:
        """Apply P to a vector, or to each row."""
        return rows - (rows @ self._basis.T) @ self._whitening.T @ self._whitening @ self._basis

    def compute_scores(self, rows: Array) -> Array:
        """Return the score of each row of residuals."""
        atoms = rows - self._residuals
        coordinates = (atoms @ self._basis.T) @ self._whitening.T
        squares = np.vecdot(atoms, atoms)
        orthogonal_squares = squares - np.vecdot(coordinates, coordinates)
        correlations = -atoms.dot(self._unexplained)
        if not len(self._basis):  # Only a linear parameter can change the sign of a term.
            correlations = np.maximum(correlations, 0)
        is_valid = OPTIONS.min_orthogonal_fraction * squares < orthogonal_squares
        return np.where(is_valid & (squares < inf), correlations**2 / orthogonal_squares, 0)


def _assess_terms(problem: Problem, projection: VariableProjection, scorer: _AtomScorer) -> None:
    """Detect a best fit with only weak terms. A missed frequency can look like white noise."""
    terms = projection.detect_terms(problem, problem.minima.best)
    amplitudes = [term[0] for term in terms if len(term) > 1] or projection.linear
    projection.has_canceling_terms = bool(scorer.has_cancellation)
    projection.has_only_weak_terms = (
        len(amplitudes) > 0
        and scorer.contributions[amplitudes].max() ** 2 < scorer.unexplained_square
    )


def _prepare_term(
    problem: Problem, projection: VariableProjection, base: Point, scorer: _AtomScorer
) -> tuple[Array, Indices]:
    """Return the scan's origin, and the nonlinear parameters of one term or those of no term."""
    rng, space, x = problem.rng, problem.space, base.x.copy()
    terms = [term for term in projection.detect_terms(problem, base) if len(term) > 1]
    indices = projection.get_nonlinear_indices(problem)
    assigned = {index for term in terms for index in term}
    shared = indices[[index not in assigned for index in indices]]
    if terms and rng.random() * len(indices) >= len(shared):
        if rng.random() < OPTIONS.weakest_term_probability:
            term = min(terms, key=lambda other: scorer.contributions[other[0]])
        else:
            term = terms[rng.integers(len(terms))]
        similar = [other for other in terms if len(other) == len(term) and other is not term]
        if similar and rng.random() < OPTIONS.copy_probability:
            x[term] = x[similar[rng.integers(len(similar))]]
        indices = term[1:]
    elif terms:
        indices = shared
    reset_factor = OPTIONS.poor_fit_reset_factor if scorer.is_autocorrelated else 1
    if space.start is not None and rng.random() < OPTIONS.reset_probability * reset_factor:
        x[indices] = space.start[indices]
    if len(indices) > 1 and rng.random() < OPTIONS.rescale_probability:
        x[rng.choice(indices)] *= 10 ** rng.normal()
    # A term whose amplitude is 0 would not respond to the scan.
    linear = projection.linear
    x[linear] = np.where(x == 0, compute_parameter_scales(space, x), x)[linear]
    return x, indices


def _restart_parameter(
    problem: Problem, projection: VariableProjection, base: Point, scorer: _AtomScorer
) -> tuple[Array, Indices]:
    """Return an origin with one parameter near the start, and with terms of equal norm."""
    start, linear, x = problem.space.start, projection.linear, base.x.copy()
    nonlinear = projection.get_nonlinear_indices(problem)
    indices = problem.rng.choice(nonlinear, 1)
    if problem.rng.random() < OPTIONS.weakest_term_probability:
        rows = scorer.project_rows(get_fit(problem).compute_jacobian(base, nonlinear))
        indices = nonlinear[[np.argmin(compute_norms(rows) * abs(x[nonlinear]))]]
    if start is None:
        start = problem.space.from_unit(problem.sample(1)[0])
    x[indices] = start[indices]
    x[indices] *= 10 ** problem.rng.normal()  # The start itself may be degenerate.
    x, _, basis = projection.solve_linear_parameters(problem, x)
    if basis is not None and len(basis) == len(linear):
        amplitudes = scorer.unexplained_square**0.5 / compute_norms(basis)
        x[linear] = np.where(amplitudes < inf, np.copysign(amplitudes, x[linear]), x[linear])
    return x, indices


def _scan_grid(
    problem: Problem, scorer: _AtomScorer, origin: Point, grid: ScanGrid
) -> Array | None:
    """Return the grid point with the highest score, or None if no score is positive."""
    fit = get_fit(problem)
    match_score = OPTIONS.match_fraction * scorer.unexplained_square
    best_x, best_score = None, 0.0
    previous_rows: list[Array] = []
    start, max_change = 0, 0.0
    while start < len(grid.values):
        batch_size = min(max(OPTIONS.batch_size, start // 2), OPTIONS.max_batch_size)
        batch_size = min(batch_size, fit.block_size)
        values = grid.values[start : start + batch_size]
        start += batch_size
        xs = origin.x[None].repeat(len(values), axis=0)
        xs[:, grid.parameter_index] = values
        xs = fit.clip_points(xs)
        rows = fit.evaluate_residuals(xs)
        scores, previous_best_score = scorer.compute_scores(rows), best_score
        index = scores.argmax()
        if scores[index] > best_score:
            best_x, best_score = xs[index], scores[index]
        rows, previous_rows = np.concatenate([*previous_rows, rows]), [rows[-1:]]
        change = float(np.fmax.reduce(compute_norms(rows[1:] - rows[:-1]), initial=0))
        is_past_match = best_score == previous_best_score > match_score
        fraction = OPTIONS.min_change_fraction
        is_change_regular = fraction * max_change <= change <= (max_change or inf) / fraction**3
        if is_past_match or not is_change_regular:
            break
        max_change = max(max_change, change)
    return best_x
