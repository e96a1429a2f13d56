"""Aff-Wild2: `<task>/<split>/<video>.txt`, with a header and then a line for each frame."""

import re
from pathlib import Path

import numpy as np

from faceshard.errors import UsageError
from faceshard.pipeline.labels.collect import Labels
from faceshard.pipeline.labels.files import find, split_of_folder
from faceshard.pipeline.labels.merge import Part
from faceshard.pipeline.labels.places import add_track
from faceshard.pipeline.labels.values import (
    EXPRESSION_NAMES,
    UNIT_NAMES,
    Values,
    affect,
    laid_out,
    occurrence,
    unit_of,
    with_split,
)
from faceshard.pipeline.tabular.sheet import NUMBER, Sheet, word
from faceshard.pipeline.tabular.text import read_sheet
from faceshard.vocabulary import ABAW_ACTION_UNITS, ABAW_EXPRESSIONS

_EXAMPLE = "VA_Estimation_Challenge/Train_Set/video1.txt"
_KNOWN = dict.fromkeys(("valence", "arousal", "expression", "label", *EXPRESSION_NAMES, *UNIT_NAMES)).keys()
_UNITS_OF_2020 = (1, 2, 4, 6, 12, 15, 20, 25)
TASK_FOLDER = re.compile(r"(va|expr|au)(_set|_\w+_challenge)?")


def read(path: Path, labels: Labels) -> None:
    files = find(path, r"(?!readme|licen[cs]e).*\.(txt|csv)", _EXAMPLE, any_name=True)
    for folder in dict.fromkeys(file.parent for file in files):
        if TASK_FOLDER.fullmatch(word(folder.parent.name)) and not split_of_folder(folder.name):
            raise UsageError(f"{folder} is not named after a split, such as Train_Set or Validation_Set.")
    # Beside the split folders lie lists of other kinds, such as the multi-task challenge's.
    files = [file for file in files if split_of_folder(file.parent.name)] or files
    tracks: dict[str, list[Path]] = {}
    for file in files:
        tracks.setdefault(file.stem.lower(), []).append(file)
    for own in tracks.values():
        parts: list[Part] = []
        firsts: dict[str, Path] = {}
        for file in own:
            task, sheet, values = _file(file, labels)
            if firsts.setdefault(task, file).parents[1] != file.parents[1]:
                raise UsageError(
                    f"{firsts[task]} and {file} label the same task of one video. Give one edition's folder."
                )
            values = with_split(values, split_of_folder(file.parent.name))
            parts.append(Part(file, sheet.lines, np.arange(1, len(sheet) + 1), values))
        source = add_track(labels, own[0].stem, parts, tracks.keys())
        labels.count_lines(source, [len(part.ids) for part in parts])


def _file(file: Path, labels: Labels) -> tuple[str, Sheet, Values]:
    folders = [match[1] for folder in file.parents[:2] if (match := TASK_FOLDER.fullmatch(word(folder.name)))]
    sheet = read_sheet(file, _KNOWN, first_cell=NUMBER, wider=True)
    task = _task_of(sheet) or next(iter(folders), None)
    if task is None:
        raise UsageError(f"{file}: neither its header nor its folder names a task, as in {_EXAMPLE}.")
    if not len(sheet):
        sheet.fail(None, "there is no label below the header.")
    sheet.check_unbroken()
    if task == "va":
        return task, sheet, affect(laid_out(sheet, ("valence", "arousal")), unknown=[-5])
    return task, sheet, _expressions(sheet, labels) if task == "expr" else _units(sheet)


def _task_of(sheet: Sheet) -> str | None:
    for name in sheet.names:
        if name in _KNOWN:
            return "va" if name in ("valence", "arousal") else "au" if unit_of(name) else "expr"
    return None


def _expressions(sheet: Sheet, labels: Labels) -> Values:
    names = tuple(EXPRESSION_NAMES.get(name, name) for name in sheet.names)
    if len(names) <= 1:
        names = ABAW_EXPRESSIONS
    elif names not in (ABAW_EXPRESSIONS, ABAW_EXPRESSIONS[:-1]):  # the 2020 edition has no Other
        sheet.fail(None, f"the header should be {', '.join(ABAW_EXPRESSIONS)}.")
    labels.expressions.update(enumerate(names))
    sheet.check_width(1)
    ids = sheet.named(["expression"]).numbers("expression", 0, len(names) - 1, unknown=[-1], whole=True)
    return {"expression_id": ids}


def _units(sheet: Sheet) -> Values:
    units = [unit_of(name) for name in sheet.names]
    if None in units:
        sheet.fail(None, "the header should name only action units, such as AU1.")
    if not units:
        units = [*(_UNITS_OF_2020 if len(sheet.columns) == len(_UNITS_OF_2020) else ABAW_ACTION_UNITS)]
    sheet.check_width(len(units))
    sheet = sheet.named([f"au{unit}" for unit in units])
    return {name: occurrence(sheet, name, unknown=[-1]) for name in sheet.names}
