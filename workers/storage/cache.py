"""The cache folder, which holds weights and compiled code apart from any dataset."""

import os
import tempfile
from pathlib import Path

from platformdirs import user_cache_path


def cache_folder() -> Path:
    return Path(os.environ.get("FACESHARD_CACHE") or user_cache_path("faceshard"))


def save(data: bytes, path: Path) -> None:
    """Write a file whole or not at all, so that another process never reads half of it."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=path.parent) as scratch:
        (draft := Path(scratch, path.name)).write_bytes(data)
        draft.replace(path)
