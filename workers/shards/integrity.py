"""Checksums, and the list of damaged files that tells the next build what to make again."""

import hashlib
import json
from collections.abc import Callable, Iterable

from faceshard.store import layout
from faceshard.store.manifest import Shard
from faceshard.store.shards import unreadable
from faceshard.workers.storage.base import Store, StoreError


def has_checksum(store: Store, key: str, sha256: str) -> bool:
    try:
        with store.open(key) as file:
            return hashlib.file_digest(file, "sha256").hexdigest() == sha256  # type: ignore[call-overload]
    except FileNotFoundError:
        return False


def check_sound(store: Store, shards: Iterable[Shard], tick: Callable[[], None]) -> None:
    """Before rows are copied, or damaged ones would get a new, right checksum."""
    for shard in shards:
        tick()
        try:
            is_sound = has_checksum(store, shard.key, shard.sha256)
        except OSError as error:
            raise unreadable(store, shard, error) from error
        if not is_sound:
            note_damage(store, [shard.key])
            raise StoreError(f"{store.location}/{shard.key} is damaged. The next build makes its rows again.")


def noted_damage(store: Store) -> set[str]:
    try:
        return set(json.loads(store.read(layout.DAMAGED)))
    except FileNotFoundError:
        return set()


def note_damage(store: Store, keys: Iterable[str]) -> None:
    store.write(layout.DAMAGED, json.dumps(sorted(noted_damage(store).union(keys))).encode())
