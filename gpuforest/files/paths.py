"""Expands a file, a folder or a glob into the files to read, in order."""

from __future__ import annotations

import glob
import itertools
import os
import re
from pathlib import Path
from typing import NamedTuple

from .options import FileError

COMPRESSIONS = {".gz": "gzip", ".gzip": "gzip", ".zst": "zstd", ".zstd": "zstd"}
_PARQUET = {".parquet", ".parq", ".pq"}
_TEXT = {".csv", ".tsv", ".tab"}
_BESIDE = {".bak", ".orig", ".old", ".tmp", ".crc", ".md5", ".sha256"}  # as in data.csv.bak
_UNREADABLE = {
    **dict.fromkeys((".zip", ".bz2", ".xz", ".7z", ".tar", ".tgz", ".lz4"), "Unpack it; .gz and .zst are read as is."),
    **dict.fromkeys((".xlsx", ".xls", ".ods", ".json", ".jsonl", ".feather", ".npy"), "Save it as CSV or Parquet."),
}


class Files(NamedTuple):
    paths: list[Path]
    is_parquet: bool
    partition_keys: set[str]  # from folders named key=value below the one that was given


def _suffixes(path: Path) -> set[str]:
    return {suffix.lower() for suffix in path.suffixes[-2:]}


def _is_parquet(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(4) == b"PAR1" or path.suffix.lower() in _PARQUET


def _natural(path: Path) -> list[str | int]:
    """Puts part-2 ahead of part-10."""
    return [int(part) if i % 2 else part for i, part in enumerate(re.split(r"([0-9]+)", str(path)))]


def _in_folder(folder: Path) -> list[Path]:
    """The table files below a folder. Notes, markers and backups that lie beside them are passed over."""
    files = (path for path in folder.rglob("*") if path.is_file() and path.suffix.lower() not in _BESIDE)
    inside = (path.relative_to(folder) for path in files if path.stat().st_size)
    visible = [folder / p for p in inside if not any(part[0] in "._" and "=" not in part for part in p.parts)]
    tables = [path for path in visible if _suffixes(path) & _TEXT or _is_parquet(path)]
    return tables or [path for path in visible if _suffixes(path) & {".txt", ".data", ".dat", *COMPRESSIONS}]


def find_files(location: str | os.PathLike) -> Files:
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
        matches = [Path(match).absolute() for match in glob.glob(given, recursive=True)]
        paths = [path for match in matches for path in (_in_folder(match) if match.is_dir() else [match])]
        root = Path(*itertools.takewhile(lambda part: not glob.has_magic(part), Path(given).parts)).absolute()
    if not paths:
        raise FileNotFoundError(f"Found no CSV, TSV or Parquet file at {given}.")
    paths = sorted(set(paths), key=_natural)
    for path in paths:
        if advice := _UNREADABLE.get(Path(path.name.lower().removesuffix(".gz")).suffix):
            raise FileError(f"Cannot read {path.name}. {advice}")
    formats = {_is_parquet(path): path for path in paths}
    if len(formats) > 1:
        raise FileError(
            f"{given} has both Parquet ({formats[True].name}) and text ({formats[False].name}). "
            "Pick one kind with a glob such as '*.parquet'."
        )
    keys = {part.partition("=")[0] for part in paths[0].relative_to(root).parts[:-1] if "=" in part}
    return Files(paths, True in formats, keys)
