"""Records the files that this process opens for writing, wherever they are and however soon they go."""

import os
import sys
from contextlib import contextmanager
from pathlib import Path

_recordings = []


def _audit(event, arguments):
    if _recordings and event == "open":
        path, _, flags = arguments
        if flags & (os.O_WRONLY | os.O_RDWR) and not isinstance(path, int):
            _recordings[-1].append(Path(os.fsdecode(path)))


sys.addaudithook(_audit)  # a hook cannot be removed, so this one is idle between recordings


@contextmanager
def names_written():
    """Yield a set that holds, after the block, the names of the files that the block wrote."""
    names = set()
    _recordings.append(paths := [])
    try:
        yield names
    finally:
        _recordings.pop()
        names.update(path.name for path in paths if "__pycache__" not in path.parts)
