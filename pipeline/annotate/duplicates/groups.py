"""Deciding which videos are kept, which kept one each of the others duplicates, and which are similar."""

from collections import defaultdict
from collections.abc import Callable, Collection, Container, Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from faceshard.pipeline.annotate.duplicates.confirm import Signatures
from faceshard.pipeline.annotate.duplicates.references import References
from faceshard.pipeline.annotate.duplicates.search import find_candidates
from faceshard.pipeline.annotate.duplicates.stored import Shelf, mapped_features, read_features, scratch_file
from faceshard.pipeline.annotate.duplicates.turns import take_turns
from faceshard.pipeline.cli.terminal import say
from faceshard.schemas.sections.dedup import DedupRecipe
from faceshard.store.manifest import Part
from faceshard.store.shards import read_rows
from faceshard.workers.clips.signature import Signature
from faceshard.workers.storage.base import Store

REFERENCE = "reference:"
_KEYS = ("source", "sha256")
_SLOW = 50_000  # from this many videos, the user is told that the search takes time

Sign = Callable[[Mapping[str, int]], Iterable[tuple[str, Signature]]]
"""A function that gives the signatures of some sources, which are mapped to their parts' positions."""


class Earlier(NamedTuple):
    """The last version's row in `sources` for a source that had features then."""

    source: str
    sha256: str
    duplicate_of: str | None
    similar_to: Sequence[str] | None = None


class Verdicts(NamedTuple):
    """The two columns of `sources`, for the sources that have a value in them."""

    duplicate_of: dict[str, str]
    similar_to: dict[str, tuple[str, ...]]


def find_duplicates(
    store: Store,
    parts: Sequence[Part],
    before: Collection[Earlier],
    references: References,
    recipe: DedupRecipe,
    sign: Sign,
    *,
    search_all: bool = False,
    labelled: Container[str] = (),
) -> Verdicts:
    """Decide which sources are duplicates, and which of the kept ones must share a split.

    Args:
        search_all: search again for every video, because the features, references or threshold have changed
            since `before`. The videos that were kept then still go first.
        labelled: the sources to prefer among videos that arrive together.
    """
    copies: defaultdict[str, list[str]] = defaultdict(list)
    places = {}
    for place, rows in enumerate(
        store.each(lambda part: [*read_rows(store, part.of("embeddings"), _KEYS)], parts)
    ):
        for row in rows:
            copies[row["sha256"]].append(row["source"])
            places[row["source"]] = place
    heads = _heads(copies, before, labelled)
    keepers, similar = ({}, {}) if search_all else _standing_verdicts(heads, before)

    if undecided := {name: sha256 for sha256, name in heads.items() if name not in keepers}:
        if len(undecided) >= _SLOW:
            say(f"Searching for duplicates of {len(undecided):,} videos, which can take minutes")
        kept = sorted(name for name, keeper in keepers.items() if keeper == name)
        turns = _turns(store, parts, undecided, before, labelled)
        new = _decide(
            store,
            parts,
            references,
            kept,
            turns,
            recipe,
            lambda names: sign({name: places[name] for name in names}),
        )
        keepers |= {name: new.duplicate_of.get(name, name) for name in turns}
        similar |= new.similar_to
    found = {name: keepers[heads[sha256]] for sha256, names in copies.items() for name in names}
    return Verdicts({name: keeper for name, keeper in sorted(found.items()) if keeper != name}, similar)


