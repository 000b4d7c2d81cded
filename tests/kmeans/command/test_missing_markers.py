import json
from pathlib import Path

import pytest

SENSOR = "level,hour\n2.5,1\n-200,2\n3.5,3\n-200.0,5\n1.5,8\n4.5,3\n-200,4\n"


def test_marker_is_a_missing_value(kmeans):
    run = kmeans(SENSOR, "--missing", "-200")
    assert "line 3, column 'level': '-200' is a missing value" in run.err
    run = kmeans(SENSOR, "--missing=-200", "--fill-missing", "--json", "-o", "out.csv", k="1")
    assert (run.json["centers"][0][0], run.json["filled_cells"]) == (3, 3)
    assert "3 cell(s) match --missing -200" in run.err
    assert Path("out.csv").read_text().splitlines()[2] == "-200,2,0"


@pytest.mark.parametrize(
    ("cells", "markers", "expected"),
    [
        (["1,5", "-200,0", "2,5"], ["-200"], 2),
        (["1,5", "-9,9", "2,5"], ["-9.9"], 2),
        (["1,125", "-200", "2,875"], ["-200"], 2),
        (["1.000.000", "9.999", "3.000.000", "2,0", "500"], ["9999", "2", "500"], 2e6),
        (["1", "refused", "3", "-99"], ["refused", "-99"], 2),
        (["1%", "-1", "3%"], ["-1"], 2),
    ],
)
def test_marker_matches_by_value_or_text(kmeans, cells, markers, expected):
    content = "name;x\n" + "".join(f"a;{cell}\n" for cell in cells)
    flags = [f"--missing={marker}" for marker in markers]
    run = kmeans(content, *flags, "--drop-incomplete", "--json", k="1")
    assert run.json["centers"] == [[expected]]


def test_model_stores_its_markers(kmeans):
    kmeans(SENSOR, "--missing=-200", "--fill-missing", "--save-model", "m.json")
    model = json.loads(Path("m.json").read_text())
    assert (model["version"], model["missing"]) == (2, ["-200"])
    run = kmeans("level,hour\n-200,-1\n", "--model", "m.json", "--missing=-1", "--json")
    assert run.json["filled_cells"] == 2


@pytest.mark.parametrize("flags", [[], ["--standardize"], ["--metric", "cosine"]])
def test_cluster_of_one_repeated_value_is_reported(kmeans, flags):
    run = kmeans(SENSOR, *flags)
    assert "'level' is -200 in 3 of its 3 rows" in run.err
    assert "pass --missing=-200." in run.err


@pytest.mark.parametrize(
    "values",
    [
        [0] * 5 + [1] * 5,
        [1] * 20 + [2, 3, 4, 4, 5, 5, 5, 5],
        [0] * 200 + [1, 2, 30, 55, 70, 81, 90, 95],
        [-200, 1.5, 2.5, 3.5, 4.5],
    ],
    ids=["flag", "rating", "end of range", "single outlier"],
)
def test_ordinary_repeated_value_is_not_reported(kmeans, values):
    run = kmeans("x\n" + "\n".join(map(str, values)))
    assert run.code == 0
    assert "repeated value" not in run.err
