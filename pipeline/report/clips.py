"""Some clips beside their flow, and the groups of near-duplicate videos."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from faceshard.dataset import Dataset
from faceshard.flow import decode_flow
from faceshard.pipeline.report.pictures import decoded, fitted, flow_picture, inline
from faceshard.pipeline.report.read import Listing, read_cells, spread
from faceshard.vocabulary import TAG_TASKS

_CLIPS, _MOMENTS, _SIDE = 12, 3, 176
_GROUPS, _IN_A_GROUP = 30, 5
CLIP_FACTS = ("source", "track", "start_time", "fps", "length", "split", *TAG_TASKS)


@dataclass(frozen=True)
class Clip:
    """`moments` pairs frames with the flow that leaves them. `full` pixels are the pure colour."""

    facts: dict[str, Any]
    moments: list[tuple[str, str | None]]
    full: float


def read_clips(dataset: Dataset, table: pa.Table) -> list[Clip]:
    """`table` has the `CLIP_FACTS` of every clip."""
    order = (
        pc.sort_indices(table, [(name, "ascending") for name in CLIP_FACTS[:3]]).to_numpy().astype(np.int64)
    )
    rows = spread(order, _CLIPS)
    drawn = read_cells(dataset, "clips", rows, ["rgb", "flow"], _moments)
    return [Clip(table.slice(row, 1).to_pylist()[0], *drawn[row]) for row in rows]


def flow_key() -> str:
    """The colours of a field that points away from its middle."""
    y, x = np.mgrid[-1:1:64j, -1:1:64j].astype(np.float32)
    return inline(flow_picture(np.dstack([x, y]), 1))


def _moments(rgb: list[bytes], flow: list[bytes] | None) -> tuple[list[tuple[str, str | None]], float]:
    places = spread(np.arange(len(flow or rgb)), _MOMENTS)
    frames = [inline(fitted(decoded(rgb[place]), _SIDE), 80) for place in places]
    if not flow:
        return [(frame, None) for frame in frames], 0.0
    fields = np.stack([decode_flow(flow[place]) for place in places])
    # At least a pixel, or the noise of a still scene would look like a storm.
    full = max(float(np.percentile(np.linalg.norm(fields, axis=-1), 99)), 1.0)
    colours = [inline(fitted(flow_picture(each, full), _SIDE), 80) for each in fields]
    return list(zip(frames, colours, strict=True)), full


def read_duplicates(dataset: Dataset, sources: pa.Table) -> Listing:
    """The largest groups, each a `Listing` of names, splits and pictures that starts with the one kept."""
    dropped = sources.select(["source", "duplicate_of"]).drop_null()
    counts = dropped.group_by("duplicate_of").aggregate([("source", "count")])
    largest = counts.sort_by([("source_count", "descending"), ("duplicate_of", "ascending")]).slice(
        0, _GROUPS
    )
    groups = [
        ([kept, *dropped.filter(pc.field("duplicate_of") == kept)["source"][:_IN_A_GROUP].to_pylist()], count)
        for kept, count in zip(
            largest["duplicate_of"].to_pylist(), largest["source_count"].to_pylist(), strict=True
        )
    ]
    wanted = [name for names, _ in groups for name in names]
    pictures = _stills(dataset, "clips", wanted) | _stills(dataset, "spare", wanted)
    found = pc.index_in(pa.array(wanted, pa.string()), sources["source"].combine_chunks())
    splits = dict(zip(wanted, sources["split"].take(found).to_pylist(), strict=True))
    rows = [
        Listing([(name, splits[name], pictures.get(name)) for name in names], count + 1)
        for names, count in groups
    ]
    return Listing(rows, len(counts))


def _stills(dataset: Dataset, table: str, names: list[str]) -> dict[str, str]:
    """The middle frame of each one's first clip."""
    if not names:
        return {}
    column = dataset.columns(table, ["source"])["source"].combine_chunks()
    found = pc.index_in(pa.array(names), column).to_pylist()
    rows = {name: row for name, row in zip(names, found, strict=True) if row is not None}
    stills = read_cells(
        dataset,
        table,
        rows.values(),
        ["rgb"],
        lambda rgb: inline(fitted(decoded(rgb[len(rgb) // 2]), 128), 75),
    )
    return {name: stills[row] for name, row in rows.items()}
