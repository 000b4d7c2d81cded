"""Read a worksheet of an .xlsx workbook. A typed cell has its stored value, not its text's."""

import re
import warnings
from argparse import Namespace
from io import BytesIO
from pathlib import Path
from typing import Any
from zipfile import ZipFile

import numpy as np
import pyarrow as pa
from openpyxl import load_workbook
from openpyxl.cell.read_only import EMPTY_CELL
from openpyxl.utils.escape import unescape

from .header_detection import apply_layout
from .number_parsing import UNITS, Kind, classify_cell, parse_columns
from .table import Table, TextFormat, check_size

# Quoted, escaped, padding, fill and bracketed parts of a number format, where % does not scale.
FORMAT_LITERALS = r'"[^"]*"|[\\_*].|\[[^\]]*\]'
HIDDEN_OR_FORMULA = rb'hidden="[1t]|[<:]f[ >]'


def read_workbook(path: Path, options: Namespace) -> Table:
    try:
        with warnings.catch_warnings(action="ignore"):
            grid = _read_sheet(BytesIO(path.read_bytes()), options)
    except Exception as error:  # openpyxl raises many exception types for a corrupt file.
        raise ValueError(f"cannot read {path}: {error}") from None
    return apply_layout(grid, np.zeros(len(grid), int), options)


def _read_sheet(file: BytesIO, options: Namespace) -> Table:
    """Read the sheet that --sheet names, or the first visible sheet that has a number."""
    archive, name, first_line = ZipFile(file), options.sheet, (options.skip_rows or 0) + 1
    check_size(bytes=sum(member.file_size for member in archive.infolist()))
    sheets = load_workbook(file, read_only=True, data_only=True).worksheets
    titles = ", ".join(repr(sheet.title) for sheet in sheets)
    by_name = {str(number): sheet for number, sheet in enumerate(sheets, 1)}
    by_name |= {sheet.title.casefold(): sheet for sheet in sheets}
    for sheet in sheets:
        if sheet is by_name.get(name.casefold()) if name else sheet.sheet_state == "visible":
            sheet.reset_dimensions()  # The stored dimensions may be too small.
            rows = sheet.iter_rows(first_line)
            cells = [cell for row in rows for cell in row if cell is not EMPTY_CELL]
            if name or any(classify_cell(str(cell.value)) >= Kind.NUMBER for cell in cells):
                break
    else:
        description = repr(name) if name else "has a number or a cached formula value"
        raise ValueError(f"no sheet {description}; --sheet takes {titles}")

    # Only the slower full model has formulas and hidden rows, so it is loaded if there may be any.
    hidden_lines, hidden_columns = [], []
    if any(re.search(HIDDEN_OR_FORMULA, archive.read(part)) for part in archive.namelist()):
        model = load_workbook(file)[sheet.title]
        cells = [
            model.cell(c.row, c.column) if c.value is None and c.data_type == "n" else c
            for c in cells
        ]
        hidden_lines = [line for line, row in model.row_dimensions.items() if row.hidden]
        spans = (span for span in model.column_dimensions.values() if span.hidden)
        hidden_columns = [column for span in spans for column in range(span.min - 1, span.max)]
    if not (cells := [cell for cell in cells if cell.value is not None]):
        raise ValueError(f"sheet {sheet.title!r} has no rows from line {first_line}")

    index = tuple(np.transpose([(cell.column - 1, cell.row - first_line) for cell in cells]))
    shape = index[0].max() + 1, index[1].max() + 1
    check_size(columns=shape[0], cells=shape[0] * shape[1])
    sheet_cells, texts = np.full((2, *shape), None)
    sheet_cells[index], (texts[index], *typed) = cells, zip(*map(_convert_cell, cells), strict=True)
    columns = [pa.chunked_array([column], pa.string()) for column in texts]
    parsed, is_typed = parse_columns(columns, options.missing), np.array(typed[1]) != Kind.EMPTY
    for array, values in zip(parsed, typed, strict=True):
        array[index] = np.where(is_typed, values, array[index])
    text_format = TextFormat(encoding=options.encoding or "utf-8")
    grid = Table([], columns, parsed, text_format, first_line + np.arange(shape[1]))
    grid.sheet_description = repr(sheet.title) + f" of {titles}" * (len(sheets) > 1)
    grid.sheet_cells = sheet_cells
    grid.hidden_lines, grid.hidden_columns = hidden_lines, hidden_columns
    return grid


def _convert_cell(cell: Any) -> tuple[str, float, Kind, int]:
    """Return the display text, number, kind and unit. A string has the kind EMPTY until parsed."""
    if cell.data_type != "n":
        kind = {"s": Kind.EMPTY, "e": Kind.EMPTY, "f": Kind.FORMULA}.get(cell.data_type, Kind.TEXT)
        text = str(cell.value).removesuffix(" 00:00:00" * (cell.data_type == "d"))
        return unescape(text), np.nan, kind, 0
    value, number_format = cell.value, cell.number_format
    if "%" in number_format and "%" in re.sub(r"[_*].", "", number_format):
        if "%" in re.sub(FORMAT_LITERALS, "", number_format):
            value = float(f"{100 * value:.15g}")  # Excel's precision; 100 * 0.07 is not 7.
        return f"{value:.15g}%", float(value), Kind.NUMBER, UNITS.index("%")
    padded_length = 0 if number_format.strip("0") else len(number_format)
    return str(value).zfill(padded_length), float(value), Kind.NUMBER, 0
