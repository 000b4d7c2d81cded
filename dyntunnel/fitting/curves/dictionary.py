"""Starts by dictionary matching: candidates are scored against many curves by matrix products.

Source: D. Ma et al., "Magnetic Resonance Fingerprinting", 2013. Drawing the candidates from other
curves' solutions is this project's heuristic.

An *atom* is a value of the nonlinear parameters b; `batch_projection` has the notation. With an
orthonormal basis Q (k, m) of its Phi, the squared residual norm of a curve y (m,) after solving for
the linear parameters is |y - f0|^2 - |Q (y - f0)|^2. Scores of c curves and A atoms are (c, A).
"""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from dyntunnel.fitting.solvers.batch_projection import FitBatch
from dyntunnel.problem.arrays import MAX_STORED_FLOATS, Array, Indices
from dyntunnel.problem.tolerances import RANK_TOLERANCE

from .task import CurveTask

#: The scores, or the data values, that are processed at a time, which bounds the work arrays.
TILE_FLOATS = 130_000
#: Single precision ranks the atoms if a curve's variation is at least this fraction of its norm.
MIN_SINGLE_PRECISION_SIGNAL = 1e-3


@dataclass(frozen=True)
class DictionaryOptions:
    #: The number of atoms is this many per cell of the sampled box, within this range. A cell has
    #: the parameters' lengths as its sides.
    atoms_per_cell: float = 4
    atom_range: tuple[int, int] = (64, 512)
    #: At most this fraction of the atoms are solutions. The others are random.
    solution_fraction: float = 0.5
    #: The box covers the solutions between these quantiles, so that an outlier does not dilute it.
    quantile_range: tuple[float, float] = (0.01, 0.99)
    #: It is extended on both sides by this fraction of its width, or by this many lengths divided
    #: by the square root of the number of solutions, since many of them show the range themselves.
    margin_fraction: float = 0.25
    margin_lengths: float = 2
    #: The probability that a value of a parameter with one sign is log-uniform, as suits a width or
    #: a rate.
    log_uniform_probability: float = 0.5
    #: The regularization of the weighted normal equations, relative to their diagonal.
    ridge: float = 1e-12


OPTIONS = DictionaryOptions()


class SolutionPool(NamedTuple):
    #: Reliable fits of other curves, of shape (n, p).
    xs: Array
    #: For each, the lengths (n, q) of its nonlinear parameters; see `BatchStructure.lengths`.
    lengths: Array

    def compute_box(self, nonlinear: Indices) -> tuple[Array, Array, Array]:
        """Return the lower and upper end of the solutions' range, and the margins around it."""
        low, high = np.quantile(self.xs[:, nonlinear], OPTIONS.quantile_range, axis=0)
        min_margins = OPTIONS.margin_lengths * np.median(self.lengths, axis=0) / len(self.xs) ** 0.5
        return low, high, np.maximum(OPTIONS.margin_fraction * (high - low), min_margins)


def draw_atoms(
    batch: FitBatch,
    pool: SolutionPool,
    magnitude_limits: tuple[Array, Array],
    rng: np.random.Generator,
) -> Array:
    """Return solutions, and a Latin hypercube sample of an extended box around them."""
    nonlinear = batch.structure.nonlinear
    low, high, margins = pool.compute_box(nonlinear)
    lengths = np.median(pool.lengths, axis=0)
    cell_count = np.prod(np.maximum((high - low + 2 * margins) / lengths, 1))
    floats_per_atom = (len(batch.structure.linear) + 1) * batch.data.shape[1]
    min_count, max_count = OPTIONS.atom_range
    count = min(OPTIONS.atoms_per_cell * cell_count, max_count, MAX_STORED_FLOATS / floats_per_atom)
    count = int(count) if count > min_count else min_count
    xs = pool.xs[np.resize(rng.permutation(len(pool.xs)), count)]
    sample_count = count - min(len(pool.xs), int(OPTIONS.solution_fraction * count))

    strata = rng.permuted(np.tile(np.arange(sample_count)[:, None], len(nonlinear)), axis=0)
    fractions = (strata + rng.random(strata.shape)) / sample_count
    min_magnitudes, max_magnitudes = (limit[nonlinear] for limit in magnitude_limits)
    lower = np.maximum(batch.lower.min(axis=0)[nonlinear], -max_magnitudes)
    upper = np.minimum(batch.upper.max(axis=0)[nonlinear], max_magnitudes)
    lower = np.where((min_magnitudes > 0) & (low > 0), np.maximum(lower, min_magnitudes), lower)
    first, last = np.clip([low - margins, high + margins], lower, upper)
    values = first + fractions * (last - first)
    # The log-uniform range extends from `near`, the end that is nearer to 0, to `far`.
    near, far = np.where(low > 0, [low, last], [high, first])
    near = np.clip(near * abs(near) / (abs(near) + margins), lower, upper)
    has_one_sign = (low * high > 0) & (near * far > 0)
    is_logarithmic = has_one_sign & (rng.random(values.shape) < OPTIONS.log_uniform_probability)
    xs[-sample_count:, nonlinear] = np.where(
        is_logarithmic, near * (far / near) ** fractions, values
    )
    return xs


