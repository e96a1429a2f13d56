"""Where sound belongs on the frames' clock, in a file whose timestamps restart or leap.

The frames' clock closes up such a jump. Sound must move by the video's amount and not by its own,
since the two streams of a recording neither start nor end together.
"""

import heapq
import math
from bisect import bisect
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

from faceshard.workers.decode.ffmpeg import Packet
from faceshard.workers.decode.video import LONGEST_STEP_SECONDS, shown_for

_REORDERING = 17  # one frame more than H.264 and HEVC may reorder
_ANCHOR_SECONDS = 0.25


@dataclass(frozen=True)
class Recording:
    """A stretch without a jump. It spans `start` to `end` on the frames' clock, whose 0 is at `origin`."""

    origin: float
    start: float = -math.inf
    end: float = math.inf


class Recordings:
    """The recordings that share one header, found from their video packets without decoding."""

    def __init__(self, first: Recording, packets: Iterable[Packet], fps: float, *, may_leap: bool) -> None:
        self._all = [first]
        self._anchors: list[tuple[int, int, float]] = []  # byte position, recording, time
        longest = LONGEST_STEP_SECONDS if may_leap else math.inf
        last = end = math.nan
        anchored = -math.inf
        for stamp, seconds, position in _as_shown(packets, fps, has_dts=may_leap):
            if stamp - last < -1 / fps or stamp - last > longest:
                self._all[-1] = replace(self._all[-1], end=end)
                self._all.append(Recording(stamp - end, end))
                anchored = -math.inf
            time = stamp - self._all[-1].origin
            last, end = stamp, time + seconds
            if position >= 0 and time - anchored >= _ANCHOR_SECONDS:
                self._anchors.append((position, len(self._all) - 1, anchored := time))
        self._anchors.sort()
        self.end = math.inf  # it is known only once `close` says that more follows
        self._last_frame_end = max(first.start, 0) if math.isnan(end) else end

    @property
    def first(self) -> Recording:
        return self._all[0]

    def close(self) -> float:
        """End the last recording with its last frame, because another follows, and return that time."""
        self.end = self._last_frame_end
        self._all[-1] = replace(self._all[-1], end=self.end)
        return self.end

    def holding(self, stamp: float, position: int) -> Recording:
        """Return the recording of the sound that has this timestamp and lies at this byte of the file.

        Near a joint the streams interleave out of step, so the position alone does not tell.
        """
        if len(self._all) == 1 or not self._anchors:
            return self._all[0]
        _, number, now = self._anchors[max(bisect(self._anchors, (position, math.inf)) - 1, 0)]

        def misfit(recording: Recording) -> float:
            time = stamp - recording.origin
            return abs(time - now) + max(recording.start - time, time - recording.end, 0)

        return min(self._all[max(number - 1, 0) : number + 2], key=misfit)


def _as_shown(packets: Iterable[Packet], fps: float, *, has_dts: bool) -> Iterator[tuple[float, float, int]]:
    """Yield each frame's timestamp, duration and byte position, in the order that a decoder would."""
    waiting: list[tuple[float, float, int]] = []
    last = -math.inf
    for packet in packets:
        if packet.pts is None or packet.is_discard or packet.time_base is None:
            continue
        tick = float(packet.time_base)
        # Decoding times only rise. Presentation times go back and forth.
        ticks, slack = (packet.dts, 1) if has_dts and packet.dts is not None else (packet.pts, _REORDERING)
        restarts, last = ticks * tick < last - slack / fps, ticks * tick
        while len(waiting) > (0 if restarts else _REORDERING):
            yield heapq.heappop(waiting)
        position = -1 if packet.pos is None else packet.pos
        heapq.heappush(
            waiting, (packet.pts * tick, shown_for((packet.duration or 0) * tick, 1 / fps), position)
        )
    yield from sorted(waiting)
