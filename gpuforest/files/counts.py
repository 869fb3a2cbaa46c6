"""How often each value of a column occurs, in bounded memory however many distinct values there are."""

from __future__ import annotations

import os
import tempfile
import uuid
from collections import Counter
from collections.abc import Iterable
from typing import Any

import pyarrow

from ..tables import MAX_LEVELS
from ..tables.values import Level

_HELD = 2**18  # distinct values; past that DuckDB counts, as it can spill to disk
_SPARE = 100  # beyond MAX_LEVELS, for those that turn out to be gaps or other spellings


def _connect() -> Any:
    import duckdb

    spill = os.path.join(tempfile.gettempdir(), f"gpuforest-{uuid.uuid4().hex}")  # made on demand
    settings: dict[str, Any] = {"temp_directory": spill, "memory_limit": "512MB", "threads": 2}
    connection = duckdb.connect(config=settings | {"autoload_known_extensions": False})
    connection.execute("SET enable_progress_bar = false; CREATE TABLE seen (x VARCHAR, number DOUBLE, n BIGINT)")
    return connection


class Counts:
    def __init__(self) -> None:
        self.held, self.connection = Counter[Level](), None

    def add(self, counted: Iterable[tuple[Level | None, int]]) -> None:
        for level, count in counted:
            if level is not None:
                self.held[level] += count
        if len(self.held) > _HELD:
            self._spill()

    def _spill(self) -> Any:
        numbers = pyarrow.array([None if isinstance(level, str) else float(level) for level in self.held], "double")
        texts, counts = pyarrow.array(map(str, self.held), "string"), pyarrow.array(self.held.values(), "int64")
        connection = self.connection = self.connection or _connect()
        connection.from_arrow(pyarrow.table([texts, numbers, counts], ["x", "number", "n"])).insert_into("seen")
        self.held.clear()
        return connection

    def commonest(self, spell_numbers: bool = False) -> dict[Level, int]:
        """All values, or at least those that can become levels."""
        if self.connection:
            with self._spill() as connection:
                ties = "TRY_CAST(x AS DOUBLE)" if spell_numbers else "number"
                query = "SELECT x, number, sum(n) AS total FROM seen GROUP BY x, number ORDER BY total DESC"
                query += f", {ties}, x LIMIT {MAX_LEVELS + _SPARE}"
                for x, number, total in connection.execute(query).fetchall():
                    self.held[x if number is None else int(x) if x.lstrip("-").isdigit() else number] = total
            self.connection = None
        return self.held
