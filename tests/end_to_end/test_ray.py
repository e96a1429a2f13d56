"""Real processes on a private Ray."""

import contextlib
import ipaddress
import itertools
import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from tests import media
from tests.helpers import build, cli, command, globbed, last_run, rows, start, statuses, tagged, wait_until

FAULTS = Path(__file__).parent / "faults"

# This runs in a process of its own, because Ray reads its switches when it is imported.
INSPECT = """
import json, os, resource, signal, subprocess, sys
import psutil
from faceshard.pipeline.execute.connect import connect

def handlers():
    return [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)]

def ask(address, token):
    code = f"import ray; ray._raylet.GcsClient(address={address!r}).get_all_node_info(timeout=10)"
    environment = os.environ | {"RAY_AUTH_TOKEN": token}
    done = subprocess.run([sys.executable, "-c", code], env=environment, capture_output=True, text=True)
    return done.stderr if done.returncode else "answered"

def open_files():
    return resource.getrlimit(resource.RLIMIT_NOFILE)

resource.setrlimit(resource.RLIMIT_NOFILE, (512, open_files()[1]))
signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))
before = handlers()
with connect(None, 1, 0):
    import ray

    address = ray.get_runtime_context().gcs_address
    found = {
        "services": sorted(os.path.basename(each.cmdline()[0]) for each in psutil.Process().children()),
        "open_files": ray.get(ray.remote(open_files).remote()),
        "answers": [ask(address, token) for token in (os.environ["RAY_AUTH_TOKEN"], "another token")],
        "handlers_kept": handlers() == before,
    }
print(json.dumps(found | {"left": [each.name() for each in psutil.Process().children()]}))
"""


def family(process):
    with contextlib.suppress(psutil.Error):
        return psutil.Process(process.pid).children(recursive=True)
    return []


def alive(processes):
    return [each for each in processes if each.is_running() and each.status() != psutil.STATUS_ZOMBIE]


def test_ray_gives_the_same_rows_stays_on_loopback_and_leaves_nothing(archive, out, tmp_path, monkeypatch):
    home, decoy = tmp_path / "home", tmp_path / "project/workers"
    home.mkdir()
    decoy.mkdir(parents=True)
    (decoy / "__init__.py").write_text("raise RuntimeError('a folder of the user, not ours')")
    monkeypatch.chdir(decoy.parent)
    process = start(command("../archive", out, "--workers", "2"), tmp_path, HOME=home)
    addresses, seen = set(), set()
    while process.poll() is None:
        seen.update(family(process))
        for member in seen:
            with contextlib.suppress(psutil.Error):
                addresses |= {
                    end.ip for each in member.net_connections() for end in (each.laddr, each.raddr) if end
                }
        with contextlib.suppress(Exception):
            process.wait(0.3)
    output = process.communicate()[0]
    assert process.returncode == 0, output
    assert "Device: cpu" in output
    assert "\x1b" not in output
    assert addresses
    assert all(ipaddress.ip_address(address.removeprefix("::ffff:")).is_loopback for address in addresses)
    wait_until(lambda: not alive(seen), 20)
    assert list(home.iterdir()) == []
    build(archive, tmp_path / "reference")
    assert rows(out) == rows(tmp_path / "reference")


def test_a_private_ray_has_no_dashboard_wants_its_token_and_keeps_our_handlers():
    done = subprocess.run([sys.executable, "-c", INSPECT], capture_output=True, text=True, timeout=240)
    assert (done.returncode, done.stderr) == (0, "")
    found = json.loads(done.stdout)
    # The one Python process is the reaper. The dashboard's server would ask the clouds' metadata addresses.
    assert found["services"] == sorted(["gcs_server", "raylet", Path(sys.executable).name])
    assert found["answers"][0] == "answered"
    assert "AuthenticationError" in found["answers"][1]
    assert found["open_files"][0] == found["open_files"][1]
    assert found["handlers_kept"]
    assert found["left"] == []


