"""The residuals and their Jacobian at evaluated points, before any robust loss is applied."""

from collections.abc import Iterator
from dataclasses import dataclass
from math import inf

import numpy as np

from dyntunnel.problem.arrays import MAX_STORED_FLOATS, Array, Indices
from dyntunnel.problem.evaluation.evaluator import Evaluator
from dyntunnel.problem.point import Evaluation, Point

from .adaptive_jacobian import estimate_jacobian
from .autocorrelation import is_autocorrelated, is_dominated_by_trend
from .broadcasting import BroadcastState
from .functions import ResidualFunctions
from .residual_log import ResidualLog

#: A block of residuals holds at most this many floats, so that the log retains all of it.
MAX_BLOCK_FLOATS = MAX_STORED_FLOATS // 8


@dataclass
class DataLayout:
    """What `curve_fit` knows about the residuals, and `least_squares` does not."""

    #: The permutation of the residuals that sorts `xdata`.
    order: Indices | slice = slice(None)
    #: None if the model is always called with one point.
    broadcast: BroadcastState | None = None


class Residuals:
    """Jacobians here are transposed: they have one row per parameter."""

    def __init__(self, evaluator: Evaluator, layout: DataLayout) -> None:
        functions, log = evaluator.run.functions, evaluator.run.log
        assert isinstance(functions, ResidualFunctions) and isinstance(log, ResidualLog)
        self._evaluator, self._log, self.loss = evaluator, log, functions.loss
        self.data_order, self._broadcast = layout.order, layout.broadcast

    @property
    def residual_count(self) -> int:
        return self._log.residual_count or 1

    @property
    def block_size(self) -> int:
        """The number of points whose residuals may be held at a time."""
        return max(MAX_BLOCK_FLOATS // self.residual_count, 1)

    @property
    def is_noisy(self) -> bool:
        return self._evaluator.run.relative_noise > 0

    def get_residuals(self, point: Point) -> Array:
        """Return NaN for a failed evaluation. Residuals that were evicted cost an evaluation."""
        return self._read_residuals(point.x, point.evaluation)

    def is_misfit(self, point: Point) -> bool:
        """Return whether the residuals are autocorrelated."""
        residuals = self.get_residuals(point)[self.data_order]
        return is_autocorrelated(residuals, self._evaluator.space.size)

    def is_gross_misfit(self, point: Point) -> bool:
        """Return whether the residuals are almost entirely a smooth curve."""
        return is_dominated_by_trend(self.get_residuals(point)[self.data_order])

    def clip_points(self, xs: Array) -> Array:
        """Return finite points within the bounds."""
        space = self._evaluator.space
        if not np.isfinite(xs).all():
            xs = np.nan_to_num(xs)
        return np.minimum(np.maximum(xs, space.x_lower), space.x_upper)

    def evaluate_residuals(self, xs: Array) -> Array:
        """Return a row of residuals for each row of `xs`, which are within the bounds."""
        if 0 < len(xs) <= self.block_size:
            return self._evaluate_block(xs)
        rows, start = np.empty((len(xs), self.residual_count)), 0
        for block in self.generate_residual_blocks(xs):
            if block.shape[1] != rows.shape[1]:  # This is the run's first finite evaluation.
                rows = np.full((len(xs), block.shape[1]), np.nan)
            rows[start : start + len(block)] = block
            start += len(block)
        return rows

    def generate_residual_blocks(self, xs: Array) -> Iterator[Array]:
        """Yield the rows of `evaluate_residuals` in blocks of bounded size."""
        block_size = self.block_size
        for start in range(0, len(xs), block_size):
            yield self._evaluate_block(xs[start : start + block_size])

    def get_outputs(self, point: Point) -> Array:
        """Return the residuals, followed by the constraint values g and h."""
        residuals = self.get_residuals(point)
        is_constrained = len(point.g) or len(point.h)
        return np.concatenate([residuals, point.g, point.h]) if is_constrained else residuals

    def compute_jacobian(
        self, point: Point, indices: Indices, central: bool = False, max_typical_effect: float = inf
    ) -> Array:
        """Return the rows for the parameters `indices`: from `jac` if finite, else estimated."""
        evaluator, jacobian = self._evaluator, None
        if evaluator.run.functions.jac is not None:
            holder = point.evaluation.residual_jacobian
            if holder is None or holder.array is None:
                (requested,) = evaluator.evaluate_uncached(point.x[None], [point.x.tobytes()], True)
                holder = requested.residual_jacobian
            jacobian = None if holder is None else holder.array
        if jacobian is not None:
            jacobian = pad_imaginary_rows(jacobian, self._log)
        if jacobian is not None and len(jacobian) != (count := self._log.residual_count):
            if len(jacobian) != 2 * count:
                raise ValueError(f"jac returned {len(jacobian)} rows for {count} residuals")
            jacobian = None  # A real model is complex outside its domain.
        if jacobian is None or not np.isfinite(jacobian.sum()):
            rows = self.estimate_output_jacobian(point, indices, central, max_typical_effect)
            return rows[:, : self._log.residual_count]
        return jacobian.T[indices]

    def estimate_output_jacobian(
        self, point: Point, indices: Indices, central: bool, max_typical_effect: float = inf
    ) -> Array:
        """Differentiate `get_outputs` by finite differences."""
        space, outputs = self._evaluator.space, self.get_outputs(point)
        relative_noise = self._evaluator.run.relative_noise
        return estimate_jacobian(
            self._evaluate_outputs,
            space,
            point.x,
            outputs,
            indices,
            central=central,
            relative_noise=relative_noise,
            max_typical_effect=max_typical_effect,
        ).rows

    def _evaluate_outputs(self, xs: Array) -> Array | list[Array]:
        if self._evaluator.run.functions.is_constrained or len(xs) > self.block_size:
            return [*map(self.get_outputs, self._evaluator.evaluate_points(xs))]
        return self._evaluate_block(xs)

    def _evaluate_block(self, xs: Array) -> Array:
        evaluator, broadcast = self._evaluator, self._broadcast
        if broadcast and (selection := broadcast.select_trial_rows(len(xs))):
            broadcast.run_trial(evaluator, xs[selection], self._evaluate_block(xs[selection]))
        evaluations = evaluator.evaluate_rows(xs)
        count = self._log.residual_count
        rows = [
            holder.array
            for evaluation in evaluations
            if (holder := evaluation.residuals)
            and holder.array is not None
            and len(holder.array) == count
        ]
        if len(rows) < len(xs):
            rows = [*map(self._read_residuals, evaluator.space.snap(xs), evaluations, strict=True)]
        return np.array(rows)

    def _read_residuals(self, x: Array, evaluation: Evaluation) -> Array:
        holder, evaluator = evaluation.residuals, self._evaluator
        is_missing = holder is None or holder.array is None
        if is_missing and evaluation.rank[1] < inf and evaluator.is_allowed(x):
            evicted, holder = holder, evaluator.replicate_point(x, 1)[0].residuals
            if evicted and holder:
                self._log.retain_array(evicted, holder.array)
        count = self._log.residual_count
        if holder is None or holder.array is None or len(holder.array) != count:
            return np.full(count or 1, np.nan)
        return holder.array


def pad_imaginary_rows(jacobian: Array, log: ResidualLog) -> Array:
    """Complete a real Jacobian (m, n) of complex residuals."""
    is_real_part = log.is_complex and 2 * len(jacobian) == log.residual_count
    return np.vstack([jacobian, np.zeros_like(jacobian)]) if is_real_part else jacobian
