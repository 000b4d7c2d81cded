import datetime
import re
from pathlib import Path
from zipfile import ZipFile

import pytest
from openpyxl import Workbook, load_workbook
from pyarrow import parquet


@pytest.fixture
def run_workbook(kmeans):
    workbook = Workbook()
    workbook.active.title = "Notes"
    workbook.active.append(["Made for the spring meeting"])
    sheet = workbook.create_sheet("Jan")
    sheet.append(["Shops"])
    sheet.append([])
    sheet.append(["shop", "area", "opened", "depth", "share"])
    for row, (depth, share) in enumerate([(1.125, 0.07), (1.375, 0.09), (9.125, 0.5)], 4):
        sheet.append([f"shop {row}", 700 + row, datetime.date(2024, 1, row), depth, share])
        sheet.cell(row, 2).number_format, sheet.cell(row, 5).number_format = "00000", "0%"
    sheet = workbook.create_sheet("Feb")
    for row in (["depth"], [4, None, "check this"], [6], ["#DIV/0!"]):
        sheet.append(row)
    workbook.save("shops.xlsx")
    return lambda *flags, **options: kmeans(None, *flags, name="shops.xlsx", **options)


def test_first_numeric_sheet_is_read_as_displayed(run_workbook):
    run = run_workbook("--json", "-o", "out.csv")
    assert run.json["centers"] == [[1.25, 8], [9.125, 50]]
    assert "Sheet 'Jan' of 'Notes', 'Jan', 'Feb'" in run.err
    assert Path("out.csv").read_text().splitlines()[1] == "shop 4,00704,2024-01-04,1.125,7%,0"


def test_sheet_is_selected_by_name_or_number(run_workbook):
    assert "line 4, column 'depth': '#DIV/0!'" in run_workbook("--sheet", "feb").err
    assert run_workbook("--sheet", "3", "--fill-missing", "--json", k="1").json["centers"] == [[5]]
    assert (
        "no sheet 'Mar'; --sheet takes 'Notes', 'Jan', 'Feb'" in run_workbook("--sheet", "Mar").err
    )


def rewrite_sheets(transform):
    with ZipFile("shops.xlsx") as archive:
        parts = {name: archive.read(name) for name in archive.namelist()}
    with ZipFile("shops.xlsx", "w") as archive:
        for name, content in parts.items():
            archive.writestr(name, transform(content) if "worksheets/" in name else content)


def test_wrong_stored_dimension_drops_no_cells(run_workbook):
    rewrite_sheets(lambda xml: re.sub(rb'dimension ref="[^"]*"', b'dimension ref="A1:D4"', xml))
    assert run_workbook("--json").json["centers"] == [[1.25, 8], [9.125, 50]]


def test_truncated_sheet_is_rejected(run_workbook):
    rewrite_sheets(lambda xml: xml.partition(b'<row r="6"')[0])
    run = run_workbook()
    assert run.code == 2
    assert "cannot read shops.xlsx" in run.err


def save_sheet(rows, number_format="General"):
    workbook = Workbook()
    for row in rows:
        workbook.active.append(row)
    for cell in workbook.active["A"][1:]:
        cell.number_format = number_format
    workbook.save("shops.xlsx")
    return workbook


@pytest.mark.parametrize("flags", [[], ["--decimal", ","]])
def test_numeric_cells_are_not_parsed_as_text(kmeans, flags):
    save_sheet([["x", "y"], [1.125, "1,5"], [80, "2,5"]])
    result = kmeans(None, "--json", *flags, name="shops.xlsx", k="1").json
    assert result["centers"] == [[40.5625, 2]]


@pytest.mark.parametrize(
    ("number_format", "expected"),
    [("0.0%", 300), ('0"%"', 3), ('0" %"', 3), (r"0\%", 3), ("0_%", 3), ('"up "0%', 300)],
)
def test_only_an_unquoted_percent_sign_scales(kmeans, number_format, expected):
    save_sheet([["x"], [2], [4]], number_format)
    assert kmeans(None, "--json", name="shops.xlsx", k="1").json["centers"] == [[expected]]


def test_formula_without_cached_value_is_reported(kmeans):
    save_sheet([["x", "y"], [1, "=A2*2"], [5, "=A3*2"]])
    run = kmeans(None, name="shops.xlsx")
    assert "line 2, column 'y': the formula '=A2*2' has no cached value" in run.err
    assert kmeans(None, "--exclude", "y", name="shops.xlsx").code == 0
    rewrite_sheets(lambda xml: re.sub(rb"<v ?/>|<v></v>", b"<v>7</v>", xml))
    assert kmeans(None, "--json", name="shops.xlsx").json["centers"] == [[1, 7], [5, 7]]


def test_hidden_rows_and_columns_are_reported(kmeans):
    workbook = save_sheet([["x", "y"], [1, 2], [5, 3], [6, 9]])
    workbook.active.row_dimensions[3].hidden = workbook.active.column_dimensions["B"].hidden = True
    workbook.save("shops.xlsx")
    run = kmeans(None, "--json", name="shops.xlsx")
    assert run.json["rows"] == 3
    assert "Included 1 hidden row(s): line 3\nIncluded 1 hidden column(s): y" in run.err


def test_cell_types_and_formats_survive_output(run_workbook):
    run_workbook("-o", "out.xlsx")
    row, opened = load_workbook("out.xlsx").active[2], datetime.datetime(2024, 1, 4)
    assert [cell.value for cell in row] == ["shop 4", 704, opened, 1.125, 0.07, 0]
    assert [cell.number_format for cell in row[1:5]] == ["00000", "yyyy-mm-dd", "General", "0%"]
    run_workbook("-o", "out.parquet")
    values = [*parquet.read_table("out.parquet").to_pylist()[0].values()]
    assert values == ["shop 4", "00704", opened, 1.125, 0.07, 0]
