"""The --plot flag."""

import io
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Annotated, Any

import typer

from ..plot import import_pyplot
from ..storage import atomic_write, check_writable
from .models import check_not_input

Plot = Annotated[Path | None, typer.Option(metavar="FILE", help="Draw the result in a .png, .svg or .pdf file.")]


def check_plot(path: Path | None, inputs: Sequence[Path]) -> None:
    """Refuse a plot that cannot be written, before the work."""
    if path is not None:
        if path.suffix.lower() not in (".png", ".svg", ".pdf"):
            raise ValueError(f"--plot needs a file name that ends in .png, .svg or .pdf, not {path}.")
        import_pyplot().switch_backend("agg")
        check_writable(path)
        check_not_input(path, inputs)


def write_plot(path: Path | None, draw: Callable[[], Any]) -> list[str]:
    """Returns the lines to print."""
    if path is None:
        return []
    figure, image = draw().figure, io.BytesIO()
    figure.savefig(image, format=path.suffix[1:].lower(), dpi=150)
    import_pyplot().close(figure)
    with atomic_write(path) as file:
        file.write(image.getvalue())
    return [f"Wrote {path}."]
