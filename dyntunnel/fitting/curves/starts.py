"""The starts of the batched descents: a curve's best atoms, improved one term at a time.

Source: S. G. Mallat and Z. Zhang, "Matching Pursuits with Time-Frequency Dictionaries", 1993.

No dictionary covers all combinations of several terms, and the mismatch of a strong term hides a
weak one. Each term is therefore also matched alone, against the data minus the other terms.
"""

import numpy as np
from scipy.ndimage import median_filter

from dyntunnel.fitting.solvers.batch_projection import FitBatch, Projection
from dyntunnel.problem.arrays import Array, Indices, Mask

from .calibration import Calibration
from .dictionary import Atoms, Dictionary

#: With a robust loss, a point is first weighted by its deviation from a running median of this
#: many points, so that outliers do not select the atoms.
MEDIAN_WINDOW = 5
#: The passes over all terms that improve the start of a retry.
RETRY_PASS_COUNT = 2


class StartSelector:
    """Each method returns starts of shape (s, c, p) for the curves `indices`."""

    def __init__(self, calibration: Calibration, batch: FitBatch, atoms: Atoms) -> None:
        self._batch, self._data_order = batch, calibration.task.data_order
        self._dictionary = Dictionary(batch, atoms)
        varying_count = len(batch.structure.linear) - len(batch.structure.constant_bases)
        self._terms = [
            (term, Dictionary(batch, atoms, term.rows))
            for term in calibration.terms
            if 0 < len(term.rows) < varying_count + batch.structure.has_offset
        ]

    @property
    def has_several_terms(self) -> bool:
        return bool(self._terms)

    def select_first_starts(self, indices: Indices) -> Array:
        """Take the best atom, then replace each term in turn if that lowers the cost."""
        if not self._terms and not self._batch.loss.rho:
            return self._dictionary.match_curves(indices)
        starts = []
        for span, tile in self._batch.generate_tiles(indices):
            factors = self._compute_robust_factors(tile) if tile.loss.rho else None
            xs = self._dictionary.match_curves(indices[span], factors=factors)[0]
            starts.append(self._improve_terms(tile, indices[span], xs) if self._terms else xs)
        return np.concatenate(starts)[None]

    def select_atoms(self, indices: Indices, count: int) -> Array:
        """Take the best atom of each of `count` parts. Then replace each term in turn."""
        starts = self._dictionary.match_curves(indices, min(count, len(self._dictionary.xs)))
        if not self._terms:
            return starts
        for span, tile in self._batch.generate_tiles(indices):
            for xs in starts:
                xs[span] = self._improve_terms(tile, indices[span], xs[span], RETRY_PASS_COUNT)
        return starts

    def select_replacements(self, indices: Indices, xs: Array) -> Array:
        """Return the best point that differs from the fit in `xs` in exactly one term."""
        starts = []
        for span, tile in self._batch.generate_tiles(indices):
            current = tile.project_points(xs[span], is_warm=True)
            trials = [
                self._replace_term(tile, indices[span], current, position)
                for position in range(len(self._terms))
            ]
            best = np.argmin([_compute_costs(tile, trial) for trial in trials], axis=0)
            points = np.array([trial.x for trial in trials])[best, np.arange(len(best))]
            starts.append(np.where(np.isfinite(points), points, xs[span]))
        return np.concatenate(starts)[None]

    def _improve_terms(
        self, tile: FitBatch, indices: Indices, xs: Array, pass_count: int = 1
    ) -> Array:
        xs = tile.clip_points(xs)
        current = tile.project_points(xs)
        costs = _compute_costs(tile, current)
        for position in [*range(len(self._terms))] * pass_count:
            trial = self._replace_term(tile, indices, current, position)
            trial_costs = _compute_costs(tile, trial)
            is_better = trial_costs < costs
            xs[is_better], costs = trial.x[is_better], np.minimum(costs, trial_costs)
            current = _merge_projections(is_better, trial, current)
        return xs

    def _replace_term(
        self, tile: FitBatch, indices: Indices, current: Projection, position: int
    ) -> Projection:
        term, dictionary = self._terms[position]
        xs, residuals, bases = current
        amplitudes = xs[:, tile.structure.linear] / bases.steps
        targets = -tile.loss.compute_gradient(residuals)
        for row in term.rows:
            targets += bases.rows[row] * amplitudes[:, row, None]
        atoms = dictionary.match_curves(indices, targets=targets)[0]
        points = np.where(np.isfinite(xs), xs, atoms)
        points[:, term.parameters] = atoms[:, term.parameters]
        return tile.project_points(tile.clip_points(points))

    def _compute_robust_factors(self, tile: FitBatch) -> Array:
        weights, order = 1 if tile.weights is None else tile.weights, self._data_order
        values, medians = np.nan_to_num(tile.data / weights), np.empty(tile.data.shape)
        medians[:, order] = median_filter(values[:, order], MEDIAN_WINDOW, mode="mirror", axes=1)
        return np.sqrt(tile.loss.compute_weights((values - medians) * weights)[0])


def _compute_costs(tile: FitBatch, projection: Projection) -> Array:
    costs = tile.loss.compute_costs(projection.residuals)
    return np.where(np.isfinite(costs + projection.x.sum(axis=1)), costs, np.inf)


def _merge_projections(is_selected: Mask, selected: Projection, other: Projection) -> Projection:
    """Copy `other` into `selected` where `is_selected` is False. The offsets are not copied."""
    rows = np.flatnonzero(~is_selected)
    selected.x[rows], selected.residuals[rows] = other.x[rows], other.residuals[rows]
    selected.bases.rows[:, rows] = other.bases.rows[:, rows]
    selected.bases.steps[rows] = other.bases.steps[rows]
    return selected
