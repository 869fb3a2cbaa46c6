"""Every kind of X gives the schema and the numbers that its values stand for."""

import datetime as dt
import json
import pickle
import subprocess
import sys
from decimal import Decimal
from types import SimpleNamespace

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse

from gpuforest.tables import MAX_LEVELS, Column, prediction_table, training_table
from gpuforest.tables.sources import distinct_numbers

NAN = np.nan
DAY = 86400.0
CELLS = {
    "wood": ["oak", None, "ash", "oak"],
    "count": [3, None, -1, 2**40],
    "ratio": [0.1, 2.5, None, -0.0],
    "flag": [True, False, None, True],
    "day": [dt.date(1970, 1, 2), None, dt.date(1969, 12, 31), dt.date(1970, 1, 1)],
    "moment": [dt.datetime(1970, 1, 1, 2, 0, 0, 250000, dt.timezone(dt.timedelta(hours=1))), None, None, None],
    "wait": [dt.timedelta(seconds=1.5), dt.timedelta(days=-1), None, dt.timedelta(0)],
    "clock": [dt.time(1, 0, 1), None, None, dt.time(0)],
    "price": [Decimal("0.30"), Decimal("1.10"), None, Decimal("-7.00")],
    "void": [None] * 4,
}
KINDS = ["category", "number", "number", "boolean", "datetime", "datetime", "duration", "duration", "number", "number"]
NUMBERS = [
    [1, 3, 0.1, 1, DAY, 3600.25, 1.5, 3601, 0.3, NAN],
    [NAN, NAN, 2.5, 0, NAN, NAN, -DAY, NAN, 1.1, NAN],
    [0, -1, NAN, NAN, -DAY, NAN, NAN, NAN, NAN, NAN],
    [1, 2**40, 0, 1, 0, NAN, 0, 0, -7, NAN],
]
LIBRARIES = {
    "pandas": pd.DataFrame,
    "pandas objects": lambda cells: pd.DataFrame(cells, dtype=object),
    "pandas nullable": lambda cells: pd.DataFrame(cells).convert_dtypes(),
    "pandas arrow": lambda cells: pa.table(cells).to_pandas(types_mapper=pd.ArrowDtype),
    "polars": pl.DataFrame,
    "arrow": pa.table,
    "arrow batch": pa.record_batch,
    "dict of columns": dict,
    "records": lambda cells: [dict(zip(cells, row, strict=True)) for row in zip(*cells.values(), strict=True)],
}
libraries = pytest.mark.parametrize("make", LIBRARIES.values(), ids=LIBRARIES)


def rows(table, max_rows=3):
    chunks = list(table.chunks(max_rows))
    assert [len(c) for c in chunks] == np.diff([*range(0, table.n_rows, max_rows), table.n_rows]).tolist()
    assert all(type(c) is np.ndarray and c.dtype == table.dtype for c in chunks)
    return np.vstack(chunks)


def predicted(X, trained_on, **options):
    return rows(prediction_table(X, training_table(trained_on, **options).schema, "Forest"))


@libraries
@pytest.mark.parametrize("repeats", [1, 150])
def test_every_library_gives_the_same_schema_and_numbers(make, repeats):
    table = training_table(make({name: cells * repeats for name, cells in CELLS.items()}))
    expected = [Column(n, k, ("ash", "oak") if k == "category" else ()) for n, k in zip(CELLS, KINDS, strict=True)]
    assert list(table.schema.columns) == expected
    assert table.schema.n_levels.tolist() == [2] + [0] * 9
    for max_rows in (3, 250):
        assert_array_equal(rows(table, max_rows), NUMBERS * repeats)


@libraries
def test_single_rows_in_another_column_order(make):
    schema = training_table(pl.DataFrame(CELLS)).schema
    for i, expected in enumerate(NUMBERS):
        row = make({"extra": [[1]], **{name: [CELLS[name][i]] for name in reversed(CELLS)}})
        assert_array_equal(rows(prediction_table(row, schema, "Forest")), [expected])


@libraries
@pytest.mark.parametrize("repeats", [1, 150])
def test_any_column_can_be_listed_as_a_category(make, repeats):
    table = training_table(make({name: cells * repeats for name, cells in CELLS.items()}), list(CELLS))
    levels = [list(column.levels) for column in table.schema.columns]
    assert json.dumps(levels[1:5]) == f"[[-1, 3, {2**40}], [0, 0.1, 2.5], [false, true], [-86400, 0, 86400]]"
    assert table.dtype == np.float32
    assert table.schema.n_levels[-1] == 1
    for found, numbers in zip(rows(table, 250).T, np.array(NUMBERS * repeats).T, strict=True):
        assert_array_equal(found, np.where(np.isnan(numbers), NAN, np.unique(numbers, return_inverse=True)[1]))


