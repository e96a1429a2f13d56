"""Finding the pictures within a Parquet column chunk, so that one can be read without its row group.

Shards store pictures uncompressed and PLAIN. A data page is then a Thrift header, the definition levels, and
each value behind its length. pyarrow has written both versions of data page by default.
"""

import struct
from typing import Any

_LENGTH = struct.Struct("<I")
PREFIX = _LENGTH.size
_TRUE, _FALSE, _I32, _I64, _BINARY, _STRUCT = 1, 2, 5, 6, 8, 12  # the types of Thrift's compact protocol
_PAGE_SIZE, _VERSION_1, _VERSION_2 = 3, 5, 8  # field numbers in parquet.thrift
_ENCODING_1, _ENCODING_2, _LEVELS_SIZE_2 = 2, 4, 5
_PLAIN = 0


def value_spans(chunk: bytes) -> list[tuple[int, int]]:
    """Return the start and size of each non-null value. A chunk of any other kind raises ValueError."""
    spans, at = [], 0
    try:
        while at < len(chunk):
            header, at = _thrift_struct(chunk, at)
            end = at + header[_PAGE_SIZE]
            if header.get(_VERSION_1, {}).get(_ENCODING_1) == _PLAIN:
                at += PREFIX + _LENGTH.unpack_from(chunk, at)[0]
            elif header.get(_VERSION_2, {}).get(_ENCODING_2) == _PLAIN:
                at += header[_VERSION_2][_LEVELS_SIZE_2]
            else:
                raise ValueError("its pictures are not stored plainly")
            while at < end:
                (size,) = _LENGTH.unpack_from(chunk, at)
                spans.append((at + PREFIX, size))
                at += PREFIX + size
            if at != end or end > len(chunk):
                raise ValueError("a picture runs past its page")
    except (AttributeError, LookupError, TypeError, struct.error, RecursionError) as error:
        raise ValueError("a page is damaged") from error
    return spans


def has_value_at(data: bytes, start: int, size: int) -> bool:
    return (
        start >= PREFIX and start + size <= len(data) and _LENGTH.unpack_from(data, start - PREFIX) == (size,)
    )


def _thrift_struct(data: bytes, at: int) -> tuple[dict[int, Any], int]:
    """Parse a struct. Return its integers and structs by field number, and the position of its end."""
    fields: dict[int, Any] = {}
    number = 0
    while byte := data[at]:
        number, kind, at = number + (byte >> 4), byte & 15, at + 1
        if kind == _STRUCT:
            fields[number], at = _thrift_struct(data, at)
        elif kind in (_I32, _I64):
            zigzag, at = _varint(data, at)
            fields[number] = zigzag >> 1
        elif kind == _BINARY:
            size, at = _varint(data, at)
            at += size
        elif kind not in (_TRUE, _FALSE):
            raise ValueError("a page is damaged")
    return fields, at + 1


def _varint(data: bytes, at: int) -> tuple[int, int]:
    value = 0
    for shift in range(0, 70, 7):
        byte, at = data[at], at + 1
        value |= (byte & 127) << shift
        if byte < 128:
            break
    return value, at
