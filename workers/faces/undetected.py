"""Faces that need no detector: ready-made crops, and those whose landmarks a dataset gives."""

import io
import os
from typing import Any

import numpy as np

from faceshard.schemas.recipe import Recipe
from faceshard.workers.decode.limits import BadSource
from faceshard.workers.decode.photo import ImageSequence, Photo
from faceshard.workers.detect.faces import COLUMNS, POINTS, SCORE
from faceshard.workers.faces.align import crop_faces
from faceshard.workers.faces.rows import write_frames
from faceshard.workers.shards.status import SourceStatus
from faceshard.workers.shards.writer import PartWriter
from faceshard.workers.tasks.meter import Meter
from faceshard.workers.track.find import Sighting
from faceshard.workers.track.link import number_faces


def write_ready_made(writer: PartWriter, status: SourceStatus, recipe: Recipe, meter: Meter) -> None:
    """Each picture's own bytes. It is decoded only to be sure that a trainer can do so too."""
    source = status.source
    if source.kind == "video":
        raise BadSource("it is a video, and faces.ready_made takes pictures of cropped faces")
    latest: dict[str, Any] = {}

    def read(member: str | None) -> io.BytesIO:
        with source.open(member) as file:
            latest.update(bytes=file.read(), path=member or os.path.basename(source.name))
        return io.BytesIO(latest["bytes"])

    media = (
        ImageSequence(source.members, read, recipe.decode.sequence_fps)
        if source.members
        else Photo(read(None))
    )
    meter.frames_left = media.expected_frames
    for frame in meter.timed("decode", media.frames()):
        where = {"source": source.name, "frame": frame.index, "time": frame.time}
        aligned = {
            "bytes": latest["bytes"],
            "path": f"{frame.index:06d}_0{os.path.splitext(latest['path'])[1]}",
        }
        writer.add("frames", where | {"faces": 1})
        writer.add("faces", where | {"track": 0, "aligned": aligned, "split": status.split})
        status.frames = status.faces = status.frames + 1
        meter.count_frame()
    status.size, status.fps, status.error = media.size, media.fps, media.damage


def write_given(writer: PartWriter, status: SourceStatus, recipe: Recipe, meter: Meter) -> None:
    """A photo's faces, aligned on the landmarks that came with its labels."""
    given = np.frombuffer(status.source.given, "<f4").reshape(-1, POINTS.stop)
    faces = np.zeros((len(given), COLUMNS))
    faces[:, POINTS], faces[:, SCORE] = given, 1
    with meter.stage("decode"), status.source.open() as file:
        photo = Photo(file)
    sightings = (Sighting(frame, False, faces) for frame in photo.frames())
    write_frames(writer, status, number_faces(crop_faces(sightings, recipe.faces)), recipe.faces.extension)
    meter.count_frame()
    status.size = photo.size
