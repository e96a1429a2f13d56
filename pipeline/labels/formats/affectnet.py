"""AffectNet: `training.csv` and `validation.csv`, or four NumPy files for each photo."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow.compute as pc

from faceshard.errors import UsageError
from faceshard.pipeline.labels.collect import Labels
from faceshard.pipeline.labels.files import missing, split_of_file, walk
from faceshard.pipeline.labels.formats import affectnet_npy
from faceshard.pipeline.labels.places import refuse_sequences
from faceshard.pipeline.labels.values import affect, five_points, laid_out, with_split
from faceshard.pipeline.tabular.text import read_sheet

_NAMES = ("neutral", "happiness", "sadness", "surprise", "fear", "disgust", "anger", "contempt")
_BOX = ("face_x", "face_y", "face_width", "face_height")
_COLUMNS = ("subdirectory_filepath", *_BOX, "facial_landmarks", "expression", "valence", "arousal")
_ROWS_AT_ONCE = 2000


def read(path: Path, labels: Labels) -> None:
    refuse_sequences(labels)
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
            affectnet_npy.read(folder, ids, labels)
    elif lists:
        _read_lists(sorted(lists), labels)
    else:
        raise missing(path, "training.csv or train_set/annotations/0_exp.npy")


def _read_lists(paths: list[Path], labels: Labels) -> None:
    files, boxes, landmarks = [], [], []
    for path in paths:
        sheet = read_sheet(path, _COLUMNS, first_cell=r"[^,;|\t]+\.[a-z]{3,4}", width=len(_COLUMNS))
        sheet = laid_out(sheet, _COLUMNS)
        values = affect(sheet, unknown=[-2])
        values["expression_id"] = sheet.numbers(
            "expression", 0, 7, unknown=affectnet_npy.NO_CLASS, whole=True
        )
        box = np.column_stack([sheet.numbers(name) for name in _BOX])
        box[(box[:, 2:] <= 0).any(axis=1)] = np.nan
        boxes.append(np.hstack([box[:, :2], box[:, :2] + box[:, 2:]]))
        for start in range(0, len(sheet) + 1, _ROWS_AT_ONCE):
            some = sheet.slice(start, _ROWS_AT_ONCE)
            landmarks.append(five_points(some.points("facial_landmarks", 136)))
        names = pc.replace_substring(sheet.text(_COLUMNS[0], required=True), "\\", "/")
        files.append((replace(sheet, columns=()), names, with_split(values, split_of_file(path))))
    keys, rows, values = labels.by_key(files)
    sources = [source and source.name for source in map(labels.matcher.one, keys.to_pylist())]
    place = {"box": np.vstack(boxes)[rows], "landmarks": np.vstack(landmarks)[rows]}
    labels.add(keys, values, source=sources, frame=0, **place)
