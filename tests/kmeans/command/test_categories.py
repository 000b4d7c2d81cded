import json
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
from pyarrow import parquet

PLANS = "plan,age\nbasic,20\nbasic,22\n pro,24\npro,60\npro,62\nnone,64\n"
COLUMNS = ["--columns", "plan,age"]


def read_labels():
    return [int(line.split(",")[-1]) for line in Path("out.csv").read_text().splitlines()[1:]]


def test_categorical_center_is_the_mode(kmeans):
    run = kmeans(PLANS, *COLUMNS, "--json", "--centers", "centers.csv", "--plot", "plot.svg")
    assert sorted(run.json["centers"]) == [["basic", 22], ["pro", 62]]
    cluster = run.json["centers"].index(["basic", 22])
    assert run.json["categories"]["plan"][cluster] == {"basic": 2 / 3, "pro": 1 / 3}
    assert f"{cluster},3,basic,22.0" in Path("centers.csv").read_text()
    report = kmeans(PLANS, *COLUMNS).out
    assert "3  basic   22\n" in report
    assert "low age (-1.0), plan = basic (+0.7)\n" in report


def test_unnamed_categorical_column_is_skipped(kmeans):
    assert kmeans(PLANS, "--json").json["skipped_columns"] == ["plan"]


@pytest.mark.parametrize("flags", [[], ["--standardize"]])
def test_category_weight_is_the_numeric_deviation(kmeans, flags):
    result = kmeans(PLANS, *COLUMNS, "--json", *flags, k="1").json
    variance = 1 if flags else np.var([20, 22, 24, 60, 62, 64])
    gini_impurity = 1 - (2 / 6) ** 2 - (3 / 6) ** 2 - (1 / 6) ** 2
    assert result["inertia"] == pytest.approx(6 * variance * (1 + gini_impurity))


def test_mode_uses_row_weights(kmeans):
    run = kmeans("plan,w\na,1\na,1\nb,5\n", "--columns", "plan", "--weight", "w", "--json", k="1")
    assert run.json["centers"] == [["b"]]


@pytest.mark.parametrize("flags", [[], ["--standardize"], ["--metric", "cosine"]])
def test_saved_categories_reproduce_labels(kmeans, flags):
    kmeans(PLANS, *COLUMNS, *flags, "--save-model", "m.json", "-o", "out.csv", k="3")
    expected, model = read_labels(), json.loads(Path("m.json").read_text())
    assert (model["version"], model["columns"][0]["categories"]) == (2, ["basic", "none", "pro"])
    kmeans("age,PLAN\n64,none\n62,pro\n24,pro\n", "--model", "m.json", "-o", "out.csv")
    assert read_labels() == [expected[5], expected[4], expected[2]]


def test_unseen_category_is_labeled_and_reported(kmeans):
    centers = kmeans(PLANS, *COLUMNS, "--save-model", "m.json", "--json").json["centers"]
    run = kmeans(
        "plan,age\ngold,21\ngold,63\n7,61\n", "--model", "m.json", "--json", "-o", "out.csv"
    )
    assert [centers[label][1] for label in read_labels()] == [22, 62, 62]
    assert run.json["unseen_categories"] == {"plan": {"7": 1, "gold": 2}}
    assert "Column 'plan' has 3 row(s) of unseen categories" in run.err


def test_booleans_match_across_formats(kmeans):
    parquet.write_table(pa.table({"active": [True, False, True]}), "x.parquet")
    kmeans(None, "--columns", "active", "--save-model", "m.json", "-o", "out.csv", name="x.parquet")
    expected = read_labels()
    run = kmeans("active\nTRUE\nFalse\ntrue\n", "--model", "m.json", "--json", "-o", "out.csv")
    assert (read_labels(), run.json["unseen_categories"]) == (expected, {})
    assert expected[0] != expected[1]


def test_missing_category_is_an_error_or_filled_or_dropped(kmeans):
    content = PLANS + ",40\n?,41\n"
    assert "line 8, column 'plan': the cell is empty" in kmeans(content, *COLUMNS).err
    flags = [*COLUMNS, "--missing", "?", "--json"]
    assert kmeans(content, *flags, "--drop-incomplete").json["rows"] == 6
    result = kmeans(content, *flags, "--fill-missing", k="1").json
    assert (result["filled_cells"], result["categories"]["plan"][0]["pro"]) == (2, 5 / 8)


def test_case_variants_are_reported(kmeans):
    assert "differ only in letter case: Pro, pro" in kmeans(PLANS + "Pro,5\n", *COLUMNS).err


def test_category_limit(kmeans):
    content = "plan,age\n" + "".join(f"p{n // 2},1\n" for n in range(2002))
    assert "1,001 categories, over the limit of 1,000" in kmeans(content, *COLUMNS).err


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ({"categories": ["pro", "pro", "none"]}, "categories must be distinct"),
        ({"categories": ["pro"]}, "centers must be rows of 2"),
        ({"mode": "gold"}, "mode 'gold' is not a category"),
        ({"weight": 0}, "weight must be a positive number"),
    ],
)
def test_invalid_categorical_model_is_rejected(kmeans, entry, message):
    kmeans(PLANS, *COLUMNS, "--save-model", "m.json")
    model = json.loads(Path("m.json").read_text())
    model["columns"][0] |= entry
    Path("m.json").write_text(json.dumps(model))
    assert message in kmeans(PLANS, "--model", "m.json").err
