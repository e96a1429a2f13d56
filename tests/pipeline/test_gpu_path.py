"""Whole builds and `faceshard doctor` with `--device cuda`, where the CPU provider stands in for CUDA."""

import math
import os
import shutil
import socket
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, nullcontext
from dataclasses import replace
from functools import partial

import numpy as np
import onnx
import onnxruntime as ort
import pytest

from faceshard.pipeline.doctor import machine
from faceshard.pipeline.doctor.agreement import Agreement
from faceshard.workers.actor import Actor
from faceshard.workers.decode.damage import IntactFrames
from faceshard.workers.inference import device, link, runtime
from faceshard.workers.inference.card import Card
from faceshard.workers.inference.models import ModelFiles
from faceshard.workers.inference.server import Server
from tests import media
from tests.assets import MODELS, WEIGHTS
from tests.helpers import QUICK, ROOT, build, cli, code_blocks, free_port, last_run, rows, statuses

PEAKS = """<ir_version: 8, opset_import: ["": 17]>
net (float[n, 3, h, w] x) => (float[n, 3, 1, 1] y) { y = GlobalMaxPool (x) }"""


@pytest.fixture
def stand_in(monkeypatch):
    """`stand_in.fault`, if set, is given each run's batch and outputs on the device."""
    provider = replace(runtime.CUDA, name=runtime.CPU.name, options={}, memory_bytes=2**30)
    for module in (runtime, device, machine):
        monkeypatch.setattr(module, "CUDA", provider)
        monkeypatch.setattr(module, "read_card", lambda: Card("Stand-in", 16 * 2**30, (13, 0), (7, 5)))
    real = ort.InferenceSession.run

    def run(self, names, feed):
        outputs = real(self, names, feed)
        if run.fault and self in runtime._device._sessions.values():
            run.fault(*feed.values(), outputs)
        return outputs

    run.fault = None
    monkeypatch.setattr(ort.InferenceSession, "run", run)
    yield run
    runtime.release_device()


def doctor(*options):
    result = cli("doctor", "--models", MODELS, *QUICK, *options)
    lines = [line for line in result.out.splitlines() if line[0] != " "]
    return result, {line[8:20].strip(): line[:8].strip() for line in lines}


def test_a_build_gives_the_cpus_rows_and_decodes_on_another_thread(stand_in, archive, tmp_path, monkeypatch):
    media.write_video(
        archive / "long.mp4", [media.scene((160, 128), (50 + n, 64, 70)) for n in range(45)], fps=10
    )
    threads, decode = set(), IntactFrames.__iter__
    monkeypatch.setattr(
        IntactFrames, "__iter__", lambda self: threads.add(threading.current_thread().name) or decode(self)
    )
    monkeypatch.setattr("faceshard.workers.decode.sieve.BLOCK_SECONDS", 2)
    # The default detector's own CPU code rounds differently from ONNX Runtime.
    monkeypatch.setattr("faceshard.workers.detect.retinaface.is_mobilenet", lambda _: False)
    options = ("--set", "decode.segment_seconds=2")
    build(archive, tmp_path / "cpu", "--device", "cpu", *options)
    assert threads == {"MainThread"}
    threads.clear()
    build(archive, tmp_path / "gpu", "--device", "cuda", *options)
    assert threads == {"decode_0"}
    assert last_run(tmp_path / "gpu")["device"] == "cuda"
    assert rows(tmp_path / "gpu") == rows(tmp_path / "cpu")


def test_every_model_gives_the_cpus_rows_through_a_cards_server(stand_in, archive, tmp_path, monkeypatch):
    served, run, offer = set(), Server._run, link.Link._offer
    monkeypatch.setattr(
        Server, "_run", lambda self, kind, some: served.add(kind.name) or run(self, kind, some)
    )
    monkeypatch.setattr(link.Link, "_offer", lambda self, kind, some, _: offer(self, kind, some, math.inf))
    monkeypatch.setattr(link, "_Account", partial(link._Account, 1000.0))  # the CPU seems very slow
    monkeypatch.setattr(device, "gpu_is_present", lambda: True)
    monkeypatch.setattr("faceshard.workers.detect.retinaface.is_mobilenet", lambda _: False)
    onnx.save(onnx.parser.parse_model(PEAKS), tmp_path / "peaks.onnx")
    settings = ("people.enabled=true", "features.mesh=facemesh", f"features.peaks={tmp_path}/peaks.onnx")
    options = [word for each in settings for word in ("--set", each)]
    build(archive, tmp_path / "cpu", "--device", "cpu", *options)
    assert not served
    build(archive, tmp_path / "gpu", *options)
    assert served == {"detector", "recogniser", "mesh", "features.peaks"}
    assert (last_run(tmp_path / "gpu")["device"], last_run(tmp_path / "gpu")["gpu_share"]) == ("cuda", 1)
    assert rows(tmp_path / "gpu") == rows(tmp_path / "cpu")
    assert "card_0" not in {thread.name for thread in threading.enumerate()}


@pytest.mark.parametrize("said", ["CUDA failure 2: out of memory", "CUDA failure 719: launch failure"])
def test_a_card_that_fills_up_is_given_up_and_one_that_fails_is_an_error(stand_in, model, said, monkeypatch):
    monkeypatch.setattr("faceshard.workers.actor.one_thread", nullcontext())
    actor, address = Actor(), link.Address(f"test-{os.getpid()}", 1)
    assert actor.start_card(ModelFiles(model), address) == (None, True)

    def fail(*_):
        raise RuntimeError(said)

    stand_in.fault, kind = fail, link.Kind("detector", (64, 64, 3), (("small_faces", True),))
    with ThreadPoolExecutor(1) as card, closing(link.Link(address)) as cards:
        served = card.submit(actor.serve)
        assert cards._offer(kind, np.zeros((1, 64, 64, 3), np.uint8), math.inf)() is None
    if "memory" in said:
        assert "no memory for one 64x64 picture" in served.result()[0]
    else:
        assert isinstance(served.exception(), runtime.DeviceError)


