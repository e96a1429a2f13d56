"""The sources whose labels or duplicates a user should know about."""

from collections.abc import Iterator
from itertools import chain

from faceshard.pipeline.versions.record import Problem
from faceshard.store.manifest import Manifest, Part
from faceshard.store.shards import read_rows
from faceshard.workers.storage.base import Store

KINDS = ("mismatch", "doubtful", "surplus", "short", "similar", "duplicate")  # the gravest first

_COLUMNS = ("source", "frames", "labels", "label_status", "doubt", "duplicate_of", "similar_to")


def read_findings(store: Store, manifest: Manifest) -> list[Problem]:
    if not manifest.shards("labels") and not manifest.recipe.get("dedup", {}).get("enabled"):
        return []

    def read(part: Part) -> list[Problem]:
        return list(
            chain.from_iterable(_findings(**row) for row in read_rows(store, part.of("sources"), _COLUMNS))
        )

    found = chain.from_iterable(store.each(read, manifest.parts))
    return sorted(found, key=lambda each: (KINDS.index(each.status), each.source))


def _findings(
    source: str,
    frames: int,
    duplicate_of: str | None,
    labels: int = 0,
    label_status: str = "",
    doubt: str | None = None,
    similar_to: list[str] | None = None,
) -> Iterator[Problem]:
    if label_status in KINDS:
        counts = f"{labels:,} labels for {frames:,} frames"
        advice = ", so it is left unlabelled. Check that both are whole, and the unit of any times"
        advice *= label_status == "mismatch"
        yield Problem(source, label_status, counts + advice)
    if doubt:
        yield Problem(source, "doubtful", doubt)
    if similar_to:
        yield Problem(source, "similar", f"kept, but may share footage with {', '.join(similar_to)}")
    if duplicate_of:
        yield Problem(source, "duplicate", f"of {duplicate_of}")
