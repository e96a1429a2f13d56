"""Cropping again from stored landmarks, when only the size, format, template or smoothing has changed."""

from collections.abc import Callable, Iterable, Iterator

import numpy as np
import pyarrow.compute as pc

from faceshard.schemas import tables
from faceshard.store.columns import spans
from faceshard.store.shards import read_rows, read_table
from faceshard.workers.decode.picture import Frame
from faceshard.workers.detect.faces import BOX, COLUMNS, LANDMARKS, SCORE
from faceshard.workers.faces.align import TrackedFrame
from faceshard.workers.shards.integrity import check_sound
from faceshard.workers.storage.base import Store
from faceshard.workers.tasks.messages import Keep

_NEEDED = ("source", "frame", "track", "score", "box", "landmarks", "raw_landmarks")


class StoredFaces:
    """The faces of some sources of a part, without their pictures, by the sources' present names."""

    def __init__(self, store: Store, keep: Keep, tick: Callable[[], None]) -> None:
        assert keep.sources
        ledger, faces = keep.part.of("ledger"), keep.part.of("faces")
        check_sound(store, (*ledger, *faces), tick)
        self._old_names = {source.name: old for old, source in keep.sources.items()}
        self._hashes = {row["source"]: row["sha256"] for row in read_rows(store, ledger)}
        self._table = read_table(store, faces, tables.TABLES["faces"].schema(_NEEDED))
        self._spans = dict(spans(self._table))

    def sha256(self, name: str) -> str:
        return self._hashes[self._old_names[name]]

    def tracked(self, name: str, frames: Iterable[Frame]) -> Iterator[TrackedFrame]:
        """Each frame with the faces that the detector found in it, before any smoothing."""
        rows = self._table[self._spans[self._old_names[name]]].to_batches()[0]
        numbers, tracks = rows["frame"].to_numpy(), rows["track"].to_numpy()
        raw = pc.coalesce(rows["raw_landmarks"], rows["landmarks"].cast(rows["raw_landmarks"].type))
        faces = np.zeros((len(rows), COLUMNS), np.float32)
        faces[:, SCORE] = rows["score"].to_numpy()
        for place, column in ((BOX, rows["box"]), (LANDMARKS, raw)):
            faces[:, place] = column.flatten().to_numpy().reshape(len(rows), -1)

        for frame in frames:
            here = slice(*np.searchsorted(numbers, [frame.index, frame.index + 1]))
            by_track = dict(zip(tracks[here].tolist(), faces[here].astype(np.float64), strict=True))
            yield TrackedFrame(frame, False, by_track, {})
