"""De-duplication within a run: what the last version decided, and whether that still holds."""

from collections.abc import Callable, Container, Sequence

from faceshard.manifest import Part
from pipeline.dedup.groups import Earlier, find_duplicates
from pipeline.dedup.references import reference_features
from pipeline.execute.backlog import Backlog
from pipeline.marks.digest import digest_of
from pipeline.marks.identities import is_subject
from pipeline.marks.plan import Duplicates
from pipeline.state import State
from workers.store.shards import read_rows
from workers.tasks import Embed, Job, Task

_REFERENCES_A_TASK = 8


def decide_duplicates(
    job: Job,
    state: State,
    parts: Sequence[Part],
    labelled: Container[str],
    run: Callable[[list[Task]], Backlog],
) -> Duplicates:
    recipe, store = job.recipe.dedup, job.store
    references = reference_features(
        recipe.reference,
        store,
        recipe,
        lambda videos: (
            run(
                [
                    Embed(tuple(videos[at : at + _REFERENCES_A_TASK]))
                    for at in range(0, len(videos), _REFERENCES_A_TASK)
                ]
            ).features
        ),
    )
    digest = digest_of(references.digest, recipe.threshold, job.made_with["video"], job.made_with["sequence"])
    committed = [
        (part, row) for part, row in state.committed() if row.kind != "photo" and row.status != "failed"
    ]
    sound = {part.id for part, _ in state.parts}
    verdicts = {
        row["source"]: row["duplicate_of"]
        for part in {part.id: part for part, _ in committed if part.id in sound}.values()
        for row in read_rows(store, part.of("sources"), ["source", "duplicate_of"])
    }
    # Of a damaged part only the ledger may be left, which still tells who was a duplicate.
    before = [
        Earlier(
            row.source,
            row.sha256,
            verdicts.get(row.source, None if row.identity in (None, row.sha256) else "?"),
        )
        for _, row in committed
        if row.sha256
    ]
    stale = not state.head or state.head.built_by.get("duplicates") != digest or bool(state.damaged)
    found = find_duplicates(store, parts, before, references, recipe, search_all=stale, labelled=labelled)
    inherited = {
        r.sha256: r.identity for _, r in committed if r.sha256 and r.identity and not is_subject(r.identity)
    }
    return Duplicates(found, inherited, references.unreadable, digest)
