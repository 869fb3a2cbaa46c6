"""The `gpuforest` command. Each subcommand is a module with one function of its name."""

import atexit
import gc
from collections.abc import Sequence
from typing import Annotated

import typer

from .. import __version__
from .command import as_command
from .demo import demo
from .doctor import doctor
from .evaluate import evaluate
from .explain import explain
from .export import export
from .importance import importance
from .predict import predict
from .train import train

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,  # Rich's boxes cut long flags short
    context_settings={"help_option_names": ["-h", "--help"]},
)
for function in (train, predict, evaluate, explain, importance, export, demo, doctor):
    app.command()(as_command(function))


def _print_version(asked: bool) -> None:
    if asked:
        print(f"gpuforest {__version__}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    """Random forests for very large tables: the same forest, bit for bit, on GPU and CPU."""


def main(arguments: Sequence[str] | None = None) -> None:
    atexit.register(gc.freeze)  # or Python spends a fifth of a short run searching all libraries for garbage
    app(arguments, prog_name="gpuforest")
