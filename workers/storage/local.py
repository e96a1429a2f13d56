"""A dataset in a folder, local or on a shared file system."""

import errno
import fcntl
import os
import re
import shutil
import socket
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from posixpath import basename, dirname
from typing import BinaryIO

from faceshard.errors import UsageError
from faceshard.store import layout
from faceshard.store.files import R, T
from faceshard.workers.storage import traffic
from faceshard.workers.storage.base import Entry, Store, StoreError
from faceshard.workers.storage.locks import NoLocksError, become_writer, try_lock

_NO_HARD_LINKS = {errno.EPERM, errno.EOPNOTSUPP, errno.ENOSYS, errno.EXDEV}  # exFAT, SMB, many FUSE mounts
_LITTER = re.compile(r"lost\+found|\.DS_Store|\._.*|Thumbs\.db|desktop\.ini")


class LocalStore(Store):
    def __init__(self, location: str) -> None:
        super().__init__(location)
        self._root = Path(self.location)

    def is_dataset(self) -> bool:
        if (self._root / layout.LOCK).is_file() or (self._root / layout.VERSIONS).is_dir():
            return True
        nearest = next(path for path in (self._root, *self._root.parents) if os.path.lexists(path))
        if not nearest.is_dir():
            raise UsageError(f"{nearest} is not a folder. Give a new or empty folder for the dataset.")
        if not os.access(nearest, os.W_OK | os.X_OK):
            raise UsageError(f"{nearest} is not writable. Give another folder for the dataset.")
        if nearest == self._root:
            # A mounted disk brings lost+found, and a run killed at its very start an empty store.
            others = [p for p in nearest.iterdir() if not _LITTER.fullmatch(p.name)]
            if any(p.name != layout.STORE or not p.is_dir() or any(p.iterdir()) for p in others):
                raise UsageError(
                    f"{nearest} is not a faceshard dataset and is not empty. Give a new or empty folder."
                )
        return False

    @contextmanager
    def lock(self) -> Iterator[None]:
        self.list_biometric()
        (self._root / layout.STORE).mkdir(parents=True, exist_ok=True)
        # The kernel drops this lock when its holder dies, so a killed run delays nobody.
        with (self._root / layout.LOCK).open("ab+", buffering=0) as file:
            if not become_writer(file, self._root):
                time.sleep(0.2)  # `is_locked` holds it for an instant
            if not become_writer(file, self._root):
                file.seek(0)
                holder = file.read().decode()
                raise StoreError(f"Another run is writing {self.location} ({holder}). Wait for it to end.")
            self._clear_scratch()
            with suppress(OSError):  # a copy or a `chmod -R` may have opened it to others
                (self._root / layout.BIOMETRIC).chmod(0o700)
            file.truncate(0)
            with suppress(OSError):  # a full disk must not stop the command that frees it
                file.write(f"process {os.getpid()} on {socket.gethostname()}".encode())
            try:
                yield
            finally:
                self._clear_scratch()

    def is_locked(self) -> bool:
        with suppress(FileNotFoundError, NoLocksError), self.open(layout.LOCK) as file:
            return not try_lock(file, self._root, fcntl.LOCK_SH)
        return False

    def scratch(self) -> Path:
        folder = self._root / layout.SCRATCH
        folder.mkdir(exist_ok=True)
        return folder

    def flush(self, path: Path) -> None:
        _sync(path)

    def put(self, path: Path, key: str) -> None:
        _sync(path)
        target = self._target(key)
        path.replace(target)
        _sync(target.parent)

    def write(self, key: str, data: bytes) -> None:
        self.put(self._staged(key, data), key)

    def touch(self, key: str) -> None:
        self._target(key).touch()  # not by way of the scratch folder, which the lock's holder may delete

    def protect(self, keys: Iterable[str]) -> None:
        for key in keys:
            path, barred = self._root / key, 0o277 if layout.is_biometric(key) else 0o222
            with suppress(OSError):  # another user's file, or a file system without modes
                if (mode := path.stat().st_mode) & barred:
                    path.chmod(mode & ~barred)

    def exposure(self) -> str | None:
        folder = self._root / layout.BIOMETRIC
        if folder.is_dir() and (mode := folder.stat().st_mode & 0o777) & 0o077:
            return (
                f"Warning: {folder} holds people's embeddings, and its mode {mode:o} lets other users in. "
                "Run `chmod 700` on it, or move the dataset to a file system that keeps modes."
            )
        return None

    def create(self, key: str, data: bytes) -> bool:
        staged, target = self._staged(key, data), self._target(key)
        _sync(staged)
        try:
            if not _link(staged, target):
                if target.exists():  # safe enough under the lock
                    return False
                staged.replace(target)
        except FileExistsError:
            return False
        finally:
            staged.unlink(missing_ok=True)
        _sync(target.parent)
        return True

    def publish(self, copies: Mapping[str, str]) -> None:
        for copy, key in copies.items():
            if not _link(self._root / key, self._target(copy)):
                self.put(shutil.copyfile(self._root / key, self.draft(copy)), copy)

    def each(self, function: Callable[[T], R], items: Iterable[T]) -> Iterable[R]:
        return map(function, items)  # a disk answers too quickly for threads to help

    def open(self, key: str) -> BinaryIO:
        return (self._root / key).open("rb")

    def list(self, folder: str) -> dict[str, Entry]:
        def refuse(error: OSError) -> None:
            if isinstance(error, PermissionError) and layout.is_biometric(f"{folder}/"):
                raise error  # or else the embeddings would pass for missing

        entries = {}
        for parent, _, names in os.walk(self._root / folder, onerror=refuse):
            prefix = os.path.relpath(parent, self._root)
            for name in (name for name in names if not name.startswith(".")):
                with suppress(FileNotFoundError):
                    status = os.stat(f"{parent}/{name}")
                    inode = status.st_ino if status.st_nlink > 1 else None
                    entries[f"{prefix}/{name}"] = Entry(status.st_size, status.st_mtime, inode)
        return entries

    def delete(self, keys: Iterable[str]) -> None:
        folders = set()
        for key in keys:
            (self._root / key).unlink(missing_ok=True)
            if key.startswith((layout.SHARDS, layout.BIOMETRIC_SHARDS, layout.RECEIPTS)):
                folders.add((self._root / key).parent)
        for folder in folders:
            with suppress(OSError):  # not empty
                folder.rmdir()

    def _clear_scratch(self) -> None:
        for folder in (layout.SCRATCH, layout.BIOMETRIC_SCRATCH):
            shutil.rmtree(self._root / folder, ignore_errors=True)
        for folder in (layout.BIOMETRIC_SHARDS, layout.BIOMETRIC):
            with suppress(OSError):  # it goes only if it is empty, when it would bar other users for nothing
                (self._root / folder).rmdir()

    def _drafts(self, key: str) -> Path:
        return self._folder(layout.BIOMETRIC_SCRATCH) if layout.is_biometric(key) else self.scratch()

    def _staged(self, key: str, data: bytes) -> Path:
        path = self.draft(key)
        path.write_bytes(data)
        return path

    def _target(self, key: str) -> Path:
        return self._folder(dirname(key)) / basename(key)

    def _folder(self, name: str) -> Path:
        folder = self._root / name
        if layout.is_biometric(f"{name}/"):
            self._folder(dirname(name))
            folder.mkdir(0o700, exist_ok=True)
        else:
            folder.mkdir(parents=True, exist_ok=True)
        return folder


def _link(source: Path, target: Path) -> bool:
    """Make a hard link, or return False if the file system has none."""
    try:
        os.link(source, target)
    except OSError as error:
        if error.errno in _NO_HARD_LINKS:
            return False
        raise
    return True


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
        traffic.tick()
    finally:
        os.close(descriptor)
