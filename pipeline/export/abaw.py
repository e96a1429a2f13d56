"""The folders of pictures and the label files that ABAW's download has."""

import os
from collections import Counter
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from faceshard.errors import UsageError
from faceshard.pipeline.export.annotations import Annotations, pictures
from faceshard.pipeline.export.places import Places
from faceshard.pipeline.export.stored import Stored
from faceshard.pipeline.export.ticker import Ticker
from faceshard.schemas.tables import TABLES
from faceshard.store.manifest import Part
from faceshard.store.shards import read_batches
from faceshard.vocabulary import ABAW_ACTION_UNITS

_TREES = {"aligned": "cropped_aligned", "cropped": "cropped"}
_INDEX = ["source", "frame", "track", "key", "split"]
_NAMED = 5


def write_abaw(stored: Stored, listed: list[str], out: Path) -> dict[str, Any]:
    """`listed` are the folders of the organisers' template, if one was given."""
    if not stored.manifest.rows("faces"):
        raise UsageError(f"{stored.location} has no faces. Clips go out with --format webdataset.")
    places, annotations, remarks = Places(stored, listed), None, Counter[str]()
    if "labels" in stored.tables:
        own_units = stored.action_units if stored.label_format == "aff_wild2" else None
        if lost := sorted(set(stored.action_units) - set(own_units or ABAW_ACTION_UNITS)):
            remarks[f"of the action units have no ABAW column: {', '.join(map(str, lost))}"] = len(lost)
        splits = stored.columns("sources", ["split"])["split"]
        annotations = Annotations(out, own_units or ABAW_ACTION_UNITS, splits.null_count < len(splits))
    folders, ticker = 0, Ticker(stored.manifest.rows("faces"))
    schema = pa.schema([("image", pa.string()), *TABLES["faces"].schema(_INDEX)])
    with pq.ParquetWriter(out / "index.parquet", schema, compression="zstd") as index:
        for part in stored.manifest.parts:
            placed = places.faces(part)
            images = pictures(placed["folder"], placed["number"])
            index.write_table(stored.columns("faces", _INDEX, part).add_column(0, "image", images))
            remarks["pictures are not JPEG inside, but have the .jpg names that loaders look for"] += (
                _write_pictures(stored, part, images, out, ticker)
            )
            folders += len(placed["folder"].unique())
            if annotations:
                _add_labels(stored, part, places, placed, annotations)
    if annotations:
        remarks += annotations.losses
    notes = [f"{count:,} {what}." for what, count in remarks.items() if count]
    notes += _some([f"{source} is in the folder {folder}." for source, folder in places.renamed], "renamed")
    doubts = [f"The subject of {source} is in doubt: {why}." for source, why in places.doubts.items()]
    return {
        "counts": {"faces": stored.manifest.rows("faces"), "folders": folders},
        "listed": dict(annotations.counts) if annotations else {},
        "doubts": places.doubts,
        "notes": notes + _some(doubts, "in doubt"),
    }


def _some(notes: list[str], state: str) -> list[str]:
    return notes[:_NAMED] + [f"{len(notes) - _NAMED:,} more are {state}."] * (len(notes) > _NAMED)


def _write_pictures(stored: Stored, part: Part, images: pa.ChunkedArray, out: Path, ticker: Ticker) -> int:
    """Gives the count of faces that are not JPEG."""
    done, others = 0, 0
    for batch in read_batches(stored.storage, part.of("faces"), list(_TREES)):
        names = images.slice(done, len(batch)).to_pylist()
        for column, tree in _TREES.items():
            made = set()
            for name, data in zip(names, pc.struct_field(batch[column], "bytes").to_pylist(), strict=True):
                if data is None:  # ready-made crops have no `cropped`
                    continue
                if (folder := name.partition("/")[0]) not in made:
                    os.makedirs(f"{out}/{tree}/{folder}", exist_ok=True)
                    made.add(folder)
                with open(f"{out}/{tree}/{name}", "xb") as file:
                    file.write(data)
                others += column == "aligned" and not data.startswith(b"\xff\xd8")
        done += len(batch)
        ticker.add(len(batch))
    return others


def _add_labels(
    stored: Stored, part: Part, places: Places, placed: pa.Table, annotations: Annotations
) -> None:
    faces = stored.columns("faces", annotations.columns, part)
    faces = faces.append_column("folder", placed["folder"]).append_column("number", placed["number"])
    labels = stored.columns("labels", [*annotations.columns, "frame", "person", "face_found"], part)
    labels = labels.filter(~pc.field("face_found"))
    annotations.losses["labels have no picture, and so no row in the lists"] += len(labels)
    labels = labels.filter(pc.field("source").is_valid() & pc.field("frame").is_valid())
    folders, numbers = places.of_labels(labels)
    labels = labels.append_column("folder", folders).append_column("number", numbers)
    videos = [source for source in faces["source"].unique().to_pylist() if places.kinds[source] != "photo"]
    annotations.add(faces, labels, videos)
