"""Carrying out tasks, with or without Ray."""

from collections.abc import Callable
from contextlib import closing, suppress
from dataclasses import replace
from typing import Any, cast

import cv2
import psutil
import pyarrow as pa

from faceshard.workers.annotate.rewrite import annotate
from faceshard.workers.decode.limits import BadSource
from faceshard.workers.decode.video import Video
from faceshard.workers.detect.detector import Detector
from faceshard.workers.extract import embed_whole
from faceshard.workers.inference.models import Models
from faceshard.workers.shards.repack import repack
from faceshard.workers.shards.writer import write_receipt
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


class Worker:
    """Runs one task at a time, on one thread. Another thread may call `pulse` meanwhile."""

    def __init__(self, job: Job, models: Models) -> None:
        cv2.setNumThreads(1)
        pa.set_cpu_count(1)
        detector = models.detector and cast(Detector, _Watched(models.detector, lambda: self._meter.tick()))
        self._job, self._models, self._meter = job, replace(models, detector=detector), Meter()

    def pulse(self) -> Pulse:
        meter, memory = self._meter, psutil.Process().memory_info().rss
        return Pulse(meter.ticks, meter.position, meter.frames, meter.frames_left, memory)

    def run(self, task: Task) -> Outcome:
        self._meter = meter = Meter()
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
        if outcome.part:
            write_receipt(job.store, job.version, outcome.part)
        meter.switch("idle")
        outcome.frames, outcome.seconds = meter.frames, dict(meter.seconds)
        outcome.memory_bytes = peak_memory_bytes()
        self._meter = Meter()
        return outcome


class _Watched:
    """A detector that gives a sign of life at each use, since a crowd can keep it long on one frame."""

    def __init__(self, detector: Detector, tick: Callable[[], None]) -> None:
        self._detector, self._tick = detector, tick

    def __getattr__(self, name: str) -> Any:
        self._tick()
        return getattr(self._detector, name)
