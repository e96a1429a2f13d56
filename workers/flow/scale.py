"""Scaling whole frames of 8-bit YUV to BGR with the compiled filters.

The filter is the triangle of FFmpeg's bilinear scaler. FFmpeg takes several times as long, because it
first filters along every row, where vector code is of little help.
"""

import av
import numpy as np
from numpy.typing import NDArray

from faceshard.workers.decode.planes import LAYOUTS, to_bgr
from faceshard.workers.flow import BLOCK, LANES
from faceshard.workers.flow.resample import Filter, Resampler, triangle, warm_up

# Each 8-bit format has the pixels across and down that share a colour.
_SHARING = {name: (across, down) for name, (across, down, bits) in LAYOUTS.items() if bits == 8}
# These codecs place a colour on the left pixel of its pair. PyAV does not show a file's own tag for that.
_SITED_LEFT = {"h264", "hevc", "mpeg2video", "mpeg4"}


class Scaler:
    """Scales the frames of one recording."""

    def __init__(self, codec: str) -> None:
        self._shift = 0.5 * (codec in _SITED_LEFT)
        self._kind: tuple[object, ...] = ()

    def scaled(self, frame: av.VideoFrame, width: int, height: int) -> NDArray[np.uint8] | None:
        """Return BGR [height, width, 3], or None if the frame is of a kind that must be left to FFmpeg."""
        name, planes = frame.format.name, frame.planes
        if name not in _SHARING or planes[1].width < BLOCK or planes[0].line_size < 0:
            return None
        kind = name, frame.width, frame.height, frame.colorspace, frame.color_range, width, height
        if kind != self._kind:
            self._prepare(frame, width, height)
            self._kind = kind
        for resampler, plane in zip(self._resamplers, planes, strict=True):
            resampler.run(plane.buffer_ptr, plane.line_size, of_bytes=True)
        pixels = np.empty((height * width + LANES, 3), np.uint8)
        warm_up().colour(*self._addresses, pixels.ctypes.data, width, height, self._stride)
        return pixels[:-LANES].reshape(height, width, 3)

    def _prepare(self, frame: av.VideoFrame, width: int, height: int) -> None:
        across, down = _SHARING[frame.format.name]
        luma = _axis(frame.height, height, 1), _axis(frame.width, width, 1)
        chroma = _axis(frame.height, height, down), _axis(frame.width, width, across, self._shift)
        self._resamplers = [Resampler(*axes) for axes in (luma, chroma, chroma)]
        # FFmpeg converts exactly only from full colour to 16 bits. The half rounds.
        unshared = "yuvj444p" if "j" in frame.format.name else "yuv444p"
        exact = to_bgr(unshared, frame.colorspace, frame.color_range, deep=True) / 256
        self._matrix = np.ascontiguousarray(np.add(exact, (0, 0, 0, 0.5)), np.float32)
        results = [resampler.result for resampler in self._resamplers]
        self._addresses = [array.ctypes.data for array in (*results, self._matrix)]
        self._stride = results[0].shape[1]


def _axis(pixels: int, samples: int, sharing: int, shift: float = 0) -> Filter:
    """Return the filter for one axis of a plane, in which each value stands for `sharing` pixels."""
    step = pixels / samples / sharing
    return triangle(-(-pixels // sharing), samples, max(step, 1), step, shift * (sharing - 1) / sharing)
