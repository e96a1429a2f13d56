"""Allowing one writer at a time on S3. S3 has no locks, so the writer keeps renewing a small object."""

import errno
import json
import math
import os
import secrets
import socket
import threading
import time
from contextlib import suppress
from email.utils import parsedate_to_datetime
from pathlib import Path
from typing import Any

import psutil

from faceshard.workers.storage import s3
from faceshard.workers.storage.base import StoreError

LEASE_SECONDS = 120.0
_NO_CONDITIONS = (
    "If-None-Match, so commits would not be safe. Upgrade the server, or build in a folder and copy it there."
)


class Lease:
    """The right to write a dataset. A thread renews it for as long as the `with` block lasts."""

    def __init__(self, address: str, dataset: str) -> None:
        self._address, self._dataset = address, dataset
        self._bucket, self._key = s3.split(address)
        self._holder = {
            "run": secrets.token_hex(8),
            "host": socket.gethostname(),
            "pid": os.getpid(),
            "space": _pid_space(),
        }
        self._etag = ""
        self._renewed = 0.0
        self._released = threading.Event()
        self._renewer = threading.Thread(target=self._keep_renewing, daemon=True)

    def __enter__(self) -> "Lease":
        try:
            self._take()
            ignored = self._put(IfNoneMatch="*")
        except OSError as error:
            if error.errno != errno.ENOSYS:
                raise
            raise StoreError(f"The server of {self._dataset} refuses {_NO_CONDITIONS}") from None
        if ignored:
            self._delete()
            raise StoreError(f"The server of {self._dataset} ignores {_NO_CONDITIONS}")
        self._renewer.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._released.set()
        self._renewer.join()
        with suppress(OSError):  # a lease that cannot be deleted runs out by itself
            if self._read()[0]["run"] == self._holder["run"]:
                self._delete()

    def is_held(self) -> bool:
        with suppress(FileNotFoundError):
            holder, _, age = self._read()
            return not self._is_free(holder, age)
        return False

    def check(self) -> None:
        """Raise an error if the lease has gone unrenewed for so long that another run may soon take it."""
        if time.time() - self._renewed > LEASE_SECONDS / 2:
            raise StoreError(f"The lease on {self._dataset} could not be renewed. Run the command again.")

    def _take(self) -> None:
        for _ in range(3):  # the lease may be released or taken between a write and the read that follows
            if self._put(IfNoneMatch="*"):
                return
            with suppress(FileNotFoundError):
                holder, etag, age = self._read()
                if not self._is_free(holder, age):
                    raise StoreError(
                        f"Another run is writing {self._dataset} (process {holder['pid']} on "
                        f"{holder['host']}). Wait for it to end. If it died, its lease ends within "
                        f"{LEASE_SECONDS:.0f} s."
                    )
                if self._put(IfMatch=etag):
                    return
        raise StoreError(f"The server refused every write of {self._address}. Run the command again.")

    def _is_free(self, holder: dict[str, Any], age: float) -> bool:
        ours = holder["run"] == self._holder["run"]  # our own write landed late
        died_here = holder["space"] == self._holder["space"] and not psutil.pid_exists(holder["pid"])
        return ours or died_here or age > LEASE_SECONDS

    def _keep_renewing(self) -> None:
        while not self._released.wait(LEASE_SECONDS / 8):
            with suppress(OSError):
                if not self._put(IfMatch=self._etag):
                    holder, self._etag, _ = self._read()
                    if holder["run"] != self._holder["run"]:
                        self._renewed = 0.0
                        return

    def _put(self, **condition: str) -> bool:
        """Write the lease if S3 finds the condition true, and return whether it did."""
        asked = time.time()
        body = json.dumps(self._holder | {"at": asked}).encode()  # the time gives each write a new ETag
        if (etag := s3.put_if(self._address, body, **condition)) is None:
            return False
        self._etag, self._renewed = etag, asked
        return True

    def _read(self) -> tuple[dict[str, Any], str, float]:
        """Return the lease's holder, its ETag, and its age in seconds by the server's own clock."""
        with s3.calling(self._address) as client:
            reply = client.get_object(Bucket=self._bucket, Key=self._key)
            now = parsedate_to_datetime(reply["ResponseMetadata"]["HTTPHeaders"]["date"])
            body, age = reply["Body"].read(), (now - reply["LastModified"]).total_seconds()
        try:
            return json.loads(body), reply["ETag"], age
        except ValueError:  # a local dataset's lock file, copied here with it
            return {"run": "", "space": "", "pid": 0, "host": ""}, reply["ETag"], math.inf

    def _delete(self) -> None:
        with s3.calling(self._address) as client:
            client.delete_object(Bucket=self._bucket, Key=self._key)


def _pid_space() -> str:
    """Return an id shared by processes that can see each other. A host name would not do in containers."""
    try:
        return Path("/proc/sys/kernel/random/boot_id").read_text().strip() + os.readlink("/proc/self/ns/pid")
    except OSError:  # not Linux
        return socket.gethostname()
