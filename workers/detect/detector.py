"""What the families of detectors share. Each adds only how to feed its network and read its outputs."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

import cv2
import numpy as np
from numpy.typing import NDArray

from faceshard.workers.decode.picture import Pixels
from faceshard.workers.detect.faces import POINTS, SAME_FACE_IOU, Faces, merge_anchors

LEAST_SCORE = 0.1
RETINAFACE_SCORES = (0, 0.5, 0.9, 1)
Outputs = Sequence[NDArray[np.float32]]
Mean = tuple[float, float, float]
"""Red, green and blue."""


class WrongModelError(Exception):
    """The message completes "FILE is not a FAMILY model: "."""


class Detector(ABC):
    """Attributes:
    input_size: the only (width, height) that its file takes, if it has one.
    landmarker: the detector whose windows give the five points, if this one finds only boxes.
    refines: whether a window improves on a search, and so is worth its cost in a searched frame too.
    squares: whether a frame that gets no windows is searched as insightface does.
    margins: the sides of a tight and of a wide window, over the face's.
    tight_width: of a narrow window, in pixels. Faces are higher than wide.
    scores: those that are as sure as `RETINAFACE_SCORES`, if they differ.
    """

    input_size: tuple[int, int] | None = None
    landmarker: "Detector | None" = None
    refines = False
    squares = False
    margins = (1.12, 1.7)
    tight_width = 192
    scores: tuple[float, ...] | None = None
    same_face_iou = SAME_FACE_IOU

    @abstractmethod
    def anchors(self, pictures: Sequence[Pixels], *, small_faces: bool) -> list[Faces]:
        """For each of some pictures of a shape that the network takes, its anchors above `LEAST_SCORE`."""

    @abstractmethod
    def check(self, blank: Pixels) -> None:
        """Run once, and raise `WrongModelError` unless the outputs are what `anchors` takes them for."""

    def detect(self, pictures: Sequence[Pixels], *, small_faces: bool) -> list[Faces]:
        """The faces in each of some pictures of one shape, weak ones included, best first.

        Sides are multiples of 32. Without `small_faces`, faces under about 48 pixels may be missed.
        """
        scale = 1.0
        if self.input_size:
            scale = min(1.0, *np.divide(self.input_size, pictures[0].shape[1::-1]))
            pictures = [_framed(pixels, scale, self.input_size) for pixels in pictures]
        found = [
            merge_anchors(anchors, self.same_face_iou)
            for anchors in self.anchors(pictures, small_faces=small_faces)
        ]
        if scale < 1:
            for faces in found:
                faces[:, POINTS] /= scale
        return found

    def as_sure_as(self, score: float) -> float:
        """This family's score for a face that RetinaFace gives `score`, in which the rules are written."""
        return float(np.interp(score, RETINAFACE_SCORES, self.scores)) if self.scores else score


def padded(pixels: Pixels, size: tuple[int, int]) -> Pixels:
    """At the top left of a black canvas of `size` (width, height)."""
    below, right = size[1] - pixels.shape[0], size[0] - pixels.shape[1]
    return cv2.copyMakeBorder(pixels, 0, below, 0, right, cv2.BORDER_CONSTANT)


def _framed(pixels: Pixels, scale: float, size: tuple[int, int]) -> Pixels:
    return padded(cv2.resize(pixels, None, fx=scale, fy=scale) if scale < 1 else pixels, size)


def check_probabilities(scores: NDArray[np.float32], axis: int) -> None:
    """An export that stops before the softmax would pass its logits off as scores."""
    if scores.min() < 0 or not np.allclose(scores.sum(axis), 1, atol=0.01):
        raise WrongModelError("its scores are not probabilities; export it with the softmax")
