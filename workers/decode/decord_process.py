"""A script that reads a video with decord. Its arguments are two descriptors: the video and a mailbox.

For each byte on its input it puts a pickle in the mailbox, answers with a byte, and pauses itself.
The first pickle holds the frames' times, and each later one an RGB frame. A string is an error, and is last.
"""

import ctypes
import os
import pickle
import resource
import signal
import sys
from collections.abc import Iterator

_SET_PARENT_DEATH_SIGNAL = 1


def messages(video: str) -> Iterator[object]:
    import decord

    # decord's FFmpeg opens whatever a playlist names. With one descriptor left, for the video, it cannot.
    free = os.dup(0)
    os.close(free)
    resource.setrlimit(resource.RLIMIT_NOFILE, (free + 1, free + 1))
    try:
        reader = decord.VideoReader(f"/dev/fd/{video}", num_threads=1)
        if not len(reader):
            yield "it has no frames"
        yield reader.get_frame_timestamp(range(len(reader)))[:, 0].tolist()
        for _ in range(len(reader)):
            pixels = reader.next().asnumpy()
            # decord counts the padding of a narrow frame as channels, which scrambles the picture.
            yield pixels if pixels.shape[2] == 3 else "its frames do not come out as RGB"
    except Exception as error:
        yield str(error) or type(error).__name__


if __name__ == "__main__":
    if sys.platform == "linux":  # while paused or stuck, it would not notice that its reader has died
        ctypes.CDLL(None).prctl(_SET_PARENT_DEATH_SIGNAL, signal.SIGKILL)
    with open(int(sys.argv[2]), "wb") as mailbox:
        waiting = messages(sys.argv[1])
        while os.read(0, 1):
            mailbox.seek(0)
            pickle.dump(next(waiting), mailbox, protocol=5)
            mailbox.flush()
            os.write(1, b".")
            signal.raise_signal(signal.SIGSTOP)
