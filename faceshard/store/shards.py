"""Reading shards. The job, the commands and the training reader all open them through here."""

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
from faceshard.store.location import is_s3
from faceshard.store.manifest import Shard

Row = dict[str, Any]

_BATCH_BYTES = 2**21


@contextmanager
def opened(files: Files, shard: Shard, *, cache_footer: bool = False) -> Iterator[pq.ParquetFile]:
    """Open a shard. Any failure to read it within the block names the shard and the remedy."""
    try:
        with files.open(shard.key) as file:
            yield as_parquet(files, file, _footer(files, shard) if cache_footer else None)
    except (OSError, pa.ArrowException) as error:
        raise unreadable(files, shard, error) from error


def as_parquet(files: Files, file: Any, footer: pq.FileMetaData | None) -> pq.ParquetFile:
    # Pre-buffering joins small reads on S3. It would use Arrow's threads, for no gain on a disk.
    remote = is_s3(files.location) and isinstance(file, pa.NativeFile)
    return pq.ParquetFile(file, metadata=footer, pre_buffer=remote)


def unreadable(files: Files, shard: Shard, error: Exception) -> DatasetError:
    return DatasetError(
        f"Cannot read {files.location}/{shard.key}: {error}. If its version was vacuumed, open a later one. "
        "Otherwise run `faceshard verify` on the dataset, then build again."
    )


def read_schema(files: Files, shard: Shard) -> pa.Schema:
    with opened(files, shard) as parquet:
        return parquet.schema_arrow


def read_columns(parquet: pq.ParquetFile, schema: pa.Schema) -> pa.Table:
    """Read the schema's columns from an open shard. A column that the shard lacks is null."""
    has = set(parquet.schema_arrow.names)
    table = parquet.read([name for name in schema.names if name in has], use_threads=False)
    return conformed(table, schema).combine_chunks()


def read_table(files: Files, shards: Iterable[Shard], schema: pa.Schema) -> pa.Table:
    """Read the schema's columns from several shards into memory."""

    def read(shard: Shard) -> pa.Table:
        with opened(files, shard) as parquet:
            return read_columns(parquet, schema)

    return pa.concat_tables([schema.empty_table(), *files.each(read, shards)]).combine_chunks()


def read_batches(
    files: Files, shards: Iterable[Shard], columns: Sequence[str] | None = None
) -> Iterator[pa.RecordBatch]:
    """Read shards a little at a time, in constant memory."""
    for shard in shards:
        with opened(files, shard) as parquet:
            groups = range(parquet.num_row_groups)
            step = max(_BATCH_BYTES * len(groups) // shard.bytes, 1)
            for first in groups[::step]:
                some = parquet.read_row_groups(groups[first : first + step], columns, use_threads=False)
                yield from some.to_batches()


def read_rows(files: Files, shards: Iterable[Shard], columns: Sequence[str] | None = None) -> Iterator[Row]:
    for batch in read_batches(files, shards, columns):
        yield from batch.to_pylist()


def read_rows_at(
    files: Files, shards: Iterable[Shard], positions: Sequence[int], columns: Sequence[str]
) -> Iterator[Row]:
    """Yield the rows at rising positions, which count through the shards. Only their row groups are read."""
    start = done = 0
    for shard in shards:
        if done == len(positions) or positions[done] >= start + shard.rows:
            start += shard.rows
            continue
        with opened(files, shard, cache_footer=True) as parquet:
            for group in range(parquet.num_row_groups):
                end = start + parquet.metadata.row_group(group).num_rows
                if inside := positions[done : bisect_left(positions, end)]:
                    rows = parquet.read_row_group(group, columns, use_threads=False)
                    yield from (rows.slice(position - start, 1).to_pylist()[0] for position in inside)
                start, done = end, done + len(inside)


@lru_cache(maxsize=2)
def _footer(files: Files, shard: Shard) -> pq.FileMetaData:
    with files.open(shard.key) as file:
        return pq.read_metadata(file)
