"""The data's path, from a source's bytes to its rows."""

from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from faceshard.schemas.recipe import Recipe
from faceshard.workers.clips.cut import cut_face_windows, cut_windows
from faceshard.workers.clips.picks import Features, RandomClip
from faceshard.workers.clips.rows import ClipWriter, write_sound
from faceshard.workers.decode.media import Media, Reading, open_media
from faceshard.workers.decode.photo import Photo
from faceshard.workers.decode.picture import Frame
from faceshard.workers.decode.source import Source
from faceshard.workers.detect.detector import Detector
from faceshard.workers.faces.align import CroppedFrame, TrackedFrame, crop_faces, crop_tracks
from faceshard.workers.faces.recrop import StoredFaces
from faceshard.workers.faces.rows import write_frames
from faceshard.workers.inference.embedder import Embedder
from faceshard.workers.inference.models import Models
from faceshard.workers.shards.status import SourceStatus
from faceshard.workers.shards.writer import PartWriter
from faceshard.workers.tasks.meter import Meter
from faceshard.workers.track.find import Sighting, find_faces
from faceshard.workers.track.link import link_sightings, link_tracks, number_faces
from faceshard.workers.track.smooth import smooth_tracks


def write_source(
    writer: PartWriter,
    status: SourceStatus,
    media: Media,
    models: Models,
    recipe: Recipe,
    meter: Meter,
    stored: StoredFaces | None,
) -> None:
    """Add the source's rows to every table but `sources`, and fill in its `status`.

    With `stored`, its faces are cropped again instead of detected.
    """
    source, moves = status.source, status.source.kind != "photo"
    mode = recipe.clips.mode if moves else "none"
    smooths = moves and (mode == "faces" or (recipe.faces.enabled and recipe.faces.smooth))
    assert status.sha256
    random = RandomClip(recipe, status.sha256, meter) if mode == "random" else None
    features = Features(recipe.dedup.frames, models.embedder, meter) if moves and models.embedder else None

    with Reading(source, media, recipe, [pick for pick in (random, features) if pick], meter) as reading:
        clips = ClipWriter(writer, status, reading, recipe, meter)
        frames = reading.frames(ahead=moves and models.on_device)
        if mode == "windows":
            frames = cut_windows(frames, recipe, clips.write, meter)

        if stored or smooths:
            if stored:
                tracked = stored.tracked(source.name, frames)
            else:
                sightings = _sightings(frames, models.detector, recipe, meter)
                tracked = meter.timed("track", link_sightings(sightings, recipe.tracks))
            if smooths:
                tracked = meter.timed("track", smooth_tracks(tracked, recipe.faces.smooth_seconds))
            if mode == "faces":
                tracked = cut_face_windows(tracked, recipe, clips.write, meter)
            _write_tracks(writer, status, tracked, recipe, meter)
        elif recipe.faces.enabled:
            cropped = _linked(cropped_frames(frames, models.detector, recipe, meter), media, recipe, meter)
            write_frames(writer, status, cropped, recipe.faces.extension)
        elif mode == "windows":
            deque(frames, maxlen=0)
        else:
            reading.picks_only()

        if random:
            clips.write(random.clip(), None)
        if features:
            row = {"source": source.name, "sha256": status.sha256, "features": features.features()}
            writer.add("embeddings", row)
        if recipe.audio.mode == "source" and source.kind == "video":
            write_sound(writer, status, reading, meter)
        media, status.frames = reading.media, reading.count
        status.size, status.fps, status.error = media.size, media.fps, media.damage
        status.header_frames = media.header_frames


def source_features(source: Source, recipe: Recipe, embedder: Embedder, meter: Meter) -> NDArray[np.float32]:
    """What `write_source` puts in `embeddings`, for a video or sequence that is only compared with."""
    features = Features(recipe.dedup.frames, embedder, meter)
    with open_media(source, recipe) as media, Reading(source, media, recipe, [features], meter) as reading:
        reading.picks_only()
    return features.features()


def cropped_frames(
    frames: Iterable[Frame], detector: Detector | None, recipe: Recipe, meter: Meter
) -> Iterator[CroppedFrame]:
    return meter.timed("crop", crop_faces(_sightings(frames, detector, recipe, meter), recipe.faces))


def _sightings(
    frames: Iterable[Frame], detector: Detector | None, recipe: Recipe, meter: Meter
) -> Iterator[Sighting]:
    assert detector
    return meter.timed("detect", find_faces(frames, detector, recipe.detector))


def _linked(
    frames: Iterable[CroppedFrame], media: Media, recipe: Recipe, meter: Meter
) -> Iterator[CroppedFrame]:
    if isinstance(media, Photo):
        return number_faces(frames)
    return meter.timed("track", link_tracks(frames, recipe.tracks))


def _write_tracks(
    writer: PartWriter, status: SourceStatus, frames: Iterable[TrackedFrame], recipe: Recipe, meter: Meter
) -> None:
    if not recipe.faces.enabled:
        deque(frames, maxlen=0)  # for the clips that are cut on the way
        return
    if not recipe.faces.smooth:
        frames = (replace(frame, steadied={}) for frame in frames)
    cropped = meter.timed("crop", crop_tracks(frames, recipe.faces))
    write_frames(writer, status, cropped, recipe.faces.extension)
