"""Reading the tags, or the name of a task, from one cell of a tag file."""

import ast
import json
import re
import unicodedata
from contextlib import suppress
from functools import lru_cache

from faceshard.pipeline.tabular import NOTHING
from faceshard.vocabulary import TAG_TASKS

TASKS = {name: task for task in TAG_TASKS for name in (task, task.removesuffix("s"))}
"""The task that each name means. A task may be written in the singular or the plural."""

MAX_CHARACTERS = 200
_INVISIBLE = re.compile("[\N{ZERO WIDTH SPACE}\N{ZERO WIDTH NO-BREAK SPACE}\N{SOFT HYPHEN}]")
_REMEMBERED = 2**18


class CellError(Exception):
    """A cell is wrong. The caller adds the file and the line to the message."""


def task_of(cell: object) -> str:
    if task := TASKS.get(str(cell).strip().lower()):
        return task
    raise CellError(f"the task is {repr(cell or '')[:80]}, but it must be scenes, objects or actions.")


@lru_cache(_REMEMBERED)
def normalised(tag: str) -> str:
    """Return the tag in lower case and Unicode's NFKC form, with single spaces."""
    tag = " ".join(unicodedata.normalize("NFKC", _INVISIBLE.sub("", tag)).casefold().split())
    if len(tag) > MAX_CHARACTERS:
        raise CellError(f"the tag {tag[:40]!r}... has more than {MAX_CHARACTERS} characters, the limit.")
    if re.search("[\0-\x1f\ud800-\udfff]", tag):
        raise CellError(f"the tag {tag!a} has a character that is not text.")
    return tag


def tags_in(cell: object) -> tuple[str, ...] | None:
    """Return a cell's tags, or None if it is not labelled. Only an empty list means that no tag applies."""
    if cell is None:
        return None
    if isinstance(cell, str):
        return _in_text(cell)
    items = cell if isinstance(cell, list) else [cell]
    for item in items:
        if type(item) not in (str, int):
            raise CellError(f"a tag must be text, but one is {repr(item)[:80]}.")
    return tuple(tag for item in items if (tag := normalised(str(item))))


@lru_cache(_REMEMBERED)
def _in_text(text: str) -> tuple[str, ...] | None:
    text = text.strip()
    if text.startswith("["):
        return tags_in(_list_in(text))
    return None if text.lower() in NOTHING else tags_in(re.split(r"[;|,\r\n]", text)) or None


def _list_in(text: str) -> object:
    """Parse a list as JSON, pandas or NumPy writes it, or without quotes as DuckDB does."""
    if re.fullmatch(r"""\[[^][{}'"]*]""", text):
        return text[1:-1].split(",")
    with suppress(ValueError, RecursionError):
        return json.loads(text)
    # NumPy writes no commas between strings. They are added, or Python would join the strings into one.
    with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        return ast.literal_eval(re.sub(r"""(?<=[^\s,[]['"])\s+(?=['"])""", ", ", text))
    raise CellError(f'{text[:80]!r} is not a list such as ["dog", "ball"].')
