"""Turning a signature's pictures into motion, in which a copy agrees with its original and a take does not.

All arrays here are float32 [steps, rows, columns]. After a change, run benchmarks/threshold.py.
"""

from functools import cache
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from faceshard.schemas.tables import SIGNATURE_SIDE

Steps = NDArray[Any]

# These are changes of brightness in one step, around one cell.
_NOISE_LEVELS = 0.25  # a smaller change fades out, since codecs differ there
_CLEAR_LEVELS = 4.0  # a greater change counts for no more
_CLEAR_LENGTH = 1.1  # the same limit for the length of a whole step's vector
_FARTHEST_EDGE = 0.16  # a crop may move each edge by this share of the side
_ALIGNED_STEPS = 48


def motion(pictures: Steps, blur: float = 0.7) -> Steps:
    """Return how the pictures change from step to step, after a blur with a sigma of `blur` cells.

    Every place that moves gets about the same weight, and every step a length of up to 1. A bright intro
    or one cut therefore cannot outweigh a speaker's small movements.
    """
    steps = len(pictures) - 1
    # Smoothing over time hides where a trimmed copy's steps begin.
    smooth = cv2.GaussianBlur(
        pictures.reshape(steps + 1, -1), (1, 5), 0, sigmaY=1, borderType=cv2.BORDER_REPLICATE
    )
    change = _blurred(_without_lighting(smooth).reshape(steps, *pictures.shape[1:]), blur)
    nearby = cv2.blur(_blurred(change**2, 1.5).reshape(steps, -1), (1, 5)).reshape(change.shape)
    even = change * nearby / (nearby + _NOISE_LEVELS**2) / np.sqrt(nearby + _CLEAR_LEVELS**2)
    return even / np.sqrt(products(even, even) + _CLEAR_LENGTH**2)[:, None, None]


def products(one: Steps, other: Steps) -> NDArray[np.float32]:
    """Return the scalar product at each step."""
    return (one * other).sum(axis=(1, 2))


def resampled(pictures: Steps, steps: int) -> Steps:
    """Return the same stretch of time in another number of steps."""
    flat = pictures.reshape(len(pictures), -1)
    return cv2.resize(flat, (flat.shape[1], steps), interpolation=cv2.INTER_AREA).reshape(
        steps, *pictures.shape[1:]
    )


def aligned(one: Steps, other: Steps) -> tuple[Steps, Steps]:
    """Undo a crop of either video, and return the part of the picture that both show."""
    some = slice(None, None, -(-len(one) // _ALIGNED_STEPS))
    target, moved = _detail(one[some]), _detail(other[some])
    across = down = len(_WARPS) // 2  # this warp changes nothing
    for _ in range(2):
        across = _best_warp(target, _WARPS[down] @ moved)
        down = _best_warp(target.mT, _WARPS[across] @ moved.mT)
    rows, columns = _SEEN[down], _SEEN[across]
    return one[:, rows][:, :, columns], _WARPS[down][rows] @ other @ _WARPS[across][columns].T


def _without_lighting(pictures: Steps) -> Steps:
    """Return each step's change, less what a curve of brightness explains, as in a fade or a flicker."""
    change, level = np.diff(pictures, axis=0), (pictures[1:] + pictures[:-1]) / 255 - 1
    curves = np.stack([np.ones_like(level), level, level**2], axis=1)
    weights = np.linalg.solve(curves @ curves.mT + 1e-3 * np.eye(3), curves @ change[..., None])
    return change - (weights.mT.astype(np.float32) @ curves)[:, 0]


def _blurred(pictures: Steps, sigma: float) -> Steps:
    return _bell(pictures.shape[1], sigma) @ pictures @ _bell(pictures.shape[2], sigma).T


@cache
def _bell(side: int, sigma: float) -> NDArray[np.float32]:
    """Return the matrix that blurs a row of cells."""
    bell = np.exp(-0.5 * ((np.arange(side)[:, None] - np.arange(side)) / sigma) ** 2).round(6)
    return (bell / bell.sum(axis=1, keepdims=True)).astype(np.float32)


def _detail(pictures: Steps) -> Steps:
    """Return the pictures' edges, with a limit on their strength so that a logo's do not prevail."""
    return np.tanh((_blurred(pictures, 0.7) - _blurred(pictures, 1.5)) / 4)


def _warps() -> tuple[NDArray[np.float32], NDArray[np.bool_]]:
    """Return the matrices that move the two ends of a row of cells, and which cells each leaves in view."""
    side, cells = SIGNATURE_SIDE, np.arange(SIGNATURE_SIDE)
    first, last = (
        each.reshape(-1, 1) for each in np.meshgrid(*[np.linspace(-1, 1, 25) * _FARTHEST_EDGE] * 2)
    )
    places = cells + side * first + (cells + 0.5) * (last - first)
    nearest = places.clip(0, side - 1)
    return np.maximum(1 - abs(nearest[..., None] - cells), 0).astype(np.float32), abs(places - nearest) < 0.4


_WARPS, _SEEN = _warps()
_FLAT_WARPS, _SQUARED_WARPS = (each.reshape(len(_WARPS), -1) for each in (_WARPS, _WARPS.mT @ _WARPS))


def _best_warp(target: Steps, moved: Steps) -> int:
    """Return the number of the warp along the last axis after which `moved` correlates best with `target`."""
    target, moved = target.reshape(-1, SIGNATURE_SIDE), moved.reshape(-1, SIGNATURE_SIDE)
    lengths = np.sqrt(np.vecdot(_SQUARED_WARPS, (moved.T @ moved).ravel()) + 1e-6)
    return int(np.argmax(np.vecdot(_FLAT_WARPS, (target.T @ moved).ravel()) / lengths))
