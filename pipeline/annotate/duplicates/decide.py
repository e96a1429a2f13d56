"""Deciding a run's duplicates. The last version's verdicts stand for as long as they still hold."""

from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from faceshard.pipeline.annotate.duplicates.groups import Earlier, find_duplicates
from faceshard.pipeline.annotate.duplicates.references import Listing, reference_features
from faceshard.pipeline.annotate.identities import is_subject
from faceshard.pipeline.annotate.plan import Duplicates
from faceshard.pipeline.execute.backlog import Backlog
from faceshard.pipeline.execute.packing import pack
from faceshard.pipeline.plan.state import State
from faceshard.schemas.steps import digest_of
from faceshard.store.manifest import Part, Shard
from faceshard.store.shards import read_rows
from faceshard.workers.decode.source import Source
from faceshard.workers.shards.integrity import has_checksum
from faceshard.workers.storage.base import Store
from faceshard.workers.tasks.messages import Embed, Job, Task

_REFERENCES_A_TASK = 8
_UNKNOWN = "/"  # no source has this name


def decide_duplicates(
    job: Job,
    state: State,
    parts: Sequence[Part],
    labelled: Container[str],
    listings: Sequence[Listing],
    run: Callable[[list[Task]], Backlog],
) -> Duplicates:
    def embed(videos: Sequence[Source]) -> Mapping[str, NDArray[np.float32]]:
        return run([Embed(group) for group in pack(videos, lambda _: 1, _REFERENCES_A_TASK)]).features

    recipe, store = job.recipe.dedup, job.store
    references = reference_features(listings, store, embed)
    digest = digest_of(
        references.digest, recipe.threshold, job.made_with["video.embed"], job.made_with["sequence.embed"]
    )
    stale = not state.head or state.head.built_by.get("duplicates") != digest or bool(state.damaged)
    before = list(_earlier(store, state))
    found = find_duplicates(store, parts, before, references, recipe, search_all=stale, labelled=labelled)
    inherited = {
        row.sha256: row.identity
        for _, row in state.committed()
        if row.kind != "photo" and row.sha256 and row.identity and not is_subject(row.identity)
    }
    return Duplicates(found, inherited, references.unreadable, digest)


def _earlier(store: Store, state: State) -> Iterator[Earlier]:
    """Yield the last version's verdicts. A damaged part gives as much as its intact shards tell."""

    def is_intact(shards: Iterable[Shard]) -> bool:
        return all(has_checksum(store, shard.key, shard.sha256) for shard in shards)

    def verdicts(part: Part) -> list[Earlier]:
        rows = read_rows(store, part.of("sources"), [*Earlier._fields, "status"])
        return [Earlier(**row) for row in rows if row.pop("status") != "failed"]

    moving = {part.id for part, row in state.committed() if row.kind != "photo"}
    readable = [part for part, _ in state.parts if part.id in moving]
    for part, ledger in state.damaged:
        if is_intact(part.of("sources")):
            readable.append(part)
        elif is_intact(part.of("spare")):  # the clips of duplicates
            spare = {row["source"] for row in read_rows(store, part.of("spare"), ["source"])}
            for row in ledger:
                if row.sha256:
                    yield Earlier(row.source, row.sha256, _UNKNOWN if row.source in spare else None)
    for some in store.each(verdicts, readable):
        yield from some
