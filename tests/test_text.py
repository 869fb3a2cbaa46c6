"""Text means the same in a frame of any library, in a CSV file and in a Parquet file, in training and afterwards."""

import datetime as dt
import json
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal

import gpuforest
from gpuforest.files import prediction_data, training_data
from gpuforest.files.cells import read_quickly
from gpuforest.tables import prediction_table, training_table
from gpuforest.tables.spelling import Spelling
from gpuforest.tables.values import seconds

NAN, DAY = np.nan, 86400
FIXTURES = Path(__file__).parent / "fixtures"
FRAMES = {
    "pandas": pd.DataFrame,
    "objects": lambda c: pd.DataFrame(c, dtype=object),
    "polars": pl.DataFrame,
    "dict": dict,
}


@pytest.fixture(params=[*FRAMES, "csv", "parquet"])
def read(request, tmp_path):
    """Reads the cells of a column `a` from one kind of source: in training, or under a schema."""

    def table(cells, schema=None, listed="from_dtype"):
        if request.param in FRAMES:
            X = FRAMES[request.param]({"a": cells})
            return prediction_table(X, schema, "") if schema else training_table(X, listed)
        path = tmp_path / f"a.{request.param}"
        getattr(pd.DataFrame({"a": cells, "y": 1}), f"to_{request.param}")(path, index=False)
        return prediction_data(path, schema) if schema else training_data(path, "y", categorical_features=listed).table

    return table


def numbers(table):
    return np.vstack(list(table.chunks(2))).ravel()


def schema_of(cells, listed="from_dtype"):
    return training_table(pd.DataFrame({"a": cells}), listed).schema


@pytest.mark.parametrize(
    ("cells", "kind", "expected"),
    [
        (["1.5", " ", "-2e1", "", " 007 ", "?", "n/a", "inf"], "number", [1.5, NAN, -20, NAN, 7, NAN, NAN, np.inf]),
        (["TRUE", "false", None], "boolean", [1, 0, NAN]),
        (["1970-01-02", "1970-01-01T01:00:00.25-01:30", "NaT"], "datetime", [DAY, 9000.25, NAN]),
        (["01/02/1970", "02/01/1970", "01/13/1970 1:00 AM"], "datetime", [DAY, 31 * DAY, 12 * DAY + 3600]),
        (["01/02/1970", "02/01/1970", "13/01/1970"], "datetime", [31 * DAY, DAY, 12 * DAY]),
        (["2 Jan 1970", "February 1, 1970", "1970-03"], "datetime", [DAY, 31 * DAY, 59 * DAY]),
        (["0:01", "1 days 00:00:01.5", "-1 days +23:00:00"], "duration", [60, DAY + 1.5, -3600]),
        (["oak", " oak", "ash ", "", "None"], "category", [2, 2, 1, NAN, 0]),
        (["0", "1", "3+"], "category", [0, 1, 2]),
        (["2", "4", "more"] * 2, "category", [0, 1, 2] * 2),
        (["10.0.0.1", "10.0.0.2"], "category", [0, 1]),
        ([*map(str, range(100, 140)), *(f"PC {n}" for n in range(5))], "category", range(45)),
    ],
)
def test_what_text_is(read, cells, kind, expected):
    table = read(cells)
    assert table.schema.columns[0].kind == kind
    assert_array_equal(numbers(table), expected)
    assert_array_equal(numbers(read(cells, schema_of(cells))), expected)


@pytest.mark.parametrize(
    "cells",
    [
        [*map(str, range(30)), "unknown", "refused", "not asked", "tbd", "other"],
        [*map(str, range(30)), *(f"<{n}" for n in range(9))],
        ["1", "2"] * 200 + ["oops"],
        [*map(str, range(20))] * 9 + ["1O"],
        [*map(str, range(20)), "no answer"] * 9,
        [*map(str, range(100, 200)), "5k", "7K", "2M", "1B"],
        ["12.5%", "13%"],
        ["$1,200", "$30"],
        ["1,5", "2", "2,5"] * 9,
        [f"{n} kg" for n in range(20)],
        ["31/01/24", "29/02/24"] * 9,
        ["2024-01-01", "2024-01-02", "never"] * 9,
        ["01/02/2024", "03/04/2024"],
        ["13/01/2024", "01/13/2024"],
    ],
    ids=lambda cells: cells[-1],
)
def test_what_is_nearly_numbers_or_dates_is_a_category_only_if_listed(read, cells):
    with pytest.raises(ValueError, match="Column 'a'"):
        read(cells)
    if "/2024" not in cells[0]:
        assert len(read(cells, listed=["a"]).schema.columns[0].levels) == len(set(cells))


