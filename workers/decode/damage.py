"""Decoding up to the first damage and no further.

FFmpeg's habit is to conceal an error or skip to the next good packet. Either would shift or spoil
later frames, and with them every later label.
"""

from collections.abc import Iterator
from itertools import pairwise
from typing import TypeAlias

import av
import av.logging
from av.container import InputContainer
from av.video.frame import PictureType

Packet: TypeAlias = "av.Packet[av.VideoStream]"

_LONGEST_B_RUN = 16  # H.264's and HEVC's limit on reordering
# These state no length and may begin between keyframes, as a recording of a broadcast does.
_STREAM_FORMATS = {"mpegts", "mpeg", "mpegvideo", "h264", "hevc", "m4v"}

# Some demuxers report damage only in the log. This level counts errors and prints nothing.
av.logging.set_level(av.logging.PANIC)


class _Damage(Exception):
    pass


class IntactFrames:
    """The frames before any damage, in the order shown, with their timestamps in that order too.

    Attributes:
        damage: after iterating, why frames are missing, or None.
    """

    def __init__(
        self, container: InputContainer, stream: av.VideoStream, *, after_seek: bool = False
    ) -> None:
        self.damage: str | None = None
        self._container, self._stream = container, stream
        self._decoder = stream.codec_context
        self._open_ended = container.format.name in _STREAM_FORMATS
        self._lead_in = after_seek or self._open_ended
        self._after_seek = after_seek
        self._started = False
        self._packets_reordered = False
        self._suspects: set[int] = set()
        self._last_pts: int | None = None
        self._steps: set[int] = set()

    def __iter__(self) -> Iterator[av.VideoFrame]:
        # B-frames are shown before the frame they depend on, so they wait until that proves sound.
        run: list[av.VideoFrame] = []
        try:
            for frame in self._decoded():
                if frame.is_corrupt:
                    raise _Damage("the decoder found a corrupt frame")
                run.append(frame)
                waits = frame.pict_type == PictureType.B and self._decoder.has_b_frames
                if not waits or len(run) > _LONGEST_B_RUN:
                    yield from self._in_order(run)
                    run = []
            yield from self._in_order(run)
        except _Damage as damage:
            self.damage = self.damage or str(damage)

    def _decoded(self) -> Iterator[av.VideoFrame]:
        try:
            for packet in self._packets():
                yield from self._decode(packet)
        except _Damage as damage:
            self.damage = str(damage)
        yield from self._flushed()

    def _packets(self) -> Iterator[Packet]:
        packets = self._container.demux(self._stream)
        last = None
        while True:
            errors_before = _error_count()
            try:
                packet = next(packets, None)
            except av.FFmpegError as error:
                raise _Damage(f"the container is damaged ({error.strerror})") from error
            complaint = _error_since(errors_before, self._container.format.name)
            if complaint and (self._started or not self._lead_in):
                raise _Damage(f"the container is damaged ({complaint})")
            if packet is None:
                break
            if packet.is_corrupt and (self._started or not self._lead_in):
                raise _Damage("a packet is incomplete")
            if packet.size:  # an empty one would flush the decoder
                self._check_position(packet)
                if last is not None and packet.pts is not None and last.pts is not None:
                    self._packets_reordered |= packet.pts < last.pts
                last = packet
                yield packet
        self._check_end(last)

    def _check_position(self, packet: Packet) -> None:
        """AVI has no timestamps: after a hole its demuxer counts on as if nothing were missing."""
        if self._container.format.name != "avi" or packet.dts is None or packet.pos is None:
            return
        index = self._stream.index_entries
        found = index.search_timestamp(packet.dts, any_frame=True)
        if found >= 0 and index[found].timestamp == packet.dts and index[found].pos + 8 < packet.pos:
            raise _Damage("a frame that the index lists is missing")

    def _check_end(self, last: Packet | None) -> None:
        """Compare with what the container promises, where that can be trusted."""
        name, index = self._container.format.name, self._stream.index_entries
        if last is None or last.dts is None:
            return
        if name.startswith(("mov", "avi")) and len(index) and index[len(index) - 1].pos > (last.pos or 0):
            raise _Damage("the file ends early")

    def _decode(self, packet: Packet) -> Iterator[av.VideoFrame]:
        errors_before = _error_count()
        try:
            frames = packet.decode()
        except av.FFmpegError as error:
            if self._lead_in and not self._started:
                return
            raise _Damage(f"a frame cannot be decoded ({error.strerror})") from error
        # Decoders log harmless errors too. One counts if the packet's frame then never comes out.
        if _error_count() > errors_before and packet.pts is not None and not packet.is_discard:
            self._suspects.add(packet.pts)
        for frame in frames:
            assert isinstance(frame, av.VideoFrame)
            self._started = True
            self._suspects.discard(frame.pts)
            yield frame

    def _flushed(self) -> Iterator[av.VideoFrame]:
        """The frames held back for reordering, as far as no frame is missing between them."""
        try:
            frames = self._decoder.decode(None)
        except av.FFmpegError:
            return
        yield from frames

    def _in_order(self, run: list[av.VideoFrame]) -> Iterator[av.VideoFrame]:
        stamps = [frame.pts for frame in run if frame.pts is not None]
        if len(stamps) == len(run) and any(a > b for a, b in pairwise(stamps)):
            for frame, pts in zip(run, sorted(stamps), strict=True):
                frame.pts = pts
        yield from run


def _error_count() -> int:
    return av.logging.get_last_error()[0]


def _error_since(count: int, name: str) -> str | None:
    now, log = av.logging.get_last_error()
    return log[2].strip() if now > count and log and log[1] == name else None
