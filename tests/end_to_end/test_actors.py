"""Real child processes, and what happens when they or their driver die."""

import contextlib
import itertools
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
# It passes its trial on drawn faces, and fails on real ones.
MODEL = """
import os, resource, time, traceback

def model(crops):
    if any(frame.name == "with_features" for frame in traceback.extract_stack()):
        print("the user prints")
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        {fault}
    return crops.mean((1, 2))
"""


def family(process):
    with contextlib.suppress(psutil.Error):
        return psutil.Process(process.pid).children(recursive=True)
    return []


def alive(processes):
    return [each for each in processes if each.is_running() and each.status() != psutil.STATUS_ZOMBIE]


def test_actors_give_the_same_rows_open_no_port_and_leave_nothing(archive, out, tmp_path, monkeypatch):
    home, project = tmp_path / "home", tmp_path / "project"
    home.mkdir()
    for name in ("faceshard", "av"):
        (project / name).mkdir(parents=True)
        (project / name / "__init__.py").write_text("raise RuntimeError('a folder of the user, not ours')")
    monkeypatch.chdir(project)
    process = start(command("../archive", out, "--workers", "2"), tmp_path, HOME=home)
    sockets, seen = [], set()
    while process.poll() is None:
        seen.update(family(process))
        for member in (psutil.Process(process.pid), *seen):
            with contextlib.suppress(psutil.Error):
                sockets += [each for each in member.net_connections("all") if each.laddr]
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(0.2)
    output = process.communicate()[0]
    assert process.returncode == 0, output
    assert "Device: cpu" in output
    assert "\x1b" not in output
    assert len(seen) >= 2
    assert (sockets, alive(seen), list(home.iterdir())) == ([], [], [])
    build(archive, tmp_path / "reference")
    assert rows(out) == rows(tmp_path / "reference")


def test_sources_that_crash_hang_or_hog_cost_only_themselves(archive, out, tmp_path):
    # Enough neighbours that one culprit shares its task. Names with digits would make a sequence.
    for name in ("crash", *map("".join, itertools.product("c", "abcdefghi", "abcdefghij"))):
        media.face_photo(archive / f"{name}.jpg")
    for name in ("hang", "hog"):
        media.face_video(archive / f"{name}.mp4")
    for number in range(16):  # longer than the deadline, but never without progress
        media.face_photo(archive / f"long/slow{number}.jpg", shift=number)
    options = ("--stall-timeout", "3", "--actor-memory", "0.9", "--set", "decode.sequences=true")
    words = command(archive, out, "--workers", "2", *options)
    process = start(words, tmp_path, PYTHONPATH=FAULTS, FAULT_FOLDER=archive)
    output = process.communicate(timeout=240)[0]
    assert process.returncode == 0, output
    assert {row["source"]: row["error"] for row in rows(out)["sources"] if row["status"] != "ok"} == {
        "crash.jpg": "it crashed its actor, twice",
        "hang.mp4": "it made no progress for 3 s, twice",
        "hog.mp4": "it took more than 0.9 GiB of memory, twice",
    }
    assert len(statuses(out)) == 98
    assert cli("verify", out).status == 0
    wait_until(lambda: not tagged(tmp_path), 20)


@pytest.mark.parametrize(
    ("fault", "cause"),
    [("os.abort()", "it crashed its actor"), ("time.sleep(600)", "it made no progress for 3 s")],
)
def test_a_fault_in_the_users_model_blames_no_source(out, tmp_path, monkeypatch, fault, cause):
    (tmp_path / "lab.py").write_text(MODEL.format(fault=fault))
    monkeypatch.chdir(tmp_path)
    options = ("--workers", "1", "--stall-timeout", "3", "--set", "features.mine.call=lab:model")
    process = start(command(media.face_photo(tmp_path / "a.jpg"), out, *options), tmp_path)
    output = process.communicate(timeout=120)[0]
    assert process.returncode == 1, output
    assert f"The model of features.mine stopped the run: {cause}. No source is to blame." in output
    assert "the user prints" in output
    assert (last_run(out)["outcome"], last_run(out)["problems"]) == ("failed", [])
    assert not list(out.glob("__store/receipts/*/*"))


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
    for shift, name in enumerate(("hang", "one", "two", "three"), 1):
        media.face_photo(archive / f"{name}.jpg", shift=shift)
    process = start(
        command(archive, out, "--workers", "2"), tmp_path, PYTHONPATH=FAULTS, FAULT_FOLDER=archive
    )
    wait_until(lambda: len(list(out.glob("__store/receipts/2/*"))) == 3)
    members = family(process)
    # Like one that is stuck in native code, this actor cannot end itself.
    wait_until(lambda: any(each.status() == psutil.STATUS_STOPPED for each in members))
    assert "Another run is writing" in build(archive, out, expect=1).err
    send(process.pid, number)
    assert process.wait(60) == status
    assert rows(out) == globbed(out) == before

    build(archive, out)
    assert (last_run(out)["resumed"], last_run(out)["frames_processed"]) == (3, 1)
    build(archive, tmp_path / "reference")
    assert rows(out) == globbed(out) == rows(tmp_path / "reference")
    assert len(members) == 2
    wait_until(lambda: not alive(members), 30)
    assert "Traceback" not in process.communicate()[0]


def test_an_actor_leaves_pandas_unimported_yet_within_reach():
    script = """
import sys, pyarrow as pa
from faceshard.workers.actor import _keep_pandas_out
_keep_pandas_out()
table = pa.Table.from_pylist([{"frame": 3}], pa.schema({"frame": pa.int32()}))
assert "pandas" not in sys.modules
assert table.to_pandas()["frame"].tolist() == [3]
"""
    subprocess.run([sys.executable, "-c", script], check=True)
