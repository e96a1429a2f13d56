"""Sheets of aligned faces: typical ones, those of each expression, the worst, and their mean."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import cv2
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from faceshard.dataset import Dataset
from faceshard.pipeline.report.pictures import decoded, fitted, inline
from faceshard.pipeline.report.read import Rows, flags, read_cells, spread

_SIDE = 112
_TYPICAL, _OF_A_KIND, _IN_THE_MEAN, _MOST_EXPRESSIONS = 36, 12, 400, 24
_MOMENT_FRAMES = 12
# Column, title, what is worse, and the caption's format.
_WORST: tuple[tuple[str, str, Callable[[NDArray[Any]], NDArray[Any]], str], ...] = (
    ("score", "Least sure to be a face", np.negative, "{:.2f}"),
    ("size", "Smallest in the source", np.negative, "{:.0f} px"),
    ("sharpness", "Most blurred", np.negative, "{:.1f}"),
    ("residual", "Furthest from the template", np.positive, "{:.3f}"),
    ("yaw", "Most turned away", np.abs, "{:.0f}°"),
    ("outside", "Most outside the picture", lambda share: np.where(share > 0, share, np.nan), "{:.0%}"),
)


class Faces:
    """The `faces` table without its pictures. `source` holds positions in the `sources` given."""

    def __init__(self, dataset: Dataset, sources: pa.Table) -> None:
        columns = [
            "source",
            "frame",
            "track",
            "split",
            "key",
            "person",
            "expression",
            *(each[0] for each in _WORST),
        ]
        self.dataset = dataset
        self.table = dataset.columns("faces", columns)
        self.source: Rows = pc.index_in(self.table["source"], sources["source"].combine_chunks()).to_numpy()
        self.frame: Rows = self.table["frame"].to_numpy()
        self.track: Rows = self.table["track"].to_numpy()
        self.labelled = flags(pc.is_valid(self.table["key"]))
        self.person = self.table["person"].combine_chunks()

    def __len__(self) -> int:
        return len(self.table)

    @cached_property
    def order(self) -> Rows:
        """By source, track and frame, so that the page does not depend on how shards were packed."""
        return np.lexsort((self.frame, self.track, self.source))

    def thumbnails(self, rows: list[int], side: int, quality: int) -> dict[int, str]:
        def thumbnail(cell: dict[str, bytes]) -> str:
            return inline(fitted(decoded(cell["bytes"]), side), quality)

        return read_cells(self.dataset, "faces", rows, ["aligned"], thumbnail)


@dataclass(frozen=True)
class Crop:
    source: str
    frame: int
    caption: str
    picture: str


@dataclass(frozen=True)
class Crops:
    """The sheets are by title. `mean` is of `in_the_mean` faces."""

    typical: list[Crop]
    expressions: dict[str, list[Crop]]
    worst: dict[tuple[str, str], list[Crop]]
    mean: str
    in_the_mean: int


def read_crops(faces: Faces) -> Crops | None:
    if not len(faces):
        return None
    order = faces.order
    # Where some faces have labels, those are the ones that a model will see.
    wanted = order[faces.labelled[order]] if faces.labelled.any() else order
    typical = dict.fromkeys(spread(wanted, _TYPICAL), "")
    expressions, worst = dict(_by_expression(faces)), dict(_worst(faces))
    rows = [row for sheet in (typical, *expressions.values(), *worst.values()) for row in sheet]
    pictures = faces.thumbnails(rows, _SIDE, quality=88)

    def sheet(captions: dict[int, str]) -> list[Crop]:
        return [
            Crop(faces.table["source"][row].as_py(), int(faces.frame[row]), caption, pictures[row])
            for row, caption in captions.items()
        ]

    squares = read_cells(
        faces.dataset,
        "faces",
        spread(wanted, _IN_THE_MEAN),
        ["aligned"],
        lambda cell: cv2.resize(decoded(cell["bytes"]), (_SIDE, _SIDE), interpolation=cv2.INTER_AREA),
    )
    return Crops(
        sheet(typical),
        {name: sheet(each) for name, each in expressions.items()},
        {name: sheet(each) for name, each in worst.items()},
        inline(np.mean(list(squares.values()), axis=0).round().astype(np.uint8), 95),
        len(squares),
    )


def _by_expression(faces: Faces) -> Iterator[tuple[str, dict[int, str]]]:
    column = faces.table["expression"]
    for name in sorted(pc.unique(column).drop_null().to_pylist())[:_MOST_EXPRESSIONS]:
        rows = faces.order[flags(pc.equal(column, name))[faces.order]]
        yield name, dict.fromkeys(spread(rows, _OF_A_KIND), "")


def _worst(faces: Faces) -> Iterator[tuple[tuple[str, str], dict[int, str]]]:
    """One face of a track, so that one bad track fills no sheet. With few tracks, one of a moment."""
    order = faces.order
    starts = (np.diff(faces.source[order], prepend=-1) != 0) | (np.diff(faces.track[order], prepend=-1) != 0)
    if np.count_nonzero(starts) < 4 * _OF_A_KIND:
        starts |= np.diff(faces.frame[order] // _MOMENT_FRAMES, prepend=-1) != 0
    edges = np.append(np.flatnonzero(starts), len(order))
    for column, title, worse, caption in _WORST:
        values = faces.table[column].to_numpy()
        badness = np.nan_to_num(worse(values[order]), nan=-np.inf)
        peaks = np.maximum.reduceat(badness, edges[:-1])
        groups = [group for group in np.argsort(-peaks, kind="stable")[:_OF_A_KIND] if peaks[group] > -1e30]
        rows = [
            int(order[edges[group] + badness[edges[group] : edges[group + 1]].argmax()]) for group in groups
        ]
        if rows:
            yield (column, title), {row: caption.format(values[row]) for row in rows}
