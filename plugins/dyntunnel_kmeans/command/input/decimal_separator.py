"""Resolve ambiguous numbers such as 1,234, and enforce one separator and one unit per column."""

import numpy as np

from .number_parsing import UNITS, Kind
from .options import OPTIONS
from .table import Table


def resolve_separators(table: Table, requested: str | None) -> list[str]:
    """Update the cells in place, and return each column's decimal separator, or "" if unknown."""
    counts, delimiter = table.kind_counts, table.text_format.delimiter
    margins = counts[:, Kind.POINT] - counts[:, Kind.COMMA]
    separators = np.select([margins > 0, margins < 0], [".", ","], "")
    proven = set(separators[counts[:, Kind.NUMBER :].sum(axis=1) > counts[:, Kind.TEXT]]) - {""}
    # Without proof, semicolons suggest decimal commas and other delimiters decimal points.
    likely = proven or {"," if delimiter == ";" else "."}
    for column, (numbers, kinds, units) in enumerate(zip(*table.cells, strict=True)):
        if counts[column, Kind.POINT] and counts[column, Kind.COMMA]:
            kinds[kinds == (Kind.POINT if margins[column] < 0 else Kind.COMMA)] = Kind.TEXT
        for symbol, kind in ((".", Kind.AMBIGUOUS_POINT), (",", Kind.AMBIGUOUS_COMMA)):
            if not counts[column, kind]:
                continue
            is_ambiguous, decimal = kinds == kind, separators[column] or requested
            if not decimal and len(likely) == 1:
                limit = OPTIONS.magnitude_ratio * np.median(abs(numbers[is_ambiguous]))
                is_large = abs(numbers[kinds == Kind.NUMBER]) > limit
                has_currency = np.any(units[is_ambiguous] > UNITS.index("%"))
                may_group = is_large.any() or has_currency or bool(proven and symbol == delimiter)
                # The other columns and this column's magnitudes must agree.
                is_agreed = proven == {symbol} or may_group != (symbol in likely)
                decimal = min(likely) if is_agreed else ""
            if decimal:
                if decimal != symbol:
                    numbers[is_ambiguous] = np.rint(1000 * numbers[is_ambiguous])
                kinds[is_ambiguous], separators[column] = Kind.NUMBER, decimal
        if units.any() and (unit := table.get_unit(column)):
            differs = (units != UNITS.index(unit)) & ((units > 0) | (unit == "%"))
            kinds[differs & (kinds >= Kind.NUMBER) & (numbers != 0)] = Kind.TEXT
    return separators.tolist()
