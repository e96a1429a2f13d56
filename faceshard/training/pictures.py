"""Decoding pictures to float32 RGB in [-1, 1]. The pixels are Pillow's, at about half of its usual cost."""

import io
import threading
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray
from PIL import Image

Floats = NDArray[np.float32]
_SCALE = np.float32(1 / 127.5)
_BASELINE_FRAME = b"\xff\xc0\x00\x11\x08"  # the frame header of 8-bit JPEG with three components


def size_of(data: bytes) -> tuple[int, int]:
    """Return an encoded picture's width and height."""
    return Image.open(io.BytesIO(data)).size


def decoder_for(width: int, height: int) -> "Decoder":
    return _decoder(threading.get_ident(), width, height)


@lru_cache(32)
def _decoder(thread: int, width: int, height: int) -> "Decoder":
    return Decoder(width, height)


class Decoder:
    """Decodes pictures to one size, resizing any others. Only one thread may use it."""

    def __init__(self, width: int, height: int) -> None:
        self._size = width, height
        self._frame_header = _BASELINE_FRAME + height.to_bytes(2) + width.to_bytes(2) + b"\x03"
        pixels = np.empty((height, width, 4), np.uint8)
        self._image = Image.frombuffer("RGBX", self._size, pixels, "raw", "RGBX", 0, 1)
        self._planes = pixels.transpose(2, 0, 1)[:3]

    def decode(self, data: bytes) -> NDArray[np.uint8]:
        """Return RGB [3, height, width]. The next call may overwrite the array."""
        if self._fits(data):
            # Decoding straight into our array avoids the header parsing and the copies of `Image.open`.
            self._image.frombytes(data, "jpeg", "RGBX", "")
            return self._planes
        picture = Image.open(io.BytesIO(data)).convert("RGB")
        return np.asarray(picture.resize(self._size, Image.Resampling.BILINEAR)).transpose(2, 0, 1)

    def _fits(self, data: bytes) -> bool:
        """Tell whether this is a baseline JPEG of our size. Pillow does not check, and would overrun."""
        if not data.startswith(b"\xff\xd8"):
            return False
        at = 2
        # Quantisation tables and application data may come before the frame header.
        while (
            at + 4 < len(data) and data[at] == 0xFF and (data[at + 1] == 0xDB or 0xE0 <= data[at + 1] <= 0xEF)
        ):
            at += 2 + (data[at + 2] << 8 | data[at + 3])
        return data.startswith(self._frame_header, at)


def normalise(pixels: NDArray[np.uint8], out: Floats) -> None:
    out[...] = pixels
    out *= _SCALE
    out -= 1
