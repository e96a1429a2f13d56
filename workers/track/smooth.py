"""Smoothing landmarks along a track.

Each face gets the value of a weighted parabola through its neighbours in time. That looks both ways,
so it does not lag, and it leaves steady and evenly accelerating motion as it is.
"""

from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import lru_cache
from itertools import islice
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from workers.align import Landmarks, TrackedFrame
from workers.detect.faces import LANDMARKS, Face

_MOST_NEIGHBOURS = 16  # on each side; the later ones wait with their pixels


class _Seen(NamedTuple):
    number: int
    time: float
    faces: dict[int, Face]


def smooth_tracks(frames: Iterable[TrackedFrame], seconds: float) -> Iterator[TrackedFrame]:
    """The same frames with `steadied` landmarks, from the faces within `seconds` before and after.

    A track ends at a cut, and neighbours end at the first frame that lacks the face.
    """
    past: deque[_Seen] = deque(maxlen=_MOST_NEIGHBOURS)
    held: deque[TrackedFrame] = deque()

    def release() -> TrackedFrame:
        tracked = held.popleft()
        now, future = _seen(tracked), [_seen(each) for each in islice(held, _MOST_NEIGHBOURS)]
        steadied = {track: _smoothed(track, now, past, future, seconds) for track in tracked.faces}
        past.appendleft(now)
        return replace(tracked, steadied=steadied)

    for tracked in frames:
        held.append(tracked)
        while len(held) > _MOST_NEIGHBOURS or tracked.frame.time - held[0].frame.time >= seconds:
            yield release()
    while held:
        yield release()


def _seen(tracked: TrackedFrame) -> _Seen:
    return _Seen(tracked.frame.index, tracked.frame.time, tracked.faces)


def _smoothed(
    track: int, now: _Seen, past: Iterable[_Seen], future: Iterable[_Seen], seconds: float
) -> Landmarks:
    near = [now]
    for side in (past, future):
        for step, other in enumerate(side, 1):
            unbroken = track in other.faces and abs(other.number - now.number) == step
            if not unbroken or abs(other.time - now.time) >= seconds:
                break
            near.append(other)
    weights = _weights(tuple(round((other.time - now.time) / seconds, 4) for other in near))
    points = weights @ np.array([other.faces[track][LANDMARKS] for other in near])
    return points.astype(np.float32).astype(np.float64)  # as in the table, so that it gives `transform`


@lru_cache(maxsize=256)
def _weights(offsets: tuple[float, ...]) -> NDArray[np.float64]:
    """What each neighbour adds to the parabola's value at 0. `offsets` lie between -1 and 1."""
    root = 1 - np.square(offsets)  # of the weight in the fit, which fades to nothing at both ends
    return np.linalg.pinv(np.vander(offsets, 3) * root[:, None])[-1] * root
