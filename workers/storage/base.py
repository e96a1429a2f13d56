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


class Store(Files):
    """Files by key. Every write is whole or not at all. A store can be sent to an actor."""

    @abstractmethod
    def is_dataset(self) -> bool:
        """False for an empty or missing place. Raises `UsageError` for one with other things in it."""

    @abstractmethod
    def lock(self) -> AbstractContextManager[None]:
        """Become the only writer, creating the dataset if need be, or raise `StoreError`."""

    @abstractmethod
    def scratch(self) -> Path:
        """A local folder for files that `put` will take."""

    @abstractmethod
    def put(self, path: Path, key: str) -> None:
        """Move a finished local file in."""

    @abstractmethod
    def write(self, key: str, data: bytes) -> None: ...

    @abstractmethod
    def create(self, key: str, data: bytes) -> bool:
        """Write only if the key is absent, and say whether it was."""

    @abstractmethod
    def publish(self, copies: Mapping[str, str]) -> None:
        """Show files under second keys. `copies` gives the original for each new key."""

    @abstractmethod
    def list(self, folder: str) -> dict[str, Entry]:
        """Every key below a folder, at any depth."""

    @abstractmethod
    def delete(self, keys: Iterable[str]) -> None:
        """Keys that are already gone are no error."""
