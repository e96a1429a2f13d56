"""Comparing many faces with the centres of many people. Every pair is compared, so nobody is missed."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

PAIR = np.dtype([("face", np.int32), ("person", np.int32), ("cosine", np.float32)])
Pairs = NDArray[np.void]

_FACES, _CENTRES = 256, 1024  # the cosines of so many stay in a core's cache


class Neighbours(NamedTuple):
    """What a search found. Faces and people are numbered as in that search."""

    counts: NDArray[np.int64]  # for each face, how many people are nearby
    pairs: Pairs


@dataclass(frozen=True, eq=False)
class Search:
    """Count the people whose cosine with each face reaches `nearby`, and list those who reach `least`.

    Only the `most` nearest are listed, because a recogniser may find all faces alike.
    """

    faces: NDArray[np.float32]
    centres: NDArray[np.float32]
    nearby: float
    least: float
    most: int

    def run(self, tick: Callable[[], None] = lambda: None) -> Neighbours:
        counts, found = np.zeros(len(self.faces), np.int64), [np.empty(0, PAIR)]
        for top in range(0, len(self.faces), _FACES):
            faces, pairs = self.faces[top : top + _FACES], found[0]
            for left in range(0, len(self.centres), _CENTRES):
                cosines = faces @ self.centres[left : left + _CENTRES].T
                near = np.flatnonzero(cosines >= self.nearby)
                counts[top : top + _FACES] += np.bincount(near // cosines.shape[1], minlength=len(faces))
                if len(close := near[cosines.ravel()[near] >= self.least]):
                    more = np.empty(len(close), PAIR)
                    more["face"] = top + close // cosines.shape[1]
                    more["person"] = left + close % cosines.shape[1]
                    more["cosine"] = cosines.ravel()[close]
                    pairs = nearest([pairs, more], self.most)
            found.append(pairs)
            tick()
        return Neighbours(counts, np.concatenate(found))


def nearest(some: list[Pairs], most: int) -> Pairs:
    """Join lists of pairs, and keep the `most` nearest people of each face."""
    pairs = np.concatenate(some)
    is_crowded = (np.bincount(pairs["face"]) > most)[pairs["face"]]
    if not is_crowded.any():
        return pairs
    crowded = pairs.compress(is_crowded)
    # One key sorts much faster than two, and two cosines never differ by 4.
    crowded = crowded.take(np.argsort(crowded["face"] * 4.0 - crowded["cosine"], kind="stable"))
    ranks = np.arange(len(crowded)) - np.searchsorted(crowded["face"], crowded["face"])
    return np.concatenate([pairs.compress(~is_crowded), crowded.compress(ranks < most)])
