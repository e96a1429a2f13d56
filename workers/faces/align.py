"""The two pictures of a face: its box, and its landmarks aligned to a template."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import cv2
import numpy as np
from numpy.typing import NDArray

from faceshard.schemas.sections.clips import ClipRecipe
from faceshard.schemas.sections.faces import FaceRecipe
from faceshard.workers.decode.picture import Affine, Frame, Picture, Pixels
from faceshard.workers.detect.faces import BOX, LANDMARKS, Face
from faceshard.workers.faces.quality import Quality, pose, share_outside, sharpness
from faceshard.workers.faces.similarity import Similarity, as_complex
from faceshard.workers.track.find import Sighting

Landmarks = NDArray[np.float64]
"""[10]: x then y of each point."""


@dataclass
class Crop:
    """A face and its encoded pictures. `track` is set by linking.

    Attributes:
        raw_landmarks: the detector's, where those in `face` are not.
    """

    face: Face
    transform: Affine
    aligned: bytes
    cropped: bytes
    track: int = -1
    quality: Quality | None = None
    raw_landmarks: Landmarks | None = None


@dataclass
class CroppedFrame:
    """What is left of a frame once its pixels are no longer needed."""

    index: int
    time: float
    cut: bool
    crops: list[Crop]


@dataclass(frozen=True)
class TrackedFrame:
    """A frame whose faces were linked before cropping, as smoothing needs. Both are by rising track.

    Attributes:
        steadied: landmarks to use in place of the detector's.
    """

    frame: Frame
    cut: bool
    faces: dict[int, Face]
    steadied: dict[int, Landmarks]


def crop_faces(sightings: Iterable[Sighting], recipe: FaceRecipe) -> Iterator[CroppedFrame]:
    aligner = Aligner(recipe)
    for sighting in sightings:
        frame = sighting.frame
        crops = [aligner.crop(frame.picture, face) for face in sighting.faces]
        yield CroppedFrame(frame.index, frame.time, sighting.cut, crops)


def crop_tracks(frames: Iterable[TrackedFrame], recipe: FaceRecipe) -> Iterator[CroppedFrame]:
    aligner = Aligner(recipe)
    for tracked in frames:
        frame, crops = tracked.frame, []
        for track, found in tracked.faces.items():
            face, raw = found, None
            if track in tracked.steadied:
                face, raw = found.copy(), found[LANDMARKS]
                face[LANDMARKS] = tracked.steadied[track]
            crop = aligner.crop(frame.picture, face)
            crop.track, crop.raw_landmarks = track, raw
            crops.append(crop)
        yield CroppedFrame(frame.index, frame.time, tracked.cut, crops)


class Aligner:
    def __init__(self, recipe: FaceRecipe) -> None:
        self._recipe, self._size = recipe, recipe.size
        self._template = [complex(*point) for point in recipe.template_points]

    def aligned(self, picture: Picture, landmarks: Landmarks) -> Pixels:
        transform = Similarity.fit(as_complex(landmarks), self._template).matrix
        return picture.warp(transform, self._size, smooth=True)

    def crop(self, picture: Picture, face: Face) -> Crop:
        size, points = self._size, as_complex(face[LANDMARKS])
        fit = Similarity.fit(points, self._template)
        transform = fit.matrix
        aligned = picture.warp(transform, size, smooth=True)

        x1, y1, x2, y2 = face[BOX].tolist()
        x_scale, y_scale = size / (x2 - x1), size / (y2 - y1)
        # A box names pixel edges, and a warp pixel centres.
        to_box = [[x_scale, 0, (0.5 - x1) * x_scale - 0.5], [0, y_scale, (0.5 - y1) * y_scale - 0.5]]
        cropped = picture.warp(np.array(to_box), size, smooth=True)

        misses = [abs(fit(z) - w) for z, w in zip(points, self._template, strict=True)]
        quality = Quality(
            max(x2 - x1, y2 - y1),
            *pose(points),
            sharpness(aligned),
            math.hypot(*misses) / math.sqrt(len(misses)) / size,
            share_outside(fit, size, picture.size),
        )
        pictures = encode(aligned, self._recipe), encode(cropped, self._recipe)
        return Crop(face, transform, *pictures, quality=quality)


def encode(pixels: Pixels, recipe: FaceRecipe | ClipRecipe) -> bytes:
    if recipe.format == "png":
        return cv2.imencode(".png", pixels)[1].tobytes()
    return cv2.imencode(".jpg", pixels, [cv2.IMWRITE_JPEG_QUALITY, recipe.quality])[1].tobytes()
