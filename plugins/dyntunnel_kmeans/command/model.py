"""The model that labels rows: the encoding of each column and the cluster centers.

A numeric column is one *feature*, and a categorical column is one feature per category. The JSON
keys are literals, because users store models.
"""

import json
import re
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import accumulate, pairwise
from math import isfinite
from pathlib import Path
from typing import Any

import numpy as np

from .input.table import Array

FORMAT = "dyntunnel-kmeans-model"
MAX_MODEL_BYTES = 500_000_000
CURRENCY_ALIASES = {
    "USD": "$",
    "US$": "$",
    "EUR": "€",
    "GBP": "£",
    "JPY": "¥",
    "INR": "₹",
    "kr.": "kr",
}


@dataclass(frozen=True)
class NumericColumn:
    """The feature is (value - offset) / scale."""

    name: str
    #: A currency or "%"; "" for plain numbers, and None if unknown.
    unit: str | None
    #: The value of a filled cell; NaN in a fit that neither fills cells nor saves the model.
    median: float
    offset: float
    scale: float

    def check_unit(self, unit: str | None) -> None:
        """An amount is unchanged without its currency symbol, but 5% may become 0.05."""
        units = {
            CURRENCY_ALIASES.get(symbol, symbol)
            for symbol in (self.unit, unit)
            if symbol is not None
        }
        if len(units) == 2 and ("%" in units or "" not in units):
            raise ValueError(
                f"column {self.name!r} is in {unit or 'plain numbers'}, but the model expects "
                f"{self.unit or 'plain numbers'}; convert the column, or fit a new model"
            )

    def to_dict(self) -> dict[str, Any]:
        return {
            "name": self.name,
            "unit": self.unit,
            "median": self.median,
            "offset": self.offset,
            "scale": self.scale,
        }


@dataclass(frozen=True)
class CategoricalColumn:
    """The feature of a row's category is `weight`, and the others are 0."""

    name: str
    categories: list[str]
    #: The category of a filled cell.
    mode: str
    weight: float

    def to_dict(self) -> dict[str, Any]:
        return {
            "name": self.name,
            "categories": self.categories,
            "mode": self.mode,
            "weight": self.weight,
        }


type Column = NumericColumn | CategoricalColumn


@dataclass(frozen=True)
class Model:
    columns: list[Column]
    #: Shape (clusters, features). Stored as fitted, so that a saved model reproduces the labels.
    centers: Array
    standardized: bool
    fill_missing: bool
    metric: str
    missing_markers: list[str]
    #: The estimator's `prices_` and `overrides_`.
    prices: Array | None = None
    overrides: dict[int, int] = field(default_factory=dict)

    @cached_property
    def feature_slices(self) -> list[slice]:
        """The features of each column."""
        bounds = accumulate(map(count_features, self.columns), initial=0)
        return [slice(start, stop) for start, stop in pairwise(bounds)]

    @property
    def schema(self) -> dict[str, bool]:
        """Maps the name of each column to whether it is numeric."""
        return {column.name: isinstance(column, NumericColumn) for column in self.columns}

    @property
    def has_column_names(self) -> bool:
        """False if all names are the placeholders of a table without a header."""
        return not all(re.fullmatch(r"column \d+", column.name) for column in self.columns)

    def to_json(self) -> str:
        content = {
            "format": FORMAT,
            "version": 1,
            "standardized": self.standardized,
            "fill_missing": self.fill_missing,
            "metric": self.metric,
            "columns": [column.to_dict() for column in self.columns],
            "centers": self.centers.tolist(),
        }
        # A release that reads only version 1 must reject a model that it would misapply.
        if self.missing_markers or CategoricalColumn in map(type, self.columns):
            content |= {"version": 2, "missing": self.missing_markers}
        if self.prices is not None:
            *prices, outlier_price = self.prices.tolist()
            content |= {"version": 3, "prices": prices}
            content |= {"outlier_price": outlier_price} if isfinite(outlier_price) else {}
            content["overrides"] = {f"{key:016x}": label for key, label in self.overrides.items()}
        return json.dumps(content, indent=1, ensure_ascii=False, allow_nan=False) + "\n"


def count_features(column: Column) -> int:
    return len(column.categories) if isinstance(column, CategoricalColumn) else 1


