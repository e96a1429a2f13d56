"""The two pictures of a face: its box, and its landmarks aligned to a template."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import cv2
import numpy as np
from numpy.typing import NDArray

from schemas.sections.clips import ClipRecipe
from schemas.sections.faces import FaceRecipe
from workers.decode.picture import Affine, Picture, Pixels
from workers.detect.faces import BOX, LANDMARKS, Face
from workers.track.find import Sighting


@dataclass
class Crop:
    """A face and its encoded pictures. `track` is set by linking."""

    face: Face
    transform: Affine
    aligned: bytes
    cropped: bytes
    track: int = -1


@dataclass
class CroppedFrame:
    """What is left of a frame once its pixels are no longer needed."""

    index: int
    time: float
    cut: bool
    crops: list[Crop]


def crop_faces(sightings: Iterable[Sighting], recipe: FaceRecipe) -> Iterator[CroppedFrame]:
    template = np.array(recipe.template_points)
    for sighting in sightings:
        frame = sighting.frame
        crops = [_crop(frame.picture, face, template, recipe) for face in sighting.faces]
        yield CroppedFrame(frame.index, frame.time, sighting.cut, crops)


def similarity_transform(points: NDArray[np.float64], template: NDArray[np.float64]) -> Affine:
    """The rotation, scale and shift that take [n, 2] `points` closest to `template`.

    As complex numbers this is a straight-line fit, which can never mirror a face.
    """
    source, target = (np.ascontiguousarray(each).view(np.complex128).ravel() for each in (points, template))
    source_mean, target_mean = source.sum() / len(source), target.sum() / len(target)
    centred = source - source_mean
    factor = np.vdot(centred, target - target_mean) / np.vdot(centred, centred)
    shift = target_mean - factor * source_mean
    return np.array([[factor.real, -factor.imag, shift.real], [factor.imag, factor.real, shift.imag]])


def _crop(picture: Picture, face: Face, template: NDArray[np.float64], recipe: FaceRecipe) -> Crop:
    transform = similarity_transform(face[LANDMARKS].reshape(5, 2), template)
    aligned = picture.warp(transform, recipe.size, smooth=True)
    cropped = picture.warp(_box_transform(face, recipe.size), recipe.size, smooth=True)
    return Crop(face, transform, encode(aligned, recipe), encode(cropped, recipe))


def _box_transform(face: Face, size: int) -> Affine:
    x1, y1, x2, y2 = face[BOX].tolist()
    x_scale, y_scale = size / (x2 - x1), size / (y2 - y1)
    # A box names pixel edges, and a warp pixel centres.
    return np.array([[x_scale, 0, (0.5 - x1) * x_scale - 0.5], [0, y_scale, (0.5 - y1) * y_scale - 0.5]])


def encode(pixels: Pixels, recipe: FaceRecipe | ClipRecipe) -> bytes:
    if recipe.format == "png":
        return cv2.imencode(".png", pixels)[1].tobytes()
    return cv2.imencode(".jpg", pixels, [cv2.IMWRITE_JPEG_QUALITY, recipe.quality])[1].tobytes()
