"""A stored flow field: its width and height, then zstd of its differences in 1/32 pixel."""

import struct

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

_HEADER = struct.Struct("<HH")
_STEPS = 32


def encode_flow(flow: NDArray[np.float32]) -> bytes:
    height, width, _ = flow.shape
    steps = np.rint(flow * _STEPS).astype("<i2")
    return _HEADER.pack(width, height) + pa.compress(steps.tobytes(), "zstd", asbytes=True)


def decode_flow(item: bytes) -> NDArray[np.float32]:
    """float32 [height, width, 2]: x then y, in pixels."""
    width, height = _HEADER.unpack_from(item)
    steps = np.frombuffer(pa.decompress(item[_HEADER.size :], width * height * 4, "zstd"), "<i2")
    return steps.reshape(height, width, 2) * np.float32(1 / _STEPS)
