"""Deciding which videos are kept, and which kept one each of the others duplicates."""

from collections import defaultdict
from collections.abc import Collection, Container, Mapping, Sequence
from typing import NamedTuple

from faceshard.pipeline.annotate.duplicates.references import References
from faceshard.pipeline.annotate.duplicates.stored import mapped_features, read_features
from faceshard.pipeline.annotate.duplicates.turns import take_turns
from faceshard.pipeline.cli.terminal import say
from faceshard.schemas.sections.dedup import DedupRecipe
from faceshard.store.manifest import Part
from faceshard.store.shards import read_rows
from faceshard.workers.storage.base import Store

REFERENCE = "reference:"
_KEYS = ("source", "sha256")
_SLOW = 50_000  # from this many videos, the user is told that the search takes time


class Earlier(NamedTuple):
    """The last version's row in `sources` for a source that had features then."""

    source: str
    sha256: str
    duplicate_of: str | None


def find_duplicates(
    store: Store,
    parts: Sequence[Part],
    before: Collection[Earlier],
    references: References,
    recipe: DedupRecipe,
    *,
    search_all: bool = False,
    labelled: Container[str] = (),
) -> dict[str, str]:
    """Return `duplicate_of` for each source that is a duplicate.

    Args:
        search_all: search again for every video, because the features, references or threshold have changed
            since `before`. The videos that were kept then still go first.
        labelled: the sources to prefer among videos that arrive together.
    """
    copies: defaultdict[str, list[str]] = defaultdict(list)
    for rows in store.each(lambda part: [*read_rows(store, part.of("embeddings"), _KEYS)], parts):
        for row in rows:
            copies[row["sha256"]].append(row["source"])
    heads = _heads(copies, before, labelled)
    verdicts = {} if search_all else _standing_verdicts(heads, before)

    if undecided := {name: sha256 for sha256, name in heads.items() if name not in verdicts}:
        if len(undecided) >= _SLOW:
            say(f"Searching for duplicates of {len(undecided):,} videos, which can take minutes")
        kept = {name for name, verdict in verdicts.items() if verdict == name}
        turns = _turns(store, parts, undecided, before, labelled)
        prefixed = (
            ([REFERENCE + name for name in names], block) for names, block in references.blocks(store)
        )
        with mapped_features(store, parts, turns) as vectors:
            verdicts |= take_turns(
                turns, vectors, (prefixed, read_features(store, parts, kept)), recipe.threshold
            )
    found = {name: verdicts[heads[sha256]] for sha256, names in copies.items() for name in names}
    return {name: verdict for name, verdict in sorted(found.items()) if verdict != name}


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


def _standing_verdicts(heads: Mapping[str, str], before: Collection[Earlier]) -> dict[str, str]:
    """Return the last version's verdicts that still hold, under today's names. A kept video names itself."""
    kept = {row.source: heads.get(row.sha256) for row in before if not row.duplicate_of}
    verdicts = {}
    for row in before:
        then = row.duplicate_of or row.source
        now = kept.get(then, then if then.startswith(REFERENCE) else None)
        if now and row.sha256 in heads:
            verdicts[heads[row.sha256]] = now
    return verdicts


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
