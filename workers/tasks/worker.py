"""Carrying out tasks, in an actor or in the driver itself."""

from collections.abc import Callable, Iterator
from contextlib import closing, suppress
from copy import copy
from dataclasses import replace
from functools import partial
from typing import Any

import cv2
import psutil
import pyarrow as pa

from faceshard.workers.annotate.rewrite import annotate
from faceshard.workers.decode.limits import BadSource
from faceshard.workers.decode.video import Video
from faceshard.workers.extract import embed_whole
from faceshard.workers.inference.models import Models
from faceshard.workers.people.search import Search
from faceshard.workers.shards.repack import repack
from faceshard.workers.shards.writer import write_receipt
from faceshard.workers.storage import traffic
from faceshard.workers.switches import Shared
from faceshard.workers.tasks.extract import Extraction
from faceshard.workers.tasks.messages import (
    Annotate,
    Embed,
    Extract,
    Hash,
    Job,
    Measure,
    Outcome,
    Pulse,
    Repack,
    Segment,
    Task,
)
from faceshard.workers.tasks.meter import Meter, peak_memory_bytes
from faceshard.workers.tasks.segments import run_segment


@Shared
def one_thread() -> Iterator[None]:
    """Keep OpenCV and Arrow to one thread each."""
    opencv, arrow = cv2.getNumThreads(), pa.cpu_count()
    cv2.setNumThreads(1)
    pa.set_cpu_count(1)
    yield
    cv2.setNumThreads(opencv)
    pa.set_cpu_count(arrow)


class Worker:
    """Runs one task at a time, on one thread. Another thread may call `pulse` meanwhile."""

    def __init__(self, job: Job, models: Models) -> None:
        self._job, self._models, self._meter = job, models, Meter()
        if detector := models.detector:  # a crowd can keep it long on one frame
            watched = copy(detector)
            watched.anchors = partial(self._with_a_tick, detector.anchors)  # type: ignore[method-assign]
            self._models = replace(models, detector=watched)

    def pulse(self) -> Pulse:
        meter, memory = self._meter, psutil.Process().memory_info().rss
        ticks = meter.ticks + traffic.ticks()
        return Pulse(ticks, meter.position, meter.frames, meter.frames_left, memory, meter.current)

    def run(self, task: Task, flag: str | None = None) -> Outcome:
        """Carry out a task. `flag` is a key to keep in the store whenever the user's code runs."""
        self._meter = meter = Meter(partial(self._show, flag) if flag else None)
        job, models, outcome = self._job, self._models, Outcome()
        match task:
            case Hash():
                for source in task.sources:
                    with suppress(OSError):  # extracting it will record the cause
                        outcome.hashes[source.name] = source.sha256(meter.tick)
            case Measure():
                for source in task.sources:
                    with suppress(BadSource, OSError), source.open() as file, closing(Video(file)) as video:
                        outcome.lengths[source.name] = video.expected_frames
                    meter.tick()
            case Embed():
                assert models.embedder
                for source in task.sources:
                    with suppress(BadSource, OSError):  # the driver lists those that are missing
                        outcome.embedded[source.location] = embed_whole(
                            source, job.recipe, models.embedder, meter
                        )
            case Extract():
                outcome = Extraction(task, job, models, meter).run()
            case Segment():
                outcome.segment = run_segment(task, job, models, meter)
            case Repack():
                outcome.part = repack(task, job, meter.tick)
            case Annotate():
                outcome.part = annotate(task, job, meter.tick)
            case Search():
                outcome.neighbours = task.run(meter.tick)
        if outcome.part:
            write_receipt(job.store, job.version, outcome.part)
        meter.switch("idle")
        outcome.frames, outcome.seconds = meter.frames, dict(meter.seconds)
        if models.link:
            outcome.network_seconds = models.link.seconds
            models.link.seconds = dict.fromkeys(outcome.network_seconds, 0.0)
        outcome.memory_bytes = peak_memory_bytes()
        self._meter = Meter()
        return outcome

    def _show(self, flag: str, is_up: bool) -> None:
        if is_up:
            self._job.store.touch(flag)
        else:
            self._job.store.delete([flag])

    def _with_a_tick(self, function: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
        self._meter.tick()
        return function(*arguments, **options)
