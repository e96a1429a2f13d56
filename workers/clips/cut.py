"""Cutting windows over a whole source, or along its tracks, from the frames as they pass."""

import math
from collections.abc import Callable, Container, Iterable, Iterator
from functools import partial
from itertools import zip_longest

from faceshard.schemas.recipe import Recipe
from faceshard.workers.clips.windows import Clip, Run
from faceshard.workers.decode.picture import Frame
from faceshard.workers.faces.align import Aligner
from faceshard.workers.tasks.meter import Meter
from faceshard.workers.track.find import Sighting

Write = Callable[[Clip, int | None], None]
"""A function that writes a clip takes the clip and its track."""


def cut_windows(
    frames: Iterable[Frame], recipe: Recipe, steps: Container[str], write: Write, meter: Meter
) -> Iterator[Frame]:
    """Yield the same frames, writing clips on the way. No clip spans a missing frame number."""
    size = recipe.clips.width, recipe.clips.height
    run = Run(recipe, steps, meter)
    for frame in frames:
        if not run.follows(frame):
            for clip in run.close():
                write(clip, None)
            run = Run(recipe, steps, meter)
        for clip in run.add(frame, partial(frame.picture.scaled, size)):
            write(clip, None)
        yield frame
    for clip in run.close():
        write(clip, None)


def cut_face_windows(
    frames: Iterable[Sighting], recipe: Recipe, steps: Container[str], write: Write, meter: Meter
) -> Iterator[Sighting]:
    """Yield the same sightings, writing clips on the way. No clip spans a frame that lacks its face.

    Clips are written in order of their start, so that their sound is read in one pass.
    """
    aligner = Aligner(recipe.faces)
    runs: dict[int, Run] = {}
    done: list[tuple[Clip, int]] = []

    def write_before(time: float) -> None:
        done.sort(key=lambda each: (each[0][0].time, each[1]))
        while done and done[0][0][0].time < time:
            write(*done.pop(0))

    for tracked in frames:
        frame = tracked.frame
        for track, run in list(runs.items()):
            if track not in tracked.tracks or not run.follows(frame):
                done += ((clip, track) for clip in runs.pop(track).close())
        for track, landmarks in zip_longest(tracked.tracks, tracked.steadied):
            if track not in runs:
                runs[track] = Run(recipe, steps, meter)
            view = partial(aligner.aligned, frame.picture, landmarks)
            done += ((clip, track) for clip in runs[track].add(frame, view))
        write_before(min((run.earliest_time for run in runs.values()), default=math.inf))
        yield tracked
    done += ((clip, track) for track, run in runs.items() for clip in run.close())
    write_before(math.inf)
