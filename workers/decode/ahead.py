"""Decoding on a second thread, so that it goes on while a GPU works."""

from collections import deque
from collections.abc import Iterator
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import contextmanager

from faceshard.workers.decode.picture import Frame

_MOST_FRAMES = 24  # about as many as the detector takes at a time
_MOST_PIXELS = _MOST_FRAMES * 1920 * 1080


@contextmanager
def read_ahead(frames: Iterator[Frame], *, enabled: bool) -> Iterator[Iterator[Frame]]:
    """Yield the same frames, decoded on a second thread. An error is raised in its place among them.

    The thread ends with the block, so close the media only after it. `frames` must not use the meter, which
    belongs to the caller's thread. FFmpeg's log is captured per thread, so damage is still seen.
    """
    if not enabled:
        yield frames
        return
    decoder = ThreadPoolExecutor(1, "decode")
    try:
        yield _pulled(frames, decoder)
    finally:
        decoder.shutdown(cancel_futures=True)


def _pulled(frames: Iterator[Frame], decoder: Executor) -> Iterator[Frame]:
    coming = deque([decoder.submit(next, frames, None)])
    while (frame := coming.popleft().result()) is not None:
        width, height = frame.picture.size
        wanted = min(max(_MOST_PIXELS // (width * height), 1), _MOST_FRAMES)
        coming.extend(decoder.submit(next, frames, None) for _ in range(wanted - len(coming)))
        yield frame
