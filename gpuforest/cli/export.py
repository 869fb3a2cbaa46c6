"""`gpuforest export`."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from ..storage import atomic_write, check_writable
from .command import Report
from .display import columns_table
from .flags import DeviceFlags, Model
from .models import check_not_input, load_model

_FORMATS = {".onnx": "onnx", ".tl": "treelite", ".treelite": "treelite"}


def export(
    model_path: Model,
    output: Annotated[Path, typer.Option("--output", "-o", help="A .onnx or .tl (Treelite) file to write.")],
    format: Annotated[Literal["onnx", "treelite"] | None, typer.Option(help="Default: by the output's ending.")] = None,
) -> Report:
    """Convert a saved model for onnxruntime, or for Treelite and NVIDIA's inference servers."""
    chosen = format or _FORMATS.get(output.suffix.lower())
    if chosen is None:
        raise ValueError(f"Cannot tell the format of {output}. End it in .onnx or .tl, or pass --format.")
    check_writable(output)
    model = load_model(model_path, DeviceFlags(device="cpu"))
    check_not_input(output, [model_path])
    content = model.to_onnx().SerializeToString() if chosen == "onnx" else model.to_treelite().serialize_bytes()
    with atomic_write(output) as file:
        file.write(content)
    data = {
        "output": str(output),
        "format": chosen,
        "columns": [column._asdict() for column in model.schema_.columns],
        "classes": model.classes_.tolist() if hasattr(model, "classes_") and model.n_outputs_ == 1 else None,
    }
    return Report(data, [columns_table(model.schema_), f"Wrote {output} ({chosen}, {len(content) / 1e6:,.2f} MB)."])
