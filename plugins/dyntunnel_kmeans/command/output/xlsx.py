"""Write an .xlsx workbook in which every cell keeps its type, and text is never a formula."""

import re
from collections.abc import Iterable, Iterator
from datetime import date
from decimal import Decimal
from itertools import chain
from math import isfinite, isnan
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from openpyxl import Workbook
from openpyxl.cell import WriteOnlyCell

from ..input.columns import find_skip_reasons
from ..input.number_parsing import UNITS, Kind
from ..input.selection import Selection
from ..input.table import Table
from .delimited_text import convert_to_text
from .files import replace_atomically

# Limits of Excel.
MAX_CELL_LENGTH, MAX_DIGITS, MIN_YEAR = 32_767, 15, 1900
# Characters that XML forbids or normalizes, and an underscore that would start an escape. The
# file format (ECMA-376, ST_Xstring) stores each as _xHHHH_.
ESCAPED_CHARACTER_PATTERN = re.compile(r"[\x00-\x08\x0b-\x1f\ufffe\uffff]|_(?=x[0-9A-Fa-f]{4}_)")
BLOCK_ROWS = 1000


class FormattedValue:
    """A value with an Excel number format and, for an error value, openpyxl's data type."""

    __slots__ = ("data_type", "number_format", "value")

    def __init__(self, value: Any, number_format: str, data_type: str = "n") -> None:
        self.value, self.number_format, self.data_type = value, number_format, data_type


def write_workbook(path: Path, names: list[str], rows: Iterable[Iterable[Any]]) -> None:
    workbook = Workbook(write_only=True)
    sheet = workbook.create_sheet("clusters")
    sheet.freeze_panes = "A2"
    with replace_atomically(path) as temporary_path:
        try:
            for number, row in enumerate(chain([names], rows), 1):
                sheet.append([_create_cell(sheet, value, number) for value in row])
        finally:  # Saving also closes and deletes openpyxl's own temporary file.
            workbook.save(temporary_path)


def _create_cell(sheet: Any, value: Any, row_number: int) -> Any:
    number_format = None
    if isinstance(value, FormattedValue):
        if value.data_type == "e":
            return WriteOnlyCell(sheet, value.value)
        value, number_format = value.value, value.number_format
    if isinstance(value, float) and not isfinite(value):
        value = None if isnan(value) else str(value)
    elif isinstance(value, int | Decimal) and not isinstance(value, bool):
        value = value if len(Decimal(value).as_tuple().digits) <= MAX_DIGITS else str(value)
    elif isinstance(value, date) and value.year < MIN_YEAR:
        value = str(value)
    if isinstance(value, str) and value:
        text = ESCAPED_CHARACTER_PATTERN.sub(lambda match: f"_x{ord(match[0]):04X}_", value)
        if len(text) > MAX_CELL_LENGTH:
            raise ValueError(
                f"output row {row_number} has a cell of {len(text):,} characters, over the "
                f"worksheet limit of {MAX_CELL_LENGTH:,}; write a .csv file"
            )
        cell = WriteOnlyCell(sheet, text)
        # openpyxl otherwise writes "=1+1" as a formula and "#N/A" as an error.
        cell.data_type = "s"
        return cell
    if number_format in (None, "General"):
        return None if value == "" else value
    cell = WriteOnlyCell(sheet, value)
    cell.number_format = number_format
    return cell


def iterate_rows(table: Table, selection: Selection, labels: Any) -> Iterator[tuple[Any, ...]]:
    """Yield the values of each row of `table`, followed by its entry in the Arrow `labels`."""
    skip_reasons, features = find_skip_reasons(table), set(selection.numeric_columns)
    is_measurement = [i in features or i not in skip_reasons for i in range(len(table.names))]
    for start in range(0, len(table), BLOCK_ROWS):
        rows = slice(start, start + BLOCK_ROWS)
        columns = (_get_values(table, i, rows, flag) for i, flag in enumerate(is_measurement))
        yield from zip(*columns, labels[rows].to_pylist(), strict=True)


def _get_values(table: Table, column: int, rows: slice, is_measurement: bool) -> list[Any]:
    if table.sheet_cells is not None:
        cells, texts = table.sheet_cells[column, rows], table.columns[column][rows].to_pylist()
        return [
            text
            if cell is None or cell.data_type in "sf"
            else FormattedValue(cell.value, cell.number_format, cell.data_type)
            for cell, text in zip(cells, texts, strict=True)
        ]
    if table.line_numbers is None:
        return _convert_typed_column(table.columns[column][rows])
    # Delimited text has no types. Outside the measurements, only integers that are exact become
    # numbers, so that codes keep their leading zeros.
    values = table.columns[column][rows].to_pylist()
    numbers, kinds, units = (array[column, rows] for array in table.cells)
    is_number = (kinds >= Kind.NUMBER) & (kinds <= Kind.COMMA) | (kinds == Kind.DECLARED)
    has_integers = table.kind_counts[column, Kind.TEXT] == 0
    for row in np.flatnonzero(is_number & np.isfinite(numbers)).tolist():
        text, number, unit = values[row].strip(), float(numbers[row]), UNITS[units[row]]
        if re.fullmatch(r"-?[1-9][0-9]*|0", text) and (is_measurement or has_integers):
            values[row] = int(text)
        elif is_measurement and unit == "%":
            values[row] = FormattedValue(number / 100, "0%" if number.is_integer() else "0.0###%")
        elif is_measurement:
            values[row] = FormattedValue(number, f'#,##0.00 "{unit}"') if unit else number
    return values


def _convert_typed_column(column: Any) -> list[Any]:
    """Return Python values, or text where a worksheet cannot represent the type or the values."""
    dtype = column.type
    try:
        if pa.types.is_timestamp(dtype) and dtype.tz is None:
            return column.cast(pa.timestamp("ms")).to_pylist()  # Raises if digits would be lost.
        if pa.types.is_time(dtype):
            return column.cast(pa.time32("ms")).to_pylist()
        if pa.types.is_duration(dtype):
            return column.cast(pa.duration("ms")).to_pylist()
        is_scalar = pa.types.is_primitive(dtype) and not pa.types.is_temporal(dtype)
        if is_scalar or pa.types.is_decimal(dtype) or pa.types.is_date(dtype):
            return column.to_pylist()
    except pa.ArrowInvalid, OverflowError:
        pass
    return convert_to_text(column).to_pylist()
