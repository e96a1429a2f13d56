"""What each column of the user's own table means."""

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from faceshard.errors import UsageError
from faceshard.pipeline.labels.collect import Collector
from faceshard.pipeline.labels.files import SPLITS
from faceshard.pipeline.labels.values import (
    EXPRESSION_NAMES,
    MAX_FRAME,
    SPLIT_ORDER,
    UNIT_NAMES,
    Floats,
    Values,
    active,
    affect,
    occurrence,
    tasks_of,
    unit_of,
)
from faceshard.pipeline.tabular import NUMBER, Sheet, matches, word
from faceshard.schemas.tables import TASK_SPLITS
from faceshard.vocabulary import EXPRESSIONS

_FILES = ("video", "file", "filename", "file_name", "path", "file_path", "filepath", "image", "photo")
_IDS = ("video_name", "video_id", "video_path", "image_name", "image_path", "clip", "name")
_FRAMES = ("frame", "frame_number", "frame_index", "frame_id", "frame_idx", "frame_no")
_SUBJECTS = ("subject", "subject_id", "participant", "participant_id")
_UNITS_OF_TIME = {"": 1, "_s": 1, "_sec": 1, "_seconds": 1, "_ms": 1000}
_STARTS, _ENDS = (
    {
        f"{name}{time}{unit}": per
        for name in names
        for time in ("", "_time")
        for unit, per in _UNITS_OF_TIME.items()
    }
    for names in (("start", "begin", "onset"), ("end", "stop", "offset"))
)
_EXPRESSIONS = ("expression", "emotion")
_CORNERS = ("x1", "y1", "x2", "y2")
_LABELS = ("valence", "arousal", *_EXPRESSIONS, "split")
KNOWN = dict.fromkeys(
    ("source", "frame", *_LABELS, *_FILES, *_IDS, *_FRAMES, *_SUBJECTS, *_STARTS, *_ENDS, *UNIT_NAMES)
).keys()


