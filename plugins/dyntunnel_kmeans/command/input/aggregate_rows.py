"""Detect totals, subtotals, statistics and footnotes, by this project's own heuristics."""

import numpy as np
import pyarrow.compute as pc

from .number_parsing import Kind
from .options import OPTIONS
from .table import Array, Mask, Table

TOTAL = r"(grand |sub-? ?)?(totals?|sum|summe|gesamt(summe)?|zwischensumme|totale|totaal)"
AVERAGE = r"all|overall|average|avg|mean|median|mittelwert|durchschnitt"
STATISTIC = r"min(imum)?|max(imum)?|count|n|std|std?\.? ?dev|sd|standard deviation"


def find_aggregate_rows(table: Table, X: Array, drop_candidates: bool | None) -> Mask:
    """Return the rows to omit. Its label makes a row a candidate, and its numbers confirm it."""
    if table.line_numbers is None or drop_candidates is False or len(X) < 3 or not X.size:
        return np.zeros(len(X), bool)
    is_total, is_average, is_statistic = (
        _match_rows(table, rf"^\s*({words})\W*$") for words in (TOTAL, AVERAGE, STATISTIC)
    )
    # Inside the table "Average" is a rating, and without another aggregate "Max" is a name.
    is_labeled, leading_run = is_total | is_average | is_statistic, np.minimum.accumulate
    is_at_edge = leading_run(is_labeled) | leading_run(is_labeled[::-1])[::-1]
    is_candidate = is_total | is_average & ~np.any(is_average & ~is_at_edge)
    is_candidate |= is_statistic & is_at_edge & is_candidate.any()
    is_confirmed, start = np.zeros(len(X), bool), 0
    is_footer = np.arange(len(X)) >= len(X) - OPTIONS.footer_rows
    rows = np.flatnonzero(_match_rows(table, rf"\b{TOTAL}\b") | is_average & is_footer)
    prefix_sums = np.nancumsum(X if rows.size else X[:0], axis=0)
    for row in rows[rows > 1]:  # A subtotal aggregates the rows since the previous one.
        sums = prefix_sums[row - 1] - (prefix_sums[start - 1] if start else 0)
        if _is_close(X[row], sums / max(row - start, 1) if is_average[row] else sums):
            # Every row after the table's only total is a candidate.
            is_last = (
                is_labeled[row] and is_footer[row] and not (start or is_total[row + 1 :].any())
            )
            is_candidate[row : None if is_last else row + 1] = True
            is_confirmed[row], start = is_labeled[row] or X.shape[1] > 1, row + 1
    if (rows := np.flatnonzero(is_candidate & ~is_confirmed & is_labeled)).size:
        data = np.ma.masked_invalid(X[~is_candidate] if not is_candidate.all() else np.nan * X)
        functions = np.ma.sum, np.ma.mean, np.ma.median, np.ma.min, np.ma.max, np.ma.count
        statistics = [*(function(data, axis=0) for function in functions), data.std(0, ddof=1)]
        for row in rows:
            is_confirmed[row] = any(_is_close(X[row], np.ma.filled(s, 0)) for s in statistics)
    # An unlabeled last row needs an exact sum, of several columns or many rows; both confirm it.
    min_rows, many_rows = OPTIONS.min_unlabeled_rows
    is_number = ~np.isnan(X, order="F")  # Reductions over a few columns are faster in this order.
    evidence = (X.shape[1] > 1) + (len(X) >= many_rows)
    if len(X) >= min_rows and evidence and not is_candidate.any():
        sums = np.einsum("ij->j", X[:-1] if is_number.all() else np.nan_to_num(X[:-1]))
        is_sum = _is_close(X[-1], sums, OPTIONS.unlabeled_tolerance)
        is_candidate[-1], is_confirmed[-1] = is_sum, evidence == 2
    # Footnotes have no number, and follow an empty line or an aggregate.
    is_trailing = leading_run(~is_number.any(axis=1)[::-1])[::-1] & is_number.any()
    follows_gap = np.diff(table.line_numbers, prepend=0) > 1
    is_footnote = np.maximum.accumulate(is_trailing & (is_candidate | follows_gap))
    if not drop_candidates and (is_ambiguous := is_candidate & ~is_confirmed & ~is_footnote).any():
        raise ValueError(
            f"{table.format_location(is_ambiguous.argmax())} may be an aggregate or data; pass "
            "--totals to omit such rows, or --no-totals to keep them"
        )
    return is_candidate | is_footnote


def _is_close(row: Array, expected: Array, tolerance: float = OPTIONS.aggregate_tolerance) -> bool:
    return bool(np.any(abs(row) > 0) and not np.any(abs(row - expected) > tolerance * abs(row)))


def _match_rows(table: Table, pattern: str) -> Mask:
    """Return the rows in which a column that has text matches `pattern`."""
    is_match = np.zeros(len(table), bool)
    for column in np.flatnonzero(table.kind_counts[:, Kind.TEXT]):
        matches = pc.match_substring_regex(table.columns[column], pattern, ignore_case=True)
        is_match[np.from_dlpack(pc.indices_nonzero(matches)).astype(int)] = True
    return is_match
