"""Grouping one source's tracks into people, and naming them from the gallery.

The most alike tracks are joined first, and only while the centres of both groups still match. Distances are
`(1 - cosine) / (1 - threshold)`, so two faces up to 1 apart are one person.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import product
from typing import NamedTuple

import numpy as np

from faceshard.pipeline.annotate.people.looks import Look, Vector, unit
from faceshard.pipeline.annotate.people.match import least_cosine

_NEIGHBOURS, _BLOCK = 8, 512
_WEAK, _NEAR = 0.88, 1.5  # a join from the first distance on is unsure, and so is a miss up to the second
_CLOSE_CALL = 0.15
_PLACE = 0.1  # what being elsewhere in the picture adds to a distance, when look-alikes are told apart
# A dissolve between two shots of one person shows both faces: briefly, or for longer while they fade.
_BRIEF_FRAMES, _DISSOLVE_FRAMES = 8, 60
_MIXED_FRAMES, _MIXED_SHARE, _MIXED_DISTANCE = 15, 0.3, 1.2
_LOOSE = 0.5  # further than this from its own person, a short track between two people may be a blend


class Photos(NamedTuple):
    """The gallery's embeddings."""

    names: Sequence[str]  # one for each photo
    embeddings: Vector  # [photos, d]


@dataclass(eq=False)
class Group:
    """The tracks of one person."""

    looks: list[Look]
    total: Vector
    frames: set[int]
    name: str | None = None
    unsure: list[int] = field(default_factory=list)  # tracks, of this group or not

    @classmethod
    def of(cls, *looks: Look) -> "Group":
        frames = {frame for look in looks for frame in look.frames.tolist()}
        return cls(list(looks), np.sum([look.weighted for look in looks], axis=0), frames)

    @property
    def centre(self) -> Vector:
        return unit(self.total)

    @property
    def is_still(self) -> bool:
        return all(look.is_still for look in self.looks)

    @property
    def is_long(self) -> bool:
        return any(len(look.frames) > _MIXED_FRAMES for look in self.looks)

    @property
    def rank(self) -> int:
        """When the group may join others. A glimpse or a poster must not take a person's close-ups."""
        return 2 if self.is_still else 0 if self.is_long else 1

    def meets(self, other: "Group") -> bool:
        """Return whether the two are on screen together, other than in a dissolve between two shots."""
        if not (shared := self.frames & other.frames):
            return False
        ours, theirs = (
            [look for look in each.looks if not shared.isdisjoint(look.frames.tolist())]
            for each in (self, other)
        )
        return any(_meet(a, b) for a in ours for b in theirs)

    def take(self, other: "Group") -> None:
        self.looks += other.looks
        self.frames |= other.frames
        self.total, self.name = self.total + other.total, self.name or other.name


def group_tracks(looks: Sequence[Look], threshold: float, photos: Photos | None = None) -> list[Group]:
    """Return the people of one source. A track that is too poor to judge, or fits two of them, is in none."""
    groups = [Group.of(look) for look in looks if len(look.embedding)]
    for group in groups if photos else ():  # tracks that match different names stay apart
        group.name = next((name for _, name in _names(group, threshold, photos)), None)
    for rank in range(3):
        while len(joined := _joined(groups, threshold, rank)) < len(groups):
            groups = joined
    for unknown in (_mixtures, _strays, _close_calls):
        groups = _without(groups, set(unknown(groups, threshold)))
    if photos:
        groups = _named(groups, threshold, photos)
    _note_unsure(groups, threshold)
    return groups