class Columns:
    """Reads each kind of column under any of its usual names, and remembers which columns were read."""

    def __init__(self, sheet: Sheet) -> None:
        self.sheet, self._used = sheet, set[str]()

    def _find(self, *names: str) -> str | None:
        if name := self.sheet.find(*names):
            self._used.add(name)
        return name

    def _points(self, name: str, count: int) -> Floats:
        if self._find(name):
            return self.sheet.points(name, count)
        return np.full((len(self.sheet), count), np.nan, np.float32)

    def names(self) -> pa.ChunkedArray:
        if not (name := self._find("source") or self._find(*_FILES) or self._find(*_IDS)):
            self.sheet.fail(None, "no column names the video or photo. Call it source, video, image or file.")
        return self.sheet.text(name, required=True)

    def frames(self) -> Floats:
        return self.sheet.numbers(self._find(*_FRAMES), 0, MAX_FRAME, whole=True)

    def spans(self) -> tuple[Floats, Floats]:
        start, end = self._find(*_STARTS), self._find(*_ENDS)
        if not (start or end):
            return np.full(len(self.sheet), np.nan), np.full(len(self.sheet), np.nan)
        if not (start and end):
            self.sheet.fail(None, "a span of time needs both a start_time and an end_time column.")
        starts, ends = self._seconds(start) / _STARTS[start], self._seconds(end) / _ENDS[end]
        self.sheet.refuse(np.isnan(starts) != np.isnan(ends), end, "but a span needs a start and an end.")
        self.sheet.refuse(ends <= starts, end, "which is not after the start.")
        return starts, ends

    def _seconds(self, name: str) -> Floats:
        cells = self.sheet.text(name)
        clock = r"(?:(?P<hours>\d{1,9}):)?(?P<minutes>\d{1,9}):(?P<seconds>[0-5]\d(?:[.,]\d+)?)"
        on_clock = matches(cells, clock)
        seconds = self.sheet.only(name, ~on_clock).numbers(name, 0).copy()
        times = pc.extract_regex(cells.filter(on_clock), clock).to_pylist()
        for row, time in zip(np.flatnonzero(on_clock), times, strict=True):
            whole, _, fraction = time["seconds"].replace(",", ".").partition(".")
            total = int(time["hours"] or 0) * 3600 + int(time["minutes"]) * 60 + int(whole)
            seconds[row] = float(f"{total}.{fraction}")  # through text, so that 1:01.1 equals 61.1 exactly
        return seconds

    def people(self) -> pa.ChunkedArray:
        return self.sheet.choices(self._find("person"), {"left": "left", "right": "right", "main": None})

    def subjects(self) -> pa.ChunkedArray:
        return self.sheet.text(self._find(*_SUBJECTS))

    def faces(self) -> tuple[Floats, Floats]:
        """Return the boxes, [rows, 4], and the landmarks, [rows, 10]."""
        boxes = self._points("box", 4)
        if set(_CORNERS) & set(self.sheet.names):
            self._used.update(_CORNERS)
            boxes = np.column_stack([self.sheet.numbers(corner) for corner in _CORNERS])
        unknown = np.isnan(boxes)
        partial = np.logical_and(unknown.any(axis=1), ~unknown.all(axis=1))
        inverted = (boxes[:, 2:] <= boxes[:, :2]).any(axis=1)
        self.sheet.fail_where(partial | inverted, "a box is x1, y1, x2, y2, with x1 < x2 and y1 < y2.")
        return boxes, self._points("landmarks", 10)

    def values(self, labels: Collector) -> Values:
        sheet = self.sheet
        values = affect(sheet, [-5, -2], [name for name in ("valence", "arousal") if self._find(name)])
        if name := self._find(*_EXPRESSIONS) or self._find("expression_id") or self._find("label"):
            values["expression_id"] = self._expressions(name, labels)
        for name in sheet.names:
            if unit := unit_of(name.removesuffix("_intensity")):
                is_intensity = name.endswith("_intensity")
                column = f"au{unit}{'_intensity' * is_intensity}"
                if column in values:
                    sheet.fail(None, f"two columns mean {column}. Remove one.")
                self._used.add(name)
                unknown = [-1, 9, 999]
                values[column] = (
                    sheet.numbers(name, 0, 5, unknown=unknown, whole=True)
                    if is_intensity
                    else occurrence(sheet, name, unknown)
                )
        for name in [name for name in values if name.endswith("_intensity")]:
            occurs = active(values[name], labels.recipe.active_from)
            values.setdefault(name.removesuffix("_intensity"), occurs)
        ranks = {name: float(SPLIT_ORDER.index(split)) for name, split in SPLITS.items()}
        for task in tasks_of(values) or TASK_SPLITS:
            if name := self._find(task) or self._find("split"):
                values[task] = sheet.choices(name, ranks).to_numpy()
        if not values and not self._used.intersection(_SUBJECTS):
            sheet.fail(
                None, "no column holds labels. They are called valence, arousal, expression, au1 and so on."
            )
        return values

    def _expressions(self, name: str, labels: Collector) -> Floats:
        """Read expressions as positions in `labels.expressions`, or else in the built-in list of names."""
        own = [EXPRESSION_NAMES.get(word(each), word(each)) for each in labels.recipe.expressions]
        if len(set(own)) < len(own) or "" in own or len(own) > 1000:
            raise UsageError("labels.expressions should hold up to 1,000 names, each once.")
        names = own or EXPRESSIONS
        cells = self.sheet.text(name)
        numbered = matches(cells, NUMBER)
        if not own:
            advice = "Write names, or list them in labels.expressions."
            cause = f"but ids mean other things in each dataset. {advice}"
            self.sheet.refuse(numbered & ~matches(cells, r"-1(\.0)?"), name, cause)
        places = {each: float(index) for index, each in enumerate(names)}
        synonyms = {other: places[each] for other, each in EXPRESSION_NAMES.items() if each in places}
        ids = np.fmin(
            self.sheet.only(name, numbered).numbers(name, 0, len(names) - 1, unknown=[-1], whole=True),
            self.sheet.only(name, ~numbered).choices(name, {"unknown": None} | synonyms | places).to_numpy(),
        )
        used = range(len(own)) if own else np.unique(ids[~np.isnan(ids)]).astype(int).tolist()
        labels.expressions.update({index: names[index] for index in used})
        return ids

    def unused(self) -> list[str]:
        """Return a note that lists the columns not read. Stop if one of them seems to hold a time."""
        spare = [name for name in self.sheet.names if name and name not in self._used]
        if not self._used.intersection((*_FRAMES, *_STARTS)):
            for name in spare:
                if re.search(r"(^|_)(frame|time|timestamp|start|begin|second|seconds|sec|ms|t)(_|$)", name):
                    self.sheet.fail(
                        None,
                        f"the column {name} seems to say when a label holds. Give frame, or start_time and "
                        "end_time in seconds, or remove it if each label is for a whole video.",
                    )
        return [f"Columns of {self.sheet.path} that are not used: {', '.join(spare)}."] if spare else []
