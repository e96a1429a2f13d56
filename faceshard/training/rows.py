"""Which faces of a part, and which of its frames without a face, become samples."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from faceshard.dataset import Dataset
from faceshard.store.manifest import Part
from faceshard.store.pool import ShardPool
from faceshard.store.shards import opened, read_columns, read_table
from faceshard.training.labels import SPLIT_COLUMNS, within
from faceshard.training.slots import PictureStore
from faceshard.training.spill import Indices, ranges

NO_PICTURE = -1
_PLACE = ("source", "frame", "time", "track", "key", "person", *SPLIT_COLUMNS)


@dataclass(frozen=True)
class Selection:
    """Attributes:
    columns: those to read, where a dataset has them.
    by_person: order by source, person and frame, and not by source and frame.
    """

    splits: Sequence[str] | None
    where: pc.Expression | None
    quality: pc.Expression | None
    missing: str
    unlabelled: bool
    columns: Sequence[str]
    by_person: bool


def rows_of(
    dataset: Dataset, part: Part, schema: pa.Schema, wanted: Selection, shards: ShardPool, store: PictureStore
) -> tuple[pa.Table, int]:
    """The chosen rows, and how many the split had before any filter.

    They gain `slot`, their picture in the store, `face_found`, and `who`, a number for each person.
    """
    schema = pa.schema(field for field in schema if field.name in {*_PLACE, *wanted.columns})
    pieces = []
    for shard in part.of("faces"):
        with opened(dataset.storage, shard) as parquet:
            table, footer = read_columns(parquet, schema), parquet.metadata
        pieces.append(
            table.append_column("slot", pa.array(store.add(shards.add(dataset.storage, shard), footer)))
        )
    rows = pa.concat_tables(pieces or [schema.append(pa.field("slot", pa.int64())).empty_table()])
    labelled = "expressions" in dataset.vocabularies
    if labelled and not wanted.unlabelled:
        rows = rows.filter(rows["key"].is_valid())
    if wanted.missing != "skip":
        absent = _without_face(dataset, part, schema, rows, labelled, wanted.by_person)
        rows = pa.concat_tables([rows, absent], promote_options="default")
    rows = within(rows, wanted.splits)
    in_split = len(rows)
    if wanted.where is not None:
        rows = rows.filter(wanted.where)
    slots = rows["slot"].fill_null(NO_PICTURE).to_numpy()
    if wanted.quality is not None:
        good = rows.append_column("#", pa.array(np.arange(len(rows)))).filter(wanted.quality)["#"]
        slots = np.where(np.isin(np.arange(len(rows)), good.to_numpy()), slots, NO_PICTURE)
    return _arranged(rows.drop_columns("slot"), slots, labelled, wanted), in_split


def _without_face(
    dataset: Dataset, part: Part, schema: pa.Schema, faces: pa.Table, labelled: bool, by_person: bool
) -> pa.Table:
    """Labels that went to no face. Without labels, the gaps within tracks, or else the empty frames."""
    place = [schema.field(name) for name in ("source", "frame", "time")]
    frames = read_table(dataset.storage, part.of("frames"), pa.schema([*place, ("faces", pa.int32())]))
    if labelled:
        flags = [("joined", pa.bool_()), ("face_found", pa.bool_())]
        labels = read_table(dataset.storage, part.of("labels"), pa.schema([*schema, *flags]))
        labels = labels.filter(pc.field("joined") & ~pc.field("face_found")).select(schema.names)
        sources = frames["source"].unique()
        found = pc.index_in(pa.array(_keys(labels, sources)), pa.array(_keys(frames, sources)))
        return labels.set_column(schema.get_field_index("time"), "time", frames["time"].take(found))
    frames = _gaps(frames, faces) if by_person else frames.filter(pc.field("faces") == 0)
    shared = [field for field in schema if field.name in ("split", "fold")]
    sources = read_table(dataset.storage, part.of("sources"), pa.schema([schema.field("source"), *shared]))
    sources = sources.take(pc.index_in(frames["source"], sources["source"]))
    for field in shared:
        frames = frames.append_column(field, sources[field.name])
    return frames.drop_columns("faces")


def _gaps(frames: pa.Table, faces: pa.Table) -> pa.Table:
    sources = frames["source"].unique()
    faces = faces.sort_by([("source", "ascending"), ("track", "ascending"), ("frame", "ascending")])
    places = pc.index_in(pa.array(_keys(faces, sources)), pa.array(_keys(frames, sources))).to_numpy()
    tracks, codes = faces["track"].to_numpy(), _codes(faces["source"], sources)
    sizes = np.where((np.diff(tracks) == 0) & (np.diff(codes) == 0), np.diff(places) - 1, 0)
    gaps = frames.take(ranges(places[:-1].astype(np.int64) + 1, sizes))
    return gaps.append_column("track", pa.array(np.repeat(tracks[:-1], sizes)))


def _arranged(rows: pa.Table, slots: Indices, labelled: bool, wanted: Selection) -> pa.Table:
    sources = _codes(rows["source"], rows["source"].unique())
    frames, people = (rows[name].fill_null(-1).to_numpy().astype(np.int64) for name in ("frame", "track"))
    if labelled:  # a labelled person is followed across tracks
        sides = _codes(rows["person"], rows["person"].unique())
        people = np.where(rows["key"].is_valid().to_numpy(), -2 - sides, people)
    elif not wanted.by_person:  # an empty frame is nobody's, so it follows whoever came last
        people = np.zeros_like(people)
    order = np.lexsort((frames, people, sources))
    who = np.cumsum((np.diff(sources[order], prepend=-1) != 0) | (np.diff(people[order], prepend=0) != 0))
    slots = slots[order]
    found = slots != NO_PICTURE
    if wanted.missing == "previous":
        slots = _filled(slots, who)
    rows = rows.take(order)
    for name, values in (("slot", slots), ("face_found", found), ("who", who)):
        rows = rows.append_column(name, pa.array(values))
    # As they are stored, so that neighbours share a row group.
    kept = np.arange(len(rows)) if wanted.by_person else np.lexsort((frames[order], sources[order]))
    return rows.take(kept[found[kept]] if wanted.missing == "skip" else kept)


def _filled(slots: Indices, who: Indices) -> Indices:
    """A gap takes that person's last picture, or at the start their first."""
    places = np.arange(len(slots))
    before = np.maximum.accumulate(np.where(slots != NO_PICTURE, places, 0))
    slots = np.where(who[before] == who, slots[before], NO_PICTURE)
    after = np.minimum.accumulate(np.where(slots != NO_PICTURE, places, len(slots) - 1)[::-1])[::-1]
    return np.where(who[after] == who, slots[after], NO_PICTURE)


def _codes(column: pa.ChunkedArray, values: pa.Array) -> Indices:
    return pc.index_in(column, values).fill_null(-1).to_numpy().astype(np.int64)


def _keys(table: pa.Table, sources: pa.Array) -> Indices:
    """One number for a source and a frame."""
    frames = table["frame"].fill_null(-1).to_numpy()
    return (frames + 1) * (len(sources) + 1) + _codes(table["source"], sources) + 1
