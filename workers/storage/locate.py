"""Opening the store for the folder or S3 address that a user names."""

import os

from faceshard.store.location import is_s3, normalised
from faceshard.workers.storage.base import Store
from faceshard.workers.storage.bucket import S3Store
from faceshard.workers.storage.local import LocalStore


def open_store(location: str | os.PathLike[str]) -> Store:
    place = normalised(location)
    return S3Store(place) if is_s3(place) else LocalStore(place)
