"""Classify text cells as numbers, missing values or text, and parse the numbers.

A cell's *pattern* is its text with every digit replaced by 9. A large column has few distinct
patterns, so each is classified once in Python, and Arrow converts the cells.
"""

import re
from collections.abc import Sequence
from contextlib import suppress
from enum import IntEnum
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from .options import OPTIONS

CURRENCIES = (
    "$ € £ ¥ ₹ ₩ ₽ ₺ ₪ ₫ ₱ ฿ US$ R$ A$ C$ kr kr. zł Kč Ft lei USD EUR GBP CHF JPY CNY INR CAD AUD "
    "NZD SEK NOK DKK PLN CZK HUF ZAR MXN BRL SGD HKD KRW TRY"
)
UNITS = ("", "%", *CURRENCIES.split())
MISSING = r"[-?.\u2013\u2014]+|<?n[./]?[ad][.>]?|nan|null|none|missing|unknown|#n/a|#[a-z/9]+[!?]"
NUMBER = r"(\D{0,6}?)([.,]?9(?:[9.,'\u2019 \u00a0\u202f]*9)?\.?(?:[eE][-+]?9+)?)(\D{0,6})"
# Takes the thousands separator, then the decimal separator twice. Includes Indian digit grouping.
DIGITS = r"9{1,3}([%s'\u2019 \u00a0\u202f])(999\1|99,)*999([%s]9*)?|9*([%s]9*)?([eE].*)?"
SIGNS = {"#": 1, "+#": 1, "-#": -1, "\u2212#": -1, "#-": -1, "(#)": -1}
AFFIXES = r"^[^\d.,]+(\.\pZ[^\d.,]*)?|\D+$|\pZ"
# Free text has as many patterns as cells, but no number is this long or has eight letters.
FREE_TEXT = r"(?s)^(?:.{400,}|.*(?:[A-Za-z].*){8})$"
DIGITS_TO_NINES = bytes.maketrans(b"012345678", b"9" * 9)


class Kind(IntEnum):
    """The kind of a cell. The order matters: kinds below TEXT are missing values."""

    #: DECLARED matches a --missing marker. FORMULA is a formula without a cached value.
    EMPTY, DECLARED, MISSING, TEXT, FORMULA = range(5)
    #: POINT and COMMA prove a decimal separator. An ambiguous one (1,234) may group thousands.
    NUMBER, POINT, COMMA, AMBIGUOUS_POINT, AMBIGUOUS_COMMA = range(5, 10)


class ParsedCells(NamedTuple):
    """Arrays of shape (columns, rows). An ambiguous separator is read as decimal."""

    numbers: Any
    kinds: Any
    #: Indices into UNITS.
    units: Any


def classify_cell(text: str) -> int:
    return _classify_pattern(text.strip().encode().translate(DIGITS_TO_NINES).decode())[0]


@lru_cache(10_000)
def _classify_pattern(pattern: str) -> tuple[Kind, int, int, bool]:
    """Return the kind, the unit index, the sign, and whether affixes or grouping are present."""
    if (unit := pattern.strip("- \u00a0")) in UNITS[2:] and pattern.count("-") == 1:
        return Kind.NUMBER, UNITS.index(unit), 0, False  # Accounting formats write 0 as a dash.
    if not pattern or re.fullmatch(MISSING, pattern.lower()):
        return Kind.MISSING if pattern else Kind.EMPTY, 0, 1, False
    if match := re.fullmatch(NUMBER, pattern, re.ASCII):
        affixes, digits = "".join(f"{match[1]}#{match[3]}".split()), match[2]
        unit = affixes.strip("-+\u2212()#")
        point, comma = (re.fullmatch(DIGITS % tuple(marks), digits) for marks in (",..", ".,,"))
        if unit in UNITS and (sign := SIGNS.get(affixes.replace(unit, ""))) and (point or comma):
            kind = Kind.POINT if point else Kind.COMMA
            if point and comma:
                kind = Kind.AMBIGUOUS_COMMA if "," in digits else Kind.NUMBER
                kind = Kind.AMBIGUOUS_POINT if "." in digits else kind
            is_plain = re.fullmatch(r"-?9*[.,]?9*([eE][-+]?9+)?", pattern)
            return kind, UNITS.index(unit), sign, not is_plain
    return Kind.TEXT, 0, 1, False


