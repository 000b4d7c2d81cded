import csv
from pathlib import Path

import numpy as np
import pytest
from openpyxl import load_workbook
from pyarrow import parquet

TABLE = 'id,=note,x,cluster\n007,=1+1,-1.50,a\n008,"a,""b""\nc",,b\n\n009,@cmd,-2.5,c\n010,-x,9,d\n'


def read_rows(name, **options):
    with Path(name).open(newline="", encoding="utf-8") as file:
        return list(csv.reader(file, **options))


def test_rows_keep_order_and_content(kmeans):
    assert kmeans(TABLE, "--drop-incomplete", "-o", "out.csv").code == 0
    assert read_rows("out.csv") == [
        ["id", "'=note", "x", "cluster", "cluster_2"],
        ["007", "'=1+1", "-1.50", "a", "0"],
        ["008", 'a,"b"\nc', "", "b", ""],
        ["009", "'@cmd", "-2.5", "c", "0"],
        ["010", "'-x", "9", "d", "1"],
    ]
    kmeans(TABLE, "--drop-incomplete", "-o", "out.parquet")
    written = parquet.read_table("out.parquet").to_pydict()
    assert written["id"] == ["007", "008", "009", "010"]
    assert (written["x"], written["cluster_2"]) == ([-1.5, None, -2.5, 9], [0, None, 0, 1])


def test_parquet_output_keeps_numbers_as_numbers(kmeans):
    first = kmeans("x\n1.5\n2\n9\n", "--json", "-o", "out.parquet").json
    assert (
        kmeans(None, "--json", "--exclude", "cluster", name="out.parquet").json["centers"]
        == first["centers"]
    )


def test_labels_stay_aligned_across_blocks(kmeans):
    values = np.random.default_rng(0).integers(2, size=140_000)
    kmeans("x\n" + "\n".join(map(str, values)), "-o", "out.csv")
    np.testing.assert_array_equal(np.loadtxt("out.csv", delimiter=",", skiprows=1).T, [values] * 2)


def test_centers_use_input_units_and_format(kmeans):
    content = "\ufeffx;y;z\n0,5;100;7\n0,5;300;7\n1,5;100;7\n1,5;300;7\n1,5;200;7\n0,5;200;7\n"
    run = kmeans(content, "--standardise", "--json", "--centers", "c.csv")
    np.testing.assert_allclose(run.json["centers"], [[0.5, 200, 7], [1.5, 200, 7]])
    assert read_rows("c.csv", delimiter=";")[:2] == [
        ["\ufeffcluster", "size", "x", "y", "z"],
        ["0", "3", "0,5", "200,0", "7,0"],
    ]


@pytest.mark.parametrize("target", ["table.csv", "./link.csv", "nowhere/out.csv", ".", "out.xls"])
def test_invalid_output_path_leaves_input_intact(kmeans, target):
    Path("link.csv").symlink_to("table.csv")
    run = kmeans(TABLE, "--drop-incomplete", "-o", target)
    assert (run.code, Path("table.csv").read_text()) == (2, TABLE)


def test_failed_write_keeps_previous_file(kmeans, monkeypatch, tmp_path):
    def raise_disk_full(*_):
        raise OSError("No space left on device")

    Path("out.csv").write_text("old")
    monkeypatch.setattr("pyarrow.compute.binary_join_element_wise", raise_disk_full)
    assert kmeans(TABLE, "--drop-incomplete", "-o", "out.csv").code == 2
    assert Path("out.csv").read_text() == "old"
    assert {path.name for path in tmp_path.iterdir()} == {"out.csv", "table.csv"}


def test_sweep_with_plot_is_deterministic(kmeans):
    rng = np.random.default_rng(0)
    np.save("x.npy", rng.normal(size=(300, 3)) + 20 * np.eye(3).repeat(100, axis=0))
    first, second = (kmeans(None, "--plot", "p.png", name="x.npy", k="1..6") for _ in range(2))
    assert first.out == second.out
    assert "Suggested: k = 3" in first.out
    assert Path("p.png").read_bytes().startswith(b"\x89PNG")
    result = kmeans(None, "--json", name="x.npy", k="1..6").json
    assert (result["sizes"], [step["k"] for step in result["sweep"]]) == (
        [100] * 3,
        [1, 2, 3, 4, 5, 6],
    )


def test_formula_guard_is_counted(kmeans):
    assert (
        "Prefixed 4 cell(s) of out.csv" in kmeans(TABLE, "--drop-incomplete", "-o", "out.csv").err
    )
    assert "Prefixed" not in kmeans("x\n-1\n+2\n-$3\n", "-o", "out.csv").err


@pytest.mark.parametrize("newline", ["\r\n", "\r", "\n"])
@pytest.mark.parametrize("delimiter", [",", "  "])
def test_quoted_whitespace_is_preserved(kmeans, newline, delimiter):
    content = f'n,x\r\n"a{newline}b  c",1\r\nc,2\r\n'.replace(",", delimiter)
    kmeans(content, "-o", "out.csv")
    assert read_rows("out.csv")[1][0] == f"a{newline}b  c"


def test_workbook_output_keeps_text_as_text(kmeans):
    content = TABLE.replace("-x", "#N/A")
    run = kmeans(content, "--drop-incomplete", "-o", "out.xlsx", "--centers", "centers.xlsx")
    sheet = load_workbook("out.xlsx").active
    assert list(sheet.values) == [
        ("id", "=note", "x", "cluster", "cluster_2"),
        ("007", "=1+1", -1.5, "a", 0),
        ("008", 'a,"b"\nc', None, "b", None),
        ("009", "@cmd", -2.5, "c", 0),
        ("010", "#N/A", 9, "d", 1),
    ]
    assert {cell.data_type for cell in sheet["B"]} == {"s"}
    centers = list(load_workbook("centers.xlsx").active.values)
    assert centers == [("cluster", "size", "x"), (0, 2, -2), (1, 1, 9)]
    assert "Prefixed" not in run.err


def test_workbook_output_converts_written_numbers(kmeans):
    content = "id;price;share;other\n12345678901234567;1.234,50 €;12%;2,5\n7;5,00 €;7,5%;n/a\n"
    kmeans(content, "--columns", "price,share", "-o", "out.xlsx")
    sheet = load_workbook("out.xlsx").active
    assert list(sheet.values)[1:] == [
        ("12345678901234567", 1234.5, 0.12, 2.5, 1),
        (7, 5, 0.075, "n/a", 0),
    ]
    assert [cell.number_format for cell in sheet[2][1:3]] == ['#,##0.00 "€"', "0%"]


def test_control_characters_survive_a_workbook(kmeans):
    kmeans('name,x\n"bell\x07 and\r\nmore",1\n_x0041_,2\n', "--encoding", "utf-8", "-o", "out.xlsx")
    kmeans(None, "-o", "out.csv", name="out.xlsx")
    assert [row[0] for row in read_rows("out.csv")] == ["name", "bell\x07 and\r\nmore", "_x0041_"]


def test_worksheet_limits_are_enforced(kmeans, monkeypatch):
    run = kmeans(f"n,x\n{'a' * 40_000},1\nb,2\n", "-o", "out.xlsx", "--save-model", "m.json")
    assert "row 2 has a cell of 40,000 characters" in run.err
    monkeypatch.setattr("dyntunnel_kmeans.command.output.files.MAX_SHEET_ROWS", 3)
    assert "4 rows by 2 columns exceed" in kmeans("x\n1\n2\n9\n", "-o", "out.xlsx").err
    assert [path.name for path in Path().iterdir()] == ["table.csv"]
