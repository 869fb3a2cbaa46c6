"""What all commands share: groups of flags, --json, and errors without a traceback."""

import dataclasses
import functools
import inspect
import json
import math
import os
import shlex
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import typer

from ..files import FileError
from .display import note, show

_JSON = Annotated[bool, typer.Option("--json", help="Print the result as one JSON object.")]


class Report(NamedTuple):
    """A command's result: `data` for programs, and `parts`, plain strings or Rich tables, for people."""

    data: dict[str, Any]
    parts: list[Any]
    failed: bool = False


def _without_nan(value: Any) -> Any:
    """JSON has no NaN."""
    if isinstance(value, dict):
        return {key: _without_nan(item) for key, item in value.items()}
    if isinstance(value, (list, tuple)):
        return [_without_nan(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def _as_flags(options: dict[str, Any]) -> list[str]:
    """The reader's keyword arguments, as they are written on the command line."""
    words = []
    for name, value in options.items():
        for item in value if isinstance(value, list) else [value]:
            words += ["--" + name.removesuffix("_features").replace("_", "-"), str(item)]
    return words


def _failure(error: Exception) -> Report:
    if isinstance(error, FileError):
        cures: Any = [{"when": cure.when, "flags": _as_flags(cure.options)} for cure in error.cures]
        lines = [error.problem, *(f"{cure['when']}: {shlex.join(cure['flags'])}" for cure in cures)]
        return Report({"error": error.problem, "cures": cures}, ["\n  ".join(lines)], failed=True)
    message = str(error)
    if isinstance(error, OSError) and error.strerror:
        message = f"{error.strerror}: {error.filename}" if error.filename else error.strerror
    elif not message or not isinstance(error, (ValueError, TypeError, OSError, RuntimeError, ImportError, MemoryError)):
        message = f"{error!r}. Set GPUFOREST_TRACEBACK=1 to see where."
    return Report({"error": message, "cures": []}, [message], failed=True)


def _run(function: Callable[[], Report], as_json: bool) -> None:
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: note(f"Warning: {message}")
            report = function()
    except Exception as error:
        if os.environ.get("GPUFOREST_TRACEBACK"):
            raise
        data, [message], _ = _failure(error)
        note(f"Error: {message}")
        report = Report(data, [], failed=True)
    if as_json:
        print(json.dumps(_without_nan(report.data), indent=2, default=str))  # labels may be dates
    else:
        show(*report.parts)
    if report.failed:
        raise typer.Exit(1)


def as_command(function: Callable[..., Report]) -> Callable[..., None]:
    """Adapts a function for Typer. A parameter whose type is a dataclass stands for one flag for each field."""
    own = inspect.signature(function).parameters
    groups: dict[str, Any] = {name: p.annotation for name, p in own.items() if dataclasses.is_dataclass(p.annotation)}
    keyword = functools.partial(inspect.Parameter, kind=inspect.Parameter.KEYWORD_ONLY)
    parameters = [
        keyword(name, default=p.default, annotation=p.annotation) for name, p in own.items() if name not in groups
    ]
    for group in groups.values():
        parameters += [keyword(f.name, default=f.default, annotation=f.type) for f in dataclasses.fields(group)]
    parameters.append(keyword("as_json", default=False, annotation=_JSON))

    def command(as_json: bool, **flags: Any) -> None:
        # A shell leaves the ~ in --output=~/model.gf as it is.
        flags |= {name: Path(os.path.expanduser(path)) for name, path in flags.items() if isinstance(path, Path)}
        for name, group in groups.items():
            flags[name] = group(**{field.name: flags.pop(field.name) for field in dataclasses.fields(group)})
        _run(functools.partial(function, **flags), as_json)

    command.__name__, command.__doc__ = function.__name__, function.__doc__
    command.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    vars(command)["__signature__"] = inspect.Signature(parameters)
    return command
