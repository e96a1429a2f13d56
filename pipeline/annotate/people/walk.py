"""Finding the people near each face in turn, although every face's turn may move a person's centre.

Comparing every face with every person is work that grows with the square of the dataset, so actors do it.
The faces are halved again and again. When a first half has had its turns, all the centres that it moved are
compared with the second half at once, and only the small comparisons are left to the driver.
"""

from collections.abc import Callable, Generator, Iterator
from itertools import product

import numpy as np
from numpy.typing import NDArray

from faceshard.workers.people.search import PAIR, Neighbours, Pairs, Search, nearest

Vectors = NDArray[np.float32]
Searcher = Callable[[list[Search]], list[Neighbours]]
_Moved = dict[int, Vectors | None]  # where some people's centres were, or None for those who are new

_BLOCK = 128  # a centre that moves is compared with up to this many faces at once
_TILE = 4096  # a search with no more faces than this, or no more people, is not worth sending away
_MOST_TILES = 8  # along each side, which limits how often a vector is sent


def search_here(searches: list[Search]) -> list[Neighbours]:
    return [search.run() for search in searches]


class Walk:
    """One pass over some faces. Call `moving` before each change to `centres`, and `moved` after it.

    Args:
        centres: has a row for every person that there may be, of NaN where there is nobody.
        nearby: the cosine from which a person counts as a face's neighbour.
        least: returns a cosine below which no face will match from now on.
        most: how many of its nearest people are remembered for a face.
    """

    def __init__(
        self,
        faces: Vectors,
        centres: Vectors,
        nearby: float,
        least: Callable[[], float],
        most: int,
        searcher: Searcher,
    ) -> None:
        self._faces, self._centres, self._searcher = faces, centres, searcher
        self._nearby, self._least, self._most = nearby, least, most
        self._counts = np.zeros(len(faces), np.int64)
        self._block = slice(0)  # the faces whose turns are at hand
        self._close: list[set[int]] = []  # for each of them
        self._moved: _Moved = {}  # in their turns

    def __iter__(self) -> Iterator[tuple[int, int, set[int]]]:
        """Yield each face's position, its number of neighbours now, and the people whom it may match."""
        everyone = np.flatnonzero(~np.isnan(self._centres[:, 0]))
        whole = slice(0, len(self._faces))
        yield from self._walk(whole, self._meet(whole, everyone))

    def moving(self, person: int) -> None:
        centre = self._centres[person]
        if np.isnan(centre[0]):
            self._moved.setdefault(person, None)
        else:
            self._moved.setdefault(person, centre.copy())
            self._counts[self._block] -= self._faces[self._block] @ centre >= self._nearby

    def moved(self, person: int) -> None:
        cosines = self._faces[self._block] @ self._centres[person]
        self._counts[self._block] += cosines >= self._nearby
        for at in np.flatnonzero(cosines >= self._least()).tolist():
            self._close[at].add(person)

    def _walk(self, span: slice, pairs: Pairs) -> Generator[tuple[int, int, set[int]], None, _Moved]:
        """Give these faces their turns, and return the centres that those moved."""
        if span.stop - span.start <= _BLOCK:
            self._block, self._moved = span, {}
            self._close = [set() for _ in range(span.start, span.stop)]
            for face, person, _ in pairs.tolist():
                self._close[face - span.start].add(person)
            for face, close in enumerate(self._close, span.start):
                yield face, int(self._counts[face]), close
            return self._moved
        middle = (span.start + span.stop) // 2
        early, late = slice(span.start, middle), slice(middle, span.stop)
        moved = yield from self._walk(early, pairs.compress(pairs["face"] < middle))
        people = np.fromiter(moved, np.int64, len(moved))
        if before := [centre for centre in moved.values() if centre is not None]:
            self._counts[late] -= self._search(late, np.array(before), np.inf).counts
        standing = pairs.compress((pairs["face"] >= middle) & ~np.isin(pairs["person"], people))
        return (
            yield from self._walk(late, nearest([standing, self._meet(late, people)], self._most))
        ) | moved

    def _meet(self, span: slice, people: NDArray[np.int64]) -> Pairs:
        """Count these people among the faces' neighbours, and return the pairs that may match."""
        counts, pairs = self._search(span, self._centres[people], self._least())
        self._counts[span] += counts
        pairs["face"] += span.start
        pairs["person"] = people[pairs["person"]]
        return pairs

    def _search(self, span: slice, centres: Vectors, least: float) -> Neighbours:
        faces = self._faces[span]
        if min(len(faces), len(centres)) <= _TILE:
            return Search(faces, centres, self._nearby, least, self._most).run()
        tiles = list(product(_cuts(len(faces)), _cuts(len(centres))))
        searches = [Search(faces[a], centres[b], self._nearby, least, self._most) for a, b in tiles]
        counts, some = np.zeros(len(faces), np.int64), [np.empty(0, PAIR)]
        for (a, b), found in zip(tiles, self._searcher(searches), strict=True):
            counts[a] += found.counts
            some.append(pairs := found.pairs.copy())  # what comes from Ray is read-only
            pairs["face"] += a.start
            pairs["person"] += b.start
        return Neighbours(counts, nearest(some, self._most))


def _cuts(length: int) -> list[slice]:
    """Divide one side of a search. The number of actors plays no part, so it cannot change a result."""
    pieces = min(-(-length // _TILE), _MOST_TILES)
    return [slice(length * at // pieces, length * (at + 1) // pieces) for at in range(pieces)]