def test_sources_that_crash_hang_or_hog_cost_only_themselves(archive, out, tmp_path):
    # Enough neighbours that the culprits share their tasks. Names with digits would make a sequence.
    for name in ("crash", "hang", "hog", *map("".join, itertools.product("ch", "abcdef", "abcdefghij"))):
        media.face_photo(archive / f"{name}.jpg")
    for number in range(16):  # far longer than the deadline, but never without progress
        media.face_photo(archive / f"long/slow{number}.jpg", shift=number)
    options = ("--stall-timeout", "5", "--actor-memory", "0.9", "--set", "decode.sequences=true")
    words = command(archive, out, "--workers", "2", *options)
    process = start(words, tmp_path, PYTHONPATH=FAULTS, FAULT_FOLDER=archive)
    output = process.communicate(timeout=240)[0]
    assert process.returncode == 0, output
    assert {row["source"]: row["error"] for row in rows(out)["sources"] if row["status"] != "ok"} == {
        "crash.jpg": "it crashed its actor, twice",
        "hang.jpg": "it made no progress for 5 s, twice",
        "hog.jpg": "it took more than 0.9 GiB of memory, twice",
    }
    assert len(statuses(out)) == 128
    assert cli("verify", out).status == 0
    wait_until(lambda: not tagged(tmp_path), 20)


@pytest.mark.parametrize("workers", ["0", "1"])
def test_a_bug_fails_the_run_and_blames_no_file(archive, out, tmp_path, workers):
    build(archive, out)
    before = rows(out)
    media.face_photo(archive / "bug.jpg", shift=7)
    words = command(archive, out, "--workers", workers)
    process = start(words, tmp_path, PYTHONPATH=FAULTS, FAULT_FOLDER=archive)
    output = process.communicate(timeout=240)[0]
    assert process.returncode == 1, output
    (log,) = out.glob("__store/reports/*.log")
    assert str(log) in output
    assert "Traceback" not in output
    assert all(each in log.read_text() for each in ("a slip of ours", "in _hook", "'bug.jpg'"))
    assert (last_run(out)["outcome"], last_run(out)["problems"]) == ("failed", [])
    assert rows(out) == before

    build(archive, out)  # once the bug is gone, the file needs no --retry-failed
    assert statuses(out)["bug.jpg"] == "ok"
    cli("forget", out, "bug.jpg")
    assert not log.exists()


@pytest.mark.parametrize(
    ("send", "number", "status"),
    [(os.killpg, signal.SIGINT, 130), (os.kill, signal.SIGTERM, 143), (os.kill, signal.SIGKILL, -9)],
    ids=["ctrl-c", "sigterm", "kill-9"],
)
def test_a_stopped_run_leaves_the_last_version_and_no_process(archive, out, tmp_path, send, number, status):
    build(archive, out)
    before = rows(out)
    for n in range(30):
        media.face_photo(archive / f"slow{n}.jpg", shift=n)
    words = command(archive, out, "--workers", "2")  # with an actor for each of many cores it ends too soon
    process = start(words, tmp_path, PYTHONPATH=FAULTS, FAULT_FOLDER=archive)
    wait_until(lambda: len(list(out.glob("__store/receipts/2/*"))) >= 2)
    members = family(process)
    assert "Another run is writing" in build(archive, out, expect=1).err
    send(process.pid, number)
    assert process.wait(60) == status
    assert rows(out) == globbed(out) == before

    build(archive, out)
    assert last_run(out)["resumed"] >= 2
    assert last_run(out)["frames_processed"] == 30 - last_run(out)["resumed"]
    build(archive, tmp_path / "reference")
    assert rows(out) == globbed(out) == rows(tmp_path / "reference")
    assert len(members) > 4
    wait_until(lambda: not alive(members), 30)
    assert "Traceback" not in process.communicate()[0]
