"""BP4D and BP4D+: `F001_T1.csv` for occurrence, and `AU06/F001_T1_AU06.csv` for intensity."""

import re
from pathlib import Path

import numpy as np

from faceshard.pipeline.labels.collect import Labels
from faceshard.pipeline.labels.files import find
from faceshard.pipeline.labels.merge import Part
from faceshard.pipeline.labels.places import frame_keys, moving, refuse_loose_pictures
from faceshard.pipeline.labels.values import UNIT_NAMES, frame_numbers, laid_out, occurrence, unit_of
from faceshard.pipeline.tabular.sheet import NUMBER, Sheet, word
from faceshard.pipeline.tabular.text import read_sheet

_FILE = r"([FM]\d{3})_(T\d+)(?:_(AU\d\d?)\w*|_int\w*)?\.csv"
_USUAL = {f"au{unit}" for unit in (1, 2, 4, 6, 7, 10, 12, 14, 15, 17, 23, 24)}
_OF_PLUS = (1, 2, 4, 5, 6, 7, *range(9, 21), 22, 23, 24, *range(27, 40))
_OCCLUDED = 99  # the last column, which is no action unit
_UNKNOWN = [9]


def read(path: Path, labels: Labels) -> None:
    tasks: dict[tuple[str, str], list[Part]] = {}
    coded: set[str] = set()
    for file in find(path, _FILE, "AU_OCC/F001_T1.csv"):
        subject, task, named = re.findall(_FILE, file.name, re.IGNORECASE)[0]
        unit = unit_of(word(named)) or unit_of(word(file.parent.name))
        part = _intensity(file, unit) if unit else _occurrence(file, coded)
        tasks.setdefault((subject.upper(), task.upper()), []).append(part)
    for (subject, task), parts in tasks.items():
        name = f"{subject}/{task}"
        numbers, values = labels.repeats.merge(parts, f"{name}/{{}}".format)
        values = {column: each for column, each in values.items() if column in coded or "_" in column}
        for column in [column for column in values if "_" in column]:
            # Occurrence was coded apart from intensity, so one does not give the other.
            values.setdefault(column.removesuffix("_intensity"), np.full(len(numbers), np.nan))
        if not (source := moving(labels, name, f"{subject}_{task}")):
            refuse_loose_pictures(labels, name)
        frames = numbers - bool(source and source.kind == "video") + labels.recipe.frame_offset
        keys = frame_keys(name, numbers, digits=0, end="")
        labels.add(keys, values, source=source and source.name, frame=frames, subject=subject)


def _intensity(file: Path, unit: int) -> Part:
    columns = ("frame", "intensity")
    sheet = laid_out(read_sheet(file, columns, first_cell=NUMBER, width=2), columns)
    values = sheet.numbers("intensity", 0, 5, unknown=_UNKNOWN, whole=True)
    return Part(file, sheet.lines, frame_numbers(sheet, "frame"), {f"au{unit}_intensity": values})


def _occurrence(file: Path, coded: set[str]) -> Part:
    """Adds the action units that the file codes to `coded`."""
    sheet, units = _units(read_sheet(file, UNIT_NAMES | {"frame"}, first_cell=NUMBER))
    sheet.check_width(len(units) + 1)
    sheet = sheet.named(["frame", *(f"au{unit}" for unit in units)])
    values = {name: occurrence(sheet, name, _UNKNOWN) for name in sheet.names[1:]}
    hidden = values.pop(f"au{_OCCLUDED}", np.zeros(len(sheet))) == 1
    for name, column in values.items():
        # A header of every number from 0 to 99 does not say which were coded, and zeros do not prove it.
        if len(units) < _OCCLUDED or (column == 1).any() or (name in _USUAL and (column == 0).any()):
            coded.add(name)
        column[hidden] = np.nan
    return Part(file, sheet.lines, frame_numbers(sheet, "frame"), values)


def _units(sheet: Sheet) -> tuple[Sheet, list[int]]:
    """The rows below the header, and the unit of each column after the frame's, whose own cell may say 1."""
    if sheet.names:
        named = [unit_of(name) or unit_of(f"au{name}") or 0 for name in sheet.names[1:]]
        if 0 in named:
            sheet.fail(None, "the header should name the frame, and then only action units.")
        return sheet, named
    top = [column[0].as_py() or "" for column in sheet.columns[1:]]
    units = [unit_of(f"au{cell.removesuffix('.0')}") or 0 for cell in top]
    if units and 0 not in units and set(units) - {1, 9}:
        if len(set(units)) < len(units):
            sheet.fail(0, "the header names an action unit twice.")
        return sheet.slice(1, len(sheet)), units
    if len(top) not in (_OCCLUDED, len(_OF_PLUS)):
        sheet.fail(0, "expected a header of action units' numbers, such as 0,1,2,3.")
    return sheet, list(_OF_PLUS if len(top) == len(_OF_PLUS) else range(1, _OCCLUDED + 1))
