"""What `fit_curves` infers about the model, from evaluations near the global fit of one curve.

The tests are this project's own. `batch_projection` has the notation. The estimate of the model's
numerical error follows J. J. Moré and S. M. Wild, "Estimating Computational Noise", 2011.
"""

from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.sparse import block_array, csr_array
from scipy.sparse.csgraph import connected_components

from dyntunnel.fitting.residuals.complex_values import split_parts
from dyntunnel.fitting.residuals.loss import Loss
from dyntunnel.fitting.solvers.batch_projection import BatchStructure, Component, FitBatch
from dyntunnel.problem.arrays import Array, Indices, Mask, compute_norms
from dyntunnel.problem.difference_quotients import orient_steps
from dyntunnel.problem.tolerances import EPSILON

from .inputs import CurveBlock
from .task import CurveTask, SearchOutcome


@dataclass(frozen=True)
class CalibrationOptions:
    #: The curve to search is at this quantile of the signal norms, since the largest may be an
    #: artifact. Up to this many are tried, until one determines all parameters.
    signal_quantile: float = 0.85
    max_attempts: int = 3
    #: The length of a nonlinear parameter is at most this multiple of its magnitude.
    max_length_factor: float = 100
    #: The number of test points, and their distance from the fit as a fraction of the lengths.
    test_point_count: int = 7
    test_step_fraction: float = 0.3
    #: The spacing of the points from which the numerical error is estimated, likewise.
    error_step_fraction: float = 1e-4
    #: Values are equal if they agree to this multiple of that error, or to this fraction.
    error_factor: float = 100
    min_tolerance: float = 1e-11


OPTIONS = CalibrationOptions()


class Term(NamedTuple):
    #: The nonlinear parameters on which the same rows of Phi depend.
    parameters: Indices
    #: The positions of those rows; none if f0 depends on the parameters too.
    rows: Indices


@dataclass(frozen=True, kw_only=True)
class Calibration:
    #: With a model whose broadcasting has been tested.
    task: CurveTask
    structure: BatchStructure
    terms: list[Term]
    #: The parameters of the full search's fit.
    x: Array
    #: The units of the distance by which one of several equivalent fits is selected.
    distance_scales: Array

    @property
    def tolerance(self) -> float:
        return _compute_tolerance(self.structure)


def search_reference_curve(
    task: CurveTask, curves: CurveBlock, rng: np.random.Generator
) -> tuple[int, SearchOutcome] | None:
    """Return the index and fit of a curve with a large signal; None if no cost is finite."""
    order, selected = curves.signal_norms.argsort(), None
    first = round(OPTIONS.signal_quantile * (len(order) - 1))
    # In descending order of signal from position `first`, wrapping around to the largest.
    candidates = np.roll(order[::-1], first + 1)
    for index in candidates[: OPTIONS.max_attempts]:
        outcome = task.search_curve(curves, index, rng)
        if np.isfinite(outcome.result.cost):
            if not outcome.result.undetermined:
                return index, outcome
            selected = selected or (index, outcome)
    return selected


def calibrate_model(
    task: CurveTask,
    curves: CurveBlock,
    index: int,
    outcome: SearchOutcome,
    rng: np.random.Generator,
) -> Calibration:
    x, linear = outcome.result.x, outcome.linear
    structure = BatchStructure(
        linear=linear,
        nonlinear=np.setdiff1d(np.flatnonzero(task.lower < task.upper), linear),
        constant_bases=np.empty((0, curves.data.shape[1])),
        has_offset=True,
        lengths=_estimate_lengths(curves, index, outcome),
    )
    steps = np.minimum(structure.lengths, np.where(x == 0, np.inf, abs(x)))
    steps = orient_steps(x, OPTIONS.test_step_fraction * steps, task.lower, task.upper)
    xs = x + steps * rng.random((OPTIONS.test_point_count, len(x)))
    xs = np.clip(xs, task.lower, task.upper)
    task = replace(task, model=task.model.verify_broadcasting(xs))
    structure = replace(structure, relative_error=_estimate_error(task, x, steps))
    structure, terms = _detect_terms(task, structure, x, steps)
    if structure.components and not _is_separable(task, structure, xs):
        structure = replace(structure, components=())
    if not _is_separable(task, structure, xs):
        structure = structure.discard_linear_parameters()
        terms = [Term(structure.nonlinear, structure.linear)]
    # A default start says nothing about the parameters' units.
    scales = structure.lengths if task.is_default_start else outcome.distance_scales
    return Calibration(
        task=task,
        structure=structure,
        terms=terms,
        x=x,
        distance_scales=np.where(scales > 0, scales, np.inf),
    )


def create_test_batch(task: CurveTask, structure: BatchStructure, data: Array) -> FitBatch:
    """Return unweighted fits of `data`, within the bounds of any curve."""
    norms = compute_norms(data)
    return FitBatch(
        evaluate=partial(evaluate_finite, task),
        structure=structure,
        data=data,
        weights=None,
        lower=task.lower[None],
        upper=task.upper[None],
        loss=Loss(None, 1.0),
        data_norms=norms,
        signal_norms=norms,
    )


