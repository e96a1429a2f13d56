"""s-Aff-Wild2: a list for each split, with a picture and its 15 labels on each line."""

from pathlib import Path

import numpy as np

from faceshard.pipeline.labels.collect import Labels
from faceshard.pipeline.labels.files import SPLITS, find, split_of_file
from faceshard.pipeline.labels.formats.aff_wild2 import TASK_FOLDER
from faceshard.pipeline.labels.places import PICTURE, add_track, listed_tracks
from faceshard.pipeline.labels.values import Values, affect, laid_out, occurrence, with_split
from faceshard.pipeline.tabular.sheet import Sheet, word
from faceshard.pipeline.tabular.text import read_sheet
from faceshard.vocabulary import ABAW_ACTION_UNITS, ABAW_EXPRESSIONS

_UNITS = tuple(f"au{unit}" for unit in ABAW_ACTION_UNITS)
_COLUMNS = ("image", "valence", "arousal", "expression", *_UNITS)
_LIST = rf"(.*[\W_])?({'|'.join(SPLITS)})([\W_].*)?\.(txt|csv)"


def read(path: Path, labels: Labels) -> None:
    labels.expressions.update(enumerate(ABAW_EXPRESSIONS))
    files = find(path, _LIST, "training_set_annotations.txt", any_name=True)
    # Aff-Wild2's files may lie beside the lists, and a video may be called `test_1`.
    files = [file for file in files if not TASK_FOLDER.fullmatch(word(file.parent.parent.name))] or files
    tracks = listed_tracks([_file(file) for file in files])
    others = {name.lower() for name in tracks}
    for name, parts in tracks.items():
        add_track(labels, name, parts, others, named=True)


def _file(file: Path) -> tuple[Sheet, Values]:
    sheet = read_sheet(file, (*_COLUMNS, "aus"), first_cell=PICTURE, width=len(_COLUMNS), wider=True)
    split = split_of_file(file)
    if len(sheet.columns) == 1 and ("valence" in sheet.names or split == "test"):  # a list to be filled in
        blank: Values = dict.fromkeys(
            ("valence", "arousal", "expression_id", *_UNITS), np.full(len(sheet), np.nan)
        )
        return sheet.named(["image"]), with_split(blank, split or "test")
    sheet = laid_out(sheet, _COLUMNS)
    values = affect(sheet, unknown=[-5])
    values["expression_id"] = sheet.numbers("expression", 0, 7, unknown=[-1], whole=True)
    values |= {unit: occurrence(sheet, unit, unknown=[-1]) for unit in _UNITS}
    return sheet, with_split(values, split)
