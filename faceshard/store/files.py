"""What reading needs from the place where a dataset lives."""

from typing import BinaryIO, Protocol


class Files(Protocol):
    location: str

    def __hash__(self) -> int: ...

    def open(self, key: str) -> BinaryIO: ...