def evaluate_finite(task: CurveTask, xs: Array) -> Array:
    """Return the model's values, with 0 where it is undefined, as it may be at missing points."""
    return np.nan_to_num(task.model.evaluate(xs), posinf=0, neginf=0)


def _estimate_lengths(curves: CurveBlock, index: int, outcome: SearchOutcome) -> Array:
    x, jacobian = outcome.result.x, outcome.result.jac
    rows = split_parts(jacobian).T if np.iscomplexobj(jacobian) else jacobian.T
    lengths = curves.signal_norms[index] / compute_norms(rows)
    magnitudes = np.maximum(abs(x), abs(curves.start[index % len(curves.start)]))
    magnitudes[magnitudes == 0] = 1
    limits = OPTIONS.max_length_factor * magnitudes
    limits[outcome.linear] = np.inf
    return np.where((lengths > 0) & (lengths < limits), lengths, magnitudes)


def _estimate_error(task: CurveTask, x: Array, steps: Array) -> float:
    """A fourth difference over a short range contains only the numerical error."""
    fractions = np.arange(5)[:, None] * OPTIONS.error_step_fraction / OPTIONS.test_step_fraction
    values = evaluate_finite(task, np.clip(x + fractions * steps, task.lower, task.upper))
    # The squares of the difference's coefficients sum to 70.
    error = compute_norms(np.diff(values, 4, axis=0)[0]) / 70**0.5 / compute_norms(values[0])
    return float(error) if error < np.inf else EPSILON


def _compute_tolerance(structure: BatchStructure) -> float:
    return max(OPTIONS.error_factor * structure.relative_error, OPTIONS.min_tolerance)


def _detect_terms(
    task: CurveTask, structure: BatchStructure, x: Array, steps: Array
) -> tuple[BatchStructure, list[Term]]:
    """Find which rows of Phi depend on each nonlinear parameter, and whether f0 is 0."""
    linear, nonlinear = structure.linear, structure.nonlinear
    xs = np.clip(np.vstack([x, x + np.diag(steps)[nonlinear]]), task.lower, task.upper)
    bases = create_test_batch(task, structure, structure.constant_bases).evaluate_bases(xs)
    assert bases.offsets is not None
    # The offsets are at the linear parameters' origins, and f0 is at 0.
    multiples = bases.origins / bases.steps
    offsets = bases.offsets - np.vecmat(multiples, bases.rows.swapaxes(0, 1))
    rows = np.concatenate([bases.rows, offsets[None]])
    norms = np.linalg.norm(rows[:, 0], axis=1)
    tolerances = _compute_tolerance(structure) * (norms + np.linalg.norm(bases.offsets[0]))
    # Shape (k + 1, q): the rows of Phi and then f0, by the nonlinear parameters.
    depends: Mask = ~(np.linalg.norm(rows[:, 1:] - rows[:, :1], axis=2) <= tolerances[:, None])
    is_constant = ~depends[:-1].any(axis=1) & (norms[:-1] > 0)
    order = is_constant.argsort(kind="stable")
    structure = replace(
        structure,
        linear=linear[order],
        constant_bases=(bases.rows[:, 0] / bases.steps[0, :, None])[is_constant],
        has_offset=bool(bases.offsets.any()),
        neutral_point=np.where(np.isin(np.arange(len(x)), linear), 0, x),
    )
    may_have_components = len(linear) > 1 and len(nonlinear) > 1
    if may_have_components and not structure.has_offset and (norms[:-1] > 0).all():
        structure = replace(structure, components=_find_components(depends[order]))
    groups: dict[bytes, list[int]] = {}
    for position, column in enumerate(depends.T):
        groups.setdefault(column.tobytes(), []).append(position)
    return structure, [
        Term(nonlinear[group], np.flatnonzero(depends[order, group[0]] & ~depends[-1, group[0]]))
        for group in groups.values()
    ]


def _find_components(depends: Mask) -> tuple[Component, ...]:
    """Return the connected components of rows and parameters, if there are several."""
    row_count = len(depends)
    _, labels = connected_components(
        block_array([[None, csr_array(depends)], [csr_array(depends.T), None]])
    )
    components = [
        Component(*(np.flatnonzero(part == label) for part in np.split(labels, [row_count])))
        for label in np.unique(labels[row_count:])
    ]
    is_complete = all(len(component.rows) for component in components)
    return tuple(components) if len(components) > 1 and is_complete else ()


def _is_separable(task: CurveTask, structure: BatchStructure, xs: Array) -> bool:
    """The projection must reproduce the model's own values at `xs`."""
    batch = create_test_batch(task, structure, evaluate_finite(task, xs))
    bases = batch.evaluate_bases(xs)
    multiples = (xs[:, structure.linear] - bases.origins) / bases.steps
    terms = multiples.T[:, :, None] * bases.rows
    predicted = terms.sum(axis=0) + (0 if bases.offsets is None else bases.offsets)
    magnitudes = batch.data_norms + np.linalg.norm(terms, axis=2).sum(axis=0)
    errors = compute_norms(predicted - batch.data)
    return bool(np.all(errors <= _compute_tolerance(structure) * magnitudes))
