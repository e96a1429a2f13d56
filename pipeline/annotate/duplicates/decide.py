"""Deciding a run's duplicates. The last version's verdicts stand for as long as they still hold."""

from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence

from faceshard.pipeline.annotate.duplicates.groups import Earlier, find_duplicates
from faceshard.pipeline.annotate.duplicates.references import Listing, reference_features
from faceshard.pipeline.annotate.duplicates.signing import Signing
from faceshard.pipeline.annotate.splits import Duplicates
from faceshard.pipeline.execute.backlog import Backlog
from faceshard.pipeline.execute.packing import pack
from faceshard.pipeline.plan.state import State
from faceshard.schemas.steps import digest_of
from faceshard.store.manifest import Part, Shard
from faceshard.store.shards import read_rows
from faceshard.workers.decode.source import Source, content_of
from faceshard.workers.shards.integrity import has_checksum
from faceshard.workers.storage.base import Store
from faceshard.workers.tasks.messages import Embed, Embedded, Job, Task

_VIDEOS_A_TASK = 4
_UNKNOWN = "/"  # no source has this name


def decide_duplicates(
    job: Job,
    state: State,
    parts: Sequence[Part],
    sources: Mapping[str, Source],
    labelled: Container[str],
    listings: Sequence[Listing],
    run: Callable[[list[Task]], Backlog],
) -> tuple[Duplicates, list[Part]]:
    """Return the verdicts, and `parts` in the same order with any signatures that they have gained."""

    def embed(videos: Sequence[Source]) -> Mapping[str, Embedded]:
        return run([Embed(group) for group in pack(videos, lambda _: 1, _VIDEOS_A_TASK)]).embedded

    recipe, store = job.recipe.dedup, job.store
    references = reference_features(listings, store, embed)
    digest = digest_of(
        references.digest, recipe.threshold, job.made_with["video.embed"], job.made_with["sequence.embed"]
    )
    stale = not state.head or state.head.built_by.get("duplicates") != digest or bool(state.damaged)
    before, signing = list(_earlier(store, state)), Signing(job, parts, sources, embed)
    found = find_duplicates(
        store, parts, before, references, recipe, signing.signatures, search_all=stale, labelled=labelled
    )
    if signing.unreadable:
        digest = "unfinished"  # so that the next build tries them again
    return Duplicates(found.duplicate_of, found.similar_to, references.unreadable, digest), signing.parts


def _earlier(store: Store, state: State) -> Iterator[Earlier]:
    """Yield the last version's verdicts. A damaged part gives as much as its intact shards tell."""

    def is_intact(shards: Iterable[Shard]) -> bool:
        return all(has_checksum(store, shard.key, shard.sha256) for shard in shards)

    def verdicts(part: Part) -> list[Earlier]:
        rows = read_rows(store, part.of("sources"), [*Earlier._fields, "status"])
        return [
            Earlier(**row | {"sha256": content_of(row["sha256"], stretches.get(row["source"], ()))})
            for row in rows
            if row.pop("status") != "failed"
        ]

    stretches = {row.source: row.stretches for _, row in state.committed() if row.stretches}
    moving = {part.id for part, row in state.committed() if row.kind != "photo"}
    readable = [part for part, _ in state.parts if part.id in moving]
    for part, ledger in state.damaged:
        if is_intact(part.of("sources")):
            readable.append(part)
        elif is_intact(part.of("spare")):  # the clips of duplicates
            spare = {row["source"] for row in read_rows(store, part.of("spare"), ["source"])}
            for row in ledger:
                if row.sha256:
                    content = content_of(row.sha256, row.stretches or ())
                    yield Earlier(row.source, content, _UNKNOWN if row.source in spare else None)
    for some in store.each(verdicts, readable):
        yield from some
