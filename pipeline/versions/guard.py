"""Refusing a commit that looks like an accident. An unmounted disk looks like a mass deletion."""

import hashlib
from collections import Counter
from collections.abc import Collection

from faceshard.errors import FaceshardError
from faceshard.pipeline.annotate.given import Given
from faceshard.pipeline.plan.planner import Plan
from faceshard.pipeline.plan.state import State
from faceshard.pipeline.sources.discover import Discovery

_SUSPECT_IN_ONE_FOLDER = 10


class CommitRefusedError(FaceshardError):
    def __init__(self, cause: str) -> None:
        super().__init__(
            f"Refusing to commit: {cause}. The dataset is unchanged. If this is intended, add --force."
        )


def root_digest(root: str) -> str:
    """Return what stands for a source folder in the manifest, so that the manifest names no path."""
    return hashlib.sha256(ascii(root).encode()).hexdigest()[:16]


def check_removals(plan: Plan, state: State, found: Discovery) -> None:
    lost = [row.source for row in plan.removed if row.status != "failed"]
    if not lost or not state.head:
        return
    for root, count in found.roots.items():
        if not count and root_digest(root) in state.head.roots:
            raise CommitRefusedError(f"{root} had sources and now has none, as if it were not mounted")
    below = Counter(name[: end + 1] for name in lost for end, each in enumerate(f"{name}/") if each == "/")
    for folder, cause in found.blind_spots.items():
        count = below[folder] or below[folder.rstrip("/")]  # a sequence has its folder's name
        if count and cause:
            raise CommitRefusedError(f"{folder} cannot be listed ({cause}), and it had {count:,} sources")
        if count >= _SUSPECT_IN_ONE_FOLDER:
            raise CommitRefusedError(f"{folder} had {count:,} sources and is now empty, as if not mounted")
    _check_share(len(lost), state, "are gone")


def check_labels_stay(given: Given, state: State) -> None:
    if not given and state.head and state.head.built_by.get("labels"):
        raise CommitRefusedError("the dataset has labels, and this run has no --labels")


def check_failures(plan: Plan, state: State, failed: Collection[str]) -> None:
    broken = sum(row.status != "failed" and row.source in failed for _, row in state.committed())
    if broken:
        gone = sum(row.status != "failed" for row in plan.removed)
        _check_share(broken + gone, state, "now fail or are gone" if gone else "now fail")


def _check_share(lost: int, state: State, what: str) -> None:
    good = state.head.counts["ok"] + state.head.counts["partial"] if state.head else 0
    if lost > good / 2:
        raise CommitRefusedError(f"{lost:,} of {good:,} sources {what}")
