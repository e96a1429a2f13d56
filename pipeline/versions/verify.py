"""`faceshard verify`: reading a version whole, and naming what is damaged."""

from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from posixpath import basename
from typing import Any, NamedTuple

import pyarrow.parquet as pq

from faceshard.errors import DatasetError
from faceshard.schemas.tables import PUBLIC_TABLES
from faceshard.store import layout
from faceshard.store.manifest import Manifest, NewerFormatError, Part, Shard, existing_versions, read_manifest
from faceshard.store.shards import read_batches, read_rows
from faceshard.workers.shards.integrity import has_checksum, note_damage
from faceshard.workers.storage.base import Entry, Store

_KEYS = {"frames": ["frame"], "faces": ["frame", "track"], "clips": []}


class Damage(NamedTuple):
    key: str
    cause: str


def verify(store: Store, version: int | None = None) -> tuple[int, list[Damage]]:
    """The version checked and its damage, which is also noted for the next build to repair."""
    latest = existing_versions(store, version)[-1]
    version = version or latest
    try:
        manifest = read_manifest(store, version)
    except NewerFormatError:
        raise
    except DatasetError:
        return version, [Damage(layout.manifest_key(version), "the manifest cannot be read")]

    files = store.list(layout.SHARDS)
    damage: list[Damage] = []
    seen: set[str] = set()
    counted = [table for table in manifest.tables if table in _KEYS]
    for part in manifest.parts:
        causes = ((shard, _file_problem(store, shard, shard.key, files)) for shard in part.shards)
        broken = [Damage(shard.key, cause + _holding(store, part, shard)) for shard, cause in causes if cause]
        damage += broken or _key_problems(store, part, seen, counted)
    if version == latest:
        damage += _view_problems(store, manifest)
    if damage:
        with suppress(OSError):  # a reader may have no right to write
            note_damage(store, (each.key for each in damage))
    return version, damage


def _file_problem(store: Store, shard: Shard, key: str, files: dict[str, Entry]) -> str | None:
    if key not in files:
        return "is missing"
    if files[key].size != shard.bytes:
        return f"has {files[key].size:,} bytes instead of {shard.bytes:,}"
    if not has_checksum(store, key, shard.sha256):
        return "has the wrong checksum"
    with store.open(key) as file:
        rows = pq.read_metadata(file).num_rows
    return None if rows == shard.rows else f"has {rows:,} rows instead of {shard.rows:,}"


def _holding(store: Store, part: Part, broken: Shard) -> str:
    """Names the part's sources, from whichever of its two lists of them is whole."""
    for shard in (*part.of("sources"), *part.of("ledger")):
        if shard != broken and has_checksum(store, shard.key, shard.sha256):
            names = [row["source"] for row in read_rows(store, [shard], ["source"])]
            more = f" and {len(names) - 3:,} more" if len(names) > 3 else ""
            return f" (rows of {', '.join(names[:3])}{more})" if names else ""
    return ""


def _key_problems(store: Store, part: Part, seen: set[str], tables: list[str]) -> list[Damage]:
    """Each source is listed once, and has the frames, faces and clips that it claims."""
    rows = list(read_rows(store, part.of("sources"), ["source", *_KEYS]))
    names = Counter(row["source"] for row in rows)
    repeated = [name for name, count in names.items() if count > 1 or name in seen]
    seen.update(names)
    if repeated:
        return [Damage(part.of("sources")[0].key, f"lists {repeated[0]} a second time")]

    for table in tables:
        columns = ["source", *_KEYS[table]]
        counts: Counter[str] = Counter()
        last: dict[str, tuple[int, ...]] = {}
        for shard in part.of(table):
            for name, *position in _tuples(store, shard, columns):
                if position and tuple(position) <= last.get(name, ()):
                    return [Damage(shard.key, f"has frame {position[0]} of {name} twice or out of order")]
                last[name] = tuple(position)
                counts[name] += 1
        claimed = Counter({row["source"]: row[table] for row in rows})
        for name in (counts - claimed) + (claimed - counts):
            cause = f"{name} has {counts[name]:,} {table} instead of {claimed[name]:,}"
            return [Damage((part.of(table) or part.shards)[0].key, cause)]
    return []


def _tuples(store: Store, shard: Shard, columns: list[str]) -> Iterator[tuple[Any, ...]]:
    for batch in read_batches(store, [shard], columns):
        yield from zip(*(batch[name].to_pylist() for name in columns), strict=True)


def _view_problems(store: Store, manifest: Manifest) -> Iterator[Damage]:
    for table in PUBLIC_TABLES:
        files = store.list(table)
        shards = {layout.view_key(shard.key): shard for shard in manifest.shards(table)}
        for key, shard in shards.items():
            if cause := _file_problem(store, shard, key, files):
                yield Damage(key, cause)
        for key in sorted(files.keys() - shards.keys()):
            if key.endswith(".parquet"):
                foreign = (
                    "" if layout.VIEW_NAME.fullmatch(basename(key)) else "; faceshard will not remove it"
                )
                yield Damage(key, f"is not part of version {manifest.version}{foreign}")
