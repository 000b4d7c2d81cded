"""Messages on standard error: how the input was interpreted, and likely problems in the data."""

import sys
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .input.number_parsing import Kind
from .input.selection import Selection
from .input.table import Array, Mask, Table
from .model import CategoricalColumn, Model, NumericColumn
from .report import sanitize_text


@dataclass(frozen=True)
class DiagnosticsOptions:
    #: Names per message, so that a wide table does not fill the terminal.
    max_names: int = 30
    #: Row locations per message, for the same reason.
    max_locations: int = 5
    #: Fraction of the total variance from which one column nearly determines the clusters.
    dominant_variance_fraction: float = 0.95
    #: Fraction of a cluster's rows that must share a value for it to characterize the cluster.
    repeated_value_fraction: float = 0.9
    #: Rows per cluster in which a repeated value is sought, to bound the time.
    sample_rows: int = 1000
    #: Other distinct values that the column must have, which excludes flags and short scales.
    min_distinct_values: int = 3
    #: Gap around an isolated value, in standard deviations of the other values. It excludes the
    #: natural end of a range, such as a spend of 0.
    min_gap_deviations: float = 0.5
    #: The same gap, in median spacings of the other distinct values. It excludes ratings.
    min_gap_spacings: float = 3


OPTIONS = DiagnosticsOptions()


def print_diagnostics(*messages: str) -> None:
    for message in messages:
        print(sanitize_text(message), file=sys.stderr)


def describe_input(
    table: Table, selection: Selection, filled_counts: dict[int, Any], markers: list[str]
) -> Iterator[str]:
    """Account for every line and column of the input."""
    if table.sheet_description:
        yield f"Sheet {table.sheet_description} (see --sheet)"
    elif table.line_numbers is not None and not table.text_format.encoding.startswith("utf-8"):
        yield f"Encoding: {table.text_format.encoding} (see --encoding)"
    if table.first_line > 1:
        yield f"Skipped {table.first_line - 1} line(s) above the table (see --skip-rows)."
    if table.header:
        yield f"Header, from line {table.first_line}: {_join_names(table.names)} (see --no-header)"
    elif table.line_numbers is not None:
        yield f"No header: line {table.first_line} is read as data (see --header)."
    if selection.decimal_separator == ",":
        yield "The decimal separator is the comma (see --decimal)."
    if table.empty_row_count:
        yield f"Skipped {table.empty_row_count} empty row(s)."
    for is_omitted, reason in (
        (selection.is_aggregate, "aggregate or footnote (see --no-totals)"),
        (~selection.is_aggregate & ~selection.is_kept, "incomplete"),
    ):
        if is_omitted.any():
            yield f"Omitted {is_omitted.sum()} row(s) as {reason}: {_join_rows(table, is_omitted)}"
    if table.hidden_lines and table.line_numbers is not None:
        is_hidden = np.isin(table.line_numbers, table.hidden_lines) & selection.is_kept
        if is_hidden.any():
            yield f"Included {is_hidden.sum()} hidden row(s): {_join_rows(table, is_hidden)}"
    if hidden := sorted({*table.hidden_columns} & {*selection.columns}):
        names = _join_names(table.names[column] for column in hidden)
        yield f"Included {len(hidden)} hidden column(s): {names} (see --exclude)"
    if markers:
        count = np.count_nonzero(table.cells.kinds[selection.columns] == Kind.DECLARED)
        yield f"{count} cell(s) match --missing {_join_names(markers)}."
    if total := sum(filled_counts.values()):
        counts = (f"{count} in {table.names[i]}" for i, count in filled_counts.items() if count)
        yield f"Filled {total} missing cell(s) with the median or mode: {_join_names(counts)}"
    yield f"Columns used: {_join_names(table.names[column] for column in selection.columns)}"
    if selection.skip_reasons:
        reasons = (f"{table.names[i]} ({reason})" for i, reason in selection.skip_reasons.items())
        yield f"Columns skipped: {_join_names(reasons)}"


