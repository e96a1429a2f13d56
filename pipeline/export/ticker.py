"""Printing a line of an export's progress every few seconds."""

from time import monotonic

from faceshard.pipeline.cli.terminal import say

_LINE_SECONDS = 10


class Ticker:
    def __init__(self, total: int) -> None:
        self._total, self._done, self._next_line = total, 0, monotonic() + _LINE_SECONDS

    def add(self, rows: int) -> None:
        self._done += rows
        if monotonic() >= self._next_line:
            self._next_line = monotonic() + _LINE_SECONDS
            say(f"Exporting: {self._done / self._total:.0%}, {self._done:,} of {self._total:,} rows")
