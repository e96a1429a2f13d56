"""A picture as a player shows it, computed only where someone looks.

Turning and stretching are folded into each warp, so a portrait phone video costs no more than a
landscape one, and what nobody looks at is never converted from YUV.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Protocol

import cv2
import numpy as np
from numpy.typing import NDArray

from faceshard.workers.decode.planes import Planes
from faceshard.workers.decode.warp import HALVE_BELOW, Filter, Warp
from faceshard.workers.decode.warp import Box as Box
from faceshard.workers.decode.warp import Pixels as Pixels

Affine = NDArray[np.float64]
"""An affine map is a [2, 3] matrix between pixel centres, as `cv2.warpAffine` takes it."""

# A view with fewer pixels than this for each stored one is quicker to draw first and to convert then.
_PLANES_BELOW: dict[Filter, float] = {"none": 0.55, "smooth": 0.9, "mean": 1.0}
_THUMBNAIL_SIZE = (64, 48)
_HALF_PIXEL = np.array([[0, 0, 0.5], [0, 0, 0.5]])
_SAME_SHAPE = 0.02  # encoders round their sizes, so a shape that differs by this share gets no bars


@dataclass(frozen=True)
class Orientation:
    """How stored pixels become upright: transpose first, then flip."""

    transpose: bool = False
    flip_x: bool = False
    flip_y: bool = False

    def apply(self, pixels: Pixels) -> Pixels:
        turned = cv2.transpose(pixels) if self.transpose else pixels
        if self.flip_x or self.flip_y:
            axes = -1 if self.flip_x and self.flip_y else int(self.flip_x)
            return cv2.flip(turned, axes, turned if self.transpose else None)  # a copy is flipped in place
        return turned

    def swap(self, size: tuple[int, int]) -> tuple[int, int]:
        """Turn an upright (width, height) into one along the stored axes, or the reverse."""
        return (size[1], size[0]) if self.transpose else size


class Stored(Protocol):
    """A picture's pixels as the file has them, before turning and stretching."""

    size: tuple[int, int]

    def region(self, left: int, top: int, right: int, bottom: int) -> Pixels: ...

    def scaled(self, width: int, height: int) -> Pixels: ...


class StoredArray:
    def __init__(self, pixels: Pixels) -> None:
        self._pixels, self.size = pixels, (pixels.shape[1], pixels.shape[0])

    def region(self, left: int, top: int, right: int, bottom: int) -> Pixels:
        return self._pixels[top:bottom, left:right]

    def scaled(self, width: int, height: int) -> Pixels:
        # OpenCV averages areas only if no side grows, so shrinking and enlarging are two steps.
        shrunk = min(width, self.size[0]), min(height, self.size[1])
        return cv2.resize(cv2.resize(self._pixels, shrunk, interpolation=cv2.INTER_AREA), (width, height))


class Window:
    """The part of some stored pixels that lies in a box."""

    def __init__(self, stored: Stored, box: Box) -> None:
        self._stored, self._box, self.size = stored, box, (box[2] - box[0], box[3] - box[1])

    def region(self, left: int, top: int, right: int, bottom: int) -> Pixels:
        x, y = self._box[:2]
        return self._stored.region(x + left, y + top, x + right, y + bottom)

    def scaled(self, width: int, height: int) -> Pixels:
        return StoredArray(self._stored.region(*self._box)).scaled(width, height)


