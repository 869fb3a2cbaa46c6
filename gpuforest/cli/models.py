"""Loading a model for a command, and keeping a command from writing over its input."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

from ..devices import choose_device
from ..storage import load
from .flags import DeviceFlags


def load_model(path: Path, hardware: DeviceFlags) -> Any:
    """The saved model, set to run on this machine's hardware whatever it was trained on."""
    choose_device(hardware.device, hardware.n_jobs)  # prediction alone would fall back to the CPU
    return load(path).set_params(device=hardware.device, n_jobs=hardware.n_jobs, verbose=0)


def only_classes(model: Any, use: str) -> list[Any]:
    """The classes of a model that must have one output. A regressor has none."""
    if model.n_outputs_ > 1:
        raise ValueError(f"{use} needs a model with one output, but this one has {model.n_outputs_}.")
    return model.classes_.tolist() if hasattr(model, "classes_") else []


def check_not_input(output: Path, inputs: Iterable[Path]) -> None:
    if output.exists() and any(output.samefile(path) for path in inputs):
        raise ValueError(f"{output} is also an input, and would be lost. Choose another output path.")