@pytest.mark.parametrize("repeats", [1, 150])
def test_declared_categories_go_by_value_and_only_used_levels_count(repeats):
    cells, order = ["oak", None, "ash"] * repeats, ["yew", "oak", "ash"]
    categorical = pd.DataFrame({"a": pd.Categorical(cells, order)})
    enum = pl.DataFrame({"a": cells}, {"a": pl.Enum(order)})
    for X in (categorical, pa.table(categorical), enum.cast(pl.Categorical)):
        assert training_table(X).schema.columns[0].levels == ("ash", "oak")
        assert_array_equal(rows(training_table(X), 250)[:, 0], [1, NAN, 0] * repeats)
    numbered = pd.DataFrame({"a": pd.Categorical([10, 2] * repeats)})
    for X in (numbered, pa.table(numbered)):
        assert training_table(X).schema.columns[0].levels == (2, 10)
        assert_array_equal(rows(training_table(X, None))[:2, 0], [10, 2])


def test_pandas_own_types():
    X = pd.DataFrame({"bin": pd.cut([1, 9], [0, 5, 10]), "month": pd.period_range("1970-01", periods=2, freq="M")})
    X["sparse"] = pd.arrays.SparseArray([0.0, 2.0])
    assert_array_equal(rows(training_table(X)), [[0, 0, 0], [1, 31 * DAY, 2]])


def test_an_instant_is_one_number_in_every_unit():
    ticks = np.random.default_rng(0).integers(-(10**12), 2 * 10**12, (500, 1)).astype("M8[ms]")
    expected = rows(training_table(ticks.astype(object)))
    np.testing.assert_allclose(expected, ticks.astype(float) / 1000, rtol=1e-15)
    for unit in ("ms", "us", "ns"):
        assert_array_equal(rows(training_table(ticks.astype(f"M8[{unit}]"))), expected)


def test_the_most_frequent_levels_stay_whatever_the_row_order():
    ids = np.r_[np.arange(MAX_LEVELS + 50), [MAX_LEVELS + 40] * 2] + 2**60
    for order in (ids, ids[::-1]):
        table = training_table(order[:, None], [0])
        assert table.schema.columns[0].levels == (*ids[: MAX_LEVELS - 1].tolist(), ids[-1])
    assert (rows(table, 50_000) == MAX_LEVELS).sum() == 50


@pytest.mark.parametrize("dtype", ["?", "u1", "i2", "i4", "u8", "f2", "f4", ">f4", "f8", "g", "O", "U8"])
def test_arrays_of_any_dtype(dtype):
    X = np.random.default_rng(0).integers(0, 2, (7, 3))
    table = training_table(X.astype(dtype))
    assert table.dtype == (np.float32 if dtype in ("?", "u1", "i2", "f2", "f4", ">f4") else np.float64)
    assert (table.schema.names, table.schema.named) == (["x0", "x1", "x2"], False)
    assert_array_equal(rows(table), X)
    assert_array_equal(predicted(X.astype(dtype), X), X)


class OnlyDLPack:
    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


def test_floats_are_not_copied(tmp_path):
    X = np.lib.format.open_memmap(tmp_path / "x.npy", "w+", np.float32, (7, 3))
    for wrapped in (X, OnlyDLPack(X), pd.DataFrame(X, copy=False)):
        assert all(np.shares_memory(chunk, X) for chunk in training_table(wrapped).chunks(3))


@pytest.mark.parametrize("form", ["csr", "csc", "coo", "lil", "dok", "dia", "bsr"])
def test_sparse_formats(form):
    X = np.array([[0, 5.0], [2, 0], [0, 0], [0, 9]])
    for container in (sparse.csr_array, sparse.csr_matrix):
        assert_array_equal(rows(training_table(container(X).asformat(form), [1])), [[0, 1], [2, 0], [0, 0], [0, 2]])


def test_masked_cells_are_missing():
    X = np.ma.array([[1, 7], [2, 8], [3, 9]], mask=[[1, 0], [0, 1], [0, 0]])
    for masked in (X, X.astype(object)):
        assert_array_equal(rows(training_table(masked, [False, True])), [[NAN, 0], [2, NAN], [3, 1]])


