"""Choosing which person in a video the labels are for, and saying when that choice is doubtful."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from itertools import combinations

import numpy as np

from faceshard.workers.annotate.looks import SAME_PERSON, SURELY_SAME
from faceshard.workers.annotate.pairs import Rows
from faceshard.workers.annotate.tracks import CLOSE_CALL, Tracks

Choice = str | tuple[int, ...]
"""One of `RULES`, or track numbers."""

RULES = ("main", "left", "right", "top", "bottom", "largest", "any")
_AXES = {"left": (0, 1), "right": (0, -1), "top": (1, 1), "bottom": (1, -1)}
_RIVAL = 0.5  # of the chosen person's weight
_NOTABLE = 0.1
_CANDIDATES = 30  # the most prominent people, among whom a pair is sought
_OFF_CENTRE = 0.1  # of the width

Group = list[int]


@dataclass
class Chosen:
    """The positions of each labelled person's faces, and the reasons to doubt the choice."""

    faces: dict[str | None, Rows] = field(default_factory=dict)
    doubts: list[str] = field(default_factory=list)


def choose(
    tracks: Tracks, persons: Collection[str | None], told: Mapping[str | None, Choice], width: int
) -> Chosen:
    """Find the faces of `persons`: `left`, `right`, or None for the main one. `told` overrides the rules."""
    people, chosen = tracks.people(), Chosen()
    for person in sorted(told.keys() - set(persons), key=str):
        chosen.doubts.append(f"the people file names the {person or 'main'} person, who has no labels")
    if (
        sum(map(len, tracks.left_out)) >= _NOTABLE * tracks.counts[people[0]].sum()
        and "any" not in told.values()
    ):
        chosen.doubts.append(f"{len(tracks.left_out):,} short tracks could be anyone's, and have no labels")
    taken: set[int] = set()
    for person in sorted(persons, key=lambda person: (person not in told, str(person))):
        choice = told.get(person, person or "main")
        doubts: list[str] = []
        if choice == "any":
            group = list(range(len(tracks.numbers)))
        elif isinstance(choice, tuple):
            group = _numbered(tracks, people, choice, chosen.doubts)
        else:
            if person in told:
                group = _by_rule(tracks, people, choice)
            else:
                group = (
                    _of_two(tracks, people, person, taken, width, doubts)
                    if person
                    else _main(tracks, people, doubts)
                )
            group = _without_close_calls(tracks, people, group, chosen.doubts)
            chosen.doubts += doubts + _unsure_links(tracks, people, group)
        faces = [tracks.members[track] for track in group if track not in taken]
        if choice == "any":
            faces += tracks.left_out
        elif isinstance(choice, tuple) and len(choice) > 1:
            faces = [rows[np.isin(tracks.of_faces[rows], choice)] for rows in faces]
        chosen.faces[person] = np.concatenate([np.empty(0, np.int64), *faces])
        taken.update(group)
    return chosen


def _main(tracks: Tracks, people: list[Group], doubts: list[str]) -> Group:
    if len(people) > 1 and _weight(tracks, people[1]) >= _RIVAL * _weight(tracks, people[0]):
        doubts.append(f"{_named(tracks, people[1])} is nearly as prominent as {_named(tracks, people[0])}")
    return people[0]


