"""CPU growth uses raw pointers. Here each array ends at a page that may not be touched, so an overrun crashes."""

import ctypes
import mmap
import sys

import numpy as np
import pytest
from problems import assert_same_forest, classes_of
from sklearn.base import clone, is_classifier

from gpuforest import ExtraTreesRegressor, RandomForestClassifier, RandomForestRegressor
from gpuforest.devices.cpu import CpuDevice
from gpuforest.kernels.cpu import arena, scratch
from gpuforest.kernels.rules.layout import SPARE_CODES, Features, Trees

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="protects pages through libc")
FENCE = 64 * mmap.PAGESIZE  # further than any code reaches


def fenced(sizes):
    """Zeroed bytes, and where runs of these sizes start in them."""
    ends = np.cumsum(-(-np.asarray(sizes) // mmap.PAGESIZE) * mmap.PAGESIZE + FENCE)
    memory = np.frombuffer(mmap.mmap(-1, int(ends[-1])), np.uint8)
    for end in ends.tolist():
        assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(memory.ctypes.data + end - FENCE), FENCE, 0) == 0
    return memory, ends - FENCE - sizes


def fenced_copy(array, n_spare=0):
    if array.size == 0:
        return array
    memory, [start] = fenced([array.nbytes + n_spare * array.itemsize])
    copy = np.ndarray(array.shape, array.dtype, memory, start)
    copy[...] = array
    return copy


def put_up_fences(monkeypatch):
    def lay_out(parts):
        return fenced(np.concatenate([arena._item_sizes(type(sizes)) * sizes * n_lanes for sizes, n_lanes in parts]))

    def grow(self, work, columns, jobs, plain=CpuDevice.grow):
        features, trees = Features(*map(fenced_copy, work.features)), Trees(*map(fenced_copy, work.trees))
        work = work._replace(codes=fenced_copy(work.codes, SPARE_CODES), features=features, trees=trees)
        plain(self, work, fenced_copy(columns), jobs)

    monkeypatch.setattr(scratch, "lay_out", lay_out)
    monkeypatch.setattr(CpuDevice, "grow", grow)


@pytest.mark.parametrize(("n_rows", "n_features"), [(5, 1), (33, 16), (257, 17), (600, 33), (2100, 65)])
@pytest.mark.parametrize(
    "model",
    [RandomForestClassifier(), RandomForestRegressor(min_samples_leaf=2), ExtraTreesRegressor(max_features=0.3)],
)
def test_growth_stays_within_its_arrays(monkeypatch, rng, model, n_rows, n_features):
    X = rng.normal(size=(n_rows, n_features))
    X[:, 0], X[:, 2:] = rng.integers(0, 3, n_rows), X[:, 2:] * (rng.random(X[:, 2:].shape) < 0.02)
    y = X[:, :2].sum(axis=1) + rng.normal(size=n_rows)
    y = classes_of(y, 5) if is_classifier(model) else y
    model = clone(model).set_params(n_estimators=3, categorical_features=[0], random_state=0, device="cpu")
    expected = clone(model).fit(X, y)
    put_up_fences(monkeypatch)
    assert_same_forest(model.fit(X, y), expected)
