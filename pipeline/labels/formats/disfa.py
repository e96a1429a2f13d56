"""DISFA: `SN001/SN001_au1.txt`, with a frame and an intensity on each line."""

import re
from collections.abc import Collection
from pathlib import Path

import numpy as np

from faceshard.pipeline.labels.collect import Collector, FileRows
from faceshard.pipeline.labels.files import find
from faceshard.pipeline.labels.paths import parts_of, stem_of
from faceshard.pipeline.labels.values import active, frame_numbers, laid_out
from faceshard.pipeline.tabular import NUMBER, read_sheet
from faceshard.workers.decode.source import Source

_FILE = r"(SN\d+)_au0?([1-9]\d?)\.(txt|csv)"


def read(path: Path, labels: Collector) -> None:
    subjects: dict[str, list[FileRows]] = {}
    for file in find(path, _FILE, "SN001/SN001_au1.txt"):
        subject, unit, _ = re.findall(_FILE, file.name, re.IGNORECASE)[0]
        rows = read_intensities(file, int(unit))
        # The first line is the first frame, whether the file calls it 0 or 1.
        subjects.setdefault(subject.upper(), []).append(rows._replace(ids=rows.ids + (0 in rows.ids)))
    cameras = _cameras(labels)
    for subject, files in subjects.items():
        keys, numbers, values = labels.by_frame(subject, files)
        for name in list(values):
            values[name.removesuffix("_intensity")] = active(values[name], labels.recipe.active_from)
        views = cameras.get(subject.lower(), {})
        sources = [labels.matcher.only(f"{subject} {side}".strip(), each) for side, each in views.items()]
        if not sources:
            labels.matcher.refuse_loose_pictures(subject)
        for source in sources or [None]:
            frames = labels.frames_in(source, numbers)
            labels.add(keys, values, source=source and source.name, frame=frames, subject=subject)
            labels.count_lines(source, [int(each.ids.max(initial=0)) for each in files])


def read_intensities(file: Path, unit: int, unknown: Collection[float] = ()) -> FileRows:
    """Read one action unit's intensity in each frame. BP4D has the same kind of file."""
    columns = ("frame", "intensity")
    sheet = laid_out(read_sheet(file, columns, first_cell=NUMBER, width=2), columns)
    numbers = frame_numbers(sheet, "frame")
    intensity = sheet.numbers("intensity", 0, 5, unknown=unknown, whole=True).astype(np.float32)
    return FileRows(file, sheet.lines, numbers, {f"au{unit}_intensity": intensity})


def _cameras(labels: Collector) -> dict[str, dict[str, list[Source]]]:
    """Group the sources by subject and then by camera. A subject's labels apply to both cameras."""
    cameras: dict[str, dict[str, list[Source]]] = {}
    for source in labels.matcher.sources.values():
        if source.kind != "photo":
            *_, folder, file = ["", "", *parts_of(source.location)]
            if subject := re.search(r"sn\d+", stem_of(file)):
                camera = re.findall("left|right", f"{file} {folder}") or [""]
                cameras.setdefault(subject[0], {}).setdefault(camera[0], []).append(source)
    return cameras
