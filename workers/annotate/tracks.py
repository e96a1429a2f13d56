"""A video's tracks, and which of them are one person.

Two faces on screen together are two people. Beyond that there is no face recognition here, only
colours and places, so the bounds lean towards leaving a track out.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from faceshard.workers.annotate.looks import SAME_PERSON, Pictures, looks_of
from faceshard.workers.annotate.pairs import Rows

_SAME_PLACE_BONUS = 0.05
_MOST_TRACKS = 1000  # the most prominent; a subject is never among the rest


@dataclass(frozen=True)
class Tracks:
    """Each array has an entry for each track, most prominent first. One whose face changes has several.

    Attributes:
        members: the positions of its faces.
        names: for the user.
        weights: the sum of its faces' sizes, so that both time and size on screen count.
        centres: [n, 2], the median.
        together: [n, n], on screen at the same time.
        likeness: [n, n], of their colours, from 0 to 1.
        affinity: [n, n], that and a little more for staying in one place.
    """

    members: list[Rows]
    names: list[str]
    numbers: NDArray[np.int64]
    counts: NDArray[np.int64]
    weights: NDArray[np.float64]
    centres: NDArray[np.float64]
    together: NDArray[np.bool_]
    likeness: NDArray[np.floating]
    affinity: NDArray[np.float64]

    @classmethod
    def of(
        cls, members: list[Rows], frames: Rows, tracks: Rows, boxes: NDArray[np.float64], pictures: Pictures
    ) -> "Tracks":
        """From a video's faces, in frame order."""
        sizes = np.maximum(boxes[:, 2] - boxes[:, 0], boxes[:, 3] - boxes[:, 1])
        centres = (boxes[:, :2] + boxes[:, 2:]) / 2
        openings = set(np.unique(tracks, return_index=True)[1])
        members = sorted(members, key=lambda rows: -sizes[rows].sum())[:_MOST_TRACKS]
        first, last = (np.array([rows[end] for rows in members]) for end in (0, -1))
        before = frames[last][:, None] < frames[first]

        # From where each track ended to where each other began, in face sizes.
        moved = np.linalg.norm(centres[last][:, None] - centres[first], axis=2)
        stayed = np.exp(-((moved / np.minimum(sizes[last][:, None], sizes[first])) ** 2) / 2) * before
        looks = looks_of(members, pictures) if before.any() else np.ones((len(members), 1))
        return cls(
            members,
            [f"track {tracks[row]}" + f" from frame {frames[row]}" * (row not in openings) for row in first],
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
