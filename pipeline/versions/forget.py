"""`faceshard forget`: erasing sources from every version at once.

It is the one command that rewrites history. If it is interrupted, running it again finishes it.
"""

import json
from collections.abc import Collection, Iterable
from contextlib import nullcontext
from dataclasses import replace

import pyarrow.compute as pc

from faceshard.errors import DatasetError, UsageError
from faceshard.pipeline.plan.state import Known, read_ledger
from faceshard.pipeline.versions.commit import publish, with_every_table
from faceshard.pipeline.versions.forgotten import Forgotten, name_digest
from faceshard.pipeline.versions.record import count_sources, read_problems
from faceshard.pipeline.versions.vacuum import unused_shards
from faceshard.schemas.recipe import Recipe
from faceshard.schemas.tables import PUBLIC_TABLES
from faceshard.store import layout
from faceshard.store.manifest import Manifest, Part, existing_versions, read_manifest
from faceshard.store.shards import read_rows, read_schema, read_table
from faceshard.workers.decode.source import Source
from faceshard.workers.shards.repack import repack
from faceshard.workers.storage.base import Store
from faceshard.workers.tasks.messages import Job, Keep, Repack


def forget(store: Store, names: Collection[str], *, dry_run: bool) -> list[str]:
    """Erase these sources and all that is or was a copy or duplicate of them, and return every name."""
    existing_versions(store)
    with nullcontext() if dry_run else store.lock():
        manifests = [read_manifest(store, number) for number in existing_versions(store)]
        parts = {part.id: part for manifest in manifests for part in manifest.parts}
        forgotten = Forgotten.read(store)
        _check_old_versions(store, manifests)
        ledgers = {part.id: read_ledger(store, part) for part in parts.values()}
        group = _with_duplicates(store, parts.values(), names)
        named = [row for rows in ledgers.values() for row in rows if row.source in group]
        for unknown in set(names) - {row.source for row in named} - set(forgotten.among(names)):
            raise UsageError(
                f"No version of {store.location} has a source {unknown!r}. Use its name in `sources`."
            )
        forgotten.names = sorted({*forgotten.names, *map(name_digest, names)})
        forgotten.contents |= {row.sha256: row.size for row in named if row.sha256}

        erased, survivors = set(names), {}
        for part in parts.values():
            rows = ledgers[part.id]
            gone = {row.source for row in rows if row.source in group or row.sha256 in forgotten.contents}
            erased |= gone
            if gone:
                survivors[part.id] = [row for row in rows if row.source not in gone]
        if not dry_run:
            forgotten.write(store)
            _erase_unplaced_labels(store, manifests, [parts[each] for each in survivors], erased)
            _erase(store, manifests, survivors, erased)
        return sorted(erased)


def _check_old_versions(store: Store, manifests: list[Manifest]) -> None:
    """Refuse if an old version has lost a shard. A build would not help, as it repairs only the latest."""
    files = store.list(layout.SHARDS)
    live = {part.id for part in manifests[-1].parts}
    for later, manifest in enumerate(reversed(manifests)):
        for shard in (shard for part in manifest.parts if part.id not in live for shard in part.shards):
            if shard.key not in files or files[shard.key].size != shard.bytes:
                raise DatasetError(
                    f"Version {manifest.version} of {store.location} has lost {shard.key}. First delete it, "
                    f"and those before it, with `faceshard vacuum --keep {later} --older-than 0`."
                )


def _with_duplicates(store: Store, parts: Iterable[Part], names: Collection[str]) -> set[str]:
    """Add the names' duplicates, since the next build would keep one in place of the erased video."""
    shards = (shard for part in parts for shard in part.of("sources"))
    rows = read_rows(store, shards, ["source", "duplicate_of"])
    links = {(row["source"], row["duplicate_of"]) for row in rows if row["duplicate_of"]}
    group = {*names, *(kept for copy, kept in links if copy in names)}
    return group | {copy for copy, kept in links if kept in group}


def _job(store: Store, manifest: Manifest) -> Job:
    """Return a job that writes the columns that this version has, whatever today's would be."""
    shards = {shard.table: shard for part in manifest.parts for shard in part.shards}
    schemas = {table: read_schema(store, shard) for table, shard in shards.items()}
    return Job(store, manifest.version, Recipe(), {}, schemas)


def _erase_unplaced_labels(
    store: Store, manifests: list[Manifest], holders: list[Part], names: set[str]
) -> None:
    """Erase the sources' labels from versions that hold them without a source.

    Those date from before a source came or after it went. This must be done first, because only the
    rows that are about to be erased tell which label keys are theirs.
    """
    rows = read_rows(store, (shard for part in holders for shard in part.of("labels")), ["source", "key"])
    if not (keys := {row["key"] for row in rows if row["source"] in names}):
        return
    for position, manifest in enumerate(manifests):
        for part in (part for part in manifest.parts if part.of("labels") and not part.of("ledger")):
            job = _job(store, manifest)
            schema = job.schemas["labels"]
            unplaced = read_table(store, part.of("labels"), schema)
            if len(kept := unplaced.filter(~pc.field("key").isin(keys))) < len(unplaced):
                others = [each for each in manifest.parts if each is not part]
                tables = job.schemas.keys() & PUBLIC_TABLES
                manifests[position] = replace(manifest, parts=with_every_table(job, tables, others, kept))
                store.write(layout.manifest_key(manifest.version), manifests[position].to_json())


def _erase(
    store: Store, manifests: list[Manifest], survivors: dict[str, list[Known]], names: set[str]
) -> None:
    replacements: dict[str, Part] = {}
    for position, manifest in enumerate(manifests):
        if not any(part.id in survivors for part in manifest.parts):
            continue
        job = _job(store, manifest)
        for part in manifest.parts:
            if survivors.get(part.id) and part.id not in replacements:
                replacements[part.id] = _copy(job, part, survivors[part.id])
        parts = [replacements.get(part.id, part) for part in manifest.parts if survivors.get(part.id) != []]
        counts = count_sources(parts, read_problems(store, parts))
        manifests[position] = replace(
            manifest,
            counts=counts,
            parts=with_every_table(job, job.schemas.keys() & PUBLIC_TABLES, parts),
        )
        store.write(layout.manifest_key(manifest.version), manifests[position].to_json())

    publish(store, manifests[-1])
    # Unfinished runs may hold the faces too. Records may hold the names, and a traceback anything.
    store.delete([*store.list(layout.RECEIPTS), *unused_shards(store, manifests)])
    quoted = [json.dumps(name).encode() for name in names]
    records = store.list(layout.RECORDS)
    store.delete(k for k in records if k.endswith(".log") or any(map(store.read(k).__contains__, quoted)))


def _copy(job: Job, part: Part, rows: list[Known]) -> Part:
    sources = {row.source: Source(row.source, "", row.kind, row.size, row.stamp) for row in rows}
    return repack(Repack((Keep(part, sources),)), replace(job, made_with=part.made_with), lambda: None)
