"""Taking some sources' rows, labels and names out of every version of a dataset."""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import replace
from functools import cache, partial
from itertools import chain, groupby
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from faceshard.pipeline.versions.appearances import Appearance, Appearances
from faceshard.pipeline.versions.commit import publish, with_every_table
from faceshard.pipeline.versions.forgotten import ERASED, Forgotten, names_in, redactor
from faceshard.pipeline.versions.history import Entry, History
from faceshard.pipeline.versions.mentions import TRACED, Traces, clean_choices, clean_records
from faceshard.pipeline.versions.record import count_sources, read_problems
from faceshard.pipeline.versions.vacuum import unused_shards
from faceshard.schemas.recipe import Recipe
from faceshard.schemas.tables import TABLES
from faceshard.store import layout
from faceshard.store.manifest import Manifest, Part, Shard
from faceshard.store.shards import Row, read_batches, read_rows, read_schema, read_table
from faceshard.vocabulary import TAG_TASKS
from faceshard.workers.decode.source import Source
from faceshard.workers.shards.integrity import check_sound, has_checksum
from faceshard.workers.shards.repack import copy_table
from faceshard.workers.storage.base import Store
from faceshard.workers.tasks.messages import Job, Keep


def erase(
    store: Store,
    manifests: list[Manifest],
    history: History,
    appearances: Appearances,
    gone: Sequence[Entry],
    identities: set[str],
    forgotten: Forgotten,
    asked: set[str],
) -> None:
    """Erase the sources in `gone`, and every mention of `identities` and of the names in `asked`.

    Their names go first, since only their rows tell what those are.
    """
    names = {each.name for each in gone} | asked
    redact = redactor(names | label_names(store, history, gone) | identities)
    clean_records(store, names, redact)
    in_use = {each.name for each in history.namesakes({e.content for e in gone}) if history.is_current(each)}
    clean_choices(store, names - in_use, identities, forgotten)
    for position, manifest in enumerate(manifests):
        notes = list(map(redact, manifest.label_notes))
        parts = _without_unplaced_labels(store, manifest, forgotten)
        manifests[position] = _rewritten(store, manifest, label_notes=notes, parts=parts)

    erased = set(gone)
    naming: defaultdict[str, set[str]] = defaultdict(set)  # the erased names that each part has, or refers to
    for copy, kept in (*zip(gone, gone, strict=True), *history.duplicates):
        if kept in erased:
            naming[copy.part].add(kept.name)
    traces = Traces(store, history, erased, identities)
    changing = naming.keys() | traces.parts
    embeddings = _sound_embeddings(store, manifests[-1], changing)
    untouched = {
        shard.key for part in manifests[-1].parts if part.id not in changing for shard in part.shards
    }
    store.delete(store.list_biometric().keys() - embeddings - untouched)  # the gallery's cache goes too
    copies: dict[str, list[Part]] = {}
    for position, manifest in enumerate(manifests):
        if affected := [part for part in manifest.parts if part.id in changing]:
            job = _job(store, manifest, embeddings)
            for part in (part for part in affected if part.id not in copies):
                staying = [each for each in history.by_part[part.id] if each not in erased]
                copies[part.id] = (
                    [_copy(job, part, staying, naming[part.id], traces, embeddings)] if staying else []
                )
            leaving = [
                each
                for entry in gone
                if position in entry.held
                for each in appearances.by_entry.get(entry, ())
            ]
            left = [
                _without_people(job, copy, leaving)
                for part in manifest.parts
                for copy in copies.get(part.id, [part])
            ]
            manifests[position] = _rewritten(
                store,
                manifest,
                parts=with_every_table(job, manifest.tables, left),
                counts=count_sources(left, read_problems(store, left)),
                vocabularies=_with_remaining_tags(store, manifest.vocabularies, left),
            )

    remaining = cache(partial(_classes_in, store))
    for position, manifest in enumerate(manifests):
        manifests[position] = _rewritten(
            store, manifest, vocabularies=_with_remaining_classes(manifest, remaining)
        )

    publish(store, manifests[-1])
    store.delete([*store.list(layout.RECEIPTS), *unused_shards(store, manifests)])  # unfinished runs' too


def label_names(store: Store, history: History, entries: Collection[Entry]) -> set[str]:
    """Return the names by which the label files have called these sources."""
    found = set()
    for (part, is_video), some in groupby(sorted(entries, key=_part_and_kind), _part_and_kind):
        rows = read_table(
            store, history.parts[part].of("labels"), TABLES["labels"].schema(["source", "key", "frame"])
        )
        rows = rows.filter(pc.field("source").isin([each.name for each in some]))
        whole, framed = names_in(rows["key"])
        found.update(
            pc.if_else(pc.and_(rows["frame"].is_valid(), is_video), framed, whole).unique().to_pylist()
        )
    return found


def _sound_embeddings(store: Store, latest: Manifest, changing: Collection[str]) -> set[str]:
    """Return the keys of the undamaged embeddings that the `changing` parts have in the latest version."""
    found: set[str] = set()
    for part in (part for part in latest.parts if part.id in changing):
        shards = [shard for shard in part.shards if shard.is_biometric]
        if all(has_checksum(store, shard.key, shard.sha256) for shard in shards):
            found.update(shard.key for shard in shards)
    return found


def _part_and_kind(entry: Entry) -> tuple[str, bool]:
    return entry.part, entry.row.kind != "photo"


