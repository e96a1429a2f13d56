"""From the place a user names to its store."""

import os

from faceshard.store.location import is_s3, normalised
from faceshard.workers.storage.base import Store
from faceshard.workers.storage.bucket import S3Store
from faceshard.workers.storage.local import LocalStore


def open_store(location: str | os.PathLike[str]) -> Store:
    place = normalised(location)
    return S3Store(place) if is_s3(place) else LocalStore(place)
