"""Cheap measures of a face, to filter on. `schemas.tables.MEASURED` says what each one means."""

import cmath
import math
from collections.abc import Sequence

import cv2
import numpy as np

from faceshard.workers.decode.picture import Pixels
from faceshard.workers.faces.similarity import Similarity

# How far the tip of the nose stands out from the eyes and mouth corners, over the distance between the eyes.
_NOSE_DEPTH = 0.5


def measure(
    box: Sequence[float],
    points: Sequence[complex],
    fit: Similarity,
    template: Sequence[complex],
    aligned: Pixels,
    picture_size: tuple[int, int],
) -> dict[str, float]:
    """Return a face's measures by column. `fit` takes its `points` to the `template`, and made `aligned`."""
    x1, y1, x2, y2 = box
    roll, yaw = pose(points)
    misses = [abs(fit(point) - target) for point, target in zip(points, template, strict=True)]
    return {
        "size": max(x2 - x1, y2 - y1),
        "roll": roll,
        "yaw": yaw,
        "sharpness": sharpness(aligned),
        "residual": math.hypot(*misses) / math.sqrt(len(misses)) / len(aligned),
        "outside": share_outside(fit, len(aligned), picture_size),
    }


def pose(points: Sequence[complex]) -> tuple[float, float]:
    """Return the roll and yaw in degrees, from five landmarks as x + iy."""
    left_eye, right_eye, nose, left_corner, right_corner = points
    eyes, mouth = (left_eye + right_eye) / 2, (left_corner + right_corner) / 2
    # In profile the eyes fall together, and the line down the face is what still shows the roll.
    roll = cmath.phase(right_eye - left_eye + (mouth - eyes) / 1j)
    upright = cmath.rect(1, -roll)
    # Turning moves the nose aside by the sine of the angle, and the eyes together by its cosine.
    aside, apart = ((nose - (eyes + mouth) / 2) * upright).real, ((right_eye - left_eye) * upright).real
    return math.degrees(roll), math.degrees(math.atan2(aside, _NOSE_DEPTH * max(apart, 0)))


def sharpness(aligned: Pixels) -> float:
    """Measure the crop's middle, which holds neither the background nor, usually, the picture's edge."""
    margin = len(aligned) // 4
    grey = cv2.cvtColor(aligned[margin:-margin, margin:-margin], cv2.COLOR_BGR2GRAY)
    return float(cv2.meanStdDev(cv2.Laplacian(grey, cv2.CV_16S))[1].item() ** 2)


def share_outside(to_view: Similarity, side: int, size: tuple[int, int]) -> float:
    """Return the share of a square view that lies outside a picture of `size`."""
    to_picture = to_view.inverse
    edges = (0, side, side + side * 1j, side * 1j)  # the half pixel leads from edges to centres and back
    corners = [to_picture(edge - (0.5 + 0.5j)) + (0.5 + 0.5j) for edge in edges]
    width, height = size
    if all(0 <= corner.real <= width and 0 <= corner.imag <= height for corner in corners):
        return 0.0
    view = np.array([(corner.real, corner.imag) for corner in corners], np.float32)
    picture = np.array([(0, 0), (width, 0), (width, height), (0, height)], np.float32)
    inside = cv2.intersectConvexConvex(view, picture)[0] * abs(to_view.factor) ** 2 / side**2
    return 1 - min(max(inside, 0), 1)
