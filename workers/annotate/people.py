"""Choosing which person in a video the labels are for, and saying when that choice is doubtful."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field
from itertools import combinations

import numpy as np

from faceshard.workers.annotate.cast import Choice, Pick
from faceshard.workers.annotate.pairs import Rows
from faceshard.workers.annotate.scene import NOTABLE, Person, Scene

_AXES = {"left": (0, 1), "right": (0, -1), "top": (1, 1), "bottom": (1, -1)}
_RIVAL = 0.5  # of the chosen person's weight
_MISSED = 0.02  # of the chosen person's faces; if more may be theirs, that is a doubt
_GLIMPSE = 10  # this many faces that are too poor to judge are usual around an edit
_SURELY_STILL, _SURELY_LIVE, _LIVELIER = 0.25, 2.0, 4  # in motion; between the first two, either can be
_CANDIDATES = 30  # the most prominent people, among whom a pair is sought
_OFF_CENTRE = 0.1  # of the width
_NOBODY = np.empty(0, np.int64)


@dataclass
class Chosen:
    """The positions of each labelled person's faces, and the reasons to doubt the choice."""

    faces: dict[str | None, Rows] = field(default_factory=dict)
    doubts: list[str] = field(default_factory=list)


def choose(scene: Scene, persons: Collection[str | None], told: Mapping[str | None, Choice]) -> Chosen:
    """Find the faces of `persons`, who are each a name, `left`, `right`, or None for the main subject.

    `told` overrides the rules. If it has `main` for a main subject who has no labels, that confirms them.
    """
    chosen, taken = Chosen(), _NOBODY
    confirmed = told.get(None) == "main"
    for person in sorted(told.keys() - {*persons, *[None] * confirmed}, key=str):
        whom = f"the {person or 'main'} person" if person in (None, "left", "right") else person
        chosen.doubts.append(f"the people file has a choice for {whom}, who has no labels here")
    for person in sorted(
        persons, key=lambda person: (person not in told, person is None, person in _AXES, str(person))
    ):
        doubts: list[str] = []
        if person in told:
            rows = _as_told(scene, told[person], chosen.doubts)
        elif scene.cast is None and len(scene.people) > 1 and not (scene.is_photo or confirmed):
            rows = _NOBODY
            doubts.append(
                f"it has {len(scene.people):,} tracks and people are not recognised, so none got the labels"
            )
        else:
            if person is None:
                rows = _main(scene, doubts)
            elif person in _AXES:
                rows = _of_two(scene, person, taken, doubts)
            else:
                rows = _named(scene, person, chosen.doubts)
            doubts += _unsure(scene, rows, taken)
        chosen.faces[person] = np.setdiff1d(rows, taken)
        if len(rows) and not len(chosen.faces[person]):
            chosen.doubts.append(f"two people's labels are both for {scene.described(rows)}")
        taken = np.union1d(taken, rows)
        chosen.doubts += [] if confirmed else doubts
    return chosen


def _main(scene: Scene, doubts: list[str]) -> Rows:
    first, *others = scene.people
    for other in others[:_CANDIDATES]:
        if other.weight < _RIVAL * first.weight:
            continue
        if not (other.is_picture and other.known):
            both = f"{scene.described(first.rows)}, who got the labels, or {scene.described(other.rows)}"
            doubts.append(f"the main subject may be {both}")
            break
        if other.known.motion > _SURELY_STILL or not len(scene.shared(first.rows, other.rows)[0]):
            doubts.append(f"{scene.described(other.rows, 'face')} hardly moves, and was taken for a picture")
            break
    if first.known and first.known.motion < _SURELY_LIVE and scene.is_seen_long(first) and not doubts:
        least = _LIVELIER * max(first.known.motion, _SURELY_STILL)
        notable = [each.known for each in others if each.known and each.weight > NOTABLE * first.weight]
        # Thinning can leave tracks of single faces, whose motion is unknown.
        is_still = first.known.motion < _SURELY_STILL
        if any(each.motion > least or (is_still and each.faces == len(each.tracks)) for each in notable):
            doubts.append(_may_be_a_picture(scene, first))
    return first.rows


def _may_be_a_picture(scene: Scene, person: Person) -> str:
    return f"{scene.described(person.rows, 'face')} got the labels, but may be a picture"