def load_model(path: Path) -> Model:
    if path.stat().st_size > MAX_MODEL_BYTES:
        raise ValueError(f"--model {path} exceeds the limit of {MAX_MODEL_BYTES:,} bytes")
    try:
        return _parse_model(json.loads(path.read_bytes()))
    except KeyError as error:
        cause = f"the key {error} is missing"
    except (ValueError, TypeError, OverflowError, RecursionError) as error:
        cause = str(error)
    raise ValueError(f"--model {path} is not a valid model: {cause}")


def _parse_model(content: Any) -> Model:
    if not isinstance(content, dict) or content.get("format") != FORMAT:
        raise ValueError("it was not written by --save-model")
    if content["version"] not in (1, 2, 3):
        raise ValueError(f"it has version {content['version']!r}, and this release reads 1 to 3")
    standardized, fill_missing = content["standardized"], content["fill_missing"]
    if not (isinstance(standardized, bool) and isinstance(fill_missing, bool)):
        raise ValueError(
            "standardized and fill_missing must be true or false, got "
            f"{standardized!r:.100} and {fill_missing!r:.100}"
        )
    columns = [_parse_column(entry, standardized) for entry in content["columns"]]
    _check_distinct_strings([column.name for column in columns], "column names")
    centers, feature_count = content["centers"], sum(map(count_features, columns))
    if not centers or not all(
        len(row) == feature_count and all(map(_is_finite_number, row)) for row in centers
    ):
        raise ValueError(f"centers must be rows of {feature_count} finite numbers")
    if (metric := content.get("metric", "euclidean")) not in ("euclidean", "cosine"):
        raise ValueError(f"metric must be 'euclidean' or 'cosine', got {metric!r}")
    centers = np.array(centers, np.float64)
    if metric == "cosine" and not np.allclose(np.linalg.norm(centers, axis=1), 1):
        raise ValueError("centers must have unit length with the cosine metric")
    if (markers := content.get("missing", [])) != []:
        _check_distinct_strings(markers, "missing")
    model = Model(columns, centers, standardized, fill_missing, metric, markers)
    if content["version"] < 3:
        return model
    prices = _parse_prices(content, len(centers))
    return replace(model, prices=prices, overrides=_parse_overrides(content, len(centers)))


def _parse_overrides(content: Any, cluster_count: int) -> dict[int, int]:
    overrides = dict(content["overrides"])
    for key, label in overrides.items():
        if not (re.fullmatch("[0-9a-f]{16}", key) and label in range(-1, cluster_count)):
            raise ValueError(f"overrides must map 16 hex digits to a label, got {key!r}: {label!r}")
    return {int(key, 16): label for key, label in overrides.items()}


def _parse_prices(content: Any, cluster_count: int) -> Array:
    if len(prices := content["prices"]) != cluster_count or not all(map(_is_finite_number, prices)):
        raise ValueError(f"prices must be {cluster_count} finite numbers, got {prices!r:.100}")
    if not _is_finite_number(outlier_price := content.get("outlier_price", 0)):
        raise ValueError(f"outlier_price must be a finite number, got {outlier_price!r}")
    return np.array([*prices, content.get("outlier_price", np.inf)], np.float64)


def _parse_column(entry: Any, standardized: bool) -> Column:
    name = entry["name"]

    def get_number(key: str, is_positive: bool = False) -> float:
        if not _is_finite_number(value := entry[key]) or (is_positive and value <= 0):
            expected = "positive" if is_positive else "finite"
            raise ValueError(f"column {name!r}: {key} must be a {expected} number, got {value!r}")
        return float(value)

    if "categories" in entry:
        _check_distinct_strings(entry["categories"], f"column {name!r}: categories")
        if entry["mode"] not in entry["categories"]:
            raise ValueError(f"column {name!r}: mode {entry['mode']!r} is not a category")
        weight = get_number("weight", is_positive=True)
        return CategoricalColumn(name, entry["categories"], entry["mode"], weight)
    offset, scale = get_number("offset"), get_number("scale", is_positive=True)
    if not standardized and (offset, scale) != (0, 1):
        raise ValueError(f"column {name!r}: scale must be 1 and offset 0 unless standardized")
    if not isinstance(unit := entry.get("unit"), str | None):
        raise ValueError(f"column {name!r}: unit must be a string or null, got {unit!r}")
    return NumericColumn(name, unit, get_number("median"), offset, scale)


def _is_finite_number(value: Any) -> bool:
    return type(value) in (int, float) and isfinite(value)


def _check_distinct_strings(values: Any, description: str) -> None:
    are_strings = isinstance(values, list) and {*map(type, values)} == {str}
    if not are_strings or len(set(values)) < len(values):
        raise ValueError(f"{description} must be distinct strings, got {values!r:.100}")
