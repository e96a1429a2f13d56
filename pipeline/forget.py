"""`faceshard forget`: erasing sources from every version at once.

It is the one command that rewrites history. If it is interrupted, running it again finishes it.
"""

import json
from collections.abc import Collection
from contextlib import nullcontext
from dataclasses import replace

from faceshard import layout
from faceshard.errors import UsageError
from faceshard.manifest import Manifest, Part
from pipeline.commit import publish, with_every_table
from pipeline.forgotten import Forgotten, name_mark
from pipeline.report import count_sources, read_problems
from pipeline.state import Known, existing_versions, read_ledger, read_manifest
from pipeline.vacuum import unused_shards
from schemas.recipe import Recipe
from schemas.shape import Shape
from workers.source import Source
from workers.store.base import Store
from workers.store.repack import repack
from workers.tasks import Job, Keep, Repack


def forget(store: Store, names: Collection[str], *, dry_run: bool) -> list[str]:
    """The names erased: those given, and any other under which the same content is or was stored."""
    existing_versions(store)
    with nullcontext() if dry_run else store.lock():
        manifests = [read_manifest(store, number) for number in existing_versions(store)]
        parts = {part.id: part for manifest in manifests for part in manifest.parts}
        forgotten = Forgotten.read(store)
        named = [row for part in parts.values() for row in read_ledger(store, part) if row.source in names]
        for unknown in set(names) - {row.source for row in named} - set(forgotten.among(names)):
            raise UsageError(
                f"No version of {store.location} has a source {unknown!r}. Use its name in `sources`."
            )
        forgotten.names = sorted({*forgotten.names, *map(name_mark, names)})
        forgotten.contents |= {row.sha256: row.size for row in named if row.sha256}

        erased, survivors = set(names), {}
        for part in parts.values():
            rows = read_ledger(store, part)
            gone = {row.source for row in rows if row.source in names or row.sha256 in forgotten.contents}
            erased |= gone
            if gone:
                survivors[part.id] = [row for row in rows if row.source not in gone]
        if not dry_run:
            forgotten.write(store)
            _erase(store, manifests, survivors, erased)
        return sorted(erased)


def _erase(
    store: Store, manifests: list[Manifest], survivors: dict[str, list[Known]], names: set[str]
) -> None:
    replacements: dict[str, Part] = {}
    for position, manifest in enumerate(manifests):
        if not any(part.id in survivors for part in manifest.parts):
            continue
        for part in manifest.parts:
            if survivors.get(part.id) and part.id not in replacements:
                replacements[part.id] = _copy(store, manifest.version, part, survivors[part.id])
        parts = [
            replacements.get(part.id, part)
            for part in manifest.parts
            if part.of("ledger") and survivors.get(part.id) != []
        ]
        counts = count_sources(parts, read_problems(store, parts))
        manifests[position] = replace(
            manifest, counts=counts, parts=with_every_table(store, manifest.version, Shape(), parts)
        )
        store.write(layout.manifest_key(manifest.version), manifests[position].to_json())

    publish(store, manifests[-1])
    # Unfinished runs may hold the faces too, and reports the names.
    store.delete([*store.list(layout.RECEIPTS), *unused_shards(store, manifests)])
    quoted = [json.dumps(name).encode() for name in names]
    store.delete(key for key in store.list(layout.REPORTS) if any(map(store.read(key).__contains__, quoted)))


def _copy(store: Store, version: int, part: Part, rows: list[Known]) -> Part:
    sources = {row.source: Source(row.source, "", row.kind, row.size, row.stamp) for row in rows}
    return repack(
        Repack((Keep(part, sources),)), Job(store, version, Recipe(), part.made_with, Shape()), lambda: None
    )
