"""The table behind ``result.evaluations``: one row for each evaluation of the objective."""

from array import array
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from dyntunnel.problem.arrays import Array
from dyntunnel.problem.point import Evaluation

#: A run stores at most this many bytes of rows. Beyond that, it drops the oldest.
MAX_TABLE_BYTES = 64 * 2**20
#: The fraction of that capacity that is in use after rows are dropped.
RETAINED_FRACTION = 0.75
#: With more variables, the table has no columns for x.
MAX_TABLE_VARIABLES = 10_000
#: Per row: fun, maxcv, duration, and 1 for a timeout or else 0.
OUTPUT_COUNT = 4


class ColumnSchema(NamedTuple):
    """How to name the variables and convert them to the user's values, by index in the flat x."""

    names: Sequence[Any] | None = None
    integer_indices: frozenset[int] = frozenset()
    choices: Mapping[int, Sequence[Any]] = {}


class EvaluationTable:
    def __init__(self, variable_count: int, max_bytes: float = MAX_TABLE_BYTES) -> None:
        self._variable_count = variable_count if variable_count <= MAX_TABLE_VARIABLES else 0
        self._xs, self._outputs = bytearray(), array("d")
        self._max_outputs = OUTPUT_COUNT * max_bytes / (8 * (self._variable_count + OUTPUT_COUNT))

    def append_rows(self, xs: Array, evaluations: list[Evaluation]) -> bool:
        """Append the results at the leading points of `xs`. Return whether any is a failure."""
        outputs, has_failure = self._outputs, False
        if self._variable_count:
            self._xs += (xs if len(xs) == len(evaluations) else xs[: len(evaluations)]).tobytes()
        for value, _, maxcv, _, _, _, _, _, _, duration, failure in evaluations:
            is_timeout = False
            if failure is not None:
                is_timeout, has_failure = failure.status == "timeout", True
            outputs.fromlist([value, maxcv, duration, is_timeout])  # type: ignore[list-item]
        if len(outputs) > self._max_outputs:
            row_count = len(outputs) // OUTPUT_COUNT
            dropped_count = row_count - int(RETAINED_FRACTION * self._max_outputs / OUTPUT_COUNT)
            del self._xs[: 8 * self._variable_count * dropped_count]
            del outputs[: OUTPUT_COUNT * dropped_count]
        return has_failure

    def compute_mean_duration(self) -> float:
        """Return the mean seconds per call, or 0 if no duration is known."""
        durations = np.array(self._outputs[2::OUTPUT_COUNT])
        known = durations[~np.isnan(durations)]
        return float(known.mean()) if known.size else 0.0

    def build_columns(self, schema: ColumnSchema) -> dict[str, NDArray[Any]]:
        """Return a copy of the table as a dict of equal-length arrays."""
        outputs = np.frombuffer(self._outputs).reshape(-1, OUTPUT_COUNT).T.copy()
        values, maxcv, durations, is_timeout = outputs
        x_columns = np.frombuffer(self._xs).reshape(len(values), self._variable_count).T.copy()
        count = self._variable_count
        keys = _list_index_keys(count) if schema.names is None else _list_keys(schema.names[:count])
        # There may be thousands of variables, so the real ones take no Python loop.
        columns: dict[str, NDArray[Any]] = dict(zip(keys, x_columns, strict=True))
        for index in {*schema.integer_indices, *schema.choices} if count else ():
            columns[keys[index]] = _decode_column(x_columns[index], index, schema)
        status = np.where(is_timeout, "timeout", np.where(np.isnan(values), "failed", "ok"))
        return columns | {"fun": values, "maxcv": maxcv, "duration": durations, "status": status}


def _list_keys(names: Iterable[Any]) -> list[str]:
    return [f"x_{name}" for name in names]


@lru_cache(maxsize=1)
def _list_index_keys(count: int) -> list[str]:
    return _list_keys(range(count))


def _decode_column(column: Array, index: int, schema: ColumnSchema) -> NDArray[Any]:
    if (choices := schema.choices.get(index)) is not None:
        return _build_choice_array(choices)[column.astype(np.intp)]
    # An unbounded integer that has diverged may not fit in int64.
    is_integer = index in schema.integer_indices and abs(column).max(initial=0) < 2.0**63
    return column.astype(np.int64) if is_integer else column


def _build_choice_array(choices: Sequence[Any]) -> NDArray[Any]:
    """Use a native dtype only if that converts no value to another type, apart from numbers."""
    types = set(map(type, choices))
    is_native = types <= {int, float} or types in ({str}, {bool})
    return np.array(choices) if is_native else np.fromiter(choices, object, len(choices))
