"""The user's model, evaluated at many parameter vectors: in one call if it broadcasts."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from dyntunnel.fitting.model_errors import GuardedFunction
from dyntunnel.fitting.residuals.complex_values import read_numeric_array, split_parts
from dyntunnel.problem.arrays import Array
from dyntunnel.problem.functions.failures import ExceptionTypes

#: NumPy rounds scalar and array arguments differently. A batch must reproduce single calls to this
#: fraction of each curve's largest value.
BROADCAST_TOLERANCE = 1e-10


@dataclass(frozen=True, kw_only=True)
class CurveModel:
    f: Callable[..., Any]
    xdata: Any
    point_count: int
    is_complex: bool
    catch: ExceptionTypes
    #: Whether `f` has been verified to accept parameters of shape (c, 1).
    broadcasts: bool = False

    def evaluate(self, xs: Array) -> Array:
        """Return a row of real values for each row of `xs`, with NaN where the model fails."""
        values = self._evaluate_batch(xs) if self.broadcasts else None
        return self._evaluate_separately(xs) if values is None else values

    def verify_broadcasting(self, xs: Array) -> Self:
        """Return a model that broadcasts if one call at `xs` reproduces the single calls."""
        values = self._evaluate_batch(xs)
        is_informative = values is not None and np.isfinite(values).any()
        return replace(
            self, broadcasts=bool(self._matches_single_calls(xs, values) and is_informative)
        )

    def has_batch_mismatch(self, xs: Array, sample_size: int) -> bool:
        """Compare the values at all of `xs` with single calls at its first `sample_size` rows."""
        return not self._matches_single_calls(xs[:sample_size], self.evaluate(xs)[:sample_size])

    def _matches_single_calls(self, xs: Array, values: Array | None) -> bool:
        # These calls come last, so that a model that stores its arguments is left with scalars.
        expected = self._evaluate_separately(xs)
        is_finite = np.isfinite(expected)
        magnitudes = abs(expected).max(axis=1, initial=0, where=is_finite, keepdims=True)
        tolerances = BROADCAST_TOLERANCE * magnitudes
        return values is not None and bool(
            np.all(abs(values - expected) <= tolerances, where=is_finite)
        )

    def _evaluate_batch(self, xs: Array) -> Array | None:
        """Return None if the call fails. Single calls then show which parameters cause that."""
        columns = xs.T.copy()[:, :, None]
        is_constant = (columns == columns[:, :1]).all(axis=(1, 2))
        if is_constant.any() and not is_constant.all():
            # A term whose parameters all have shape (1, 1) is computed for only one curve.
            pairs = zip(columns, is_constant, strict=True)
            arguments = [column[:1] if is_equal else column for column, is_equal in pairs]
            if (values := self._call_model(arguments, len(xs))) is not None:
                return values
            columns = xs.T.copy()[:, :, None]  # The model may have modified them.
        return self._call_model(columns, len(xs))

    def _call_model(self, columns: Iterable[Array], count: int) -> Array | None:
        try:
            values = self.f(self.xdata, *columns)
        except Exception:
            return None
        if type(values) is not np.ndarray or values.shape != (count, self.point_count):
            return None
        if values.dtype.kind not in ("fc" if self.is_complex else "f"):
            return None
        values = split_parts(values, axis=1) if self.is_complex else values
        return values.astype(float, copy=False)

    def _evaluate_separately(self, xs: Array) -> Array:
        rows = np.full((len(xs), self.point_count), np.nan, complex if self.is_complex else float)
        # The full search has already called the model at the start, where an error is a bug.
        no_start = np.full(xs.shape[1], np.nan)
        call_model = GuardedFunction(lambda x: self.f(self.xdata, *x), no_start, {})
        for index, x in enumerate(xs):
            try:
                returned = call_model(x)
            except self.catch:
                continue
            values = read_numeric_array("the return value of f", returned)
            is_valid_type = self.is_complex or values.dtype.kind != "c"
            if is_valid_type and values.size in (1, self.point_count):
                rows[index] = values.ravel()
        return split_parts(rows, axis=1) if self.is_complex else rows
