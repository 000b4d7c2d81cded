"""Thresholds of the input heuristics, which are this project's own."""

from dataclasses import dataclass


@dataclass(frozen=True)
class InputOptions:
    #: Rows from which the layout is detected, to bound the detection time.
    sample_rows: int = 300
    #: Bytes from which the delimiter is detected, for the same reason.
    sample_bytes: int = 8000
    #: The loss of a delimiter's score if it leaves all digits in text, as phone numbers are.
    text_digit_penalty: float = 0.75
    #: Its divisor if the first line, or all lines, seem incompletely split. The first weighs more,
    #: because a header has no numbers to confuse it.
    unsplit_divisors: tuple[float, float] = (4, 3)
    #: Cells parsed per Arrow call; amortizes the call overhead and bounds temporary memory.
    batch_cells: int = 65_536
    #: Fraction of numbers from which a column is numeric, and text in it is an error.
    min_numeric_fraction: float = 0.25
    #: Fraction of years in the data below which a first row of years is a header.
    max_year_fraction: float = 0.05
    #: Ratio of 985 to 1.008 from which the latter may have a thousands separator.
    magnitude_ratio: float = 10
    #: Rows from which consecutive integers are row numbers: first column, any other case.
    min_sequence_rows: tuple[int, int] = (6, 21)
    #: Fraction of unit steps in a sequence of row numbers; below 1 because rows get deleted.
    min_unit_step_fraction: float = 0.8
    #: Digits from which fixed-width integers are identifiers: sorted first column, any other case.
    min_identifier_digits: tuple[int, int] = (5, 9)
    #: Rows from which a constant digit count is unlikely to be a coincidence.
    min_identifier_rows: int = 4
    #: Relative tolerance of a labeled aggregate, because cells may be rounded after summation.
    aggregate_tolerance: float = 0.01
    #: Relative tolerance of an unlabeled total, which has no other evidence.
    unlabeled_tolerance: float = 1e-6
    #: Rows from which an unlabeled total is tested, and from which one column is evidence for it.
    min_unlabeled_rows: tuple[int, int] = (5, 11)
    #: Rows at the end of a table that may form a block of aggregates.
    footer_rows: int = 10


OPTIONS = InputOptions()
