"""Reading a dataset's files by key, in a folder or on S3."""

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, BinaryIO, TypeVar

from pyarrow import fs

from faceshard.store.location import filesystem

T = TypeVar("T")
R = TypeVar("R")

_REQUESTS_AT_ONCE = 16


class Files(ABC):
    """The files of one dataset. The job's `Store` adds writing to this."""

    def __init__(self, location: str) -> None:
        self.location = location

    @abstractmethod
    def open(self, key: str) -> BinaryIO: ...

    @abstractmethod
    def list(self, folder: str) -> Iterable[str]:
        """Return the keys below a folder."""

    def read(self, key: str) -> bytes:
        with self.open(key) as file:
            return file.read()

    def each(self, function: Callable[[T], R], items: Iterable[T]) -> Iterable[R]:
        """Map a function that mostly waits for these files over some items, several at a time."""
        with ThreadPoolExecutor(_REQUESTS_AT_ONCE) as threads:
            return [*threads.map(function, items)]


class ArrowFiles(Files):
    """Files read through pyarrow, which is all that a trainer has. They survive pickling and forking."""

    def __init__(self, location: str) -> None:
        super().__init__(location)
        self._connections: dict[int, tuple[fs.FileSystem, str]] = {}

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_connections": {}}

    def connection(self) -> tuple[fs.FileSystem, str]:
        """Return the file system, and the dataset's path within it."""
        # A forked process must neither use nor close its parent's connections to S3.
        if os.getpid() not in self._connections:
            self._connections[os.getpid()] = filesystem(self.location)
        return self._connections[os.getpid()]

    def open(self, key: str) -> BinaryIO:
        system, root = self.connection()
        return system.open_input_file(f"{root}/{key}")

    def list(self, folder: str) -> Iterable[str]:
        system, root = self.connection()
        selector = fs.FileSelector(f"{root}/{folder}", allow_not_found=True)
        found = [] if os.path.isfile(self.location) else system.get_file_info(selector)
        return [f"{folder}/{info.base_name}" for info in found]
