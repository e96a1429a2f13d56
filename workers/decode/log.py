"""FFmpeg's log, where much damage is reported and nowhere else."""

import logging

import av.logging

Log = list[tuple[int, str, str]]
"""Level, component and message."""

av.logging.set_level(av.logging.WARNING)
av.logging.set_skip_repeated(False)
logging.getLogger("libav").addHandler(logging.NullHandler())
logging.getLogger("libav").propagate = False

Capture = av.logging.Capture
"""Collects the `Log` of this thread."""


def errors(log: Log, *components: str) -> list[str]:
    """The messages that are worse than warnings, from these components or from any."""
    return [
        message.strip()
        for level, component, message in log
        if level <= av.logging.ERROR and (component in components or not components)
    ]
