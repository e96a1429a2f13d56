"""Writing rows into shards, in constant memory."""

import json
import secrets
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from faceshard.schemas.tables import TABLES
from faceshard.store import layout
from faceshard.store.columns import conformed
from faceshard.store.manifest import Part, Shard
from faceshard.workers.storage import traffic
from faceshard.workers.storage.base import Store, StoreError

SHARD_BYTES = 256 * 2**20
# Flushing a whole shard to a slow file server gives no sign of life, and could outlast the stall timeout.
_FLUSH_BYTES = 8 * 2**20
_MOST_LOOSE_ROWS = 256  # a row takes several times as much memory in Python as in Arrow
# Arrow's own allocator gives pages back between two groups of rows, and pays for fresh ones each time.
_POOL = pa.system_memory_pool()
_SEARCHED_COLUMNS = ("source", "frame", "time", "track", "score", "status", "split", "start_frame")


class PartWriter:
    """Collects the rows of one part. Nothing counts until `finish` has returned.

    `complete_faces`, if it is set before any row is added, gets the rows of `faces` just before they are
    written, and returns them with their features.
    """

    complete_faces: Callable[[pa.Table], pa.Table] | None = None

    def __init__(
        self, store: Store, version: int, made_with: dict[str, str], schemas: Mapping[str, pa.Schema]
    ) -> None:
        self._store, self._version, self._made_with, self._schemas = store, version, made_with, schemas
        # Unique to the attempt, since an actor that was given up on may still be writing.
        self._id = f"{time.time_ns():016x}{secrets.token_hex(4)}"
        self._tables: dict[str, _TableWriter] = {}
        self._kept: list[Shard] = []
        self.rows_added = 0

    def __enter__(self) -> "PartWriter":
        return self

    def __exit__(self, *_: object) -> None:
        for table in self._tables.values():
            table.abandon()

    def add(self, table: str, row: dict[str, Any]) -> None:
        self.rows_added += 1
        self._table(table).add(row)

    def add_batch(self, table: str, batch: pa.RecordBatch | pa.Table) -> None:
        """Add rows. Even an empty batch makes a shard, from which readers learn the columns."""
        self._table(table).add_batch(batch)

    def keep(self, shards: Iterable[Shard]) -> None:
        """Take over another part's shards as they are."""
        self._kept += shards

    def finish(self) -> Part:
        written = [shard for table in self._tables.values() for shard in table.finish()]
        return Part(self._id, self._made_with, (*self._kept, *written))

    def _table(self, name: str) -> "_TableWriter":
        if name not in self._tables:
            self._tables[name] = _TableWriter(self._store, self._version, self._id, name, self._schemas[name])
            self._tables[name].complete = self.complete_faces if name == "faces" else None
        return self._tables[name]


class _TableWriter:
    complete: Callable[[pa.Table], pa.Table] | None = None

    def __init__(self, store: Store, version: int, part: str, table: str, schema: pa.Schema) -> None:
        self._store, self._version, self._part, self._table = store, version, part, table
        self._schema = schema
        self._group_rows = TABLES[table].group_rows
        self._rows: list[dict[str, Any]] = []
        self._pending = self._empty = self._schema.empty_table()
        self._shards: list[Shard] = []
        self._file: tuple[Path, pq.ParquetWriter] | None = None
        self._written = self._flushed_bytes = 0

    def add(self, row: dict[str, Any]) -> None:
        self._rows.append(row)
        if len(self._rows) >= min(self._group_rows, _MOST_LOOSE_ROWS):
            self._take_rows()

    def add_batch(self, batch: pa.RecordBatch | pa.Table) -> None:
        self._take_rows()
        rows = conformed(pa.table(batch), self._schema)
        if len(self._pending):
            rows = pa.concat_tables([self._pending, rows])
        if whole := len(rows) - len(rows) % self._group_rows:
            step = self._group_rows if self.complete else whole
            for start in range(0, whole, step):
                self._write(rows.slice(start, step))
        self._pending = rows.slice(whole) if whole < len(rows) else self._empty  # a slice keeps all the rows

    def finish(self) -> list[Shard]:
        self._take_rows()
        if len(self._pending) or not (self._shards or self._file):
            self._write(self._pending)
        self._close()
        return self._shards

    def abandon(self) -> None:
        if self._file:
            path, writer = self._file
            with suppress(OSError):
                writer.close()
            path.unlink(missing_ok=True)

    @property
    def _key(self) -> str:
        """The key of the shard that is being written."""
        return layout.shard_key(self._version, self._part, self._table, len(self._shards))

    def _take_rows(self) -> None:
        rows, self._rows = self._rows, []
        if rows:
            columns = [
                pa.array([row.get(name) for row in rows], kind, memory_pool=_POOL)
                for name, kind in zip(self._schema.names, self._schema.types, strict=True)
            ]
            self.add_batch(pa.RecordBatch.from_arrays(columns, schema=self._schema))

    def _write(self, group: pa.Table) -> None:
        group = self.complete(group) if self.complete and len(group) else group
        with writing(self._store):
            if self._file is None:
                path = self._store.draft(self._key)
                writer = pq.ParquetWriter(
                    path,
                    self._schema,
                    compression="zstd" if TABLES[self._table].compressed else "none",
                    use_dictionary=["source"],
                    memory_pool=_POOL,
                    write_statistics=[
                        field.name  # the reader takes the values of a lone row from its statistics
                        for field in self._schema
                        if field.name in _SEARCHED_COLUMNS
                        or (self._group_rows == 1 and not field.type.num_fields)
                    ],
                )
                self._file, self._written, self._flushed_bytes = (path, writer), 0, 0
            path, writer = self._file
            if len(group):
                writer.write_table(group, self._group_rows)
            self._written += len(group)
            if (size := path.stat().st_size) >= self._flushed_bytes + _FLUSH_BYTES:
                self._store.flush(path)
                self._flushed_bytes = size
            if size >= SHARD_BYTES:
                self._close()

    def _close(self) -> None:
        if self._file is None:
            return
        path, writer = self._file
        with writing(self._store):
            writer.close()
            with path.open("rb") as file:
                digest = traffic.digest(file).hex()
            shard = Shard(self._table, self._key, self._written, path.stat().st_size, digest)
            self._store.put(path, self._key)
        self._shards.append(shard)
        self._file = None


@contextmanager
def writing(store: Store) -> Iterator[None]:
    """Raise write errors as `StoreError`, so that a full disk is not blamed on the source at hand."""
    try:
        yield
    except OSError as error:
        raise StoreError(f"Cannot write to {store.location}: {error}") from error


def write_receipt(store: Store, version: int, part: Part) -> None:
    """Record that a part is whole, so that a run after a crash can adopt it."""
    with writing(store):
        store.write(f"{layout.RECEIPTS}/{version}/{part.id}.part", json.dumps(asdict(part)).encode())
