"""What workers run. Each `model` is an ordinary estimator without a forest. Results are on the host."""

from __future__ import annotations

import contextlib
import copy
import dataclasses
import threading
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
from dask.sizeof import sizeof

from .. import voting
from ..devices import Device, choose_device, to_host
from ..devices.cpu import CpuDevice, host_free_bytes
from ..devices.order import copy_into
from ..estimators.warm import with_levels
from ..forest import Forest
from ..tables import Schema, Table, prediction_table
from ..tables.inputs import open_input
from ..training import memory, placement
from ..training.encoding import Coded, Encoding, empty_coded, fill_codes
from ..training.plan import Plan
from ..training.scheduler import Harvest, LocalTrainer
from ..training.sketch import Sketch, choose_levels, sketch_table
from ..training.targets import Targets
from .limits import Budget, Worker, assemblers, make_budget
from .partitions import Survey, signature, stack, survey, whole_schema

sizeof.register(Forest, lambda forest: forest.nbytes)  # so that Dask spills the trees that wait for the client


def _device(model: Any) -> Device:
    """Dask runs a task on each of a worker's threads, so a task takes one unless `n_jobs` says otherwise."""
    return choose_device(model.device, 1 if model.n_jobs is None else model.n_jobs)


class Layout(NamedTuple):
    """What the client needs to know of the partitions."""

    schema: Schema
    sizes: list[int]
    signatures: list[str]


def lay_out(model: Any, found: Survey) -> Layout:
    if "schema_" not in vars(model):
        return Layout(whole_schema(found, model.categorical_features), found.sizes, found.signatures)
    positions = model.schema_.locate(found.names, len(found.tallies), type(model).__name__)
    features = list(model.schema_.codebooks)
    own = found._replace(names=None, tallies=[found.tallies[positions[j]] for j in features])
    columns = whole_schema(own, [True] * len(features)).columns if features else ()
    schema = with_levels(model.schema_, {j: column.levels for j, column in zip(features, columns, strict=True)})
    return Layout(schema, found.sizes, found.signatures)


def survey_part(model: Any, part: Any) -> Survey:
    """A warm start counts the values of the model's own categories, wherever they are among the columns."""
    if "schema_" not in vars(model) or part.shape[0] == 0:
        return survey(part, model.categorical_features)
    opened = open_input(part)
    positions = model.schema_.locate(opened.names, opened.shape[1], type(model).__name__)
    return survey(part, [positions[j] for j in model.schema_.codebooks])


def count_outputs(y: Any) -> int:
    shape: Any = getattr(y, "shape", ())
    return shape[1] if len(shape) == 2 else 1


def is_weighted(model: Any, sample_weight: Any) -> bool:
    return sample_weight is not None or getattr(model, "class_weight", None) is not None


def prepare(
    model: Any, schema: Schema, n_rows: int, y: list[Any], weights: list[Any], seed: int, n_trees: int
) -> tuple[Targets, Plan]:
    known = vars(model).get("_classes")
    targets, plan = model._plan(schema, n_rows, stack(y), stack(weights), seed, known, CpuDevice(1))
    if known is not None:
        model._check_warm_start(len(targets.columns), n_rows)
    memory.check_one_tree(plan, n_trees, host_free_bytes())
    return targets, plan


def afford(model: Any, prepared: tuple[Targets, Plan], workers: list[Worker]) -> Budget:
    return make_budget(workers, *prepared, on_gpu=_device(model).name == "cuda")


def count_used(prepared: tuple[Targets, Plan]) -> int:
    plan = prepared[1]
    return plan.sampling.n_rows if plan.used is None else int(plan.used.sum())


def used_rows(prepared: tuple[Targets, Plan], rows: slice) -> np.ndarray | None:
    return None if prepared[1].used is None else prepared[1].used[rows].copy()


def _table(model: Any, part: Any, schema: Schema, expected: str) -> Table:
    if signature(part) != expected:
        raise RuntimeError(
            "A partition of X was lost, and came out differently when Dask computed it again, as after a shuffle. "
            "Fit again; data that is read from files is not affected."
        )
    return prediction_table(part, schema, type(model).__name__)


def sketch(
    model: Any, part: Any, schema: Schema, expected: str, used: np.ndarray | None, first_row: int, n_used: int
) -> Sketch:
    def attempt(on: Device) -> Sketch:
        placement.shrink_chunks(on)
        samples, extremes, checksum = sketch_table(table, used, on, first_row, n_used)
        return Sketch(list(map(to_host, samples)), to_host(extremes), checksum)

    table = _table(model, part, schema, expected)
    return placement.or_on_host(attempt, _device(model), 1)


def learn_encoding(whole: Sketch, schema: Schema, prepared: tuple[Targets, Plan], n_trees: int, room: int) -> Encoding:
    """`room` is the client's, as the forest will be there."""
    encoding = choose_levels(whole, schema)
    memory.check_model(prepared[1], n_trees, whole, encoding, CpuDevice(1), room)
    return encoding


def encode(model: Any, part: Any, schema: Schema, expected: str, encoding: Encoding) -> np.ndarray:
    def attempt(on: Device) -> None:
        placement.shrink_chunks(on)
        fill_codes(Coded(placement.put_encoding(encoding, on), codes, codes[:0]), table, on)

    table = _table(model, part, schema, expected)
    codes = np.empty((table.n_rows, len(schema.columns)), np.uint16)
    placement.or_on_host(attempt, _device(model), 1)
    return codes


