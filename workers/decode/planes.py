"""Views that are drawn straight from a frame's YUV planes, so that only the view's colours are converted."""

from functools import cache, cached_property

import av
import cv2
import numpy as np
from av.video.plane import VideoPlane

from faceshard.workers.decode.ffmpeg import failing_as
from faceshard.workers.decode.warp import Box, Filter, Pixels, Warp

CANNOT_CONVERT = "FFmpeg cannot convert its pixel format, colour matrix or size"
# These formats have three planes. Each has the pixels across and down that share a colour, and its bits.
LAYOUTS = {
    name: (across, down, bits)
    for kind, across, down in (("420", 2, 2), ("422", 2, 1), ("444", 1, 1))
    for name, bits in ((f"yuv{kind}p", 8), (f"yuvj{kind}p", 8), (f"yuv{kind}p10le", 10))
}
_CHART_SIDE = 96


class Planes:
    """The part of a frame that lies in `box`. If it is `deep`, its views have 16 bits."""

    def __init__(self, frame: av.VideoFrame, box: Box, *, deep: bool) -> None:
        self._frame, self._box, self._deep = frame, box, deep
        self._format = frame.format.name
        self._across, self._down, self._bits = LAYOUTS[self._format]

    @cached_property
    def samples(self) -> tuple[Pixels, Pixels, Pixels]:
        """The planes Y, U and V, each as uint8 or uint16 [height, width]."""
        left, top, right, bottom = self._box
        y, u, v = (samples_of(plane, deep=self._bits > 8) for plane in self._frame.planes)
        rows = slice(top // self._down, -(-bottom // self._down))
        columns = slice(left // self._across, -(-right // self._across))
        return y[top:bottom, left:right], u[rows, columns], v[rows, columns]

    def view(self, matrix: list[list[float]], size: tuple[int, int], kind: Filter) -> Pixels:
        """Return the BGR view that a `Warp` would draw from the converted pixels."""
        luma, *chroma = self.samples
        (a, b, x), (c, d, y), across, down = *matrix, self._across, self._down
        # A colour lies in the middle of the pixels that share it, as it does when FFmpeg converts a frame.
        right, lower = (across - 1) / 2 - self._box[0] % across, (down - 1) / 2 - self._box[1] % down
        from_chroma = [
            [a * across, b * down, x + a * right + b * lower],
            [c * across, d * down, y + c * right + d * lower],
        ]
        fine = Warp(matrix, luma.shape[::-1], size, kind)
        coarse = Warp(from_chroma, chroma[0].shape[::-1], size, "sample" if kind == "mean" else kind)
        yuv = cv2.merge([_drawn(fine, luma), _drawn(coarse, chroma[0]), _drawn(coarse, chroma[1])])

        frame, deep = self._frame, self._deep
        colours = to_bgr(self._format, frame.colorspace, frame.color_range, deep)
        view = cv2.transform(yuv.astype(np.uint16, copy=False) if deep else yuv, colours)
        if self._bits > 8 and not deep:
            view = cv2.convertScaleAbs(view)
        if fine.is_inside:
            return view
        return cv2.multiply(view, cv2.merge([fine.cover()] * 3), None, 1 / 255, cv2.CV_16U if deep else -1)


def samples_of(plane: VideoPlane, *, deep: bool) -> Pixels:
    """Return a plane's own memory as uint8 [height, width], or as uint16 if it is `deep`."""
    samples = np.frombuffer(memoryview(plane), np.uint16 if deep else np.uint8)
    return samples.reshape(plane.height, -1)[:, : plane.width]


def _drawn(warp: Warp, plane: Pixels) -> Pixels:
    left, top, right, bottom = warp.box
    return warp.of(plane[top:bottom, left:right], cv2.BORDER_REPLICATE)


@cache
def to_bgr(pixel_format: str, colorspace: int, color_range: int, deep: bool) -> Pixels:
    """Return the [3, 4] matrix by which FFmpeg converts such frames, as measured on a chart of mild colours.

    A view then has the colours of the whole frame, whatever FFmpeg makes of its tags and however it rounds.
    """
    across, down, bits = LAYOUTS[pixel_format]
    chart, unit = av.VideoFrame(_CHART_SIDE, _CHART_SIDE, pixel_format), 2 ** (bits - 8)
    chart.colorspace, chart.color_range = colorspace, color_range
    rows, columns = np.mgrid[:_CHART_SIDE, :_CHART_SIDE]
    y, u, v = unit * np.array([96 + (37 * columns + 11 * rows) % 64, columns // 2 - 24, rows // 2 - 24])
    grey = 128 * unit
    planes = y, grey + u[::down, ::across], grey + v[::down, ::across]
    for plane, levels in zip(chart.planes, planes, strict=True):
        samples_of(plane, deep=bits > 8)[:] = levels
    with failing_as(CANNOT_CONVERT):
        bgr = chart.reformat(format="bgr48le" if deep else "bgr24", threads=1).to_ndarray()
    known = np.c_[y.ravel(), u.ravel(), v.ravel(), np.ones(y.size)]
    # These sums of whole numbers are exact, so the matrix does not depend on the number of threads.
    matrix = np.linalg.solve(known.T @ known, known.T @ bgr.reshape(-1, 3)).T
    matrix[:, ::3] = matrix[:, ::3].mean(axis=0)  # grey stays grey
    matrix[:, 3] -= grey * (matrix[:, 1] + matrix[:, 2])
    return matrix
