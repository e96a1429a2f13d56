"""What the job needs from the place where a dataset lives."""

from abc import abstractmethod
from collections.abc import Iterable, Mapping
from contextlib import AbstractContextManager
from pathlib import Path
from typing import NamedTuple

from faceshard.errors import FaceshardError
from faceshard.store.files import Files


class StoreError(FaceshardError):
    """The dataset cannot be written. No source is to blame, so the run ends."""


class Entry(NamedTuple):
    size: int
    modified: float
    inode: int | None = None  # only for a file that has several names


class Store(Files):
    """A dataset's files, by key. A write happens whole or not at all. A store can be sent to an actor."""

    @abstractmethod
    def is_dataset(self) -> bool:
        """Return False for an empty or missing place. Raise `UsageError` if it holds other things."""

    @abstractmethod
    def lock(self) -> AbstractContextManager[None]:
        """Become the only writer, creating the dataset if need be, or raise `StoreError`."""

    @abstractmethod
    def is_locked(self) -> bool:
        """Return whether a run holds the writer's lock. Asking needs no right to write."""

    @abstractmethod
    def scratch(self) -> Path:
        """Return a local folder in which to write the files that `put` will take."""

    @abstractmethod
    def put(self, path: Path, key: str) -> None:
        """Move a finished local file in."""

    @abstractmethod
    def write(self, key: str, data: bytes) -> None: ...

    def touch(self, key: str) -> None:
        """Create an empty file. Unlike the other writes, this is safe without the lock."""
        self.write(key, b"")

    def protect(self, keys: Iterable[str]) -> None:
        """Make files read-only, where the store has such a thing."""

    @abstractmethod
    def create(self, key: str, data: bytes) -> bool:
        """Write only if the key is absent, and say whether it was."""

    @abstractmethod
    def publish(self, copies: Mapping[str, str]) -> None:
        """Show files under second keys. `copies` gives the original for each new key."""

    @abstractmethod
    def list(self, folder: str) -> dict[str, Entry]:
        """List every key below a folder, at any depth. Hidden files, as macOS leaves, are no keys."""

    @abstractmethod
    def delete(self, keys: Iterable[str]) -> None:
        """Delete files. One that is already gone is no error."""
