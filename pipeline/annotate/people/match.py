"""Deciding which people of different sources are one person.

A newcomer is compared with each person's centre and never with single members, so strangers cannot be
chained through someone who resembles both. The more people there are, the likelier it is that a stranger
comes close by chance, so the closer a match must be.

Distances here are `(1 - cosine) / (1 - threshold)`. Within one video, faces up to 1 apart are one person.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from faceshard.pipeline.annotate.people.walk import Searcher, Vectors, Walk, search_here

# These were set on dlib's embeddings of real photos, and on those of `benchmarks/identities.py`.
_FARTHEST, _FEW_PEOPLE = 0.95, 30  # among a few people, a match may be this far
_ROOT = 22  # among more, that distance shrinks with this root of their number
_NEARBY, _STRANGERS_PER_NEIGHBOUR = 1.2, 300  # one stranger in so many lies this near to a usual face
_OWN_NEIGHBOURS = 3  # so many of the people near a face may be the person themselves
_DOUBLE = 0.7  # of the farthest match; between people this alike, the one with more sources is chosen
_SPREAD = 0.25  # with 1, a cosine with a centre would be the mean of the cosines with its members
_ROUNDING = 1e-5  # two ways to compute a cosine differ by less
_CANDIDATES = 32  # a face chooses among so many of its nearest people, beside those on screen with it


class Newcomer(NamedTuple):
    """One person in one source, who has no identity yet."""

    embedding: Vectors  # a unit vector
    apart: Sequence[int] = ()  # the positions of other newcomers who were on screen with this one
    not_known: Sequence[int] = ()  # the known people who were on screen with this one
    earlier: Sequence[int] = ()  # the known people whom an earlier version of this source showed


def least_cosine(threshold: float, people: int) -> float:
    """Return the cosine that a face needs with one of this many people, to be taken for that person."""
    return float(1 - (1 - threshold) * _FARTHEST / max(people / _FEW_PEOPLE, 1) ** (1 / _ROOT))


def match_people(
    totals: Vectors, newcomers: Sequence[Newcomer], threshold: float, searcher: Searcher = search_here
) -> list[int]:
    """Return a person for each newcomer. Give the clearest newcomers first.

    `totals` is [k, d], and has each known person's sum of unit embeddings. A result below k is a known
    person, and new people are numbered from k in order of first use. Known people are never merged.
    `searcher` runs the large comparisons.
    """
    if not newcomers:
        return []
    people = _People(totals, newcomers, threshold, searcher)
    people.place_newcomers()
    while people.merge_new_people():
        pass
    known, new = len(totals), dict[int, int]()
    return [each if each < known else new.setdefault(each, known + len(new)) for each in people.chosen]


class _People:
    """The known people, followed by those whom the newcomers add."""

    def __init__(
        self, totals: Vectors, newcomers: Sequence[Newcomer], threshold: float, searcher: Searcher
    ) -> None:
        self._newcomers, self._threshold, self._searcher = newcomers, threshold, searcher
        self._nearby = 1 - (1 - threshold) * _NEARBY
        self._known = self._used = self._count = len(totals)  # a merged person's row stays used
        self._totals = np.zeros((self._known + len(newcomers), len(newcomers[0].embedding)), np.float32)
        self._totals[: self._known] = totals.reshape(self._known, self._totals.shape[1])
        # A sum of unit vectors is at most as long as their number, and hardly shorter if they are alike.
        self._sizes = np.ceil(np.linalg.norm(self._totals, axis=1) - 0.01)
        self._centres = _centre(self._totals, self._sizes)
        self._centres[self._known :] = np.nan
        self._members: dict[int, list[int]] = {}  # the newcomers of each new person
        self._moved: set[int] = set()  # the new people whose centres have moved since they were compared
        self._apart = [list(each.apart) for each in newcomers]
        for position, newcomer in enumerate(newcomers):
            for other in newcomer.apart:
                self._apart[other].append(position)
        self._most = _CANDIDATES + max(
            len(set(apart)) + len(each.not_known) for apart, each in zip(self._apart, newcomers, strict=True)
        )
        self.chosen = [-1] * len(newcomers)

    def place_newcomers(self) -> None:
        """Give each newcomer in turn to the person that they match, or to a new one."""
        faces = np.array([each.embedding for each in self._newcomers], np.float32)
        walk = self._walk(faces, lambda: self._count)
        for position, neighbours, close in walk:
            face, earlier = faces[position], self._newcomers[position].earlier
            person = self._match(face, neighbours, close, self._barred([position]), earlier)
            if person is None:
                person, self._used, self._count = self._used, self._used + 1, self._count + 1
            self._add(person, [position], face, walk)

    def merge_new_people(self) -> bool:
        """Match again the new people whose centres have moved, and return whether there were any.

        Two unlike pictures of one person start two people, whose centres meet as other pictures join them.
        """
        moved, self._moved = sorted(self._moved), set()
        centres, fewest = self._centres[moved], self._count - len(moved)
        walk = self._walk(centres, lambda: fewest)
        for position, neighbours, close in walk:
            if (person := moved[position]) in self._moved:  # it has moved again, and waits for the next round
                continue
            barred = {person, *self._barred(self._members[person])}
            if (other := self._match(centres[position], neighbours, close, barred)) is not None:
                self._add(other, self._members.pop(person), self._totals[person], walk)
                walk.moving(person)
                self._centres[person], self._count = np.nan, self._count - 1
        return bool(moved)

    def _walk(self, faces: Vectors, fewest: Callable[[], int]) -> Walk:
        """Start a pass over faces. `fewest` returns how few people there can be in the rest of it."""

        def least() -> float:
            return least_cosine(self._threshold, fewest()) - _ROUNDING

        return Walk(faces, self._centres, self._nearby, least, self._most, self._searcher)

    def _barred(self, members: list[int]) -> set[int]:
        """Return the people who were on screen with any of these newcomers."""
        others = {self.chosen[other] for position in members for other in self._apart[position]} - {-1}
        return others.union(*(self._newcomers[position].not_known for position in members))

    def _match(
        self, face: Vectors, neighbours: int, close: set[int], barred: set[int], earlier: Sequence[int] = ()
    ) -> int | None:
        """Return the person whom a face matches, given what its turn in a `Walk` yielded."""
        again = {person: self._centres[person] @ face for person in earlier if person not in barred}
        if max(again.values(), default=-1) >= self._threshold:
            return max(again, key=again.__getitem__)
        if close <= barred:
            return None
        if barred:
            neighbours -= int(np.count_nonzero(self._centres[sorted(barred)] @ face >= self._nearby))
        least = least_cosine(self._threshold, _crowd(self._count, neighbours))
        people = np.array(sorted(close - barred))
        cosines = (self._centres[people] * face).sum(axis=1)  # unlike `@`, this gives equal centres a tie
        matches = people[cosines >= least]
        if not len(matches):
            return None
        # Someone on screen with their own poster becomes two people, who must not share out the rest.
        nearest = people[np.nanargmax(cosines)]
        is_double = 1 - self._centres[matches] @ self._centres[nearest] <= (1 - least) * _DOUBLE
        return int(max([nearest, *matches[is_double]], key=lambda person: self._sizes[person]))

    def _add(self, person: int, members: list[int], total: Vectors, walk: Walk) -> None:
        self._totals[person] += total
        self._sizes[person] += len(members)
        walk.moving(person)
        self._centres[person] = _centre(self._totals[person], self._sizes[person])
        walk.moved(person)
        for position in members:
            self.chosen[position] = person
        if person in self._members:
            self._moved.add(person)
        if person >= self._known:
            self._members.setdefault(person, []).extend(members)


def _crowd(people: int, neighbours: int) -> int:
    """Return the size of an ordinary dataset in which a face would be as easy to mistake as it is here.

    A recogniser tells some kinds of face apart far worse than others. Such a face has more neighbours than
    the number of people explains, and the nearest of them is nearer than even that count suggests.
    """
    suggested = (neighbours - _OWN_NEIGHBOURS) * _STRANGERS_PER_NEIGHBOUR
    density = max(suggested / (people + _STRANGERS_PER_NEIGHBOUR), 1)
    return max(people, int(suggested * density**2))


def _centre(totals: Vectors, sizes: Vectors) -> Vectors:
    """Return the centres of people with so many members, shortened by part of their members' spread.

    Averaging brings a centre closer to strangers too, so a person of many sources would attract them.
    """
    lengths = (1 - _SPREAD) * np.linalg.norm(totals, axis=-1) + _SPREAD * sizes
    return totals / lengths.clip(1e-9)[..., None]
