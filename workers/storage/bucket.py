"""The store of a dataset that lies below an S3 prefix."""

import io
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from posixpath import basename
from typing import BinaryIO

from faceshard.errors import UsageError
from faceshard.store import layout
from faceshard.workers.storage import s3
from faceshard.workers.storage.base import Entry, Store, StoreError
from faceshard.workers.storage.lease import Lease

_DELETES_PER_REQUEST = 1000
_leases: dict[str, Lease] = {}  # leases are kept outside the stores, because those are sent to actors


class S3Store(Store):
    def __init__(self, location: str) -> None:
        super().__init__(location)
        self._bucket, self._prefix = s3.split(f"{location}/")

    def is_dataset(self) -> bool:
        try:
            if next(s3.listing(self._address(f"{layout.STORE}/")), None):
                return True
            if any(not found["Key"].endswith("/") for found in s3.listing(self._address(""))):
                raise UsageError(
                    f"{self.location} is not a faceshard dataset and is not empty. Give a new prefix."
                )
        except FileNotFoundError:
            raise UsageError(f"{self.location}: there is no bucket {self._bucket}.") from None
        return False

    @contextmanager
    def lock(self) -> Iterator[None]:
        self.list_biometric()
        with Lease(self._address(layout.LOCK), self.location) as lease:
            _leases[self.location] = lease
            try:
                self.delete(self.list(layout.SCRATCH))
                yield
            finally:
                del _leases[self.location]

    def is_locked(self) -> bool:
        return Lease(self._address(layout.LOCK), self.location).is_held()

    def scratch(self) -> Path:
        return Path(tempfile.gettempdir())

    def put(self, path: Path, key: str) -> None:
        with path.open("rb") as file:
            s3.put(self._address(key), file)
        path.unlink()

    def write(self, key: str, data: bytes) -> None:
        s3.put(self._address(key), io.BytesIO(data))

    def create(self, key: str, data: bytes) -> bool:
        self._check_lease()
        return s3.put_if(self._address(key), data, IfNoneMatch="*") is not None

    def publish(self, copies: Mapping[str, str]) -> None:
        def copy(key: str) -> None:
            self._check_lease()
            original = {"Bucket": self._bucket, "Key": self._prefix + copies[key]}
            with s3.calling(self._address(key)) as client:
                client.copy_object(Bucket=self._bucket, Key=self._prefix + key, CopySource=original)

        self.each(copy, copies)

    def open(self, key: str) -> BinaryIO:
        return s3.open_object(self._address(key))

    def list(self, folder: str) -> dict[str, Entry]:
        return {
            found["Key"].removeprefix(self._prefix): Entry(found["Size"], found["LastModified"].timestamp())
            for found in s3.listing(self._address(f"{folder}/"))
            if basename(found["Key"])[:1] not in ("", ".")
        }

    def delete(self, keys: Iterable[str]) -> None:
        remaining = iter(keys)
        while some := [{"Key": self._prefix + key} for key in islice(remaining, _DELETES_PER_REQUEST)]:
            self._check_lease()
            with s3.calling(self.location) as client:
                reply = client.delete_objects(Bucket=self._bucket, Delete={"Objects": some, "Quiet": True})
            for failure in reply.get("Errors", ()):
                raise StoreError(f"Cannot delete s3://{self._bucket}/{failure['Key']}: {failure['Code']}.")

    def _address(self, key: str) -> str:
        return f"{self.location}/{key}"

    def _check_lease(self) -> None:
        if lease := _leases.get(self.location):
            lease.check()
