"""A script that reads the video on its standard input with decord, and writes pickles.

First come the frames' times, then each RGB frame. A string is decord's error, and ends it.
"""

import ctypes
import os
import pickle
import resource
import signal
import sys
from collections.abc import Iterator

_SET_PARENT_DEATH_SIGNAL = 1


def messages() -> Iterator[object]:
    import decord

    # decord's FFmpeg opens whatever a playlist names. With one descriptor left, for the video, it cannot.
    free = os.dup(0)
    os.close(free)
    resource.setrlimit(resource.RLIMIT_NOFILE, (free + 1, free + 1))
    try:
        reader = decord.VideoReader("/dev/fd/0", num_threads=1)
        yield reader.get_frame_timestamp(range(len(reader)))[:, 0].tolist()
        for _ in range(len(reader)):
            yield reader.next().asnumpy()
    except Exception as error:
        yield str(error) or type(error).__name__


if __name__ == "__main__":
    if sys.platform == "linux":  # while paused or stuck, it would not notice that its reader has died
        ctypes.CDLL(None).prctl(_SET_PARENT_DEATH_SIGNAL, signal.SIGKILL)
    # Not `sys.stdout`, which under PYTHONUNBUFFERED drops the rest of a write that a pause cuts short.
    with open(1, "wb") as out:
        for message in messages():
            pickle.dump(message, out, protocol=5)
            out.flush()
