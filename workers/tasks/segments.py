"""A long video in segments, with the frame numbers, times and tracks that one pass would give.

Segments are cut on a grid of times from the recipe. Each also decodes a little before and after
its own frames, and neighbours must agree on the frames at their joint. Numbering and linking wait
for the join, which sees all frames in order.
"""

import hashlib
import json
import math
from collections.abc import Iterable, Iterator
from dataclasses import asdict
from itertools import chain

import numpy as np

from faceshard.store import layout
from faceshard.store.manifest import Part
from faceshard.store.shards import read_rows
from faceshard.workers.decode.ahead import read_ahead
from faceshard.workers.decode.media import Media, open_media
from faceshard.workers.decode.picture import Frame
from faceshard.workers.decode.video import Video
from faceshard.workers.detect.detector import Detector
from faceshard.workers.detect.faces import COLUMNS
from faceshard.workers.extract import cropped_frames
from faceshard.workers.faces.align import Crop, CroppedFrame
from faceshard.workers.faces.quality import Quality
from faceshard.workers.faces.rows import write_frames
from faceshard.workers.shards.integrity import has_checksum
from faceshard.workers.shards.status import SourceStatus
from faceshard.workers.shards.writer import PartWriter, writing
from faceshard.workers.storage.base import Store
from faceshard.workers.tasks.messages import Job, Join, Segment, SegmentResult
from faceshard.workers.tasks.meter import Meter
from faceshard.workers.track.link import link_tracks

_LEAD_IN_SECONDS = 1.0  # for the tracker and the cut detector to settle
_SEEK_EARLY_SECONDS = 5.0  # a seek may land after its target where frames refer across keyframes
_MOST_SEGMENTS = 2000  # beyond this, the length in the header is not believed
_JOINT_FRAMES = 8


def segment_count(media: Media, job: Job) -> int:
    recipe = job.recipe
    only_faces = recipe.clips.mode == recipe.audio.mode == "none" and not recipe.dedup.enabled
    plain = recipe.faces.enabled and only_faces and not recipe.faces.smooth
    if plain and isinstance(media, Video) and media.seeks_exactly:
        count = int(media.seconds // recipe.decode.segment_seconds)
        if 1 < count <= _MOST_SEGMENTS:
            return count
    return 1


def run_segment(task: Segment, job: Job, detector: Detector, meter: Meter, on_device: bool) -> SegmentResult:
    identity = json.dumps([task.source.name, task.source.size, task.source.stamp, task.number, job.made_with])
    receipt = f"{layout.RECEIPTS}/{job.version}/{hashlib.sha256(identity.encode()).hexdigest()}.segment"
    if result := _adopted(job.store, receipt, meter):
        return result
    result = _run(task, job, detector, meter, on_device)
    if result.part:
        with writing(job.store):
            job.store.write(receipt, json.dumps(asdict(result)).encode())
    return result


def _adopted(store: Store, receipt: str, meter: Meter) -> SegmentResult | None:
    """What an interrupted run left, unless any of it has been damaged or deleted since."""
    try:
        fields = json.loads(store.read(receipt))
        part = Part.from_dict(fields["part"])
        result = SegmentResult(**fields | {"part": part, "size": tuple(fields["size"])})
    except (FileNotFoundError, ValueError, KeyError, TypeError):
        return None
    shards = meter.timed("hash", part.shards)
    return result if all(has_checksum(store, shard.key, shard.sha256) for shard in shards) else None


def _run(task: Segment, job: Job, detector: Detector, meter: Meter, on_device: bool) -> SegmentResult:
    seconds = job.recipe.decode.segment_seconds
    bounds = _Bounds(
        task.number * seconds, (task.number + 1) * seconds if task.number + 1 < task.of else math.inf
    )
    with (
        open_media(task.source, job.recipe) as video,
        job.writer() as writer,
    ):
        assert isinstance(video, Video)
        meter.frames_left = round(seconds * video.fps)
        with read_ahead(video.frames(bounds.start - _SEEK_EARLY_SECONDS), enabled=on_device) as decoded:
            frames = meter.timed("decode", bounds.cover(decoded, meter))
            for frame in cropped_frames(frames, detector, job.recipe, meter):
                if bounds.start <= frame.time < bounds.end:
                    writer.add("segment", _to_row(frame))
                    meter.count_frame()
        if video.damage or not video.times_are_true:
            return SegmentResult(None)
        return SegmentResult(
            writer.finish(),
            _digest(bounds.opening),
            _digest(bounds.following),
            video.size,
            video.fps,
            video.header_frames,
        )


class _Bounds:
    def __init__(self, start: float, end: float) -> None:
        self.start, self.end = start, end
        self.opening: list[bytes] = []
        self.following: list[bytes] = []

    def cover(self, frames: Iterable[Frame], meter: Meter) -> Iterator[Frame]:
        """The segment's frames and a few on each side, noting those just after each bound."""
        previous = None
        for frame in frames:
            meter.tick()
            if frame.time < self.start - _LEAD_IN_SECONDS:
                previous = frame
                continue
            if previous:  # so that even at a very slow frame rate the first own frame is no cut
                yield previous
                previous = None
            for bound, hashes in ((self.start, self.opening), (self.end, self.following)):
                if frame.time >= bound and len(hashes) < _JOINT_FRAMES:
                    pixels = frame.picture.resized(frame.picture.size)
                    hashes.append(hashlib.sha256(pixels.tobytes() + repr(frame.time).encode()).digest())
            yield frame
            if len(self.following) == _JOINT_FRAMES:
                return


def _digest(hashes: list[bytes]) -> str:
    return hashlib.sha256(b"".join(hashes)).hexdigest()


def join_segments(writer: PartWriter, status: SourceStatus, task: Join, job: Job, meter: Meter) -> None:
    frames = meter.timed("track", link_tracks(_joined_frames(task, job), job.recipe.tracks))
    write_frames(writer, status, frames, job.recipe.faces.extension)
    last = task.segments[-1]
    status.size, status.fps, status.header_frames = last.size, last.fps, last.header_frames


def _joined_frames(task: Join, job: Job) -> Iterator[CroppedFrame]:
    shards = chain.from_iterable(segment.part.shards for segment in task.segments if segment.part)
    for index, row in enumerate(read_rows(job.store, shards)):
        columns = zip(row["faces"], row["aligned"], row["cropped"], strict=True)
        yield CroppedFrame(index, row["time"], row["cut"], [_unpacked(*column) for column in columns])


def _unpacked(numbers: list[float], aligned: bytes, cropped: bytes) -> Crop:
    face, transform, quality = np.split(np.array(numbers), [COLUMNS, COLUMNS + 6])
    return Crop(face, transform.reshape(2, 3), aligned, cropped, quality=Quality(*quality.tolist()))


def _to_row(frame: CroppedFrame) -> dict[str, object]:
    return {
        "time": frame.time,
        "cut": frame.cut,
        "faces": [[*crop.face, *crop.transform.ravel(), *(crop.quality or ())] for crop in frame.crops],
        "aligned": [crop.aligned for crop in frame.crops],
        "cropped": [crop.cropped for crop in frame.crops],
    }
