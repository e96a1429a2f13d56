"""Showing how far the job has come, as a bar for a person or as plain lines for a log."""

from collections.abc import Sequence
from datetime import timedelta
from time import monotonic

from rich.console import Console
from rich.progress import BarColumn, TaskProgressColumn, TextColumn
from rich.progress import Progress as Bar

from faceshard.pipeline.cli.terminal import is_watched, say
from faceshard.pipeline.execute.backlog import Backlog
from faceshard.pipeline.execute.packing import task_cost
from faceshard.workers.tasks.messages import Extract, Pulse, Task

_LINE_SECONDS = 10
_UPDATE_SECONDS = 0.4


class Progress:
    """The progress of one batch of tasks. `began` is the time when its first task was seen running."""

    def __init__(self, label: str) -> None:
        self._label = label
        self.began: float | None = None
        self._next_line = self._next_update = 0.0
        self._tasks = 0
        columns = (TextColumn(label), BarColumn(), TaskProgressColumn(), TextColumn("{task.description}"))
        self._bar = Bar(*columns, console=Console(stderr=True), transient=True, disable=not is_watched())
        self._row = self._bar.add_task("starting", total=None)

    def __enter__(self) -> "Progress":
        if not self._bar.disable:
            self._bar.start()
        return self

    def __exit__(self, *_: object) -> None:
        if not self._bar.disable:
            self._bar.stop()

    def show(self, backlog: Backlog, running: Sequence[tuple[Task, Pulse]]) -> None:
        now = monotonic()
        if self.began is None:
            self.began, self._next_line = now, now + _LINE_SECONDS / 5
        if now < self._next_update:  # with hundreds of actors, the estimate takes time
            return
        self._next_update = now + _UPDATE_SECONDS
        elapsed = max(now - self.began, 1e-3)
        frames = backlog.frames + sum(pulse.frames for _, pulse in running)
        if frames > 0:
            left = _frames_left(backlog, running, frames)
            share = frames / (frames + left)
            remaining = timedelta(seconds=round(elapsed * left / frames))
            text = f"{frames:,} frames, {frames / elapsed:,.0f} frames/s, {remaining} left"
        else:
            self._tasks = max(self._tasks, len(backlog), 1)
            share, text = 1 - len(backlog) / self._tasks, f"{len(backlog):,} tasks left"
        self._bar.update(self._row, total=1.0, completed=share, description=text)
        if self._bar.disable and now >= self._next_line:
            self._next_line = now + _LINE_SECONDS
            say(f"{self._label}: {share:.0%}, {text}")


def _frames_left(backlog: Backlog, running: Sequence[tuple[Task, Pulse]], frames: int) -> float:
    """Estimate the frames left, assuming that unopened files have as many frames per byte as opened ones."""
    in_hand = sum(pulse.frames_left for _, pulse in running)
    unopened = max(backlog.waiting_cost, 0) + sum(
        task_cost(task) * (1 - (pulse.position + 1) / len(task.sources))
        for task, pulse in running
        if isinstance(task, Extract)
    )
    return in_hand + (frames + in_hand) * unopened / max(backlog.total_cost - unopened, 1e-3)
