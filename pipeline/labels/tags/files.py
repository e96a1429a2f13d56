"""Tag files: a table or JSON Lines, with a column for each task (wide) or a row for each tag (long)."""

import json
from collections.abc import Collection, Iterator
from functools import lru_cache, partial
from pathlib import Path
from typing import NamedTuple

from faceshard.errors import UsageError
from faceshard.pipeline.labels.tags.cells import TASKS, CellError, tags_in
from faceshard.pipeline.tabular.sheet import word
from faceshard.pipeline.tabular.text import MAX_BYTES, read_sheet

MAX_LINE_CHARACTERS = 2**20
# Where a file has several of one kind, the first is taken.
_FILE = ("source", "path", "file", "filename", "file_name", "video", "video_path", "video_name")
_SOURCE = (*_FILE, "video_id", "youtube_id", "name", "id")
_TASK = ("task", "aspect", "type", "kind", "category")
_TAG = ("tag", "tags", "label", "labels")
_JSON_LINES = (".jsonl", ".ndjson", ".json")
_DECODER = json.JSONDecoder(parse_constant=lambda _: None)  # Python writes a missing value as NaN


class Tagged(NamedTuple):
    line: int
    name: str
    task: str
    tags: tuple[str, ...] | None


class _Columns(NamedTuple):
    """By position."""

    source: int
    wide: dict[int, str]
    long: tuple[int, int] | None
    unused: list[str]


def read_tagged(path: Path, unused: set[str]) -> Iterator[Tagged]:
    """Adds the names of the columns that it passes over to `unused`."""
    line = 0
    try:
        for line, header, cells in (_objects if path.suffix.lower() in _JSON_LINES else _rows)(path):
            columns = _columns(header)
            unused.update(columns.unused)
            name = cells[columns.source]
            if type(name) not in (str, int) or not str(name).strip():
                raise CellError(f"{header[columns.source]} should name a video, but is empty or not text.")
            name = str(name).strip()
            for position, task in columns.wide.items():
                yield Tagged(line, name, task, tags_in(cells[position]))
            if columns.long:
                task_cell, tags = cells[columns.long[0]], tags_in(cells[columns.long[1]])
                if task_cell or tags:
                    yield Tagged(line, name, task_of(task_cell), tags)
    except CellError as error:
        raise UsageError(f"{path}, line {line}: {error}") from None


def task_of(cell: object) -> str:
    if task := TASKS.get(str(cell).strip().lower()):
        return task
    raise CellError(f"the task is {repr(cell or '')[:80]}, but it must be scenes, objects or actions.")


@lru_cache(64)
def _columns(header: tuple[str, ...]) -> _Columns:
    names = [word(name) for name in header]

    def first(wanted: Collection[str]) -> int | None:
        return next((names.index(name) for name in wanted if name in names), None)

    source, task, tag = first(_SOURCE), first(_TASK), first(_TAG)
    if source is None:
        raise CellError("nothing names the video. Call that column or key `source`.")
    wide = {position: TASKS[name] for position, name in enumerate(names) if name in TASKS}
    long = None if wide or task is None or tag is None else (task, tag)
    used = {source, *wide, *(long or ())}
    return _Columns(source, wide, long, [name for at, name in enumerate(header) if at not in used and name])


def _rows(path: Path) -> Iterator[tuple[int, tuple[str, ...], tuple[object, ...]]]:
    sheet = read_sheet(path, dict.fromkeys(("source", *TASKS.values(), *TASKS, *_SOURCE, *_TASK, *_TAG)))
    try:
        _columns(sheet.header)
    except CellError as error:
        sheet.fail(None, str(error))
    cells = zip(*(sheet.text(position).to_pylist() for position in range(len(sheet.header))), strict=True)
    for line, row in zip(sheet.lines.tolist(), cells, strict=True):
        yield line, sheet.header, row


def _objects(path: Path) -> Iterator[tuple[int, tuple[str, ...], tuple[object, ...]]]:
    try:
        if path.stat().st_size > MAX_BYTES:
            raise UsageError(f"{path} has more than {MAX_BYTES:,} bytes, which is the limit.")
        with path.open(encoding="utf-8-sig") as file:
            for line, text in enumerate(iter(partial(file.readline, MAX_LINE_CHARACTERS + 1), ""), 1):
                if text.strip():
                    fields = _object(text, f"{path}, line {line}")
                    yield line, tuple(fields), tuple(fields.values())
    except UnicodeError:
        raise UsageError(f"{path} is not UTF-8 text. Save it in the UTF-8 encoding.") from None
    except OSError as error:
        raise UsageError(f"{path} cannot be read: {error.strerror}.") from error


def _object(text: str, place: str) -> dict[str, object]:
    if len(text) > MAX_LINE_CHARACTERS:
        raise UsageError(f"{place}: it has more than {MAX_LINE_CHARACTERS:,} characters, which is the limit.")
    try:
        fields = _DECODER.decode(text)
    except (ValueError, RecursionError) as error:
        fields, cause = None, getattr(error, "msg", "it is too long or too deeply nested")
    else:
        cause = "it is no object"
    if not isinstance(fields, dict):
        example = '{"source": "a.mp4", "scenes": ["beach"]}'
        raise UsageError(f"{place}: {cause}. Each line should be one JSON object, such as {example}.")
    return fields
