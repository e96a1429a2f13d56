"""Farneback's flow along a run of frames, as `cv2.calcOpticalFlowFarneback` defines it.

OpenCV fits polynomials to both frames of every pair. Here each frame's fit is kept for the next pair.
"""

from functools import partial

import cv2
import numpy as np
from numpy.typing import NDArray
from zstandard import STRATEGY_FAST, ZstdCompressionParameters, ZstdCompressor

from faceshard.flow import assemble_flow, encode_flow
from faceshard.schemas.sections.flow import FlowRecipe
from faceshard.workers.decode.picture import Pixels
from faceshard.workers.flow import BLOCK, LANES
from faceshard.workers.flow.resample import (
    Filter,
    Floats,
    Resampler,
    aligned_zeros,
    triangle,
    warm_up,
    whole_lanes,
)

# Flow has runs but few other repeats. Looking only for long, near ones is quicker and packs it smaller.
_PACKING = ZstdCompressionParameters(strategy=STRATEGY_FAST, min_match=7, hash_log=6)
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
            self._grey = np.zeros((len(grey), max(grey.shape[1], BLOCK)), np.uint8)
            for scale in _scales(grey, self._recipe):
                self._levels.append(_Level(grey, scale, self._recipe, *self._levels[-1:]))
        self._grey[:, : grey.shape[1]] = grey
        address = self._grey.ctypes.data
        for level in self._levels:
            level.take(address, self._grey.shape[1])
            if not first:
                level.refine()
        if first:
            return None
        return self._levels[-1].flow.transpose(1, 2, 0)


class _Level:
    """One size in the pyramid. It owns all the memory that the kernel is pointed at."""

    def __init__(
        self, grey: Pixels, scale: float, recipe: FlowRecipe, coarser: "_Level | None" = None
    ) -> None:
        self._kernel, self._compress = warm_up(), ZstdCompressor(compression_params=_PACKING).compress
        height, width = (round(length * scale) for length in grey.shape)
        stride, side = whole_lanes(width), recipe.winsize | 1
        pitch = stride + 2 * whole_lanes(side // 2)
        self._memory: list[Floats] = []

        self._shrink = Resampler(_shrinking(grey.shape[0], scale), _shrinking(grey.shape[1], scale))
        flow = self._zeros(2, whole_lanes(height), stride)
        self.flow, self._enlarging = flow[:, :height, :width], []
        for source, target in zip(coarser.flow, flow, strict=True) if coarser else ():
            down, across = map(triangle, source.shape, (height, width))
            down = down._replace(weights=down.weights / recipe.pyr_scale)
            enlarge = Resampler(down, across, target)
            self._enlarging.append(partial(enlarge.run, source.ctypes.data, source.strides[0] // 4))

        self._old, self._new = (self._zeros(height + 2, 5, stride)[1:].ctypes.data for _ in range(2))
        trust = self._zeros(stride + height)
        trust[:width], trust[stride:] = _trust(width), _trust(height)
        fit, window = _fit_taps(recipe), _window_taps(recipe, pitch)
        self._memory += [fit, window]

        self._codes = self._zeros(height, stride // 4).view(np.uint8).ravel()[: height * width]
        self._large, self._counts = self._zeros(2, height * stride), self._zeros(2)
        arrays: list[Pixels] = [flow, self._codes, self._large, self._counts]
        self._packing = (*(array.ctypes.data for array in arrays), width, height, stride, flow[0].size)
        self._source = self._shrink.result.ctypes.data
        arrays = [self._zeros(3, stride + 2 * LANES), fit]
        self._expanding = (*(array.ctypes.data for array in arrays), width, height, stride, recipe.poly_n)
        arrays = [flow, trust, self._zeros(side + 3, 5, stride), self._zeros(10, pitch), window]
        usual = recipe.winsize == 15 and recipe.window == "box"
        self._refining = (
            *(array.ctypes.data for array in arrays),
            *(width, height, stride, flow[0].size, pitch),
            *(side, 0 if usual else len(window), recipe.iterations, recipe.window == "gaussian"),
        )

    def _zeros(self, *shape: int) -> Floats:
        self._memory.append(aligned_zeros(*shape))
        return self._memory[-1]

    def take(self, grey_address: int, stride: int) -> None:
        self._shrink.run(grey_address, stride, of_bytes=True)
        self._old, self._new = self._new, self._old
        self._kernel.expand(self._source, self._new, *self._expanding)

    def refine(self) -> None:
        """Compute this level's `flow` [2, height, width], starting from that of the coarser level."""
        if not self._enlarging:
            self.flow[:] = 0
        for enlarge in self._enlarging:
            enlarge(of_bytes=False)
        self._kernel.refine(self._old, self._new, *self._refining)

    def encoded(self) -> bytes:
        self._kernel.pack(*self._packing)
        in_x, in_y = map(int, self._counts.tolist())
        if in_x < 0:
            return encode_flow(self.flow.transpose(1, 2, 0))
        large = np.concatenate([self._large[0, :in_x], self._large[1, :in_y]])
        return assemble_flow(self._codes.reshape(self.flow.shape[1:]), large, self._compress)


def _scales(grey: Pixels, recipe: FlowRecipe) -> list[float]:
    """Return the scale of each level of the pyramid, coarsest first."""
    scales = [1.0]
    while (
        len(scales) <= recipe.levels and min(grey.shape) * (scales[0] * recipe.pyr_scale) >= _SMALLEST_LEVEL
    ):
        scales.insert(0, scales[0] * recipe.pyr_scale)
    return scales


def _shrinking(length: int, scale: float) -> Filter:
    """Return OpenCV's blur and resize along one axis as a single filter."""
    sigma = (1 / scale - 1) / 2
    reach = max(round(sigma * 5) // 2, 1)
    places, weights, _ = triangle(length, round(length * scale))
    mirrored = np.pad(np.arange(length), reach, "reflect")[places[..., None] + np.arange(2 * reach + 1)]
    blurred = weights[..., None] * cv2.getGaussianKernel(2 * reach + 1, sigma).ravel()
    return Filter(mirrored.reshape(len(places), -1), blurred.reshape(len(places), -1), length)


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
