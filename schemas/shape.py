"""Which tables and columns a dataset has. All shards of one table in one version have the same."""

from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

import pyarrow as pa

from faceshard.schemas import labels, tables
from faceshard.schemas.recipe import Recipe
from faceshard.schemas.tables import Column, schema_of


class Schemas(Protocol):
    @property
    def schemas(self) -> dict[str, pa.Schema]: ...


@dataclass(frozen=True)
class Shape:
    """Attributes:
    action_units: those with a column, or None in a dataset without affect labels.
    """

    faces: bool = True
    clips: bool = False
    audio: bool = False
    folds: bool = False
    ready_made: bool = False
    tags: bool = False
    action_units: tuple[int, ...] | None = None
    intensities: tuple[int, ...] = ()

    @classmethod
    def of(cls, recipe: Recipe) -> "Shape":
        """Before any labels are added."""
        return cls(
            recipe.faces.enabled,
            recipe.clips.mode != "none",
            recipe.audio.mode == "source",
            recipe.splits.folds > 0,
            recipe.faces.ready_made,
        )

    @property
    def tables(self) -> list[str]:
        """Those that readers see."""
        wanted = {"sources": True, "frames": self.faces, "faces": self.faces, "clips": self.clips}
        wanted |= {"audio": self.audio, "labels": self.action_units is not None}
        return [table for table, has in wanted.items() if has]

    @cached_property
    def columns(self) -> dict[str, tuple[Column, ...]]:
        fold = (labels.FOLD,) * self.folds
        tags = labels.TAGS * self.tags
        findings = identity = values = tuple[Column, ...]()
        if self.action_units is not None:
            findings, identity = labels.FINDINGS, labels.IDENTITY
            values = labels.value_columns(self.action_units, self.intensities)
        by_frame = tuple(column._replace(type=pa.list_(column.type)) for column in values)
        faces: tuple[Column, ...] = tables.FACES
        if self.ready_made:  # these are then null, which Parquet readers mishandle in lists of a fixed size
            faces = tuple(
                each._replace(type=pa.list_(each.type.value_type))
                if pa.types.is_fixed_size_list(each.type)
                else each
                for each in faces
            )
        clips = (*tables.CLIPS, *fold, *tags, *identity[1:], *by_frame)
        return {
            "sources": (*tables.SOURCES, *fold, *tags, *findings),
            "frames": tables.FRAMES,
            "faces": (*faces, *fold, *identity, *values),
            "clips": clips,
            "audio": (*tables.AUDIO, *fold),
            "labels": (*labels.IDENTITY[:1], *labels.LABELS, *fold, *identity[1:], *values),
            "ledger": tables.LEDGER,
            "spare": clips,  # those of duplicates, in case the video that was kept goes away
            "embeddings": tables.EMBEDDINGS,
            "segment": tables.SEGMENT,
        }

    @cached_property
    def schemas(self) -> dict[str, pa.Schema]:
        return {table: schema_of(columns) for table, columns in self.columns.items()}
