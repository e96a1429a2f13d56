"""Arrays that live in a temporary file, so that an index of millions of rows costs a process no memory."""

import os
import tempfile
import weakref
from multiprocessing import reduction
from multiprocessing.context import get_spawning_popen
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import DTypeLike, NDArray

from faceshard.errors import FaceshardError

Indices = NDArray[np.int64]
Records = NDArray[Any]
_PIECE = 2**20  # rows; one read returns at most 2 GiB
SPAN = np.dtype([("start", np.int64), ("size", np.int64)])


class Spill:
    """An array of records in a temporary file, which loader workers share.

    The file has no name, so nothing is left behind however the processes end. It is read and not mapped,
    since mapped pages count as a process's memory, and faults cost more.
    """

    _length: int
    _descriptor: int

    def __init__(self, dtype: DTypeLike) -> None:
        with tempfile.TemporaryFile() as file:
            self._adopt(np.dtype(dtype), 0, os.dup(file.fileno()))

    def __len__(self) -> int:
        return self._length

    def __getitem__(self, indices: Indices) -> Records:
        spans: list[list[int]] = []
        for index in indices.tolist():
            if spans and spans[-1][1] == index:
                spans[-1][1] += 1
            else:
                spans.append([index, index + 1])
        return np.frombuffer(bytearray().join(self._read(*span) for span in spans), self.dtype)

    def __getstate__(self) -> tuple[Any, ...]:
        """Hand the open file to a worker that is being started, and the contents to any other copy."""
        if get_spawning_popen() is not None:
            return self.dtype, self._length, reduction.DupFd(self._descriptor)
        starts = range(0, self._length, _PIECE)
        return self.dtype, self._length, [self._read(start, start + _PIECE) for start in starts]

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        dtype, length, content = state
        if isinstance(content, list):
            Spill.__init__(self, dtype)
            for piece in content:
                self.append(np.frombuffer(piece, dtype))
        else:
            self._adopt(dtype, length, content.detach())

    def append(self, values: Records) -> int:
        """Add records at the end, and return the position of the first."""
        first = self._length
        self.write(first, values)
        return first

    def write(self, first: int, values: Records) -> None:
        data, at = np.ascontiguousarray(values, self.dtype).view(np.uint8), first * self.dtype.itemsize
        try:
            while len(data):
                written = os.pwrite(self._descriptor, data.data, at)
                data, at = data[written:], at + written
        except OSError as error:
            raise FaceshardError(
                f"Cannot write the reader's index in {tempfile.gettempdir()}: {error}. Set TMPDIR."
            ) from error
        self._length = max(self._length, first + len(values))

    def _read(self, start: int, end: int) -> bytes:
        size = self.dtype.itemsize
        return os.pread(self._descriptor, (end - start) * size, start * size)

    def _adopt(self, dtype: np.dtype[Any], length: int, descriptor: int) -> None:
        self.dtype, self._length, self._descriptor = dtype, length, descriptor
        weakref.finalize(self, os.close, descriptor)


class Texts(Spill):
    """Stores strings, and finds each again by its `SPAN`. A null is stored as an empty string."""

    def __init__(self) -> None:
        super().__init__(np.uint8)

    def add(self, column: pa.ChunkedArray) -> Records:
        strings = column.fill_null("").combine_chunks().cast(pa.large_string())
        _, offsets, data = strings.buffers()
        ends = np.frombuffer(offsets, np.int64, len(strings) + 1, strings.offset * 8)
        spans = np.empty(len(strings), SPAN)
        spans["start"] = ends[:-1] + self.append(np.frombuffer(data or b"", np.uint8))
        spans["size"] = np.diff(ends)
        return spans

    def read(self, spans: Records) -> list[str]:
        return [self._read(start, start + size).decode() for start, size in spans.tolist()]


def ranges(starts: Indices, sizes: Indices) -> Indices:
    """Return every `range(start, start + size)`, joined end to end."""
    return np.repeat(starts - np.cumsum(sizes) + sizes, sizes) + np.arange(sizes.sum())