def test_lists_and_records():
    assert_array_equal(rows(training_table([["b", 1.5], ["a", None], [NAN, 2]], [0])), [[1, 1.5], [0, NAN], [NAN, 2]])
    records = np.array([("b", 1.5), ("a", 2)], [("s", "U1"), ("v", "f4")])
    assert_array_equal(predicted(pd.DataFrame({"v": [4], "s": ["b"]}), records), [[1, 4]])


def test_device_arrays_stay_on_the_device(cuda):
    X = cuda.asarray(np.array([[1.5, 30], [2.5, NAN], [3.5, 10]], np.float32))
    for wrapped in (X, SimpleNamespace(__cuda_array_interface__=X.__cuda_array_interface__)):
        table = training_table(wrapped, [1])
        assert table.on_device
        assert_array_equal(cuda.concatenate(list(table.chunks(2))).get(), [[1.5, 1], [2.5, NAN], [3.5, 0]])


@pytest.mark.parametrize("make", [pd.DataFrame, pl.DataFrame, pa.table])
def test_numeric_frames_are_matched_by_name_and_keep_their_precision(make):
    cells = {"a": np.float32([0.1, 0.2]), "b": np.int32([20260301, 20260303])}
    assert_array_equal(
        predicted(make({"b": cells["b"], "c": [0.0, 0], "a": cells["a"]}), make(cells)).T, [*cells.values()]
    )
    assert training_table(make({"a": cells["a"]})).dtype == np.float32
    assert_array_equal(predicted(np.array([[1, 2]]), make(cells)), [[1, 2]])


def test_odd_column_names():
    assert not training_table(pd.DataFrame(np.eye(2))).schema.named
    assert training_table(pd.DataFrame(np.eye(4), columns=["a", 7, "a", "a.1"])).schema.names == [
        "a",
        "7",
        "a.2",
        "a.1",
    ]
    assert training_table(pa.table([[1], [2]], names=["a", "a"])).schema.names == ["a", "a.1"]
    years = pd.DataFrame({2020: [1], 2021: [2]})
    assert_array_equal(predicted(years[[2021, 2020]], years), [[1, 2]])


def test_plain_changes_of_type_are_accepted():
    trained = pd.DataFrame({"level": pd.Categorical([1, 5]), "size": [0.5, 1.5], "flag": [True, False]})
    X = pd.DataFrame({"level": [5.0, 2.0], "size": pd.Categorical([3, 4]), "flag": [1, 0]})
    assert_array_equal(predicted(X, trained), [[1, 3, 1], [2, 4, 0]])


@pytest.mark.parametrize(
    ("before", "after"),
    [("a", 1), (1.5, "a"), (1, dt.date.min), (dt.date.min, 1), (dt.date.min, "2020"), (dt.date.min, dt.timedelta(1))],
)
@pytest.mark.parametrize("make", [pd.DataFrame, pl.DataFrame])
def test_other_changes_of_kind_are_refused(make, before, after):
    with pytest.raises(ValueError, match=r"Column 'c'.* in training"):
        predicted(make({"c": [after]}), make({"c": [before]}))


@pytest.mark.parametrize(
    ("X", "categorical", "error", "message"),
    [
        (np.ones(3), None, ValueError, "Reshape your data"),
        (pd.Series([1.0]), None, ValueError, "Reshape your data"),
        (np.ones((2, 2, 2)), None, ValueError, "3D"),
        (None, None, ValueError, "NoneType"),
        ([[1, 2], [3]], None, ValueError, "same length"),
        (np.ones((0, 3)), None, ValueError, r"0 sample\(s\)"),
        (np.ones((12, 0)), None, ValueError, r"0 feature\(s\) \(shape=\(12, 0\)\) while a minimum of 1"),
        (np.ones((2, 2), complex), None, ValueError, "Complex data not supported"),
        ([[1, {}]], None, TypeError, "'x1'.*argument must be .* string.* number"),
        (pl.DataFrame({"c": [[1]]}), None, TypeError, "'c'.*list"),
        (pl.LazyFrame({"c": [1]}), None, TypeError, "collect"),
        ([[1, "a"]], "from_dtype", ValueError, "'x1'.*'a'.*categorical_features"),
        (pd.DataFrame({"c": [1.5, 2.5, "oops"]}), "from_dtype", ValueError, "'c'.*'oops'"),
        (pd.DataFrame({"c": ["a"]}), None, ValueError, "'c'.*categorical_features"),
        ({"a": [1, 2], "b": [1]}, None, ValueError, "different lengths"),
        ({}, None, ValueError, r"0 sample\(s\)"),
        ([[1]], "x0", ValueError, "must be 'from_dtype'"),
        ([[1]], [1], ValueError, "index from 0 to 0"),
        ([[1]], ["a"], ValueError, "'a'"),
        ([[1]], [True, False], ValueError, "mask of 2"),
    ],
)
def test_bad_training_input(X, categorical, error, message):
    with pytest.raises(error, match=message):
        training_table(X, categorical)


