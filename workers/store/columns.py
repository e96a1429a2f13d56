"""Fitting rows to a table's columns."""

from collections.abc import Mapping
from typing import Any

import pyarrow as pa


def conformed(table: pa.Table, schema: pa.Schema) -> pa.Table:
    """With the schema's columns: others are dropped, and missing ones are null."""
    has = set(table.column_names)
    if has == set(schema.names) and (ordered := table.select(schema.names)).schema.equals(schema):
        return ordered
    columns = [
        table[field.name] if field.name in has else pa.nulls(len(table), field.type) for field in schema
    ]
    return pa.table(columns, schema=schema)


def with_columns(rows: pa.RecordBatch | pa.Table, columns: Mapping[str, Any]) -> pa.Table:
    """With these columns replaced or added."""
    return pa.table({**dict(zip(rows.column_names, rows.columns, strict=True)), **columns})
