"""Fit the encoding of each column, and build the feature matrix of shape (rows, features).

A categorical column is one-hot encoded with weight w, so two rows of different categories are at
squared distance 2 w². w² is the mean variance of the numeric features: a mismatch then costs as
much as the mean squared difference of two rows in an average numeric column, in any unit.
"""

from argparse import Namespace
from collections import Counter
from typing import NamedTuple

import numpy as np
import pyarrow.compute as pc
from numpy.typing import NDArray

from .input.columns import normalize_text
from .input.number_parsing import Kind
from .input.selection import Selection
from .input.table import Array, Table, check_size
from .model import CategoricalColumn, Column, Model, NumericColumn
from .output.delimited_text import convert_to_text

MAX_CATEGORIES = 1000
# A pass over the feature matrix works on column-major blocks that fit the processor's cache.
BLOCK_CELLS, MIN_BLOCK_ROWS = 1 << 15, 64


class Categories(NamedTuple):
    """The kept rows of a categorical column."""

    #: The distinct values, sorted.
    values: list[str]
    #: Each row's index into `values`, or -1 in a cell to fill.
    codes: NDArray[np.intp]

    def count_rows(self) -> NDArray[np.intp]:
        return np.bincount(self.codes[self.codes >= 0], minlength=len(self.values))


def read_categories(table: Table, selection: Selection) -> dict[int, Categories]:
    """Map the index of each categorical feature column to its values."""
    categories = {}
    for column in sorted({*selection.columns} - {*selection.numeric_columns}):
        is_present = table.cells.kinds[column] > Kind.DECLARED
        texts = convert_to_text(table.columns[column]).filter(is_present & selection.is_kept)
        encoded = pc.dictionary_encode(texts)
        spellings = [_normalize_category(text) for text in encoded.dictionary.to_pylist()]
        indices = {value: index for index, value in enumerate(sorted(set(spellings)))}
        codes = np.full(len(selection.X), -1, np.intp)
        recoding = np.array([indices[spelling] for spelling in spellings], np.intp)
        codes[is_present[selection.is_kept]] = recoding[np.asarray(encoded.indices)]
        categories[column] = Categories(list(indices), codes)
    return categories


def _normalize_category(text: str) -> str:
    """Excel writes TRUE, pandas True and Arrow true. Other values are case-sensitive."""
    text = normalize_text(text)
    return text.lower() if text.lower() in ("true", "false") else text


def fit_encoding(
    table: Table, selection: Selection, categories: dict[int, Categories], options: Namespace
) -> Model:
    """Return a model with the encoding of the selected rows and no centers."""
    X, names = selection.X, [table.names[column] for column in selection.columns]
    name, count = Counter(names).most_common(1)[0]
    if options.save_model and count > 1:
        raise ValueError(f"--save-model requires distinct column names, but {name!r} is repeated")
    medians = np.full(X.shape[1], np.nan)
    if options.fill_missing or options.save_model:
        for index, column in enumerate(selection.numeric_columns):
            if not (values := X[~np.isnan(X[:, index]), index]).size:
                raise ValueError(f"column {table.names[column]!r} has no number; --exclude it")
            medians[index] = np.median(values)
    offsets, scales, weight = np.zeros(len(medians)), np.ones(len(medians)), 1.0
    if X.size and (options.standardize or categories):
        filled = np.where(np.isnan(X), medians, X) if options.fill_missing else X
        means, deviations = compute_moments(filled, selection.weights)
        if options.standardize:
            offsets, scales = means, np.where(deviations > 0, deviations, 1)
        elif deviations.any():
            weight = float(np.hypot.reduce(deviations) / np.sqrt(np.count_nonzero(deviations)))

    columns: dict[int, Column] = {
        column: NumericColumn(table.names[column], table.get_unit(column), *parameters)
        for column, *parameters in zip(
            selection.numeric_columns,
            medians.tolist(),
            offsets.tolist(),
            scales.tolist(),
            strict=True,
        )
    }
    for column, encoded in categories.items():
        _check_categories(table, column, encoded, int(selection.is_kept.argmax()))
        mode = encoded.values[encoded.count_rows().argmax()]
        columns[column] = CategoricalColumn(table.names[column], encoded.values, mode, weight)
    ordered = [columns[column] for column in selection.columns]
    flags = options.standardize, options.fill_missing, options.metric, options.missing
    return Model(ordered, np.empty((0, 0)), *flags)


def _check_categories(table: Table, column: int, categories: Categories, first_row: int) -> None:
    count, name = len(categories.values), table.names[column]
    if not count:
        raise ValueError(f"column {name!r} has no value in the kept rows; --exclude it")
    if count > MAX_CATEGORIES:
        raise ValueError(
            f"column {name!r} has {count:,} categories, over the limit of {MAX_CATEGORIES:,}; "
            "remove it from --columns"
        )
    if count == len(categories.codes) > 1:
        raise ValueError(
            f"{table.format_location(first_row, column)}: the column is neither numeric nor "
            f"categorical, because all {count} values differ; remove it from --columns"
        )


def build_features(model: Model, selection: Selection, categories: dict[int, Categories]) -> Array:
    """Fill, scale and encode the selected rows. This overwrites `selection.X`.

    All features of an unseen category are 0, which is equally far from every known category.
    """
    X = selection.X
    numeric = [column for column in model.columns if isinstance(column, NumericColumn)]
    np.copyto(X, [column.median for column in numeric], where=np.isnan(X))
    if model.standardized:
        X -= [column.offset for column in numeric]
        X /= [column.scale for column in numeric]
    if not categories:
        return X
    feature_count = model.feature_slices[-1].stop
    check_size(cells=len(X) * feature_count)
    features, numeric_values = np.zeros((len(X), feature_count)), iter(X.T)
    for index, column, span in zip(
        selection.columns, model.columns, model.feature_slices, strict=True
    ):
        if isinstance(column, NumericColumn):
            features[:, span.start] = next(numeric_values)
            continue
        known = {category: code for code, category in enumerate(column.categories)}
        # The code -1 of a cell to fill selects the appended mode.
        recoding = np.array(
            [known.get(value, -1) for value in (*categories[index].values, column.mode)]
        )
        codes = recoding[categories[index].codes]
        features[codes >= 0, span.start + codes[codes >= 0]] = column.weight
    return features


def compute_moments(X: Array, weights: Array | None) -> tuple[Array, Array]:
    """Return the weighted mean and standard deviation of each column."""
    step = max(MIN_BLOCK_ROWS, BLOCK_CELLS // X.shape[1])
    blocks = [slice(start, start + step) for start in range(0, len(X), step)]
    minima, maxima = X[0], X[0]
    for block in (np.asfortranarray(X[rows]) for rows in blocks):
        minima, maxima = np.minimum(minima, block.min(0)), np.maximum(maxima, block.max(0))
    # Division by a power of two is exact, and keeps the squares from overflowing.
    scales = np.ldexp(0.5, np.frexp(np.maximum(maxima, -minima))[1])
    fractions = np.ones(len(X)) if weights is None else weights / weights.max()
    fractions /= fractions.sum()
    means, variances = np.zeros((2, X.shape[1]))
    for rows in blocks:
        means += np.einsum("i,ij->j", fractions[rows], np.divide(X[rows], scales, order="F"))
    for rows in blocks:
        residuals = np.divide(X[rows], scales, order="F") - means
        variances += np.einsum("i,ij,ij->j", fractions[rows], residuals, residuals)
    varies = minima < maxima
    deviations = np.where(varies, np.sqrt(variances) * scales, 0)
    return np.where(varies, means * scales, minima), deviations
