"""Windows over a whole source, cut from frames as they pass."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial

from schemas.recipe import Recipe
from workers.clips.windows import Clip, Run
from workers.decode.picture import Frame
from workers.meter import Meter

Write = Callable[[Clip, int | None], None]
"""Takes a clip and its track."""


def cut_windows(frames: Iterable[Frame], recipe: Recipe, write: Write, meter: Meter) -> Iterator[Frame]:
    """The same frames. A missing number ends a run, so no flow crosses it."""
    size = recipe.clips.width, recipe.clips.height
    run = Run(recipe, meter)
    for frame in frames:
        if not run.follows(frame):
            for clip in run.close():
                write(clip, None)
            run = Run(recipe, meter)
        for clip in run.add(frame, partial(frame.picture.scaled, size)):
            write(clip, None)
        yield frame
    for clip in run.close():
        write(clip, None)
