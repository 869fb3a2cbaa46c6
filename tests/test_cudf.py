"""A cuDF frame gives the table and the forest of the equal pandas frame, and its rows stay on the GPU.

The tests use cuDF where it is installed beside a GPU, and `cudf_standin` otherwise.
"""

import importlib.util
import sys
from decimal import Decimal
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from gpuforest import RandomForestClassifier
from gpuforest.tables import prediction_table, training_table
from gpuforest.training.targets import as_vector

N_ROWS = 300


@pytest.fixture
def cudf(cuda, monkeypatch):
    if "cudaemu" not in sys.modules and importlib.util.find_spec("cudf"):
        return SimpleNamespace(convert=importlib.import_module("cudf").from_pandas, to_host=[0])
    standin = importlib.import_module("cudf_standin")
    monkeypatch.setitem(sys.modules, "cudf", standin)
    standin.to_host[:] = [0]
    return SimpleNamespace(convert=lambda data: getattr(standin, type(data).__name__)(data), to_host=standin.to_host)


@pytest.fixture
def frame(rng):
    def some(*cells):
        return rng.choice(np.array([*cells, None], object), N_ROWS)

    ticks = rng.integers(-(10**18), 10**18, N_ROWS)
    moments = pd.Series(pd.to_datetime(ticks)).mask(ticks % 7 == 0)
    columns = {
        "single": rng.normal(size=N_ROWS).astype(np.float32),
        "double": np.where(ticks % 5, rng.normal(size=N_ROWS), np.nan),
        "id": ticks % 9 + 2**60,
        "count": pd.array(some(1, 2, 2**40), "Int64"),
        "flag": pd.array(some(True, False), "boolean"),
        "wood": pd.array(some("oak", "ash", "yew"), "string"),
        "shop": pd.Categorical(some(17, 4), [99, 17, 4]),
        "size": pd.Categorical(some("S", "L"), ["S", "M", "L"], ordered=True),
        "amount": pd.array(some("1.5", "20", " "), "string"),
        "day": pd.array(some("13/01/2024", "01/02/2024"), "string"),
        "price": some(Decimal("0.30"), Decimal("1.10")),
        "moment": moments,
        "zoned": moments.dt.as_unit("ms").dt.tz_localize("UTC").dt.tz_convert("Asia/Tokyo"),
        "wait": pd.to_timedelta(ticks).as_unit("us"),
    }
    return pd.DataFrame(columns)


@pytest.mark.parametrize("listed", ["from_dtype", ["id", "count", "flag", "wood"]])
def test_every_type_gives_the_numbers_that_pandas_gives(cuda, cudf, frame, listed):
    expected = training_table(frame, listed)
    reordered = prediction_table(cudf.convert(frame[frame.columns[::-1]]), expected.schema, "")
    for table in (training_table(cudf.convert(frame), listed), reordered):
        assert (table.schema, table.on_device) == (expected.schema, True)
        assert_array_equal(cuda.concatenate(list(table.chunks(128))).get(), next(expected.chunks(N_ROWS)))
    assert max(cudf.to_host) < 10


def test_no_rows_cross_to_the_host_or_back(emulator, cudf, frame):
    table = training_table(cudf.convert(pd.concat([frame] * 20)))
    assert len(next(table.chunks(table.n_rows))) == table.n_rows
    assert emulator.traffic.downloaded_bytes < table.n_rows / 4


def test_the_forest_is_that_of_pandas(cudf, frame):
    y, weights = (frame.single > 0) + frame.wood.isin(["oak"]).astype(int), frame.id % 4
    ours = RandomForestClassifier(2, random_state=0, device="cuda").fit(*map(cudf.convert, (frame, y, weights)))
    theirs = RandomForestClassifier(2, random_state=0, device="cpu").fit(frame, y, weights)
    assert_array_equal(ours.predict_proba(cudf.convert(frame)).get(), theirs.predict_proba(frame))
    assert max(cudf.to_host) < 10


def test_rows_in_another_order_are_refused_and_a_pandas_target_pairs_by_position(cudf, frame):
    X, model = cudf.convert(frame[["single"]]), RandomForestClassifier(1, bootstrap=False, device="cpu")
    with pytest.raises(ValueError, match="different orders"):
        model.fit(X, cudf.convert(frame.single.sort_values() > 0))
    assert model.fit(X, frame.single > 0).score(frame, frame.single > 0) == 1


def test_targets_stay_on_the_device_if_it_can_hold_them(cudf, frame):
    for target in (frame.id, frame.single > 0, frame[["single", "id"]]):
        assert_array_equal(as_vector(cudf.convert(target)).get(), target)
    for target in (frame.wood.dropna(), frame["size"].dropna()):
        assert as_vector(cudf.convert(target)).tolist() == target.tolist()
    for name in ("wood", "count", "flag"):
        with pytest.raises(ValueError, match="missing values"):
            RandomForestClassifier(device="cpu").fit(frame[["single"]], cudf.convert(frame[name]))
