"""One version of a dataset, read a few columns at a time."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import pyarrow as pa

from faceshard.pipeline.plan.state import existing_versions, read_manifest
from faceshard.schemas.shape import Shape
from faceshard.store.manifest import Manifest, Part
from faceshard.store.shards import read_table
from faceshard.workers.storage.base import Store
from faceshard.workers.storage.locate import open_store

ABAW_FORMATS = ("aff_wild2", "s_aff_wild2", "c_expr_db")


@dataclass(frozen=True)
class Stored:
    store: Store
    manifest: Manifest

    @classmethod
    def open(cls, location: str, version: int | None) -> "Stored":
        store = open_store(location)
        latest = existing_versions(store, version)[-1]
        return cls(store, read_manifest(store, version or latest))

    @property
    def label_format(self) -> str:
        return self.manifest.recipe.get("labels", {}).get("format", "table")

    @property
    def action_units(self) -> list[int]:
        """Those that the dataset codes."""
        return self.manifest.vocabularies.get("action_units", [])

    @property
    def origin(self) -> dict[str, object]:
        return {"dataset": self.store.location, "version": self.manifest.version}

    @cached_property
    def schemas(self) -> dict[str, pa.Schema]:
        """With every column that could be asked for, whatever the dataset's labels and age."""
        return Shape(tags=True, action_units=tuple(range(100))).schemas

    def has(self, table: str) -> bool:
        return bool(self.manifest.shards(table))

    def table(self, name: str, columns: Sequence[str], part: Part | None = None) -> pa.Table:
        """Of one part, or of all. A column that the dataset lacks is null."""
        shards = self.manifest.shards(name) if part is None else part.of(name)
        return read_table(self.store, shards, self.schemas[name], columns)
