"""Deciding who is in each source. A source is looked at again only when something about it has changed."""

from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial

from faceshard.pipeline.annotate.people.group import Photos
from faceshard.pipeline.annotate.people.identify import (
    Entry,
    add_centres,
    enter,
    is_id,
    keep_identities,
    match_entries,
)
from faceshard.pipeline.annotate.people.looks import Look, Vector, read_looks
from faceshard.pipeline.annotate.people.walk import Searcher
from faceshard.pipeline.plan.state import Known, Listed, State
from faceshard.workers.annotate.cast import Appearance, Cast, casts_in
from faceshard.workers.shards.integrity import has_checksum
from faceshard.workers.storage.base import Store


@dataclass
class Casts:
    """Every source's people."""

    of: dict[str, Cast] = field(default_factory=dict)
    # For each source that was decided in this run, what each of its people was in the last version.
    ancestors: dict[str, list[Appearance | None]] = field(default_factory=dict)
    last_id: int = 0


@dataclass(frozen=True)
class Past:
    """What the last version knew."""

    parts: Listed
    casts: Mapping[str, Cast]  # by the names that its sources had
    was: Mapping[str, Known]  # for today's sources, from `predecessors`
    last_id: int
    same_recogniser: bool
    same_gallery: bool

    def cast_of(self, name: str) -> Cast:
        return self.casts.get(self.was[name].source, ()) if name in self.was else ()


def read_casts(store: Store, state: State) -> dict[str, Cast]:
    """Return the last version's casts. A damaged part gives its own too, if that one table is intact."""
    parts = [part for part, _ in state.intact()]
    parts += [
        part
        for part, _ in state.damaged
        if all(has_checksum(store, shard.key, shard.sha256) for shard in part.of("appearances"))
    ]
    return {
        source: cast for some in store.each(partial(casts_in, store), parts) for source, cast in some.items()
    }


def looks_of(store: Store, parts: Listed, wanted: Collection[str]) -> Iterator[tuple[str, list[Look]]]:
    for part, rows in parts if wanted else ():
        if any(row.source in wanted for row in rows):
            yield from read_looks(store, part, wanted)


def decide_casts(
    store: Store,
    parts: Listed,
    bases: Mapping[str, str],
    past: Past,
    threshold: float,
    gallery: Callable[[], Photos | None],
    searcher: Searcher,
) -> Casts:
    """Return every source's cast. `bases` has a digest of all that a source's cast depends on."""
    casts, contents = (
        Casts(last_id=past.last_id),
        {row.source: row.sha256 for _, rows in parts for row in rows},
    )
    for name, basis in bases.items():
        if (old := past.cast_of(name)) and old[-1].basis == basis:
            casts.of[name] = old
    undecided = bases.keys() - casts.of.keys()
    if not undecided:
        return casts

    photos = gallery()
    names = set(photos.names if photos else ())
    found: dict[str, tuple[list[Entry], Appearance]] = dict.fromkeys(
        sorted(undecided), ([], Appearance(None, (), 0))
    )
    for name, looks in looks_of(store, parts, undecided):
        is_same = name in past.was and past.was[name].sha256 == contents[name]
        found[name] = enter(looks, threshold, photos, past.cast_of(name), same_content=is_same)
    entries = [entry for some, _ in found.values() for entry in some]
    if past.same_recogniser:
        keep_identities(entries, names, same_gallery=past.same_gallery)

    if not all(entry.identity for entry in entries):
        totals: dict[str, Vector] = {}
        for name, looks in looks_of(store, parts, casts.of):
            add_centres(totals, casts.of[name], looks)
        # Someone whose only video has been trimmed or replaced is still known by the one that was.
        staying = set(contents.values())
        gone = {row.source for _, rows in past.parts for row in rows if row.sha256 not in staying}
        for name, looks in looks_of(
            store, past.parts, gone & past.casts.keys() if past.same_recogniser else ()
        ):
            add_centres(totals, past.casts[name], looks)
        if not past.same_gallery:
            totals = {name: total for name, total in totals.items() if name in names or is_id(name, names)}
        casts.last_id = match_entries(entries, totals, threshold, names, past.last_id, searcher)

    for name, (some, unjudged) in found.items():
        people = (entry.appearance._replace(identity=entry.identity) for entry in some)
        casts.of[name] = (*people, unjudged._replace(basis=bases[name]))
        by_identity = {each.identity: each for each in past.cast_of(name)}
        casts.ancestors[name] = [entry.ancestor or by_identity.get(entry.identity) for entry in some]
    return casts
