"""Signs of damage in a container's own bytes, which its demuxer would pass over in silence."""

import os
import re
import struct
from itertools import pairwise
from typing import BinaryIO

import av

from faceshard.workers.decode.ffmpeg import Packet

_ASF_FILE_PROPERTIES = bytes.fromhex("a1dcab8c47a9cf118ee400c00c205365")
_MXF_KEY = bytes.fromhex("060e2b34")
_TS_PACKET_SIZES = (188, 192, 204)


class Damage(Exception):
    """The video cannot be trusted from here on. The frames before this point are kept."""

    def __init__(self, cause: str, *, reaches_back: bool = False) -> None:
        super().__init__(cause)
        self.reaches_back = reaches_back  # the damage may have begun inside the packet before


class ContainerCheck:
    """Reads the demuxer's file to look for damage, and always leaves its position as it was."""

    def __init__(self, file: BinaryIO, stream: av.VideoStream) -> None:
        self._file, self._format, self._stream = file, stream.container.format.name, stream
        position = file.tell()
        self._size = file.seek(0, os.SEEK_END)
        file.seek(position)
        self._head = self.peek(0, 4096)

    def peek(self, position: int, length: int) -> bytes:
        before = self._file.tell()
        # Both numbers may come from damaged bytes, so they are kept within the file.
        self._file.seek(min(max(position, 0), self._size))
        data = self._file.read(min(max(length, 0), self._size))
        self._file.seek(before)
        return data

    def between(self, previous: Packet, packet: Packet) -> None:
        """Raise `Damage` if something was skipped. After a hole, these demuxers just count on."""
        if previous.pos is None or packet.pos is None:
            return
        if self._format == "avi":
            self._avi_chunk_is_followed(previous.pos)
            index = self._stream.index_entries
            found = index.search_timestamp(packet.dts or 0, any_frame=True)
            if found >= 0 and index[found].timestamp == packet.dts and index[found].pos + 8 < packet.pos:
                raise Damage("a frame that the index lists is missing")
        elif self._format == "mxf" and self.peek(previous.pos, 4) == _MXF_KEY:
            position = previous.pos
            while position < packet.pos:
                position = self._mxf_end(position)
        elif self._format == "asf" and self.peek(previous.pos, 1) == b"\x82":
            # Its packets have one size, and each starts with the same error-correction flags.
            starts = range(previous.pos, packet.pos + 1, self._asf_field(92, 4) or self._size)
            if any(self.peek(start, 3) != b"\x82\0\0" for start in starts):
                raise Damage("a packet has no header", reaches_back=True)
            # Encoders drop frames and pad packets, but the two together are a hole.
            seconds = ((packet.dts or 0) - (previous.dts or 0)) * (self._stream.time_base or 0)
            skips = seconds * (self._stream.guessed_rate or 0) > 1.75
            length = packet.pos - previous.pos + starts.step
            if skips and _inner_hole(self.peek(previous.pos, length), starts.step):
                raise Damage("a stretch of the file is blank", reaches_back=True)

    def at_end(self) -> None:
        """Raise `Damage` if the file is cut short. Bytes decide, because stated durations are often wrong."""
        index = self._stream.index_entries
        if self._format == "mpegts" and all(self._size % length for length in _TS_PACKET_SIZES):
            raise Damage("the file ends within a packet", reaches_back=True)
        if self._format == "gif" and self.peek(self._size - 1, 1) != b";":
            raise Damage("the file lacks its closing marker", reaches_back=True)
        if self._format.startswith("mov") and len(index) and index[len(index) - 1].pos >= self._size:
            raise Damage("the file is shorter than its index says")
        if self._size < self._stated_size():
            raise Damage("the file is shorter than its header says")

    def is_joint(self, packets: list[Packet]) -> bool:
        """Return whether two transport streams join here. Their restarted counter looks like a loss."""
        for before, packet in pairwise(packets):
            step = None if before.dts is None or packet.dts is None else packet.dts - before.dts
            if step is None or step > 1.5 * (before.duration or 0):
                return False
            header = self.peek(packet.pos or 0, 4)
            if packet.is_keyframe and header.startswith(b"G") and int.from_bytes(header) % 16 == 0:
                return True
        return False

    def _avi_chunk_is_followed(self, position: int) -> None:
        header = self.peek(position - 8, 8)
        if header[2:4] in (b"dc", b"db"):
            end = position + int.from_bytes(header[4:], "little")
            if not re.search(rb"[\w ]{4}", self.peek(end, 5)):  # a byte of padding may come first
                raise Damage("a frame is not followed by a chunk", reaches_back=True)

    def _mxf_end(self, position: int) -> int:
        """Return the end of the key, length and value that must start at `position`."""
        header = self.peek(position, 25)
        if len(header) < 17 or not header.startswith(_MXF_KEY):
            raise Damage("the chain of packets is broken", reaches_back=True)
        digits = max(header[16] - 0x80, 0)
        return position + 17 + digits + (int.from_bytes(header[17 : 17 + digits]) if digits else header[16])

    def _asf_field(self, offset: int, length: int) -> int:
        start = self._head.find(_ASF_FILE_PROPERTIES)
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
