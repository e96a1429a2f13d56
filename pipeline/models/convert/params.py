"""Reading MXNet's `.params` format, as written by `NDArray::Save` in its `src/ndarray/ndarray.cc`."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

Arrays = dict[str, NDArray[np.float32]]

_LIST = 0x112
_V1, _V2, _V3 = 0xF993FAC8, 0xF993FAC9, 0xF993FACA
_TYPES = ("<f4", "<f8", "<f2", "u1", "<i4", "i1", "<i8")
_MOST_AXES = 32


class CheckpointError(Exception):
    """A checkpoint cannot be converted. The message gives the cause, and the caller adds the file's name."""


class _Reader:
    def __init__(self, data: bytes) -> None:
        self._data, self._at = data, 0

    def many(self, kind: str, count: int) -> NDArray[Any]:
        start, self._at = self._at, self._at + count * np.dtype(kind).itemsize
        if not start <= self._at <= len(self._data):
            raise CheckpointError("it ends early; it may not have downloaded whole")
        return np.frombuffer(self._data, kind, count, start)

    def one(self, kind: str) -> int:
        return int(self.many(kind, 1)[0])


def read_params(data: bytes) -> Arrays:
    """Return the arrays by name, without the `arg:` or `aux:` that MXNet puts in front."""
    reader = _Reader(data)
    if reader.many("<u8", 2)[0] != _LIST:
        raise CheckpointError("it is not an MXNet .params file")
    arrays = [_array(reader) for _ in range(reader.one("<u8"))]
    if reader.one("<u8") != len(arrays):
        raise CheckpointError("its arrays have no names")
    names = [reader.many("u1", reader.one("<u8")).tobytes().decode(errors="replace") for _ in arrays]
    return {name.split(":", 1)[-1]: array for name, array in zip(names, arrays, strict=True)}


def _array(reader: _Reader) -> NDArray[np.float32]:
    version = reader.one("<u4")
    if version in (_V2, _V3) and reader.one("<i4"):
        raise CheckpointError("it holds a sparse array")
    # The oldest files have no version, and start with the number of axes.
    axes, kind = (reader.one("<i4"), "<i8") if version in (_V1, _V2, _V3) else (version, "<u4")
    if axes == (-1 if version == _V3 else 0):  # an empty placeholder
        return np.zeros(0, np.float32)
    shape = reader.many(kind, axes).tolist() if axes <= _MOST_AXES else [0]
    *_, flag = reader.many("<i4", 3).tolist()  # the first two name the device that saved it
    if min(shape, default=1) < 1 or not 0 <= flag < len(_TYPES):
        raise CheckpointError("it is damaged")
    return reader.many(_TYPES[flag], math.prod(shape)).reshape(shape).astype(np.float32)
