"""What the families of detectors share. Each adds only how to feed its network and read its outputs."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

import cv2
import numpy as np

from faceshard.workers.decode.picture import Pixels
from faceshard.workers.detect.faces import POINTS, SAME_FACE_IOU, Faces, merge_anchors

LEAST_SCORE = 0.1
RETINAFACE_SCORES = (0, 0.5, 0.9, 1)


class Detector(ABC):
    input_size: tuple[int, int] | None = None  # the only (width, height) that its file takes, if it has one
    landmarker: "Detector | None" = None  # gives the five points, if this detector finds only boxes
    refines = False  # a window improves on a search, so it is worth its cost in a searched frame too
    squares = False  # a frame that gets no windows is searched as insightface does it
    margins = (1.12, 1.7)  # the sides of a tight and of a wide window, as multiples of the face's side
    tight_width = 192  # a narrow window's width in pixels; faces are higher than wide
    tile_side = 672  # larger tiles overlap less, and take more memory
    scores: tuple[float, ...] | None = None  # its equivalents of `RETINAFACE_SCORES`, if they differ
    same_face_iou = SAME_FACE_IOU

    @abstractmethod
    def anchors(self, pictures: Sequence[Pixels], *, small_faces: bool) -> list[Faces]:
        """Return each picture's anchors above `LEAST_SCORE`. The network must take the pictures' shape."""

    @abstractmethod
    def check(self, blank: Pixels) -> None:
        """Run once, and raise `WrongModelError` unless the outputs are what `anchors` takes them for."""

    def detect(self, pictures: Sequence[Pixels], *, small_faces: bool) -> list[Faces]:
        """Return each picture's faces, best first, weak ones included.

        The pictures share one shape, whose sides are multiples of 32. Without `small_faces`, faces under
        about 48 pixels may be missed.
        """
        scale = 1.0
        if self.input_size:
            scale = min(1.0, *np.divide(self.input_size, pictures[0].shape[1::-1]))
            if scale < 1:
                pictures = [cv2.resize(pixels, None, fx=scale, fy=scale) for pixels in pictures]
            pictures = [padded(pixels, self.input_size) for pixels in pictures]
        anchors = self.anchors(pictures, small_faces=small_faces)
        found = [merge_anchors(each, self.same_face_iou) for each in anchors]
        if scale < 1:
            for faces in found:
                faces[:, POINTS] /= scale
        return found

    def for_photos(self) -> "Detector":
        """Return the detector to use on a photo."""
        return self

    def as_sure_as(self, score: float) -> float:
        """Convert a score of RetinaFace, in which the rules are written, to this family's equivalent."""
        return float(np.interp(score, RETINAFACE_SCORES, self.scores)) if self.scores else score


def padded(pixels: Pixels, size: tuple[int, int]) -> Pixels:
    """Put the pixels at the top left of a black canvas of `size` (width, height)."""
    below, right = size[1] - pixels.shape[0], size[0] - pixels.shape[1]
    return cv2.copyMakeBorder(pixels, 0, below, 0, right, cv2.BORDER_CONSTANT)