@pytest.mark.parametrize(
    "levels",
    [
        ["PK", "K", *map(str, range(1, 13))],
        [*map(str, range(1, 13)), "13+"],
        [*map(str, range(1, 23)), "X", "Y", "MT"],
        [*map(str, range(85100, 85200)), *(f"85123{letter}" for letter in "ABCDE")],
    ],
    ids=["school years", "rooms", "chromosomes", "stock codes"],
)
def test_scales_and_codes_that_are_mostly_digits_are_categories(read, levels):
    assert set(read(levels * 9).schema.columns[0].levels) == set(levels)


def test_listed_digits_are_in_the_order_of_numbers(read):
    assert_array_equal(numbers(read(["10", "9", "100"], listed=["a"])), [1, 0, 2])


@pytest.mark.parametrize(
    ("levels", "cells", "expected"),
    [
        (["0", "1", "3+"], [1, 2], [1, 3]),
        (["0", "1", "3+"], [0.0, None], [0, NAN]),
        (["0", "1", "3+"], ["1.0", " 3+", "NA"], [1, 2, NAN]),
        (["false", "maybe", "true"], [True, False], [2, 0]),
        (["false", "maybe", "true"], ["TRUE", "Maybe"], [2, 3]),
        ([1, 5], ["05", "1.0", "2", "-"], [1, 0, 2, NAN]),
        ([False, True], ["true", "FALSE"], [1, 0]),
        ([dt.date(2024, 1, 1), dt.date(2024, 2, 1)], ["2024-02-01"], [1]),
        (["2024-01-01", "2024-02-01"], [dt.date(2024, 2, 1)], [1]),
        ([2**60, 2**60 + 1], [str(2**60 + 1)], [1]),
    ],
)
def test_a_level_is_found_however_it_arrives(read, levels, cells, expected):
    assert_array_equal(numbers(read(cells, schema_of(levels, ["a"]))), expected)


@pytest.mark.parametrize("listed", ["from_dtype", ["a"]])
def test_words_for_a_gap_mean_at_prediction_what_they_did_in_training(read, tmp_path, listed):
    cells = ["oak", "?", "NA", None, " ?", "null", "ash"]
    pd.DataFrame({"a": cells, "y": 1}).to_csv(tmp_path / "train.csv", index=False)
    from_file = training_data(tmp_path / "train.csv", "y", categorical_features=listed).table
    for trained in (from_file, training_table(pd.DataFrame({"a": cells[:4] + cells[5:]}), listed)):
        levels = trained.schema.columns[0].levels
        expected = [levels.index(cell.strip()) if cell and cell.strip() in levels else NAN for cell in cells]
        assert_array_equal(numbers(read(cells, trained.schema)), expected)


def test_a_number_is_the_one_level_that_spells_it():
    X = pd.DataFrame({"a": [7]})
    assert numbers(prediction_table(X, schema_of(["007", "A1"]), "")) == 0
    with pytest.raises(ValueError, match="'007'"):
        numbers(prediction_table(X, schema_of(["007", "07"], ["a"]), ""))
    for listed in ("from_dtype", ["a"]):
        assert schema_of([0, "0", "3+", "3+"], listed).columns[0].levels == ("0", "3+")


@pytest.mark.parametrize(("shown", "expected"), [("13/01/1970", 31 * DAY), ("01/13/1970", DAY)])
def test_the_order_of_day_and_month_is_remembered(read, shown, expected):
    schema = pickle.loads(pickle.dumps(read([shown]).schema))
    assert numbers(read(["01/02/1970"], schema)) == expected
    assert_array_equal(numbers(read(["01/02/1970", "01/14/1970"], schema)), [DAY, 13 * DAY])
    with pytest.raises(ValueError, match="01/02/1970"):
        read(["01/02/1970"], schema_of([dt.date.min]))


def test_iso_dates_are_read_as_numpy_reads_them(rng):
    moments = rng.integers(-6 * 10**10, 2 * 10**11, 200).astype("M8[s]")
    for dates in (moments, moments.astype("M8[D]")):
        assert [Spelling().read(str(date), "datetime") for date in dates] == dates.astype("M8[s]").astype(int).tolist()
    assert Spelling().read("2023-02-29 10:00:00", "datetime") is None


