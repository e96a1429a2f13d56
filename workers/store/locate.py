"""From the place a user names to its store."""

import os

from faceshard.location import is_s3, normalised
from faceshard.workers.store.base import Store
from faceshard.workers.store.local import LocalStore
from faceshard.workers.store.s3 import S3Store


def open_store(location: str | os.PathLike[str]) -> Store:
    place = normalised(location)
    return S3Store(place) if is_s3(place) else LocalStore(place)