def parse_columns(columns: list[Any], markers: Sequence[str] = ()) -> ParsedCells:
    """Parse chunked Arrow string columns, in batches that may span several short columns."""
    strings = pa.chunked_array([chunk for column in columns for chunk in column.chunks])
    numbers, (kinds, units) = np.empty(len(strings)), np.zeros((2, len(strings)), np.int8)
    for start in range(0, len(strings), OPTIONS.batch_cells):
        batch, row = slice(start, start + OPTIONS.batch_cells), start % len(columns[0])
        texts = strings[batch].combine_chunks()
        # Where a column's first rows prove the decimal point, plain floats need no patterns.
        is_proven = np.any(kinds[start - row : start][: OPTIONS.sample_rows] == Kind.POINT)
        with suppress(pa.ArrowException):
            if is_proven and row + len(texts) <= len(columns[0]):
                numbers[batch], kinds[batch] = np.from_dlpack(texts.cast("float64")), Kind.POINT
                if np.isfinite(numbers[batch]).all():
                    continue
        numbers[batch], kinds[batch], units[batch] = _parse_strings(texts, markers)
    return ParsedCells._make(array.reshape(len(columns), -1) for array in (numbers, kinds, units))


def _parse_strings(strings: Any, markers: Sequence[str]) -> tuple[Any, Any, Any]:
    strings = pc.utf8_trim_whitespace(strings.fill_null("") if strings.null_count else strings)
    _, offsets, data = strings.buffers()
    buffers = [None, offsets, pa.py_buffer(data.to_pybytes().translate(DIGITS_TO_NINES))]
    encoded = pa.Array.from_buffers(strings.type, len(strings), buffers).dictionary_encode()
    patterns = pc.replace_substring_regex(encoded.dictionary, FREE_TEXT, "text").dictionary_encode()
    formats = np.array([*map(_classify_pattern, patterns.dictionary.to_pylist())], np.int8)
    # Unlike pyarrow's own conversions from and to NumPy, those used here do not import pandas.
    indices: Any = np.from_dlpack(patterns.indices.take(encoded.indices))
    kinds, units, signs, is_formatted = formats.T.take(indices, axis=1)

    numbers = np.where(signs == 0, 0.0, np.nan)
    has_comma = (kinds == Kind.COMMA) | (kinds == Kind.AMBIGUOUS_COMMA)
    has_point = (kinds >= Kind.NUMBER) & (signs != 0) & ~has_comma
    for thousands, mask in ((",", has_point), (".", has_comma)):
        bitmap = pa.py_buffer(np.packbits(mask, bitorder="little"))
        subset = strings.filter(pa.Array.from_buffers(pa.bool_(), len(mask), [None, bitmap]))
        if is_formatted[mask].any():
            subset = pc.replace_substring_regex(subset, f"{AFFIXES}|[{thousands}'\u2019]", "")
        subset = pc.replace_substring(subset, ",", ".") if thousands == "." else subset
        numbers[mask] = np.abs(np.from_dlpack(subset.cast("float64")))
    # A thousands separator never follows a lone 0, so 0.125 is unambiguous.
    kinds[(kinds >= Kind.AMBIGUOUS_POINT) & (numbers < 1)] -= Kind.AMBIGUOUS_POINT - Kind.POINT
    kinds[np.isinf(numbers)] = Kind.TEXT
    if markers:
        kinds[np.asarray(pc.is_in(strings, pa.array(markers, strings.type)))] = Kind.DECLARED
    return numbers * signs, kinds, units
