"""Reading videos' stored features a block at a time, because those of 562,000 videos take 4.6 GB."""

import tempfile
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager

import numpy as np
from numpy.typing import NDArray

from faceshard.schemas.tables import FEATURES
from faceshard.store.manifest import Part
from faceshard.store.shards import read_batches
from faceshard.workers.shards.writer import writing
from faceshard.workers.storage.base import Store

Named = tuple[list[str], NDArray[np.float32]]
"""Some videos' names, and their features."""

_PARTS_AT_ONCE = 16
_BLOCK = 1024  # a part holds few videos, and searching for a few at a time is slow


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
    with writing(store), tempfile.TemporaryFile(dir=store.scratch()) as file:
        # The rows are written as a file. Assigning through the map would kill the process on a full disk.
        for name, features in _rows(store, parts, positions):
            file.seek(positions[name] * features.nbytes)
            file.write(features.data)
        file.flush()
        yield np.asarray(np.memmap(file, np.float32, "r", shape=(len(names), FEATURES)))


def _rows(
    store: Store, parts: Sequence[Part], wanted: Collection[str]
) -> Iterator[tuple[str, NDArray[np.float32]]]:
    for start in range(0, len(parts) if wanted else 0, _PARTS_AT_ONCE):
        some = parts[start : start + _PARTS_AT_ONCE]
        for batches in store.each(lambda part: [*read_batches(store, part.of("embeddings"))], some):
            for batch in batches:
                block = batch["features"].flatten().to_numpy().reshape(-1, FEATURES)
                for name, features in zip(batch["source"].to_pylist(), block, strict=True):
                    if name in wanted:
                        yield name, features
