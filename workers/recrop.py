"""Cropping again from stored landmarks, when only the size, format, template or smoothing has changed."""

from collections.abc import Callable, Iterable, Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from schemas import tables
from workers.align import TrackedFrame
from workers.decode.picture import Frame
from workers.detect.faces import BOX, COLUMNS, LANDMARKS, SCORE
from workers.store.base import Store
from workers.store.columns import conformed
from workers.store.integrity import check_sound
from workers.store.reading import read_batches, read_rows
from workers.tasks import Keep

_NEEDED = ("source", "frame", "track", "score", "box", "landmarks", "raw_landmarks")
_SCHEMA = tables.schema_of(column for column in tables.FACES if column.name in _NEEDED)


class StoredFaces:
    """The faces of some sources of a part, without their pictures, by the sources' present names."""

    def __init__(self, store: Store, keep: Keep, tick: Callable[[], None]) -> None:
        assert keep.sources
        ledger, faces = keep.part.of("ledger"), keep.part.of("faces")
        check_sound(store, (*ledger, *faces), tick)
        self._old_names = {source.name: old for old, source in keep.sources.items()}
        self._hashes = {row["source"]: row["sha256"] for row in read_rows(store, ledger)}
        stored = pa.Table.from_batches(read_batches(store, faces, _NEEDED))
        self._table = conformed(stored, _SCHEMA).combine_chunks()  # format 1 has no `raw_landmarks`
        runs = pc.run_end_encode(self._table["source"].chunk(0))
        ends = runs.run_ends.to_pylist()
        self._spans = dict(zip(runs.values.to_pylist(), zip([0, *ends], ends, strict=False), strict=True))

    def sha256(self, name: str) -> str:
        return self._hashes[self._old_names[name]]

    def tracked(self, name: str, frames: Iterable[Frame]) -> Iterator[TrackedFrame]:
        """Each frame with the faces that the detector found in it, before any smoothing."""
        start, end = self._spans[self._old_names[name]]
        rows = self._table.slice(start, end - start).to_batches()[0]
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
