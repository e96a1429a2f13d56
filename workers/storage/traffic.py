"""Counting the pieces of files that this process has moved, so that a slow transfer is no stall."""

import hashlib
import io
from typing import BinaryIO

PIECE_BYTES = 2**15
_pieces = 0


def tick() -> None:
    global _pieces
    _pieces += 1


def ticks() -> int:
    return _pieces


class Counted(io.RawIOBase):
    """A file that counts each read. No read is longer than a piece, so a slow sender reads often."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = file

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        return self._file.seek(offset, whence)

    def seekable(self) -> bool:
        return True

    def read(self, size: int = -1) -> bytes:
        tick()
        return self._file.read(min(size, PIECE_BYTES))


def digest(file: BinaryIO | Counted, algorithm: str = "sha256") -> bytes:
    """Hash the rest of a file."""
    found = hashlib.new(algorithm, usedforsecurity=False)
    while piece := file.read(8 * PIECE_BYTES):
        found.update(piece)
        tick()
    return found.digest()
