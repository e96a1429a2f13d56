"""From the place a user names to its store."""

import os

from faceshard.errors import UsageError
from workers.store.base import Store
from workers.store.local import LocalStore


def open_store(location: str | os.PathLike[str]) -> Store:
    if "://" in str(location):
        raise UsageError(f"{location}: a dataset is a folder.")
    return LocalStore(location)
