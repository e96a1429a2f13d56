"""Calling S3 through boto3, with the standard AWS settings. Its errors become `OSError`s without secrets."""

import base64
import errno
import io
import os
import random
import socket
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache, lru_cache
from typing import Any, BinaryIO

from faceshard.errors import UsageError
from faceshard.store import aws
from faceshard.workers.storage import traffic

_BLOCK_BYTES = 8 * 2**20
_CONFLICT = 409
_DAMAGED_ON_THE_WAY = ("BadDigest", "XAmzContentSHA256Mismatch")
_PAUSE_SECONDS = 0.2  # the longest before a second try; it doubles with each


@cache
def client() -> Any:
    try:
        session = aws.new_session()
    except ModuleNotFoundError:
        raise UsageError("S3 needs boto3. Install faceshard with its s3 extra, on every node.") from None
    made = aws.new_client(session, max_pool_connections=32, response_checksum_validation="when_required")
    for operation in ("PutObject", "DeleteObjects"):
        made.meta.events.register(f"before-call.s3.{operation}", _use_md5)
        made.meta.events.register(f"needs-retry.s3.{operation}", _pause_before_retry)
    # The kernel would take megabytes of an upload at once, and send them with no sign of life from us.
    with suppress(AttributeError):  # boto3 has no public way to set a socket's options
        little_unsent = (socket.IPPROTO_TCP, socket.TCP_NOTSENT_LOWAT, 2 * traffic.PIECE_BYTES)
        made._endpoint.http_session._socket_options.append(little_unsent)
    return made


os.register_at_fork(after_in_child=client.cache_clear)  # a child must not share its parent's connections


def _use_md5(params: dict[str, Any], context: dict[str, Any], **_: object) -> None:
    """Have the server check a body by its MD5. Many servers refuse the CRC32 that boto3 would send."""
    if context.get("endpoint_properties", {}).get("backend") == "S3Express":  # it takes no MD5
        return
    context.pop("checksum", None)  # no setting turns it off for DeleteObjects
    body = io.BytesIO(params["body"]) if isinstance(params["body"], bytes) else params["body"]
    params["headers"]["Content-MD5"] = base64.b64encode(traffic.digest(body, "md5")).decode()
    body.seek(0)


def _pause_before_retry(response: Any, attempts: int, **_: object) -> float | None:
    """Retry a write that raced with another, or that arrived damaged. boto3 retries neither."""
    if response is None or attempts >= aws.ATTEMPTS:
        return None
    if (
        response[0].status_code == _CONFLICT
        or response[1].get("Error", {}).get("Code") in _DAMAGED_ON_THE_WAY
    ):
        return random.uniform(0.5, 1) * _PAUSE_SECONDS * 2 ** (attempts - 1)
    return None


@contextmanager
def calling(address: str) -> Iterator[Any]:
    """Yield the client, for a request about an address."""
    with aws.without_secrets(address):
        yield client()
    traffic.tick()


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


def put(address: str, file: BinaryIO, **condition: str) -> str:
    """Store a file and return its ETag. It is one request, so a killed actor leaves no parts to pay for."""
    bucket, key = split(address)
    with calling(address) as s3:
        return s3.put_object(Bucket=bucket, Key=key, Body=traffic.Counted(file), **condition)["ETag"]


def put_if(address: str, data: bytes, **condition: str) -> str | None:
    """Store bytes if S3 finds `IfMatch` or `IfNoneMatch` true. Return their ETag, or None if it does not."""
    with suppress(FileExistsError, FileNotFoundError):  # `IfMatch` fails with 404 once the object is gone
        return put(address, io.BytesIO(data), **condition)
    # When the reply to a write is lost, its retry is refused because of that same write.
    bucket, key = split(address)
    with suppress(FileNotFoundError), calling(address) as s3:
        reply = s3.get_object(Bucket=bucket, Key=key)
        return reply["ETag"] if reply["Body"].read() == data else None
    return None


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

    def _fetch(self, number: int) -> bytearray:
        bucket, key = split(self._address)
        start, end = number * _BLOCK_BYTES, min((number + 1) * _BLOCK_BYTES, self._size)
        data, fruitless = bytearray(), 0
        while (first := start + len(data)) < end:
            with calling(self._address) as s3:
                reply = s3.get_object(
                    Bucket=bucket, Key=key, Range=f"bytes={first}-{end - 1}", IfMatch=self._etag
                )
            if reply.get("ContentLength", end - first) != end - first:
                raise OSError(errno.EIO, "S3: the server ignores Range", self._address)
            try:
                with calling(self._address):
                    for piece in reply["Body"].iter_chunks(traffic.PIECE_BYTES):
                        data += piece
                        traffic.tick()
                    if start + len(data) != end:
                        raise OSError(errno.EIO, "S3: the reply has the wrong length", self._address)
            except OSError:  # boto3 retries a request, but not a reply that breaks off
                fruitless = 0 if start + len(data) > first else fruitless + 1
                if fruitless == aws.ATTEMPTS or start + len(data) > end:
                    raise
        return data
