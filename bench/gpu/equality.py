"""Whether the GPU grows the CPU's forests, and gives its answers, bit for bit."""

from __future__ import annotations

import hashlib
import multiprocessing
import os
from concurrent.futures import ProcessPoolExecutor

from ..measure import Setting, make_model
from ..tables import Case
from .report import Report
from .steps import EQUALITY, generated, scaled


def _digests(name: str, scale: float, device: str) -> dict[str, str]:
    """Of each array of a forest, and of its answers. The table is too large for its levels to be all its values."""
    train, test = generated(scaled(100_000, scale), EQUALITY[name], missing=0.02)
    model = make_model("gpuforest", Case(lambda: train), train, Setting(3, 3, device)).fit(train.X, train.y)
    answers = model.predict(test.X) if train.is_regression else model.predict_proba(test.X)
    arrays = {**model.forest_.host.arrays(), "answers": answers}
    return {key: hashlib.sha256(array.tobytes()).hexdigest() for key, array in arrays.items()}


def check_equality(names: list[str], scale: float, report: Report) -> None:
    """The CPU's kernels compile in other processes while the GPU's do in this one."""
    if not names:
        return
    n_processes = max(min(len(names), (os.cpu_count() or 1) - 1), 1)
    with ProcessPoolExecutor(n_processes, multiprocessing.get_context("spawn")) as pool:
        expected = {name: pool.submit(_digests, name, scale, "cpu") for name in names}
        found = {}
        for name in names:
            with report.step(name) as note:
                found[name] = _digests(name, scale, "cuda")
                note(grown=True)
        for name, digests in found.items():
            with report.step(name) as note:
                different = [key for key, digest in expected[name].result().items() if digest != digests[key]]
                note(equal=not different)
                if different:
                    note(error=f"The GPU and the CPU differ in: {', '.join(different)}")
