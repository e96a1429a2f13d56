"""Against a real S3 server, SeaweedFS, on loopback."""

import http.client
import http.server
import json
import os
import signal
import sys
import threading
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import pytest

import faceshard
from faceshard.store.shards import read_rows
from faceshard.workers.storage import lease, s3
from faceshard.workers.storage.base import StoreError
from faceshard.workers.storage.locate import open_store
from tests import assets, media
from tests.helpers import build, cli, command, last_run, needs, rows, start, statuses, wait_until
from tests.pipeline.test_embeddings import ON, stored, used, write_two_people
from tests.seaweed import KEY, SECRET


@pytest.fixture
def port(s3_server):
    needs(s3_server, "SeaweedFS")
    return s3_server()


@pytest.fixture
def place(port, monkeypatch):
    """A fresh prefix, reached by the standard settings."""
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    settings = {"ACCESS_KEY_ID": KEY, "SECRET_ACCESS_KEY": SECRET, "DEFAULT_REGION": "us-east-1"}
    settings |= {"ENDPOINT_URL": f"http://127.0.0.1:{port}", "EC2_METADATA_DISABLED": "true"}
    settings |= {"CONFIG_FILE": os.devnull, "SHARED_CREDENTIALS_FILE": os.devnull}
    for name, value in settings.items():
        monkeypatch.setenv(f"AWS_{name}", value)
    s3.client.cache_clear()
    with suppress(s3.client().exceptions.BucketAlreadyExists, s3.client().exceptions.BucketAlreadyOwnedByYou):
        s3.client().create_bucket(Bucket="bucket")
    yield f"s3://bucket/{uuid.uuid4().hex}"
    s3.client.cache_clear()


def upload(folder, prefix):
    for path in filter(Path.is_file, folder.rglob("*")):
        open_store(prefix).write(path.relative_to(folder).as_posix(), path.read_bytes())
    return prefix


