"""AffectNet's later release: `<split>/annotations/<n>_exp.npy`, `_val`, `_aro` and `_lnd`."""

import functools
import io
import math
from pathlib import Path
from typing import Any

import numpy as np
from numpy.lib import format as npy

from faceshard.errors import UsageError
from faceshard.pipeline.labels.collect import Labels
from faceshard.pipeline.labels.files import small_file, split_of_folder
from faceshard.pipeline.labels.values import Floats, Values, five_points, with_split

NO_CLASS = (8, 9, 10)
"""None, Uncertain and No-Face."""

_SIDE = 224


def read(folder: Path, ids: list[str], labels: Labels) -> None:
    ids = sorted(ids, key=lambda each: (len(each), each))
    values: Values = {
        name: _column(folder, ids, end, low, high, unknown)
        for name, end, low, high, unknown in (
            ("expression_id", "exp", 0, 7, NO_CLASS),
            ("valence", "val", -1, 1, (-2,)),
            ("arousal", "aro", -1, 1, (-2,)),
        )
    }
    # The same numbers name other photos in the other split.
    keys = [f"{folder.parent.name}/images/{each}.jpg" for each in ids]
    sources = [source and source.name for source in map(labels.matcher.one, keys)]
    points = np.full((len(ids), 136), np.nan, np.float32)
    for row, each in enumerate(ids):
        if sources[row] and (file := folder / f"{each}_lnd.npy").exists():
            points[row] = _load(file, 136)
    landmarks = five_points(points)
    # Points beyond this release's small pictures are those of the original photo.
    landmarks[((landmarks < 0) | (landmarks > _SIDE)).any(axis=1)] = np.nan
    values = with_split(values, split_of_folder(folder.parent.name))
    labels.add(keys, values, source=sources, frame=0, landmarks=landmarks)


def _column(folder: Path, ids: list[str], end: str, low: int, high: int, unknown: tuple[int, ...]) -> Floats:
    values = np.array([_load(folder / f"{each}_{end}.npy", 1)[0] for each in ids])
    values[np.isin(values, unknown)] = np.nan
    wrong = (values < low) | (values > high) | ((np.floor(values) < values) & (end == "exp"))
    if wrong.any():
        row = wrong.argmax()
        raise UsageError(
            f"{folder / f'{ids[row]}_{end}.npy'} holds {values[row]:g}, but it must be "
            f"{'a whole' if end == 'exp' else 'a'} number from {low} to {high}."
        )
    return values


def _load(file: Path, count: int) -> Floats:
    """`np.load` parses the same header again for each of a million files. Objects are never unpickled."""
    content = small_file(file)
    start = content.find(b"\n", 10) + 1
    try:
        dtype, size = _header(content[:start])
        if dtype.kind not in "fiuSU" or size != count:
            raise ValueError(f"it holds {size} of the type {dtype}")
        return np.frombuffer(content, dtype, count, start).astype(np.float64)
    except (ValueError, SyntaxError, EOFError) as error:
        wanted = "one number" if count == 1 else f"{count} numbers"
        raise UsageError(f"{file} should be a NumPy file of {wanted}: {error}.") from error


@functools.lru_cache(maxsize=256)
def _header(content: bytes) -> tuple[np.dtype[Any], int]:
    file = io.BytesIO(content)
    read_header = npy.read_array_header_1_0 if npy.read_magic(file) == (1, 0) else npy.read_array_header_2_0
    shape, by_column, dtype = read_header(file)
    if by_column and len(shape) > 1:
        raise ValueError("it is stored column by column")
    return dtype, math.prod(shape)
