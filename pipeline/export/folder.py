"""An export's output folder. It must be new or empty, and shows nothing until the export is whole."""

import json
import os
import shutil
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from faceshard.errors import FaceshardError, UsageError
from faceshard.store import layout
from faceshard.workers.storage.locks import become_writer

_UNFINISHED = ".faceshard-unfinished"
_LITTER = {"lost+found", ".DS_Store"}
_SUMMARY = "export.json"


def write_folder(out: str, write: Callable[[Path], dict[str, Any]]) -> dict[str, Any]:
    """Let `write` fill a hidden folder, move the files into `out`, and return the summary from `write`."""
    if "://" in out:
        raise UsageError("An export goes to a folder on this machine. Upload it afterwards.")
    folder = Path(out).expanduser().resolve()
    for parent in (folder, *folder.parents):
        if parent.is_file():
            raise UsageError(f"{parent} is not a folder. Give a new or empty folder for the export.")
        if (parent / layout.VERSIONS).is_dir():
            raise UsageError(f"{out} is within the dataset {parent}. Give a folder outside it.")
    is_new = not folder.exists()
    _check_empty(folder)
    hidden = folder / _UNFINISHED  # it lies inside, because the folder may be a mount
    hidden.mkdir(parents=True, exist_ok=True)
    with (hidden / "lock").open("ab") as lock:
        if not become_writer(lock, folder):
            raise FaceshardError(f"Another export is writing {folder}. Wait for it to end.")
        files = hidden / "files"
        try:
            shutil.rmtree(files, ignore_errors=True)  # a run that was killed may have left some
            files.mkdir()
            summary = write(files)
            (files / _SUMMARY).write_text(json.dumps(summary, indent=1))
            _check_empty(folder)
            for entry in sorted(files.iterdir(), key=lambda entry: (entry.name == _SUMMARY, entry.is_file())):
                entry.rename(folder / entry.name)
        finally:
            shutil.rmtree(hidden, ignore_errors=True)
            if is_new:
                with suppress(OSError):  # it is not empty if the export succeeded
                    folder.rmdir()
    return summary


def _check_empty(folder: Path) -> None:
    ours = set() if (folder / _UNFINISHED).is_symlink() else {_UNFINISHED}
    if folder.exists() and (others := set(os.listdir(folder)) - _LITTER - ours):
        raise UsageError(f"{folder} is not empty: it holds {min(others)}. Give a new or empty folder.")
