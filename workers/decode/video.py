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
_SEEKS_EXACTLY = ("mov", "matroska")  # these have an index and true timestamps
LONGEST_STEP_SECONDS = 10  # where a clock may jump, a longer step is a jump, as in FFmpeg's own tools
_USUAL_FPS = 25


class Video:
    """An open video. Its size and origin are known after its first frame, and its damage after its last."""

    def __init__(self, file: BinaryIO) -> None:
        file.seek(0)
        self._file = file
        self.container, self._opening_log = _open(file)
        self.stream = stream = _video_stream(self.container)
        self.size = (0, 0)  # the first frame's upright width and height, to which all others are scaled
        self.damage: str | None = None  # why frames are missing
        self.times_are_true = True  # every time so far is the file's own, and none is a repair
        self.origin_seconds = 0.0  # the first frame's own timestamp
        rates = stream.average_rate, stream.guessed_rate
        self.fps = float(next((rate for rate in rates if rate and rate > 0), _USUAL_FPS))
        # Headers often state the length wrongly, so these three are good only for estimates.
        self.seconds = max(self.container.duration or 0, 0) / av.time_base
        self.expected_frames = round(self.seconds * self.fps)
        self.header_frames = stream.frames or None
        self.codec = stream.codec_context.codec.canonical_name
        self.stored_pixels = stream.codec_context.width * stream.codec_context.height
        self.tick_seconds = float(stream.time_base or 1)
        self.seeks_exactly = self.container.format.name.startswith(_SEEKS_EXACTLY)
        self.clock_may_jump = av.format.Flags.ts_discont in av.format.Flags(self.container.format.flags)

    def close(self) -> None:
        self.container.close()

    def frames(self, from_seconds: float = 0.0) -> Iterator[Frame]:
        """Yield every frame up to any damage.

        With `from_seconds`, start at a keyframe near that time. Times are still the video's own, but `index`
        then counts from that keyframe.
        """
        intact = IntactFrames(self.packets())
        decoded = deinterlace(intact)
        first = next(decoded, None)
        if first is None:
            raise BadSource(f"no frame could be decoded: {intact.damage or 'the video is empty'}")
        self._maker = maker = PictureMaker(first, float(self.stream.sample_aspect_ratio or 1))
        self.size = maker.size
        check_pixels(*self.size, MAX_VIDEO_PIXELS)
        self._origin = first.pts or 0
        self.origin_seconds = self._origin * self.tick_seconds
        clock = _Clock(first, self.tick_seconds, self.fps, self.clock_may_jump)

        start = 0
        if from_seconds > 0:
            if not seek(self.container, clock.seek(from_seconds), self.stream):
                raise BadSource(f"it cannot be read from {from_seconds:g} s on")
            intact = IntactFrames(self.packets())
            decoded = deinterlace(intact)
        else:
            yield Frame(0, 0.0, maker.picture(first))
            start = 1
        for index, frame in enumerate(decoded, start):
            time = clock.time(frame)
            self.times_are_true = not clock.repaired
            yield Frame(index, time, maker.picture(frame))
        self.damage = intact.damage

    def frames_from(self, key_stamp: int, needed: Container[int] | None) -> Iterator[tuple[float, Picture]]:
        """Yield times and pictures from the keyframe with this timestamp on. Frame 0 must have been read.

        A frame whose timestamp is not `needed` is decoded only if another refers to it. The frames end early
        at anything that a straight decode might show differently.
        """
        if not seek(self.container, key_stamp, self.stream):
            return
        for frame in IntactFrames(self.packets(key_stamp), needed):
            if frame.pts is None or frame.interlaced_frame:
                return
            if frame.pts >= key_stamp:  # earlier frames refer to frames that were skipped
                yield (frame.pts - self._origin) * self.tick_seconds, self._maker.picture(frame)

    def packets(self, from_stamp: int | None = None) -> Packets:
        return Packets(self._file, self.stream, self._opening_log, from_stamp)


class _Clock:
    """Counts seconds since the first frame, always rising, even where timestamps restart or are missing."""

    def __init__(self, first: av.VideoFrame, tick_seconds: float, fps: float, may_jump: bool) -> None:
        self._tick = tick_seconds
        self._usual_step = max(round(1 / (fps * self._tick)), 1)
        self._longest_step = LONGEST_STEP_SECONDS / self._tick if may_jump else float("inf")
        self._origin = first.pts or 0
        self.repaired = False
        self._ticks, self._step = 0, first.duration or self._usual_step

    def seek(self, seconds: float) -> int:
        """Return the timestamp to seek to. The next frame may then be any, even the first again."""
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
            cause = f"not a readable video, or cut short before its index ({error.strerror})"
            raise BadSource(cause) from error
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
