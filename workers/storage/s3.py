"""Calling S3 through boto3, with the standard AWS settings. Its errors become `OSError`s without secrets."""

import errno
import io
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache, lru_cache
from typing import Any, BinaryIO

from faceshard.errors import UsageError

_BLOCK_BYTES = 8 * 2**20
_ATTEMPTS = 6
_CODES = {
    "404": errno.ENOENT,
    "NoSuchKey": errno.ENOENT,
    "NoSuchBucket": errno.ENOENT,
    "403": errno.EACCES,
    "AccessDenied": errno.EACCES,
    "PreconditionFailed": errno.EEXIST,
    "ConditionalRequestConflict": errno.EEXIST,
}


@cache
def client() -> Any:
    try:
        import boto3
        from botocore.config import Config
    except ModuleNotFoundError:
        raise UsageError("S3 needs boto3. Install faceshard with its s3 extra, on every node.") from None
    retries = {"mode": "standard", "total_max_attempts": _ATTEMPTS}
    return boto3.Session().client("s3", config=Config(retries=retries, max_pool_connections=32))


@contextmanager
def calling(address: str) -> Iterator[Any]:
    """Yield the client. Only an error's code is passed on, since its text may quote a key or a signed URL."""
    try:
        yield client()
    except Exception as error:
        if not type(error).__module__.startswith(("botocore", "boto3", "s3transfer", "urllib3")):
            raise
        reply = getattr(error, "response", None) or getattr(error.__context__, "response", None)
        code = reply["Error"].get("Code", "") if isinstance(reply, dict) else type(error).__name__
        raise OSError(_CODES.get(code, errno.EIO), f"S3: {code}", address) from None


def split(address: str) -> tuple[str, str]:
    """Return an address's bucket and key."""
    bucket, _, key = address.removeprefix("s3://").partition("/")
    return bucket, key


def listing(prefix: str) -> Iterator[dict[str, Any]]:
    """Yield every object whose address starts with `prefix`."""
    bucket, key = split(prefix)
    with calling(prefix) as s3:
        for page in s3.get_paginator("list_objects_v2").paginate(Bucket=bucket, Prefix=key):
            yield from page.get("Contents", ())


def head(address: str) -> dict[str, Any]:
    bucket, key = split(address)
    with calling(address) as s3:
        return s3.head_object(Bucket=bucket, Key=key)


def open_object(address: str) -> BinaryIO:
    """Open the object as a seekable file. Reading fails if the object is replaced in the meantime."""
    found = head(address)
    return io.BufferedReader(_Ranges(address, found["ContentLength"], found["ETag"]))


class _Ranges(io.RawIOBase):
    """An object read in blocks. The last few are kept, because a demuxer hops to the index and back."""

    def __init__(self, address: str, size: int, etag: str) -> None:
        self._address, self._size, self._etag = address, size, etag
        self._position = 0
        self._block = lru_cache(3)(self._fetch)

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self._size)[whence]
        return self._position

    def readinto(self, buffer: Any) -> int:
        if self._position >= self._size:
            return 0
        number, start = divmod(self._position, _BLOCK_BYTES)
        data = memoryview(self._block(number))[start : start + len(buffer)]
        buffer[: len(data)] = data
        self._position += len(data)
        return len(data)

    def close(self) -> None:
        self._block.cache_clear()
        super().close()

    def _fetch(self, number: int, attempts: int = _ATTEMPTS) -> bytes:
        bucket, key = split(self._address)
        span = f"bytes={number * _BLOCK_BYTES}-{min((number + 1) * _BLOCK_BYTES, self._size) - 1}"
        with calling(self._address) as s3:
            body = s3.get_object(Bucket=bucket, Key=key, Range=span, IfMatch=self._etag)["Body"]
        try:
            with calling(self._address):
                return body.read()
        except OSError:  # boto3 retries a request, but not a reply that breaks off
            if attempts == 1:
                raise
            return self._fetch(number, attempts - 1)
