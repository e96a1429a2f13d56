"""A video's frames exactly as a decord script gets them, decord's mistakes included.

decord runs in a process of its own. It decodes ahead without limit unless it is paused, and it has
no setting that keeps it from following a playlist.
"""

import math
import os
import pickle
import re
import select
import shutil
import signal
import subprocess
import sys
import tempfile
from collections import deque
from collections.abc import Iterator
from contextlib import ExitStack, closing, suppress
from importlib.util import find_spec
from pathlib import Path
from subprocess import DEVNULL, PIPE
from typing import IO, Any, BinaryIO

import av
import cv2
import numpy as np

from faceshard.errors import UsageError
from faceshard.workers.decode.colour import PictureMaker
from faceshard.workers.decode.decoder import Decoder
from faceshard.workers.decode.demuxer import Demuxer
from faceshard.workers.decode.limits import BadSource
from faceshard.workers.decode.picture import Frame, Picture
from faceshard.workers.decode.video import LONGEST_STEP_SECONDS, Video

_SCRIPT = Path(__file__).with_name("decord_process.py")
# decord's errors hold the time, a line of its source, an assertion and the descriptor. None helps a user.
_NOISE = re.compile(r"\[[\d:]+\] \S+: |Check failed: .*? vs\. \S+ | /dev/fd/\d+\.*")


def check_installed() -> None:
    if find_spec("decord") is None:
        raise UsageError(
            "`decode.decoder` is `decord`, which is not installed. "
            "Install faceshard with its decord extra, on every node, or set the decoder to `pyav`."
        )


class DecordVideo:
    """A video read by decord. PyAV first checks the file's format and size, and reads its header."""

    def __init__(self, file: BinaryIO) -> None:
        check_installed()
        self._file, self._running = file, ExitStack()
        with closing(Video(file)) as video:
            next(video.frames())
            self._sides = sorted((video.demuxer.stream.width, video.demuxer.stream.height))
        self.fps, self.seconds, self.origin_seconds = video.fps, video.seconds, video.origin_seconds
        self.expected_frames, self.header_frames = video.expected_frames, video.header_frames
        self.size = (0, 0)
        self.damage: str | None = None
        self.unread = None

    def close(self) -> None:
        self._running.close()

    def frames(self) -> Iterator[Frame]:
        """Yield every frame, up to decord's first error. Refuse a video that decord would misread."""
        with self._running:
            checks = _checked_packets(self._running.enter_context(closing(Demuxer(self._file))))
            next(checks, None)
            messages = self._messages()
            message = next(messages)
            for index, time in enumerate(self._times(message) if isinstance(message, list) else ()):
                if isinstance(message := next(messages), str):
                    break
                self.size = message.shape[1], message.shape[0]
                if index == 0 and sorted(self.size) != self._sides:
                    raise _refusal("it has several video streams or sizes")
                next(checks, None)
                yield Frame(index, time, Picture.of(cv2.cvtColor(message, cv2.COLOR_RGB2BGR)))
            deque(checks, maxlen=0)
        if isinstance(message, str):
            cause = _NOISE.sub("", message.splitlines()[0])
            self.damage = f"decord cannot read it ({cause})"
            if self.size == (0, 0):
                raise BadSource(self.damage)

    def _messages(self) -> Iterator[Any]:
        video: IO[bytes] = self._file
        try:
            video.fileno()
        except OSError:  # a file on S3 has no descriptor
            video = self._scratch()
            self._file.seek(0)
            shutil.copyfileobj(self._file, video)
        video.seek(0)
        mailbox = self._scratch()
        shared = video.fileno(), mailbox.fileno()
        command = [sys.executable, "-P", str(_SCRIPT), *map(str, shared)]  # without -P, it imports this file
        process = subprocess.Popen(command, 0, stdin=PIPE, stdout=PIPE, stderr=DEVNULL, pass_fds=shared)
        self._running.enter_context(process)
        self._running.callback(process.kill)
        assert process.stdin and process.stdout
        answer = select.poll()
        answer.register(process.stdout)
        while True:
            with suppress(BrokenPipeError):
                process.stdin.write(b".")
            process.send_signal(signal.SIGCONT)
            while not answer.poll(20):  # it may have paused only just after that signal
                process.send_signal(signal.SIGCONT)
            if not process.stdout.read(1):  # perhaps killed for memory, so this is no verdict on the file
                raise OSError(f"decord's process ended with status {process.wait()}")
            yield pickle.loads(os.pread(shared[1], os.fstat(shared[1]).st_size, 0))

    def _scratch(self) -> IO[bytes]:
        return self._running.enter_context(tempfile.TemporaryFile())

    def _times(self, stamps: list[float]) -> list[float]:
        """Return decord's times, or even ones if they stall, fall or far outlast the video, as in MPEG."""
        times, even = np.subtract(stamps, stamps[0]), np.arange(len(stamps)) / self.fps
        longest = 2 * max(self.seconds, even[-1]) + 1
        are_sound = (np.diff(times) > 0).all() and times[-1] <= longest
        return (times if are_sound else even).tolist()


def _checked_packets(demuxer: Demuxer) -> Iterator[None]:
    """Take one step for each packet, and raise `BadSource` at anything that decord does not follow.

    Only keyframes are decoded, since a video changes its kind of picture only there.
    """
    if demuxer.unread:
        raise _refusal("it has several video streams")
    if demuxer.hides_by_accident():
        raise _refusal("its edit list hides frames by accident")
    if any(demuxer.margins()):
        raise _refusal("its container crops the picture")
    decoder, maker, kinds, last = Decoder(demuxer), PictureMaker(demuxer), set(), None
    longest = LONGEST_STEP_SECONDS / demuxer.tick_seconds if demuxer.clock_may_jump else math.inf
    for packet in demuxer.unchecked_packets(demuxer.stream):
        if packet.is_keyframe:
            if not (last is None or packet.pts is None or 0 < packet.pts - last <= longest):
                raise _refusal("its clock restarts or leaps")
            with suppress(av.FFmpegError):  # decord reports damage itself
                for frame in decoder.decode(packet) + decoder.decode(None):
                    picture = maker.picture(frame)
                    kinds.add(
                        (maker.orientation.latest, frame.format.name, frame.color_range, frame.colorspace)
                    )
                    if picture.has_bars or len(kinds) > 1:
                        raise _refusal("its shape, orientation or kind of colour changes part way")
                    if maker.transparency(frame) is not None:
                        raise _refusal("it is partly transparent")
            demuxer.stream.codec_context.flush_buffers()
        last = packet.pts
        yield
    if not demuxer.span.is_last:
        raise _refusal("it holds several recordings")


def _refusal(cause: str) -> BadSource:
    return BadSource(f"decord would misread it, because {cause}; set `decode.decoder` to `pyav`")
