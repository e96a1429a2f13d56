"""`faceshard info`: a dataset's contents and history."""

from collections.abc import Iterator
from dataclasses import asdict
from typing import Any

from faceshard import layout
from faceshard.errors import DatasetError
from pipeline.fingerprint import flat
from pipeline.report import Problem, read_problems
from pipeline.state import existing_versions, read_manifest
from pipeline.summary import counted, problem_lines, size
from workers.store.base import Store


def describe(store: Store, version: int | None = None) -> dict[str, Any]:
    numbers = existing_versions(store, version)
    manifest = read_manifest(store, version or numbers[-1])
    return {
        "dataset": store.location,
        "version": manifest.version,
        "format": manifest.format,
        "created": manifest.created,
        "built_by": manifest.built_by,
        "recipe": manifest.recipe,
        "sources": manifest.counts,
        "tables": {
            table: {
                "rows": manifest.rows(table),
                "shards": len(manifest.shards(table)),
                "bytes": sum(shard.bytes for shard in manifest.shards(table)),
            }
            for table in layout.TABLES
            if manifest.shards(table)
        },
        "problems": [asdict(problem) for problem in read_problems(store, manifest.parts)],
        "versions": [_history(store, number) for number in numbers],
    }


def _history(store: Store, version: int) -> dict[str, Any]:
    try:
        manifest = read_manifest(store, version)
    except DatasetError:
        return {"version": version, "created": "", "changes": {}, "reasons": ["its manifest is damaged"]}
    return {name: getattr(manifest, name) for name in ("version", "created", "changes", "reasons")}


def info_lines(info: dict[str, Any]) -> Iterator[str]:
    yield f"{info['dataset']}, version {info['version']}"
    yield "Tables"
    for name, table in info["tables"].items():
        shards = f"{table['shards']:,} shard{'s' * (table['shards'] > 1)}"
        yield f"  {name:8} {table['rows']:>12,} rows  {size(table['bytes']):>10}  {shards}"
    yield f"Sources: {counted(info['sources']) or 'none'}"
    yield from problem_lines([Problem(**problem) for problem in info["problems"]])
    yield "Recipe"
    yield from (f"  {key}: {value}" for key, value in flat(info["recipe"]).items())
    yield "Versions"
    for each in info["versions"]:
        what = "; ".join(filter(None, [counted(each["changes"]), *each["reasons"]])) or "no source changed"
        yield f"  {each['version']:>4}  {each['created'][:19].replace('T', ' ')} UTC  {what}"