def test_wrong_columns_at_prediction():
    with pytest.raises(ValueError, match="X has 3 features, but Forest is expecting 4 features as input"):
        predicted(np.eye(3), np.eye(4))
    with pytest.raises(ValueError, match=r"unseen at fit time:\n- c\nFeature names seen .* missing:\n- b\n"):
        predicted(pd.DataFrame({"a": [1], "c": [1]}), pd.DataFrame({"a": [1], "b": [1]}))


def test_tables_pass_through_and_schemas_pickle():
    table = training_table(pd.DataFrame(CELLS))
    assert training_table(table) is prediction_table(table, table.schema, "Forest") is table
    assert pickle.loads(pickle.dumps(table.schema)) == table.schema


def test_pandas_works_without_pyarrow():
    script = """
import sys; sys.modules["pyarrow"] = None
import pandas as pd
from gpuforest.tables import training_table
X = pd.DataFrame({"a": ["y", "x"] * 200, "b": pd.array([1, None] * 200), "c": pd.Timestamp(5, unit="s", tz="UTC")})
print(next(training_table(X).chunks(2)).tolist())
"""
    output = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout
    assert output.strip() == "[[1.0, 1.0, 5.0], [0.0, nan, 5.0]]"


@pytest.mark.parametrize("extra", [0, np.nan, -1, 0.5, 2**16 - 1, 2**16])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_counting_finds_the_distinct_numbers_that_sorting_does(rng, dtype, extra):
    values = rng.choice(np.array([3, 4, 70, extra], dtype), (500, 2))[:, 0]
    for ours, theirs in zip(distinct_numbers(values), np.unique(values, return_inverse=True), strict=True):
        np.testing.assert_array_equal(ours, theirs, strict=True)


def test_one_record_and_records_that_lack_a_key():
    trained = pd.DataFrame({"wood": ["ash", "oak"], "size": [1.0, 2.0]})
    assert_array_equal(predicted({"size": 3, "wood": "oak", "tags": [1, 2]}, trained), [[1, 3]])
    assert_array_equal(predicted([{"size": 3}, {"wood": "ash"}], trained), [[NAN, 3], [0, NAN]])
    assert_array_equal(predicted({"size": np.array([3]), "wood": pl.Series(["oak"])}, trained), [[1, 3]])
    with pytest.raises(ValueError, match="missing:\n- wood"):
        predicted({"size": 3, "wod": "oak"}, trained)


def test_an_ordered_category_keeps_its_order_and_its_unused_levels():
    cells, order = ["S", None, "XL"], ("S", "M", "L", "XL")
    frame = pd.DataFrame({"a": pd.Categorical(cells, order, ordered=True)})
    for X in (frame, pa.table(frame), pl.DataFrame({"a": cells}, {"a": pl.Enum(order)})):
        table = training_table(X)
        assert (table.schema.columns[0], table.schema.n_levels.tolist()) == (Column("a", "ordered", order), [0])
        assert_array_equal(rows(table).ravel(), [0, NAN, 3])
        assert training_table(X, ["a"]).schema.columns[0] == Column("a", "category", ("S", "XL"))
    reversed_order = pd.Categorical(["L", "XS", "S"], ["L", "S", "XS"], ordered=True)
    assert_array_equal(predicted(pd.DataFrame({"a": reversed_order}), frame).ravel(), [2, NAN, 0])
    with pytest.raises(ValueError, match=r"'a'.*order their levels differently"):
        training_table(pa.concat_tables([pa.table(frame), pa.table(pd.DataFrame({"a": reversed_order}))]))


def test_infinity_may_be_a_level():
    assert_array_equal(rows(training_table([[np.inf], [1], [-np.inf]], [0])).ravel(), [2, 1, 0])


def test_only_one_row_of_zeros_passes_for_any_columns():
    trained = pd.DataFrame({"wood": ["ash"], "day": [dt.date.min], "size": [1], "code": pd.Categorical([0])})
    assert_array_equal(predicted(np.zeros((1, 4)), trained), [[NAN, NAN, 0, 0]])
    for codes in (np.zeros((2, 4)), np.array([[0, 0, 1, 0]])):
        with pytest.raises(ValueError, match="'wood'"):
            predicted(codes, trained)
