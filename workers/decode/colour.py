"""Turning FFmpeg's decoded frames into pictures, whose colours are converted only when needed."""

from collections.abc import Callable
from functools import cache, lru_cache, partial

import av
import cv2
import numpy as np
from av.video.reformatter import VideoReformatter

from faceshard.workers.decode import gamut, hdr
from faceshard.workers.decode.decoder import Extras
from faceshard.workers.decode.demuxer import Demuxer
from faceshard.workers.decode.ffmpeg import failing_as
from faceshard.workers.decode.picture import Box, Picture, Pixels, Stored, StoredArray, Window, on_white
from faceshard.workers.decode.planes import CANNOT_CONVERT, LAYOUTS, Planes, samples_of
from faceshard.workers.decode.turns import Turns
from faceshard.workers.flow.scale import Scaler

_CROPPABLE = {"yuv420p", "yuvj420p", "yuv420p10le"}
_REGION_OVERHEAD = 40_000  # cutting out a region takes as long as converting this many pixels
_MOST_KEPT_PIXELS = 1280 * 720
_BLOCK = 64  # regions come in multiples of this, so that few converters serve them all
_OPAQUE = 250  # a lossy codec gives back a little less than 255
_PLAIN = Extras()


class PictureMaker:
    """Makes the pictures of one recording's frames, which must come in order.

    They are fitted into `size`, or else into the first one's size.
    """

    def __init__(self, demuxer: Demuxer, size: tuple[int, int] | None = None) -> None:
        self._size, self._margins = size, demuxer.margins()
        self.orientation = Turns()
        self._may_pad_alpha = demuxer.format == "avi"  # its 32-bit pixels often end in an unused zero
        self._converter = lru_cache(32)(lambda *_sizes: VideoReformatter())
        self._scaler = Scaler(demuxer.stream.codec_context.codec.canonical_name)

    def picture(self, frame: av.VideoFrame) -> Picture:
        extras, pixel_format = frame.opaque or _PLAIN, frame.format.name
        assert isinstance(extras, Extras)
        deep = frame.color_trc in (hdr.PQ, hdr.HLG)
        develop: gamut.Develop | None = None
        if deep:
            develop = partial(hdr.tone_map, transfer=frame.color_trc, primaries=frame.color_primaries)
        elif frame.color_primaries in gamut.WIDE_GAMUTS:
            develop = gamut.from_primaries(gamut.WIDE_GAMUTS[frame.color_primaries])

        is_planar = pixel_format in LAYOUTS and frame.planes[0].line_size > 0
        stored: Stored = _StoredFrame(frame, partial(self._convert, deep), crops=is_planar)
        if (alpha := self.transparency(frame)) is not None:
            alpha = alpha * np.uint16(257) if deep else alpha
            stored, is_planar = StoredArray(on_white(stored.region(0, 0, *stored.size), alpha)), False
        left, right, top, bottom = self._margins
        box = 0, 0, *stored.size
        if any(self._margins) and left + right < frame.width and top + bottom < frame.height:
            box = left, top, frame.width - right, frame.height - bottom
            stored = Window(stored, box)

        shape = self.orientation.follow(frame).swap(
            (max(round(stored.size[0] * extras.pixel_aspect), 1), stored.size[1])
        )
        planes = Planes(frame, box, deep=deep) if is_planar else None
        self._size = self._size or shape
        return Picture(self._size, stored, self.orientation.latest, planes, develop, shape)

    def transparency(self, frame: av.VideoFrame) -> Pixels | None:
        """Return a frame's opacity as uint8 [height, width], or None if all of it is opaque."""
        size = frame.width, frame.height
        if isinstance(frame.opaque, Extras) and (second := frame.opaque.alpha):
            alpha = samples_of(second.planes[0], deep=second.format.name.endswith("le"))
            alpha = alpha if alpha.itemsize == 1 else cv2.convertScaleAbs(alpha, alpha=0.25)
            alpha = alpha if alpha.shape[::-1] == size else cv2.resize(alpha, size)
        elif _has_alpha(frame.format.name):
            with failing_as(CANNOT_CONVERT):
                bgra = self._converter(*size, "alpha").reformat(frame, format="bgra", threads=1)
            alpha = cv2.extractChannel(bgra.to_ndarray(), 3)
        else:
            return None
        return None if alpha.min() >= _OPAQUE or (self._may_pad_alpha and not alpha.any()) else alpha

    def _convert(self, deep: bool, frame: av.VideoFrame, *size: int) -> Pixels:
        """Convert to BGR, at `size` if given. FFmpeg widens its filter as it shrinks, so nothing aliases."""
        if size and not deep and (scaled := self._scaler.scaled(frame, *size)) is not None:
            return scaled
        reformat = partial(self._converter(frame.width, frame.height, *size).reformat, frame, threads=1)
        with failing_as(CANNOT_CONVERT):
            if not size:
                return reformat(format="bgr48le" if deep else "bgr24").to_ndarray()
            planar = reformat(size[0], size[1], "gbrp16le" if deep else "gbrp")  # a third quicker than packed
        return cv2.merge([samples_of(planar.planes[plane], deep=deep) for plane in (1, 0, 2)])


