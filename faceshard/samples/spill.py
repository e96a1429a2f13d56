"""Arrays that live in a temporary file, so that an index of millions of rows costs a process no memory."""

import mmap
import os
import tempfile
import weakref
from multiprocessing import reduction
from multiprocessing.context import get_spawning_popen
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import DTypeLike, NDArray

Indices = NDArray[np.int64]
Records = NDArray[Any]
_TOUCHED_ROWS = 32  # each can map up to a large page
SPAN = np.dtype([("start", np.int64), ("size", np.int64)])


class Spill:
    """Appended to first, and only then indexed. Loader workers share it.

    The file has no name, so nothing is left behind however the processes end.
    """

    def __init__(self, dtype: DTypeLike) -> None:
        with tempfile.TemporaryFile() as file:
            self._adopt(np.dtype(dtype), 0, os.dup(file.fileno()))

    def __len__(self) -> int:
        return self._length

    def __getitem__(self, where: Indices | slice) -> Records:
        array = self._mapped()
        found = array[where].copy() if isinstance(where, slice) else array.take(where)
        self._release(len(found))
        return found

    def __setitem__(self, where: slice, values: Records) -> None:
        self._mapped()[where] = values
        self._release(len(values))

    def __getstate__(self) -> tuple[Any, ...]:
        """A worker that is being started is handed the open file. Any other copy gets the contents."""
        if get_spawning_popen() is not None and os.name == "posix":
            return self.dtype, self._length, reduction.DupFd(self._descriptor)
        return self.dtype, self._length, self[:]

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        dtype, length, content = state
        if isinstance(content, np.ndarray):
            Spill.__init__(self, dtype)
            self.append(content)
        else:
            self._adopt(dtype, length, content.detach())

    def append(self, values: Records) -> int:
        """Returns the position of the first."""
        with open(self._descriptor, "ab", closefd=False) as file:
            file.write(np.ascontiguousarray(values, self.dtype).view(np.uint8).data)
        self._length += len(values)
        return self._length - len(values)

    def _adopt(self, dtype: np.dtype[Any], length: int, descriptor: int) -> None:
        self.dtype, self._length, self._descriptor = dtype, length, descriptor
        self._map: mmap.mmap | None = None
        self._touched = 0
        weakref.finalize(self, os.close, descriptor)

    def _mapped(self) -> Records:
        if self._map is None and self._length:
            self._map = mmap.mmap(self._descriptor, 0)
        return np.frombuffer(b"" if self._map is None else self._map, self.dtype)

    def _release(self, rows: int) -> None:
        """The pages stay in the system's cache, but no longer count as this process's."""
        self._touched += rows
        if self._touched >= _TOUCHED_ROWS and self._map is not None and hasattr(mmap, "MADV_DONTNEED"):
            self._map.madvise(mmap.MADV_DONTNEED)
            self._touched = 0


class Texts(Spill):
    """Strings, each known by its `SPAN`. A null is stored as an empty one."""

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
        data = self._mapped().data
        found = [str(data[start : start + size], "utf-8") for start, size in spans.tolist()]
        self._release(len(found))
        return found


def ranges(starts: Indices, sizes: Indices) -> Indices:
    """Each `range(start, start + size)`, end to end."""
    return np.repeat(starts - np.cumsum(sizes) + sizes, sizes) + np.arange(sizes.sum())
