"""What reading needs from the place where a dataset lives."""

from typing import BinaryIO, Protocol


class Files(Protocol):
    location: str

    def open(self, key: str) -> BinaryIO: ...
