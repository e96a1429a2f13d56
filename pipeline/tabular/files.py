"""The limits and errors that apply to every file of a user's, and the reader of JSON Lines."""

import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TextIO

import chardet
import pyarrow as pa

from faceshard.errors import UsageError

MAX_BYTES = 2 * 2**30
MAX_JSON_LINE = 2**20

# A table has too few accented letters to tell one code page from another, so only one is allowed.
_ENCODINGS = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252")
_ANOTHER_SCRIPT = re.compile(rb"[\xa1-\xff]{4}")  # no Western word has four accented letters in a row
_DECODER = json.JSONDecoder(parse_constant=lambda _: None)  # Python writes a missing value as NaN


def check_limit(place: Path | str, count: int, most: int, what: str) -> None:
    if count > most:
        raise UsageError(f"{place} has more than {most:,} {what}, which is the limit.")


def encoding_of(data: bytes) -> str:
    if data.isascii() and b"\0" not in data:  # chardet would add a third to the time that a table takes
        return "ascii"
    # Without the line ends, chardet takes a final é of Windows-1252 for UTF-8 that was cut short.
    found = chardet.detect(data + b"\n\n", max_bytes=MAX_BYTES + 2, include_encodings=_ENCODINGS)
    return found["encoding"] or "utf-8-sig"


def open_text(path: Path) -> TextIO:
    check_limit(path, path.stat().st_size, MAX_BYTES, "bytes")
    encoding = encoding_of(data := path.read_bytes())
    if encoding == "Windows-1252" and _ANOTHER_SCRIPT.search(data):
        raise UnicodeError
    return path.open(encoding=encoding)


@contextmanager
def reading(path: Path, kind: str = "CSV") -> Iterator[None]:
    """Turn a failure to read or decode the file into an error that names it."""
    try:
        yield
    except UnicodeError:
        raise UsageError(
            f"{path} is not UTF-8, UTF-16 or Windows-1252 text. Save it as {kind} in UTF-8."
        ) from None
    except (OSError, pa.ArrowException) as error:
        raise UsageError(f"{path} cannot be read: {getattr(error, 'strerror', None) or error}.") from error


def read_json_lines(path: Path, example: str) -> Iterator[tuple[int, dict[str, object]]]:
    """Yield the number and the object of each line that is not blank. Errors show `example` as a model."""
    with reading(path, "JSON Lines"), open_text(path) as file:
        for line, text in enumerate(iter(lambda: file.readline(MAX_JSON_LINE + 1), ""), 1):
            if not text.strip():
                continue
            place = f"{path}, line {line}:"
            check_limit(f"{place} it", len(text), MAX_JSON_LINE, "characters")
            try:
                fields, cause = _DECODER.decode(text), "it is no object"
            except (ValueError, RecursionError) as error:
                fields, cause = None, getattr(error, "msg", "it is too long or too deeply nested")
            if not isinstance(fields, dict):
                raise UsageError(f"{place} {cause}. Each line should be one JSON object, such as {example}.")
            yield line, fields
