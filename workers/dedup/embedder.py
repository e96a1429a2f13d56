"""A video's features: ResNet-50's, averaged over some of its frames."""

from collections.abc import Sequence

import cv2
import numpy as np
from numpy.typing import NDArray

from schemas.tables import FEATURES
from workers.decode.picture import Picture, Pixels
from workers.detect.runtime import Network, Provider

_SIDE = 224
_BLANK_DEVIATION = 2.0  # in levels of 255: about the noise that a codec leaves on one flat colour


class Embedder:
    def __init__(self, onnx: bytes, provider: Provider) -> None:
        self._network = Network(onnx, provider)

    def view(self, picture: Picture) -> Pixels:
        """What the network sees of a frame. Small enough to hold while the rest is decoded."""
        return cv2.resize(picture.resized((2 * _SIDE, 2 * _SIDE)), (_SIDE, _SIDE))

    def features(self, views: Sequence[Pixels]) -> NDArray[np.float32]:
        """[2048], of unit length, or all zero if every view is blank, so that it matches nothing."""
        total = np.zeros(FEATURES, np.float32)
        # All blank frames look alike, and would draw different videos together.
        for (features,) in self._network.run([view for view in views if not _is_blank(view)]):
            total += features
        return total / (np.linalg.norm(total) or 1)


def _is_blank(view: Pixels) -> bool:
    return bool(cv2.meanStdDev(view)[1].max() < _BLANK_DEVIATION)