class Atoms(NamedTuple):
    xs: Array
    #: Phi times `steps`, of shapes (k, A, m) and (A, k).
    rows: Array
    steps: Array
    #: f0, or None if it is 0.
    offsets: Array | None


def evaluate_atoms(task: CurveTask, batch: FitBatch, xs: Array) -> Atoms:
    """Apply the weights that all curves of `batch` share, and drop atoms where the model fails."""
    weights = batch.weights
    if weights is not None and len(weights) > 1:
        weights = weights.any(axis=0, keepdims=True).astype(float)
    shared_batch = replace(batch, weights=weights, lower=task.lower[None], upper=task.upper[None])
    xs = shared_batch.clip_points(xs)
    rows, offsets, origins, steps = shared_batch.evaluate_bases(xs)
    totals = np.vecdot(rows, rows).sum(axis=0)
    if offsets is not None:  # Extrapolate to linear parameters of 0.
        offsets = offsets - np.vecmat(origins / steps, rows.swapaxes(0, 1))
        totals = totals + np.vecdot(offsets, offsets)
    kept = np.isfinite(totals)
    return Atoms(xs[kept], rows[:, kept], steps[kept], None if offsets is None else offsets[kept])


class Dictionary:
    def __init__(self, batch: FitBatch, atoms: Atoms, term_rows: Indices | None = None) -> None:
        """With `term_rows`, it has only those and the constant rows of Phi, and no f0."""
        structure, self._batch, self.xs = batch.structure, batch, atoms.xs
        self._has_shared_weights = batch.weights is None or len(batch.weights) == 1
        self._offsets = atoms.offsets if term_rows is None else None
        # The constant rows come first, so that they stay the same for all atoms.
        self._constant_count = len(structure.constant_bases)
        positions = np.arange(len(structure.linear))[::-1]
        if term_rows is not None:
            positions = np.append(positions[: self._constant_count], term_rows)
        self._linear = structure.linear[positions]
        self._bases, inverse = _orthonormalize_rows(atoms.rows[positions])
        #: Maps coordinates in Q to linear parameters; shape (k, k, A).
        self._coefficient_maps = inverse * atoms.steps.T[positions, None]
        varying = self._linear[self._constant_count :]
        is_bounded = (
            np.isfinite(batch.lower[:, varying]).any() or np.isfinite(batch.upper[:, varying]).any()
        )
        is_pure_projection = self._has_shared_weights and self._offsets is None and not is_bounded
        #: The varying rows of Q in single precision, if the costs depend on nothing else.
        self._single_bases = None
        if is_pure_projection and len(batch.lower) == len(batch.upper) == 1:
            self._single_bases = self._bases[self._constant_count :].astype(np.float32)

    def match_curves(
        self,
        indices: Indices,
        part_count: int = 1,
        *,
        targets: Array | None = None,
        factors: Array | None = None,
    ) -> Array:
        """Return the best atom in each of several interleaved parts, of shape (parts, c, p).

        `targets` replace the curves' weighted data, and `factors` multiply their weights.
        """
        best = np.empty((part_count, len(indices)), np.intp)
        size = max(TILE_FLOATS // max(len(self.xs), self._batch.data.shape[1]), 1)
        for start in range(0, len(indices), size):
            span = slice(start, start + size)
            tile = self._batch.select_fits(indices[span])
            data = tile.data if targets is None else targets[span]
            costs = self._score_atoms(tile, data, None if factors is None else factors[span])
            for part in range(part_count):
                best[part, span] = costs[:, part::part_count].argmin(axis=1) * part_count + part
        return self.xs[best]

    def _score_atoms(self, tile: FitBatch, data: Array, factors: Array | None) -> NDArray[Any]:
        """Return scores that rank the atoms as their costs do."""
        is_imprecise = tile.signal_norms < MIN_SINGLE_PRECISION_SIGNAL * tile.data_norms
        if self._single_bases is None or factors is not None or is_imprecise.any():
            costs, coordinates = self._compute_costs(tile, data, factors)
            self._penalize_violations(tile, costs, coordinates)
            return costs
        squares = (data / tile.data_norms[:, None]).astype(np.float32) @ self._single_bases.mT
        return -np.square(squares, out=squares).sum(axis=0)

    def _compute_costs(
        self, tile: FitBatch, data: Array, factors: Array | None
    ) -> tuple[Array, list[Array]]:
        """Return the squared residual norms up to a constant, and the coordinates in Q."""
        squares, offsets = None, self._offsets
        if not self._has_shared_weights or factors is not None:
            # The data include the curves' weights. The atoms do only if those are shared.
            weights = 1.0 if self._has_shared_weights or tile.weights is None else tile.weights
            squared_factors = 1.0 if factors is None else factors**2
            data, squares = data * weights * squared_factors, weights**2 * squared_factors
        bases = [
            basis[:1] if position < self._constant_count else basis
            for position, basis in enumerate(self._bases)
        ]

        def sum_products(first: Array, second: Array) -> Array:
            products = first * second
            return products.sum(axis=1) if squares is None else squares @ products.T

        coordinates = [data @ basis.T for basis in bases]
        costs = np.zeros((len(data), len(self.xs)))
        if offsets is not None:
            costs += sum_products(offsets, offsets) - 2 * data @ offsets.T
            pairs = zip(coordinates, bases, strict=True)
            coordinates = [values - sum_products(basis, offsets) for values, basis in pairs]
        if squares is None:
            for values in coordinates[self._constant_count if offsets is None else 0 :]:
                costs -= values * values
            return costs, coordinates
        gram = [
            [sum_products(basis, other) for other in bases[: i + 1]]
            for i, basis in enumerate(bases)
        ]
        return costs, _solve_by_elimination(gram, coordinates, costs)

    def _penalize_violations(self, tile: FitBatch, costs: Array, coordinates: list[Array]) -> None:
        """Add the cost of clipping each linear parameter. Rank atoms outside the bounds last."""
        for position in range(self._constant_count, len(self._linear)):
            index, maps = self._linear[position], self._coefficient_maps[position]
            lower, upper = tile.lower[:, index, None], tile.upper[:, index, None]
            if np.isfinite([lower.max(), upper.min()]).any():
                values = sum(
                    row * z for row, z in zip(maps[position:], coordinates[position:], strict=True)
                )
                excess = values - np.minimum(np.maximum(values, lower), upper)
                precisions = np.nan_to_num(1 / np.vecdot(maps.T, maps.T), posinf=0)
                if not self._has_shared_weights and tile.weights is not None:
                    precisions = precisions * np.mean(tile.weights**2, axis=1, keepdims=True)
                costs += excess * excess * precisions
        if max(len(self._batch.lower), len(self._batch.upper)) > 1:
            for index in tile.structure.nonlinear:
                lower, upper = tile.lower[:, index, None], tile.upper[:, index, None]
                is_outside = (self.xs[:, index] < lower) | (self.xs[:, index] > upper)
                costs += is_outside * (lower < upper) * tile.data_norms[:, None] ** 2
        if np.isnan(costs.sum()):
            costs[np.isnan(costs)] = np.inf


def _orthonormalize_rows(rows: Array) -> tuple[Array, Array]:
    """Apply modified Gram-Schmidt in place to `rows` (k, A, m). Return Q, and R^-1 (k, k, A)."""
    size, count, _ = rows.shape
    inverse = np.eye(size)[:, :, None].repeat(count, axis=2)
    for index, row in enumerate(rows):
        original_norms = np.sqrt(np.vecdot(row, row))
        for previous in range(index):
            projections = np.vecdot(row, rows[previous])
            row -= projections[:, None] * rows[previous]
            inverse[:, index] -= projections * inverse[:, previous]
        norms = np.sqrt(np.vecdot(row, row))
        factors = np.where(norms > RANK_TOLERANCE * original_norms, 1 / norms, 0)
        row *= factors[:, None]
        inverse[:, index] *= factors
    return rows, inverse


def _solve_by_elimination(
    gram: list[list[Array]], right_sides: list[Array], costs: Array
) -> list[Array]:
    """Solve symmetric systems elementwise, and subtract each one's reduction from `costs`.

    `gram` holds their lower triangles. They are too many for a LAPACK call each.
    """
    size, reciprocals = len(gram), []
    floors = [OPTIONS.ridge * gram[index][index] for index in range(size)]
    for pivot in range(size):
        reciprocal = np.where(gram[pivot][pivot] > floors[pivot], 1 / gram[pivot][pivot], 0)
        reciprocals.append(reciprocal)
        costs -= right_sides[pivot] ** 2 * reciprocal
        for row in range(pivot + 1, size):
            multiplier = gram[row][pivot] * reciprocal
            right_sides[row] = right_sides[row] - multiplier * right_sides[pivot]
            for column in range(pivot + 1, row + 1):
                gram[row][column] = gram[row][column] - multiplier * gram[column][pivot]
    for pivot in reversed(range(size)):
        known = sum(gram[row][pivot] * right_sides[row] for row in range(pivot + 1, size))
        right_sides[pivot] = (right_sides[pivot] - known) * reciprocals[pivot]
    return right_sides
