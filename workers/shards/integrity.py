"""Checksums, and the notes of damage that tell the next build what to make again.

Each note is an empty file named after the damaged one. So any process can add a note without the
writer's lock, and a build can delete those that it has dealt with and no others.
"""

from collections.abc import Callable, Iterable
from posixpath import basename
from urllib.parse import quote, unquote

from faceshard.store import layout
from faceshard.store.manifest import Shard
from faceshard.store.shards import unreadable
from faceshard.workers.storage import traffic
from faceshard.workers.storage.base import Store, StoreError


def has_checksum(store: Store, key: str, sha256: str) -> bool:
    try:
        with store.open(key) as file:
            return traffic.digest(file).hex() == sha256
    except FileNotFoundError:
        return False


def check_sound(store: Store, shards: Iterable[Shard], tick: Callable[[], None]) -> None:
    """Check shards before their rows are copied, since a copy would give damaged rows a right checksum."""
    for shard in shards:
        tick()
        try:
            is_sound = has_checksum(store, shard.key, shard.sha256)
        except OSError as error:
            raise unreadable(store, shard, error) from error
        if not is_sound:
            store.touch(note_key(shard.key))
            raise StoreError(f"{store.location}/{shard.key} is damaged. The next build makes its rows again.")


def note_key(key: str) -> str:
    return f"{layout.DAMAGED}/{quote(key, safe='')}.note"


def noted_damage(store: Store) -> set[str]:
    return {unquote(basename(note).removesuffix(".note")) for note in store.list(layout.DAMAGED)}
