"""Choosing small parts to merge: many small files are slow to list and to read."""

from collections.abc import Sequence

from faceshard.pipeline.execute.packing import pack
from faceshard.store.manifest import Part
from faceshard.workers.shards.writer import SHARD_BYTES
from faceshard.workers.tasks.messages import Keep, Repack

_SMALL_BYTES = 32 * 2**20
_SMALL_PARTS_ALLOWED = 8  # so that a night's few additions do not rewrite the same rows each time


def plan_merges(parts: Sequence[Part]) -> tuple[list[Part], list[Repack]]:
    """Return the parts that stay as they are, and the tasks that merge the others."""
    small = [part for part in parts if part.bytes < _SMALL_BYTES]
    if len(small) <= _SMALL_PARTS_ALLOWED:
        return list(parts), []
    merges = [Repack(tuple(map(Keep, group))) for group in pack(small, lambda part: part.bytes, SHARD_BYTES)]
    return [part for part in parts if part.bytes >= _SMALL_BYTES], merges
