"""A video's tracks, and which of them are one person.

Two faces on screen together are two people. Beyond that there is no face recognition here, only
colours and places, so the bounds lean towards leaving a track out.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import cv2
import numpy as np
from numpy.typing import NDArray

Pictures = Callable[[list[int]], Sequence[bytes]]
"""The encoded aligned crops at some rising positions among a video's faces."""

SAME_PERSON = 0.9
SURELY_SAME = 0.97
_SAME_PLACE_BONUS = 0.05
_SAMPLES = 6
_MOST_TRACKS = 1000  # the most prominent; a subject is never among the rest
_BINS = (8, 16, 16)


@dataclass(frozen=True)
class Tracks:
    """Each array has an entry for each track, most prominent first.

    Attributes:
        weights: the sum of its faces' sizes, so that both time and size on screen count.
        centres: [n, 2], the median.
        together: [n, n], on screen at the same time.
        likeness: [n, n], of their colours, from 0 to 1.
        affinity: [n, n], that and a little more for staying in one place.
    """

    numbers: NDArray[np.int64]
    counts: NDArray[np.int64]
    weights: NDArray[np.float64]
    centres: NDArray[np.float64]
    together: NDArray[np.bool_]
    likeness: NDArray[np.float64]
    affinity: NDArray[np.float64]

    @classmethod
    def of(
        cls,
        frames: NDArray[np.int64],
        tracks: NDArray[np.int64],
        boxes: NDArray[np.float64],
        pictures: Pictures,
    ) -> "Tracks":
        """From a video's faces, in frame order."""
        sizes = np.maximum(boxes[:, 2] - boxes[:, 0], boxes[:, 3] - boxes[:, 1])
        centres = (boxes[:, :2] + boxes[:, 2:]) / 2
        order = np.argsort(tracks, kind="stable")
        members = np.split(order, np.flatnonzero(np.diff(tracks[order])) + 1)
        members = sorted(members, key=lambda rows: -sizes[rows].sum())[:_MOST_TRACKS]
        first, last = (np.array([rows[end] for rows in members]) for end in (0, -1))
        before = frames[last][:, None] < frames[first]

        # From where each track ended to where each other began, in face sizes.
        moved = np.linalg.norm(centres[last][:, None] - centres[first], axis=2)
        stayed = np.exp(-((moved / np.minimum(sizes[last][:, None], sizes[first])) ** 2) / 2) * before
        looks = _looks(members, pictures) if before.any() else np.ones((len(members), 1))
        return cls(
            tracks[first],
            np.array([len(rows) for rows in members]),
            np.array([sizes[rows].sum() for rows in members]),
            np.array([np.median(centres[rows], axis=0) for rows in members]),
            ~(before | before.T),
            looks @ looks.T,
            looks @ looks.T + _SAME_PLACE_BONUS * (stayed + stayed.T),
        )

    def people(self) -> list[list[int]]:
        """Groups of positions in the arrays, most prominent first. The likest are joined first."""
        groups = {track: [track] for track in range(len(self.numbers))}
        affinity, weights = np.where(self.together, -np.inf, self.affinity), np.sqrt(self.weights)
        while affinity.max() >= SAME_PERSON:
            a, b = map(int, np.unravel_index(affinity.argmax(), affinity.shape))
            mean = (affinity[a] * weights[a] + affinity[b] * weights[b]) / (weights[a] + weights[b])
            affinity[a] = affinity[:, a] = mean
            affinity[b] = affinity[:, b] = -np.inf
            weights[a] += weights[b]
            groups[a] += groups.pop(b)
        return sorted(map(sorted, groups.values()), key=lambda group: -self.weights[group].sum())


def _looks(members: Sequence[NDArray[np.int64]], pictures: Pictures) -> NDArray[np.float64]:
    """A unit vector for each track, from its crops' colours, which a turn of the head spares."""
    samples = [rows[np.linspace(0, len(rows) - 1, _SAMPLES).astype(int)].tolist() for rows in members]
    wanted = sorted({row for rows in samples for row in rows})
    colours = dict(zip(wanted, map(_colours, pictures(wanted)), strict=True))
    counts = np.array([sum(colours[row] for row in rows) for rows in samples], np.float64).reshape(-1, *_BINS)
    for axis, spill in ((1, 0.36), (2, 0.14), (3, 0.14)):  # so that a bin's edge parts no like colours
        steps = np.arange(counts.shape[axis])
        blur = spill ** ((steps[:, None] - steps) ** 2)
        counts = np.moveaxis(np.moveaxis(counts, axis, -1) @ blur, -1, axis)
    shares = counts.reshape(len(members), -1)
    return np.sqrt(shares / shares.sum(axis=1, keepdims=True))


def _colours(encoded: bytes) -> NDArray[np.int32]:
    pixels = cv2.imdecode(np.frombuffer(encoded, np.uint8), cv2.IMREAD_COLOR)
    assert pixels is not None
    head = cv2.resize(pixels, (28, 28), interpolation=cv2.INTER_AREA)[:, 3:25]
    lab = cv2.cvtColor(head, cv2.COLOR_BGR2Lab).reshape(-1, 3).astype(int)
    bins = np.ravel_multi_index(((lab - (0, 96, 96)) // (32, 5, 5)).T, _BINS, mode="clip")
    return np.bincount(bins, minlength=np.prod(_BINS)).astype(np.int32)