def _decide(
    store: Store,
    parts: Sequence[Part],
    references: References,
    kept: Sequence[str],
    turns: Sequence[str],
    recipe: DedupRecipe,
    sign: Callable[[Collection[str]], Iterable[tuple[str, Signature]]],
) -> Verdicts:
    """Give `turns` their verdicts. Videos are numbered: first the references, then `kept`, then `turns`."""
    video_ids = sorted(references.names, key=lambda video_id: (references.names[video_id], video_id))
    names = [*(REFERENCE + references.names[video_id] for video_id in video_ids), *kept, *turns]
    by_id = {video_id: number for number, video_id in enumerate(video_ids)}
    by_name = {name: number for number, name in enumerate([*kept, *turns], len(by_id))}
    settled = (
        (np.array([numbers[key] for key in keys], np.int64), block)
        for numbers, blocks in (
            (by_id, references.blocks(store)),
            (by_name, read_features(store, parts, {*kept})),
        )
        for keys, block in blocks
    )
    with mapped_features(store, parts, turns) as vectors:
        candidates = find_candidates(vectors, len(names) - len(turns), settled, recipe.threshold)

    wanted = np.zeros(len(names), bool)
    for video, earlier in candidates.items():
        wanted[video] = wanted[earlier] = True
    verdicts = Verdicts({}, {})
    with scratch_file(store) as file:
        signatures = Signatures(Shelf(file))
        for key, signature in references.signatures(store, {key for key in by_id if wanted[by_id[key]]}):
            signatures.add(by_id[key], signature)
        for key, signature in sign([key for key in by_name if wanted[by_name[key]]]):
            signatures.add(by_name[key], signature)
        for video, duplicate_of, similar_to in take_turns(candidates, signatures, len(by_id)):
            if duplicate_of is not None:
                verdicts.duplicate_of[names[video]] = names[duplicate_of]
            elif similar_to:
                verdicts.similar_to[names[video]] = tuple(names[each] for each in similar_to)
    return verdicts


def _heads(
    copies: Mapping[str, list[str]], before: Collection[Earlier], labelled: Container[str]
) -> dict[str, str]:
    """Choose one name to stand for each set of identical files, and return the names by SHA-256."""
    # A new name comes before an old copy's, since it may be the kept file, renamed.
    ranks = {(row.source, row.sha256): 2 if row.duplicate_of else 0 for row in before}
    return {
        sha256: min((ranks.get((name, sha256), 1), name not in labelled, name) for name in names)[-1]
        for sha256, names in copies.items()
    }


def _standing_verdicts(
    heads: Mapping[str, str], before: Collection[Earlier]
) -> tuple[dict[str, str], dict[str, tuple[str, ...]]]:
    """Return the last version's verdicts that still hold, under today's names.

    The first maps each video to the one that is kept for it, which may be itself. The second is `similar_to`.
    """
    kept = {row.source: heads.get(row.sha256) for row in before if not row.duplicate_of}
    keepers, similar = {}, {}
    for row in before:
        then = row.duplicate_of or row.source
        now = kept.get(then, then if then.startswith(REFERENCE) else None)
        if now and row.sha256 in heads:
            keepers[heads[row.sha256]] = now
            if others := tuple(filter(None, map(kept.get, row.similar_to or ()))):
                similar[now] = others
    return keepers, similar


def _turns(
    store: Store,
    parts: Sequence[Part],
    undecided: Mapping[str, str],
    before: Collection[Earlier],
    labelled: Container[str],
) -> list[str]:
    """Return the undecided videos in the order of their turns.

    Videos that were kept go first, and earlier duplicates next, so that a newcomer cannot move their split.
    Ties go to the labelled, then to the undamaged, and then to the one with the most pixels in all.
    """
    kept = {row.sha256 for row in before if not row.duplicate_of}
    known = {row.sha256 for row in before}
    # Where damage took a kept video's own row, its duplicates still name it.
    named = {row.duplicate_of for row in before} - {row.source for row in before}
    columns = ("source", "status", "frames", "width", "height")
    ranked = [
        (
            undecided[name] not in kept and name not in named,
            undecided[name] not in known,
            name not in labelled,
            row["status"] != "ok",
            -row["frames"] * (row["width"] or 0) * (row["height"] or 0),
            name,
        )
        for rows in store.each(lambda part: [*read_rows(store, part.of("sources"), columns)], parts)
        for row in rows
        if (name := row["source"]) in undecided
    ]
    return [rank[-1] for rank in sorted(ranked)]
