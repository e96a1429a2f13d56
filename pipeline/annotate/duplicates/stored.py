"""Reading stored features and signatures a little at a time, because a large dataset's take gigabytes."""

import os
import tempfile
from collections.abc import Callable, Collection, Hashable, Iterator, Sequence
from contextlib import contextmanager
from typing import IO, Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from faceshard.schemas.tables import FEATURES
from faceshard.store.files import T
from faceshard.store.manifest import Part
from faceshard.store.shards import read_batches, read_rows, read_rows_at
from faceshard.workers.clips.signature import Signature
from faceshard.workers.shards.writer import writing
from faceshard.workers.storage.base import Store

Named = tuple[list[str], NDArray[np.float32]]
"""Some videos' names, and their features."""

_PARTS_AT_ONCE = 16
_BLOCK = 1024  # a part holds few videos, and searching for a few at a time is slow


class Shelf:
    """Arrays by key, which lie in a scratch file so that they need not fit in RAM."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self._places: dict[Hashable, tuple[int, tuple[int, ...], np.dtype[Any]]] = {}

    def __getitem__(self, key: Hashable) -> NDArray[Any]:
        offset, shape, dtype = self._places[key]
        self._file.seek(offset)
        self._file.readinto(array := np.empty(shape, dtype))  # type: ignore[attr-defined]
        return array

    def get(self, key: Hashable, make: Callable[[], NDArray[Any]]) -> NDArray[Any]:
        """Return the array with this key, which is made and stored on first use."""
        if key not in self._places:
            array = make()
            self._places[key] = self._file.seek(0, os.SEEK_END), array.shape, array.dtype
            self._file.write(array.tobytes())
        return self[key]


@contextmanager
def scratch_file(store: Store) -> Iterator[IO[bytes]]:
    with writing(store), tempfile.TemporaryFile(dir=store.scratch()) as file:
        yield file


def read_signatures(
    store: Store, parts: Sequence[Part], wanted: Collection[str]
) -> Iterator[tuple[str, Signature]]:
    """Yield the signatures that `parts` hold of these sources. Only their row groups are read."""

    def read(part: Part) -> list[tuple[str, Signature]]:
        shards = part.of("signatures")
        places = [
            place for place, row in enumerate(read_rows(store, shards, ["source"])) if row["source"] in wanted
        ]
        rows = read_rows_at(store, shards, places, ["source", *Signature._fields])
        return [(row.pop("source"), Signature(**row)) for row in rows]

    return _from_each(store, parts, read)


def read_features(store: Store, parts: Sequence[Part], wanted: Collection[str]) -> Iterator[Named]:
    names: list[str] = []
    rows: list[NDArray[np.float32]] = []
    for name, features in _rows(store, parts, wanted):
        names.append(name)
        rows.append(features)
        if len(names) == _BLOCK:
            yield names, np.stack(rows)
            names, rows = [], []
    if names:
        yield names, np.stack(rows)


@contextmanager
def mapped_features(
    store: Store, parts: Sequence[Part], names: Sequence[str]
) -> Iterator[NDArray[np.float32]]:
    """Yield the features of `names`, in order, mapped from a scratch file so they need not fit in RAM."""
    positions = {name: position for position, name in enumerate(names)}
    with scratch_file(store) as file:
        # The rows are written as a file. Assigning through the map would kill the process on a full disk.
        for name, features in _rows(store, parts, positions):
            file.seek(positions[name] * features.nbytes)
            file.write(features.data)
        file.flush()
        yield np.asarray(np.memmap(file, np.float32, "r", shape=(len(names), FEATURES)))


def _rows(
    store: Store, parts: Sequence[Part], wanted: Collection[str]
) -> Iterator[tuple[str, NDArray[np.float32]]]:
    def read(part: Part) -> list[pa.RecordBatch]:
        return list(read_batches(store, part.of("embeddings")))

    for batch in _from_each(store, parts if wanted else (), read):
        block = batch["features"].flatten().to_numpy().reshape(-1, FEATURES)
        for name, features in zip(batch["source"].to_pylist(), block, strict=True):
            if name in wanted:
                yield name, features


def _from_each(store: Store, parts: Sequence[Part], read: Callable[[Part], list[T]]) -> Iterator[T]:
    """Yield all that `read` gives for each part, holding only a few parts' worth at a time."""
    for start in range(0, len(parts), _PARTS_AT_ONCE):
        for some in store.each(read, parts[start : start + _PARTS_AT_ONCE]):
            yield from some
