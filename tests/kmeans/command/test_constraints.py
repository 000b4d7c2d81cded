import json
from pathlib import Path

import pytest

STOPS = "x,y,load\n0,0,1\n1,0,1\n2,0,1\n3,0,3\n10,0,1\n11,0,1\n"


def read_labels(path):
    return [int(line.rsplit(",", 1)[1]) for line in Path(path).read_text().splitlines()[1:]]


@pytest.mark.parametrize("flag", ["--size-max", "--size-min"])
def test_size_bound_holds(kmeans, flag):
    assert kmeans(STOPS, "--exclude", "load", flag, "3", "--json").json["sizes"] == [3, 3]


def test_size_max_bounds_the_weight_column(kmeans):
    result = kmeans(STOPS, "--weight", "load", "--size-max", "5", "--json").json
    assert (result["sizes"], result["weights"]) == ([3, 3], [5, 3])


def test_saved_prices_reproduce_labels_and_outliers(kmeans):
    flags = "--exclude", "load", "--size-max", "3", "--outlier-fraction", "0.15"
    fitted = kmeans(STOPS + "900,0,1\n", *flags, "--save-model", "model.json", "-o", "fit.csv")
    assert "7 rows in 2 clusters and 1 outlier(s)" in fitted.out
    result = kmeans(None, "--model", "model.json", "-o", "new.csv", "--json").json
    assert read_labels("fit.csv") == read_labels("new.csv") == [0, 0, 0, 1, 1, 1, -1]
    assert (result["sizes"], result["outliers"], result["inertia"]) == ([3, 3], 1, 40)
    model = json.loads(Path("model.json").read_text())
    assert model["version"] == 3
    Path("model.json").write_text(json.dumps(model | {"prices": [0]}))
    assert "prices must be 2 finite numbers" in kmeans(None, "--model", "model.json").err


def test_saved_overrides_reproduce_labels_that_no_prices_can(kmeans):
    # The only split into weights of 6 and 6 alternates along the line.
    flags = "--weight", "load", "--size-max", "6", "--save-model", "model.json", "-o", "fit.csv"
    kmeans("x,load\n0,5\n1,4\n5,1\n9,2\n", *flags)
    kmeans(None, "--model", "model.json", "-o", "new.csv")
    assert read_labels("fit.csv") == read_labels("new.csv") == [0, 1, 0, 1]
    model = json.loads(Path("model.json").read_text())
    assert model["overrides"] == {"500779dbda97889c": 0}  # The hash is part of the format.
    Path("model.json").write_text(json.dumps(model | {"overrides": {"0" * 16: 2}}))
    assert "overrides must map" in kmeans(None, "--model", "model.json").err


def test_fixed_centers_are_matched_by_name_and_standardized(kmeans):
    Path("depots.csv").write_text("depot;y;x\nEast;0;12,5\n")
    flags = "--exclude", "load", "--standardize", "--fixed-centers", "depots.csv", "--json"
    first, second = kmeans(STOPS, *flags).json["centers"]
    assert first + second == pytest.approx([12.5, 0, 1.5, 0])


@pytest.mark.parametrize(
    ("flags", "k", "message"),
    [
        (["--size-max", "2"], "2", "-k 2 with --size-max 2 holds at most 4 rows"),
        (["--size-min", "-1"], "2", "expected a nonnegative number"),
        (["--outlier-fraction", "1"], "2", "--outlier-fraction must be at least 0 and below 1"),
        (["--size-max", "5"], "2..3", "--size-max cannot be combined with a range"),
        (["--size-max", "5", "--model", "model.json"], "2", "--size-max applies to fitting"),
        (["--fixed-centers", "depots.csv"], "2", "--fixed-centers depots.csv: "),
        (["--fixed-centers", "table.csv"], "2", "its 6 rows exceed -k 2"),
        (["--fixed-centers", "depots.csv", "-o", "depots.csv"], "2", "name the same file"),
    ],
)
def test_invalid_constraints_are_rejected(kmeans, flags, k, message):
    Path("depots.csv").write_text("x,z\n1,2\n")
    run = kmeans(STOPS, *flags, k=k)
    assert run.code != 0
    assert message in run.err
