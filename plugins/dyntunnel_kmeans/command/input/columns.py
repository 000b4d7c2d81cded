"""Look up columns by name, and detect those that are not features, by this project's heuristics."""

import re
import unicodedata
from collections import defaultdict

import numpy as np

from .number_parsing import Kind
from .options import OPTIONS
from .table import Array, Table

ENTITIES = (
    "cust(omer)?|client|user|member|patient|student|emp(loyee)?|account|order|invoice|product"
)
# The skip reason of an integer column, by its name in lowercase words.
REASONS_BY_NAME = {
    r"cluster( \d+)?": "cluster labels",
    r"index level \d+|unnamed 0|row( no| num| number)?": "row numbers",
    r"(.* )?(zip|zip ?code|post(al)? ?code|postal|plz|postleitzahl|fips)( \d+)?": "postal codes",
    r"(?!.*(to|since) )(.* )?(date|datum|dob|joined|(created|updated) at)( of .*)?": "dates",
    r"id .*|(\w+ ?)?code|(.* )?(u?id|identifier|sku|ean|isbn|ssn|phone( number)?)": "identifiers",
    rf"({ENTITIES}|serial) ?(id|no|nr|num|number|key)|.*nummer": "identifiers",
}
# These names may also denote counts, so they indicate identifiers only if no value repeats.
AMBIGUOUS_NAMES = rf"|(.* )?(no|nr|num|number|key)|index|{ENTITIES}"
COMPACT_DATE = r"(19|20)\d\d(0[1-9]|1[0-2])([0-2]\d|3[01])(\d{4}|\d{6})?"
SEQUENCE, FIXED_WIDTH = "consecutive integers", "identifiers of fixed width"


def find_columns(header: list[str], names: list[str], is_argument: bool = True) -> list[int]:
    """Match `names` in any letter case. An argument may also be a number or a comma list."""
    exact, normalized = defaultdict(list), defaultdict(list)
    for index, name in enumerate(header if names else []):
        exact[name].append(index)
        normalized[normalize_text(name).casefold()].append(index)

    def find_matches(name: str) -> list[int]:
        matches = exact.get(name) or normalized.get(normalize_text(name).casefold(), [])
        if len(matches) > 1:
            raise ValueError(f"several columns are named {name!r}; rename one, or give its number")
        if matches:
            return matches
        if is_argument and name.strip().isdecimal() and 0 < int(name) <= len(header):
            return [int(name) - 1]
        if is_argument and "," in name:
            return [index for part in name.split(",") if part for index in find_matches(part)]
        raise ValueError(f"no column {name!r}; the columns are {str(header)[1:-1]:.400}")

    return [index for name in names for index in find_matches(name)]


def normalize_text(text: str) -> str:
    return " ".join(unicodedata.normalize("NFC", text).split())


def is_text(table: Table, column: int) -> bool:
    """Return whether too few of the column's non-missing cells are numbers or formulas."""
    counts = table.kind_counts[column, Kind.TEXT :]
    return bool(counts[1:].sum() < OPTIONS.min_numeric_fraction * counts.sum())


def find_skip_reasons(table: Table) -> dict[int, str]:
    """Map each column that is not a feature to the reason. Values alone never exclude them all."""
    reasons = {i: reason for i in range(len(table.names)) if (reason := _get_skip_reason(table, i))}
    exempt = (SEQUENCE, FIXED_WIDTH) if len(reasons) == len(table.names) else ()
    return {column: reason for column, reason in reasons.items() if reason not in exempt}


def _get_skip_reason(table: Table, column: int) -> str | None:
    numbers, kinds, units = (array[column] for array in table.cells)
    if not table.kind_counts[column, Kind.TEXT :].any():
        return "empty"
    if is_text(table, column):
        text = table.get_text(int(np.argmax(kinds == Kind.TEXT)), column)
        content = "dates" if re.match(r"\d+([-./])\w+\1\d+", text) else "text"
        return f"{content}, such as {text[:20]!r}"
    words = re.sub(r"(?<=[a-z])(?=[A-Z])|[\W_]+", " ", table.names[column]).lower().strip()
    if re.fullmatch(r"date|(.* )?(date ?time|time ?stamp)", words):
        return "dates"
    values = numbers[kinds >= Kind.NUMBER]
    if units.any() or not values.size or values[0] % 1 or np.any(values != np.rint(values)):
        return None
    for pattern, reason in REASONS_BY_NAME.items():
        if re.fullmatch(pattern, words):
            return reason
    if column == 0 and table.header and not table.header[0]:
        return "row numbers"
    if re.fullmatch(AMBIGUOUS_NAMES, words) and len(np.unique(values)) == len(values) > 2:
        return "identifiers"
    if all(re.fullmatch(COMPACT_DATE, f"{value:.0f}") for value in values[: OPTIONS.sample_rows]):
        return f"dates, such as {values[0]:.0f}"
    sample = table.columns[column][: OPTIONS.sample_rows].to_pylist()
    texts = [cell.strip() for cell in sample if isinstance(cell, str) and cell]
    codes = [text for text in texts if re.fullmatch(r"0\d+|\+[\d ]{9,}", text)]
    if len(codes) > 1 or (codes and len(set(map(len, texts))) == 1):
        return f"codes, such as {codes[0]!r}"
    return _classify_integers(values, is_first=column == 0)


def _classify_integers(values: Array, is_first: bool) -> str | None:
    """Detect identifiers by value. A sorted first column is likely a key, so it needs less."""
    case = 0 if is_first and np.all(values[1:] > values[:-1]) else 1
    steps = np.diff(ordered := np.sort(values))
    is_long = len(values) >= OPTIONS.min_sequence_rows[case]
    if is_long and steps.min() > 0 and np.mean(steps == 1) > OPTIONS.min_unit_step_fraction:
        return SEQUENCE
    # Large measurements vary in their digit count, or are rounded.
    digit_count = len(f"{ordered[0]:.0f}")
    is_fixed_width = (
        ordered[0] > 0 and digit_count == len(f"{ordered[-1]:.0f}") and ordered[-1] < 2**64
    )
    is_wide = digit_count >= OPTIONS.min_identifier_digits[case]
    is_key = is_fixed_width and is_wide and len(values) >= OPTIONS.min_identifier_rows
    return FIXED_WIDTH if is_key and np.median(values % 10) > 0 else None
