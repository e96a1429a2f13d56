"""Folder names that are safe as a path and in a label file, and distinct on any file system."""

import hashlib
import re
import unicodedata
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import TypeVar

K = TypeVar("K")

_MAX_BYTES = 200
# Loaders split label lines at commas, with no quoting. A spreadsheet runs a cell that starts like a formula.
_UNSAFE = re.compile(r'[/\\:*?"<>|,;#]|^[-=+@. ]|[. ]$')


def safe(name: str) -> str:
    text = _UNSAFE.sub("_", "".join(each if each.isprintable() else "_" for each in name)) or "_"
    if len(text.encode()) > _MAX_BYTES:
        return f"{text.encode()[: _MAX_BYTES - 17].decode(errors='ignore')}_{digest(name)}"
    return text


def digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def folded(name: str) -> str:
    """Return a form that is equal for names which macOS or Windows would take for the same."""
    return unicodedata.normalize("NFC", name).casefold()


def distinct(choices: Mapping[K, Sequence[str]], taken: set[str]) -> dict[K, str]:
    """Give each key the first of its choices that no other key wants, or else its first with a digest.

    No key gets a contested name, since its pictures could be taken for the other's. `taken` holds the
    `folded` names that are in use, and gains the new ones.
    """
    names: dict[K, str] = {}
    waiting, rank = list(choices), 0
    while waiting:
        offers = {
            key: safe(choices[key][rank] if rank < len(choices[key]) else _unique(choices[key][0], key, rank))
            for key in waiting
        }
        wanted = Counter(map(folded, offers.values()))
        free = {name for name, count in wanted.items() if count == 1} - taken
        names |= {key: name for key, name in offers.items() if folded(name) in free}
        taken.update(wanted)
        waiting, rank = [key for key in waiting if key not in names], rank + 1
    return names


def _unique(name: str, key: object, rank: int) -> str:
    return f"{name}_{digest(ascii((key, rank)))[:8]}"
