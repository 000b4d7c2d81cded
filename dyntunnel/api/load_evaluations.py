"""`load_evaluations`, which reads the table of evaluations from a checkpoint."""

import os
from math import inf, nan, prod
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dyntunnel.problem.arrays import Array
from dyntunnel.problem.evaluation.evaluation_table import ColumnSchema, EvaluationTable
from dyntunnel.problem.point import WORST_RANK, Evaluation, Failure, compute_max_violation
from dyntunnel.search.checkpoint.journal import JournalReader
from dyntunnel.search.checkpoint.variable_schema import decode_schema


def load_evaluations(checkpoint: str | os.PathLike[str]) -> dict[str, NDArray[Any]]:
    """Read every evaluation of the objective from a checkpoint, even while its run continues.

    Parameters
    ----------
    checkpoint : path
        The file that was passed as `checkpoint`. It is not modified.

    Returns
    -------
    dict of ndarray
        The columns of ``result.evaluations``, with a row for each evaluation in order of
        completion. A `Choice` value that is not a Python literal, such as a function, is given
        by its name.

    Raises
    ------
    OSError
        If the file cannot be read.
    ValueError
        If it is not a checkpoint, or is damaged before its last line.
    """
    if not isinstance(checkpoint, str | os.PathLike):
        raise TypeError(f"checkpoint must be a path, not {checkpoint!r:.80}")
    with Path(checkpoint).open("rb") as file:
        reader = JournalReader(Path(checkpoint), file)
        if reader.header is None:
            return EvaluationTable(0).build_columns(ColumnSchema())
        problem = reader.header["problem"]
        variable_count = prod(problem["shape"])
        is_constrained = bool(problem["constraints"] or problem.get("output_constraints"))
        table = EvaluationTable(variable_count, max_bytes=inf)
        for row in reader.read_lines(
            lambda fields: _decode_row(fields, variable_count, is_constrained)
        ):
            if row:
                table.append_rows(row[0], [row[1]])
        return table.build_columns(decode_schema(reader.header))


def _decode_row(
    fields: dict[str, Any], variable_count: int, is_constrained: bool
) -> tuple[Array, Evaluation] | None:
    """Return None unless the line is a call of the objective."""
    if "value" not in fields or "reported_at" in fields:
        return None
    failure = Failure(fields["status"], fields["error"]) if "status" in fields else None
    maxcv = inf if failure and is_constrained else 0.0
    if "g" in fields or "h" in fields:
        maxcv = compute_max_violation(np.array(fields.get("g", ())), np.array(fields.get("h", ())))
    evaluation = Evaluation(
        float(fields["value"]),
        WORST_RANK,
        maxcv,
        duration=fields.get("duration", nan),
        failure=failure,
    )
    return np.array(fields["x"], np.float64).reshape(1, variable_count), evaluation
