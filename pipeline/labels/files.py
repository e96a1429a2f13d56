"""Finding the label files in a download, and reading the split from their paths."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from faceshard.errors import UsageError
from faceshard.pipeline.sources.listing import is_litter
from faceshard.pipeline.tabular import reading, word
from faceshard.store import layout

MAX_DEPTH = 8
MAX_ENTRIES = 10_000_000
ANY_LIST = r"(?!readme|licen[cs]e).*\.(txt|csv)"

SPLITS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "dev", "eval"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
}


def walk(path: Path, most: int = MAX_ENTRIES) -> Iterator[tuple[Path, list[str]]]:
    """Yield each folder with its files' names, shallow folders first. Given a file, yield just that file."""
    if path.is_file():
        yield path.parent, [path.name]
        return
    pending, seen, count = [(path, 0)], set(), 0
    for folder, depth in pending:
        if (real := folder.resolve()) in seen:
            continue
        seen.add(real)
        files = []
        try:
            with os.scandir(folder) as entries:
                for entry in entries:
                    if (count := count + 1) > most:
                        raise UsageError(f"{path} holds more than {most:,} files. Give a folder below it.")
                    if is_litter(entry.name) or entry.name.startswith("~$") or entry.name == layout.STORE:
                        continue
                    if not entry.is_dir():
                        files.append(entry.name)
                    elif depth < MAX_DEPTH:
                        pending.append((folder / entry.name, depth + 1))
        except OSError as error:
            raise UsageError(f"{folder} cannot be listed: {error.strerror}.") from error
        yield folder, sorted(files)


def find(path: Path, pattern: str, example: str, *, any_name: bool = False) -> list[Path]:
    """Return the files whose names fit. With `any_name`, a file that the user named is always taken."""
    if any_name and path.is_file():
        return [path]
    fits = re.compile(pattern, re.IGNORECASE).fullmatch
    if found := sorted(folder / name for folder, names in walk(path) for name in names if fits(name)):
        return found
    raise missing(path, example)


def missing(path: Path, example: str) -> UsageError:
    return UsageError(f"{path}: it holds no label file such as {example}.")


def split_of_folder(name: str) -> str | None:
    """Return the split that a folder is named after: `Train_Set` and `val_afew` are, `test_run` is not."""
    words = [each for each in word(name).split("_") if each not in ("set", "afew", "data")]
    return SPLITS.get(words[0]) if len(words) == 1 else None


def split_of_file(path: Path) -> str | None:
    named = {SPLITS[each] for each in word(path.stem).split("_") if each in SPLITS}
    return named.pop() if len(named) == 1 else split_of_folder(path.parent.name)


def small_file(path: Path) -> bytes:
    """Read one of the files of a few numbers that some datasets have for each picture."""
    with reading(path), path.open("rb") as file:
        content = file.read(2**14 + 1)
    if len(content) > 2**14:
        raise UsageError(f"{path} has more than {2**14:,} bytes, which is the limit for one picture's file.")
    return content
