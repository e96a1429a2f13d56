"""A video file's frames, in one forward pass. A frame's number is its position in that pass."""

import re
from collections.abc import Container, Iterator
from typing import BinaryIO

import av
from av.container import InputContainer
from av.logging import Capture

from faceshard.workers.decode.colour import PictureMaker
from faceshard.workers.decode.damage import IntactFrames
from faceshard.workers.decode.deinterlace import deinterlace
from faceshard.workers.decode.ffmpeg import Log, errors, seek
from faceshard.workers.decode.limits import MAX_VIDEO_PIXELS, BadSource, check_pixels
from faceshard.workers.decode.packets import Packets
from faceshard.workers.decode.picture import Frame, Picture

# Formats that hold their own pictures. Playlists (hls, dash, concat and others) are left out,
# because FFmpeg would open whatever file or address they name.
_FORMATS = (
    "mov,matroska,avi,mpegts,mpeg,mpegvideo,flv,asf,ogg,mxf,dv,rm,nut,wtv,ivf,gif,apng,"
    "h264,hevc,m4v,obu,av1,yuv4mpegpipe,mjpeg,jpeg_pipe"
)
_PLAYLIST_SIGNATURES = (b"#EXTM3U", b"ffconcat", b"<MPD", b"[playlist]", b"<asx", b"v=0")
_DECODER_LIMITS = {"max_pixels": str(MAX_VIDEO_PIXELS)}
_SEEKS_EXACTLY = ("mov", "matroska")
_LONGEST_STEP_SECONDS = 10  # in formats whose clock may jump, as FFmpeg's own tools have it
_USUAL_FPS = 25


class Video:
    """An open video. `size` and `damage` are known once `frames` has been read.

    Attributes:
        size: upright width and height of the first frame, to which all others are scaled.
        damage: why frames are missing, or None.
        times_are_true: every time so far is the file's own, rather than a repair.
        seconds: the length that the header claims, or 0. Good for estimates only.
        header_frames: the count that the header claims, if it has one.
        origin_seconds: the first frame's own timestamp, once that frame has been read.
    """

    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self._container, self._opening_log = _open(file)
        self._stream = _video_stream(self._container)
        self.size = (0, 0)
        self.damage: str | None = None
        self.times_are_true = True
        self.fps = frame_rate(self._stream)
        self.seconds = max(self._container.duration or 0, 0) / av.time_base
        self.expected_frames = round(self.seconds * self.fps)
        self.header_frames = self._stream.frames or None
        self.codec = self._stream.codec_context.codec.canonical_name
        self.stored_pixels = self._stream.codec_context.width * self._stream.codec_context.height
        self.tick_seconds = float(self._stream.time_base or 1)
        self.origin_seconds = 0.0

    @property
    def seeks_exactly(self) -> bool:
        """Whether the container has an index and true timestamps."""
        return self._container.format.name.startswith(_SEEKS_EXACTLY)

    def close(self) -> None:
        self._container.close()

    def frames(self, from_seconds: float = 0.0) -> Iterator[Frame]:
        """Every frame up to any damage.

        With `from_seconds` it starts at a keyframe near that time. Times are still the video's
        own, but `index` then counts from that keyframe.
        """
        intact = self._intact_frames()
        decoded = deinterlace(intact)
        first = next(decoded, None)
        if first is None:
            raise BadSource(f"no frame could be decoded: {intact.damage or 'the video is empty'}")
        self._maker = maker = PictureMaker(first, float(self._stream.sample_aspect_ratio or 1))
        self.size = maker.size
        check_pixels(*self.size, MAX_VIDEO_PIXELS)
        self._origin = first.pts or 0
        self.origin_seconds = self._origin * self.tick_seconds
        clock = _Clock(first, self.tick_seconds, self.fps, may_jump(self._container))

        start = 0
        if from_seconds > 0:
            if not seek(self._container, clock.seek(from_seconds), self._stream):
                raise BadSource(f"it cannot be read from {from_seconds:g} s on")
            intact = self._intact_frames()
            decoded = deinterlace(intact)
        else:
            yield Frame(0, 0.0, maker.picture(first))
            start = 1
        for index, frame in enumerate(decoded, start):
            time = clock.time(frame)
            self.times_are_true = not clock.repaired
            yield Frame(index, time, maker.picture(frame))
        self.damage = intact.damage

    def frames_from(
        self, keyframe_stamp: int, needed: Container[int] | None
    ) -> Iterator[tuple[float, Picture]]:
        """After frame 0 has been read: times and pictures, from the keyframe with that timestamp.

        Of frames whose timestamps are not `needed`, only those that others refer to are decoded.
        It ends early at whatever a straight decode might show differently.
        """
        if not seek(self._container, keyframe_stamp, self._stream):
            return
        for frame in IntactFrames(self.packets(keyframe_stamp), self._stream, needed):
            if frame.pts is None or frame.interlaced_frame:
                return
            if frame.pts >= keyframe_stamp:  # earlier ones refer to frames that were skipped
                yield (frame.pts - self._origin) * self.tick_seconds, self._maker.picture(frame)

    def packets(self, from_stamp: int | None = None) -> Packets:
        return Packets(self._file, self._container, self._stream, self._opening_log, from_stamp)

    def _intact_frames(self) -> IntactFrames:
        return IntactFrames(self.packets(), self._stream)


