"""Giving the people of new sources their identities. The people of the other sources keep theirs."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import count

import numpy as np

from faceshard.pipeline.annotate.people.group import Photos, group_tracks
from faceshard.pipeline.annotate.people.looks import Look, Vector, unit
from faceshard.pipeline.annotate.people.match import Newcomer, match_people
from faceshard.pipeline.annotate.people.walk import Searcher
from faceshard.workers.annotate.cast import Appearance, Cast

_ID = re.compile(r"p\d{4,}")


@dataclass(eq=False, slots=True)
class Entry:
    """One person in a source that is being decided."""

    appearance: Appearance
    centre: Vector
    beside: list["Entry"]  # those on screen at the same time
    ancestor: Appearance | None  # the same faces in the last version
    earlier: Sequence[str]  # the identities that the source showed, if its content has changed
    identity: str | None  # at first, the gallery's name for a face that matches its photo


def enter(
    looks: Sequence[Look], threshold: float, photos: Photos | None, old: Cast, *, same_content: bool
) -> tuple[list[Entry], Appearance]:
    """Return a source's people, the most seen first, and the appearance of its unjudged tracks."""
    groups = sorted(group_tracks(looks, threshold, photos), key=lambda g: (-len(g.frames), g.looks[0].track))
    known = [each for each in old if each.identity]
    earlier = () if same_content else [each.identity or "" for each in known]
    entries: list[Entry] = []
    for group in groups:
        own = sorted(group.looks, key=lambda look: (-look.clarity, look.track))
        appearance = Appearance(
            None,
            tuple(look.track for look in own),
            len(group.frames),
            own[0].clarity,
            own[0].place(),
            max(look.motion for look in own),
            tuple(sorted(group.unsure)),
        )
        same = (each for each in known if same_content and each.place[0] in group.frames)
        ancestor = next((each for each in same if any(look.covers(*each.place) for look in own)), None)
        entry = Entry(appearance, group.centre, [], ancestor, earlier, group.name)
        for other, theirs in zip(entries, groups, strict=False):
            if not group.frames.isdisjoint(theirs.frames):
                entry.beside.append(other)
                other.beside.append(entry)
        entries.append(entry)
    judged = {look for group in groups for look in group.looks}
    unjudged = [look for look in looks if look not in judged]
    return entries, Appearance(
        None, tuple(each.track for each in unjudged), sum(len(each.frames) for each in unjudged)
    )


def is_id(identity: str, names: Collection[str]) -> bool:
    return bool(_ID.fullmatch(identity)) and identity not in names


def keep_identities(entries: Sequence[Entry], names: Collection[str], *, same_gallery: bool) -> None:
    """Give back what the same faces had. If a photo has just named an id, the rest are matched anew."""
    renamed = {each.ancestor.identity for each in entries if each.identity and each.ancestor}
    for entry in entries:
        old = entry.ancestor and entry.ancestor.identity
        if old and not entry.identity and (same_gallery or (is_id(old, names) and old not in renamed)):
            entry.identity = old if all(other.identity != old for other in entry.beside) else None


def add_centres(totals: dict[str, Vector], cast: Cast, looks: Iterable[Look]) -> None:
    """Add each of a decided source's people to the sum of their identity's embeddings."""
    by_track = {look.track: look for look in looks}
    for each in cast:
        if each.identity:
            centre = unit(sum(by_track[track].weighted for track in each.tracks))  # type: ignore[arg-type]
            totals[each.identity] = totals.get(each.identity, 0) + centre


def match_entries(
    entries: Sequence[Entry],
    known: Mapping[str, Vector],
    threshold: float,
    names: Collection[str],
    last_id: int,
    searcher: Searcher,
) -> int:
    """Give every entry an identity, and return the number of the last id that has ever been given out."""
    totals = dict(known)
    for entry in entries:
        if entry.identity:
            totals[entry.identity] = totals.get(entry.identity, 0) + entry.centre
    new = sorted(
        (each for each in entries if not each.identity),
        key=lambda each: (each.appearance.is_still, -each.appearance.clarity),
    )  # so that a poster does not take its person's identity
    identities = sorted(totals)
    numbers, places = {name: n for n, name in enumerate(identities)}, {each: n for n, each in enumerate(new)}
    newcomers = [
        Newcomer(
            each.centre,
            [places[other] for other in each.beside if not other.identity],
            [numbers[other.identity] for other in each.beside if other.identity],
            [numbers[name] for name in each.earlier if name in numbers],
        )
        for each in new
    ]
    matrix = np.array([totals.pop(name) for name in identities], np.float32)
    found = dict(zip(new, match_people(matrix, newcomers, threshold, searcher), strict=True))
    members = defaultdict[int, list[Entry]](list)
    for entry in (each for each in entries if each in found):  # so that ids rise in the order of the sources
        members[found[entry]].append(entry)

    given = dict(enumerate(identities))
    # After a change of recogniser, a new person takes back the id that most of their faces had.
    votes = Counter((found[each], each.ancestor.identity) for each in new if each.ancestor)
    used = set(identities)
    for (person, old), _ in votes.most_common():
        if person not in given and old and is_id(old, names) and old not in used:
            given[person] = old
            used.add(old)
    free = (
        (n, f"p{n:04d}") for n in count(last_id + 1) if f"p{n:04d}" not in names and f"p{n:04d}" not in used
    )
    for person, some in members.items():
        if person not in given:
            last_id, given[person] = next(free)
        for entry in some:
            entry.identity = given[person]
    return last_id
