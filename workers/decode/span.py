"""A stretch of a file that reads as a file of its own."""

import io
from collections.abc import Callable
from typing import BinaryIO

_LONGEST_SIGNATURE = 512


class Span(io.RawIOBase):
    """The bytes of `file` from `start` on, behind any `header`. Spans of one file do not disturb each other.

    Offsets and lengths may come from damaged bytes. Those beyond the span read as its end, and never reach
    the operating system, whose refusal would look like a fault of the disk or of memory.

    With `find_end`, the span may prove shorter as it is read. That function is given each piece that is
    read, with its offset, and returns the place in the piece at which the span ends, if there is one.
    """

    def __init__(self, file: BinaryIO, start: int = 0, header: bytes = b"") -> None:
        self.file, self.start, self._header, self._position = file, start, header, 0
        self.size = self._rest = file.seek(0, io.SEEK_END) - start + len(header)
        self.find_end: Callable[[bytes, int], int | None] | None = None

    @property
    def end(self) -> int:
        """Return the byte of the file at which the span ends."""
        return self.start + self.size - len(self._header)

    @property
    def is_last(self) -> bool:
        """Return whether the span reaches the end of the file, as far as is known."""
        return self.size == self._rest

    def peek(self, position: int, length: int) -> bytes:
        """Return the bytes at a position, without moving."""
        if not 0 <= position < self.size:
            return b""
        length = min(max(length, 0), self.size - position)
        own = self._header[position : position + length]
        self.file.seek(self.start + max(position - len(self._header), 0))
        return own + self.file.read(length - len(own))

    def read(self, size: int | None = -1) -> bytes:
        size = self.size if size is None or size < 0 else size
        data = self.peek(self._position, size + (_LONGEST_SIGNATURE if self.find_end else 0))
        if self.find_end and (end := self.find_end(data, self._position)) is not None:
            self.size, size = self._position + end, min(size, end)
        data = data[:size]
        self._position += len(data)
        return data

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = max(offset + (0, self._position, self.size)[whence], 0)
        return self._position

    def fileno(self) -> int:
        """Return the whole file's descriptor, which saves libtiff a copy of the file in memory."""
        return self.file.fileno()

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True
