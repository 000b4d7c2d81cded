import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

MODEL_PATH = Path(__file__).parents[2] / "data" / "model1.json"
INCOMPLETE = "age,income\n20,1000\n22,\n24,3000\nn/a,9000\n60,8000\n"


def read_labels(name):
    return pd.read_csv(name)["cluster"].tolist()


@pytest.mark.parametrize("flags", [[], ["--standardize"], ["--standardize", "--weight", "w"]])
@pytest.mark.parametrize("k", ["7", "2..5"])
def test_saved_model_reproduces_fit_labels(kmeans, flags, k):
    rng = np.random.default_rng(0)
    # A coarse grid has many ties, where any rounding of the model would show.
    X = rng.integers(6, size=(400, 4)) * [0.1, 1e3, 1 / 3, 1] + [0, 0, 1e6, 1]
    frame = pd.DataFrame(X, columns=["a", "b, c", "5", "w"])
    frame.loc[::9, "a"] = np.nan
    fit_flags = ["--fill-missing", "--save-model", "m.json", "-o", "fit.csv", "--header", *flags]
    assert kmeans(frame.to_csv(index=False), *fit_flags, k=k).code == 0

    other = frame.iloc[::-2, ::-1].rename(columns=str.upper).assign(extra=1.5)
    run = kmeans(other.to_csv(index=False, sep=";"), "--model", "m.json", "-o", "new.csv")
    assert pd.read_csv("new.csv", sep=";")["cluster"].tolist() == read_labels("fit.csv")[::-2]
    assert "extra (not in the model)" in run.err


def test_missing_cells_get_fit_median(kmeans):
    run = kmeans(
        INCOMPLETE, "--fill-missing", "--json", "--save-model", "m.json", "-o", "o.csv", k="1"
    )
    assert (run.json["centers"], run.json["filled_cells"]) == ([[29.8, 5300]], 2)
    assert Path("o.csv").read_text().splitlines()[2] == "22,,0"
    applied = kmeans("age,income\n29.8,\n", "--model", "m.json", "--json").json
    assert applied["inertia"] == pytest.approx((5500 - 5300) ** 2)
    assert kmeans(INCOMPLETE, "--model", "m.json", "--drop-incomplete", "--json").json["rows"] == 3


def test_model_fills_only_if_fitted_or_requested(kmeans):
    kmeans(INCOMPLETE, "--drop-incomplete", "--save-model", "m.json")
    assert "--fill-missing" in kmeans(INCOMPLETE, "--model", "m.json").err
    assert kmeans(INCOMPLETE, "--model", "m.json", "--fill-missing", "--json").json["rows"] == 5


def test_version_1_model_without_optional_keys(kmeans):
    run = kmeans(INCOMPLETE, "--model", str(MODEL_PATH), "--json", "-o", "o.csv", "--plot", "p.png")
    assert read_labels("o.csv") == [0, 0, 0, 0, 1]
    np.testing.assert_allclose(run.json["centers"], [[22.25, 4625], [60, 8000]])


@pytest.mark.parametrize(
    ("mutate", "message"),
    [
        (lambda m: m.update(version=4), "version 4"),
        (lambda m: m.pop("format"), "not written by --save-model"),
        (lambda m: m.pop("centers"), "key 'centers' is missing"),
        (lambda m: m.update(centers=[]), "centers must be"),
        (lambda m: m["centers"][0].pop(), "centers must be"),
        (lambda m: m["centers"].append([1, "2"]), "centers must be"),
        (lambda m: m["centers"].append([1, np.nan]), "centers must be"),
        (lambda m: m["columns"][0].update(scale=0), "scale must be"),
        (lambda m: m["columns"][0].update(median=None), "median must be"),
        (lambda m: m["columns"][0].update(name="income"), "names must be distinct"),
        (lambda m: m.update(columns=7), "not a valid model"),
        (lambda m: m.update(standardized=False), "scale must be"),
        (lambda m: m["columns"][0].update(name="1"), "no column '1'"),
    ],
)
def test_invalid_model_or_missing_column_is_rejected(kmeans, mutate, message):
    mutate(model := json.loads(MODEL_PATH.read_text()))
    Path("m.json").write_text(json.dumps(model))
    run = kmeans(INCOMPLETE, "--model", "m.json")
    assert (run.code, run.err.count("\n")) == (2, 1)
    assert message in run.err


@pytest.mark.parametrize(
    ("content", "flags", "message"),
    [
        (INCOMPLETE, ["--model", "table.csv"], "not a valid model"),
        (INCOMPLETE, ["--model", "m.json", "-k", "2"], "not allowed with"),
        (INCOMPLETE, ["--model", "m.json", "--standardize"], "--standardize applies to fitting"),
        (INCOMPLETE, ["--model", "m.txt", "-o", "m.txt"], "name the same file"),
        (INCOMPLETE, ["--save-model", "table.csv"], "is the input file"),
        ("x,x\n1,2\n3,5\n", ["--save-model", "m.json"], "'x' is repeated"),
        ("x,y\n1,\n3,\n", ["--fill-missing", "--columns", "x,y"], "'y' has no number"),
    ],
)
def test_conflicting_flags_are_rejected(kmeans, content, flags, message):
    run = kmeans(content, *flags)
    assert run.code == 2
    assert message in run.err


def test_report_lists_distinguishing_columns(kmeans):
    content = "flat,big,small\n" + "7,1000,0.2\n7,3000,0.2\n" * 3 + "7,2000,0.9\n7,2000,0.9\n"
    run = kmeans(content, "--standardize", k="3")
    assert "0  low big (-1.2), low small (-0.6)\n" in run.out
    assert "1  high small (+1.7)\n" in run.out


def test_cosine_model_labels_by_direction(kmeans):
    table = "a,b\n3,4\n300,400\n0,0\n0,2\n0,500\n"
    run = kmeans(
        table, "--metric", "Cosine", "--effort", "draft", "--json", "--save-model", "m.json"
    )
    np.testing.assert_allclose(run.json["centers"], [[0, 1], [0.6, 0.8]])
    assert "all zeros: 1" in run.err
    applied = kmeans("a,b\n40,30\n-1,0\n", "--model", "m.json", "--json", "-o", "o.csv").json
    assert (applied["metric"], read_labels("o.csv")) == ("cosine", [1, 0])
    assert applied["inertia"] == pytest.approx(0.04 + 1)
    assert (
        "--metric applies to fitting" in kmeans(None, "--model", "m.json", "--metric", "cosine").err
    )


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("{}%", "0.{}", "in plain numbers, but the model expects %"),
        ("{}", "{}%", "in %, but the model expects plain numbers"),
        ("${}", "¥{}", "in ¥, but the model expects $"),
        ("${}", "{} USD", None),
        ("${}", "{}", None),
    ],
)
def test_model_rejects_different_unit(kmeans, old, new, message):
    def build_table(template):
        return "share,size\n" + "".join(f"{template.format(n)},1\n" for n in (15, 16, 40, 45))

    kmeans(build_table(old), "--save-model", "m.json")
    run = kmeans(build_table(new), "--model", "m.json", "--json")
    assert message in run.err if message else run.json["sizes"] == [2, 2]
