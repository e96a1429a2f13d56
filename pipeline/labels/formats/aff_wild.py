"""Aff-Wild: `<split>/<valence or arousal>/<video>.txt`, with a value for each frame."""

from pathlib import Path

import numpy as np

from faceshard.pipeline.labels.collect import Labels
from faceshard.pipeline.labels.files import find, missing, split_of_folder
from faceshard.pipeline.labels.merge import Part
from faceshard.pipeline.labels.places import add_track
from faceshard.pipeline.labels.values import affect, laid_out, with_split
from faceshard.pipeline.tabular.sheet import NUMBER, word
from faceshard.pipeline.tabular.text import read_sheet

_EXAMPLE = "train/valence/105.txt"


def read(path: Path, labels: Labels) -> None:
    videos: dict[str, list[Path]] = {}
    for file in find(path, r".*\.(txt|csv)", _EXAMPLE):
        if word(file.parent.name) in ("valence", "arousal"):
            videos.setdefault(file.stem.lower(), []).append(file)
    if not videos:
        raise missing(path, _EXAMPLE)
    for files in videos.values():
        parts = [_part(file) for file in files]
        labels.count_lines(add_track(labels, files[0].stem, parts, ()), [len(part.ids) for part in parts])


def _part(file: Path) -> Part:
    names = [word(file.parent.name)]
    sheet = laid_out(read_sheet(file, names, first_cell=NUMBER, width=1), names)
    sheet.check_unbroken()
    values = with_split(affect(sheet, [-5], names), split_of_folder(file.parent.parent.name))
    return Part(file, sheet.lines, np.arange(1, len(sheet) + 1), values)
