"""Count how often the fast path misses a face that is on screen for only five frames.

Labelled faces are laid as small insets over real videos, at random places and times. A face counts as clear
if searching each of its five frames, finely if they are large, scores it above 0.9.
"""

import argparse
from collections import Counter
from collections.abc import Iterator
from contextlib import closing
from itertools import islice
from pathlib import Path

import cv2
import numpy as np

from benchmarks import labelled
from faceshard.pipeline.models import Weights
from faceshard.pipeline.sources.listing import KINDS
from faceshard.schemas.recipe import Recipe
from faceshard.workers.decode.picture import Frame, Picture, Pixels
from faceshard.workers.decode.video import Video
from faceshard.workers.detect.detector import Detector
from faceshard.workers.detect.faces import SCORE, Faces, overlaps
from faceshard.workers.detect.load import load_detector
from faceshard.workers.detect.search import search, search_scales
from faceshard.workers.inference.runtime import CPU
from faceshard.workers.track.find import find_faces
from faceshard.workers.track.link import link_tracks

_RECIPE = Recipe()
_HEIGHTS = (32, 48, 80)  # of the face, in pixels
_SHOWN, _EVERY, _FRAMES = 5, 9, 108


def inset(photo: labelled.LabelledPhoto, height: int) -> Pixels:
    x1, y1, x2, y2 = photo.faces[0].box
    side = round(2 * (y2 - y1))  # the box spans the landmarks, and the face is 1.3 times as high
    cut = cv2.getRectSubPix(labelled.read_pixels(photo), (side, side), ((x1 + x2) / 2, 0.6 * y1 + 0.4 * y2))
    return cv2.resize(cut, (round(height * 2 / 1.3),) * 2, interpolation=cv2.INTER_AREA)


def trials(
    path: Path, photos: list[labelled.LabelledPhoto], detector: Detector, random: np.random.Generator
) -> Iterator[tuple[int, int]]:
    """Yield the height of each clear face that was laid over a video, and in how many frames it was found."""
    with path.open("rb") as file, closing(Video(file)) as video:
        pictures = [
            each.picture.resized(each.picture.size).copy() for each in islice(video.frames(), _FRAMES)
        ]
    visits = []
    for first in range(2, len(pictures) - _SHOWN, _EVERY):
        height = int(random.choice(_HEIGHTS))
        pixels = inset(photos[random.integers(len(photos))], height)
        y, x = random.integers(np.subtract(pictures[0].shape[:2], len(pixels)))
        for picture in pictures[first : first + _SHOWN]:
            picture[y : y + len(pixels), x : x + len(pixels)] = pixels
        middle = np.array([[x, y, x, y]]) + len(pixels) / 2 + np.array([-0.4, -0.5, 0.4, 0.5]) * height
        visits.append((height, middle, range(first, first + _SHOWN)))

    frames = [Frame(number, number / 25, Picture.of(pixels)) for number, pixels in enumerate(pictures)]
    found = list(link_tracks(find_faces(frames, detector, _RECIPE.detector), _RECIPE.tracks))
    is_large = search_scales(frames[0].picture.size, _RECIPE.detector)[1] is not None
    for height, box, numbers in visits:
        searched = (search(frames[at].picture, detector, _RECIPE.detector, fine=is_large) for at in numbers)
        if all(_has(faces[faces[:, SCORE] > 0.9], box) for faces in searched):
            yield height, sum(_has(found[at].faces, box) for at in numbers)


def _has(faces: Faces, box: Faces) -> bool:
    return bool((overlaps(faces, box) > 0.3).any())


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", type=Path, help="a folder as for benchmarks.landmarks")
    parser.add_argument("videos", type=Path)
    parser.add_argument("--models", type=Path)
    parser.add_argument("--seed", type=int, default=0)
    given = parser.parse_args(arguments)
    detector = load_detector(Weights(_RECIPE.detector, given.models).load(), CPU)
    photos = [each for each in labelled.read_labels(given.photos) if each.faces[0].landmarks5]
    random, counts = np.random.default_rng(given.seed), Counter[tuple[int, int]]()
    for path in sorted(given.videos.iterdir()):
        if KINDS.get(path.suffix[1:].lower()) == "video":
            counts.update(trials(path, photos, detector, random))
    labelled.print_table(
        ["Height, px", "Found in all five frames", "In some", "In none"],
        *(
            [each, counts[each, _SHOWN], sum(counts[each, n] for n in range(1, _SHOWN)), counts[each, 0]]
            for each in _HEIGHTS
        ),
    )


if __name__ == "__main__":
    labelled.run(main)