class _Clock:
    """Seconds since the first frame, always rising, even where timestamps restart or are missing."""

    def __init__(self, first: av.VideoFrame, tick_seconds: float, fps: float, may_jump: bool) -> None:
        self._tick = tick_seconds
        self._usual_step = max(round(1 / (fps * self._tick)), 1)
        self._longest_step = _LONGEST_STEP_SECONDS / self._tick if may_jump else float("inf")
        self._origin = first.pts or 0
        self.repaired = False
        self._ticks, self._step = 0, first.duration or self._usual_step

    def seek(self, seconds: float) -> int:
        """The timestamp to seek to. The next frame may then be any, even the first again."""
        self._ticks = -1
        return self._origin + round(seconds / self._tick)

    def time(self, frame: av.VideoFrame) -> float:
        step = self._step if frame.pts is None else frame.pts - self._origin - self._ticks
        self.repaired |= frame.pts is None or not 0 < step <= self._longest_step
        if step < -self._usual_step or step > self._longest_step:  # recordings joined end to end
            self._origin += step - self._step
            step = self._step
        self._ticks += max(step, 1)
        self._step = frame.duration or self._usual_step
        return self._ticks * self._tick


def frame_rate(stream: av.VideoStream) -> float:
    rates = stream.average_rate, stream.guessed_rate
    return float(next((rate for rate in rates if rate and rate > 0), _USUAL_FPS))


def may_jump(container: InputContainer) -> bool:
    """Whether the format's clock may restart or leap."""
    return av.format.Flags.ts_discont in av.format.Flags(container.format.flags)


def _open(file: BinaryIO) -> tuple[InputContainer, Log]:
    head = file.read(1024)
    if not head:
        raise BadSource("the file is empty")
    file.seek(0)
    limits = {"format_whitelist": _FORMATS, "protocol_whitelist": "none"}
    with Capture() as log:
        try:
            container = av.open(
                file, "r", options=_DECODER_LIMITS, container_options=limits, metadata_errors="replace"
            )
        except av.FFmpegError as error:
            if any(signature in head for signature in _PLAYLIST_SIGNATURES):
                raise BadSource("a playlist that points at other files or addresses, not a video") from error
            raise BadSource(
                f"not a readable video, or cut short before its index ({error.strerror})"
            ) from error
    for message in errors(log):
        if too_large := re.search(r"Picture size (\d+)x(\d+)", message):
            check_pixels(int(too_large[1]), int(too_large[2]), MAX_VIDEO_PIXELS)
        if container.format.name == "ogg" and "CRC" in message:
            raise BadSource("the start of the file is damaged")
    # Opening reads ahead. To learn where an error lies, those packets must be read again.
    if errors(log, "matroska,webm"):
        seek(container, 0)
    return container, log


def _video_stream(container: InputContainer) -> av.VideoStream:
    cover = av.stream.Disposition.attached_pic
    streams = [s for s in container.streams.video if not s.disposition & cover]
    if not streams:
        raise BadSource("the file has no video stream")
    stream = next((s for s in streams if s.disposition & av.stream.Disposition.default), streams[0])
    if stream.codec_context is None:
        raise BadSource("there is no decoder for this video's codec")
    check_pixels(stream.codec_context.width, stream.codec_context.height, MAX_VIDEO_PIXELS)
    stream.codec_context.thread_count = 1
    stream.codec_context.options = dict(_DECODER_LIMITS)
    for other in container.streams:
        if other.index != stream.index:
            other.discard = av.stream.Discard.all
    return stream
