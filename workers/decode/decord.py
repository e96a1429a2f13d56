"""A video's frames exactly as a decord script gets them, decord's mistakes included.

decord runs in a process of its own. It decodes ahead without limit unless it is paused, and it has
no setting that keeps it from following a playlist.
"""

import pickle
import re
import shutil
import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, closing
from importlib.util import find_spec
from pathlib import Path
from typing import Any, BinaryIO

import cv2
import numpy as np

from faceshard.errors import UsageError
from workers.decode.picture import Frame, Picture
from workers.decode.video import Video
from workers.limits import BadSource

_SCRIPT = Path(__file__).with_name("decord_process.py")


def check_installed() -> None:
    if find_spec("decord") is None:
        raise UsageError(
            "`decode.decoder` is `decord`, which is not installed. "
            "Install faceshard with its decord extra, on every node, or set the decoder to `pyav`."
        )


class DecordVideo:
    """Like `Video`, which first checks the file's format and size and reads its header."""

    seeks_exactly = False

    def __init__(self, file: BinaryIO) -> None:
        check_installed()
        self._file, self._running = file, ExitStack()
        with closing(Video(file)) as video:
            next(video.frames())
        self.fps, self.seconds, self.origin_seconds = video.fps, video.seconds, video.origin_seconds
        self.expected_frames, self.header_frames = video.expected_frames, video.header_frames
        self.size = (0, 0)
        self.damage: str | None = None
        self.times_are_true = True

    def close(self) -> None:
        self._running.close()

    def frames(self) -> Iterator[Frame]:
        """Every frame, up to decord's first error."""
        with self._running:
            process = self._start()
            message = _receive(process)
            for index, time in enumerate(self._times(message) if isinstance(message, list) else ()):
                if isinstance(message := _receive(process), str):
                    break
                self.size = message.shape[1], message.shape[0]
                yield Frame(index, time, Picture.of(cv2.cvtColor(message, cv2.COLOR_RGB2BGR)))
        if isinstance(message, str):
            cause = re.sub(r"^\[.*?\] \S+: ", "", message.splitlines()[0]).replace("/dev/fd/0", "the file")
            self.damage = f"decord cannot read it ({cause})"
            if self.size == (0, 0):
                raise BadSource(self.damage)

    def _start(self) -> "subprocess.Popen[bytes]":
        file: Any = self._file
        try:
            file.fileno()
        except OSError:  # as from S3
            file = self._running.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
            self._file.seek(0)
            shutil.copyfileobj(self._file, file)
        file.seek(0)
        # Without -P, `import decord` would find this file.
        process = subprocess.Popen(
            [sys.executable, "-P", _SCRIPT], stdin=file, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL
        )
        self._running.enter_context(process)
        self._running.callback(process.kill)
        return process

    def _times(self, stamps: list[float]) -> list[float]:
        """decord's own, unless they repeat, run backwards or far outlast the video, as in MPEG files."""
        times, even = np.subtract(stamps, stamps[0]), np.arange(len(stamps)) / self.fps
        longest = 2 * max(self.seconds, even[-1]) + 1
        self.times_are_true = bool((np.diff(times) > 0).all() and times[-1] <= longest)
        return (times if self.times_are_true else even).tolist()


def _receive(process: "subprocess.Popen[bytes]") -> Any:
    assert process.stdout is not None
    process.send_signal(signal.SIGCONT)
    try:
        return pickle.load(process.stdout)
    except (EOFError, pickle.UnpicklingError):
        process.kill()
        # Perhaps it was killed for memory, so this is no verdict on the file.
        raise OSError(f"decord's process ended with status {process.wait()}") from None
    finally:
        process.send_signal(signal.SIGSTOP)