class _StoredFrame:
    """A decoded frame. One that `crops` is converted region by region, until the whole would cost less."""

    def __init__(self, frame: av.VideoFrame, convert: Callable[..., Pixels], *, crops: bool) -> None:
        self._frame, self._convert = frame, convert
        self.size = width, height = frame.width, frame.height
        self._crops = crops and width % 2 == height % 2 == 0 and frame.format.name in _CROPPABLE
        self._kept: list[tuple[Box, Pixels]] = []
        self._spent = 0  # on the regions that are kept, in pixels

    def region(self, left: int, top: int, right: int, bottom: int) -> Pixels:
        for box, pixels in self._kept:  # noqa: B007 (they are used after the loop)
            if box[0] <= left and box[1] <= top and box[2] >= right and box[3] >= bottom:
                break
        else:
            box, pixels = self._converted(_span(left, right, self.size[0]), _span(top, bottom, self.size[1]))
        return pixels[top - box[1] : bottom - box[1], left - box[0] : right - box[0]]

    def _converted(self, x: tuple[int, int], y: tuple[int, int]) -> tuple[Box, Pixels]:
        """Convert a box that holds these spans, and keep it if there is room."""
        whole, cost = self.size[0] * self.size[1], (x[1] - x[0]) * (y[1] - y[0]) + _REGION_OVERHEAD
        if self._crops and self._spent + cost < whole:
            box = x[0], y[0], x[1], y[1]
            converted = box, self._convert(_cropped(self._frame, box))
            if self._spent + cost <= _MOST_KEPT_PIXELS:
                self._kept, self._spent = [*self._kept, converted], self._spent + cost
        else:
            converted = (0, 0, *self.size), self._convert(self._frame)
            if whole <= _MOST_KEPT_PIXELS or not self._crops:
                self._kept = [converted]
        return converted

    def scaled(self, width: int, height: int) -> Pixels:
        return self._convert(self._frame, width, height)


def _span(start: int, end: int, limit: int) -> tuple[int, int]:
    """Widen a span to whole blocks from an even start, with a margin for a face's next view."""
    length = min(-(-(end - start + _BLOCK // 2) // _BLOCK) * _BLOCK, limit)
    start = min(max((start + end - length) // 4 * 2, 0), limit - length)
    return start, start + length


def _cropped(frame: av.VideoFrame, box: Box) -> av.VideoFrame:
    left, top, right, bottom = box
    part, deep = av.VideoFrame(right - left, bottom - top, frame.format.name), frame.format.name[-2:] == "le"
    part.colorspace, part.color_range = frame.colorspace, frame.color_range
    for whole, plane, step in zip(frame.planes, part.planes, (1, 2, 2), strict=True):
        samples = samples_of(whole, deep=deep)[top // step : bottom // step, left // step : right // step]
        samples_of(plane, deep=deep)[:] = samples
    return part


@cache
def _has_alpha(pixel_format: str) -> bool:
    layout = av.VideoFormat(pixel_format)
    return layout.has_palette or len(layout.components) in (2, 4)
