"""Cutting consecutive frames into windows. Each frame is encoded once, however many windows share it."""

import math
from collections import deque
from collections.abc import Callable, Container, Iterator
from dataclasses import dataclass

import cv2
import numpy as np

from faceshard.schemas.recipe import Recipe
from faceshard.workers.decode.picture import Frame, Pixels
from faceshard.workers.faces.align import encode
from faceshard.workers.flow.farneback import FlowStream
from faceshard.workers.tasks.meter import Meter

# Matroska rounds timestamps to milliseconds. With a prime, no timestamp falls on the very edge.
SLACK_SECONDS = 1 / 701
# If they took turns frame by frame, the decoder and the flow would drive each other from the cache.
_BATCH_BYTES = 2**20
_NO_PIXELS = np.zeros(0, np.uint8)

View = Callable[[], Pixels]


@dataclass(frozen=True, slots=True)
class ClipFrame:
    """A frame of a clip. Its picture and flow are None where those steps do not run."""

    at: float  # its place in the run, in the unit of a clip's length
    number: int
    time: float
    rgb: bytes | None
    flow: bytes | None  # the flow from the frame before it in the run


Clip = list[ClipFrame]


class Run:
    """Cuts windows that cover every frame. The last one ends with the run, so it is as long as the others."""

    def __init__(self, recipe: Recipe, steps: Container[str], meter: Meter) -> None:
        self._recipe, self._steps, self._meter = recipe.clips, steps, meter
        self._flow = FlowStream(recipe.flow) if "flow" in steps else None
        clips = recipe.clips
        self._counts = clips.in_frames() is not None
        self._length = (clips.in_frames() or clips.seconds) - SLACK_SECONDS
        self._hop = (clips.in_frames(clips.hop) or clips.hop or clips.seconds) - SLACK_SECONDS
        self._waiting: list[tuple[int, float, Pixels, range]] = []  # number, time, and places in the run
        self._held: deque[ClipFrame] = deque()  # the latest frames, as many as fill a window
        self._start = 0.0  # where the window that is filling starts
        self._count = 0
        self._origin = self._step = 0.0
        self._last: tuple[Frame, View] | None = None

    @property
    def earliest_time(self) -> float:
        """Return the time before which no later clip can start."""
        return self._held[0].time if self._held else self._origin

    def follows(self, frame: Frame) -> bool:
        return self._last is None or frame.index == self._last[0].index + 1

    def add(self, frame: Frame, view: View) -> Iterator[Clip]:
        """Take a frame, and yield the windows that are ready. A dropped frame's `view` is never called."""
        if self._last is None:
            self._origin = frame.time
        else:
            self._step = frame.time - self._last[0].time
            yield from self._show_until(frame.time)
        self._last = frame, view

    def close(self, end: float | None = None) -> Iterator[Clip]:
        """Yield the remaining windows. `end` is when the last frame stops being shown, if that is known."""
        if self._last:
            yield from self._show_until(self._last[0].time + self._step if end is None else end, last=True)
            yield from self._encode()
            yield list(self._held)

    def _show_until(self, time: float, *, last: bool = False) -> Iterator[Clip]:
        """Queue the latest frame: once, or at a set rate once for each tick until `time`."""
        assert self._last
        frame, view = self._last
        repeats = 1
        if fps := self._recipe.fps:
            repeats = max(math.ceil((time - self._origin - SLACK_SECONDS) * fps), last) - self._count
        if repeats <= 0:
            return
        with self._meter.stage("resize"):
            pixels = view() if "resize" in self._steps else _NO_PIXELS
        self._waiting.append((frame.index, frame.time, pixels, range(self._count, self._count + repeats)))
        self._count += repeats
        if pixels is _NO_PIXELS or len(self._waiting) * pixels.nbytes >= _BATCH_BYTES:
            yield from self._encode()

    def _encode(self) -> Iterator[Clip]:
        waiting, self._waiting = self._waiting, []
        with self._meter.stage("encode"):
            pictures = [
                encode(each[2], self._recipe) if "encode" in self._steps else None for each in waiting
            ]
        for (number, time, pixels, places), rgb in zip(waiting, pictures, strict=True):
            for place in places:
                with self._meter.stage("flow"):
                    flow = self._flow.push(cv2.cvtColor(pixels, cv2.COLOR_BGR2GRAY)) if self._flow else None
                at = place if self._counts else time - self._origin
                yield from self._append(ClipFrame(at, number, time, rgb, flow))

    def _append(self, new: ClipFrame) -> Iterator[Clip]:
        held = self._held
        full = new.at - self._start >= self._length
        if full:
            yield [frame for frame in held if frame.at >= self._start]
        held.append(new)
        while new.at - held[0].at >= self._length:
            held.popleft()
        if full:
            self._start = next(frame.at for frame in held if frame.at - self._start >= self._hop)
