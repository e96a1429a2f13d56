"""Reading shards back, in constant memory."""

from bisect import bisect_left
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from faceshard.errors import DatasetError
from faceshard.store.columns import conformed
from faceshard.store.files import Files
from faceshard.store.manifest import Shard

_READ_BYTES = 2**21


def read_batches(
    store: Files, shards: Iterable[Shard], columns: Sequence[str] | None = None
) -> Iterator[pa.RecordBatch]:
    for shard in shards:
        with _reading(store, shard) as parquet:
            groups = range(parquet.num_row_groups)
            step = max(_READ_BYTES * len(groups) // shard.bytes, 1)
            for first in groups[::step]:
                yield from parquet.read_row_groups(
                    groups[first : first + step], columns, use_threads=False
                ).to_batches()


def read_table(store: Files, shards: Iterable[Shard], schema: pa.Schema, columns: Sequence[str]) -> pa.Table:
    """Some small columns, whole."""
    wanted = pa.schema(schema.field(name) for name in columns)
    tables = [wanted.empty_table()]
    for shard in shards:
        with _reading(store, shard) as parquet:
            tables.append(conformed(parquet.read(columns, use_threads=False), wanted))
    return pa.concat_tables(tables).combine_chunks()


def read_cells(store: Files, shards: Iterable[Shard], column: str, positions: Sequence[int]) -> list[Any]:
    """A column's values at some rising row positions, reading only their row groups."""
    cells: list[Any] = []
    start = 0
    for shard in shards:
        if len(cells) == len(positions) or positions[len(cells)] >= start + shard.rows:
            start += shard.rows
            continue
        with _reading(store, shard, again=True) as parquet:
            for group in range(parquet.num_row_groups):
                end = start + parquet.metadata.row_group(group).num_rows
                if inside := positions[len(cells) : bisect_left(positions, end)]:
                    values = parquet.read_row_group(group, [column], use_threads=False)[column]
                    cells += [values[position - start].as_py() for position in inside]
                start = end
    return cells


def read_schema(store: Files, shard: Shard) -> pa.Schema:
    with _reading(store, shard) as parquet:
        return parquet.schema_arrow


@lru_cache(maxsize=1)
def _footer(store: Files, shard: Shard) -> pq.FileMetaData:
    with store.open(shard.key) as file:
        return pq.read_metadata(file)


@contextmanager
def _reading(store: Files, shard: Shard, *, again: bool = False) -> Iterator[pq.ParquetFile]:
    try:
        with store.open(shard.key) as file:
            yield pq.ParquetFile(file, metadata=_footer(store, shard) if again else None)
    except (OSError, pa.ArrowException) as error:
        raise DatasetError(
            f"Cannot read {store.location}/{shard.key}: {error}. "
            "Run `faceshard verify` on the dataset, then build again."
        ) from error


def read_rows(
    store: Files, shards: Iterable[Shard], columns: Sequence[str] | None = None
) -> Iterator[dict[str, Any]]:
    for batch in read_batches(store, shards, columns):
        yield from batch.to_pylist()
