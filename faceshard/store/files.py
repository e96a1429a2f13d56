"""Reading a dataset's files by key, in a folder or on S3."""

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, BinaryIO, NoReturn, TypeVar

from pyarrow import fs

from faceshard.store.connection import Connection
from faceshard.store.location import is_s3

T = TypeVar("T")
R = TypeVar("R")

_REQUESTS_AT_ONCE = 16
_WITHOUT_BOTO3 = (
    "Check the AWS settings. If they work for a build, install faceshard with its s3 extra here too."
)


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

    def renewals(self) -> int:
        """Return how often the credentials have changed. An open file goes on using those it began with."""
        return 0

    def each(self, function: Callable[[T], R], items: Iterable[T]) -> Iterable[R]:
        """Map a function that mostly waits for these files over some items, several at a time."""
        with ThreadPoolExecutor(_REQUESTS_AT_ONCE) as threads:
            return [*threads.map(function, items)]


class ArrowFiles(Files):
    """Files read through pyarrow, which is all that a trainer has. They survive pickling and forking."""

    def __init__(self, location: str) -> None:
        super().__init__(location)
        self.root, self._is_remote = location.removeprefix("s3://"), is_s3(location)
        self._connections: dict[int, Connection] = {}

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_connections": {}}

    def system(self) -> fs.FileSystem:
        """Return the file system for a request that is made now. The dataset lies at `root` within it."""
        return self._connection().system() if self._is_remote else fs.LocalFileSystem()

    def lasting_system(self) -> fs.FileSystem:
        """Return a file system that outlasts temporary credentials, and whose pickle holds no secret."""
        system = self.system()
        return (
            fs.PyFileSystem(_Lasting(self))
            if self._is_remote and self._connection().holds_secrets
            else system
        )

    def renewals(self) -> int:
        if not self._is_remote:
            return 0
        self.system()
        return self._connection().renewals

    def open(self, key: str) -> BinaryIO:
        return self.system().open_input_file(f"{self.root}/{key}")

    def list(self, folder: str) -> Iterable[str]:
        system, selector = self.system(), fs.FileSelector(f"{self.root}/{folder}", allow_not_found=True)
        try:
            found = [] if os.path.isfile(self.location) else system.get_file_info(selector)
        except OSError as error:
            if not self._is_remote or self._connection().uses_boto3:
                raise
            raise OSError(f"Cannot list {self.location}: {error} {_WITHOUT_BOTO3}") from None
        return [f"{folder}/{info.base_name}" for info in found]

    def _connection(self) -> Connection:
        # A forked process must neither use nor close its parent's connections to S3.
        process = os.getpid()
        return self._connections.get(process) or self._connections.setdefault(
            process, Connection(self.location)
        )


class _Lasting(fs.FileSystemHandler):  # type: ignore[misc]
    """Hands each of Arrow's requests to the file system of that moment. Open files are Arrow's own."""

    def __init__(self, files: ArrowFiles) -> None:
        self._files = files

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Lasting) and other._files.location == self._files.location

    def get_type_name(self) -> str:
        return "s3"

    def normalize_path(self, path: str) -> str:
        return path

    def get_file_info(self, paths: Any) -> Any:
        return self._files.system().get_file_info(paths)

    def open_input_file(self, path: str) -> Any:
        return self._files.system().open_input_file(path)

    def _refuse(self, *_: object, **__: object) -> NoReturn:
        raise OSError("A dataset's file system only reads.")

    get_file_info_selector, open_input_stream = get_file_info, open_input_file
    create_dir = delete_dir = delete_dir_contents = delete_root_dir_contents = delete_file = _refuse
    move = copy_file = open_output_stream = open_append_stream = _refuse
