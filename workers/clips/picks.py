"""A random clip and a video's features, which each choose a few frames once the source's length is known."""

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Container, Sequence
from functools import partial

import numpy as np
from numpy.typing import NDArray

from faceshard.schemas.recipe import Recipe
from faceshard.schemas.sections.clips import ClipRecipe
from faceshard.workers.clips.windows import SLACK_SECONDS, Clip, Run
from faceshard.workers.decode.picture import Frame, Pixels
from faceshard.workers.decode.timeline import Timeline
from faceshard.workers.inference.embedder import Embedder
from faceshard.workers.tasks.meter import Meter


class Pick(ABC):
    """Something that wants only some frames of a source."""

    numbers: Sequence[int] = ()  # the numbers of those frames, rising

    @abstractmethod
    def choose(self, timeline: Timeline) -> None:
        """Set `numbers`. Frames already taken are kept."""

    @abstractmethod
    def restart(self) -> None:
        """Forget the frames taken so far."""

    @abstractmethod
    def offer(self, frame: Frame) -> None: ...


class RandomClip(Pick):
    def __init__(self, recipe: Recipe, sha256: str, steps: Container[str], meter: Meter) -> None:
        self._recipe, self._steps, self._meter = recipe, steps, meter
        digest = hashlib.sha256(f"{recipe.clips.seed}:{sha256}".encode()).digest()
        self._share = int.from_bytes(digest[:6]) / 2**48
        self._end = 0.0
        self.restart()

    def choose(self, timeline: Timeline) -> None:
        self.numbers, self._end = place_clip(timeline, self._recipe.clips, self._share)

    def restart(self) -> None:
        self._run = Run(self._recipe, self._steps, self._meter)

    def offer(self, frame: Frame) -> None:
        if frame.index in self.numbers:
            size = self._recipe.clips.width, self._recipe.clips.height
            # One window never overflows.
            list(self._run.add(frame, partial(frame.picture.scaled, size)))

    def clip(self) -> Clip:
        (clip,) = self._run.close(self._end)
        return clip


def place_clip(timeline: Timeline, recipe: ClipRecipe, share: float) -> tuple[range, float]:
    """Return a clip's frame numbers and the time at which it ends.

    It starts `share` of the way through the times at which a whole clip could start. Where no run of
    frames is long enough, the clip is the longest run.
    """
    times, ends, places = timeline.times, timeline.ends, np.arange(len(timeline.times))
    is_last = np.diff(timeline.numbers, append=-1) != 1
    if timeline.stretches is not None:
        is_last[:-1] |= np.diff(timeline.stretches) != 0
    lasts = np.flatnonzero(is_last)
    last = lasts[np.searchsorted(lasts, places)]  # the last place in each frame's run
    count = recipe.in_frames()
    if count and not recipe.fps:
        seconds, stops, fits = np.inf, places + count, places + count <= last + 1
    else:
        seconds = count / recipe.fps if count and recipe.fps else recipe.seconds
        stops = np.searchsorted(times, times + seconds - SLACK_SECONDS)
        fits = ends[last] - times >= seconds - SLACK_SECONDS
    if fits.any():
        reach = np.cumsum((ends - times) * fits)
        first = int(np.searchsorted(reach, share * reach[-1], "right"))
    else:
        first = int(np.argmax(last - places))
    final = min(stops[first] - 1, last[first])
    numbers = range(timeline.numbers[first], timeline.numbers[final] + 1)
    return numbers, min(times[first] + seconds, ends[final])


class Features(Pick):
    """Picks frames by their share of the duration, so that a copy at another rate gives the same ones."""

    def __init__(self, count: int, embedder: Embedder | None, meter: Meter) -> None:
        self._count, self._embedder, self._meter = count, embedder, meter
        self._views: dict[int, Pixels] = {}

    def choose(self, timeline: Timeline) -> None:
        times, end = timeline.times, timeline.ends[-1]
        if timeline.stretches is not None:  # the time between them does not count
            shown = timeline.ends - times
            times, end = shown.cumsum() - shown, shown.sum()
        moments = times[0] + (np.arange(self._count) + 0.5) / self._count * (end - times[0])
        self.numbers = timeline.numbers[np.searchsorted(times - SLACK_SECONDS, moments) - 1].tolist()

    def restart(self) -> None:
        self._views.clear()

    def offer(self, frame: Frame) -> None:
        if self._embedder and frame.index in self.numbers:
            with self._meter.stage("embed"):
                self._views[frame.index] = self._embedder.view(frame.picture)

    def features(self) -> NDArray[np.float32]:
        assert self._embedder
        with self._meter.stage("embed"):
            return self._embedder.features([self._views[number] for number in self.numbers])
