"""Signs of damage in a container's own bytes, which its demuxer would pass over in silence."""

import math
import re
import struct
from itertools import pairwise

import av

from faceshard.workers.decode.ffmpeg import Packet
from faceshard.workers.decode.joints import ASF_FILE_PROPERTIES, boxes
from faceshard.workers.decode.span import Span

_MXF_KEY = bytes.fromhex("060e2b34")
_TS_PACKET_SIZES = (188, 192, 204)
_TS_CLOCK = 2**33  # ticks, of which there are 90,000 a second
_TS_FIRST_TABLE = re.compile(rb"G\x40\0[\x10\x30]")  # the table of programmes, with its count at 0
_TS_TABLES_BYTES = 65_536
_LONGEST_LOST_SEGMENTS = 60 * 90_000


class Damage(Exception):
    """The video cannot be trusted from here on. The frames before this point are kept."""

    def __init__(self, cause: str, *, reaches_back: bool = False) -> None:
        super().__init__(cause)
        self.reaches_back = reaches_back  # the damage may have begun inside the packet before


class ContainerCheck:
    """Looks for damage in the bytes that the demuxer reads."""

    def __init__(self, span: Span, stream: av.VideoStream) -> None:
        self._span, self._format, self._stream = span, stream.container.format.name, stream
        self._head = span.peek(0, 4096)
        self._joint_stamp: int | None = None  # where the latest transport stream began
        self._is_in_segments = False  # it followed on from the one before
        self._walked = 0  # how far an MP4's boxes have been looked at
        self._fragment: int | None = None  # the number of the last fragment up to there

    def between(self, previous: Packet, packet: Packet) -> None:
        """Raise `Damage` if something was skipped. After a hole, these demuxers just count on."""
        if self._joint_stamp is None:
            self._joint_stamp = previous.dts
        if previous.pos is None or packet.pos is None:
            return
        if self._format == "avi":
            self._avi_chunk_is_followed(previous.pos)
            index = self._stream.index_entries
            found = index.search_timestamp(packet.dts or 0, any_frame=True)
            if found >= 0 and index[found].timestamp == packet.dts and index[found].pos + 8 < packet.pos:
                raise Damage("a frame that the index lists is missing")
        elif self._format.startswith("mov") and packet.pos > previous.pos + previous.size:
            self._fragments_follow_on(previous, packet)
        elif self._format == "mxf" and self._span.peek(previous.pos, 4) == _MXF_KEY:
            position = previous.pos
            while position < packet.pos:
                position = self._mxf_end(position)
        elif self._format == "asf" and self._span.peek(previous.pos, 1) == b"\x82":
            # Its packets have one size, and each starts with the same error-correction flags.
            starts = range(previous.pos, packet.pos + 1, self._asf_field(92, 4) or self._span.size)
            if any(self._span.peek(start, 3) != b"\x82\0\0" for start in starts):
                raise Damage("a packet has no header", reaches_back=True)
            # Encoders drop frames and pad packets, but the two together are a hole.
            seconds = ((packet.dts or 0) - (previous.dts or 0)) * (self._stream.time_base or 0)
            skips = seconds * (self._stream.guessed_rate or 0) > 1.75
            length = packet.pos - previous.pos + starts.step
            if skips and _inner_hole(self._span.peek(previous.pos, length), starts.step):
                raise Damage("a stretch of the file is blank", reaches_back=True)

    def at_end(self) -> None:
        """Raise `Damage` if the file is cut short. Bytes decide, because stated durations are often wrong."""
        index = self._stream.index_entries
        if self._format == "mpegts" and all(self._span.size % length for length in _TS_PACKET_SIZES):
            raise Damage("the file ends within a packet", reaches_back=True)
        if self._format == "gif" and self._span.peek(self._span.size - 1, 1) != b";":
            raise Damage("the file lacks its closing marker", reaches_back=True)
        if self._format.startswith("mov") and len(index) and index[len(index) - 1].pos >= self._span.size:
            raise Damage("the file is shorter than its index says")
        if self._span.size < self._stated_size():
            raise Damage("the file is shorter than its header says")

    def is_joint(self, packets: list[Packet]) -> bool:
        """Return whether two transport streams join here. Their broken count of packets looks like a loss."""
        for before, packet in pairwise(packets):
            if before.dts is None or packet.dts is None:
                return False
            step = (packet.dts - before.dts + _TS_CLOCK // 2) % _TS_CLOCK - _TS_CLOCK // 2
            counts_anew = packet.is_keyframe and self._counts_from_zero(packet)
            skips = step > 1.5 * (before.duration or 0)
            if skips and not (counts_anew and self._begins_a_recording(before, packet, step)):
                return False
            if counts_anew or (packet.is_keyframe and step < 0):  # no loss turns a clock back
                self._is_in_segments, self._joint_stamp = step > 0 and not skips, packet.dts
                return True
        return False

    def _counts_from_zero(self, packet: Packet) -> bool:
        start = (packet.pos or 0) + 4 * (self._head[4:400:192] == b"GGG")  # in M2TS, a time comes first
        header = self._span.peek(start, 4)
        return header.startswith(b"G") and header[-1] % 16 == 0

    def _begins_a_recording(self, before: Packet, packet: Packet, step: int) -> bool:
        """Return whether a leap of the clock is a new recording, and not a lost segment of the same one.

        Both start their counts anew. A lost segment shows by others that follow on without a leap, or by a
        leap as long as the segment before it.
        """
        start = max(before.pos or 0, (packet.pos or 0) - _TS_TABLES_BYTES)
        if not _TS_FIRST_TABLE.search(self._span.peek(start, (packet.pos or 0) - start)):
            return False
        if step > _LONGEST_LOST_SEGMENTS:
            return True
        frame = before.duration or 0
        length = (before.dts or 0) + frame - (self._joint_stamp or 0)
        return not self._is_in_segments and not 0.9 * length < step - frame < 1.1 * length

    def _fragments_follow_on(self, previous: Packet, packet: Packet) -> None:
        """Raise `Damage` if the clock and the numbers of an MP4's fragments both skip between two packets."""
        if (packet.dts or 0) - (previous.dts or 0) <= 1.75 * (previous.duration or math.inf):
            return
        for kind, start, end in boxes(self._span, self._walked, packet.pos or 0):
            if kind == b"moof" and (header := self._span.peek(start, 16))[4:8] == b"mfhd":
                last, self._fragment = self._fragment, int.from_bytes(header[12:])
                if last is not None and start > (previous.pos or 0) and self._fragment > last + 1:
                    raise Damage("a fragment is missing")
            self._walked = end

    def _avi_chunk_is_followed(self, position: int) -> None:
        header = self._span.peek(position - 8, 8)
        if header[2:4] in (b"dc", b"db"):
            end = position + int.from_bytes(header[4:], "little")
            if not re.search(rb"[\w ]{4}", self._span.peek(end, 5)):  # a byte of padding may come first
                raise Damage("a frame is not followed by a chunk", reaches_back=True)

    def _mxf_end(self, position: int) -> int:
        """Return the end of the key, length and value that must start at `position`."""
        header = self._span.peek(position, 25)
        if len(header) < 17 or not header.startswith(_MXF_KEY):
            raise Damage("the chain of packets is broken", reaches_back=True)
        digits = max(header[16] - 0x80, 0)
        return position + 17 + digits + (int.from_bytes(header[17 : 17 + digits]) if digits else header[16])

    def _asf_field(self, offset: int, length: int) -> int:
        start = self._head.find(ASF_FILE_PROPERTIES)
        return 0 if start < 0 else int.from_bytes(self._head[start + offset :][:length], "little")

    def _stated_size(self) -> float:
        head = self._head
        if self._format == "avi":
            size = int.from_bytes(head[4:8], "little")
            return 0 if size >= 0x7FFF_FFFF else size  # a file written to a pipe has no size here
        if self._format == "flv" and (found := re.search(rb"filesize\0(.{8})", head, re.DOTALL)):
            return struct.unpack(">d", found[1])[0]
        if self._format == "asf":
            return self._asf_field(40, 8)
        if self._format == "mxf" and head.startswith(_MXF_KEY):  # just past the start of the footer
            return int.from_bytes(head[17 + max(head[16] - 0x80, 0) + 24 :][:8]) + 1
        return 0


def _inner_hole(data: bytes, packet_size: int) -> bool:
    """Return whether a run of zeros stops short of a packet's end, which padding never does."""
    return any(run.end() % packet_size for run in re.finditer(rb"\0{1024,}", data))
