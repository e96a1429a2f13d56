"""Farneback's flow along a run of frames, as `cv2.calcOpticalFlowFarneback` defines it.

OpenCV fits polynomials to both frames of every pair. Here each frame's fit is kept for the next pair.
"""

import math
from typing import TYPE_CHECKING

import cv2
import numpy as np
from numpy.typing import NDArray

from faceshard.flow import assemble_flow, encode_flow
from faceshard.schemas.sections.flow import FlowRecipe
from faceshard.workers.decode.picture import Pixels
from faceshard.workers.flow import LANES

if TYPE_CHECKING:
    from faceshard.workers.flow.native import Kernel

Floats = NDArray[np.float32]

_SMALLEST_LEVEL = 32
_EDGE_TRUST = (0.14, 0.14, 0.4472, 0.4472, 0.4472)  # OpenCV's weights for the outermost pixels


class FlowStream:
    """Computes the flow along one run of frames, given in order. Use a new stream after a gap."""

    def __init__(self, recipe: FlowRecipe) -> None:
        self._recipe = recipe
        self._shape: tuple[int, ...] = ()
        self._levels: list[_Level] = []

    def push(self, grey: Pixels) -> bytes | None:
        """Take a uint8 [height, width] frame, and return the encoded flow from the one before, if any."""
        return None if self.advance(grey) is None else self._levels[-1].encoded()

    def advance(self, grey: Pixels) -> Floats | None:
        """Do as `push`, but return a float32 [height, width, 2] view that the next frame overwrites."""
        first = not self._levels
        if grey.ndim != 2 or not grey.size or (not first and grey.shape != self._shape):
            raise ValueError(f"flow needs grey frames of one size, and got one of shape {grey.shape}")
        if first:
            self._shape = grey.shape
            self._levels = [_Level(grey, scale, self._recipe) for scale in _scales(grey, self._recipe)]
        pixels = grey.astype(np.float32)
        for level in self._levels:
            level.take(pixels)
        if first:
            return None
        flow = None
        for level in self._levels:
            flow = level.refine(flow)
        return self._levels[-1].flow.transpose(1, 2, 0)


def warm_up() -> "Kernel":
    """Load the kernel. Call this before timing or forking, so that no clip pays for the loading."""
    from faceshard.workers.flow.native import load_kernel

    return load_kernel()


