"""Locking a file against other processes on any machine, or saying why its file system cannot."""

import errno
import fcntl
import os
from pathlib import Path
from typing import BinaryIO

import psutil

from faceshard.workers.storage.base import StoreError

_UNSUPPORTED = {errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP, errno.ENOTSUP}
_ONE_MACHINE = {"localflock", "local_lock=flock", "local_lock=all"}  # options of Lustre and of NFS
_PROMISE = "FACESHARD_ONE_WRITER"


class NoLocksError(StoreError):
    """The file system has no locks that every machine sees."""


def try_lock(file: BinaryIO, folder: Path, kind: int = fcntl.LOCK_EX) -> bool:
    """Lock a file within `folder`, or return False if another process holds it. Closing it frees it."""
    try:
        fcntl.flock(file, kind | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    except OSError as error:
        if error.errno not in _UNSUPPORTED:
            raise
        cause = f"its file system has no working locks (flock: {error.strerror})"
    else:
        if not (options := _mount_options(folder) & _ONE_MACHINE):
            return True
        cause = f"its file system is mounted with `{min(options)}`, so other machines do not see its locks"
    raise NoLocksError(
        f"Cannot lock {folder}: {cause}. Two runs at once could destroy each other's files there. Use "
        "another file system, or have this one mounted with locks (Lustre: `-o flock`; NFS: no `nolock` or "
        f"`local_lock`). If you make sure yourself that only one run writes at a time, set {_PROMISE}=1."
    )


def become_writer(file: BinaryIO, folder: Path) -> bool:
    """Act like `try_lock`, but do without working locks if the user has promised to run one writer."""
    try:
        return try_lock(file, folder)
    except NoLocksError:
        if os.environ.get(_PROMISE) != "1":
            raise
        return True


def _mount_options(folder: Path) -> set[str]:
    mounts = {mount.mountpoint: mount.opts for mount in psutil.disk_partitions(all=True)}
    real = folder.resolve()
    return set(next((mounts[str(at)] for at in (real, *real.parents) if str(at) in mounts), "").split(","))
