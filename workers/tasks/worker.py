"""Carries out tasks, with or without Ray."""

from collections.abc import Callable, Sequence
from contextlib import closing, suppress
from dataclasses import replace
from functools import partial
from typing import Any, cast

import cv2
import psutil
import pyarrow as pa

from faceshard.errors import FaceshardError
from faceshard.workers.annotate.rewrite import annotate
from faceshard.workers.decode.limits import BadSource
from faceshard.workers.decode.media import open_media
from faceshard.workers.decode.source import Source
from faceshard.workers.decode.video import Video
from faceshard.workers.detect.detector import Detector
from faceshard.workers.extract import source_features, write_source
from faceshard.workers.faces.recrop import StoredFaces
from faceshard.workers.faces.undetected import write_given, write_ready_made
from faceshard.workers.inference.models import Models
from faceshard.workers.shards.repack import repack
from faceshard.workers.shards.status import SourceStatus
from faceshard.workers.shards.writer import PartWriter, write_receipt
from faceshard.workers.tasks.messages import (
    Annotate,
    Embed,
    Extract,
    Hash,
    Job,
    Join,
    Keep,
    Measure,
    Outcome,
    Pulse,
    Repack,
    Segment,
    SegmentResult,
    Task,
)
from faceshard.workers.tasks.meter import Meter, peak_memory_bytes
from faceshard.workers.tasks.segments import join_segments, run_segment, segment_count


class Worker:
    """Uses one thread. `pulse` may be called from another while `run` is busy."""

    def __init__(self, job: Job, models: Models) -> None:
        cv2.setNumThreads(1)
        pa.set_cpu_count(1)
        self._job = job
        self._models = replace(
            models,
            detector=models.detector
            and cast(Detector, _Watched(models.detector, lambda: self._meter.tick())),
        )
        self._meter = Meter()

    def pulse(self) -> Pulse:
        meter = self._meter
        return Pulse(
            meter.ticks, meter.position, meter.frames, meter.frames_left, psutil.Process().memory_info().rss
        )

    def run(self, task: Task) -> Outcome:
        self._meter = meter = Meter()
        outcome = Outcome()
        match task:
            case Hash():
                for source in task.sources:
                    with suppress(OSError):  # extracting it will record the cause
                        outcome.hashes[source.name] = source.sha256(meter.tick)
            case Measure():
                for source in task.sources:
                    with suppress(Exception), source.open() as file, closing(Video(file)) as video:
                        outcome.lengths[source.name] = video.expected_frames  # extracting records any fault
                    meter.tick()
            case Embed():
                assert self._models.embedder
                for source in task.sources:
                    with suppress(BadSource, OSError):  # the driver lists those that are missing
                        features = source_features(source, self._job.recipe, self._models.embedder, meter)
                        outcome.features[source.location] = features
            case Extract():
                stored = StoredFaces(self._job.store, task.landmarks, meter.tick) if task.landmarks else None
                self._write_part(
                    task.sources, partial(self._extract, task=task, stored=stored, outcome=outcome), outcome
                )
            case Join():
                self._write_part([task.source], partial(self._join, task=task), outcome)
            case Segment():
                outcome.segment = self._segment(task)
            case Repack():
                outcome.part = repack(task, self._job, meter.tick)
            case Annotate():
                outcome.part = annotate(task, self._job, meter.tick)
        if outcome.part:
            write_receipt(self._job.store, self._job.version, outcome.part)
        meter.switch("idle")
        outcome.frames, outcome.seconds = meter.frames, dict(meter.seconds)
        outcome.memory_bytes = peak_memory_bytes()
        self._meter = Meter()
        return outcome

    def _write_part(
        self, sources: Sequence[Source], write: Callable[[PartWriter, SourceStatus], bool], outcome: Outcome
    ) -> None:
        """`write` adds a source's rows, or returns False if other tasks will."""
        job = self._job
        whole: dict[str, Source] = {}
        spoiled: list[SourceStatus] = []
        with job.writer() as writer:
            for self._meter.position, source in enumerate(sources):
                status, rows_before = SourceStatus(source), writer.rows_added
                try:
                    if not write(writer, status):
                        continue
                    source.check_unchanged()
                except (FaceshardError, MemoryError):
                    raise
                except Exception as error:
                    failure = status.failed(_cause(error), may_pass=not isinstance(error, BadSource))
                    if writer.rows_added > rows_before:
                        spoiled.append(failure)
                        continue
                    status = failure
                status.write(writer)
                whole[source.name] = source
            if whole or spoiled:
                outcome.part = writer.finish()
        if spoiled and outcome.part:  # they failed with some of their rows already written
            outcome.part = repack(Repack((Keep(outcome.part, whole),)), job, self._meter.tick, spoiled)

    def _extract(
        self,
        writer: PartWriter,
        status: SourceStatus,
        task: Extract,
        stored: StoredFaces | None,
        outcome: Outcome,
    ) -> bool:
        recipe, meter, source = self._job.recipe, self._meter, status.source
        try:
            if recipe.faces.ready_made or source.given:
                self._identify(status)
                (write_ready_made if recipe.faces.ready_made else write_given)(writer, status, recipe, meter)
                return True
            with meter.stage("decode"), open_media(source, recipe) as media:
                count = segment_count(media, self._job) if task.may_split and not stored else 1
                if count > 1:
                    outcome.more += [Segment(source, number, count) for number in range(count)]
                    return False
                self._identify(status)
                meter.frames_left = media.expected_frames
                if stored and stored.sha256(source.name) != status.sha256:
                    stored = None
                with meter.stage("write"):
                    write_source(writer, status, media, self._models, recipe, meter, stored)
        except BadSource:
            self._identify(status)  # so that it is known again when touched or moved
            source.check_unchanged()
            raise
        return True

    def _segment(self, task: Segment) -> SegmentResult:
        assert self._models.detector
        try:
            return run_segment(task, self._job, self._models.detector, self._meter, self._models.on_device)
        except (FaceshardError, MemoryError):
            raise
        except Exception:
            return SegmentResult(None)  # the single pass that follows will name the cause

    def _join(self, writer: PartWriter, status: SourceStatus, task: Join) -> bool:
        self._identify(status)
        join_segments(writer, status, task, self._job, self._meter)
        return True

    def _identify(self, status: SourceStatus) -> None:
        with self._meter.stage("hash"):
            status.sha256 = status.sha256 or status.source.sha256(self._meter.tick)
        status.split = self._job.recipe.splits.of(status.sha256)


class _Watched:
    """A detector that gives a sign of life at each use: a crowd can keep it busy for long between frames."""

    def __init__(self, detector: Detector, tick: Callable[[], None]) -> None:
        self._detector, self._tick = detector, tick

    def __getattr__(self, name: str) -> Any:
        self._tick()
        return getattr(self._detector, name)


def _cause(error: Exception) -> str:
    if isinstance(error, BadSource):
        return str(error)
    if isinstance(error, OSError):
        return f"cannot be read: {error.strerror or error}"
    return f"{type(error).__name__}: {error}"
