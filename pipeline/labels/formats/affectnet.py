"""AffectNet: `training.csv` and `validation.csv`, or the later release's four NumPy files for each photo."""

import functools
import io
import math
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow.compute as pc
from numpy.lib import format as npy

from faceshard.errors import UsageError
from faceshard.pipeline.labels.collect import Collector, FileRows
from faceshard.pipeline.labels.files import missing, small_file, split_of_file, split_of_folder, walk
from faceshard.pipeline.labels.values import Floats, affect, five_points, laid_out, with_split
from faceshard.pipeline.tabular import read_sheet

_NAMES = ("neutral", "happiness", "sadness", "surprise", "fear", "disgust", "anger", "contempt")
_BOX = ("face_x", "face_y", "face_width", "face_height")
_COLUMNS = ("subdirectory_filepath", *_BOX, "facial_landmarks", "expression", "valence", "arousal")
_NO_CLASS = (8, 9, 10)  # None, Uncertain and No-Face
_NPY_SIDE = 224  # the width and height of the NumPy release's pictures
_ROWS_AT_ONCE = 2000


def read(path: Path, labels: Collector) -> None:
    labels.matcher.refuse_sequences()
    labels.expressions.update(enumerate(_NAMES))
    lists, folders, is_file = [], [], path.is_file()
    for folder, names in walk(path):
        files = [folder / name for name in names if is_file or name.lower().endswith(".csv")]
        lists += [file for file in files if is_file or split_of_file(file)]
        if ids := [name[:-8] for name in names if name.lower().endswith("_exp.npy")]:
            folders.append((folder, ids))
    if folders:
        firsts: dict[str, Path] = {}
        for folder, ids in sorted(folders):
            if (first := firsts.setdefault(folder.parent.name, folder)) != folder:
                raise UsageError(f"{first} and {folder} label the same photos. Give one of them.")
            _read_arrays(folder, ids, labels)
    elif lists:
        _read_lists(sorted(lists), labels)
    else:
        raise missing(path, "training.csv or train_set/annotations/0_exp.npy")


def _read_lists(paths: list[Path], labels: Collector) -> None:
    files, boxes, landmarks = [], [], []
    for path in paths:
        sheet = read_sheet(path, _COLUMNS, first_cell=r"[^,;|\t]+\.[a-z]{3,4}", width=len(_COLUMNS))
        sheet = laid_out(sheet, _COLUMNS)
        values = affect(sheet, unknown=[-2])
        values["expression_id"] = sheet.numbers("expression", 0, 7, unknown=_NO_CLASS, whole=True)
        box = np.column_stack([sheet.numbers(name) for name in _BOX])
        box[(box[:, 2:] <= 0).any(axis=1)] = np.nan
        boxes.append(np.hstack([box[:, :2], box[:, :2] + box[:, 2:]]))
        for start in range(0, len(sheet) + 1, _ROWS_AT_ONCE):
            some = sheet.slice(start, _ROWS_AT_ONCE)
            landmarks.append(five_points(some.points("facial_landmarks", 136)))
        names = pc.replace_substring(sheet.text(_COLUMNS[0], required=True), "\\", "/")
        files.append(FileRows(path, sheet.lines, names, with_split(values, split_of_file(path))))
    keys, rows, values = labels.by_key(files)
    place = {"box": np.vstack(boxes)[rows], "landmarks": np.vstack(landmarks)[rows]}
    labels.matcher.survey(paths[0], written := keys.to_pylist())
    labels.add(keys, values, source=labels.matcher.names(written), frame=0, **place)


def _read_arrays(folder: Path, ids: list[str], labels: Collector) -> None:
    """Read `<split>/annotations/<id>_exp.npy`, and the `_val`, `_aro` and `_lnd` files beside it."""
    ids = sorted(ids, key=lambda each: (len(each), each))
    values = {
        "expression_id": _column(folder, ids, "exp", 0, 7, _NO_CLASS),
        "valence": _column(folder, ids, "val", -1, 1, (-2,)),
        "arousal": _column(folder, ids, "aro", -1, 1, (-2,)),
    }
    # Each split numbers its photos afresh, so a key must include the split's folder.
    keys = [f"{folder.parent.name}/images/{each}.jpg" for each in ids]
    sources = labels.matcher.names(keys)
    points = np.full((len(ids), 136), np.nan, np.float32)
    for row, each in enumerate(ids):
        if sources[row] and (file := folder / f"{each}_lnd.npy").exists():
            points[row] = _load(file, 136)
    landmarks = five_points(points)
    # Points outside this release's small pictures were measured in the original photo, and are of no use.
    landmarks[((landmarks < 0) | (landmarks > _NPY_SIDE)).any(axis=1)] = np.nan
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
    """Read `count` numbers, never unpickling. `np.load` would parse the same header a million times."""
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
