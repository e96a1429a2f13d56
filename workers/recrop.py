"""Cropping again from stored landmarks, when only the size, format or template has changed."""

from collections.abc import Iterable, Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from schemas.sections.faces import FaceRecipe
from workers.align import CroppedFrame, crop_faces
from workers.decode.picture import Frame
from workers.detect.faces import COLUMNS
from workers.meter import Meter
from workers.store.base import Store
from workers.store.shards import read_batches, read_rows
from workers.tasks import Keep
from workers.track.find import Sighting


class StoredFaces:
    """The faces of some sources of a part, without their pictures, by the sources' present names."""

    def __init__(self, store: Store, keep: Keep) -> None:
        assert keep.sources
        self._old_names = {source.name: old for old, source in keep.sources.items()}
        self._hashes = {row["source"]: row["sha256"] for row in read_rows(store, keep.part.of("ledger"))}
        columns = ["source", "frame", "track", "score", "box", "landmarks"]
        self._table = pa.Table.from_batches(
            read_batches(store, keep.part.of("faces"), columns)
        ).combine_chunks()
        runs = pc.run_end_encode(self._table["source"].chunk(0))
        ends = runs.run_ends.to_pylist()
        self._spans = dict(zip(runs.values.to_pylist(), zip([0, *ends], ends, strict=False), strict=True))

    def sha256(self, name: str) -> str:
        return self._hashes[self._old_names[name]]

    def crop(
        self, name: str, frames: Iterable[Frame], recipe: FaceRecipe, meter: Meter
    ) -> Iterator[CroppedFrame]:
        start, end = self._spans[self._old_names[name]]
        rows = self._table.slice(start, end - start).to_batches()[0]
        numbers, tracks = rows["frame"].to_numpy(), rows["track"].to_numpy()
        columns = [
            rows[column].flatten().to_numpy().reshape(len(rows), -1) for column in ("box", "landmarks")
        ]
        columns.append(rows["score"].to_numpy()[:, None])

        for frame in frames:
            here = slice(*np.searchsorted(numbers, [frame.index, frame.index + 1]))
            faces = np.zeros((len(tracks[here]), COLUMNS))
            faces[:, :-1] = np.hstack([column[here] for column in columns])
            with meter.stage("crop"):
                (cropped,) = crop_faces([Sighting(frame, False, faces)], recipe)
            for crop, track in zip(cropped.crops, tracks[here].tolist(), strict=True):
                crop.track = track
            yield cropped
