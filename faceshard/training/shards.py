"""Reading the shards of some datasets, by column or by byte range."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import lru_cache
from typing import Any, TypeVar

import pyarrow as pa
import pyarrow.parquet as pq
from PIL import Image

from faceshard.dataset import Dataset
from faceshard.errors import DatasetError
from faceshard.store.location import is_s3
from faceshard.store.manifest import Shard

T = TypeVar("T")
R = TypeVar("R")
UNREADABLE = (OSError, ValueError, DatasetError, pa.ArrowException, Image.DecompressionBombError)
_OPEN_FILES = 128
_FOOTERS = 8  # a parsed one takes megabytes
_S3_REQUESTS = 16


class Shards:
    """Shards by number. Each process opens its own files."""

    def __init__(self, datasets: Sequence[Dataset]) -> None:
        self._shards: list[tuple[Dataset, Shard]] = []
        self._remote = any(is_s3(dataset.location) for dataset in datasets)
        self._caches: dict[int, tuple[Callable[[int], Any], Callable[[int], Any]]] = {}

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_caches": {}}

    def add(self, dataset: Dataset, shard: Shard) -> int:
        self._shards.append((dataset, shard))
        return len(self._shards) - 1

    def read_bytes(self, number: int, start: int, size: int) -> bytes:
        return self._cache()[0](number).read_at(size, start)

    def read_group(self, number: int, group: int, columns: list[str]) -> pa.Table:
        file, footer = (cached(number) for cached in self._cache())
        # Pre-buffering joins small reads on S3. It would use Arrow's threads, for no gain on a disk.
        parquet = pq.ParquetFile(file, metadata=footer, pre_buffer=self._remote)
        return parquet.read_row_group(group, columns, use_threads=False)

    def each(self, function: Callable[[T], R], items: Iterable[T]) -> list[R]:
        """On S3, many at a time."""
        if not self._remote:
            return list(map(function, items))
        with ThreadPoolExecutor(_S3_REQUESTS) as threads:
            return list(threads.map(function, items))

    def blame(self, number: int, error: Exception) -> DatasetError:
        return _blame(*self._shards[number], error)

    def _cache(self) -> tuple[Callable[[int], Any], Callable[[int], Any]]:
        if (process := os.getpid()) not in self._caches:
            shards = self._shards  # not `self`, or a cycle would keep the files open
            file = lru_cache(_OPEN_FILES)(lambda number: shards[number][0].open_file(shards[number][1].key))
            self._caches[process] = file, lru_cache(_FOOTERS)(lambda number: pq.read_metadata(file(number)))
        return self._caches[process]


def read_columns(dataset: Dataset, shard: Shard, schema: pa.Schema) -> tuple[pa.Table, pq.FileMetaData]:
    """The schema's columns, which are null where the shard has none, and its footer."""
    with _opened(dataset, shard) as file:
        has = set(file.schema_arrow.names)
        table = file.read([name for name in schema.names if name in has], use_threads=False)
        columns = [
            table[each.name] if each.name in has else pa.nulls(len(table), each.type) for each in schema
        ]
        return pa.table(columns, schema=schema).combine_chunks(), file.metadata


def schema_of(dataset: Dataset, table: str) -> pa.Schema:
    with _opened(dataset, dataset.shards(table)[0]) as file:
        return file.schema_arrow


@contextmanager
def _opened(dataset: Dataset, shard: Shard) -> Iterator[pq.ParquetFile]:
    try:
        with dataset.open_file(shard.key) as file:
            yield pq.ParquetFile(file, pre_buffer=is_s3(dataset.location))
    except UNREADABLE as error:
        raise _blame(dataset, shard, error) from error


def _blame(dataset: Dataset, shard: Shard, error: Exception) -> DatasetError:
    return DatasetError(
        f"Cannot read {dataset.location}/{shard.key}: {error}. If version {dataset.version} was vacuumed, "
        "open a later one. Otherwise run `faceshard verify` on the dataset."
    )
