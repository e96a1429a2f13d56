"""Deinterlacing that keeps one frame for each frame."""

from collections.abc import Iterable, Iterator
from fractions import Fraction
from itertools import chain, groupby

import av
import av.filter

from faceshard.workers.decode.ffmpeg import failing_as


def deinterlace(frames: Iterable[av.VideoFrame]) -> Iterator[av.VideoFrame]:
    """Yield the same frames, with those flagged as interlaced rebuilt at their first field's instant."""
    for _, alike in groupby(frames, _kind):
        for frame in alike:
            if frame.interlaced_frame:
                with failing_as("its interlaced frames cannot be deinterlaced"):
                    yield from _filtered(frame, alike)  # noqa: B031 (takes the rest of the group)
            else:
                yield frame


def _kind(frame: av.VideoFrame) -> tuple[object, ...]:
    return frame.width, frame.height, frame.format.name, frame.colorspace, frame.color_range


def _filtered(first: av.VideoFrame, rest: Iterator[av.VideoFrame]) -> Iterator[av.VideoFrame]:
    graph = av.filter.Graph()
    graph.threads = 1
    source = graph.add(
        "buffer",
        video_size=f"{first.width}x{first.height}",
        pix_fmt=first.format.name,
        time_base=str(first.time_base or Fraction(1, 25)),
        colorspace=str(first.colorspace),
        range=str(first.color_range),
    )
    bwdif = graph.add("bwdif", "mode=send_frame:deint=interlaced")
    graph.link_nodes(source, bwdif, graph.add("buffersink")).configure()
    # The filter rescales timestamps, so each frame gets its own back.
    stamps: list[tuple[int | None, int]] = []
    for frame in chain([first], rest, [None]):
        if frame is not None:
            stamps.append((frame.pts, frame.duration))
        graph.vpush(frame)
        while stamps:
            try:
                result = graph.vpull()
            except av.BlockingIOError:
                break
            result.pts, result.duration = stamps.pop(0)
            yield result
