"""A video file's frames, in one forward pass. A frame's number is its position in that pass."""

from collections.abc import Container, Iterator
from typing import BinaryIO

import av

from faceshard.workers.decode.colour import PictureMaker
from faceshard.workers.decode.damage import IntactFrames
from faceshard.workers.decode.deinterlace import deinterlace
from faceshard.workers.decode.demuxer import Demuxer
from faceshard.workers.decode.ffmpeg import seek
from faceshard.workers.decode.limits import MAX_VIDEO_PIXELS, BadSource, check_pixels
from faceshard.workers.decode.packets import Packets
from faceshard.workers.decode.picture import Frame, Picture

LONGEST_STEP_SECONDS = 10  # where a clock may jump, a longer step is a jump, as in FFmpeg's own tools


class Video:
    """An open video. Its size and origin are known after its first frame, and its damage after its last."""

    def __init__(self, file: BinaryIO) -> None:
        self.demuxer = demuxer = Demuxer(file)  # of the recording that is being read
        stream = demuxer.stream
        self.size = (0, 0)  # the first frame's upright width and height, into which all others are fitted
        self.damage: str | None = None  # why frames are missing
        self.unread = demuxer.unread
        self.times_are_true = True  # every time so far is the file's own, and none is a repair
        self.origin_seconds = 0.0  # the first frame's own timestamp
        self.fps = demuxer.frame_rate()
        # Headers often state the length wrongly, so these three are good only for estimates.
        self.seconds = max(demuxer.container.duration or 0, 0) / av.time_base
        self.expected_frames = round(self.seconds * self.fps)
        self.header_frames = stream.frames or None
        self.codec = stream.codec_context.codec.canonical_name
        self.stored_pixels = stream.codec_context.width * stream.codec_context.height
        self.tick_seconds, self.seeks_exactly = demuxer.tick_seconds, demuxer.seeks_exactly

    def close(self) -> None:
        self.demuxer.close()

    def frames(self, from_seconds: float = 0.0) -> Iterator[Frame]:
        """Yield every frame up to any damage.

        With `from_seconds`, start at a keyframe near that time. Times are still the video's own, but `index`
        then counts from that keyframe.
        """
        for index, (time, picture) in enumerate(self._timed_pictures(from_seconds)):
            yield Frame(index, time, picture)

    def frames_from(self, key_stamp: int, needed: Container[int] | None) -> Iterator[tuple[float, Picture]]:
        """Yield times and pictures from the keyframe with this timestamp on. Frame 0 must have been read.

        A frame whose timestamp is not `needed` is decoded only if another refers to it. The frames end early
        at anything that a straight decode might show differently.
        """
        if not seek(self.demuxer.container, key_stamp, self.demuxer.stream):
            return
        for frame in IntactFrames(Packets(self.demuxer, key_stamp), needed):
            if frame.pts is None or frame.interlaced_frame:
                return
            if frame.pts >= key_stamp:  # earlier frames refer to frames that were skipped
                yield (frame.pts - self._origin) * self.tick_seconds, self._maker.picture(frame)

    def _timed_pictures(self, from_seconds: float) -> Iterator[tuple[float, Picture]]:
        decoded = self._decoded()
        first = next(decoded, None)
        if first is None:
            raise BadSource(f"no frame could be decoded: {self.damage or 'the video is empty'}")
        self._maker = maker = PictureMaker(self.demuxer)
        picture = maker.picture(first)
        self.size = picture.size
        check_pixels(*self.size, MAX_VIDEO_PIXELS)
        self._origin = first.pts or 0
        self.origin_seconds = self._origin * self.tick_seconds
        clock = _Clock(self.demuxer, self.fps, 0.0)

        if from_seconds > 0:
            if not seek(self.demuxer.container, clock.seek(first, from_seconds), self.demuxer.stream):
                raise BadSource(f"it cannot be read from {from_seconds:g} s on")
            decoded = self._decoded()
        else:
            yield clock.time(first), picture
        while True:
            for frame in decoded:
                time = clock.time(frame)
                self.times_are_true &= not clock.repaired
                yield time, maker.picture(frame)
            if self.damage or not self._open_following():
                return
            decoded, clock = self._decoded(), _Clock(self.demuxer, self.fps, clock.end)
            maker = PictureMaker(self.demuxer, self.size)

    def _decoded(self) -> Iterator[av.VideoFrame]:
        intact = IntactFrames(Packets(self.demuxer))
        yield from deinterlace(intact)
        self.damage = intact.damage

    def _open_following(self) -> bool:
        try:
            following = self.demuxer.following()
        except BadSource as error:
            self.damage = f"a recording that is joined to it cannot be read: {error}"
            return False
        if following:
            self.demuxer.close()
            self.demuxer, self.times_are_true, self.header_frames = following, False, None
            self.unread = self.unread or following.unread
        return following is not None


def shown_for(duration: float | None, usual: float) -> float:
    """Return how long a frame is shown. FFmpeg gives one tick, or nothing, where the file does not say."""
    return duration if duration and duration > usual / 4 else usual


class _Clock:
    """Counts a recording's seconds from `start`. They rise even where timestamps restart or are missing."""

    def __init__(self, demuxer: Demuxer, fps: float, start: float) -> None:
        self._tick, self._start = demuxer.tick_seconds, start
        self._usual_step = max(round(1 / (fps * self._tick)), 1)
        self._longest_step = LONGEST_STEP_SECONDS / self._tick if demuxer.clock_may_jump else float("inf")
        self._origin: int | None = None
        self.repaired = False
        self._ticks = self._step = 0

    @property
    def end(self) -> float:
        """Return the time at which the latest frame stops being shown."""
        return self._start + (self._ticks + self._step) * self._tick

    def seek(self, first: av.VideoFrame, seconds: float) -> int:
        """Return the timestamp to seek to. The next frame may then be any, even the first again."""
        self.time(first)
        self._ticks = -1
        return (first.pts or 0) + round(seconds / self._tick)

    def time(self, frame: av.VideoFrame) -> float:
        if self._origin is None:
            self._origin = frame.pts or 0
        else:
            step = self._step if frame.pts is None else frame.pts - self._origin - self._ticks
            self.repaired |= frame.pts is None or not 0 < step <= self._longest_step
            if step < -self._usual_step or step > self._longest_step:  # recordings joined end to end
                self._origin += step - self._step
                step = self._step
            self._ticks += max(step, 1)
        self._step = round(shown_for(frame.duration, self._usual_step))
        return self._start + self._ticks * self._tick
