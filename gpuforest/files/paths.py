"""Expands a file, a folder or a glob into the files to read, in order."""

from __future__ import annotations

import glob
import itertools
import os
import re
from collections import deque
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote

from .options import FileError

COMPRESSIONS = {".gz": "gzip", ".gzip": "gzip", ".zst": "zstd", ".zstd": "zstd"}
_PARQUET = {".parquet", ".parq", ".pq"}
_TEXT = {".csv", ".tsv", ".tab"}
_BESIDE = {".bak", ".orig", ".old", ".tmp", ".crc", ".md5", ".sha256"}  # as in data.csv.bak
_UNREADABLE = {
    **dict.fromkeys((".zip", ".bz2", ".xz", ".7z", ".tar", ".tgz", ".lz4"), "Unpack it; .gz and .zst are read as is."),
    **dict.fromkeys((".xlsx", ".xls", ".ods", ".json", ".jsonl", ".feather", ".npy"), "Save it as CSV or Parquet."),
}

Location = str | os.PathLike


class Files(NamedTuple):
    paths: list[Path]
    is_parquet: bool
    keys: dict[Path, dict[str, str | None]]  # of each file, from folders named key=value below the one that was given


def stamp(path: Path) -> tuple[int, ...]:
    """What changes when a file is written to, replaced or deleted."""
    status = path.stat() if path.exists() else None
    return (status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns) if status else ()


def _suffixes(path: Path) -> set[str]:
    return {suffix.lower() for suffix in path.suffixes[-2:]}


def _is_parquet(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(4) == b"PAR1" or path.suffix.lower() in _PARQUET


def _natural(path: Path) -> list[str | int]:
    """Puts part-2 ahead of part-10."""
    return [int(part) if i % 2 else part for i, part in enumerate(re.split(r"([0-9]+)", str(path)))]


def _is_hidden(name: str) -> bool:
    """Spark and others keep markers, logs and unfinished parts under such names."""
    return name[0] in "._" and "=" not in name


def _walk(top: Path) -> Iterator[Path]:
    """The visible files below a folder. Links are followed last, and not to a folder that has been read."""
    folders, seen = deque([top]), set(top.resolve().parents)
    while folders:
        if (real := (folder := folders.popleft()).resolve()) in seen:
            continue
        seen.add(real)
        for path in sorted(path for path in folder.iterdir() if not _is_hidden(path.name)):
            if not path.exists():
                raise FileError(f"{path} is a link to something that is not there. Mend or delete it.")
            if path.is_dir():
                (folders.append if path.is_symlink() else folders.appendleft)(path)
            elif path.is_file():
                yield path


def _keys(inner: Path) -> dict[str, str | None]:
    pairs = (map(unquote, part.split("=", 1)) for part in inner.parts[:-1] if "=" in part)
    return {key: None if value in ("", "__HIVE_DEFAULT_PARTITION__") else value for key, value in pairs}


def _refuse_managed_tables(paths: list[Path]) -> None:
    """Their folders keep files whose rows have been deleted or replaced. Only their own log tells which."""
    folders = {folder for parent in {path.parent for path in paths} for folder in (parent, *parent.parents)}
    for folder in folders:
        is_iceberg = folder / "data" in folders and any(folder.glob("metadata/*.metadata.json*"))
        logs = {"Delta Lake": os.path.isdir(folder / "_delta_log"), "Hudi": os.path.isdir(folder / ".hoodie")}
        for name in (name for name, is_there in (logs | {"Iceberg": is_iceberg}).items() if is_there):
            raise FileError(
                f"{folder} is a table of {name}, whose files may hold deleted rows. Read it with that format's own "
                "library, and pass the frame or save it as Parquet."
            )


def _in_folder(folder: Path) -> list[Path]:
    """The table files below a folder. Notes, markers and backups that lie beside them are passed over."""
    visible = [path for path in _walk(folder) if path.suffix.lower() not in _BESIDE and path.stat().st_size]
    tables = [path for path in visible if _suffixes(path) & _TEXT or _is_parquet(path)]
    return tables or [path for path in visible if _suffixes(path) & {".txt", ".data", ".dat", *COMPRESSIONS}]


def find_files(location: Location) -> Files:
    given = os.path.expanduser(location)
    root = Path(given).absolute()
    if "://" in given:
        raise FileError(f"{given} is not a local path. Copy the data to this machine, or mount it.")
    if root.is_dir():
        paths = _in_folder(root)
    elif root.is_file():
        paths = [root]
    elif root.exists():
        raise FileError(f"{given} is a pipe or a device, which cannot be read twice. Save the data as a file.")
    else:
        root = Path(*itertools.takewhile(lambda part: not glob.has_magic(part), Path(given).parts)).absolute()
        matches = [Path(match).absolute() for match in glob.glob(given, recursive=True)]
        if not any(map(_is_hidden, Path(given).absolute().relative_to(root).parts)):
            matches = [match for match in matches if not any(map(_is_hidden, match.relative_to(root).parts))]
        paths = [path for match in matches for path in (_in_folder(match) if match.is_dir() else [match])]
    if not paths:
        raise FileNotFoundError(f"Found no CSV, TSV or Parquet file at {given}.")
    links_first = sorted(paths, key=lambda path: (path == path.resolve(), path))
    paths = sorted({path.resolve(): path for path in links_first}.values(), key=_natural)  # each file once
    if not root.is_file():
        _refuse_managed_tables(paths)
    for path in paths:
        if advice := _UNREADABLE.get(Path(path.name.lower().removesuffix(".gz")).suffix):
            raise FileError(f"Cannot read {path.name}. {advice}")
    formats = {_is_parquet(path): path for path in paths}
    if len(formats) > 1:
        raise FileError(
            f"{given} has both Parquet ({formats[True].name}) and text ({formats[False].name}). "
            "Pick one kind with a glob such as '*.parquet'."
        )
    return Files(paths, True in formats, {path: _keys(path.relative_to(root)) for path in paths})