@dataclasses.dataclass
class Job:
    """All that a worker needs to grow any tree. What a worker derives from it lives as long as its copy does."""

    model: Any
    schema: Schema
    targets: Targets
    plan: Plan
    encoding: Encoding
    cells: np.ndarray  # see `host_cells`
    budget: Budget

    def __post_init__(self) -> None:
        self._lock, self._placed = threading.Lock(), list[LocalTrainer]()
        self._turns = threading.Semaphore(self.budget.n_tasks)

    def __reduce__(self) -> tuple[Any, ...]:
        return Job, tuple(getattr(self, field.name) for field in dataclasses.fields(self))

    def trainer(self) -> LocalTrainer:
        """The one thread of a GPU's worker gets help from all cores, should the codes stay on the host."""
        device, coded = _device(self.model), placement.host_coded(self.encoding, self.cells)
        n_jobs = self.model.n_jobs if device.name == "cuda" else device.n_workers
        return LocalTrainer(self.schema, self.targets, self.plan, coded, device, n_jobs)

    def _place(self, coded: Coded, device: Device) -> Coded:
        """The codes on the GPU if they fit; on a CPU, with their transpose if that fits."""
        if placement.holds_table(device, *coded.codes.shape):
            with contextlib.suppress(*device.out_of_memory):
                placed = empty_coded(placement.put_encoding(self.encoding, device), len(coded.codes), device)
                placed.codes.set(coded.codes)
                return placed
        if device.name == "cpu" and self.budget.has_columns and placement.wants_columns(self.plan, self.cells.nbytes):
            coded = placement.host_coded(self.encoding, self.cells, with_columns=True)
            copy_into(coded.columns, coded.codes.T)
        return coded

    @contextlib.contextmanager
    def working(self) -> Iterator[LocalTrainer]:
        """The trainer that this worker's tasks share. They take turns at a GPU, and where memory is short."""
        with self._lock:
            if not self._placed:
                trainer = self.trainer()
                with trainer.device.selected():
                    trainer.coded = self._place(trainer.coded, trainer.device)
                self._placed.append(trainer)
        trainer = self._placed[0]
        with self._lock if trainer.device_name == "cuda" else self._turns, trainer.device.working():
            yield trainer


def assemble(
    model: Any,
    schema: Schema,
    prepared: tuple[Targets, Plan],
    encoding: Encoding,
    parts: list[np.ndarray],
    budget: Budget,
) -> Job:
    cells = placement.host_cells(prepared[1])
    np.concatenate(parts, out=placement.host_coded(encoding, cells).codes)
    return Job(model, schema, *prepared, encoding, cells, budget)


def encode_whole(model: Any, data: Any, seed: int, first_tree: int, workers: list[Worker]) -> Job:
    """The job for data that is not partitioned. `data` is X, y and the weights, or a function that opens them."""
    _device(model)  # a GPU that was asked for and is missing shows before the files are read
    reader = copy.copy(model).set_params(device="cpu")
    table, y, weights = reader._training_input(*(data() if callable(data) else data)[:3], warm=first_tree > 0)
    assemblers(workers, table.n_rows, len(table.schema.columns), count_outputs(y), is_weighted(model, weights))
    reader.schema_ = table.schema  # with any levels that a warm start adds
    trainer = reader._trainer(table, y, weights, seed, range(first_tree, first_tree + 1))
    prepared, coded = (trainer.targets, trainer.plan), trainer.coded
    return Job(model, trainer.schema, *prepared, coded.encoding, coded.codes.base, afford(model, prepared, workers))


def describe(job: Job) -> tuple[Schema, Targets, Plan, str, int, Budget]:
    """The attributes of a `Trainer`, without any rows; the fingerprint; and the budget."""
    trainer = job.trainer()
    targets = job.targets._replace(columns=job.targets.columns[:, :0].copy(), weights=None)
    plan = dataclasses.replace(job.plan, targets=job.plan.targets[:, :0].copy(), used=None)
    return job.schema, targets, plan, trainer.device_name, trainer.fingerprint(), job.budget


def apply(job: Job, function: Callable[[LocalTrainer], Any]) -> Any:
    with job.working() as trainer:
        return function(trainer)


def grow(job: Job, numbers: range) -> Forest:
    with job.working() as trainer:
        return trainer.grow(Harvest(job.plan, numbers)).host


def vote_out_of_bag(job: Job, trees: tuple[Forest, list[voting.Draws]], rows: range) -> np.ndarray:
    with job.working() as trainer:
        return voting.out_of_bag_votes(trees[0], trainer.coded, trees[1], rows, trainer.device, trainer.n_jobs)


def score_out_of_bag(job: Job, votes: list[np.ndarray]) -> float:
    return job.model._score_out_of_bag(np.concatenate(votes), job.targets)


def score(model: Any, guesses: list[np.ndarray], y: list[Any], weights: list[Any]) -> float:
    """The estimator's own metric, of predictions that other tasks have made."""
    model.predict = lambda X: stack(guesses)
    return model.score(None, stack(y), stack(weights))