def describe_categories(model: Model, unseen_counts: dict[str, dict[str, int]]) -> Iterator[str]:
    for column in model.columns:
        if not isinstance(column, CategoricalColumn):
            continue
        yield (
            f"Column {column.name!r} is one-hot encoded with weight {column.weight:.4g}: "
            f"{_join_names(column.categories)}"
        )
        spelling_counts = Counter(map(str.casefold, column.categories))
        if variants := [
            value for value in column.categories if spelling_counts[value.casefold()] > 1
        ]:
            yield f"These categories differ only in letter case: {_join_names(variants)}"
    for name, counts in unseen_counts.items():
        values = _join_names(f"{value} ({count})" for value, count in counts.items())
        yield (
            f"Column {name!r} has {sum(counts.values())} row(s) of unseen categories, which "
            f"match no category of the model: {values}"
        )


def describe_dominant_column(
    table: Table, selection: Selection, model: Model, deviations: Array
) -> Iterator[str]:
    if len(model.columns) < 2 or not deviations.any():
        return
    starts = [span.start for span in model.feature_slices]
    variances = np.add.reduceat((deviations / deviations.max()) ** 2, starts)
    column, fraction = selection.columns[variances.argmax()], variances.max() / variances.sum()
    if fraction > OPTIONS.dominant_variance_fraction and column in selection.numeric_columns:
        values = table.cells.numbers[column, selection.is_kept]
        is_integer = np.all(values == np.rint(values)) and not table.cells.units[column].any()
        may_be_identifier = bool(is_integer and len(np.unique(values)) == len(values))
        advice = "--standardize"
        if may_be_identifier:
            advice = f"--exclude if it is an identifier, or else {advice}"
        yield (
            f"Column {table.names[column]!r} dominates, with {fraction:.1%} of the variance; "
            f"consider {advice}."
        )


def describe_repeated_values(
    model: Model, X: Array, labels: NDArray[Any], traits: list[list[dict[str, Any]]]
) -> Iterator[str]:
    """Report each cluster whose rows share an isolated value, such as a missing-value marker."""

    @cache
    def is_isolated(feature: int, value: float) -> bool:
        # Dividing by the largest magnitude keeps the variance from overflowing.
        scale, others = abs(X[:, feature]).max(), X[X[:, feature] != value, feature]
        if len(distinct := np.unique(others)) < OPTIONS.min_distinct_values:
            return False
        gap = abs(distinct - value).min()
        return bool(
            gap / scale > OPTIONS.min_gap_deviations * np.std(others / scale)
            and gap > OPTIONS.min_gap_spacings * np.median(np.diff(distinct))
        )

    numeric_features = {
        column.name: (column, span.start)
        for column, span in zip(model.columns, model.feature_slices, strict=True)
        if isinstance(column, NumericColumn)
    }
    for cluster, cluster_traits in enumerate(traits):
        rows = np.flatnonzero(labels == cluster)
        if len(rows) < 2:
            continue
        sample = rows[:: len(rows) // OPTIONS.sample_rows + 1]
        names = [trait["column"] for trait in cluster_traits if "category" not in trait]
        for column, feature in (numeric_features[name] for name in names):
            value = np.median(values := X[sample, feature])
            is_repeated = np.mean(values == value) >= OPTIONS.repeated_value_fraction
            if is_repeated and is_isolated(feature, value):
                # Rounding removes the error of reverting the standardization.
                marker = f"{value * column.scale + column.offset:.12g}"
                marker = "0" if value == -column.offset / column.scale else marker
                yield (
                    f"Cluster {cluster} is separated by one repeated value: {column.name!r} is "
                    f"{marker} in {np.count_nonzero(X[rows, feature] == value)} of its {len(rows)} "
                    f"rows. If that denotes a missing value, pass --missing={marker}."
                )
                break


def _join_names(names: Iterable[str]) -> str:
    items = list(names)
    excess = len(items) - OPTIONS.max_names
    return ", ".join(items[: OPTIONS.max_names]) + (f" and {excess} more" if excess > 0 else "")


def _join_rows(table: Table, mask: Mask) -> str:
    rows = np.flatnonzero(mask)
    locations = ", ".join(map(table.format_location, rows[: OPTIONS.max_locations].tolist()))
    return f"{locations}, ..." if len(rows) > OPTIONS.max_locations else locations