def _of_two(scene: Scene, side: str, taken: Rows, doubts: list[str]) -> Rows:
    """Pick one side of the most prominent pair seen together. `taken` holds the faces that have labels."""

    def is_taken(person: Person) -> bool:
        return bool(np.isin(person.rows, taken).any())

    def weight(pair: tuple[Person, Person]) -> float:
        return pair[0].weight * pair[1].weight * NOTABLE ** sum(person.is_picture for person in pair)

    pairs = sorted(combinations(scene.people[:_CANDIDATES], 2), key=weight, reverse=True)
    couples = (
        (a, b)
        for a, b in pairs
        if (not len(taken) or is_taken(a) != is_taken(b)) and len(scene.shared(a.rows, b.rows)[0])
    )
    if not (couple := next(couples, None)):
        doubts.append("two people are labelled, but no two are seen together")
        sign = _AXES[side][1]
        there = (
            p for p in scene.people if sign * (0.5 - scene.centre(p.rows)[0] / scene.width) > _OFF_CENTRE
        )
        return next((person.rows for person in there), _NOBODY)
    first, second = couple
    if (other := next(couples, None)) and weight(other) >= _RIVAL * weight(couple):
        rival = next(person for person in other if person not in couple)
        doubts.append(
            f"{scene.described(rival.rows)} has no labels, but may be one of the two labelled people"
        )
    if len(taken):
        return second.rows if is_taken(first) else first.rows
    # Close-ups say nothing of sides, so only the times when both are seen count.
    first_is_left = np.less(*(scene.centres[rows, 0] for rows in scene.shared(first.rows, second.rows)))
    usually = bool(first_is_left.mean() > 0.5 or (first_is_left.mean() == 0.5 and first_is_left[0]))
    if (first_is_left != usually).mean() > NOTABLE or first_is_left[0] != usually:
        doubts.append("the two people change sides, so it is unclear which of them is the left one")
    return first.rows if usually == (side == "left") else second.rows


def _named(scene: Scene, name: str, doubts: list[str]) -> Rows:
    theirs, doubt = [], f"nobody was recognised as {name}, so those labels reached no face"
    for person in scene.people:
        if not person.known or person.known.identity != name:
            continue
        if person.is_picture and person.known.motion < _SURELY_STILL:  # a poster may fit the gallery best
            doubt = f"only a picture was recognised as {name}, so those labels reached no face"
            continue
        theirs.append(person.rows)
        if person.is_picture:
            doubts.append(_may_be_a_picture(scene, person))
    if not theirs:
        doubts.append(doubt)
    return np.sort(np.concatenate([_NOBODY, *theirs]))


def _as_told(scene: Scene, choice: Choice, doubts: list[str]) -> Rows:
    if isinstance(choice, Pick):
        doubts += filter(None, [choice.doubt])
        if choice.name:
            return _named(scene, choice.name, doubts)
        others = [each.tracks for each in scene.cast or () if each.identity and choice.whole]
        return scene.of_tracks(
            sum((each for each in others if set(each) & set(choice.tracks)), choice.tracks)
        )
    if choice in ("any", "nobody"):
        return np.arange(len(scene.frames)) if choice == "any" else _NOBODY
    if choice == "main":
        return scene.people[0].rows
    live = [person.rows for person in scene.people if not person.is_picture]
    longest = max(map(len, live))
    notable = [rows for rows in live if len(rows) >= NOTABLE * longest]
    if choice == "largest":
        return max(notable, key=lambda rows: scene.sizes[rows].mean())
    axis, sign = _AXES[choice]
    return min(notable, key=lambda rows: sign * scene.centre(rows)[axis])


def _unsure(scene: Scene, rows: Rows, taken: Rows) -> Iterator[str]:
    """Yield the doubts about which tracks are the chosen person's."""
    if not (len(rows) and scene.cast):
        return
    own = set(scene.tracks[rows].tolist())
    beside = set(scene.tracks[np.isin(scene.frames, scene.frames[rows])].tolist())
    elsewhere = set(scene.tracks.tolist()) - beside - set(scene.tracks[taken].tolist())
    unjudged = set(scene.cast[-1].tracks)
    unsure = {track for each in scene.cast if own & set(each.tracks) for track in each.unsure}
    if len(weak := scene.of_tracks(list(unsure & own))):
        yield f"{scene.described(weak, 'face')} got the labels, but may be someone else"
    if own <= unjudged:
        unsure, why = elsewhere, "has no labels, and the labelled face is too unclear to compare it with"
    else:
        why = "has no labels, but looks much like the labelled person"
        if len(poor := scene.of_tracks(list(unjudged & elsewhere))) > max(_MISSED * len(rows), _GLIMPSE):
            yield f"{scene.described(poor, 'face')} has no labels, because it is too unclear to recognise"
    if len(missed := scene.of_tracks(list(unsure & elsewhere))) > _MISSED * len(rows):
        yield f"{scene.described(missed, 'face')} {why}"
