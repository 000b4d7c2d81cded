"""Write delimited text in the input's format, with a guard against formula injection."""

import re
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..input.number_parsing import Kind, classify_cell
from ..input.table import TextFormat
from .files import replace_atomically

# A spreadsheet evaluates a cell that starts like this, unless an apostrophe precedes it. The
# pattern excludes plain negative numbers, which are too frequent to classify one by one.
FORMULA_PATTERN = r"^\s*(?:[=+@]|-(?:[^0-9]|[0-9.,]*[^0-9.,]))"
# Rows are formatted in blocks, so that the text of the whole table is never in memory.
BLOCK_CELLS, MIN_BLOCK_ROWS = 60_000, 100


def convert_to_text(column: Any) -> Any:
    """Return a chunked Arrow array of any type as one string array, with "" for null."""
    try:
        texts = column.cast(pa.large_string()).fill_null("").combine_chunks()
    except pa.ArrowNotImplementedError, pa.ArrowInvalid:
        try:
            values = column.to_pylist()
        except (ValueError, OverflowError) as error:
            raise ValueError(f"cannot convert {column.type} to text: {error}") from None
        return pa.array(
            ["" if value is None else str(value) for value in values], pa.large_string()
        )
    if pa.types.is_date(column.type) or pa.types.is_timestamp(column.type):
        # Arrow substitutes a placeholder for a year beyond 32767, which NumPy can format.
        is_placeholder = pc.starts_with(texts, "<")
        dates = np.asarray(column.filter(is_placeholder)).astype(str).tolist()
        texts = pc.replace_with_mask(texts, is_placeholder, pa.array(dates, texts.type))
    return texts


def write_delimited_text(path: Path, table: Any, text_format: TextFormat) -> int:
    """Write an Arrow table, and return the number of cells prefixed with an apostrophe."""
    delimiter, column_count = _choose_delimiter(path, text_format.delimiter), table.num_columns
    special_characters, prefixed_count = {delimiter, *'"\r\n'}, 0

    def escape_cell(text: str) -> str:
        nonlocal prefixed_count
        if re.match(FORMULA_PATTERN, text) and classify_cell(text) == Kind.TEXT:
            text, prefixed_count = "'" + text, prefixed_count + 1
        return text if special_characters.isdisjoint(text) else '"' + text.replace('"', '""') + '"'

    def format_lines(cells: Any) -> str:
        """Join `cells`, which are in column-major order."""
        special_pattern = rf'["\r\n\x{{{ord(delimiter):x}}}]'
        mask = pc.match_substring_regex(cells, f"{FORMULA_PATTERN}|{special_pattern}")
        escaped = [*map(escape_cell, cells.filter(mask).to_pylist())]
        cells = pc.replace_with_mask(cells, mask, pa.array(escaped, cells.type))
        row_count = len(cells) // column_count
        columns = (cells.slice(index * row_count, row_count) for index in range(column_count))
        lines = pc.binary_join_element_wise(*columns, pa.scalar(delimiter, cells.type))
        return "\n".join(lines.to_pylist()) + "\n"

    step = max(BLOCK_CELLS // column_count, MIN_BLOCK_ROWS)
    with (
        replace_atomically(path) as temporary_path,
        temporary_path.open("w", encoding=text_format.encoding, newline="") as file,
    ):
        file.write(text_format.byte_order_mark)
        file.write(format_lines(pa.array(table.column_names, pa.large_string())))
        for start in range(0, len(table), step):
            columns = table.slice(start, step).columns
            file.write(format_lines(pa.concat_arrays([*map(convert_to_text, columns)])))
    return prefixed_count


def _choose_delimiter(path: Path, input_delimiter: str) -> str:
    suffix = path.suffix.lower()
    if suffix == ".tsv":
        return "\t"
    needs_comma = input_delimiter == " " or (suffix == ".csv" and input_delimiter == "\t")
    return "," if needs_comma else input_delimiter
