"""Select the rows and columns to cluster."""

from argparse import Namespace
from itertools import compress
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from .aggregate_rows import find_aggregate_rows
from .columns import find_columns, find_skip_reasons, is_text
from .decimal_separator import resolve_separators
from .number_parsing import Kind, parse_columns
from .table import Array, Mask, Table


class Selection(NamedTuple):
    #: The kept rows of the numeric feature columns, with NaN in the cells to fill.
    X: Array
    weights: Array | None
    #: Indices of all feature columns, and of the numeric ones among them.
    columns: list[int]
    numeric_columns: list[int]
    skip_reasons: dict[int, str]
    is_kept: Mask
    is_aggregate: Mask
    decimal_separator: str


def select_data(table: Table, options: Namespace, schema: dict[str, bool] | None) -> Selection:
    """`schema` maps the column names of a saved model to whether they are numeric."""
    separators = resolve_separators(table, options.decimal)
    for marker in options.missing:  # Parsing has matched the text, and this matches the value.
        value = parse_columns([pa.chunked_array([[marker]])]).numbers.item()
        # A float32 column holds a marker such as -999.9 after rounding.
        is_match = np.isin(table.cells.numbers, [value, pa.scalar(value, pa.float32()).as_py()])
        table.cells.kinds[is_match & (table.cells.kinds <= Kind.COMMA)] = Kind.DECLARED
    columns, numeric, weight, skipped = _select_columns(table, options, schema)
    checked = numeric + weight
    kinds = table.cells.kinds[checked]
    if (is_ambiguous := kinds >= Kind.AMBIGUOUS_POINT).any():
        index, row = np.argwhere(is_ambiguous)[0]
        raise ValueError(
            f"{table.format_location(row, checked[index])}: {table.get_text(row, checked[index])!r}"
            " may have a decimal or a thousands separator; pass --decimal . or --decimal ,"
        )
    X = table.cells.numbers[np.array(numeric, int), np.arange(len(table))[:, None]]
    X.T[kinds[: len(numeric)] < Kind.NUMBER] = np.nan
    is_aggregate = find_aggregate_rows(table, X, options.totals)
    if is_aggregate.all():
        raise ValueError("every row is labeled as an aggregate; pass --no-totals to keep them")

    # Words such as "none" and "unknown" are valid categories. Weights are never filled.
    categorical = sorted({*columns} - {*numeric})
    is_invalid = kinds < Kind.NUMBER
    if options.fill_missing:
        is_invalid[: len(numeric)] &= kinds[: len(numeric)] >= Kind.TEXT
    kinds = table.cells.kinds[categorical]
    is_absent = (kinds <= Kind.DECLARED) & (not options.fill_missing)
    is_invalid = np.vstack([is_invalid, is_absent | (kinds == Kind.FORMULA)])
    is_incomplete = is_invalid.any(axis=0) & ~is_aggregate
    is_kept = ~is_incomplete & ~is_aggregate
    if not is_kept.any() or (is_incomplete.any() and not options.drop_incomplete):
        row = int(is_incomplete.argmax())
        column = (checked + categorical)[is_invalid[:, row].argmax()]
        raise ValueError(_describe_invalid_cell(table, row, column, options, column in columns))

    weights = table.cells.numbers[weight[0], is_kept] if weight else None
    if weights is not None and (weights.min() < 0 or not weights.any()):
        location = table.format_location(np.flatnonzero(is_kept)[np.argmax(weights < 0)], weight[0])
        raise ValueError(f"{location}: the weight is {'negative' if weights.any() else 'always 0'}")
    votes = [separators[column] for column in numeric + weight]
    decimal = "," if votes.count(",") > votes.count(".") else "."
    X = X if is_kept.all() else X[is_kept]
    return Selection(X, weights, columns, numeric, skipped, is_kept, is_aggregate, decimal)


def _select_columns(
    table: Table, options: Namespace, schema: dict[str, bool] | None
) -> tuple[list[int], list[int], list[int], dict[int, str]]:
    """Return the feature columns, the numeric ones, the weight column if any, and skip reasons."""
    weight = find_columns(table.names, [options.weight] if options.weight else [])[:1]
    excluded = {*weight, *find_columns(table.names, options.exclude or [])}
    named = find_columns(table.names, list(schema or options.columns or []), is_argument=not schema)
    reasons, indices = {} if named else find_skip_reasons(table), range(len(table.names))
    columns = [i for i in dict.fromkeys(named or indices) if i not in excluded and i not in reasons]
    default = "not in the model" if schema else "not selected"
    skipped = {i: reasons.get(i, default) for i in sorted({*indices} - {*columns, *weight})}
    if not columns:
        details = ", ".join(f"{table.names[i]!r} ({reason})" for i, reason in skipped.items())
        flag = f"--sheet ({table.sheet_description})" if table.sheet_description else "--separator"
        raise ValueError(f"no numeric column among {details:.400}; see --columns and {flag}")
    if schema and len(columns) < len(schema):
        raise ValueError(
            f"one input column matches several of the model's columns {list(schema)!r:.400}; "
            "check their letter case"
        )
    is_numeric = schema.values() if schema else (not is_text(table, i) for i in columns)
    numeric = list(compress(columns, is_numeric))
    return columns, numeric, weight, skipped


def _describe_invalid_cell(
    table: Table, row: int, column: int, options: Namespace, is_feature: bool
) -> str:
    text, kind = repr(table.get_text(row, column)[:40]), table.cells.kinds[column, row]
    cause = {
        Kind.EMPTY: "the cell is empty",
        Kind.TEXT: f"{text} is not a number in the column's format",
        Kind.FORMULA: f"the formula {text} has no cached value",
    }.get(kind, f"{text} is a missing value") + ", and no row is complete" * options.drop_incomplete
    remedies = {
        "recalculate and save the workbook" if kind == Kind.FORMULA else "correct it": True,
        "--exclude the column": is_feature and not options.model,
        "pass --fill-missing": is_feature and kind < Kind.TEXT,
        "pass --drop-incomplete to omit such rows": not options.drop_incomplete,
        # Below a header, --skip-rows would discard the column names.
        "see --skip-rows": table.line_numbers is not None and not table.header,
    }
    advice = ", or ".join(remedy for remedy, applies in remedies.items() if applies)
    return f"{table.format_location(row, column)}: {cause}; {advice}"