@pytest.fixture
def proxy(port, place, monkeypatch):
    """Stands before the server. `proxy.fault(request)` names what goes wrong with a request, if anything.

    A tuple is the status and code of an error, and perhaps the bucket's region.
    """

    class Handler(http.server.BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"

        def forward(self):
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            fault = server.fault(self)
            headers, status, data = [], 503, b"<Error><Code>SlowDown</Code></Error>"
            if fault == "denied":
                status, data = 403, b"<Error><Code>AccessDenied</Code></Error>"
            elif isinstance(fault, tuple):
                status, data = fault[0], f"<Error><Code>{fault[1]}</Code></Error>".encode()
                headers = [("x-amz-bucket-region", region) for region in fault[2:]]
            elif fault != "busy":
                connection = http.client.HTTPConnection("127.0.0.1", port)
                if fault == "ignore the condition":
                    direct.delete_object(Bucket="bucket", Key=self.path.removeprefix("/bucket/"))
                if fault == "damage":
                    body = body[::-1]
                connection.request(
                    self.command, self.path, body, {k: v for k, v in self.headers.items() if k != "Expect"}
                )
                reply = connection.getresponse()
                headers, status, data = reply.getheaders(), reply.status, reply.read()
            self.close_connection = fault in ("lose the reply", "break off")
            if fault == "lose the reply":
                return
            self.send_response_only(status)
            length = {} if self.command == "HEAD" and status < 300 else {"Content-Length": len(data)}
            for name, value in (dict(headers) | length).items():
                if name != "Transfer-Encoding":
                    self.send_header(name, value)
            self.end_headers()
            self.wfile.write(
                b"" if self.command == "HEAD" else data[: len(data) // 2] if fault == "break off" else data
            )

        do_GET = do_PUT = do_POST = do_HEAD = do_DELETE = forward

    direct = s3.client()
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.fault = lambda request: None
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setattr("botocore.retries.standard.ExponentialBackoff.delay_amount", lambda *_: 0)
        monkeypatch.setattr(s3, "_PAUSE_SECONDS", 0)
        s3.client.cache_clear()
        yield server
        server.shutdown()


def test_a_dataset_on_s3_from_sources_on_s3(archive, out, place, tmp_path):
    media.face_photo(archive / "a b+c%20#顔.jpg", shift=2)
    (archive / "._a.mp4").touch()
    sources, dataset = upload(archive, place), f"{place}/dataset"  # inside its own sources
    process = start(command(sources, dataset), tmp_path)
    output = process.communicate(timeout=120)[0]
    assert process.returncode == 0, output
    build(archive, out)
    assert rows(dataset) == rows(out)
    assert "up to date" in build(sources, dataset).out

    store = open_store(place)
    store.write("moved.mp4", store.read("a.mp4"))
    store.delete(["a.mp4"])
    build(sources, dataset)
    assert (last_run(dataset)["changes"], last_run(dataset)["frames_processed"]) == ({"moved": 1}, 0)
    for words in (
        ["forget", dataset, "c.jpg"],
        ["vacuum", dataset, "--older-than", 0, "--keep", 1],
        ["verify", dataset],
    ):
        assert cli(*words).status == 0
    assert (faceshard.open(dataset).versions, len(statuses(dataset))) == ([2], 4)
    assert cli("files", dataset).out.startswith(f"{dataset}/__store/shards/")
    everything = output + "".join(store.read(key).decode("latin-1") for key in store.list("dataset"))
    assert KEY not in everything
    assert SECRET not in everything


def test_listings_longer_than_a_page(place, out):
    store = open_store(place)
    with ThreadPoolExecutor(8) as threads:
        list(threads.map(lambda n: store.write(f"many/{n}.jpg", b""), range(1100)))
    assert "1,100 added" in build(place, out, "--dry-run").out
    store.delete(store.list("many"))
    assert store.list("many") == {}


def test_a_video_larger_than_a_block_is_read_in_ranges(tmp_path, place, out, monkeypatch):
    monkeypatch.setattr(s3, "_BLOCK_BYTES", 20_000)
    media.write_video(tmp_path / "in/a.mp4")
    build(f"{upload(tmp_path / 'in', place)}/a.mp4", out)
    build(tmp_path / "in", tmp_path / "reference")
    assert rows(out) == rows(tmp_path / "reference")


def test_of_racing_writers_one_wins(place):
    with ThreadPoolExecutor(8) as threads:
        won = list(threads.map(lambda n: open_store(place).create("1.json", bytes([n])), range(8)))
    assert won.count(True) == 1
    assert open_store(place).read("1.json") == bytes([won.index(True)])


def test_a_second_writer_is_refused_until_the_first_dies(archive, place, tmp_path):
    code = (
        f"from faceshard.workers.storage.locate import *; import time\n"
        f"with open_store({place!r}).lock(): time.sleep(99)"
    )
    holder = start([sys.executable, "-c", code], tmp_path)
    wait_until(lambda: open_store(place).list("__store"))
    assert "Another run is writing" in build(archive, place, expect=1).err
    assert open_store(place).is_locked()
    holder.send_signal(signal.SIGKILL)
    holder.communicate()
    assert not open_store(place).is_locked()
    build(archive, place)


def test_damage_on_s3_is_noted_and_repaired(archive, place):
    build(archive, place)
    store, expected = open_store(place), rows(place)
    victim = min(store.list("faces"))
    store.write(victim, bytes(len(store.read(victim))))
    assert f"{victim} has the wrong checksum" in cli("verify", place).out
    build(archive, place)
    assert cli("verify", place).status == 0
    assert not store.list("__store/damaged")
    assert rows(place) == expected


def test_embeddings_on_s3_are_erased_and_bar_those_who_may_not_read_them(place, tmp_path, request):
    sources, store = write_two_people(tmp_path / "in"), open_store(place)
    build(sources, place, *ON)
    (grace,) = (row["identity"] for row in rows(place)["people"] if "talk.mp4" in row["sources"])
    assert cli("forget", place, "--person", grace, "--yes").status == 0
    looks = read_rows(store, faceshard.open(place).manifest.shards("looks"))
    assert ([row["source"] for row in looks], stored(place)) == (["two.png"], used(place))
    proxy = request.getfixturevalue("proxy")  # only now, since it is slow
    proxy.fault = lambda asked: "denied" if "/__store/biometric/" in asked.path else None
    assert "the embeddings were not checked" in cli("verify", place).out
    assert "this user may not read it" in build(sources, place, *ON, expect=1).err


def test_a_dataset_copied_from_a_disk_can_be_built_on(archive, out, place):
    build(archive, out)
    upload(out, place)
    assert "up to date" in build(archive, place).out


def test_a_lease_held_elsewhere_runs_out_and_its_holder_may_then_not_commit(place, monkeypatch):
    monkeypatch.setattr(lease, "LEASE_SECONDS", 2.0)
    store = open_store(place)

    def taken_over():
        with suppress(StoreError), store.lock():
            return True

    def lost():
        try:
            store.create(uuid.uuid4().hex, b"")
        except StoreError as error:
            return "could not be renewed" in str(error)

    elsewhere = json.dumps({"run": "x", "host": "other", "pid": 1, "space": "other"}).encode()
    with store.lock():
        store.write("__store/lock", elsewhere)
        wait_until(lost, 10)
    store.write("__store/lock", elsewhere)
    assert not taken_over()
    wait_until(taken_over, 10)


def test_passing_errors_are_ridden_out(archive, out, place, proxy):
    sources, seen = upload(archive, f"{place}/in"), set()

    def fault(request):
        if (request.command, request.path) in seen:
            return None
        seen.add((request.command, request.path))
        if request.headers.get("If-None-Match"):
            return "lose the reply"
        return "break off" if request.headers.get("Range") else "busy"

    proxy.fault = fault
    build(sources, f"{place}/out")
    proxy.fault = lambda request: None
    build(archive, out)
    assert rows(f"{place}/out") == rows(out)
    assert any("versions/1.json" in path for _, path in seen)


def test_a_source_that_stays_out_of_reach_is_retried_the_next_night(archive, out, place, proxy):
    upload(archive, place)
    proxy.fault = lambda request: (
        "busy" if request.command == "GET" and request.path.endswith("a.mp4") else None
    )
    assert "a.mp4: cannot be read: S3: SlowDown" in build(place, out).out
    proxy.fault = lambda request: None
    build(place, out)
    assert set(statuses(out).values()) == {"ok"}


def test_a_server_without_conditional_writes_is_refused(archive, place, proxy):
    proxy.fault = lambda request: "ignore the condition" if request.headers.get("If-None-Match") else None
    assert "ignores If-None-Match" in build(archive, place, expect=1).err


def test_a_server_that_refuses_conditional_writes_says_so(place, proxy):
    proxy.fault = lambda request: (501, "NotImplemented") if request.headers.get("If-None-Match") else None
    with pytest.raises(StoreError, match="refuses If-None-Match"), open_store(place).lock():
        pass


def at_first(fault, header):
    """Return a proxy's `fault` for the first try of every write that has the header."""
    return lambda asked: (
        fault if asked.command == "PUT" and header in asked.headers and is_first_try(asked) else None
    )


def is_first_try(request):
    return "attempt=1" in request.headers["amz-sdk-request"]


@pytest.mark.parametrize("fault", [(409, "ConditionalRequestConflict"), "lose the reply"])
def test_a_conditional_write_that_raced_or_lost_its_reply_is_still_ours(place, proxy, fault):
    store = open_store(place)
    store.write("__store/lock", b"a dead lock, which is taken over with If-Match")
    for header in ("If-Match", "If-None-Match"):
        proxy.fault = at_first(fault, header)
        with store.lock():
            assert (store.create(header, b"ours"), store.create(header, b"theirs")) == (True, False)
        assert (store.read(header), store.is_locked()) == (b"ours", False)


def test_endless_conflicts_are_not_taken_for_another_writers_file(place, proxy):
    tries = []
    proxy.fault = lambda request: tries.append(1) or (409, "ConditionalRequestConflict")
    with pytest.raises(OSError, match="ConditionalRequestConflict"):
        open_store(place).create("1.json", b"")
    assert len(tries) == 6


def test_a_lease_that_is_released_while_it_is_asked_for_is_taken(place, proxy):
    refusals = [(412, "PreconditionFailed")]
    proxy.fault = lambda request: refusals.pop() if refusals and request.command == "PUT" else None
    with open_store(place).lock():
        assert open_store(place).is_locked()


def test_a_server_that_takes_only_md5_still_catches_damage(place, proxy):
    writes = []

    def fault(request):
        if any("checksum" in name.lower() or "trailer" in name.lower() for name in request.headers):
            return 501, "NotImplemented"
        if request.command in ("PUT", "POST"):
            writes.append(request.command)
            if "Content-MD5" not in request.headers:
                return 400, "MissingContentMD5"
        return "damage" if request.command == "PUT" and is_first_try(request) else None

    proxy.fault, store = fault, open_store(place)
    store.write("folder/a", b"0123")
    assert store.read("folder/a") == b"0123"
    store.delete(["folder/a"])
    assert (store.list("folder"), writes) == ({}, ["PUT", "PUT", "POST"])


def test_sources_and_dataset_lie_in_regions_of_their_own(tmp_path, place, proxy, monkeypatch):
    with suppress(s3.client().exceptions.BucketAlreadyExists, s3.client().exceptions.BucketAlreadyOwnedByYou):
        s3.client().create_bucket(Bucket="other")
    media.face_photo(tmp_path / "in/a.jpg")
    sources, dataset = upload(tmp_path / "in", place), place.replace("bucket", "other")

    def fault(request):
        region = "eu-west-1" if request.path.startswith("/bucket") else "ap-south-1"
        is_right = f"/{region}/s3/" in request.headers["Authorization"]
        return None if is_right else (301, "PermanentRedirect", region)

    proxy.fault = fault
    monkeypatch.setenv("AWS_REGION", "us-west-2")
    build(sources, dataset)
    s3.client.cache_clear()  # an actor's first request may be an upload
    open_store(dataset).write("note", b"0123")
    assert open_store(dataset).read("note") == b"0123"
    assert faceshard.open(dataset).table("faces")["source"].to_pylist() == ["a.jpg"]


def test_wrong_places_and_credentials(archive, out, place, monkeypatch):
    assert "is not a faceshard dataset" in build(archive, upload(archive, place), expect=2).err
    assert "no bucket absent" in build(archive, "s3://absent/x", expect=2).err
    assert SECRET not in build(f"s3://{KEY}:{SECRET}@bucket/x", out, expect=2).err
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", f"{SECRET}-wrong")
    s3.client.cache_clear()
    message = build(place, out, expect=1).err
    assert "SignatureDoesNotMatch" in message
    assert KEY not in message
    assert SECRET not in message


def test_report_and_preview_read_s3(place, archive, tmp_path):
    build(upload(archive, f"{place}/sources"), f"{place}/dataset")
    assert cli("report", f"{place}/dataset", "--out", tmp_path / "p.html").out.startswith(
        "Ready to train on\n"
    )
    assert (tmp_path / "p.html").read_text().count("data:image/webp") > 18
    shown = cli("preview", f"{place}/sources/a.mp4", "--out", tmp_path / "p.mp4", "--models", assets.MODELS)
    assert "8 frames, 8 faces in 1 track" in shown.out
