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
from workers.source import Source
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
