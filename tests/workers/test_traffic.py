"""An actor's sign of life during transfers. The server moves on only when it has seen one."""

import http.server
import io
import os
import socket
import threading

import numpy as np
import pyarrow as pa
import pytest

from faceshard.workers.inference.models import Models
from faceshard.workers.shards import writer
from faceshard.workers.shards.integrity import has_checksum
from faceshard.workers.storage import s3
from faceshard.workers.storage.locate import open_store
from faceshard.workers.tasks.worker import Worker
from tests.helpers import wait_until

STEP, STEPS = 2**19, 6
DATA = np.random.default_rng(0).bytes(STEP * STEPS)


@pytest.fixture
def ticks():
    worker = Worker(None, Models(**dict.fromkeys(Models.__dataclass_fields__)))
    return lambda: worker.pulse().ticks


@pytest.fixture
def server(ticks, monkeypatch):
    """It counts in `signs` the steps of a transfer that the pulse showed."""

    def step(move):
        before = ticks()
        move()
        running.signs += bool(wait_until(lambda: ticks() != before, 5))

    class Handler(http.server.BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"

        def start(self, status, length):
            self.send_response_only(status)
            self.send_header("Content-Length", length)
            self.send_header("ETag", '"1"')
            self.end_headers()

        def do_PUT(self):
            for _ in range(STEPS - 1):
                step(lambda: running.got.write(self.rfile.read(STEP)))
            running.got.write(self.rfile.read(STEP))
            self.start(200, 0)

        def do_HEAD(self):
            self.start(200, len(DATA))

        def do_GET(self):
            self.start(200, len(DATA))  # whatever the range
            rest = io.BytesIO(DATA)
            for _ in range(STEPS * (self.headers["Range"] == f"bytes=0-{len(DATA) - 1}")):
                step(lambda: self.wfile.write(rest.read(STEP)))

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as running:
        running.socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 2**16)
        running.signs, running.got = 0, io.BytesIO()
        threading.Thread(target=running.serve_forever, args=(0.01,), daemon=True).start()
        settings = {"ACCESS_KEY_ID": "key", "SECRET_ACCESS_KEY": "secret", "CONFIG_FILE": os.devnull}
        for name, value in (
            settings | {"ENDPOINT_URL_S3": f"http://127.0.0.1:{running.server_port}"}
        ).items():
            monkeypatch.setenv(f"AWS_{name}", value)
        s3.client.cache_clear()
        yield running
        s3.client.cache_clear()
        running.shutdown()


def test_an_upload_shows_life_as_the_server_takes_it(server, tmp_path):
    (tmp_path / "shard").write_bytes(DATA)
    open_store("s3://bucket/x").put(tmp_path / "shard", "shard")
    assert (server.signs, server.got.getvalue() == DATA) == (STEPS - 1, True)


def test_a_download_shows_life_as_it_arrives(server):
    assert open_store("s3://bucket/x").read("shard") == DATA
    wait_until(lambda: server.signs == STEPS, 5)


def test_a_server_that_ignores_the_range_gives_no_wrong_bytes(server, monkeypatch):
    monkeypatch.setattr(s3, "_BLOCK_BYTES", STEP)
    with pytest.raises(OSError, match="ignores Range"):
        open_store("s3://bucket/x").read("shard")


def test_a_hash_shows_life_all_along(ticks, out):
    with (store := open_store(out)).lock():
        store.write("shard", DATA)
    before = ticks()
    assert not has_checksum(store, "shard", "")
    assert ticks() - before >= STEPS


def test_a_shard_is_flushed_to_its_disk_in_pieces_that_show_life(ticks, out, monkeypatch):
    flushes = []
    monkeypatch.setattr(writer, "_FLUSH_BYTES", STEP)
    monkeypatch.setattr(os, "fsync", lambda file: flushes.append((os.fstat(file).st_size, ticks())))
    schemas = {"clips": pa.schema([("source", pa.string()), ("data", pa.binary())])}
    with (store := open_store(out)).lock(), writer.PartWriter(store, 1, {}, schemas) as part:
        for start in range(0, len(DATA), STEP // 2):
            part.add("clips", {"source": "a", "data": DATA[start : start + STEP // 2]})
        sizes, counts = zip(*flushes, strict=True)
    assert (len(set(counts)), max(np.diff((0, *sizes))) < 2 * STEP) == (STEPS, True)
