"""Checksums, and the list of damaged files that tells the next build what to make again."""

import hashlib
import json
from collections.abc import Iterable

from faceshard import layout
from workers.store.base import Store


def has_checksum(store: Store, key: str, sha256: str) -> bool:
    try:
        with store.open(key) as file:
            return hashlib.file_digest(file, "sha256").hexdigest() == sha256  # type: ignore[call-overload]
    except FileNotFoundError:
        return False


def marked_as_damaged(store: Store) -> set[str]:
    try:
        return set(json.loads(store.read(layout.DAMAGED)))
    except FileNotFoundError:
        return set()


def mark_as_damaged(store: Store, keys: Iterable[str]) -> None:
    store.write(layout.DAMAGED, json.dumps(sorted(marked_as_damaged(store).union(keys))).encode())
