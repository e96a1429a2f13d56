"""This machine's own files, apart from any dataset."""

import os
import tempfile
from pathlib import Path

from platformdirs import user_cache_path


def cache_folder() -> Path:
    return Path(os.environ.get("FACESHARD_CACHE") or user_cache_path("faceshard"))


def save(data: bytes, path: Path) -> None:
    """Whole or not at all, so that a process beside this one never reads half a file."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=path.parent) as scratch:
        (draft := Path(scratch, path.name)).write_bytes(data)
        draft.replace(path)
