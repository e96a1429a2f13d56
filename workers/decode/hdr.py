"""Mapping HDR to the standard range. It is done on each view, after warping or resizing."""

from functools import cache

import cv2
import numpy as np

from faceshard.workers.decode.picture import Pixels

PQ, HLG = 16, 18  # FFmpeg's AVColorTransferCharacteristic
_BT2020 = 9  # FFmpeg's AVColorPrimaries
_WHITE_NITS = 203  # ITU-R BT.2408 reference white
_KNEE = 0.7  # light above this share of white is compressed instead of clipped
_BT2020_TO_BT709 = np.array(  # ITU-R BT.2407, in BGR order
    [[1.1187, -0.1006, -0.0182], [-0.0083, 1.1329, -0.1246], [-0.0728, -0.5876, 1.6605]], np.float32
)
_BT2020_LUMINANCE = np.array([[0.0593, 0.6780, 0.2627]], np.float32)


def tone_map(signal: Pixels, transfer: int, primaries: int) -> Pixels:
    """Convert 16-bit PQ or HLG BGR to 8-bit BT.709 BGR, following ITU-R BT.2100."""
    light = _to_light(transfer)[signal]
    if transfer == HLG:  # the system gamma of a 1000-nit display
        light *= cv2.pow(cv2.transform(light, _BT2020_LUMINANCE) + 1e-9, 0.2)[..., None]
    if primaries == _BT2020:
        light = cv2.transform(light, _BT2020_TO_BT709)
    return _to_display()[(np.sqrt(light.clip(0, 4)) * 2047).astype(np.uint16)]


@cache
def _to_light(transfer: int) -> Pixels:
    """Return a table of the linear light for every 16-bit code, with reference white at 1."""
    code = np.linspace(0, 1, 2**16)
    if transfer == PQ:
        power = code ** (1 / 78.84375)
        ratio = (power - 0.8359375).clip(0) / (18.8515625 - 18.6875 * power)
        return (10_000 * ratio ** (1 / 0.1593017578125) / _WHITE_NITS).astype(np.float32)
    bright = (np.exp((code - 0.55991073) / 0.17883277) + 0.28466892) / 12
    scene = np.where(code <= 0.5, code**2 / 3, bright)
    # The gamma in `tone_map` raises this scale to the power 1.2, which makes it 1000 / 203.
    return (scene * (1000 / _WHITE_NITS) ** (1 / 1.2)).astype(np.float32)


@cache
def _to_display() -> Pixels:
    """Return a table of 8-bit codes, indexed by 2047 times the square root of the light."""
    light = (np.arange(4095) / 2047) ** 2
    shoulder = _KNEE + (1 - _KNEE) * np.tanh((light - _KNEE) / (1 - _KNEE))
    return np.rint(255 * np.where(light < _KNEE, light, shoulder) ** (1 / 2.4)).astype(np.uint8)
