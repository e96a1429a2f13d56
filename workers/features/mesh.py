"""The `mesh` step, which fits MediaPipe's 468 points to each face in the source's own pixels.

A mesh depends only on its frame and the five points that the face came with. Segments, and builds that
start from stored landmarks, therefore give the same one.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import islice

import numpy as np
from numpy.typing import NDArray

from faceshard.schemas.sections.faces import ARCFACE_112
from faceshard.store.shards import Row
from faceshard.workers.decode.picture import Picture, Pixels
from faceshard.workers.detect.faces import LANDMARKS
from faceshard.workers.faces.quality import pose
from faceshard.workers.faces.similarity import Similarity, as_complex
from faceshard.workers.features.pose import POINTS, Points, five_points, head_angles
from faceshard.workers.inference.link import Link
from faceshard.workers.inference.runtime import Network, Outputs, Provider
from faceshard.workers.track.find import Landmarks, Sighting

SIDE = 192
_MIDDLE = (SIDE - 1) / 2 * (1 + 1j)
_TEMPLATE = [complex(x - 56, y - 67) * 1.42 + _MIDDLE for x, y in ARCFACE_112]
_EYES_APART = abs(_TEMPLATE[1] - _TEMPLATE[0])
# The network's x lies this far to the right of a pixel's centre, as a view and its mirror image show.
_X_BIAS = 0.45

_MOST_YAW = 55
# A mesh may lie further from the five points, in distances between the eyes, the surer the network is.
_LEAST_LOGIT, _MISS_ALLOWED, _MISS_PER_LOGIT, _LARGEST_MISS = 3.0, 0.05, 0.01, 0.2

_CARD_BATCH = 32
_HOST_BATCH = 8  # a CPU takes faces one by one, but several in a row keep the weights in its cache
_HELD_PIXELS = 16 * 1920 * 1080  # bounds the frames that wait for a batch to fill
_NO_POINTS = np.full(3 * POINTS, np.nan, np.float32)


class Mesh:
    def __init__(self, onnx: bytes, provider: Provider, link: Link | None = None) -> None:
        self._network, self.link = Network(onnx, provider), link
        self.batch_size = _CARD_BATCH if link or provider.is_device else _HOST_BATCH

    def run(self, views: Sequence[Pixels]) -> list[Outputs]:
        return list(self._network.run(views))

    def fit(self, faces: Sequence[tuple[Picture, Landmarks]]) -> list[Points | None]:
        """Return each face's points in its picture's pixels, or None where the mesh is unsure."""
        return self.begin(faces)()

    def begin(self, faces: Sequence[tuple[Picture, Landmarks]]) -> Callable[[], list[Points | None]]:
        """Return a function that gives what `fit` gives. A card may work on it meanwhile."""
        views: dict[int, tuple[list[complex], Similarity]] = {}
        for place, (picture, landmarks) in enumerate(faces):
            seeds = as_complex(landmarks.astype(np.float32))  # rounded as the tables store them
            if _is_in_sight(seeds, *picture.size):
                views[place] = seeds, Similarity.fit(seeds, _TEMPLATE)
        pixels = [faces[at][0].warp(to_view.matrix, SIDE, smooth=False) for at, (_, to_view) in views.items()]
        answer = self.link.begin("mesh", self.run, pixels) if self.link else partial(self.run, pixels)

        def points() -> list[Points | None]:
            found = {at: _if_sure(each[0], *views[at]) for at, each in zip(views, answer(), strict=True)}
            return [found.get(at) for at in range(len(faces))]

        return points


def _is_in_sight(seeds: Sequence[complex], width: int, height: int) -> bool:
    """Return whether enough of a face shows. The network would make up the rest, and often be sure of it."""
    outside = sum(not (0 <= each.real < width and 0 <= each.imag < height) for each in seeds)
    return outside < 2 and abs(pose(seeds)[1]) <= _MOST_YAW


def _if_sure(output: NDArray[np.float32], seeds: Sequence[complex], to_view: Similarity) -> Points | None:
    """Return the network's points in the picture, unless it doubts them or they stray from the `seeds`."""
    logit, (factor, shift) = float(output[-1]), to_view.inverse
    if logit < _LEAST_LOGIT:
        return None
    cosine, sine, shift = factor.real, factor.imag, shift - factor * _X_BIAS
    points = output[:-1].reshape(POINTS, 3) @ [[cosine, sine, 0], [-sine, cosine, 0], [0, 0, abs(factor)]]
    points += (shift.real, shift.imag, 0)
    miss = sum(abs(a - b) for a, b in zip(as_complex(five_points(points)), seeds, strict=True)) / len(seeds)
    allowed = min(_MISS_ALLOWED + _MISS_PER_LOGIT * logit, _LARGEST_MISS)
    return points if miss <= allowed * _EYES_APART * abs(factor) else None


def fit_meshes(
    sightings: Iterable[Sighting], mesh: Mesh, column: str | None, *, refine: bool
) -> Iterator[Sighting]:
    """Yield the same sightings with `meshes`, and with `refined` landmarks if they are to `refine`.

    `column` names the points in a row of `faces`, if they are stored.
    """

    def columns(points: Points | None) -> Row:
        row: Row = {"pitch": None} if points is None else head_angles(points)
        if column:
            row[column] = _NO_POINTS if points is None else points.astype(np.float32).ravel()
        return row

    def finish(batch: list[Sighting], answer: Callable[[], list[Points | None]]) -> Iterator[Sighting]:
        fitted = iter(answer())
        for sighting in batch:
            meshes = list(islice(fitted, len(sighting.faces)))
            refined = [
                face[LANDMARKS] if points is None else five_points(points).ravel().astype("f4").astype("f8")
                for face, points in zip(sighting.faces, meshes, strict=True)
                if refine
            ]
            yield replace(sighting, meshes=[columns(points) for points in meshes], refined=refined)

    latest: Iterator[Sighting] = iter(())
    for batch in _batches(sightings, mesh.batch_size):
        answer = mesh.begin([(each.frame.picture, face[LANDMARKS]) for each in batch for face in each.faces])
        earlier, latest = latest, finish(batch, answer)
        yield from earlier if mesh.link else latest  # a card fits one batch while the next is decoded
    yield from latest


def _batches(sightings: Iterable[Sighting], size: int) -> Iterator[list[Sighting]]:
    """Group frames so that their faces fill a batch of `size`, and only a few frames are held."""
    batch: list[Sighting] = []
    faces = pixels = 0
    for sighting in sightings:
        batch.append(sighting)
        width, height = sighting.frame.picture.size
        faces, pixels = faces + len(sighting.faces), pixels + width * height
        if faces + len(sighting.faces) > size or len(batch) == size or pixels >= _HELD_PIXELS:
            yield batch
            batch, faces, pixels = [], 0, 0
    yield batch
