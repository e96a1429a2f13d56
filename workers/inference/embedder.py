"""Computing a video's features, which are ResNet-50's features averaged over some of its frames."""

from collections.abc import Sequence

import cv2
import numpy as np
from numpy.typing import NDArray

from faceshard.schemas.tables import FEATURES
from faceshard.workers.decode.picture import Picture, Pixels
from faceshard.workers.inference.runtime import Network, Outputs, Provider

# The network reacts to fine texture, which is just what a codec or a resize changes. A small, blurred
# view keeps copies far closer than a sharp one of 224. After a change, run benchmarks/threshold.py.
_SIDE, _BLUR_SIGMA = 160, 2.5
_BAR_BRIGHTEST, _BAR_RANGE = 48, 6
_BLANK_DEVIATION = 2.0  # in levels of 255: about the noise that a codec leaves on one flat colour


class Embedder:
    def __init__(self, onnx: bytes, provider: Provider) -> None:
        self._network = Network(onnx, provider)

    def view(self, picture: Picture) -> Pixels:
        """Return what the network sees of a frame, which is small enough to hold while decoding goes on."""
        pixels = picture.scaled((2 * _SIDE, 2 * _SIDE))
        pixels = pixels[inside_bars(cv2.cvtColor(pixels, cv2.COLOR_BGR2GRAY))]
        return cv2.GaussianBlur(cv2.resize(pixels, (_SIDE, _SIDE)), (0, 0), _BLUR_SIGMA)

    def run(self, views: Sequence[Pixels]) -> list[Outputs]:
        return list(self._network.run(views))

    def features(self, views: Sequence[Pixels]) -> NDArray[np.float32]:
        """Return 2048 features of unit length. If every view is blank they are zero, and match nothing."""
        total = np.zeros(FEATURES, np.float32)
        # All blank frames look alike, and would draw different videos together.
        for (features,) in self.run([view for view in views if not _is_blank(view)]):
            total += features
        return total / (np.linalg.norm(total) or 1)


def _is_blank(view: Pixels) -> bool:
    return bool(cv2.meanStdDev(view)[1].max() < _BLANK_DEVIATION)


def inside_bars(grey: Pixels) -> tuple[slice, slice]:
    """Return the rows and columns inside any black bars.

    Bars would hide a copy, and make upright phone videos in wide frames look alike.
    """
    top, left = _bar(grey), _bar(grey.T)
    return slice(top, grey.shape[0] - top), slice(left, grey.shape[1] - left)


def _bar(grey: Pixels) -> int:
    """Count the rows that are flat and dark at both ends. Return 0 if less than a quarter would be left."""
    brightest = grey.max(axis=1)
    flat = brightest <= min(int(grey[0].min()) + _BAR_RANGE, _BAR_BRIGHTEST)
    rows = int((flat & flat[::-1]).argmin())
    return rows if 8 * rows <= 3 * len(grey) else 0
