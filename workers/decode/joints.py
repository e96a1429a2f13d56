"""Finding where one recording ends, in a file that holds several end to end.

Each has its own header, which FFmpeg would stop at or ignore, so each is read as a file of its own.
"""

import re
from collections.abc import Iterator
from functools import partial
from typing import BinaryIO

from faceshard.workers.decode.span import Span

_MATROSKA = re.compile(rb"\x1a\x45\xdf\xa3.{1,40}\x42\x82.{1,8}(?:webm|matroska)", re.DOTALL)
_SEGMENT = b"\x18\x53\x80\x67"
_FLV = re.compile(rb"FLV\x01[\0-\x0f]\0\0\0\x09\0\0\0\0")
_NUT = re.compile(rb"nut/multimedia container\0")
_FRAGMENT_BOXES = (b"sidx", b"moof")
# These find the track and the starting time of a fragment or an index. Version 1 has the longer time.
_TICKS = rb"(?(version)(?P<long>.{8})|(?P<short>.{4}))"
_FRAGMENT_CLOCK = re.compile(
    rb"tfhd.{4}(?P<track>.{4}).{4,28}?tfdt(?:\0|(?P<version>\x01))..." + _TICKS, re.DOTALL
)
_INDEX_CLOCK = re.compile(rb"^(?:\0|(?P<version>\x01))...(?P<track>.{4}).{4}" + _TICKS, re.DOTALL)
_OGG_FIRST_PAGE, _OGG_LATER_PAGE = re.compile(rb"OggS\0\x02\0{8}"), re.compile(rb"OggS\0[\0\x01]")
_ASF = bytes.fromhex("3026b2758e66cf11a6d900aa0062ce6c")
ASF_FILE_PROPERTIES = bytes.fromhex("a1dcab8c47a9cf118ee400c00c205365")
# A transport stream's map lists its streams. A muxer starts with the table of its one programme, that map,
# and a stream's first packet, all with their counters at 0.
_TS_MAP = re.compile(rb"G[\x40-\x5f].[\x10-\x1f]\0\x02\xb0(.{181})", re.DOTALL)
_TS_START = re.compile(
    rb"G\x40\0\x10\0\0\xb0\x0d.{180}G[\x40-\x5f].\x10\0\x02\xb0(.{181})G[\x40-\x5f].[\x10\x30]", re.DOTALL
)
_HEAD_BYTES = 65_536


def recording_at(file: BinaryIO, start: int) -> Span:
    """Return the bytes of the recording that begins at `start`.

    Where the format states no length, the span watches for the next header while it is read.
    """
    span = Span(file, start)
    head = span.peek(0, _HEAD_BYTES)
    if start and head[4:8] in _FRAGMENT_BOXES:  # they have no header of their own
        span = Span(file, start, _mp4_header(Span(file)))
        head = span.peek(0, _HEAD_BYTES)
    if head[4:8] == b"ftyp":
        span.size = _mp4_size(span)
    elif head.startswith(b"RIFF"):
        span.size = _avi_size(span)
    elif head.startswith(_ASF):
        size = int.from_bytes(head.partition(ASF_FILE_PROPERTIES)[2][24:32], "little")
        if size and span.peek(size, len(_ASF)) == _ASF:
            span.size = size
    elif _MATROSKA.match(head):
        size = _matroska_size(head)
        if size and _MATROSKA.match(span.peek(size, 64)):
            span.size = size
        elif size != span.size:
            span.find_end = partial(_find, _MATROSKA, 1)
    elif header := _FLV.match(head) or _NUT.match(head):
        span.find_end = partial(_find, header.re, 1)
    elif _OGG_FIRST_PAGE.match(head) and (later := _OGG_LATER_PAGE.search(head)):
        span.find_end = partial(_find, _OGG_FIRST_PAGE, later.start())  # each stream has a first page
    elif head[:565:188] == b"GGGG" and (found := _TS_MAP.search(head)):
        span.find_end = partial(_find_other_streams, found[1])
    return span


def boxes(span: Span, start: int, end: int) -> Iterator[tuple[bytes, int, int]]:
    """Yield the type of each MP4 or HEIF box in a stretch, and the start and end of its content."""
    while start + 8 <= end:
        header = span.peek(start, 16)
        size, skip = int.from_bytes(header[:4]), 8
        if size == 1:
            size, skip = int.from_bytes(header[8:]), 16
        if size < skip:
            return
        yield header[4:8], start + skip, start + size
        start += size


def _mp4_size(span: Span) -> int:
    """Return where the next header is, or a fragment whose clock restarts. FFmpeg would drop its frames."""
    start, has_movie = 0, False
    clocks: dict[bytes, int] = {}
    while box := next(boxes(span, start, span.size), None):
        kind, content, end = box
        if kind == b"ftyp" and has_movie:
            return start
        has_movie |= kind == b"moov"
        data = span.peek(content, end - content) if kind in _FRAGMENT_BOXES else b""
        if found := (_INDEX_CLOCK if kind == b"sidx" else _FRAGMENT_CLOCK).search(data):
            track, ticks = kind + found["track"], int.from_bytes(found["short"] or found["long"])
            if track in clocks and ticks < max(clocks[track], 1):
                return start
            clocks[track] = ticks
            if kind == b"sidx":  # an index leads past its fragments, which saves fetching each from S3
                end += _indexed_bytes(data[found.end() :], len(found["short"] or found["long"]))
        start = end
    return span.size


def _indexed_bytes(rest: bytes, width: int) -> int:
    """Return how far an index reaches. `rest` is what follows its clock, whose `width` the offset shares."""
    entries = range(width + 4, len(rest), 12)
    return int.from_bytes(rest[:width]) + sum(int.from_bytes(rest[at : at + 4]) % 2**31 for at in entries)


def _mp4_header(span: Span) -> bytes:
    ends = (end for kind, _, end in boxes(span, 0, span.size) if kind == b"moov")
    return span.peek(0, next(ends, 0))


def _avi_size(span: Span) -> int:
    start = 0
    while (header := span.peek(start, 12)).startswith(b"RIFF"):  # a long file goes on in chunks named AVIX
        if start and header.endswith(b"AVI "):
            return start
        start += 8 + (int.from_bytes(header[4:8], "little") + 1) // 2 * 2
    return span.size


def _matroska_size(head: bytes) -> int:
    """Return the size that the header states. A live recording states one that is all ones."""
    before, _, rest = head.partition(_SEGMENT)
    width = 9 - int.from_bytes(rest[:1]).bit_length()
    return len(before) + len(_SEGMENT) + width + int.from_bytes(rest[:width]) % 2 ** (7 * width)


def _find(header: re.Pattern[bytes], earliest: int, data: bytes, offset: int) -> int | None:
    found = header.search(data, max(earliest - offset, 0))
    return found.start() if found else None


def _find_other_streams(own_map: bytes, data: bytes, _offset: int) -> int | None:
    """Find a transport stream with another map. One with the same map is read on as part of this one."""
    return next((found.start() for found in _TS_START.finditer(data) if found[1] != own_map), None)