def _of_two(
    tracks: Tracks, people: list[Group], side: str, taken: set[int], width: int, doubts: list[str]
) -> Group:
    """Pick one side of the most prominent pair seen together. `taken` holds the other side's tracks."""
    couples = sorted(
        (
            (_weight(tracks, a) * _weight(tracks, b), a, b)
            for a, b in combinations(people[:_CANDIDATES], 2)
            if tracks.together[np.ix_(a, b)].any()
            and (not taken or taken.isdisjoint(a) != taken.isdisjoint(b))
        ),
        reverse=True,
    )
    if not couples:
        doubts.append("two people are labelled, but no two are seen together")
        sign = _AXES[side][1]
        there = [group for group in people if sign * (0.5 - _centre(tracks, group)[0] / width) > _OFF_CENTRE]
        return there[0] if there else []
    (weight, first, second), *others = couples
    if others and others[0][0] >= _RIVAL * weight:
        rival = next(group for group in others[0][1:] if group not in (first, second))
        doubts.append(
            f"{_named(tracks, rival)} may be one of the two, who were taken to be "
            f"{_named(tracks, first)} and {_named(tracks, second)}"
        )
    if not taken.isdisjoint(first + second):
        return first if taken.isdisjoint(first) else second
    # Close-ups say nothing of sides, so only the times when both are seen count.
    overlap = tracks.together[np.ix_(first, second)] * np.minimum.outer(
        tracks.counts[first], tracks.counts[second]
    )
    first_is_left = (
        overlap * np.subtract.outer(tracks.centres[first, 0], tracks.centres[second, 0])
    ).sum() < 0
    return first if first_is_left == (side == "left") else second


def _by_rule(tracks: Tracks, people: list[Group], rule: str) -> Group:
    longest = max(tracks.counts[group].sum() for group in people)
    notable = [group for group in people if tracks.counts[group].sum() >= _NOTABLE * longest]
    if rule == "largest":
        return max(notable, key=lambda group: _weight(tracks, group) / tracks.counts[group].sum())
    if rule == "main":
        return people[0]
    axis, sign = _AXES[rule]
    return min(notable, key=lambda group: sign * _centre(tracks, group)[axis])


def _numbered(tracks: Tracks, people: list[Group], numbers: tuple[int, ...], doubts: list[str]) -> Group:
    """Return the tracks that the user named. A single number also brings in that person's other tracks."""
    doubts += [
        f"the people file names track {n}, and there is none" for n in numbers if n not in tracks.numbers
    ]
    group = np.flatnonzero(np.isin(tracks.numbers, numbers)).tolist()
    if len(numbers) > 1 or not group:
        return group
    whole = next(each for each in people if group[0] in each)
    return sorted({*group, *_without_close_calls(tracks, people, whole, doubts)})


def _without_close_calls(tracks: Tracks, people: list[Group], group: Group, doubts: list[str]) -> Group:
    """Drop the tracks that fit someone else as well, such as a close-up of one of two who look alike."""
    rivals = [each for each in people if each is not group and tracks.together[np.ix_(group, each)].any()]
    kept, dropped = Group(), Group()
    for track in group:
        own = tracks.affinity[track, [each for each in group if each != track]].max(initial=0)
        free = [each for each in rivals if not tracks.together[track, each].any()]
        close = any(tracks.affinity[track, each].max() > max(own - CLOSE_CALL, SAME_PERSON) for each in free)
        (dropped if close else kept).append(track)
    if dropped:
        doubts.append(f"{_named(tracks, dropped)} could be either of two people, and has no labels")
    return kept


def _unsure_links(tracks: Tracks, people: list[Group], group: Group) -> list[str]:
    if not group:
        return []
    enough = _NOTABLE * tracks.counts[group].sum()
    unlike = [track for track in group[1:] if tracks.likeness[group[0], track] < SURELY_SAME]
    alone = [track for each in people if not tracks.together[np.ix_(group, each)].any() for track in each]
    doubts = []
    if tracks.counts[unlike].sum() >= enough:
        doubts.append(
            f"{_named(tracks, unlike)} was taken for {_named(tracks, group[:1])}, but differs a little"
        )
    if tracks.counts[alone].sum() >= enough:
        doubts.append(f"{_named(tracks, alone)} was taken for someone other than {_named(tracks, group[:1])}")
    return doubts


def _weight(tracks: Tracks, group: Group) -> float:
    return float(tracks.weights[group].sum())


def _centre(tracks: Tracks, group: Group) -> list[float]:
    return np.average(tracks.centres[group], axis=0, weights=tracks.counts[group]).tolist()


def _named(tracks: Tracks, group: Group) -> str:
    return tracks.names[group[0]] + (f" (with {len(group) - 1} more)" if len(group) > 1 else "")
