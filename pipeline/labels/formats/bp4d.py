"""BP4D and BP4D+: `F001_T1.csv` for occurrence, and `AU06/F001_T1_AU06.csv` for intensity."""

import re
from pathlib import Path

import numpy as np

from faceshard.pipeline.labels.collect import Collector, FileRows
from faceshard.pipeline.labels.files import find
from faceshard.pipeline.labels.formats.disfa import read_intensities
from faceshard.pipeline.labels.values import UNIT_NAMES, frame_numbers, occurrence, unit_of
from faceshard.pipeline.tabular import NUMBER, Sheet, read_sheet, word

_FILE = r"([FM]\d{3})_(T\d+)(?:_(AU\d\d?)\w*|_int\w*)?\.csv"
_USUAL = {f"au{unit}" for unit in (1, 2, 4, 6, 7, 10, 12, 14, 15, 17, 23, 24)}
_OF_PLUS = (1, 2, 4, 5, 6, 7, *range(9, 21), 22, 23, 24, *range(27, 40))
_OCCLUDED = 99  # the last column, which is no action unit
_UNKNOWN = [9]


def read(path: Path, labels: Collector) -> None:
    tasks: dict[tuple[str, str], list[FileRows]] = {}
    coded: set[str] = set()
    for file in find(path, _FILE, "AU_OCC/F001_T1.csv"):
        subject, task, named = re.findall(_FILE, file.name, re.IGNORECASE)[0]
        unit = unit_of(word(named)) or unit_of(word(file.parent.name))
        rows = read_intensities(file, unit, _UNKNOWN) if unit else _occurrence(file, coded)
        tasks.setdefault((subject.upper(), task.upper()), []).append(rows)
    for (subject, task), files in tasks.items():
        name = f"{subject}/{task}"
        keys, numbers, values = labels.by_frame(name, files)
        values = {column: each for column, each in values.items() if column in coded or "_" in column}
        for column in [column for column in values if "_" in column]:
            # Occurrence was coded apart from intensity, so a unit that has only an intensity is unknown.
            values.setdefault(column.removesuffix("_intensity"), np.full(len(numbers), np.nan))
        if not (source := labels.matcher.video(name, f"{subject}_{task}")):
            labels.matcher.refuse_loose_pictures(name)
        frames = numbers - bool(source and source.kind == "video") + labels.recipe.frame_offset
        labels.add(keys, values, source=source and source.name, frame=frames, subject=subject)


def _occurrence(file: Path, coded: set[str]) -> FileRows:
    """Read a file of occurrences, and add the action units that it codes to `coded`."""
    sheet, units = _units(read_sheet(file, UNIT_NAMES | {"frame"}, first_cell=NUMBER))
    sheet.check_width(len(units) + 1)
    sheet = sheet.named(["frame", *(f"au{unit}" for unit in units)])
    values = {name: occurrence(sheet, name, _UNKNOWN) for name in sheet.names[1:]}
    hidden = values.pop(f"au{_OCCLUDED}", np.zeros(len(sheet))) == 1
    for name, column in values.items():
        # A header that lists all 99 units does not say which were coded, and a column of zeros may not be.
        if len(units) < _OCCLUDED or (column == 1).any() or (name in _USUAL and (column == 0).any()):
            coded.add(name)
        column[hidden] = np.nan
    return FileRows(file, sheet.lines, frame_numbers(sheet, "frame"), values)


def _units(sheet: Sheet) -> tuple[Sheet, list[int]]:
    """Return the rows below the header, and the action unit of each column but the first.

    The header may be names, bare numbers or missing. The first column is the frame, even if it is headed 1.
    """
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
