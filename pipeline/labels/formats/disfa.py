"""DISFA: `SN001/SN001_au1.txt`, with a frame and an intensity on each line."""

import re
from pathlib import Path

import numpy as np

from faceshard.pipeline.labels.collect import Labels
from faceshard.pipeline.labels.files import find
from faceshard.pipeline.labels.merge import Part
from faceshard.pipeline.labels.places import frame_keys, frames_in, refuse_loose_pictures
from faceshard.pipeline.labels.sources import only, parts_of, stem_of
from faceshard.pipeline.labels.values import active, frame_numbers, laid_out
from faceshard.pipeline.tabular.sheet import NUMBER
from faceshard.pipeline.tabular.text import read_sheet
from faceshard.workers.decode.source import Source

_FILE = r"(SN\d+)_au0?([1-9]\d?)\.(txt|csv)"
_COLUMNS = ("frame", "intensity")


def read(path: Path, labels: Labels) -> None:
    subjects: dict[str, list[Part]] = {}
    for file in find(path, _FILE, "SN001/SN001_au1.txt"):
        subject, unit, _ = re.findall(_FILE, file.name, re.IGNORECASE)[0]
        subjects.setdefault(subject.upper(), []).append(_part(file, unit))
    cameras = _cameras(labels)
    for subject, parts in subjects.items():
        numbers, values = labels.repeats.merge(parts, f"{subject}/{{}}".format)
        values |= {
            n.removesuffix("_intensity"): active(v, labels.recipe.active_from) for n, v in values.items()
        }
        keys = frame_keys(subject, numbers, digits=0, end="")
        sources = [only(subject, views) for views in cameras.get(subject.lower(), {}).values()]
        if not sources:
            refuse_loose_pictures(labels, subject)
        for source in sources or [None]:
            frames = frames_in(labels, source, numbers)
            labels.add(keys, values, source=source and source.name, frame=frames, subject=subject)
            labels.count_lines(source, [int(part.ids.max(initial=0)) for part in parts])


def _part(file: Path, unit: str) -> Part:
    sheet = laid_out(read_sheet(file, _COLUMNS, first_cell=NUMBER, width=2), _COLUMNS)
    numbers = frame_numbers(sheet, "frame")
    intensity = sheet.numbers("intensity", 0, 5, whole=True).astype(np.float32)
    # The first line is the first frame, whether the file calls it 0 or 1.
    return Part(file, sheet.lines, numbers + (0 in numbers), {f"au{unit}_intensity": intensity})


def _cameras(labels: Labels) -> dict[str, dict[str, list[Source]]]:
    """Each subject's sources, by camera: one label holds for both views."""
    cameras: dict[str, dict[str, list[Source]]] = {}
    for source in labels.matcher.sources.values():
        if source.kind != "photo":
            *_, folder, file = ["", "", *parts_of(source.location)]
            if subject := re.search(r"sn\d+", stem_of(file)):
                camera = re.findall("left|right", f"{file} {folder}") or [""]
                cameras.setdefault(subject[0], {}).setdefault(camera[0], []).append(source)
    return cameras