class Picture:
    """An upright, square-pixel picture of `size` (width, height).

    Pixels whose own upright `shape` is another are fitted into the middle of it, between black bars.
    """

    def __init__(
        self,
        size: tuple[int, int],
        stored: Stored,
        orientation: Orientation = Orientation(),
        planes: Planes | None = None,
        develop: Callable[[Pixels], Pixels] | None = None,
        shape: tuple[int, int] | None = None,
    ) -> None:
        self.size, self._stored, self._orientation = size, stored, orientation
        self._planes = planes  # the same pixels, where the decoder has them as YUV
        self._develop = develop or np.asarray  # turns HDR or wide-gamut pixels into 8-bit sRGB
        self._shape = shape or size
        self._filled = _fit(self._shape, size)

    @classmethod
    def of(cls, pixels: Pixels) -> "Picture":
        """Make a picture of upright pixels."""
        stored = StoredArray(pixels)
        return cls(stored.size, stored)

    @property
    def has_bars(self) -> bool:
        return self._filled != (0, 0, *self.size)

    def fitted(self, size: tuple[int, int]) -> "Picture":
        """Return the same pixels, fitted into a picture of another size."""
        return Picture(size, self._stored, self._orientation, self._planes, self._develop, self._shape)

    @cached_property
    def thumbnail(self) -> Pixels:
        """Return the upright brightness as uint8 [48, 64], which is enough to tell what changed."""
        return self.grey(_THUMBNAIL_SIZE)

    def grey(self, size: tuple[int, int]) -> Pixels:
        """Return the upright brightness at `size` (width, height), with 16 samples in each pixel."""
        levels = self._levels()
        return self._whole(
            size, lambda x, y: self._as_grey(cv2.resize(cv2.resize(levels, (2 * x, 2 * y)), (x, y)))
        )

    def grey_view(self, matrix: Affine, side: int) -> Pixels:
        """Return the brightness of a square view, as `warp` would, without converting any colours."""
        levels = self._levels()
        to_view = matrix.dot(_to_upright(levels.shape[1::-1], self._filled, self._orientation))
        if math.hypot(to_view[0, 0], to_view[0, 1]) > HALVE_BELOW:
            return self._as_grey(cv2.warpAffine(levels, to_view, (side, side)))
        larger = cv2.warpAffine(levels, 2 * to_view + _HALF_PIXEL, (2 * side, 2 * side))
        return self._as_grey(cv2.resize(larger, (side, side)))

    def _levels(self) -> Pixels:
        """Return the luma plane if there is one, or else all the stored pixels."""
        return self._planes.samples[0] if self._planes else self._stored.region(0, 0, *self._stored.size)

    def _as_grey(self, levels: Pixels) -> Pixels:
        """Turn what was drawn from `_levels` into uint8 [height, width]."""
        if levels.ndim == 3:
            return cv2.cvtColor(self._develop(levels), cv2.COLOR_BGR2GRAY)
        return levels if levels.itemsize == 1 else cv2.convertScaleAbs(levels, alpha=0.25)

    def converted(self) -> "Picture":
        """Return the same picture with all its pixels converted, for several looks at the whole of it."""
        pixels = StoredArray(self._stored.region(0, 0, *self._stored.size))
        return Picture(self.size, pixels, self._orientation, develop=self._develop, shape=self._shape)

    def resized(self, size: tuple[int, int]) -> Pixels:
        """Return the whole picture at `size` (width, height), sampled as detectors are used to."""
        return self._whole(size, self._sampled)

    def scaled(self, size: tuple[int, int]) -> Pixels:
        """Return the whole picture at `size`, without aliasing and without converting it at full size."""
        return self._whole(size, lambda x, y: self._develop(self._stored.scaled(x, y)))

    def _sampled(self, width: int, height: int) -> Pixels:
        pixels = self._stored.region(0, 0, *self._stored.size)
        while pixels.shape[1] >= 4 * width and pixels.shape[0] >= 4 * height:
            pixels = cv2.resize(pixels, (pixels.shape[1] // 2, pixels.shape[0] // 2))
        if pixels.shape[:2] != (height, width):
            pixels = cv2.resize(pixels, (width, height))
        return self._develop(pixels)

    def _whole(self, size: tuple[int, int], draw: Callable[[int, int], Pixels]) -> Pixels:
        """Return the picture at `size`, with any bars. `draw` scales the stored pixels to a size."""
        turn = self._orientation
        if not self.has_bars:
            return turn.apply(draw(*turn.swap(size)))
        left, top, right, bottom = np.multiply(self._filled, size * 2) / (self.size * 2)
        x, y = min(round(left), size[0] - 1), min(round(top), size[1] - 1)
        width, height = max(round(right) - x, 1), max(round(bottom) - y, 1)
        pixels = turn.apply(draw(*turn.swap((width, height))))
        return cv2.copyMakeBorder(
            pixels, y, size[1] - height - y, x, size[0] - width - x, cv2.BORDER_CONSTANT
        )

    def warp(self, matrix: Affine, side: int, *, smooth: bool, width: int | None = None) -> Pixels:
        """Return the view that `matrix` maps upright coordinates into. It is black beyond the picture.

        The view is `side` pixels high, and as wide unless `width` is given. With `smooth`, detail that is too
        fine for the view is filtered out instead of aliased.
        """
        return self._view(matrix, (width or side, side), "smooth" if smooth else "none")

    def small_view(self, matrix: Affine, side: int) -> Pixels:
        """Return a square view as `warp` would. Each pixel is a mean, which is quicker than smoothing."""
        return self._view(matrix, (side, side), "mean")

    def _view(self, matrix: Affine, size: tuple[int, int], kind: Filter) -> Pixels:
        to_upright = _to_upright(self._stored.size, self._filled, self._orientation)
        return self._drawn(matrix.dot(to_upright), size, kind)

    def _drawn(self, matrix: Affine, size: tuple[int, int], kind: Filter) -> Pixels:
        """Return the view that `matrix` maps the stored pixels into."""
        stored, to_view = self._stored, matrix.tolist()
        (a, b, _), (c, d, _) = to_view
        if self._planes and abs(a * d - b * c) < _PLANES_BELOW[kind] ** 2:
            return self._develop(self._planes.view(to_view, size, kind))
        warp = Warp(to_view, stored.size, size, kind)
        return self._develop(warp.of(stored.region(*warp.box)))


@lru_cache(maxsize=4)
def _fit(shape: tuple[int, int], size: tuple[int, int]) -> Box:
    """Return the box that pixels of this shape fill in a picture of this size."""
    scales = size[0] / shape[0], size[1] / shape[1]
    if max(scales) <= min(scales) * (1 + _SAME_SHAPE):
        return 0, 0, *size
    width, height = (max(round(length * min(scales)), 1) for length in shape)
    left, top = (size[0] - width) // 2, (size[1] - height) // 2
    return left, top, left + width, top + height


@lru_cache(maxsize=4)
def _to_upright(stored: tuple[int, int], filled: Box, turn: Orientation) -> NDArray[np.float64]:
    """Return the [3, 3] matrix from stored to upright pixel centres."""
    matrix = np.zeros((3, 3))
    matrix[2, 2] = 1
    for axis, flipped in enumerate((turn.flip_x, turn.flip_y)):
        start, end = filled[axis::2]
        scale = (end - start) / turn.swap(stored)[axis]
        offset = (scale - 1) / 2
        matrix[axis, axis ^ turn.transpose] = -scale if flipped else scale
        matrix[axis, 2] = end - 1 - offset if flipped else start + offset
    return matrix


def on_white(pixels: Pixels, alpha: Pixels) -> Pixels:
    """Return pixels as a blank page shows them. `alpha` is [height, width], of the same type."""
    full = np.iinfo(alpha.dtype).max
    return cv2.bitwise_not(cv2.multiply(~pixels, cv2.merge([alpha] * 3), scale=1 / full))


@dataclass(frozen=True)
class Frame:
    index: int  # counts decoded frames from 0
    time: float  # seconds since the first frame
    picture: Picture
