"""Ties the columns of files to a schema: learning levels in training, and keeping to the schema afterwards."""

from __future__ import annotations

import narwhals as nw

from ..tables import MAX_LEVELS, Column, Schema
from ..tables.columns import choose_levels, naming
from ..tables.schema import Kind
from ..tables.sources import series_source
from .labels import is_present
from .layout import tidy
from .options import FileError
from .scan import RawColumn, Scan
from .survey import Field, Survey, text_field, unnested


def count_levels(scan: Scan, fields: list[Field], where: str) -> dict[str, tuple]:
    """Each field's levels. DuckDB counts, as it can spill to disk; one pass serves all fields of a type."""
    import pyarrow

    levels: dict[str, tuple] = {field.name: () for field in fields}
    for type_ in {field.type for field in fields}:
        group = [field for field in fields if field.type == type_]
        sql = f"""
            SELECT j, list(x), list(n) FROM (
                SELECT j, x, count(*) AS n FROM ({unnested(group, where)})
                WHERE {is_present(group[0]._replace(sql="x"))} GROUP BY j, x
                QUALIFY row_number() OVER (PARTITION BY j ORDER BY n DESC, x) <= {MAX_LEVELS})
            GROUP BY j"""
        for j, values, counts in (row for batch in scan.batches(sql, 64) for row in zip(*batch.columns, strict=True)):
            series = nw.from_native(pyarrow.chunked_array([values.values]), series_only=True)
            distinct, inverse = series_source(series).factors(slice(None))
            with naming(name := group[j.as_py()].name):
                levels[name] = choose_levels([distinct[i] for i in inverse], counts.as_py())
    return levels


def _match(scan: Scan, schema: Schema, candidates: list[RawColumn]) -> list[RawColumn]:
    """The file's column for each feature: by position when a side has no names and the counts agree."""
    candidates = [column for column in candidates if column.name not in scan.row_labels]
    counts_agree = len(candidates) == len(schema.columns)
    has_names = set(schema.names) <= {column.name for column in candidates}
    if counts_agree and not has_names and not (schema.named and scan.has_header):
        return candidates
    if not schema.named and not (counts_agree or (has_names and scan.has_header)):
        raise FileError(
            f"{scan.location} has {len(candidates)} columns, but the model was trained on {len(schema.columns)} "
            "without names. Give it exactly those, in their order."
        )
    return [scan.find(name) for name in schema.names]


def _is_read_as_text(raw: RawColumn, trained: Column) -> bool:
    """Whether levels are matched by their spelling, which also keeps apart integers that are too long for floats."""
    if trained.kind != "category" or raw.type in ("FLOAT", "DOUBLE"):
        return False
    if not trained.levels or isinstance(trained.levels[-1], str):
        return True
    return raw.type == "VARCHAR" and max(map(abs, trained.levels)) >= 2**53


def trained_fields(
    scan: Scan, schema: Schema, candidates: list[RawColumn], where: str
) -> tuple[list[Field], list[Column]]:
    """Fields that give each feature the type that it had in training, and the levels as those fields spell them."""
    matched = _match(scan, schema, candidates)
    fields, spelled = {}, []
    expected: dict[str, Kind] = {}
    for raw, trained in zip(matched, schema.columns, strict=True):
        if _is_read_as_text(raw, trained):
            texts = map(str, trained.levels)
            trained = trained._replace(levels=tuple(texts if scan.files.is_parquet else map(tidy, texts)))
            fields[raw.name] = text_field(scan, raw, set(trained.levels))
        else:
            expected[raw.name] = "number" if trained.kind == "category" else trained.kind
        spelled.append(trained)
    fields |= Survey(scan, where, (), expected).fields([raw for raw in matched if raw.name in expected])
    for raw, trained in zip(matched, schema.columns, strict=True):
        if fields[raw.name].kind == "duration" and trained.kind not in ("duration", "category"):
            raise FileError(f"Column {raw.name!r} holds times, but was of kind {trained.kind} in training.")
    return [fields[raw.name] for raw in matched], spelled
