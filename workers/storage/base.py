"""What the job needs from the place where a dataset lives."""

import uuid
from abc import abstractmethod
from collections.abc import Iterable, Mapping
from contextlib import AbstractContextManager, suppress
from pathlib import Path
from typing import NamedTuple

from faceshard.errors import FaceshardError
from faceshard.store import layout
from faceshard.store.files import Files


class StoreError(FaceshardError):
    """The dataset cannot be written. No source is to blame, so the run ends."""


class NotOwnerError(StoreError):
    """This user may not read the dataset's embeddings."""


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
        """Become the only writer, creating the dataset if need be, or raise `StoreError`.

        A user who may not read the embeddings is refused, since every writer must keep them true.
        """

    @abstractmethod
    def is_locked(self) -> bool:
        """Return whether a run holds the writer's lock. Asking needs no right to write."""

    @abstractmethod
    def scratch(self) -> Path:
        """Return a local folder for temporary files."""

    def draft(self, key: str) -> Path:
        """Create an empty local file in which to write what `put` will store under this key."""
        path = self._drafts(key) / uuid.uuid4().hex
        # A umask can only take rights away from this mode, and it caps a default ACL too.
        path.touch(0o600 if layout.is_biometric(key) else 0o666, exist_ok=False)
        return path

    def _drafts(self, key: str) -> Path:
        return self.scratch()

    def flush(self, path: Path) -> None:
        """Save what a draft holds so far, if it lies in the store, so that `put` has little to wait for."""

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

    def list_biometric(self) -> dict[str, Entry]:
        """List the biometric folder, or raise `NotOwnerError` if this user may not read it."""
        try:
            entries = self.list(layout.BIOMETRIC)
            if entries:  # a bucket may let anyone list what only one role can read
                with suppress(FileNotFoundError):
                    self.open(max(entries)).close()
        except PermissionError as error:
            raise NotOwnerError(
                f"{self.location}/{layout.BIOMETRIC} holds people's embeddings, and this user may not read "
                f"it ({error.strerror}). Run the command as the user who owns it and all its files."
            ) from None
        return entries

    def exposure(self) -> str | None:
        """Return a warning if the store can tell that others may read the embeddings."""
        return None

    def list_shards(self) -> dict[str, Entry]:
        """List the shards of every version, finished or not, with the biometric ones."""
        private = self.list_biometric().items()
        shards = {key: entry for key, entry in private if key.startswith(f"{layout.BIOMETRIC_SHARDS}/")}
        return self.list(layout.SHARDS) | shards

    @abstractmethod
    def delete(self, keys: Iterable[str]) -> None:
        """Delete files. One that is already gone is no error."""
