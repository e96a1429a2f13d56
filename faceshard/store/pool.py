"""Shards kept open for the many small reads that training makes."""

import os
from collections.abc import Callable, Iterable
from functools import lru_cache
from typing import Any

import pyarrow as pa
from PIL import Image

from faceshard.errors import DatasetError
from faceshard.store.files import Files, R, T
from faceshard.store.location import is_s3
from faceshard.store.manifest import Shard
from faceshard.store.shards import as_parquet, unreadable

UNREADABLE = (OSError, ValueError, DatasetError, pa.ArrowException, Image.DecompressionBombError)
_OPEN_FILES = 128
_FOOTERS = 8  # a parsed footer takes megabytes


class ShardPool:
    """Numbers the shards of any datasets, and reads from them by number. Each process opens its own files."""

    def __init__(self) -> None:
        self._shards: list[tuple[Files, Shard]] = []
        self._remote: Files | None = None
        self._caches: dict[int, tuple[Callable[[int], Any], Callable[[int], Any]]] = {}

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_caches": {}}

    def add(self, files: Files, shard: Shard) -> int:
        self._shards.append((files, shard))
        self._remote = files if is_s3(files.location) else self._remote
        return len(self._shards) - 1

    def read_bytes(self, number: int, start: int, size: int) -> bytes:
        return self._cache()[0](number).read_at(size, start)

    def read_group(self, number: int, group: int, columns: list[str]) -> pa.Table:
        """Read one row group. Columns that the shard lacks are left out."""
        parquet = as_parquet(self._shards[number][0], *(cached(number) for cached in self._cache()))
        return parquet.read_row_group(group, columns, use_threads=False)

    def each(self, function: Callable[[T], R], items: Iterable[T]) -> Iterable[R]:
        """Map a function over some items, several at a time if any shard is on S3."""
        return self._remote.each(function, items) if self._remote else map(function, items)

    def blame(self, number: int, error: Exception) -> DatasetError:
        return unreadable(*self._shards[number], error)

    def _cache(self) -> tuple[Callable[[int], Any], Callable[[int], Any]]:
        if (process := os.getpid()) not in self._caches:
            shards = self._shards  # not `self`, or a cycle would keep the files open
            kept = lru_cache(_OPEN_FILES)(lambda number, _: shards[number][0].open(shards[number][1].key))

            def file(number: int) -> Any:
                return kept(number, shards[number][0].renewals())

            footer = lru_cache(_FOOTERS)(lambda at: as_parquet(shards[at][0], file(at), None).metadata)
            self._caches[process] = file, footer
        return self._caches[process]
