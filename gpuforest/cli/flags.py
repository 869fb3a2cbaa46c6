"""Arguments and groups of flags that several commands take."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from ..devices.choice import named_gpu

Data = Annotated[str, typer.Argument(metavar="DATA", help="A CSV, TSV or Parquet file, a folder, or a quoted glob.")]
Model = Annotated[Path, typer.Argument(metavar="MODEL", help="A saved model.")]
Target = Annotated[str, typer.Option("--target", "-t", metavar="COLUMN", help="The column to predict.")]
Top = Annotated[int, typer.Option(min=1, help="How many features to show. --json gives all.")]
Weight = Annotated[str | None, typer.Option(metavar="COLUMN", help="A column of row weights.")]


def option(text: str, **settings: Any) -> Any:
    return typer.Option(help=text, show_default=False, **settings)


def _device(name: str) -> str:
    try:
        named_gpu(name)
    except ValueError as error:
        raise typer.BadParameter(str(error)) from None
    return name


_DEVICE_HELP = "auto (default), which prefers a GPU; cpu; cuda; cuda:1 for the second GPU; or cuda:all."


class Flags:
    def given(self: Any) -> dict[str, Any]:
        """The flags that the user set, as keyword arguments."""
        return {name: value for name, value in asdict(self).items() if value is not None}


@dataclass
class ReaderFlags(Flags):
    separator: Annotated[str | None, option("One character, 'tab' or 'space'.")] = None
    header: Annotated[bool | None, option("Whether the first row has the column names.")] = None
    skip_rows: Annotated[int | None, option("Lines to pass over at the top.")] = None
    encoding: Annotated[str | None, option("utf-8 (default), cp1252, utf-16, or any other that Python knows.")] = None
    quotes: Annotated[Literal["doubled", "backslash", "none"] | None, option("How a cell holds a quote.")] = None
    decimal: Annotated[str | None, option("The decimal mark: '.' (default) or ','.")] = None
    thousands: Annotated[str | None, option("The mark between thousands, or 'space'.")] = None
    date_format: Annotated[str | None, option("In strptime's codes, such as %d/%m/%Y.")] = None
    date_order: Annotated[Literal["day", "month"] | None, option("Which is first in 01/02/2024.")] = None
    missing: Annotated[list[str] | None, option("A cell that means no value. Repeatable.")] = None


@dataclass
class DeviceFlags(Flags):
    device: Annotated[str, option(_DEVICE_HELP, callback=_device, metavar="NAME")] = "auto"
    n_jobs: Annotated[int | None, option("CPU threads. Default: all cores.")] = None
