"""The optional decoder gives what a decord script gives, and nothing that such a script suffers."""

import http.server
import io
import os
import pickle
import re
import signal
import subprocess
import sys
import threading
from contextlib import closing

import numpy as np
import psutil
import pytest

from faceshard.errors import UsageError
from faceshard.workers.decode import decord as module
from faceshard.workers.decode.decord import DecordVideo
from faceshard.workers.decode.limits import BadSource
from tests import media

# PyAV decodes before and after, which shows that the two FFmpegs can share a process.
SCRIPT = """
import av, pickle, sys
count = lambda: sum(1 for _ in av.open(sys.argv[1]).decode(video=0))
before = count()
import decord
reader = decord.VideoReader(sys.argv[1])
frames = [reader.next().asnumpy() for _ in range(len(reader))]
assert count() == before
pickle.dump(frames, sys.stdout.buffer)
"""


def read(file):
    with file, closing(DecordVideo(file)) as video:
        return video, list(video.frames())


def decord_processes():
    return [child for child in psutil.Process().children() if str(module._SCRIPT) in child.cmdline()]


@pytest.mark.parametrize("kind", ["turned", "transport stream", "mpeg"])
def test_frames_are_those_of_a_decord_script(tmp_path, kind):
    if kind == "turned":
        media.set_display_matrix(path := media.write_video(tmp_path / "a.mp4"), 0, 1, -1, 0)
    else:
        name, codec = ("a.mpg", media.MPEG2) if kind == "mpeg" else ("a.ts", media.H264)
        path = media.write_video(tmp_path / name, codec=codec)
    wanted = pickle.loads(subprocess.run([sys.executable, "-c", SCRIPT, path], check=True, stdout=-1).stdout)
    video, frames = read(path.open("rb") if kind == "turned" else io.BytesIO(path.read_bytes()))
    assert np.array_equal([frame.picture.resized(video.size)[..., ::-1] for frame in frames], wanted)
    assert [frame.index for frame in frames] == list(range(len(wanted)))
    assert [frame.time for frame in frames] == pytest.approx(np.arange(len(wanted)) / media.FPS, abs=0.002)
    assert video.damage is None and not decord_processes()


def test_decord_is_paused_between_frames_and_ended_when_left(tmp_path):

    path = media.write_video(tmp_path / "a.mp4")
    with path.open("rb") as file, closing(DecordVideo(file)) as video:
        frames = video.frames()
        next(frames)
        (process,) = decord_processes()
        assert os.waitid(os.P_PID, process.pid, os.WSTOPPED).si_status == signal.SIGSTOP
        process.resume()  # as a shell's `fg` does, which must lose no frame
        assert media.read_number(next(frames).picture.resized(video.size)) == 1
    assert not decord_processes()


def test_a_crash_of_decord_is_an_error(tmp_path):
    with media.write_video(tmp_path / "a.mp4").open("rb") as file, closing(DecordVideo(file)) as video:
        frames = video.frames()
        next(frames)
        decord_processes()[0].kill()
        with pytest.raises(OSError, match="decord's process ended with status -9"):
            list(frames)


def test_what_decord_cannot_read_is_named(tmp_path):
    with pytest.raises(BadSource, match=r"decord cannot read it \(\w.*video stream") as caught:
        read(media.write_video(tmp_path / "a.mp4", codec=media.AV1).open("rb"))
    assert not re.search(r"\d\d:\d\d", str(caught.value))


def test_an_error_part_way_reads_the_same_every_time(tmp_path):
    path = media.write_video(tmp_path / "a.mp4")
    data, (start, size) = bytearray(path.read_bytes()), media.packet_spans(path)[44]
    data[start : start + size] = b"\xff" * size
    try:
        video, frames = read(io.BytesIO(data))
        cause = video.damage
        assert len(frames) < 48
    except BadSource as error:  # decord's thread may reach the damage before the first frame is taken
        cause = str(error)
    assert cause == "decord cannot read it (Thread worker: Error sending packet.)"


def test_a_playlist_opens_nothing_even_if_it_passes_for_a_video(tmp_path):
    asked = []

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            asked.append(self.path)
            self.send_error(404)

    other = media.write_video(tmp_path / "other.ts")
    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        for target in (other, f"http://127.0.0.1:{server.server_port}/a.ts"):
            text = f"#EXTM3U\n#EXT-X-TARGETDURATION:2\n#EXTINF:2,\n{target}\n#EXT-X-ENDLIST\n".encode()
            with pytest.raises(BadSource, match="playlist"):
                read(io.BytesIO(text))
            # PyAV's FFmpeg takes this for a transport stream, and decord's for a playlist.
            with pytest.raises(BadSource, match="decord cannot read it"):
                read(io.BytesIO(text + other.read_bytes()))
        server.shutdown()
    assert asked == []


def test_a_missing_decord_says_how_to_get_it(monkeypatch):
    module.check_installed()
    monkeypatch.setitem(sys.modules, "decord", None)
    with pytest.raises(UsageError, match="decord extra"):
        DecordVideo(io.BytesIO())
