"""Choose the reader by file extension, and read the typed columnar formats."""

from argparse import Namespace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from .delimited_text import read_delimited_text
from .number_parsing import Kind, ParsedCells, parse_columns
from .table import Table, TextFormat, check_size


def read_table(options: Namespace) -> Table:
    path, suffix = Path(options.file), Path(options.file).suffix.lower()
    if suffix in (".xls", ".xlsb", ".ods", ".numbers", ".zip", ".npz"):
        raise ValueError(f"{path}: {suffix} is unsupported; extract it, or save it as .xlsx or CSV")
    if options.file != "-":
        check_size(bytes=path.stat().st_size)
    if suffix in (".xlsx", ".xlsm"):
        from .xlsx import read_workbook

        return read_workbook(path, options)
    if options.sheet is not None:
        raise ValueError(f"--sheet requires an .xlsx workbook, got {path}")
    try:
        if suffix not in (".npy", ".parquet", ".pq") and not path.is_dir():
            return read_delimited_text(options)
        source = _read_npy(path) if suffix == ".npy" else _read_parquet(path)
        if not source.num_rows:
            raise ValueError(f"{path} has no rows")
        parsed = [_convert_column(column, options.missing) for column in source.columns]
    except pa.ArrowException as error:
        raise ValueError(f"cannot read {path}: {error}") from None
    text_format = TextFormat(encoding=options.encoding or "utf-8")
    cells = ParsedCells._make(map(np.vstack, zip(*parsed, strict=True)))
    return Table(source.column_names, source.columns, cells, text_format)


def _read_npy(path: Path) -> Any:
    array = np.lib.format.open_memmap(path, mode="r")
    if array.ndim not in (1, 2) or array.dtype.kind not in "fiub" or not array.size:
        raise ValueError(f"{path}: expected a numeric matrix, got {array.dtype} {array.shape}")
    check_size(cells=array.size, columns=array[0].size)
    # Arrow requires native byte order and at most 8 bytes. A boolean array is a 0/1 matrix.
    dtype = f"{array.dtype.kind.replace('b', 'u')}{min(array.itemsize, 8)}"
    columns = np.array(array.reshape(len(array), -1).T, dtype, order="C")
    return pa.table({f"column {number}": column for number, column in enumerate(columns, 1)})


def _read_parquet(path: Path) -> Any:
    from pyarrow.dataset import dataset

    source = dataset(path.resolve(), partitioning="hive")
    # A dataset otherwise takes the first file's schema, and drops the other files' extra columns.
    schemas = [fragment.physical_schema for fragment in source.get_fragments()]
    schema = pa.unify_schemas([source.schema, *schemas], promote_options="permissive")
    check_size(cells=source.count_rows() * len(schema), columns=len(schema))
    return dataset(path.resolve(), schema, partitioning="hive").to_table()


def _convert_column(column: Any, markers: list[str]) -> tuple[Any, Any, Any]:
    """Return the numbers, kinds and units of a typed column. Only strings are parsed."""
    dtype = column.type.value_type if pa.types.is_dictionary(column.type) else column.type
    if dtype in (pa.string(), pa.large_string(), pa.string_view()):
        return parse_columns([column.cast(pa.large_string())], markers)
    numbers, kinds = np.full(len(column), np.nan), np.where(column.is_null(), Kind.EMPTY, Kind.TEXT)
    if pa.types.is_integer(dtype) or pa.types.is_floating(dtype) or pa.types.is_decimal(dtype):
        numbers = np.asarray(column.cast(pa.float64(), safe=False))
        kinds[np.isfinite(numbers)], kinds[np.isnan(numbers)] = Kind.NUMBER, Kind.EMPTY
    return numbers, kinds.astype(np.int8), np.zeros(len(column), np.int8)
