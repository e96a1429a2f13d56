"""A picture as a player shows it, computed only where someone looks.

Turning and stretching are folded into each warp, so a portrait phone video costs no more than a
landscape one, and what nobody looks at is never converted from YUV.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any, Protocol

import cv2
import numpy as np
from numpy.typing import NDArray

Pixels = NDArray[Any]
"""[height, width, 3], BGR, uint8 unless said otherwise."""

Affine = NDArray[np.float64]
"""[2, 3], between pixel centres, as `cv2.warpAffine` takes it."""

# Width of the low-pass filter in output pixels: that of a triangle filter, as in Pillow's resize.
_BLUR_SIGMA = 0.42
_SMOOTH_BELOW, _HALVE_BELOW = 0.9, 0.42  # output pixels to a stored one
_THUMBNAIL_SIZE = (64, 48)


@dataclass(frozen=True)
class Orientation:
    """How stored pixels become upright: transpose first, then flip."""

    transpose: bool = False
    flip_x: bool = False
    flip_y: bool = False

    def apply(self, pixels: Pixels) -> Pixels:
        turned = cv2.transpose(pixels) if self.transpose else pixels
        if self.flip_x or self.flip_y:
            return cv2.flip(turned, -1 if self.flip_x and self.flip_y else int(self.flip_x))
        return turned

    def swap(self, size: tuple[int, int]) -> tuple[int, int]:
        """An upright (width, height) along the stored axes, or the reverse."""
        return (size[1], size[0]) if self.transpose else size


class Stored(Protocol):
    """A picture's pixels as the file has them, before turning and stretching."""

    @property
    def size(self) -> tuple[int, int]: ...

    def region(self, left: int, top: int, right: int, bottom: int) -> Pixels: ...

    def scaled(self, width: int, height: int) -> Pixels: ...


@dataclass(frozen=True)
class StoredArray:
    pixels: Pixels

    @property
    def size(self) -> tuple[int, int]:
        return self.pixels.shape[1], self.pixels.shape[0]

    def region(self, left: int, top: int, right: int, bottom: int) -> Pixels:
        return self.pixels[top:bottom, left:right]

    def scaled(self, width: int, height: int) -> Pixels:
        pixels = self.pixels
        # OpenCV averages areas only if no side grows, so shrinking and enlarging are two steps.
        shrunk = min(width, pixels.shape[1]), min(height, pixels.shape[0])
        return cv2.resize(cv2.resize(pixels, shrunk, interpolation=cv2.INTER_AREA), (width, height))


