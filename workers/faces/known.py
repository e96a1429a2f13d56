"""Faces that need no detector: stored by an earlier pass, given with a photo's labels, or ready-made."""

import os
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import islice, zip_longest

import numpy as np

from faceshard.store.shards import Row
from faceshard.workers.decode.media import Reading
from faceshard.workers.decode.picture import Frame
from faceshard.workers.detect.faces import COLUMNS, POINTS, SCORE
from faceshard.workers.shards.rows import Mismatch
from faceshard.workers.track.find import NO_PICTURE, Sighting

TRACKED_COLUMNS = ("track", "score", "box", "landmarks", "raw_landmarks")


def in_frames(known: Iterable[Sighting], frames: Iterable[Frame]) -> Iterator[Sighting]:
    """Give each known sighting its frame's pixels."""
    for sighting, frame in zip_longest(known, frames):
        if not (
            sighting and frame and (sighting.frame.index, sighting.frame.time) == (frame.index, frame.time)
        ):
            raise Mismatch
        yield replace(sighting, frame=frame)


def detected_faces(rows: Iterable[Row]) -> Iterator[Sighting]:
    """Read back the rows of `detections` or `segment`."""
    for row in rows:
        faces = np.frombuffer(row["faces"], "<f4").reshape(-1, COLUMNS).astype(np.float64)
        frame = Frame(row["frame"], row["time"], NO_PICTURE)
        yield Sighting(frame, faces, crops=row.get("crops"), patches=row["patches"])


def tracked_faces(frames: Iterable[Row], faces: Iterator[Row]) -> Iterator[Sighting]:
    """Read back the rows of `frames` and `faces`, with the landmarks as they were before any smoothing."""
    for frame in frames:
        rows = list(islice(faces, frame["faces"]))
        numbers = [
            [*row["box"], *(row["raw_landmarks"] or row["landmarks"]), row["score"], 0] for row in rows
        ]
        yield Sighting(
            Frame(frame["frame"], frame["time"], NO_PICTURE),
            faces=np.array(numbers, np.float64).reshape(-1, COLUMNS),
            tracks=[row["track"] for row in rows],
        )


def given_faces(given: bytes) -> Iterator[Sighting]:
    """Read the boxes and landmarks of `Source.given`."""
    points = np.frombuffer(given, "<f4").reshape(-1, POINTS.stop)
    faces = np.zeros((len(points), COLUMNS))
    faces[:, POINTS], faces[:, SCORE] = points, 1
    yield Sighting(Frame(0, 0.0, NO_PICTURE), faces=faces)


def ready_made_faces(frames: Iterable[Frame], reading: Reading) -> Iterator[Sighting]:
    """Take each picture's own bytes as its face. It is decoded only to be sure that a trainer can too."""
    for frame in frames:
        name, content = reading.latest_file
        yield Sighting(
            frame, tracks=[0], crops=[{"aligned": {"bytes": content, "path": os.path.splitext(name)[1]}}]
        )
