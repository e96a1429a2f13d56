"""Downloads that break off, from a server on loopback."""

import errno
import hashlib
import http.server
import random
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from faceshard.pipeline.models import WeightsUnavailableError, transfer
from faceshard.pipeline.models.catalogue import Published
from faceshard.pipeline.models.fetch import obtain
from faceshard.workers.storage.cache import cache_folder
from tests.workers.test_locks import without_locks

CHUNK = 2**16
DATA, OTHER = (random.Random(seed).randbytes(10 * CHUNK) for seed in (0, 1))
MODEL = Published("new", "people", "new.onnx", hashlib.sha256(DATA).hexdigest(), 1, "MIT", ())


@pytest.fixture
def server(monkeypatch):
    """Each request takes the next of `replies`, and the last one repeats. `starts` lists the ranges asked."""

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            running.starts.append(start := int(self.headers.get("Range", "bytes=0-")[6:-1]))
            self.reply(start, **running.replies.pop(0) if running.replies[1:] else running.replies[0])

        def reply(self, start, data=DATA, cut=None, ranges=True, cap=None, sized=True, meanwhile=None):
            if data is None:
                return
            start *= ranges
            body = data[start:][:cap]
            self.send_response_only(416 if not body else 206 if start or cap else 200)
            if body and (start or cap):
                self.send_header("Content-Range", f"bytes {start}-{start + len(body) - 1}/{len(data)}")
            if sized:
                self.send_header("Content-Length", len(body))
            self.end_headers()
            self.wfile.write(body[:cut])
            if meanwhile:
                meanwhile()
                self.wfile.write(body[cut:])

    monkeypatch.setattr(transfer, "_PAUSE_SECONDS", 0)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as running:
        running.starts = []
        threading.Thread(target=running.serve_forever, args=(0.01,), daemon=True).start()
        monkeypatch.setenv("FACESHARD_HUB", f"http://me:secret@127.0.0.1:{running.server_port}")
        yield running
        running.shutdown()


def kept():
    return [path.name for path in cache_folder().iterdir()]


@pytest.mark.parametrize(
    ("replies", "starts"),
    [
        ([{"cut": CHUNK}], range(10)),
        ([{"data": None}, {}], [0, 0]),
        ([{"cut": 3 * CHUNK}, {"ranges": False}], [0, 3]),
        ([{"cut": 3 * CHUNK, "data": OTHER}, {}], [0, 3, 0]),
        ([{"cut": 12 * CHUNK, "data": OTHER * 2}, {}], [0, 12, 0]),
        ([{"cap": 4 * CHUNK}], [0, 4, 8]),
        ([{"cut": CHUNK, "sized": False}, {}], [0, 0]),
    ],
    ids=["often", "no answer", "range ignored", "changed", "shrunk", "range capped", "no length"],
)
def test_a_download_that_breaks_off_ends_with_the_right_bytes(server, replies, starts):
    server.replies = list(replies)
    assert obtain(MODEL, None) == DATA
    assert (server.starts, kept()) == ([start * CHUNK for start in starts], ["new.onnx"])


def test_the_next_run_goes_on_where_one_gave_up(server):
    server.replies = [{"cut": 2 * CHUNK, "ranges": False}]
    with pytest.raises(WeightsUnavailableError, match="broke off after 131,072 bytes") as raised:
        obtain(MODEL, None)
    assert ("secret" in str(raised.value), len(server.starts)) == (False, 6)
    server.replies, server.starts = [{}], []
    assert obtain(MODEL, None) == DATA
    assert (server.starts, kept()) == ([2 * CHUNK], ["new.onnx"])


def test_pieces_of_a_wrong_file_are_neither_used_nor_kept(server):
    server.replies = [{"cut": 6 * CHUNK, "data": OTHER}]
    with pytest.raises(WeightsUnavailableError, match="another SHA-256"):
        obtain(MODEL, None)
    assert not kept()


@pytest.mark.parametrize("has_locks", [True, False])
def test_two_downloads_at_once_do_not_mix(server, monkeypatch, has_locks):
    if not has_locks:
        without_locks(monkeypatch, errno.ENOSYS)
    both = threading.Barrier(2, timeout=10)
    server.replies = [{"cut": 4 * CHUNK, "meanwhile": both.wait}]
    with ThreadPoolExecutor(2) as threads:
        assert list(threads.map(obtain, [MODEL] * 2, [None] * 2)) == [DATA] * 2
    assert (server.starts, kept()) == ([0, 0], ["new.onnx"])