class Picture:
    """An upright, square-pixel picture of `size` (width, height).

    Args:
        luma: gives the stored brightness plane, where the decoder has one for free.
        develop: turns pixels of the stored kind into 8-bit BGR, for HDR.
    """

    def __init__(
        self,
        size: tuple[int, int],
        stored: Stored,
        orientation: Orientation = Orientation(),
        luma: Callable[[], Pixels] | None = None,
        develop: Callable[[Pixels], Pixels] | None = None,
    ) -> None:
        self.size = size
        self._stored = stored
        self._orientation = orientation
        self._develop = develop
        self._luma = luma

    @classmethod
    def of(cls, pixels: Pixels, size: tuple[int, int] | None = None) -> "Picture":
        """Upright pixels, scaled to `size` if that is given."""
        stored = StoredArray(pixels)
        return cls(size or stored.size, stored)

    @cached_property
    def thumbnail(self) -> Pixels:
        """Upright brightness at a fixed small size, [48, 64] uint8, for telling what changed."""
        if self._luma is None:
            return cv2.cvtColor(self.resized(_THUMBNAIL_SIZE), cv2.COLOR_BGR2GRAY)
        width, height = self._orientation.swap(_THUMBNAIL_SIZE)
        sampled = cv2.resize(self._luma(), (2 * width, 2 * height))
        return self._orientation.apply(cv2.resize(sampled, (width, height)))

    def converted(self) -> "Picture":
        """The same picture with all its pixels at hand, for several looks at the whole of it."""
        pixels = StoredArray(self._stored.region(0, 0, *self._stored.size))
        return Picture(self.size, pixels, self._orientation, develop=self._develop)

    def resized(self, size: tuple[int, int]) -> Pixels:
        """The whole picture at `size` (width, height), sampled as detectors are used to."""
        width, height = self._orientation.swap(size)
        pixels = self._stored.region(0, 0, *self._stored.size)
        while pixels.shape[1] >= 4 * width and pixels.shape[0] >= 4 * height:
            pixels = cv2.resize(pixels, (pixels.shape[1] // 2, pixels.shape[0] // 2))
        if pixels.shape[:2] != (height, width):
            pixels = cv2.resize(pixels, (width, height))
        return self._orientation.apply(self._developed(pixels))

    def scaled(self, size: tuple[int, int]) -> Pixels:
        """The same without aliasing, and without converting a video frame at its full size."""
        return self._orientation.apply(self._developed(self._stored.scaled(*self._orientation.swap(size))))

    def warp(self, matrix: Affine, side: int, *, smooth: bool, width: int | None = None) -> Pixels:
        """A `side` x `side` view, black beyond the picture; `matrix` takes upright coordinates into it.

        With `smooth`, detail too fine for the view is filtered out instead of aliased.
        With `width`, the view is that wide and `side` high.
        """
        # As plain numbers, on which these few steps take a fraction of an array's time.
        (a, b, x), (c, d, y) = matrix.dot(
            _to_upright(self._stored.size, self.size, self._orientation)
        ).tolist()
        scale_x, scale_y, area = math.hypot(a, b), math.hypot(c, d), a * d - b * c
        margin = 2 + math.ceil(2 / min(scale_x, scale_y))
        across, (columns, rows) = width or side, self._stored.size
        left, right = _seen(d * across / area, -b * side / area, (b * y - d * x) / area, margin, columns)
        top, bottom = _seen(-c * across / area, a * side / area, (c * x - a * y) / area, margin, rows)
        pixels = self._stored.region(left, top, right, bottom)
        x, y = x + (a * left + b * top), y + (c * left + d * top)

        step, own_blur = 1, 0.0  # variance, in pixels of the current level
        while step * max(scale_x, scale_y) < _HALVE_BELOW:
            pixels, step, own_blur = cv2.pyrDown(pixels), 2 * step, (own_blur + 1) / 4
        if smooth and step * min(scale_x, scale_y) < _SMOOTH_BELOW:
            sigma_x, sigma_y = (
                _missing_blur(step * scale_x, own_blur),
                _missing_blur(step * scale_y, own_blur),
            )
            pixels = cv2.GaussianBlur(pixels, (_taps(sigma_x), _taps(sigma_y)), sigma_x, None, sigma_y)
        matrix = np.array([[a * step, b * step, x], [c * step, d * step, y]])
        return self._developed(cv2.warpAffine(pixels, matrix, (across, side)))

    def _developed(self, pixels: Pixels) -> Pixels:
        return self._develop(pixels) if self._develop else pixels


@lru_cache(maxsize=4)
def _to_upright(stored: tuple[int, int], upright: tuple[int, int], turn: Orientation) -> NDArray[np.float64]:
    """[3, 3], from stored to upright pixel centres."""
    matrix = np.zeros((3, 3))
    matrix[2, 2] = 1
    for axis, flipped in enumerate((turn.flip_x, turn.flip_y)):
        scale = upright[axis] / turn.swap(stored)[axis]
        offset = (scale - 1) / 2
        matrix[axis, axis ^ turn.transpose] = -scale if flipped else scale
        matrix[axis, 2] = upright[axis] - 1 - offset if flipped else offset
    return matrix


def _seen(across: float, down: float, origin: float, margin: int, length: int) -> tuple[int, int]:
    """Along one stored axis, the pixels that a view with this corner and these two sides can see."""
    first = min(max(int(origin + min(across, 0) + min(down, 0)) - margin, 0), length - 1)
    return first, min(max(int(origin + max(across, 0) + max(down, 0)) + margin, first + 1), length)


def _missing_blur(scale: float, own_variance: float) -> float:
    """The Gaussian to add before sampling at `scale`. Near 1, bilinear sampling does the job."""
    return math.sqrt(max(_BLUR_SIGMA**2 * (1 / scale**2 - scale) - own_variance, 1e-4))


def _taps(sigma: float) -> int:
    return 2 * round(2.5 * sigma) + 1


@dataclass(frozen=True)
class Frame:
    """`index` counts decoded frames from 0; `time` is in seconds from the first frame."""

    index: int
    time: float
    picture: Picture