def _rewritten(store: Store, manifest: Manifest, **changes: Any) -> Manifest:
    if (changed := replace(manifest, **changes)) != manifest:
        store.write(layout.manifest_key(manifest.version), changed.to_json())
    return changed


def _job(store: Store, manifest: Manifest, embeddings: Collection[str] = ()) -> Job:
    """Return a job that writes the columns that this version has, whatever today's would be."""
    every = (shard for part in manifest.parts for shard in part.shards)
    shards = {shard.table: shard for shard in every if not shard.is_biometric or shard.key in embeddings}
    schemas = {table: read_schema(store, shard) for table, shard in shards.items()}
    return Job(store, manifest.version, Recipe(splits=manifest.recipe["splits"]), {}, schemas)


def _without_unplaced_labels(store: Store, manifest: Manifest, forgotten: Forgotten) -> tuple[Part, ...]:
    """Return a version's parts, without the labels from before an erased source came or after it went."""
    for part in (part for part in manifest.parts if part.of("labels") and not part.of("ledger")):
        job = _job(store, manifest)
        kept, erased = forgotten.without_their_labels(
            read_table(store, part.of("labels"), job.schemas["labels"])
        )
        if erased:
            copy = _with_table(job, part, "labels", [kept])
            return tuple(copy if each is part else each for each in manifest.parts)
    return manifest.parts


def _without_people(job: Job, part: Part, leaving: Sequence[Appearance]) -> Part:
    """Take some appearances out of the part's `people` table, if it has that table."""
    if not leaving or not part.of("people"):
        return part
    faces: defaultdict[str, Counter[str]] = defaultdict(Counter)  # by identity, and then by source
    for each in leaving:
        faces[each.identity][each.entry.name] += each.faces

    def remaining(batch: pa.RecordBatch) -> pa.Table:
        rows = batch.to_pylist()
        for row in rows:
            if lost := faces.get(row["identity"]):
                row["portrait"] = None if row["sources"][0] in lost else row["portrait"]
                row["faces"] -= sum(lost[name] for name in row["sources"])
                row["sources"] = [name for name in row["sources"] if name not in lost]
        return pa.Table.from_pylist([row for row in rows if row["sources"]], batch.schema)

    check_sound(job.store, part.of("people"), lambda: None)
    return _with_table(job, part, "people", map(remaining, read_batches(job.store, part.of("people"))))


def _with_table(job: Job, part: Part, table: str, batches: Iterable[pa.Table]) -> Part:
    """Return a part that has these rows in one table, and shares the others with `part`."""
    with replace(job, made_with=part.made_with).writer() as writer:
        writer.keep(shard for shard in part.shards if shard.table != table)
        for batch in chain([job.schemas[table].empty_table()], batches):
            writer.add_batch(table, batch)
        return writer.finish()


def _copy(
    job: Job,
    part: Part,
    staying: Iterable[Entry],
    erased: set[str],
    traces: Traces,
    embeddings: set[str],
) -> Part:
    sources = {
        row.source: Source(row.source, "", row.kind, row.size, row.stamp)
        for row in (each.row for each in staying)
    }
    with replace(job, made_with=part.made_with).writer() as writer:
        for table in dict.fromkeys(shard.table for shard in part.shards):
            shards = part.of(table)
            if table in TRACED:
                check_sound(job.store, shards, lambda: None)
                for row in (row for row in read_rows(job.store, shards) if row["source"] in sources):
                    row = _without_duplicates(row, erased) if table == "sources" else row
                    writer.add(table, traces.cleaned(table, row, job.recipe.splits))
            elif shards[0].is_biometric and shards[0].key not in embeddings:
                writer.keep(shards)  # a build recognises again where a part names embeddings that are gone
            else:
                copy_table(Keep(part, sources), table, job, writer, lambda: None)
        return writer.finish()


def _without_duplicates(row: Row, erased: set[str]) -> Row:
    similar = [name for name in row.get("similar_to") or () if name not in erased]
    kept = ERASED if row["duplicate_of"] in erased else row["duplicate_of"]
    return row | {"duplicate_of": kept, "similar_to": similar or None}


def _with_remaining_tags(store: Store, vocabularies: dict[str, Any], parts: Iterable[Part]) -> dict[str, Any]:
    """Count the tags again, since one that only an erased source had would tell about it."""
    tasks = [task for task in TAG_TASKS if vocabularies.get(task)]
    shards = [shard for part in parts for shard in part.of("sources") if tasks]
    rows = read_table(store, shards, TABLES["sources"].schema(["duplicate_of", "status", *tasks]))
    rows = rows.filter(pc.field("duplicate_of").is_null() & (pc.field("status") != "failed"))
    left = {task: Counter(pc.list_flatten(rows[task]).to_pylist()) for task in tasks}
    return vocabularies | {task: dict(Counter(vocabularies[task]) & left[task]) for task in tasks}


def _with_remaining_classes(manifest: Manifest, used: Callable[[Shard, str], set[str]]) -> dict[str, Any]:
    """Return a version's vocabularies without the own text values that none of its labels has any more."""
    columns = dict(manifest.vocabularies.get("columns", {}))
    for name, column in columns.items():
        if column.get("classes"):
            left = set().union(*(used(shard, name) for shard in manifest.shards("labels")))
            columns[name] = column | {"classes": [each for each in column["classes"] if each in left]}
    return manifest.vocabularies | {"columns": columns} if columns else manifest.vocabularies


def _classes_in(store: Store, shard: Shard, name: str) -> set[str]:
    return set(read_table(store, [shard], pa.schema([(name, pa.string())]))[name].unique().to_pylist())
