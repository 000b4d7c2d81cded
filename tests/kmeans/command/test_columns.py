import pytest

X = [3, 5, 4, 21, 19, 20, 6, 22]
SHUFFLED = [5524, 2174, 4141, 6182, 5324, 7446, 965, 6177]
SMALL_INTEGERS = [0, 1, 1, 2, 0, 3, 1, 2]


def build_table(name, cells):
    return f"{name},x\n" + "".join(f"{cell},{x}\n" for cell, x in zip(cells, X, strict=True))


@pytest.mark.parametrize(
    ("name", "cells", "reason"),
    [
        ("CustomerID", SHUFFLED, "identifiers"),
        ("store_id", SMALL_INTEGERS, "identifiers"),
        ("Customer number", SMALL_INTEGERS, "identifiers"),
        ("Ticket No.", SHUFFLED, "identifiers"),
        ("n", range(101, 109), "consecutive integers"),
        ("Postal Code", SHUFFLED, "postal codes"),
        ("area", [f"{n:05}" for n in SHUFFLED], "codes, such as '05524'"),
        ("when", [20240100 + n for n in X], "dates, such as 20240103"),
        ("when", [f"2024-01-{n:02}" for n in X], "dates, such as '2024-01-03'"),
        ("order date", [45000 + n for n in X], "dates"),
        ("timestamp", [1.7e9 + n / 8 for n in X], "dates"),
        ("muni", [1100015 + 503_117 * n for n in range(8)], "identifiers of fixed width"),
        ("konto", [4_000_000_007 + 100_003 * n for n in SHUFFLED], "identifiers of fixed width"),
        ("contact", [f"+4420794{n:05}" for n in SHUFFLED], "codes, such as '+442079405524'"),
        ("cluster_2", SMALL_INTEGERS, "cluster labels"),
        ("note", "abcdefgh", "text, such as 'a'"),
        ("note", [""] * 8, "empty"),
    ],
)
def test_non_feature_column_is_skipped_with_reason(kmeans, name, cells, reason):
    run = kmeans(build_table(name, cells), "--json")
    assert (run.json["columns"], run.json["skipped_columns"]) == (["x"], [name])
    assert f"Columns skipped: {name} ({reason}" in run.err


@pytest.mark.parametrize(
    ("name", "cells"),
    [
        ("paid", SHUFFLED),
        ("number of rooms", SHUFFLED),
        ("egg number", SMALL_INTEGERS),
        ("sales to date", SHUFFLED),
        ("lines of code", SHUFFLED),
        ("NO", [n / 7 for n in X]),
        ("price", [120_000 + 15_500 * n for n in range(8)]),
        ("revenue", [1_000_000_000 + 250_000 * n for n in SHUFFLED]),
        ("year built", [1950 + n for n in X]),
        ("population", [19_000_000 + 997 * n for n in SHUFFLED]),
    ],
)
def test_measurement_resembling_identifier_is_used(kmeans, name, cells):
    assert kmeans(build_table(name, cells), "--json").json["columns"] == [name, "x"]


def test_column_selection_flags(kmeans):
    def get_columns(*flags):
        return kmeans(build_table("ID", SHUFFLED), "--json", *flags).json["columns"]

    assert get_columns("--columns", "X, id") == ["x", "ID"]
    assert get_columns("--columns", "1,2", "--exclude", "2") == ["ID"]
    weighted = kmeans("x,w\n0,1\n1,3\n9,1\n", "--json", "--weight", "w").json
    assert (weighted["centers"], weighted["columns"]) == ([[0.75], [9]], ["x"])


def test_only_column_is_used_even_if_consecutive(kmeans):
    assert kmeans("x\n" + "\n".join("12345678"), "--json").json["rows"] == 8


def test_shuffled_row_numbers_are_skipped(kmeans):
    content = "x,n\n" + "".join(f"{n % 4}.5,{7 * n % 30}\n" for n in range(30))
    assert kmeans(content, "--json").json["skipped_columns"] == ["n"]


def test_advice_matches_the_cause(kmeans):
    assert "consider --exclude if it is an identifier" in kmeans(build_table("u", SHUFFLED)).err
    assert (
        "consider --standardize" in kmeans(build_table("u", [1000 * n for n in SMALL_INTEGERS])).err
    )
    assert "dominates" not in kmeans(build_table("u", SHUFFLED), "--standardize").err
    error = kmeans("x,y\n1,\n,2\n3,\n,4\n", "--drop-incomplete").err
    assert "no row is complete" in error
    assert "--drop-incomplete" not in error


@pytest.mark.parametrize(
    "amounts",
    [
        ["CHF 5\u2019316.25", "CHF 12.75", "CHF 0.00"],
        ["5.316,25 kr.", "12,75 kr.", "0,00 kr."],
        ["kr. 5316.25", "kr. 12.75", "kr. 0"],
        [" $5,316.25 ", " $12.75 ", " $-   "],
        ["5.316,25 €", "12,75 €", " -   € "],
    ],
)
def test_spreadsheet_currency_formats(kmeans, amounts):
    run = kmeans("name;spent\n" + "".join(f"x;{amount}\n" for amount in amounts), "--json", k="3")
    assert run.json["centers"] == [[0], [12.75], [5316.25]]


def test_sweep_reports_best_score_at_end_of_range(kmeans):
    table = "a,b\n" + "".join(f"{n % 2 * 9}.{n},{n // 2 % 2 * 9}.{n * n}\n" for n in range(12))
    assert "end of the range" in kmeans(table, k="2..4").err
    assert "end of the range" not in kmeans(table, k="3..5").err
