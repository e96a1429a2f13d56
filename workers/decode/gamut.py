"""Converting colours to sRGB, from an ICC profile or from named primaries. It is done on each view."""

import io
from collections.abc import Callable
from functools import cache, lru_cache, partial
from itertools import product

import cv2
import numpy as np
from PIL import Image, ImageCms

from faceshard.workers.decode.picture import Pixels

Develop = Callable[[Pixels], Pixels]
Chromaticities = tuple[float, ...]
"""Chromaticities are the x and y of white, red, green and blue, in the order of PNG's cHRM."""

SRGB = (0.3127, 0.329, 0.64, 0.33, 0.3, 0.6, 0.15, 0.06)
_P3 = (0.68, 0.32, 0.265, 0.69, 0.15, 0.06)
# These are keyed by their codes in ITU-T H.273. The gamuts of television are shown as sRGB, as players do.
WIDE_GAMUTS = {
    9: (*SRGB[:2], 0.708, 0.292, 0.17, 0.797, 0.131, 0.046),
    11: (0.314, 0.351, *_P3),
    12: (*SRGB[:2], *_P3),
}
_BRADFORD = np.array([[0.8951, 0.2664, -0.1614], [-0.7502, 1.7135, 0.0367], [0.0389, -0.0685, 1.0296]])
_PROBE = np.array([[*product(range(0, 256, 51), repeat=3)]], np.uint8)
_SAME_LEVELS = 2  # the many sRGB profiles differ this much from one another


@lru_cache(16)
def from_primaries(primaries: Chromaticities, gamma: float | None = None) -> Develop | None:
    """Return the conversion from these primaries, or None if there is none to do.

    Light is the signal to the power `gamma`, or else follows sRGB's curve.
    """
    if np.allclose(primaries, SRGB, atol=0.021) or min(primaries[1::2]) <= 0:
        if gamma is None:
            return None
        primaries = SRGB
    signal = np.linspace(0, 1, 256)
    light = np.where(signal < 0.04045, signal / 12.92, ((signal + 0.055) / 1.055) ** 2.4)
    matrix = np.linalg.solve(_to_cones(SRGB), _to_cones(primaries))[::-1, ::-1] * 65535
    return partial(
        _convert, (signal**gamma if gamma else light).astype(np.float32), matrix.astype(np.float32)
    )


@lru_cache(16)
def from_profile(profile: bytes) -> Develop | None:
    """Return the conversion from an RGB or grey profile, or None if it is sRGB or cannot be used."""
    mode = "L" if profile[16:20] == b"GRAY" else "RGB"
    if (transform := profile_transform(profile, mode)) is None:
        return None

    def develop(pixels: Pixels) -> Pixels:
        image = Image.fromarray(
            cv2.cvtColor(pixels, cv2.COLOR_BGR2GRAY if mode == "L" else cv2.COLOR_BGR2RGB)
        )
        return cv2.cvtColor(np.asarray(transform.apply(image)), cv2.COLOR_RGB2BGR)

    probe = _PROBE[..., [0, 0, 0]] if mode == "L" else _PROBE
    return develop if cv2.absdiff(develop(probe), probe).max() > _SAME_LEVELS else None


@lru_cache(4)
def profile_transform(profile: bytes, mode: str) -> ImageCms.ImageCmsTransform | None:
    """Return the transform of an image in `mode` to sRGB. Like viewers, it ignores an unusable profile."""
    try:
        return ImageCms.buildTransform(io.BytesIO(profile), ImageCms.createProfile("sRGB"), mode, "RGB")
    except ImageCms.PyCMSError:
        return None


def _to_cones(primaries: Chromaticities) -> Pixels:
    """Return the matrix from linear RGB to the eye's cone responses, scaled so that white is all ones."""
    x, y = np.reshape(primaries, (4, 2)).T
    cones = _BRADFORD @ np.array([x / y, np.ones(4), (1 - x - y) / y])
    cones = cones[:, 1:] / cones[:, :1]
    return cones * np.linalg.lstsq(cones, np.ones(3))[0]


def _convert(light: Pixels, matrix: Pixels, pixels: Pixels) -> Pixels:
    return _to_signal()[cv2.transform(cv2.LUT(pixels, light), matrix).clip(0, 65535).astype(np.uint16)]


@cache
def _to_signal() -> Pixels:
    light = np.linspace(0, 1, 2**16)
    signal = np.where(light < 0.0031308, 12.92 * light, 1.055 * light ** (1 / 2.4) - 0.055)
    return np.rint(255 * signal).astype(np.uint8)
