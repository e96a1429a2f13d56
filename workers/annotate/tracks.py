"""A video's tracks, and which of them are one person.

Two faces on screen together are two people. Otherwise tracks are compared only by colour and position,
not by face recognition, so the thresholds would rather leave a track out than join two people.
"""

import numpy as np
from numpy.typing import NDArray

from faceshard.workers.annotate.looks import SAME_PERSON, Pictures, looks_of
from faceshard.workers.annotate.pairs import Rows

_SAME_PLACE_BONUS = 0.05
_MOST_TRACKS = 1000  # only the most prominent tracks are considered


class Tracks:
    """Each attribute has an entry for each track, the most prominent first.

    `members` holds the positions of each track's faces, among all of a video's faces in frame order. A
    track in which the face changes comes as several entries.
    """

    def __init__(
        self, members: list[Rows], frames: Rows, tracks: Rows, boxes: NDArray[np.float64], pictures: Pictures
    ) -> None:
        sizes = np.maximum(boxes[:, 2] - boxes[:, 0], boxes[:, 3] - boxes[:, 1])
        centres = (boxes[:, :2] + boxes[:, 2:]) / 2
        openings = set(np.unique(tracks, return_index=True)[1])
        members = sorted(members, key=lambda rows: -sizes[rows].sum())[:_MOST_TRACKS]
        first, last = (np.array([rows[end] for rows in members]) for end in (0, -1))
        before = frames[last][:, None] < frames[first]

        # `stayed` is near 1 if a track begins where an earlier one ended, and falls over about one face size.
        moved = np.linalg.norm(centres[last][:, None] - centres[first], axis=2)
        stayed = np.exp(-((moved / np.minimum(sizes[last][:, None], sizes[first])) ** 2) / 2) * before
        looks = looks_of(members, pictures) if before.any() else np.ones((len(members), 1))

        self.members, self.numbers = members, tracks[first]
        self.names = [
            f"track {tracks[row]}" + f" from frame {frames[row]}" * (row not in openings) for row in first
        ]
        self.counts = np.array([len(rows) for rows in members])
        self.weights = np.array([sizes[rows].sum() for rows in members])  # grows with time and size on screen
        self.centres = np.array([np.median(centres[rows], axis=0) for rows in members])  # [n, 2]
        self.together = ~(before | before.T)  # [n, n]: whether two are on screen at the same time
        self.likeness = looks @ looks.T  # [n, n]: how alike their colours are, from 0 to 1
        self.affinity = self.likeness + _SAME_PLACE_BONUS * (stayed + stayed.T)

    def people(self) -> list[list[int]]:
        """Group the tracks into people, joining the most alike first. Return the most prominent first."""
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