class _Level:
    """One size in the pyramid. It owns all the memory that the kernel is pointed at."""

    def __init__(self, grey: Pixels, scale: float, recipe: FlowRecipe) -> None:
        self._kernel, self._sigma = warm_up(), (1 / scale - 1) / 2
        height, width = (round(length * scale) for length in grey.shape)
        stride, side = _whole_lanes(width), recipe.winsize | 1
        pitch = stride + 2 * _whole_lanes(side // 2)
        self._size = width, height
        self._memory: list[Floats] = []

        picture, flow = self._zeros(height, stride), self._zeros(2, height, stride)
        self._picture, self.flow = picture[:, :width], flow[:, :, :width]
        self._old, self._new = (self._zeros(height + 2, 5, stride)[1:].ctypes.data for _ in range(2))
        trust = self._zeros(stride + height)
        trust[:width], trust[stride:] = _trust(width), _trust(height)
        fit, window = _fit_taps(recipe), _window_taps(recipe, pitch)
        self._memory += [fit, window]

        self._codes = self._zeros(height, stride // 4).view(np.uint8).ravel()[: height * width]
        self._large, self._counts = self._zeros(2, height * stride), self._zeros(2)
        arrays: list[Pixels] = [flow, self._codes, self._large, self._counts]
        self._packing = (*(array.ctypes.data for array in arrays), width, height, stride)
        self._source = picture.ctypes.data
        arrays = [self._zeros(3, stride + 2 * LANES), fit]
        self._expanding = (*(array.ctypes.data for array in arrays), width, height, stride, recipe.poly_n)
        arrays = [flow, trust, self._zeros(side + 3, 5, stride), self._zeros(10, pitch), window]
        self._refining = (
            *(array.ctypes.data for array in arrays),
            *(1 / recipe.pyr_scale, width, height, stride, pitch),
            *(side, len(window), recipe.iterations, recipe.window == "gaussian"),
        )

    def _zeros(self, *shape: int) -> Floats:
        """Return zeros that start on a cache line, with room on both sides for a vector that hangs over."""
        count = math.prod(shape)
        memory = np.zeros(count + 5 * LANES, np.float32)
        self._memory.append(memory)
        start = 2 * LANES + -memory.ctypes.data // 4 % LANES
        return memory[start : start + count].reshape(shape)

    def take(self, pixels: Floats) -> None:
        taps = max(round(self._sigma * 5) | 1, 3)
        if pixels.shape == self._picture.shape:
            cv2.GaussianBlur(pixels, (taps, taps), self._sigma, self._picture)
        else:
            cv2.resize(cv2.GaussianBlur(pixels, (taps, taps), self._sigma), self._size, self._picture)
        self._old, self._new = self._new, self._old
        self._kernel.expand(self._source, self._new, *self._expanding)

    def refine(self, coarser: Floats | None) -> Floats:
        """Return this level's flow as [2, height, width], starting from that of the coarser level."""
        if coarser is None:
            self.flow[:] = 0
        else:
            for source, target in zip(coarser, self.flow, strict=True):
                cv2.resize(source, self._size, target)
        self._kernel.refine(self._old, self._new, *self._refining)
        return self.flow

    def encoded(self) -> bytes:
        self._kernel.pack(*self._packing)
        in_x, in_y = self._counts.astype(int)
        if in_x < 0:
            return encode_flow(self.flow.transpose(1, 2, 0))
        large = np.concatenate([self._large[0, :in_x], self._large[1, :in_y]])
        return assemble_flow(self._codes.reshape(self.flow.shape[1:]), large)


def _scales(grey: Pixels, recipe: FlowRecipe) -> list[float]:
    """Return the scale of each level of the pyramid, coarsest first."""
    scales = [1.0]
    while (
        len(scales) <= recipe.levels and min(grey.shape) * (scales[0] * recipe.pyr_scale) >= _SMALLEST_LEVEL
    ):
        scales.insert(0, scales[0] * recipe.pyr_scale)
    return scales


def _whole_lanes(length: int) -> int:
    return math.ceil(length / LANES) * LANES


def _trust(length: int) -> NDArray[np.float64]:
    from_start = np.concatenate([_EDGE_TRUST, np.ones(length)])[:length]
    return from_start * from_start[::-1]


def _fit_taps(recipe: FlowRecipe) -> Floats:
    """Return a filter for each term of the fit: 1, x and x * x - variance, orthogonal under a Gaussian."""
    x = np.arange(-recipe.poly_n, recipe.poly_n + 1)
    weight = np.exp(-(x**2) / (2 * recipe.poly_sigma**2))
    weight /= weight.sum()
    filters = [weight * basis / (weight @ basis**2) for basis in (x**0, x, x**2 - weight @ x**2)]
    return np.stack(filters, 1)[recipe.poly_n :].astype(np.float32)


def _window_taps(recipe: FlowRecipe, pitch: int) -> Floats:
    """Return the offsets and weights that sum a row of the window, as [count, 2]."""
    reach = recipe.winsize // 2
    x = np.arange(-reach, reach + 1)
    if recipe.window == "gaussian":
        weight = np.exp(-(x**2) / (2 * (0.3 * reach) ** 2))
        return np.stack([x, weight / weight.sum()], 1).astype(np.float32)
    grouped = len(x) // 3 * 3  # the kernel keeps the sums of three neighbours five rows further on
    offsets = [*(x[:grouped:3] + 5 * pitch), *x[grouped:]]
    return np.array([(offset, 1 / recipe.winsize**2) for offset in offsets], np.float32)
