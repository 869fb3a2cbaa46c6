"""Codes keep what trees need of the values."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from gpuforest import ExtraTreesRegressor, RandomForestClassifier, RandomForestRegressor
from gpuforest.devices import choose_device, to_host
from gpuforest.kernels.rules.random import derive
from gpuforest.tables import training_table
from gpuforest.training import encoding, sketch


def encode(X, device):
    device, table = choose_device(device), training_table(X)
    coded = encoding.empty_coded(
        sketch.choose_levels(sketch.sketch_table(table, None, device), table.schema), len(X), device
    )
    encoding.fill_codes(coded, table, device)
    return to_host(coded.codes)


def column(values):
    return np.asarray(values).reshape(-1, 1)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_code_is_a_rank_even_between_neighbouring_numbers(device, rng, dtype):
    limits = np.finfo(dtype)
    values = np.array(
        [0.0, -0.0, limits.max, limits.min, limits.smallest_normal, 1, 1 + limits.eps, 1 + 2 * limits.eps, np.nan],
        dtype,
    )
    X = np.c_[rng.choice(values, 500), rng.normal(size=500).astype(dtype), np.full(500, np.nan, dtype)]
    for x, codes in zip(X.T, encode(X, device).T, strict=True):
        assert_array_equal(codes, np.where(np.isnan(x), 65535, np.searchsorted(np.unique(x), x)))


def test_large_columns_keep_order_rare_values_and_tails(device, rng):
    X = np.c_[rng.normal(size=150_000), np.zeros(150_000)].astype(np.float32)
    X[rng.choice(150_000, 1500, replace=False), 1] = rng.normal(size=1500)
    codes = encode(X, device).astype(int)
    ordered = codes[np.argsort(X[:, 0]), 0]
    assert (np.diff(ordered) >= 0).all() and np.bincount(ordered).max() < 40
    assert len(set(ordered[:500])) == len(set(np.sort(X[:, 0])[:500]))
    assert_array_equal(codes[:, 1], np.unique(X[:, 1], return_inverse=True)[1])


def awkward_columns(rng, n_rows, n_features, dtype):
    """Rising, rounded, mostly missing, all missing, missing at first, mostly -0.0, in steps; the rest normal."""
    X = rng.normal(size=(n_rows, n_features)).astype(dtype)
    X[:, 0], X[:, 1], X[:, 6] = np.arange(n_rows), (3 * X[:, 1]).round(), np.arange(n_rows) * 7 // n_rows
    X[rng.random(n_rows) < 0.9, 2] = X[:, 3] = X[: n_rows * 3 // 4, 4] = np.nan
    X[rng.random(n_rows) < 0.99, 5] = -0.0
    return X


@pytest.mark.parametrize(("dtype", "order"), [(np.float32, "C"), (np.float64, "F")])
@pytest.mark.parametrize("shape", [(140_001, 17), (3001, 2100)])
def test_levels_hold_the_extremes_of_all_chunks_and_codes_are_the_nearest(rng, shape, dtype, order):
    X = np.asarray(awkward_columns(rng, *shape, dtype), order=order)
    device, table = choose_device("cpu", 2), training_table(X)
    found = sketch.choose_levels(sketch.sketch_table(table, None, device), table.schema)
    encoding.fill_codes(coded := encoding.empty_coded(found, len(X), device), table, device)

    assert_array_equal(coded.columns, coded.codes.T)
    n_extremes = 1024 if len(X) > 100_000 else 32
    for j in [*range(9), shape[1] - 1]:
        levels, present = found.levels[found.starts[j] : found.starts[j + 1]], ~np.isnan(X[:, j])
        distinct = np.unique(X[present, j])
        assert np.isin(levels, distinct).all() and (np.diff(levels) > 0).all()
        assert_array_equal(levels[:n_extremes], distinct[:n_extremes])
        assert_array_equal(levels[-n_extremes:], distinct[-n_extremes:])
        nearest = np.searchsorted(levels[:-1] / 2 + levels[1:] / 2, X[:, j].astype(np.float64))
        assert_array_equal(coded.codes[:, j], np.where(present, nearest, 65535))


def test_kernels_and_array_code_learn_the_same(rng, monkeypatch):
    X = awkward_columns(rng, 5001, 600, np.float32)
    X[:, 7] *= np.float32(1e-42)
    device, table, used = choose_device("cpu", 2), training_table(X), np.arange(len(X)) > 2000

    def learn():
        found = sketch.choose_levels(sketch.sketch_table(table, used, device), table.schema)
        return *found, encoding.borders_of(found, X.dtype)

    with_kernels = learn()
    monkeypatch.setattr("gpuforest.devices.order._KERNEL_CELLS", np.inf)
    for ours, theirs in zip(with_kernels, learn(), strict=True):
        assert_array_equal(ours, theirs)


def learn(X, device, used=None, categories=None):
    """The levels, their starts, which columns are exact, the checksum and the codes, on the host."""
    table = training_table(X, categories)
    found = sketch.choose_levels(sketch.sketch_table(table, used, device), table.schema)
    encoding.fill_codes(coded := encoding.empty_coded(found, len(X), device), table, device)
    return *map(to_host, found[:3]), found.checksum % 2**64, to_host(coded.codes)


def assert_devices_learn_the_same(X, gpu, **options):
    for ours, theirs in zip(learn(X, gpu, **options), learn(X, choose_device("cpu", 2), **options), strict=True):
        assert_array_equal(ours, theirs, strict=True)


@pytest.fixture
def small_samples(monkeypatch):
    """1,100 rows and 34 extremes."""
    monkeypatch.setattr(sketch, "_MOST_SAMPLED", 1100)


@pytest.mark.parametrize(("dtype", "order", "chunk_rows"), [(np.float32, "C", 6000), (np.float64, "F", 1700)])
def test_the_gpu_learns_what_the_cpu_does(cuda, rng, small_samples, dtype, order, chunk_rows):
    X, gpu = awkward_columns(rng, 5003, 13, dtype), choose_device("cuda")
    X[:, 7] *= 1000 * np.finfo(dtype).smallest_subnormal
    X[:, 8], X[:, 9], X[:, 10] = -np.arange(len(X)), rng.integers(5, size=len(X)), rng.integers(60, size=len(X))
    X[rng.integers(len(X), size=9), 11] = [np.inf, -np.inf, np.finfo(dtype).max] * 3
    X, gpu.chunk_cells = np.asarray(X, order=order), 13 * chunk_rows
    assert_devices_learn_the_same(X, gpu, categories=[9])
    assert_devices_learn_the_same(X, gpu, used=(np.arange(len(X)) > 1800) & (rng.random(len(X)) < 0.8))
    assert_devices_learn_the_same(X[:1000, 3:4], gpu)


def test_the_gpu_finds_extremes_that_its_first_look_misses(cuda, small_samples):
    """Every row that the first round reads is missing, so all the others are candidates, and overflow."""
    X, stride = np.random.default_rng(0).normal(size=(6800, 1)).astype(np.float32), 10
    firsts = np.arange(0, len(X), stride, dtype=np.uint64)
    X[firsts + derive(np.uint64(1), firsts).astype(np.uint32) % stride] = np.nan
    assert_devices_learn_the_same(X, choose_device("cuda"))


def test_a_gpu_sketches_a_partition(cuda, rng, small_samples):
    X = awkward_columns(rng, 3000, 8, np.float32)
    first = sketch.sketch_table(training_table(X[:1900]), None, choose_device("cpu"), 0, len(X))
    samples, extremes, total = sketch.sketch_table(
        table := training_table(X[1900:]), None, choose_device("cuda"), 1900, len(X)
    )
    whole = sketch.merge_sketches([first, sketch.Sketch([s.get() for s in samples], extremes.get(), total)])
    found, expected = sketch.choose_levels(whole, table.schema), learn(X, choose_device("cpu"))
    assert_array_equal(found.levels, expected[0])
    assert found.checksum % 2**64 == expected[3]


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("n_rows", [200, 3000])
def test_infinity_has_the_first_or_last_code(device, rng, small_samples, dtype, n_rows):
    limits = np.finfo(dtype)
    values = np.array([-np.inf, limits.min / 2, -1, 0, limits.max / 2, np.inf], dtype)
    X = np.c_[rng.choice(values, n_rows), rng.choice(values[[0, -1]], n_rows), np.full(n_rows, np.inf, dtype)]
    for x, codes in zip(X.T, encode(X, device).T, strict=True):
        assert_array_equal(codes, np.unique(x, return_inverse=True)[1])


@pytest.mark.parametrize("kind", [RandomForestRegressor, ExtraTreesRegressor])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("n_rows", [300, 3000])
def test_a_forest_tells_infinity_from_numbers_and_gaps(rng, small_samples, kind, dtype, n_rows):
    x, y = rng.normal(size=n_rows).astype(dtype), np.zeros(n_rows)
    x[:90], y[:90] = np.repeat([-np.inf, np.inf, np.nan], 30), np.repeat([1, 2, 3], 30)
    model = kind(30, bootstrap=True, oob_score=True, random_state=0).fit(column(x), y)
    for answers in (model.predict(column(x)), model.oob_prediction_):
        assert_array_equal(answers[:90], y[:90])
        assert np.count_nonzero(answers[90:]) < 5  # a random cut beside an infinity may pass an outer row over
    assert [model.predict([[value]])[0] for value in x[:90:30]] == [1, 2, 3]


def test_infinities_after_a_chunk_of_gaps_have_levels():
    x, cpu = np.full(300_000, np.nan, np.float32), choose_device("cpu", 1)
    x[200_000:], cpu.chunk_cells = 1, 100_000
    x[250_000:250_002] = np.inf, -np.inf
    assert_array_equal(learn(column(x), cpu)[-1][249_999:250_002, 0], [1, 2, 0])


def test_a_new_infinity_goes_with_the_outermost_numbers(rng):
    """The split that sets the gaps apart has a threshold of infinity."""
    x = np.r_[rng.normal(size=100), [np.nan] * 50]
    model = RandomForestRegressor(3, bootstrap=False).fit(column(x), np.nan_to_num(np.sign(x), nan=50))
    assert np.isposinf(model.forest_.threshold[0])
    for n_copies in (1, 2000):
        assert_array_equal(model.predict(column([-np.inf, np.inf, np.nan] * n_copies)), [-1, 1, 50] * n_copies)


def test_a_wide_table_on_the_gpu(cuda, rng):
    X, gpu = rng.normal(size=(3, 70_000)).astype(np.float32), choose_device("cuda")
    assert_array_equal(learn(X, gpu)[-1], X.argsort(axis=0).argsort(axis=0))


def test_the_gpu_sorts_few_of_the_cells_in_few_launches(emulator, rng, small_samples):
    X = np.sort(rng.normal(size=(40_000, 2)).astype(np.float32), axis=0)
    encode(X, "cuda")
    n_sorted = sum(launch.global_loads for launch in emulator.launches if "write_distinct" in launch.kernel) / 4
    assert 0 < n_sorted < X.size / 4 and len(emulator.launches) <= 16


def test_a_table_that_fits_is_uploaded_once(emulator, rng):
    X = rng.normal(size=(2000, 30))
    RandomForestClassifier(1, max_depth=1, device="cuda").fit(X, X[:, 0] > 0)
    assert X.nbytes < emulator.traffic.uploaded_bytes < 1.1 * X.nbytes


def test_rare_one_hot_columns(device, rng):
    X, y = np.zeros((3000, 12)), np.zeros(3000, int)
    for j, rows in enumerate(rng.permutation(3000)[:72].reshape(12, 6)):
        X[rows, j], y[rows] = 1, j % 2
    model = RandomForestClassifier(9, random_state=0, device=device).fit(X, y)
    assert_array_equal(model.predict(np.eye(12)), np.arange(12) % 2)


@pytest.mark.parametrize("n_rows", [6000, 200_000])
def test_rare_class_in_the_far_tail(rng, n_rows):
    amount = rng.uniform(1, 500, n_rows)
    amount[rng.permutation(n_rows)[:8]] = rng.uniform(5e4, 9e4, 8)
    model = RandomForestClassifier(20, random_state=0).fit(column(amount), amount > 1e4)
    assert_allclose(model.predict_proba(column([499.5, 7e4]))[:, 1], [0, 1], atol=0.1)


@pytest.mark.parametrize("n", [300, 30_000])
def test_a_threshold_sits_in_the_middle_of_a_gap(rng, n):
    edges = np.r_[rng.uniform(0, 10, n), rng.uniform(90, 100, n)]
    X = np.c_[np.repeat([0.0, 1.0], [2 * n, 8 * n]), np.r_[edges, 100 * rng.random(8 * n) ** 4]]
    model = RandomForestRegressor(10, random_state=0).fit(X, np.r_[edges > 50, np.full(8 * n, 20.0)])
    assert_allclose(model.predict([[0, 45.0], [0, 55.0]]), [0, 1], atol=0.1)


@pytest.mark.parametrize("dtype", [np.int32, np.int64, np.uint32, np.float64])
def test_dates_written_as_integers_stay_apart(device, dtype):
    days = np.arange(20260301, 20260329).astype(dtype)
    model = RandomForestClassifier(5, device=device).fit(column(np.repeat(days, 20)), np.repeat(days % 2, 20))
    assert_array_equal(model.predict(column(days)), days % 2)


def test_epoch_seconds(device, rng):
    seconds = rng.uniform(0, 60, 1000)
    model = RandomForestClassifier(5, device=device).fit(column(1.79e9 + seconds), (seconds // 10).astype(int) % 2)
    assert_array_equal(model.predict(column(1.79e9 + np.arange(5, 60, 10))), [0, 1, 0, 1, 0, 1])


def test_rows_of_zero_weight_claim_no_levels(rng):
    x = np.r_[rng.uniform(0, 1, 5000), rng.uniform(-1000, 1000, 200_000)]
    model = RandomForestRegressor(1, bootstrap=False).fit(column(x), x, sample_weight=np.arange(len(x)) < 5000)
    assert_array_equal(model.predict(column(x[:5000])), x[:5000])


def test_the_smallest_float32_numbers_stay_apart(device):
    x = np.float32(1.4e-45) * np.arange(-20, 20, dtype=np.float32)
    assert_array_equal(encode(column(x), device).ravel(), np.arange(40))
    assert_array_equal(RandomForestRegressor(1, bootstrap=False, device=device).fit(column(x), x).predict(column(x)), x)


def test_a_column_with_values_of_zero_weight_only(rng):
    X, weights = np.c_[rng.normal(size=100), np.r_[1.0, [np.nan] * 99]], np.arange(100) > 0
    assert RandomForestRegressor(40, oob_score=True, random_state=0).fit(X, X[:, 0], weights).oob_score_ > 0.9
