"""Cut a forest into batches of trees that fit the device, and collect them."""

from __future__ import annotations

import contextlib
import dataclasses
import hashlib
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from ..devices import Device, to_host
from ..devices.base import Result
from ..devices.cpu import CpuDevice, host_free_bytes
from ..forest import Forest, Joiner
from ..forks import keep_for_children
from ..tables import Schema
from . import memory
from .batch import Grower
from .encoding import Coded
from .fingerprint import with_targets
from .oversize import PartGrower
from .placement import is_mapped, move_to_host, or_on_host
from .plan import Plan
from .sharing import other_gpus, share_out
from .targets import Targets


class ForestTooLargeError(MemoryError):
    """The host has no room for the finished forest, so smaller batches would not help."""


class Harvest:
    """The trees so far, in order. It refuses to go on once they show that the forest will not fit."""

    def __init__(self, plan: Plan, numbers: range, *watchers: Callable[[Forest], None]) -> None:
        self.plan, self.numbers, self.left, self.watchers = plan, numbers, numbers, list(watchers)
        self.n_bytes, self.on_host, self._room, self._joiner = 0, False, host_free_bytes(), Joiner(len(numbers))

    def add(self, part: Forest, device_room: float = math.inf) -> None:
        """The trees stay on their GPU if the whole forest looks like it will fit `device_room`."""
        n_trees, left = len(self.numbers), self.left[part.n_trees :]
        expected = (self.n_bytes + part.nbytes) * n_trees // (n_trees - len(left))
        if isinstance(part.link, np.ndarray) or (left and not self.n_bytes and expected > device_room):
            self.spill()
        if left and self.on_host and expected > self._room:
            raise ForestTooLargeError(memory.refusal(self.plan, n_trees, f"{n_trees:,} trees", expected, self._room))
        self._joiner.add(part.host if self.on_host else part)
        self.left, self.n_bytes = left, self.n_bytes + part.nbytes
        for watch in self.watchers:
            watch(part)

    def spill(self) -> None:
        """Keep all trees on the host from now on."""
        if not self.on_host:
            self._joiner.move_to_host()
            self.on_host = True

    def gather(self) -> Forest:
        return self._joiner.forest()


class Trainer(ABC):
    """Encoded training data. If its rows are on other machines, `plan` and `targets` come without any."""

    schema: Schema
    targets: Targets
    plan: Plan
    device_name: str

    @abstractmethod
    def fingerprint(self) -> int: ...

    @abstractmethod
    def apply(self, function: Callable[[LocalTrainer], Result]) -> Result:
        """Call the function where the rows are."""

    @abstractmethod
    def grow(self, harvest: Harvest) -> Forest:
        """Add the trees that are left, and return all."""

    def hand_over(self, forest: Forest) -> Forest:
        """The forest as the model keeps it."""
        return forest

    @abstractmethod
    def close(self) -> None:
        """Let go of the codes, and of any work in progress."""


def _pieces(value: Any) -> Iterator[Any]:
    """The bytes of arrays and numbers in nested tuples, wherever they are."""
    if isinstance(value, tuple):
        for item in value:
            yield from _pieces(item)
    else:
        yield np.ascontiguousarray(to_host(value)) if getattr(value, "ndim", 0) else f"{value};".encode()


def _batches(grower: Grower, numbers: range) -> Iterator[range]:
    most = math.ceil(len(numbers) / grower.device.n_workers)
    while numbers:
        size = min(grower.trees_at_once(len(numbers)), most)
        yield numbers[:size]
        numbers = numbers[size:]


class LocalTrainer(Trainer):
    """Grows trees in this process. Short of GPU memory it halves its batches, and then keeps the codes on the host."""

    def __init__(
        self, schema: Schema, targets: Targets, plan: Plan, coded: Coded, device: Device, n_jobs: int | None
    ) -> None:
        self.schema, self.targets, self.plan, self.coded = schema, targets, plan, coded
        self.device, self.device_name, self.n_jobs = device, device.name, n_jobs
        self.on_close = contextlib.ExitStack()

    def fingerprint(self) -> int:
        def add(on: Device) -> int:
            return with_targets(
                self.coded.encoding.checksum, self.targets if on is self.device else self.host_targets()
            )

        return or_on_host(add, self.device, 1)

    def host_targets(self) -> Targets:
        return self.targets._replace(columns=to_host(self.targets.columns))

    def apply(self, function: Callable[[LocalTrainer], Result]) -> Result:
        return function(self)

    def digest(self) -> str:
        """Of all that decides the trees."""
        from .. import __version__

        digest = hashlib.sha256()
        for piece in _pieces((__version__, *vars(self.plan).values(), *self.coded.encoding[:3], self.fingerprint())):
            digest.update(piece)
        return digest.hexdigest()

    def grow(self, harvest: Harvest) -> Forest:
        most = len(harvest.left)
        while not isinstance(self.coded.codes, np.ndarray):
            try:
                return self._grow_on_gpu(harvest, most)
            except ForestTooLargeError:
                raise
            except self.device.out_of_memory:
                most = min(most, self._batch_size) // 2
            if most == 0 and harvest.on_host:
                self.coded = move_to_host(self.coded, self.plan)
            harvest.spill()
            most = max(most, 1)
        grower = self._host_grower()
        for part in grower.device.map(grower.grow, _batches(grower, harvest.left)):
            harvest.add(part)
        return harvest.gather()

    def hand_over(self, forest: Forest) -> Forest:
        keep_for_children(forest := forest.kept(self.device))
        return forest

    def close(self) -> None:
        del self.coded, self.targets, self.plan
        self.on_close.close()

    def _grow_on_gpu(self, harvest: Harvest, most: int) -> Forest:
        """In rounds of a batch for each GPU. The trees stay on the first while they leave it room to work."""
        self._batch_size, device = most, self.device
        grower, others = Grower(self.plan, self.coded, device), device.others[: len(harvest.left) - 1]
        if others:
            device.give_back()  # their threads read what this one has queued
        with other_gpus(others, self.plan, self.coded) as gpus:
            while left := harvest.left:
                share = math.ceil(len(left) / (1 + sum(gpu.grower is not None for gpu in gpus)))
                self._batch_size = size = min(grower.trees_at_once(share), most)
                parts = share_out(gpus, left[size:], share)
                harvest.add(grower.grow(left[:size]), device.free_bytes() / 2)
                for part in parts:
                    harvest.add(part if harvest.on_host else part.on(device))
        return harvest.gather()

    def _host_grower(self) -> Grower:
        """As many threads work as memory allows."""
        self.targets = self.host_targets()
        self.plan = plan = dataclasses.replace(self.plan, targets=to_host(self.plan.targets))
        host = CpuDevice(memory.affordable_threads(plan, CpuDevice(self.n_jobs).n_workers, host_free_bytes()))
        if self.device.name == "cuda":
            return PartGrower(plan, self.coded, host, self.device)
        return (
            PartGrower(plan, self.coded, host, host) if is_mapped(self.coded.codes) else Grower(plan, self.coded, host)
        )
