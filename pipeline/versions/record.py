"""What a run did, for the closing summary and for monitoring."""

import json
from collections.abc import Iterable
from dataclasses import asdict, dataclass, field, replace
from datetime import UTC, datetime
from itertools import chain
from traceback import format_exception

import pyarrow.compute as pc

from faceshard import __version__
from faceshard.store import layout
from faceshard.store.manifest import Part
from faceshard.store.shards import read_batches
from faceshard.workers.storage.base import Store

_PROBLEMS_STORED = 1000


def now() -> str:
    return datetime.now(UTC).isoformat(timespec="microseconds")


@dataclass(frozen=True)
class Problem:
    source: str
    status: str
    error: str


@dataclass
class RunRecord:
    """One run's outcome, counts and times. docs/operations.md explains the fields."""

    dataset: str
    outcome: str = "failed"
    error: str | None = None
    version: int | None = None
    faceshard: str = __version__
    started: str = field(default_factory=now)
    device: str | None = None
    gpu_share: float | None = None
    actors: int = 0
    actor_memory_bytes: int = 0
    sources: dict[str, int] = field(default_factory=dict)
    frames: int = 0
    faces: int = 0
    tables: dict[str, int] = field(default_factory=dict)
    skipped_files: int = 0
    forgotten_files: int = 0
    files_not_in_list: int = 0
    list_notes: list[str] = field(default_factory=list)
    changes: dict[str, int] = field(default_factory=dict)
    reasons: list[str] = field(default_factory=list)
    steps: dict[str, int] = field(default_factory=dict)
    resumed: int = 0
    frames_processed: int = 0
    seconds: dict[str, float] = field(default_factory=dict)
    stage_seconds: dict[str, float] = field(default_factory=dict)
    unlisted_folders: dict[str, str] = field(default_factory=dict)
    problems: list[Problem] = field(default_factory=list)
    labels_without_source: int = 0
    sources_without_labels: int = 0
    unreadable_references: list[str] = field(default_factory=list)
    examples: dict[str, list[str]] = field(default_factory=dict)
    label_notes: list[str] = field(default_factory=list)
    findings: list[Problem] = field(default_factory=list)

    def save(self, store: Store) -> None:
        fields = asdict(
            replace(
                self, problems=self.problems[:_PROBLEMS_STORED], findings=self.findings[:_PROBLEMS_STORED]
            )
        )
        data = json.dumps(fields, indent=1).encode()
        store.write(self._key("json"), data)
        store.write(layout.LATEST_RECORD, data)

    def log(self, store: Store, error: Exception) -> str:
        """Write an error's traceback beside the record, and return where it is."""
        store.write(self._key("log"), "".join(format_exception(error)).encode(errors="backslashreplace"))
        return f"{store.location}/{self._key('log')}"

    def _key(self, extension: str) -> str:
        return f"{layout.RECORDS}/{self.started[:26].replace(':', '')}.{extension}"


def read_problems(store: Store, parts: Iterable[Part]) -> list[Problem]:
    """Return the partial and failed sources, in order of name."""

    def read(part: Part) -> list[Problem]:
        batches = read_batches(store, part.of("sources"), ["source", "status", "error"])
        # Comparing with a Python value would make Arrow import pandas, which takes longer than all of this.
        bad = (batch.filter(pc.invert(pc.starts_with(batch["status"], "ok"))) for batch in batches)
        return [Problem(**row) for batch in bad for row in batch.to_pylist()]

    return sorted(chain.from_iterable(store.each(read, parts)), key=lambda problem: problem.source)


def count_sources(parts: Iterable[Part], problems: Iterable[Problem]) -> dict[str, int]:
    total = sum(shard.rows for part in parts for shard in part.of("sources"))
    statuses = [problem.status for problem in problems]
    return {
        "ok": total - len(statuses),
        "partial": statuses.count("partial"),
        "failed": statuses.count("failed"),
    }