def _meet(a: Look, b: Look) -> bool:
    early, late = sorted((a, b), key=lambda look: look.frames[0])
    shared = np.intersect1d(early.frames, late.frames, assume_unique=True)
    if early.frames[-1] - late.frames[0] >= _DISSOLVE_FRAMES:
        return bool(len(shared))
    is_handover = early.frames[-1] < late.frames[-1]
    both_solid = (shared >= max(a.solid[0], b.solid[0])) & (shared <= min(a.solid[1], b.solid[1]))
    return bool(both_solid.sum() > min(_BRIEF_FRAMES, len(a.frames) // 4, len(b.frames) // 4) * is_handover)


def _distance(a: Vector, b: Vector, threshold: float) -> float:
    return float(1 - unit(a) @ unit(b)) / (1 - threshold)


def _elsewhere(a: Sequence[Look], b: Sequence[Look]) -> float:
    """Return about 0 if two people's longest tracks are in one place, rising to 1 at a face's distance."""
    first, second = (np.median(max(each, key=lambda look: len(look.frames)).boxes, axis=0) for each in (a, b))
    side = min(first[2] - first[0], second[2] - second[0])
    return float(1 - np.exp(-np.mean((first - second) ** 2) / side**2 * 2))


def _near_pairs(
    groups: Sequence[Group], most: float, threshold: float
) -> Iterator[tuple[float, Group, Group]]:
    """Yield each group with its few nearest, as far as `most`."""
    if len(groups) < 2:
        return
    centres = np.array([group.centre for group in groups])
    for start in range(0, len(groups), _BLOCK):
        for at, row in enumerate((1 - centres[start : start + _BLOCK] @ centres.T) / (1 - threshold), start):
            near = np.flatnonzero(row < most)
            for other in near[np.argsort(row[near], kind="stable")[: _NEIGHBOURS + 1]].tolist():
                if other != at:
                    yield float(row[other]), groups[at], groups[other]


def _joined(groups: list[Group], threshold: float, rank: int) -> list[Group]:
    some = [group for group in groups if group.rank <= rank]
    pairs = [(d + _PLACE * _elsewhere(a.looks, b.looks), a, b) for d, a, b in _near_pairs(some, 1, threshold)]
    into: dict[Group, Group] = {}
    for _, *pair in sorted(pairs, key=lambda each: each[0]):
        for at in (0, 1):
            while pair[at] in into:
                pair[at] = into[pair[at]]
        a, b = sorted(pair, key=lambda group: -len(group.frames))
        if a is b or (a.name and b.name and a.name != b.name):
            continue
        if _distance(a.total, b.total, threshold) < 1 and not a.meets(b):
            a.take(b)
            into[b] = a
    return [group for group in groups if group not in into]


def _without(groups: list[Group], dropped: set[Look]) -> list[Group]:
    def remains(group: Group) -> Iterator[Group]:
        if dropped.isdisjoint(group.looks):
            yield group
        elif kept := [look for look in group.looks if look not in dropped]:
            yield replace(Group.of(*kept), name=group.name)

    return [each for group in groups for each in remains(group)]


def _mixtures(groups: list[Group], threshold: float) -> Iterator[Look]:
    """Yield the short tracks between two people's shots that are a mixture of both, as in a dissolve.

    A blend's embedding need not lie between theirs, so a track that fits one of them only loosely counts too.
    """
    long = [
        (look, group) for group in groups for look in group.looks if len(look.frames) > _MIXED_FRAMES // 2
    ]
    if len(groups) < 2 or len(long) < 2:
        return
    starts, ends = (np.array([look.frames[end] for look, _ in long]) for end in (0, -1))
    short = ((look, group) for group in groups for look in group.looks if len(look.frames) <= _MIXED_FRAMES)
    for look, group in short:
        is_loose = _distance(look.embedding, group.total, threshold) > _LOOSE
        gaps = look.frames[0] - ends, starts - look.frames[-1]
        before, after = (
            [long[at] for at in np.flatnonzero((gap > 0) & (gap <= _MIXED_FRAMES))] for gap in gaps
        )
        for (first, ours), (second, theirs) in product(before, after):
            if ours is not theirs and (
                (is_loose and group in (ours, theirs)) or _lies_between(look, first, second, threshold)
            ):
                yield look


def _lies_between(look: Look, first: Look, second: Look, threshold: float) -> bool:
    a, b = first.embedding, second.embedding
    share = (look.embedding - a) @ (b - a) / ((b - a) @ (b - a) + 1e-9)
    is_near = _distance(look.embedding, a + b, threshold) < _MIXED_DISTANCE
    return is_near and bool(min(share, 1 - share) > _MIXED_SHARE)


def _strays(groups: list[Group], threshold: float) -> Iterator[Look]:
    """Yield the other short tracks that a dissolve leaves.

    They came into a group by way of each other, or are the faint end of a shot whose person is shown twice.
    """
    long = [group for group in groups if group.is_long]
    centres = np.array([group.centre for group in long])
    for group in groups:
        short = (look for look in group.looks if len(look.frames) <= _MIXED_FRAMES)
        yield from (look for look in short if _distance(look.embedding, group.total, threshold) > 1)
        if long and not group.is_long and not group.name:
            alike = np.flatnonzero(1 - centres @ group.centre < (1 - threshold) * _WEAK)
            if any(_adjoins(look, other) for at in alike for other in long[at].looks for look in group.looks):
                yield from group.looks


def _adjoins(a: Look, b: Look) -> bool:
    """Return whether one track takes up, in the same place, about where the other leaves off."""
    gap = max(a.frames[0] - b.frames[-1], b.frames[0] - a.frames[-1])
    return 0 < gap <= _BRIEF_FRAMES and _elsewhere([a], [b]) < 0.5


def _close_calls(groups: list[Group], threshold: float) -> Iterator[Look]:
    """Yield the tracks that fit someone else as well as their own group, such as a twin's close-up."""
    live = [group for group in groups if not group.is_still]
    centres = np.array([group.centre for group in live])
    for group in (group for group in live if len(group.looks) > 1 and len(live) > 1):
        for look in group.looks:
            own = _distance(look.embedding, group.total - look.weighted, threshold)
            close = (1 - centres @ look.embedding) / (1 - threshold) < min(own + _CLOSE_CALL, 1)
            for rival in (live[at] for at in np.flatnonzero(close) if live[at] is not group):
                if len(look.frames) > _MIXED_FRAMES and not rival.is_long:
                    continue  # a glimpse is more likely the same face in a dissolve than a twin
                rest = [each for each in group.looks if each is not look]
                stays_put = _elsewhere([look], rival.looks) > _elsewhere([look], rest) + 0.5
                if not (stays_put or rival.meets(Group.of(look))):
                    yield look


def _names(
    group: Group, threshold: float, photos: Photos | None, slack: float = 0
) -> list[tuple[float, str]]:
    """Return the name that a group matches, with its distance, or nothing if none does or two do alike."""
    assert photos
    distances = (1 - photos.embeddings @ group.centre) / (1 - threshold)
    order = np.argsort(distances).tolist()
    name, distance = photos.names[order[0]], float(distances[order[0]])
    second = next((distances[at] for at in order if photos.names[at] != name), np.inf)
    limit = (1 - least_cosine(threshold, len(photos.names))) / (1 - threshold) + slack
    return [(distance, name)] if distance < min(limit, second / (1 + _CLOSE_CALL)) else []


def _named(groups: list[Group], threshold: float, photos: Photos) -> list[Group]:
    """Name the groups, the best matches first, and join those of one name that are never seen together."""
    matches = [
        (group.is_still, distance, name, group)
        for group in groups
        for distance, name in _names(group, threshold, photos, _CLOSE_CALL if group.name else 0)
    ]
    for group in groups:
        group.name = None
    holders: dict[str, Group] = {}
    for _, _, name, group in sorted(matches, key=lambda each: each[:2]):
        group.name = name
        if (holder := holders.setdefault(name, group)) is not group:
            group.name = None
            if not holder.meets(group):
                holder.take(group)
                groups.remove(group)
    return groups


def _note_unsure(groups: Sequence[Group], threshold: float) -> None:
    for group in (group for group in groups if len(group.looks) > 1 and not group.name):
        longest = max(group.looks, key=lambda look: len(look.frames))
        group.unsure += [
            look.track
            for look in group.looks
            if look is not longest
            and _distance(look.embedding, group.total - look.weighted, threshold) > _WEAK
        ]
    for _, group, other in _near_pairs(groups, _NEAR, threshold):
        if not other.name:
            group.unsure += [look.track for look in other.looks if not group.meets(Group.of(look))]
