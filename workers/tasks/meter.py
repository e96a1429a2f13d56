"""Progress and time per stage, for the driver to watch."""

import resource
import sys
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from time import perf_counter
from typing import TypeVar

T = TypeVar("T")
USERS_STAGE = "features"  # the time in the user's own models, whose faults are no source's


class Meter:
    """Counts progress and times stages. One that pulls from another is charged only its own time."""

    def __init__(self, on_users_code: Callable[[bool], None] | None = None) -> None:
        """`on_users_code` is called with True when the user's stage begins, and with False when it ends."""
        self._on_users_code = on_users_code
        self.ticks = self.position = self.frames = self.frames_left = 0
        self.seconds: defaultdict[str, float] = defaultdict(float)
        self.current = "write"
        self._since = perf_counter()

    def tick(self) -> None:
        self.ticks += 1

    def count_frame(self, count: int = 1) -> None:
        self.frames += count
        self.frames_left = max(self.frames_left - count, 0)

    def switch(self, stage: str) -> str:
        """Charge the time so far, and return the stage it went to."""
        now = perf_counter()
        self.seconds[self.current] += now - self._since
        previous, self.current, self._since = self.current, stage, now
        self.ticks += 1
        if self._on_users_code and USERS_STAGE in (previous, stage):
            self._on_users_code(stage == USERS_STAGE)
        return previous

    @contextmanager
    def stage(self, name: str) -> Iterator[None]:
        outer = self.switch(name)
        try:
            yield
        finally:
            self.switch(outer)

    def timed(self, name: str, items: Iterable[T]) -> Iterator[T]:
        iterator = iter(items)
        while True:
            outer = self.switch(name)  # `stage` would cost each frame several times as much
            try:
                item = next(iterator, None)
            finally:
                self.switch(outer)
            if item is None:
                return
            yield item


def peak_memory_bytes() -> int:
    """Return this process's largest resident size so far."""
    if sys.platform != "linux":
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    # On Linux that figure starts from the peak of the parent, which may be a user's large program.
    return 1024 * int(Path("/proc/self/status").read_bytes().partition(b"VmHWM:")[2].split()[0])
