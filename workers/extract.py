"""The data's path, from a source's bytes to its rows."""

from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager

from schemas.recipe import Recipe
from workers.align import CroppedFrame, crop_faces
from workers.decode.photo import ImageSequence, Photo
from workers.decode.picture import Frame
from workers.decode.video import Video
from workers.detect.detector import Detector
from workers.meter import Meter
from workers.models import Models
from workers.recrop import StoredFaces
from workers.rows import write_frames
from workers.source import Source
from workers.store.shards import PartWriter
from workers.store.status import SourceStatus
from workers.track.find import find_faces
from workers.track.link import link_tracks, number_faces

Media = Video | Photo | ImageSequence


@contextmanager
def open_media(source: Source, recipe: Recipe) -> Iterator[Media]:
    if source.kind == "sequence":
        yield ImageSequence(source.members, source.open, recipe.decode.sequence_fps)
        return
    with source.open() as file:
        if source.kind == "photo":
            yield Photo(file)
        else:
            with closing(Video(file)) as video:
                yield video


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
    if stored:
        frames = stored.crop(status.source.name, media.frames(), recipe.faces, meter)
    else:
        assert models.detector
        frames = face_frames(media, models.detector, recipe, meter)
    write_frames(writer, status, frames, recipe.faces.extension)
    status.size, status.fps, status.error = media.size, media.fps, media.damage


def face_frames(media: Media, detector: Detector, recipe: Recipe, meter: Meter) -> Iterator[CroppedFrame]:
    """Every frame, in order, with its faces cropped and linked into tracks."""
    cropped = cropped_frames(media.frames(), detector, recipe, meter)
    if isinstance(media, Photo):
        return number_faces(cropped)
    return meter.timed("track", link_tracks(cropped, recipe.tracks))


def cropped_frames(
    frames: Iterable[Frame], detector: Detector, recipe: Recipe, meter: Meter
) -> Iterator[CroppedFrame]:
    decoded = meter.timed("decode", frames)
    sightings = meter.timed("detect", find_faces(decoded, detector, recipe.detector))
    for frame in meter.timed("crop", crop_faces(sightings, recipe.faces)):
        meter.count_frame()
        yield frame
