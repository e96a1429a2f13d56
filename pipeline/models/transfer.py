"""Downloading one address into a file, going on from where an earlier try or run broke off."""

import os
import re
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO, NamedTuple

from faceshard.pipeline.cli.terminal import is_watched
from faceshard.workers.storage.locks import NoLocksError, try_lock

if TYPE_CHECKING:
    import requests

_CONNECT_SECONDS = 20
_READ_SECONDS = 300  # a mirror may fetch the whole file before it sends the first byte
_BUSY_STATUSES = (429, 500, 502, 503, 504)
_PAST_THE_END = 416
_CHUNK_BYTES = 2**16
_RETRIES = 5
_PAUSE_SECONDS = 1.0  # it doubles with each try that gets no further


class Transfer(NamedTuple):
    failure: str | None
    in_one_piece: bool = False  # whether one reply of a stated length gave the whole file


@contextmanager
def partial_file(path: Path) -> Iterator[BinaryIO]:
    """Open `path` to append to it, and keep it afterwards unless it is empty.

    If another process is using it, or that cannot be told, a temporary file beside it serves instead.
    """
    with ExitStack() as held:
        file = None
        with suppress(OSError):  # it is another user's, or its last holder has just deleted it
            shared = held.enter_context(path.open("ab"))
            try:
                if try_lock(shared, path.parent) and os.path.samestat(os.fstat(shared.fileno()), path.stat()):
                    held.callback(_remove_if_empty, path)
                    file = shared
            except NoLocksError:
                _remove_if_empty(path)
        if file is None:
            scratch = held.enter_context(tempfile.TemporaryDirectory(dir=path.parent))
            file = held.enter_context(Path(scratch, path.name).open("ab"))
        yield file


def transfer(address: str, file: BinaryIO, title: str) -> Transfer:
    """Complete `file` with what `address` serves. Only a hash can tell whether the pieces belong together."""
    # These are slow to import, and most runs download nothing.
    import requests
    from requests.adapters import HTTPAdapter, Retry

    # A server that is busy or has hung up is worth waiting for. One that was never reached is not.
    retry = Retry(
        _RETRIES, 0, 2, other=0, status_forcelist=_BUSY_STATUSES, backoff_factor=1, raise_on_status=False
    )
    furthest, fruitless, has_answered = 0, 0, False
    with requests.Session() as session:
        for scheme in ("http://", "https://"):
            session.mount(scheme, HTTPAdapter(max_retries=retry))
        while True:
            headers = {"Accept-Encoding": "identity"}  # a range counts the bytes as they are sent
            if size := file.seek(0, os.SEEK_END):
                headers["Range"] = f"bytes={size}-"
            try:
                timeout = (_CONNECT_SECONDS, _READ_SECONDS)
                with session.get(address, headers=headers, stream=True, timeout=timeout) as response:
                    if not response.ok:
                        is_done = size and response.status_code == _PAST_THE_END
                        return Transfer(None if is_done else f"HTTP {response.status_code}")
                    has_answered = True
                    start, total = _receive(response, file, title)
                if file.tell() >= total:
                    return Transfer(None, start == 0 < total)
                cause = "the server sent only a part"
            except requests.RequestException as error:
                cause = type(error).__name__  # its message may hold a password
            if not has_answered:
                return Transfer(f"no connection ({cause})")
            fruitless, furthest = 0 if file.tell() > furthest else fruitless + 1, max(furthest, file.tell())
            if fruitless == _RETRIES:
                return Transfer(f"it broke off after {file.tell():,} bytes ({cause})")
            time.sleep(_PAUSE_SECONDS * 2 ** (fruitless - 1) if fruitless else 0)


def _receive(response: "requests.Response", file: BinaryIO, title: str) -> tuple[int, int]:
    """Write a reply where it belongs. Return where it starts, and the whole file's size, or 0 if unstated."""
    from rich.console import Console
    from rich.progress import track

    start, total = 0, int(response.headers.get("Content-Length", 0))  # a server may ignore the range
    if span := re.match(r"bytes (\d+)-\d+/(\d*)", response.headers.get("Content-Range", "")):
        start, total = min(int(span[1]), file.tell()), int(span[2] or 0)
    file.truncate(file.seek(start))
    chunks = response.iter_content(_CHUNK_BYTES)
    watched = track(
        chunks, title, total / _CHUNK_BYTES or None, start // _CHUNK_BYTES, console=Console(stderr=True)
    )
    try:
        file.writelines(watched if is_watched() else chunks)
    finally:
        file.flush()
    return start, total


def _remove_if_empty(path: Path) -> None:
    with suppress(OSError):
        if not path.stat().st_size:
            path.unlink()