def test_a_device_that_fails_ends_the_run_and_blames_no_source(stand_in, archive, out):
    build(archive, out)
    media.face_video(archive / "new.mp4", frames=30, shift=3)

    def fail(batch, _):
        if batch.any():
            raise RuntimeError("CUDA failure 719: unspecified launch failure")

    stand_in.fault = fail
    assert "unspecified launch failure" in build(archive, out, "--device", "cuda", expect=1).err
    assert last_run(out)["problems"] == []
    assert "new.mp4" not in statuses(out)
    assert "decode_0" not in {thread.name for thread in threading.enumerate()}
    stand_in.fault = None
    build(archive, out, "--device", "cuda")
    assert statuses(out)["new.mp4"] == "ok"


def test_doctor_passes_a_device_that_agrees(stand_in):
    result, states = doctor("--device", "cuda", "--no-ray")
    assert result.status == 0
    assert states["gpu"] == states["gpu vs cpu"] == states["decoder"] == states["weights"] == "ok"
    assert "against the CPU: 48 faces for 48, 48 paired" in result.out
    assert "the recogniser's embeddings are within 0.0000" in result.out


def test_doctor_does_not_blame_a_device_for_the_cpus_rounding(stand_in, archive):
    result, states = doctor(archive / "a.mp4", "--device", "cuda", "--no-ray")
    assert states["gpu vs cpu"] == "ok"
    assert float(result.out.split("95% within ")[1].split()[0]) < 0.02  # rounding would make it 0.05


@pytest.mark.parametrize("least_batch", [1, 2])
@pytest.mark.parametrize("count", [3, 1], ids=["detector", "recogniser"])
def test_doctor_fails_a_device_that_is_a_little_wrong(stand_in, archive, least_batch, count):
    def shift(batch, outputs):
        outputs[-1] += 0.1 * (len(batch) >= least_batch and len(outputs) == count)

    stand_in.fault = shift
    result, states = doctor(archive / "a.mp4", "--device", "cuda", "--no-ray")
    assert (result.status, states["gpu"], states["gpu vs cpu"]) == (1, "ok", "FAILED")


def test_a_device_that_cannot_run_the_recogniser_is_not_used(stand_in, archive):
    def fail(_, outputs):
        if len(outputs) == 1:
            raise RuntimeError("CUDNN failure 3000")

    stand_in.fault = fail
    result, states = doctor(archive / "a.mp4", "--device", "cuda", "--no-ray")
    assert states["gpu"] == "FAILED" and "CUDNN failure 3000" in result.out


def test_doctor_fails_without_the_recogniser_only_if_it_is_sure_to_be_needed(archive, tmp_path):
    shutil.copy(WEIGHTS, tmp_path)
    options = (archive / "c.jpg", "--no-ray", "--device", "cpu", "--models", tmp_path)
    result, states = doctor(*options)
    assert (result.status, states["people"]) == (0, "skipped") and "download dlib_resnet" in result.out
    assert doctor(*options, "--set", "people.enabled=true")[1]["weights"] == "FAILED"


def test_a_face_that_only_one_provider_finds_is_a_disagreement():
    face = np.array([[10, 10, 50, 50, *range(10), 0.9, 0]])
    assert Agreement.of([(face, face)]).is_close
    assert not Agreement.of([(face, face), (face, face[:0])]).is_close
    assert not Agreement.of([(face[:0], face)]).is_close


def test_doctor_names_each_thing_that_is_unusable(tmp_path, archive):
    (tmp_path / "empty.mp4").touch()
    result, states = doctor(tmp_path / "empty.mp4", "--models", tmp_path, "--no-ray")
    assert (result.status, states["weights"], states["decoder"]) == (1, "FAILED", "FAILED")
    assert "empty.mp4: the file is empty" in result.out
    assert "Not usable: weights, decoder." in result.err
    result, states = doctor(archive / "a.mp4", "--device", "cuda", "--no-ray")
    assert (result.status, states["cpu"], states["gpu"]) == (1, "ok", "FAILED")


def test_doctor_contacts_only_a_cluster_that_it_is_given(archive, monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        address = f"127.0.0.1:{listener.getsockname()[1]}"
        monkeypatch.setenv("RAY_ADDRESS", address)
        result, states = doctor(archive / "a.mp4", "--no-ray", "--device", "cpu")
        assert (result.status, states["cluster"]) == (0, "skipped")
        assert f"would attach to {address}" in result.out
        listener.setblocking(False)
        with pytest.raises(BlockingIOError):
            listener.accept()
    result, states = doctor(archive / "a.mp4", "--address", f"127.0.0.1:{free_port()}")
    assert (result.status, states["cluster"]) == (1, "FAILED")


def test_the_manuals_commands_run(tmp_path):
    media.face_video(tmp_path / "videos/talk.mp4")
    (block,) = code_blocks((ROOT / "docs/gpu.md").read_text(), "sh")
    for line in block.splitlines():
        words = [
            sys.executable,
            "-c",
            "import sys, faceshard.pipeline.cli.entry as e; sys.exit(e.main())",
            *line.split()[1:],
        ]
        settings = {"FACESHARD_MODELS": str(MODELS), "PYTHONPATH": str(ROOT)}
        done = subprocess.run(words, cwd=tmp_path, env=os.environ | settings, capture_output=True, text=True)
        assert done.returncode == 0 or "FAILED  gpu " in done.stdout, done  # a real card is hidden from tests
        assert ("ok      actor " in done.stdout) == ("--no-ray" not in line)
