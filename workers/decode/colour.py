"""Decoded frames to BGR, with HDR mapped to the standard range."""

from functools import cache, partial

import av
import cv2
import numpy as np
from av.video.reformatter import VideoReformatter

from workers.decode.picture import Orientation, Picture, Pixels

_PQ, _HLG = 16, 18  # FFmpeg's AVColorTransferCharacteristic
_BT2020 = 9  # FFmpeg's AVColorPrimaries
_WHITE_NITS = 203  # ITU-R BT.2408 reference white
_KNEE = 0.7  # light above this share of white is compressed instead of clipped
_BT2020_TO_BT709 = np.array(  # ITU-R BT.2407, in BGR order
    [[1.1187, -0.1006, -0.0182], [-0.0083, 1.1329, -0.1246], [-0.0728, -0.5876, 1.6605]], np.float32
)
_BT2020_LUMINANCE = np.array([[0.0593, 0.6780, 0.2627]], np.float32)
_LUMA_FIRST = {"yuv420p", "yuvj420p", "yuv422p", "yuvj422p", "yuv444p", "yuvj444p", "nv12", "gray"}


class PictureMaker:
    """Makes the pictures of one video, all at the upright size of its first frame."""

    def __init__(self, first: av.VideoFrame, pixel_aspect: float) -> None:
        self._orientation = _orientation(first)
        self.size = self._orientation.swap((max(round(first.width * pixel_aspect), 1), first.height))
        self._reformatter = VideoReformatter()

    def picture(self, frame: av.VideoFrame) -> Picture:
        if frame.color_trc in (_PQ, _HLG):
            develop = partial(_tone_map, transfer=frame.color_trc, wide=frame.color_primaries == _BT2020)
            load = partial(self._convert, frame, "bgr48le")
            return Picture(self.size, load, self._orientation, _luma(frame), develop)
        return Picture(self.size, partial(self._convert, frame, "bgr24"), self._orientation, _luma(frame))

    def _convert(self, frame: av.VideoFrame, pixel_format: str) -> Pixels:
        return self._reformatter.reformat(frame, format=pixel_format, threads=1).to_ndarray()


def _orientation(frame: av.VideoFrame) -> Orientation:
    # `frame.rotation` reports a mirror as a half turn, so read the matrix itself.
    matrix = frame.side_data.get("DISPLAYMATRIX")
    if matrix is None:
        return Orientation()
    a, b, _, c, d = np.frombuffer(bytes(matrix), np.int32)[:5].tolist()
    return Orientation(True, c < 0, b < 0) if abs(b) > abs(a) else Orientation(False, a < 0, d < 0)


def _luma(frame: av.VideoFrame) -> Pixels | None:
    plane = frame.planes[0]
    if plane.line_size <= 0:
        return None
    if frame.format.name in _LUMA_FIRST:
        return np.frombuffer(plane, np.uint8).reshape(frame.height, -1)[:, : frame.width]  # type: ignore[call-overload]
    if frame.format.name in ("yuv420p10le", "yuv422p10le"):
        deep = np.frombuffer(plane, np.uint16).reshape(frame.height, -1)[:, : frame.width]  # type: ignore[call-overload]
        return cv2.convertScaleAbs(cv2.resize(deep, (256, 256)), alpha=0.25)
    return None


def _tone_map(signal: Pixels, transfer: int, wide: bool) -> Pixels:
    """16-bit PQ or HLG BGR to 8-bit BT.709 BGR, after ITU-R BT.2100."""
    light = _to_light(transfer)[signal]
    if transfer == _HLG:  # the system gamma of a 1000-nit display
        light *= cv2.pow(cv2.transform(light, _BT2020_LUMINANCE) + 1e-9, 0.2)[..., None]
    if wide:
        light = cv2.transform(light, _BT2020_TO_BT709)
    return _to_display()[(np.sqrt(light.clip(0, 4)) * 2047).astype(np.uint16)]


@cache
def _to_light(transfer: int) -> Pixels:
    """Linear light, with reference white at 1, for every 16-bit code."""
    code = np.linspace(0, 1, 2**16)
    if transfer == _PQ:
        power = code ** (1 / 78.84375)
        nits = 10_000 * ((power - 0.8359375).clip(0) / (18.8515625 - 18.6875 * power)) ** (
            1 / 0.1593017578125
        )
    else:
        bright = (np.exp((code - 0.55991073) / 0.17883277) + 0.28466892) / 12
        nits = np.where(code <= 0.5, code**2 / 3, bright)
        # The gamma in `_tone_map` raises this scale to 1.2, which makes it 1000 / 203.
        return (nits * (1000 / _WHITE_NITS) ** (1 / 1.2)).astype(np.float32)
    return (nits / _WHITE_NITS).astype(np.float32)


@cache
def _to_display() -> Pixels:
    """8-bit codes, indexed by 2047 times the square root of light."""
    light = (np.arange(4095) / 2047) ** 2
    shoulder = _KNEE + (1 - _KNEE) * np.tanh((light - _KNEE) / (1 - _KNEE))
    return np.rint(255 * np.where(light < _KNEE, light, shoulder) ** (1 / 2.4)).astype(np.uint8)
