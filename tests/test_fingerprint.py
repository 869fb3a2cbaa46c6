"""A model knows its training data, and takes no other data for it."""

from pathlib import Path

import numpy as np
import pytest

import gpuforest
from gpuforest import RandomForestRegressor
from gpuforest.devices import choose_device
from gpuforest.tables import training_table
from gpuforest.training.fingerprint import checksum, fingerprint, renewed
from gpuforest.training.targets import number_targets


@pytest.mark.parametrize("n_rows", [40, 20_000])
def test_a_checksum_sees_every_value_and_place_but_no_type(device, rng, n_rows):
    def of(X):
        return checksum(choose_device(device).put(X).T, 0)

    X = rng.choice(np.float32([-1, 1]), (n_rows, 4))
    X[:2] = [[0, np.nan, 1e-44, 2], [np.inf, 1, 3, 4]]
    same, nudged = X.astype(np.float64), X.astype(np.float64)
    same[0, :2], nudged[1, 2] = [-0.0, -np.nan], np.nextafter(3, 4)
    assert of(X) == of(same) == checksum(X.T, 0)
    two_flips, no_small, no_nan = X.copy(), X.copy(), X.copy()
    two_flips[5, :2], no_small[0, 2], no_nan[0, 1] = -X[5, :2], 0, np.inf
    others = [X, -X, nudged, two_flips, no_small, no_nan, X[::-1].copy(), X[:, ::-1].copy()]
    assert len(set(map(of, others))) == len(others)


def signs(rng):
    X = rng.choice([-1.0, 1.0], (200, 4))
    return X, 2 * X[:, 0] + X[:, 1], -X


def timestamps(rng):
    X = 10**12 + rng.integers(0, 5000, (200, 1))
    return X, X[:, 0] - 1e12, X[::-1]


@pytest.mark.parametrize("make", [signs, timestamps])
def test_checkpoints_and_out_of_bag_measures_refuse_other_data(make, rng, tmp_path):
    X, y, other = make(rng)
    model = RandomForestRegressor(20, random_state=0).fit(X, y, checkpoint=tmp_path)
    assert len(model.oob_error_curve(np.asfortranarray(X, np.float64), y)) == 20
    for rows, targets in ((other, y), (X, np.nextafter(y, np.inf))):
        with pytest.raises(ValueError, match="not the data"):
            model.oob_error_curve(rows, targets)
        with pytest.raises(ValueError, match="other data"):
            RandomForestRegressor(20, random_state=0).fit(rows, targets, checkpoint=tmp_path)


def version_1_model_and_data():
    i = np.arange(60)
    X = np.c_[i * 37 % 60 / 60, i * 11 % 7, i * 13 % 40].astype(float)
    model = gpuforest.load(Path(__file__).parent / "fixtures/version1-weighted.gpuforest")
    return model, X, X[:, 0] * 10 + X[:, 1] % 3 + i % 5 / 4


def test_a_fingerprint_of_format_1_is_renewed_by_its_own_data_alone():
    (model, X, y), cpu = version_1_model_and_data(), choose_device("cpu")
    table, saved = model._prediction_input(X)[0], model._fingerprint
    data = table, number_targets(y, 60, cpu), cpu
    assert saved != renewed(saved, *data) == fingerprint(*data)
    assert renewed(saved, table, number_targets(y + 1, 60, cpu), cpu) == saved
    assert renewed(saved, training_table(X + 1), *data[1:]) == saved


@pytest.mark.filterwarnings("ignore:Some inputs do not have OOB scores")
def test_a_model_of_format_1_knows_its_data_after_a_warm_start():
    model, X, y = version_1_model_and_data()
    n_trees = model.n_estimators + 2
    model.set_params(n_estimators=n_trees, warm_start=True).fit(X, y)
    assert len(model.oob_error_curve(X, y)) == n_trees
