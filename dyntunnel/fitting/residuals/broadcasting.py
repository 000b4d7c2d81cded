"""Evaluation of k parameter vectors in one call of a `curve_fit` model that broadcasts.

Each parameter is passed with shape (k, 1, ...), so that an elementwise model returns shape
(k, *ydata.shape). Nothing declares that a model supports this. It is inferred from a *trial*: a few
points that were evaluated one at a time are evaluated again, and must give identical residuals.
"""

from dataclasses import dataclass, field
from time import perf_counter
from weakref import ref

import numpy as np

from dyntunnel.fitting.weighted_model import WeightedModel
from dyntunnel.problem.arrays import Array
from dyntunnel.problem.evaluation.evaluator import Evaluator
from dyntunnel.problem.functions.vectorized import VectorizedFunctions
from dyntunnel.problem.point import Evaluation

from .functions import ResidualFunctions


@dataclass(frozen=True)
class BroadcastOptions:
    #: A smaller batch is evaluated one point at a time, which is as fast.
    min_batch_size: int = 4
    #: With more data points, the overhead of a call is negligible.
    max_point_count: int = 2000
    #: The points of a trial. They are taken from a batch of at least `min_trial_batch_size`.
    trial_size: int = 5
    min_trial_batch_size: int = 24
    #: A trial covers only its own points, so it is repeated whenever the number of such batches has
    #: grown by this factor.
    trial_interval_factor: int = 8


OPTIONS = BroadcastOptions()


@dataclass
class BroadcastState:
    #: None until a trial is conclusive. False is final.
    is_verified: bool | None = None
    #: During a trial, the residuals that its points must reproduce.
    expected: Array | None = None
    batch_count: int = 0
    next_trial: int = 1

    def select_trial_rows(self, batch_size: int) -> slice | None:
        """Count a batch, and return the rows to use for a trial if one is due.

        The schedule ignores `is_verified`, which the replay of a checkpoint cannot reproduce.
        """
        if batch_size < OPTIONS.min_trial_batch_size:
            return None
        self.batch_count += 1
        if self.batch_count < self.next_trial:
            return None
        self.next_trial *= OPTIONS.trial_interval_factor
        # An odd stride mixes the rows of a batch that lists several points for each candidate.
        return slice(1, None, (batch_size // OPTIONS.trial_size) | 1)

    def run_trial(self, evaluator: Evaluator, xs: Array, expected: Array) -> None:
        self.expected = expected
        try:
            keys = [*map(evaluator.run.log.create_replicate_key, xs)]
            evaluator.submit_batch(xs, keys, False)
        finally:
            self.expected = None


@dataclass(frozen=True)
class BroadcastResiduals(VectorizedFunctions):
    """Evaluates the batches that it accepts. The runner evaluates the others point by point."""

    #: These take a single point.
    batch_functions: ResidualFunctions
    model: WeightedModel
    state: BroadcastState = field(default_factory=BroadcastState)

    def accepts_batch(self, point_count: int) -> bool:
        state = self.state
        if state.expected is not None:
            return state.is_verified is not False and point_count == len(state.expected) > 2
        return bool(state.is_verified) and point_count >= OPTIONS.min_batch_size

    def __call__(self, xs: Array) -> list[Evaluation]:
        start_time = perf_counter()
        state, expected = self.state, self.state.expected
        functions, done_count = self.batch_functions, 0
        if expected is not None:  # The first point of a trial tests for stored arguments.
            done_count = 1
            if not self._is_stateless(xs[0]):
                state.is_verified = False
        rows = np.full((done_count + 1, 1), np.nan) if expected is None else expected
        if state.is_verified is not False:
            returned = self._call_model(xs[done_count:])
            # A call that fails counts as one evaluation.
            done_count = done_count + 1 if returned is None else len(xs)
            if returned is None:
                state.is_verified = False
            elif expected is None:
                rows = returned
            elif not np.array_equal(returned, expected[1:], equal_nan=True):
                state.is_verified = False
            elif (returned[1:] > returned[:-1]).any() or (returned[1:] < returned[:-1]).any():
                # Only rows that differ show that the model has broadcast over the points.
                state.is_verified = True
        duration = (perf_counter() - start_time) / done_count
        evaluations = functions.build_from_rows(rows[:done_count], duration, self.model.is_complex)
        return evaluations + [functions(x, False) for x in xs[done_count:]]

    def _call_model(self, xs: Array) -> Array | None:
        columns = xs.T.reshape(-1, len(xs), *[1] * self.model.ydata.ndim).copy()
        try:
            with np.errstate(all="ignore"):
                return self.model.compute_batch_residuals(columns)
        except Exception:
            return None

    def _is_stateless(self, x: Array) -> bool:
        """Return False for a model that stores its arguments, which must then remain scalars."""
        arguments = [np.array(value) for value in x]
        references = [*map(ref, arguments)]
        try:
            with np.errstate(all="ignore"):
                self.model.model(self.model.xdata, *arguments)
        except Exception:
            return False
        del arguments
        return all(reference() is None for reference in references)
