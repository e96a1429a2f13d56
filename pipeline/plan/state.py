"""What a dataset holds before a run: its latest version, and what unfinished runs left."""

import json
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from faceshard.errors import DatasetError
from faceshard.pipeline.plan.fingerprint import committed_with
from faceshard.store import layout
from faceshard.store.manifest import Manifest, NewerFormatError, Part, Shard, read_manifest
from faceshard.store.shards import read_batches
from faceshard.workers.decode.source import Kind
from faceshard.workers.shards.integrity import has_checksum, noted_damage
from faceshard.workers.storage.base import Entry, Store


class Known(NamedTuple):
    """A source as an earlier run recorded it: one row of a part's ledger."""

    source: str
    kind: Kind
    size: int
    stamp: str
    sha256: str | None
    status: str
    faces: int
    may_pass: bool
    given: bytes | None
    annotations: str | None  # stored as `marks`
    identity: str | None


@dataclass
class State:
    """The parts that a run can build on, each with its ledger."""

    latest: int = 0  # the highest version number
    head: Manifest | None = None  # the latest version that can be read
    parts: list[tuple[Part, list[Known]]] = field(default_factory=list)  # intact; unfinished runs' first
    damaged: list[tuple[Part, list[Known]]] = field(default_factory=list)  # the head's other parts
    is_sound: bool = True  # whether the latest version is whole

    def committed(self) -> Iterator[tuple[Part, Known]]:
        """Yield every source of the latest version, with its part."""
        ids = {part.id for part in self.head.parts} if self.head else set()
        return ((part, row) for part, rows in self.parts + self.damaged if part.id in ids for row in rows)


def read_ledger(store: Store, part: Part) -> list[Known]:
    return [
        Known(*row)
        for batch in read_batches(store, part.of("ledger"))
        for row in zip(*(column.to_pylist() for column in batch.columns), strict=True)
    ]


def read_head(store: Store, numbers: Sequence[int]) -> Manifest | None:
    """Return the latest of these versions whose manifest can be read."""
    for number in reversed(numbers):
        try:
            return read_manifest(store, number)
        except NewerFormatError:
            raise
        except DatasetError:
            continue
    return None


def read_state(store: Store) -> State:
    manifests = store.list(layout.VERSIONS)
    numbers = layout.versions_among(manifests)
    state = State(max(numbers, default=0), read_head(store, numbers))
    state.is_sound = state.latest == (state.head.version if state.head else 0)
    files, noted = store.list(layout.SHARDS), noted_damage(store)

    def is_intact(shard: Shard, vouched: Entry) -> bool:
        entry = files.get(shard.key)
        if entry is None or entry.size != shard.bytes or shard.key in noted:
            return False
        # Hashing everything each night would be slow. A shard written to later is suspect.
        return entry.modified <= vouched.modified or has_checksum(store, shard.key, shard.sha256)

    # Part ids rise with time, and a later part may be a merge of earlier ones.
    for key, receipt in sorted(store.list(f"{layout.RECEIPTS}/{state.latest + 1}").items(), reverse=True):
        with suppress(ValueError, KeyError):  # a damaged receipt only costs its work again
            if key.endswith(".part"):
                part = Part.from_dict(json.loads(store.read(key)))
                if all(is_intact(shard, receipt) for shard in part.shards):
                    state.parts.append((part, read_ledger(store, part)))

    if state.head:
        commit = manifests[layout.manifest_key(state.head.version)]

        def examine(part: Part) -> tuple[bool, list[Known]]:
            broken = {shard.table for shard in part.shards if not is_intact(shard, commit)}
            return bool(broken), [] if "ledger" in broken else read_ledger(store, part)

        steps = committed_with(state.head)
        parts = [
            replace(part, made_with=steps | {"columns": part.made_with.get("columns", "")})
            for part in state.head.parts
        ]
        for part, (broken, rows) in zip(parts, store.each(examine, parts), strict=True):
            (state.damaged if broken else state.parts).append((part, rows))
        state.is_sound &= not state.damaged
    return state
