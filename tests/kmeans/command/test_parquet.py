import datetime
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
from openpyxl import load_workbook
from pyarrow import parquet


def test_parquet_columns_of_every_type(kmeans):
    dtypes = [pa.uint8(), pa.uint32(), pa.uint64(), pa.int16(), pa.float32(), pa.decimal128(22, 2)]
    columns = {str(dtype): pa.array([2, 2, 8]).cast(dtype) for dtype in dtypes}
    others = {"day": pa.array([1, 2, 3], pa.date32()), "list": [[1], [], None], "ok": [True] * 3}
    parquet.write_table(pa.table(columns | others), "x.parquet")
    run = kmeans(None, "--json", "-o", "out.csv", name="x.parquet", k="1")
    assert (run.json["centers"], run.json["skipped_columns"]) == ([[4] * 6], list(others))
    assert Path("out.csv").read_text().splitlines()[1] == "2,2,2,2,2,2.00,1970-01-02,[1],true,0"


def test_typed_numbers_are_not_parsed_as_text(kmeans):
    parquet.write_table(pa.table({"x": [1.125, 985], "y": ["1,5", "2,5"]}), "x.parquet")
    result = kmeans(None, "--json", "--decimal", ",", name="x.parquet", k="1").json
    assert result["centers"] == [[493.0625, 2]]


def test_parquet_output_keeps_every_type(kmeans):
    source = pa.table(
        {
            "x": pa.array([1.5, 2.5], pa.float32()),
            "plan": pa.array(["a", None]).dictionary_encode(),
            "at": pa.array([1, 2], pa.timestamp("ns", "UTC")),
            "point": [{"a": 1}, {"a": 2}],
        }
    )
    parquet.write_table(source, "x.parquet")
    assert kmeans(None, "-o", "out.parquet", name="x.parquet").code == 0
    assert parquet.read_table("out.parquet").drop_columns("cluster").equals(source)


@pytest.mark.parametrize("dtype", ["f4", "i2", "u8", ">f8"])
def test_npy_keeps_its_dtype(kmeans, dtype):
    np.save("x.npy", np.array([[1, 7], [9, 2]], dtype))
    kmeans(None, "-o", "out.parquet", name="x.npy")
    assert parquet.read_table("out.parquet")[0].to_numpy().dtype == dtype.lstrip(">")


@pytest.mark.parametrize(
    ("column", "expected"),
    [
        (pa.array([1, 2], pa.timestamp("ns")), "1970-01-01 00:00:00.000000001"),
        (pa.array([3_000_000, 0], pa.date32()), "10183-09-21"),
        (pa.array([2**31 - 1, 0], pa.date32()), "5881580-07-11"),
    ],
)
def test_dates_that_python_cannot_represent_are_written_as_text(kmeans, column, expected):
    parquet.write_table(pa.table({"at": column, "x": [1.5, 2.5]}), "x.parquet")
    kmeans(None, "-o", "out.csv", name="x.parquet")
    assert Path("out.csv").read_text().splitlines()[1] == f"{expected},1.5,0"
    kmeans(None, "-o", "out.xlsx", name="x.parquet")
    assert load_workbook("out.xlsx").active["A2"].value == expected


def test_workbook_output_keeps_parquet_types(kmeans):
    moment = datetime.datetime(2024, 1, 2, 3, 4, 5)
    columns = {"x": [1.125, 9], "ok": [True, None], "at": [moment] * 2, "id": [2**60 + 1, 5]}
    parquet.write_table(pa.table(columns | {"text": ["007", "=1"]}), "x.parquet")
    kmeans(None, "--columns", "x", "-o", "out.xlsx", name="x.parquet")
    assert list(load_workbook("out.xlsx").active.values)[1:] == [
        (1.125, True, moment, str(2**60 + 1), "007", 0),
        (9, None, moment, 5, "=1", 1),
    ]


def test_partitioned_directory_is_read_with_all_columns(kmeans):
    for region, columns in (("north", {"x": [1, 2]}), ("south", {"x": [9.5], "note": ["new"]})):
        Path(f"sales/region={region}").mkdir(parents=True)
        parquet.write_table(pa.table(columns), f"sales/region={region}/part.parquet")
    Path("sales/_SUCCESS").touch()
    result = kmeans(None, "--json", name="sales").json
    assert (result["centers"], result["skipped_columns"]) == ([[1.5], [9.5]], ["region", "note"])
    run = kmeans(None, "-o", "sales/region=north/part.parquet", name="sales")
    assert "is inside the input dataset" in run.err


def test_marker_matches_a_float32_column(kmeans):
    parquet.write_table(pa.table({"x": pa.array([1, 3, -999.9], pa.float32())}), "x.parquet")
    run = kmeans(None, "--missing=-999.9", "--drop-incomplete", "--json", name="x.parquet", k="1")
    assert run.json["centers"] == [[2]]
