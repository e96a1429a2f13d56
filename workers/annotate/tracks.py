"""A video's tracks, and which of them are one person.

Two faces on screen together are two people. Otherwise tracks are compared only by colour and position,
not by face recognition, so the thresholds would rather leave a track out than join two people.
"""

from itertools import compress

import numpy as np
from numpy.typing import NDArray

from faceshard.workers.annotate.looks import SAME_PERSON, Pictures, looks_of
from faceshard.workers.annotate.pairs import Rows

_SAME_PLACE_BONUS = 0.05
_MOST_TRACKS = 1000  # only this many are compared with each other, and the rest are compared with them
CLOSE_CALL = 0.01  # in affinity


def _prominence(boxes: NDArray[np.float64], size: tuple[int, int]) -> NDArray[np.float64]:
    """Return each face's longer side, reduced by how much of it lies outside a picture of this size.

    The middle of the box counts most, since a close-up may lack its brow and chin and still be the subject.
    """
    corners, limits = np.ascontiguousarray(boxes.T), np.array(size)[:, None]
    centres, sides = (corners[:2] + corners[2:]) / 2, np.maximum(corners[2:] - corners[:2], 1e-6)

    def inside(reach: NDArray[np.float64]) -> NDArray[np.float64]:
        shown = np.clip(centres + reach, 0, limits) - np.clip(centres - reach, 0, limits)
        return np.maximum((shown / (2 * reach)).prod(axis=0), 0.01)

    return sides.max(axis=0) * inside(sides / 2) * inside(sides / 4) ** 3


class Tracks:
    """Each attribute has an entry for each track, the most prominent first.

    `members` holds the positions of each track's faces, among all of a video's faces in frame order. A
    track in which the face changes comes as several entries. In a video with very many tracks, `people`
    adds the lesser ones to the entries that they resemble. `left_out` holds those that resemble none.
    """

    def __init__(
        self,
        members: list[Rows],
        frames: Rows,
        tracks: Rows,
        boxes: NDArray[np.float64],
        pictures: Pictures,
        size: tuple[int, int],
        named: list[int],
    ) -> None:
        """`size` is the picture's width and height. The tracks with `named` numbers always get an entry."""
        sizes = np.maximum(boxes[:, 2] - boxes[:, 0], boxes[:, 3] - boxes[:, 1])
        centres, weights = (boxes[:, :2] + boxes[:, 2:]) / 2, _prominence(boxes, size)
        openings = set(np.unique(tracks, return_index=True)[1])
        members = sorted(members, key=lambda rows: -weights[rows].sum())
        # Half the entries are spread over the lesser tracks, so that a person who has only those has some.
        entered = np.isin([tracks[rows[0]] for rows in members], named)
        entered[: _MOST_TRACKS // 2] = True
        entered[np.linspace(0, len(members) - 1, _MOST_TRACKS // 2).astype(int)] = True
        entered |= len(members) <= _MOST_TRACKS
        self.left_out, members = list(compress(members, ~entered)), list(compress(members, entered))
        self.of_faces, self.face_weights = tracks, weights  # these two have an item for each face
        self._frames, self._sizes, self._centres, self._pictures = frames, sizes, centres, pictures
        first, last = (np.array([rows[end] for rows in members]) for end in (0, -1))
        before = frames[last][:, None] < frames[first]

        # `stayed` is near 1 if a track begins where an earlier one ended, and falls over about one face size.
        moved = np.linalg.norm(centres[last][:, None] - centres[first], axis=2)
        stayed = np.exp(-((moved / np.minimum(sizes[last][:, None], sizes[first])) ** 2) / 2) * before
        is_compared = before.any() or self.left_out
        self._looks = looks = looks_of(members, pictures) if is_compared else np.ones((len(members), 1))

        self.members, self.numbers = members, tracks[first]
        self.names = [
            f"track {tracks[row]}" + f" from frame {frames[row]}" * (row not in openings) for row in first
        ]
        self.counts = np.array([len(rows) for rows in members])
        self.weights = np.array([weights[rows].sum() for rows in members])  # grows with time and size shown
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
        people = list(map(sorted, groups.values()))
        if self.left_out:
            self._take_in(people)
        return sorted(people, key=lambda group: -self.weights[group].sum())

    def _take_in(self, people: list[list[int]]) -> None:
        """Add each track that has no entry to the likeliest entry of a person who is not on screen then."""
        owners = np.empty(len(self.members), int)
        for person, group in enumerate(people):
            owners[group] = person
        owner_of_face = np.full(len(self._frames), -1)
        for person, rows in zip(owners, self.members, strict=True):
            owner_of_face[rows] = person
        waiting, self.left_out = self.left_out, []
        batches = (waiting[at : at + _MOST_TRACKS] for at in range(0, len(waiting), _MOST_TRACKS))
        likenesses = (each for batch in batches for each in looks_of(batch, self._pictures) @ self._looks.T)
        for rows, likeness in zip(waiting, likenesses, strict=True):
            moved = np.linalg.norm(self.centres - self._centres[rows[0]], axis=1) / self._sizes[rows[0]]
            affinity = likeness + _SAME_PLACE_BONUS * np.exp(-(moved**2) / 2)
            first, end = np.searchsorted(self._frames, self._frames[rows[[0, -1]]] + (0, 1))
            affinity[np.isin(owners, owner_of_face[first:end])] = -np.inf
            best = affinity.argmax()
            rival = affinity[owners != owners[best]].max(initial=0)
            if affinity[best] < max(SAME_PERSON, rival + CLOSE_CALL):
                self.left_out.append(rows)
                continue
            owner_of_face[rows] = owners[best]
            self.members[best] = np.concatenate([self.members[best], rows])
            self.counts[best] += len(rows)
            self.weights[best] += self.face_weights[rows].sum()
