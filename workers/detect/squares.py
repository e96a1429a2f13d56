"""Searching a picture exactly as the insightface package does, so that its users get the same faces."""

import cv2
import numpy as np

from faceshard.workers.decode.picture import Picture, Pixels
from faceshard.workers.detect.detector import Detector, padded
from faceshard.workers.detect.faces import BOX, POINTS, SAME_FACE_IOU, SCORE, Faces, overlaps


def search_squares(picture: Picture, detector: Detector, sizes: list[tuple[int, int]]) -> Faces:
    """Search a canvas of each of `sizes` (width, height), and return the best anchor of each face."""
    pixels = picture.resized(picture.size)
    return _best_anchors(np.vstack([_anchors(pixels, detector, size) for size in sizes]))


def _anchors(pixels: Pixels, detector: Detector, size: tuple[int, int]) -> Faces:
    # The rounding, and a plain bilinear resize however far it shrinks, are insightface's.
    tallness = pixels.shape[0] / pixels.shape[1]
    width, height = size
    if tallness > height / width:
        width = max(int(height / tallness), 1)
    else:
        height = max(int(width * tallness), 1)
    (anchors,) = detector.anchors([padded(cv2.resize(pixels, (width, height)), size)], small_faces=True)
    anchors[:, POINTS] /= height / pixels.shape[0]
    return anchors


def _best_anchors(anchors: Faces) -> Faces:
    anchors = anchors[np.argsort(-anchors[:, SCORE], kind="stable")]
    boxes = anchors[:, BOX] + (0, 0, 1, 1)  # insightface counts both edges as inside
    remaining, best = np.arange(len(anchors)), []
    while len(remaining):
        first, rest = remaining[0], remaining[1:]
        best.append(first)
        remaining = rest[overlaps(boxes[first, None], boxes[rest])[0] <= SAME_FACE_IOU]
    return anchors[best]
