"""Opening a dataset at one version."""

import os
from collections.abc import Sequence
from typing import Any

import pyarrow as pa
import pyarrow.dataset as ds
from pyarrow import fs

from faceshard.errors import DatasetError
from faceshard.store import layout
from faceshard.store.location import filesystem, normalised
from faceshard.store.manifest import Manifest, Shard


class Dataset:
    """One version of a dataset. Later builds do not change what it reads.

    `sources`, `frames`, `faces`, `clips`, `audio` and `labels` are `pyarrow.dataset.Dataset`s, which
    read nothing until asked. It can be pickled, and used after a fork.
    """

    def __init__(self, location: str | os.PathLike[str], version: int | None = None) -> None:
        self.location = normalised(location)
        self._connections = {os.getpid(): filesystem(self.location)}
        selector = fs.FileSelector(f"{self._root}/{layout.VERSIONS}", allow_not_found=True)
        listing = [] if os.path.isfile(self.location) else self._filesystem.get_file_info(selector)
        self.versions = layout.versions_among(info.path for info in listing)
        if not self.versions:
            raise DatasetError(f"{self.location} is not a faceshard dataset, or no build has finished there.")
        if version is not None and version not in self.versions:
            raise DatasetError(f"{self.location} has no version {version}. It has {self.versions}.")
        key = layout.manifest_key(self.versions[-1] if version is None else version)
        with self._filesystem.open_input_stream(f"{self._root}/{key}") as file:
            self.manifest = Manifest.from_json(file.read(), f"{self.location}/{key}")

    def __repr__(self) -> str:
        rows = ", ".join(f"{self.manifest.rows(table):,} {table}" for table in self.tables)
        return f"<faceshard.Dataset {self.location} version {self.version}: {rows}>"

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_connections": {}}

    def __getitem__(self, table: str) -> ds.Dataset:
        paths = [f"{self._root}/{shard.key}" for shard in self.shards(table)]
        return ds.dataset(paths, format="parquet", filesystem=self._filesystem)

    @property
    def version(self) -> int:
        return self.manifest.version

    @property
    def recipe(self) -> dict[str, object]:
        return self.manifest.recipe

    @property
    def vocabularies(self) -> dict[str, Any]:
        """The expressions and action units that its labels use, or its tags with their counts."""
        return self.manifest.vocabularies

    @property
    def tables(self) -> list[str]:
        return self.manifest.tables

    @property
    def sources(self) -> ds.Dataset:
        return self["sources"]

    @property
    def frames(self) -> ds.Dataset:
        return self["frames"]

    @property
    def faces(self) -> ds.Dataset:
        return self["faces"]

    @property
    def clips(self) -> ds.Dataset:
        return self["clips"]

    @property
    def audio(self) -> ds.Dataset:
        return self["audio"]

    @property
    def labels(self) -> ds.Dataset:
        return self["labels"]

    def table(
        self, name: str, columns: Sequence[str] | None = None, filter: ds.Expression | None = None
    ) -> pa.Table:
        """A table in memory. Name `columns` to leave out the pictures, which are most of its size."""
        return self[name].to_table(columns=None if columns is None else list(columns), filter=filter)

    def files(self, table: str) -> list[str]:
        """This version's Parquet files of a table, for any other reader."""
        return [f"{self.location}/{shard.key}" for shard in self.shards(table)]

    def shards(self, table: str) -> list[Shard]:
        if table not in self.tables:
            raise DatasetError(f"{self.location} has no table {table!r}. It has {', '.join(self.tables)}.")
        return self.manifest.shards(table)

    def open_file(self, key: str) -> pa.NativeFile:
        """A file below the dataset's root, such as a shard of the manifest, for random access."""
        return self._filesystem.open_input_file(f"{self._root}/{key}")

    @property
    def _connection(self) -> tuple[fs.FileSystem, str]:
        # A forked process must neither use nor close its parent's connections to S3.
        if os.getpid() not in self._connections:
            self._connections[os.getpid()] = filesystem(self.location)
        return self._connections[os.getpid()]

    @property
    def _filesystem(self) -> fs.FileSystem:
        return self._connection[0]

    @property
    def _root(self) -> str:
        return self._connection[1]


def open(location: str | os.PathLike[str], version: int | None = None) -> Dataset:
    """Open the dataset in a folder or on S3, at its latest version unless another is named."""
    return Dataset(location, version)
