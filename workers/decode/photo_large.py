"""Large photos, in which nearly every view is much smaller than the pixels that it shows."""

import math
from functools import cached_property

import av
import cv2
import numpy as np

from faceshard.workers.decode.ffmpeg import captured
from faceshard.workers.decode.picture import Affine, Picture, Pixels, StoredArray
from faceshard.workers.decode.planes import LAYOUTS, samples_of
from faceshard.workers.decode.warp import Filter

LARGE_PIXELS = 2**22
_HALVE_BELOW = 0.35  # a view with fewer pixels than this for each stored one loses nothing by their halving
_SMALLEST_SIDE = 256
_USUAL_FORMATS = ("yuvj420p", "yuvj422p", "yuvj444p")
_FROM_HALF = np.array([[2, 0, 0.5], [0, 2, 0.5], [0, 0, 1]])


class StoredJpeg:
    """A JPEG's planes Y, Cr and Cb. A region's colours are interpolated and converted as libjpeg does it."""

    def __init__(self, frame: av.VideoFrame) -> None:
        self.size = frame.width, frame.height
        self._across, self._down, _ = LAYOUTS[frame.format.name]
        self._luma, *self._chroma = (samples_of(frame.planes[n], deep=False) for n in (0, 2, 1))

    @classmethod
    def decode(cls, data: bytes, size: tuple[int, int]) -> "StoredJpeg | None":
        """Decode with FFmpeg, which stops at the planes. Return None if anything is unusual or damaged."""
        decoder = av.CodecContext.create("mjpeg", "r")
        decoder.thread_count = 1
        decoder.options = {"err_detect": "explode", "max_pixels": str(2 * math.prod(size))}
        packet = av.Packet(len(data))  # it has the padding that FFmpeg may read
        packet.update(data)
        try:
            with captured() as log:
                frames = decoder.decode(packet)
        except av.FFmpegError:
            return None
        usual = [frame for frame in frames if frame.format.name in _USUAL_FORMATS]
        return cls(usual[0]) if usual and not log and (usual[0].width, usual[0].height) == size else None

    def region(self, left: int, top: int, right: int, bottom: int) -> Pixels:
        across, down = self._across, self._down
        x, y = max(left // across - 1, 0), max(top // down - 1, 0)  # the neighbours are interpolated too
        parts = (plane[y : bottom // down + 2, x : right // across + 2] for plane in self._chroma)
        chroma = (
            cv2.resize(part, None, fx=across, fy=down)[top - y * down :, left - x * across :]
            for part in parts
        )
        return _to_bgr(self._luma[top:bottom, left:right], *chroma)

    def scaled(self, width: int, height: int) -> Pixels:
        return StoredArray(self.region(0, 0, *self.size)).scaled(width, height)

    def sampled(self, width: int, height: int) -> Pixels:
        return _to_bgr(*(cv2.resize(plane, (width, height)) for plane in (self._luma, *self._chroma)))

    def halved(self) -> Pixels:
        scales = self._across / 2, self._down / 2
        chroma = (
            plane if scales == (1, 1) else cv2.resize(plane, None, None, *scales) for plane in self._chroma
        )
        return _to_bgr(_halved(self._luma), *chroma)


class LargePhoto(Picture):
    """A picture that halves its pixels once for all its views, as many times as they need.

    Halving drops an odd last row or column.
    """

    def converted(self) -> Picture:
        return self

    def _sampled(self, width: int, height: int) -> Pixels:
        if self._may_halve(max(width / self._stored.size[0], height / self._stored.size[1])):
            return self._half._sampled(width, height)
        if isinstance(self._stored, StoredJpeg) and width < self._stored.size[0]:
            return self._develop(self._stored.sampled(width, height))
        return super()._sampled(width, height)

    def _drawn(self, to_view: Affine, size: tuple[int, int], kind: Filter) -> Pixels:
        if self._may_halve(np.hypot(*to_view[:, :2]).max()):
            return self._half._drawn(to_view @ _FROM_HALF, size, kind)
        return super()._drawn(to_view, size, kind)

    def _may_halve(self, scale: float) -> bool:
        return scale < _HALVE_BELOW and min(self._stored.size) > _SMALLEST_SIDE

    @cached_property
    def _half(self) -> "LargePhoto":
        """The stored pixels at half their size, not yet turned."""
        stored = self._stored
        pixels = (
            stored.halved() if isinstance(stored, StoredJpeg) else _halved(stored.region(0, 0, *stored.size))
        )
        return LargePhoto((pixels.shape[1], pixels.shape[0]), StoredArray(pixels), develop=self._develop)


def _halved(pixels: Pixels) -> Pixels:
    height, width = pixels.shape[0] // 2, pixels.shape[1] // 2
    return cv2.resize(pixels[: 2 * height, : 2 * width], (width, height))


def _to_bgr(luma: Pixels, *chroma: Pixels) -> Pixels:
    height, width = luma.shape
    merged = cv2.merge([luma, *(plane[:height, :width] for plane in chroma)])
    return cv2.cvtColor(merged, cv2.COLOR_YCrCb2BGR, merged)
