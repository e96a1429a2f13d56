"""Measure detectors' recall, false faces, landmark error and speed on labelled photos.

Each photo takes the path that a build gives it. docs/detectors.md describes the labels.
"""

import time
from dataclasses import dataclass, field

import cv2
import numpy as np
from numpy.typing import NDArray

from benchmarks import labelled
from benchmarks.labelled import ALIGNED, Contestant, LabelledPhoto, landmark_error
from benchmarks.runs import hardware
from faceshard.workers.decode.picture import Frame, Picture, Pixels
from faceshard.workers.detect.faces import Faces, best_pairs, overlaps
from faceshard.workers.track.find import find_faces

_SAME_BOX_IOU = 0.5
_CLOSE_UP = 2.6  # this many times the spread of the five points reaches from the forehead to the chin
_CLOSE_UP_PIXELS = 512


@dataclass
class Tally:
    boxes: int = 0
    found: int = 0
    false: int = 0
    errors: list[float] = field(default_factory=list)
    close_up_errors: list[float] = field(default_factory=list)
    seconds: list[float] = field(default_factory=list)

    def add(self, contestant: Contestant, photo: LabelledPhoto, pixels: Pixels) -> None:
        began = time.process_time()
        faces = _faces(contestant, pixels)
        self.seconds.append(time.process_time() - began)
        if photo.exhaustive:
            boxes = np.array([face.box for face in photo.faces]).reshape(-1, 4)
            pairs = len(best_pairs(overlaps(boxes, faces), _SAME_BOX_IOU))
            self.boxes, self.found = self.boxes + len(boxes), self.found + pairs
            self.false += len(faces) - pairs
        for points in (np.array(face.landmarks5) for face in photo.faces if face.landmarks5):
            self.errors.append(landmark_error(points, faces))
            near, moved = _close_up(pixels, points)
            self.close_up_errors.append(landmark_error(moved, _faces(contestant, near)))

    def cells(self) -> list[object]:
        aligned, close = (
            [e for e in errors if e < ALIGNED] for errors in (self.errors, self.close_up_errors)
        )
        return [
            _share(self.found, self.boxes),
            self.false,
            _share(len(aligned), len(self.errors)),
            _share(len(close), len(self.errors)),
            f"{np.mean(aligned):.2%}" if aligned else "-",
            f"{1000 * np.mean(self.seconds):.0f}",
        ]


def _faces(contestant: Contestant, pixels: Pixels) -> Faces:
    (seen,) = find_faces(
        [Frame(0, 0, Picture.of(pixels))], contestant.detector.for_photos(), contestant.recipe.detector
    )
    return seen.faces


def _close_up(pixels: Pixels, points: NDArray[np.float64]) -> tuple[Pixels, NDArray[np.float64]]:
    """Return a picture that the face fills, and the face's points in it."""
    scale = _CLOSE_UP_PIXELS / (_CLOSE_UP * np.ptp(points, axis=0).max())
    shift = _CLOSE_UP_PIXELS / 2 - scale * points.mean(axis=0)
    matrix = np.c_[scale * np.eye(2), shift]
    return cv2.warpAffine(pixels, matrix, (_CLOSE_UP_PIXELS,) * 2), scale * points + shift


def _share(count: int, total: int) -> str:
    return f"{count / total:.1%} ({count})" if total else "-"


def main(arguments: list[str] | None = None) -> None:
    given = labelled.parser(__doc__).parse_args(arguments)
    photos = labelled.read_labels(given.photos)
    tallies = [(contestant, Tally()) for contestant in labelled.contestants(given)]
    for photo in photos:
        pixels = labelled.read_pixels(photo)
        for contestant, tally in tallies:  # in turn, so that a busy machine slows all alike
            tally.add(contestant, photo, pixels)

    first = tallies[0][1]
    print(f"{len(photos):,} photos, {first.boxes:,} boxes, {len(first.errors):,} faces with landmarks")
    print(f"One of {hardware()}\n")
    labelled.print_table(
        ["Model", "Recall", "False faces", "Aligned", "As close-ups", "Landmark error", "ms a photo", "Time"],
        *([each.name, *t.cells(), f"{sum(t.seconds) / sum(first.seconds):.2f}x"] for each, t in tallies),
    )


if __name__ == "__main__":
    labelled.run(main)
