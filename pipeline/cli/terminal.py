"""Writing messages that are safe to show on a terminal."""

import os
import sys


def say(message: str) -> None:
    print(printable(message), file=sys.stderr, flush=True)


def printable(text: str) -> str:
    """A file name may hold control characters, which a terminal would obey."""
    return "".join(each if each.isprintable() or each == "\n" else ascii(each)[1:-1] for each in text)


def is_watched() -> bool:
    """`ray submit` gives the job a terminal even under cron, but then one without a size."""
    if (
        not sys.stderr.isatty()
        or os.environ.get("CI")
        or os.environ.get("TERM", "") in ("", "dumb", "unknown")
    ):
        return False
    return os.get_terminal_size(sys.stderr.fileno()).columns > 0
