"""Opening a dataset at one version."""

import os
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import pyarrow as pa
import pyarrow.compute as pc

from faceshard.errors import DatasetError
from faceshard.schemas.tables import PICTURES, PUBLIC_TABLES, TABLES
from faceshard.store.files import ArrowFiles, Files
from faceshard.store.location import normalised
from faceshard.store.manifest import Part, Shard, existing_versions, read_manifest
from faceshard.store.raters import across_raters
from faceshard.store.shards import read_schema, read_table

if TYPE_CHECKING:
    import pyarrow.dataset as ds


class Dataset:
    """One version of a dataset. Later builds do not change what it reads.

    Each table is an attribute, such as `faces` or `clips`. It is a `pyarrow.dataset.Dataset`, which
    reads nothing until asked. A dataset can be pickled, and used after a fork.

    Attributes:
        location: the folder's absolute path, or the `s3://` address.
        version: the number of this version.
        versions: the numbers of all the versions that were there when this was opened.
        tables: the names of this version's tables.
        recipe: the settings that it was built with, as nested dicts.
        pictures: the picture columns of `faces` that are filled.
        features: the names of the feature columns of `faces`.
        action_units: the action units that its labels code.
        own_labels: the `type` of each of the user's own label columns, and the `classes` of a text.
    """

    def __init__(self, location: str | os.PathLike[str] | Files, version: int | None = None) -> None:
        self.storage = location if isinstance(location, Files) else ArrowFiles(normalised(location))
        self.location = self.storage.location
        self.run: dict[str, Any] | None = None
        self.versions = existing_versions(self.storage, version)
        self.manifest = read_manifest(self.storage, version or self.versions[-1])
        self.version, self.tables = self.manifest.version, self.manifest.tables
        self.recipe, self.vocabularies = self.manifest.recipe, self.manifest.vocabularies
        self.label_format: str = self.recipe["labels"]["format"]
        faces = self.recipe["faces"]
        self.pictures: list[str] = ["aligned"] if faces["ready_made"] else faces.get("pictures", [*PICTURES])
        self.features: list[str] = list(self.recipe.get("features") or ())
        self.action_units: list[int] = self.vocabularies.get("action_units", [])
        self.own_labels: dict[str, dict[str, Any]] = self.vocabularies.get("columns", {})

    def __repr__(self) -> str:
        rows = ", ".join(f"{self.manifest.rows(table):,} {table}" for table in self.tables)
        return f"<faceshard.Dataset {self.location} version {self.version}: {rows}>"

    def __getitem__(self, table: str) -> "ds.Dataset":
        import pyarrow.dataset as ds  # this imports pandas, if it is installed

        files = self.storage if isinstance(self.storage, ArrowFiles) else ArrowFiles(self.location)
        paths = [f"{files.root}/{shard.key}" for shard in self.shards(table)]
        return ds.dataset(paths, format="parquet", filesystem=files.lasting_system())

    def __getattr__(self, name: str) -> "ds.Dataset":
        if name not in PUBLIC_TABLES:
            raise AttributeError(f"A dataset has no attribute {name!r}.")
        return self[name]

    def __dir__(self) -> list[str]:
        return [*super().__dir__(), *self.tables]

    def table(
        self, name: str, columns: Sequence[str] | None = None, filter: pc.Expression | None = None
    ) -> pa.Table:
        """Read a table into memory. Name `columns` to leave out pictures and features, which are large."""
        return self[name].to_table(columns=None if columns is None else list(columns), filter=filter)

    def columns(self, table: str, names: Sequence[str], part: Part | None = None) -> pa.Table:
        """Read any columns that a table could have, from one part or all. Those that it lacks are null."""
        shards = self.manifest.shards(table) if part is None else part.of(table)
        own = {*self.own_labels, *self.features * (table == "faces")} & set(names)
        declared = TABLES[table].schema(name for name in names if name not in own)
        stored = self.schema(table) if own else declared
        schema = pa.schema((stored if name in own else declared).field(name) for name in names)
        return read_table(self.storage, shards, schema)

    def consensus(self, names: Sequence[str], part: Part | None = None) -> pa.Table:
        """Read columns of `labels` with one row for each label, which has its raters' mean or majority."""
        if "labels" not in self.tables or "rater" not in self.schema("labels").names:
            return self.columns("labels", names, part)
        needed = dict.fromkeys([*names, "source", "key", "frame", "person", "rater"])
        return across_raters(self.columns("labels", list(needed), part)).select(names)

    def left_out(self, labels: pa.Table) -> pa.ChunkedArray:
        """Return whether each label, given its `source` and `joined`, is on frames that are not wanted."""
        sources = self.columns("sources", ["source", "label_status"])
        in_part = pc.field("source").isin(self.columns("edges", ["source"])["source"].unique())
        names = sources.filter(in_part & (pc.field("label_status") != "mismatch"))["source"]
        return pc.and_not(pc.is_in(labels["source"], names.combine_chunks()), labels["joined"])

    def schema(self, table: str) -> pa.Schema:
        """Return a table's columns and their types, without reading its rows."""
        return read_schema(self.storage, self.shards(table)[0])

    def feature_widths(self) -> dict[str, int]:
        """Return how many numbers each feature has for one face, by the feature's name."""
        fields = self.schema("faces") if self.features else ()
        return {field.name: field.type.list_size for field in fields if field.name in self.features}

    def files(self, table: str) -> list[str]:
        """Return this version's Parquet files of a table, for any other reader."""
        return [f"{self.location}/{shard.key}" for shard in self.shards(table)]

    def shards(self, table: str) -> list[Shard]:
        """Return the `key`, `rows`, `bytes` and `sha256` of each of this version's files of a table."""
        if table not in self.tables:
            raise DatasetError(f"{self.location} has no table {table!r}. It has {', '.join(self.tables)}.")
        return self.manifest.shards(table)


def open(location: str | os.PathLike[str], version: int | None = None) -> Dataset:
    """Open the dataset in a folder or on S3, at its latest version unless another is named."""
    return Dataset(location, version)
