"""Writing pictures as an MP4 that any player shows, with each frame at its own time."""

from collections.abc import Iterable
from fractions import Fraction
from pathlib import Path

import av

from faceshard.workers.decode.picture import Pixels

_SIGNATURE = "faceshard preview"
_TICK = Fraction(1, 90_000)
_BT601 = 6  # what the conversion from BGR uses. Players would guess otherwise for a large picture


def write_video(path: Path, frames: Iterable[tuple[float, Pixels]], fps: float) -> int:
    """Encode pairs of seconds and a picture, and return their number. The pictures share one even size."""
    count, tick = 0, -1
    with path.open("wb") as file, av.open(file, "w", "mp4") as container:
        container.metadata["comment"] = _SIGNATURE
        rate = Fraction(min(max(fps, 1), 240)).limit_denominator(1001)
        stream = container.add_stream("h264", rate, {"crf": "20", "preset": "veryfast"})
        stream.codec_context.time_base, stream.codec_context.colorspace = _TICK, _BT601
        for seconds, pixels in frames:
            if not count:
                stream.height, stream.width = pixels.shape[:2]
            frame = av.VideoFrame.from_ndarray(pixels, "bgr24")
            count, tick = count + 1, max(round(seconds / _TICK), tick + 1)
            frame.pts, frame.time_base = tick, _TICK
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return count


def is_ours(path: Path) -> bool:
    """Tell whether `write_video` made this file."""
    try:
        with path.open("rb") as file, av.open(file, "r", "mp4", metadata_errors="replace") as container:
            return container.metadata.get("comment") == _SIGNATURE
    except (OSError, av.FFmpegError):
        return False
