"""Let further GPUs grow some of the trees. Each has a thread, and a copy of the codes.

All that passes between GPUs goes through the host: many workstations have no direct path, or an unreliable one.
"""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor

from ..devices import Device
from ..devices.base import Result
from ..devices.cpu import patient_result
from ..forest import Forest
from .batch import Grower
from .encoding import Coded, empty_coded
from .placement import copy_codes, put_encoding
from .plan import Plan


class OtherGpu:
    """One that runs out of memory drops out: it has no `grower`, and its trees are left to the rest."""

    def __init__(self, device: Device) -> None:
        self.device, self._thread = device, ThreadPoolExecutor(1, "gpuforest-gpu")
        self.grower: Grower | None = None

    def _start(self, task: Callable[[], Result]) -> Future[Result | None]:
        def run() -> Result | None:
            with self.device.selected(), contextlib.suppress(*self.device.out_of_memory):
                return task()
            self.grower = None
            return None

        return self._thread.submit(run)

    def prepare(self, plan: Plan, coded: Coded) -> Future[None]:
        def copy() -> None:
            own = empty_coded(put_encoding(coded.encoding, self.device), len(coded.codes), self.device)
            copy_codes(own, coded)
            self.grower = Grower(dataclasses.replace(plan, targets=self.device.put(plan.targets)), own, self.device)

        return self._start(copy)

    def grow(self, numbers: range) -> tuple[int, Future[Forest | None]]:
        """Start on as many of the first of these trees as fit. They will come on the host."""
        grower = self.grower
        assert grower is not None
        with self.device.selected():
            n_trees = grower.trees_at_once(len(numbers))
        return n_trees, self._start(lambda: grower.grow(numbers[:n_trees]).host)

    def close(self) -> Future[None]:
        self.grower = None
        closed = self._start(self.device.give_back)
        self._thread.shutdown(wait=False)
        return closed


@contextlib.contextmanager
def other_gpus(devices: Sequence[Device], plan: Plan, coded: Coded) -> Iterator[list[OtherGpu]]:
    """After Ctrl-C, their threads finish the batch at hand without being waited for."""
    gpus = list(map(OtherGpu, devices))
    try:
        for ready in [gpu.prepare(plan, coded) for gpu in gpus]:
            patient_result(ready)
        yield gpus
    finally:
        closed = [gpu.close() for gpu in gpus]
    for future in closed:
        patient_result(future)


def share_out(gpus: list[OtherGpu], numbers: range, most: int) -> Iterator[Forest]:
    """Start a batch on each GPU now. The result gives them in order, up to the first that found no room."""
    batches = []
    for gpu in gpus:
        if numbers and gpu.grower:
            n_trees, batch = gpu.grow(numbers[:most])
            batches.append(batch)
            numbers = numbers[n_trees:]

    def collect() -> Iterator[Forest]:
        while batches and (part := patient_result(batches.pop(0))):
            yield part

    return collect()