@pytest.mark.parametrize("spelling", [Spelling(), Spelling(("-9",), ",", ".")])
def test_arrow_reads_a_cell_as_the_rules_do_or_not_at_all(rng, spelling):
    moments = pd.to_datetime(rng.integers(-(10**18), 4 * 10**18, 50))
    cells = [
        "+1",
        "1.",
        "-.5",
        "1,5",
        "1.234",
        "1e400",
        "-Infinity",
        "0x10",
        "1_0",
        "1d5",
        "-9",
        "2024-02-30",
        "20240101",
    ]
    cells += [*map(repr, rng.normal(size=50).tolist()), *map(str, moments), *map(str, moments.tz_localize("Etc/GMT+5"))]
    n_read = 0
    for cell in cells:
        for kind in ("number", "datetime"):
            if (quick := read_quickly(pa.array([cell]), [kind], spelling)) is not None:
                assert_array_equal(seconds(quick) if kind == "datetime" else quick, [spelling.read(cell, kind)], cell)
                n_read += 1
    assert n_read > 100


def test_a_saved_model_keeps_its_order_of_levels_and_its_gaps_for_any_input(tmp_path):
    frame = pd.DataFrame({"a": [1, -999, 3, 4.0], "size": pd.Categorical(list("SLLS"), list("SML"), ordered=True)})
    frame.assign(y=[0, 1, 2, 3]).to_parquet(tmp_path / "a.parquet")
    data = training_data(tmp_path / "a.parquet", "y", missing=["-999"])
    gpuforest.RandomForestRegressor(1).fit(data.table, data.y).save(tmp_path / "model.gf")
    schema = gpuforest.load(tmp_path / "model.gf").schema_
    for X in (frame, frame.to_numpy(), frame.astype(str)):
        assert_array_equal(numbers(prediction_table(X, schema, "")), [1, 0, NAN, 2, 3, 2, 4, 0])
    (tmp_path / "a.csv").write_text("a,y\n1,0\n")
    schema = training_data(tmp_path / "a.csv", "y", missing=["-99.9"]).table.schema
    assert_array_equal(numbers(prediction_table(np.float32([[-99.9], [2]]), schema, "")), [NAN, 2])


def test_a_model_that_took_text_as_written_answers_as_it_did(tmp_path):
    """It has digits, dates, booleans, blanks and an ordered type as plain categories, and a gap for files only."""
    model, stored = gpuforest.load(FIXTURES / "text_as_written.gpuforest"), FIXTURES / "text_as_written.json"
    rows, from_frame, from_file = json.loads(stored.read_text()).values()
    pd.DataFrame(rows).to_csv(tmp_path / "a.csv", index=False)
    model.save(tmp_path / "again.gf")
    for opened in (model, gpuforest.load(tmp_path / "again.gf")):
        assert opened.predict(pd.DataFrame(rows)).tolist() == from_frame
        assert opened.predict(tmp_path / "a.csv").tolist() == from_file


@pytest.mark.parametrize(
    ("trained", "given"),
    [
        (["no", "yes"], [" no", " yes"]),
        ([" no", " yes"], ["no", "yes"]),
        (["false", "true"], ["FALSE", "TRUE"]),
        (["false", "true"], [False, True]),
        (["0", "1"], [0.0, 1.0]),
        ([0, 1], ["0", "1"]),
    ],
)
def test_a_score_finds_the_classes_however_the_labels_arrive(tmp_path, trained, given):
    X = pd.DataFrame({"a": [0, 1] * 10})
    model = gpuforest.RandomForestClassifier(1, bootstrap=False, device="cpu").fit(X, trained * 10)
    frame = X.assign(y=given * 9 + given[::-1])
    frame.to_csv(tmp_path / "a.csv", index=False)
    frame.to_parquet(tmp_path / "a.parquet")
    assert [model.score(rows, "y") for rows in (frame, tmp_path / "a.csv", tmp_path / "a.parquet")] == [0.9] * 3


def test_a_label_that_is_no_class_counts_as_wrong():
    X = pd.DataFrame({"a": [0, 1, 0, 1]})
    model = gpuforest.RandomForestClassifier(1, bootstrap=False, device="cpu").fit(X, ["no", "yes"] * 2)
    assert model.score(X, [" no", "yes", "maybe", "Yes"]) == 0.5
