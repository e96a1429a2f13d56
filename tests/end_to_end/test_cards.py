"""Real actors beside the processes of pretended cards, and the pool's size."""

import os
import subprocess
import sys
from concurrent.futures import Future
from pathlib import Path
from types import SimpleNamespace

import pytest

from faceshard.errors import FaceshardError
from faceshard.pipeline.execute import allowance, children
from faceshard.pipeline.execute.backlog import Backlog
from faceshard.pipeline.execute.cards import Cards, Gpu
from faceshard.pipeline.execute.pool import ActorLostError, Limits, Pool
from faceshard.workers.tasks.messages import Hash, Outcome
from tests.helpers import ROOT, build, command, last_run, rows, start, tagged, wait_until

FAULTS, GIB = Path(__file__).parent / "faults", 2**30
# On a machine with cards it cannot be made without one, like a network that is moved with .cuda(). With a
# file `dies`, a card's process dies at work once. With `meet`, work waits until both devices have had some.
MODEL = """
import os, pathlib, time, traceback

FOLDER = pathlib.Path(__file__).parent

class Model:
    def __init__(self):
        self.on_card = "PRETEND_CUDA" in os.environ and __import__("pretend_cuda").context()

    def __call__(self, crops):
        if {"serve", "with_features"} & {frame.name for frame in traceback.extract_stack()}:
            (FOLDER / f"ran-on-a-{'card' if self.on_card else 'cpu'}").touch()
            while (FOLDER / "meet").exists() and len(list(FOLDER.glob("ran-*"))) < 2:
                time.sleep(0.1)
            if (FOLDER / "dies").exists():
                (FOLDER / "dies").unlink()
                os._exit(1)
        return crops.mean((1, 2))
"""
OPTIONS = ("--set", "features.mine.call=card_lab:Model")


@pytest.fixture
def two_cards(tmp_path, monkeypatch):
    (tmp_path / "card_lab.py").write_text(MODEL)
    (tool := tmp_path / "nvidia-smi").write_text("#!/bin/sh\necho 'GPU 0: One'\necho 'GPU 1: Two'\n")
    tool.chmod(0o755)
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    path = f"{tmp_path}:{os.environ['PATH']}"
    return {"PYTHONPATH": FAULTS, "PRETEND_CUDA": tmp_path, "PATH": path, "CUDA_VISIBLE_DEVICES": "0, 1"}


def test_actors_share_exclusive_cards_and_outlive_a_cards_process(two_cards, archive, out, tmp_path):
    (tmp_path / "dies").touch()
    process = start(command(archive, out, "--workers", "2", "--device", "cuda", *OPTIONS), out, **two_cards)
    output = process.communicate(timeout=180)[0]
    assert process.returncode == 0, output
    assert "Device: cpu and 2 GPUs" in output and "cuda for " in output
    assert (last_run(out)["device"], last_run(out)["problems"]) == ("cuda", [])
    assert not (tmp_path / "dies").exists()
    wait_until(lambda: not tagged(out), 20)
    build(archive, tmp_path / "reference", *OPTIONS)
    found, expected = (rows(each)["faces"] for each in (out, tmp_path / "reference"))
    assert [row["mine"] for row in found] == [pytest.approx(row["mine"], abs=0.1) for row in expected]


class Transport:
    """Its processes answer at once, each with the next of `answers`."""

    queues = False

    def __init__(self, *answers, gpus=("0",), alive=True):
        self.given, self.present, self.alive = list(answers), [*map(Gpu, gpus)], alive
        self.running = []

    def gpus(self):
        return self.present

    def answers(self, node):
        return self.alive

    def launch_card(self, _):
        process = SimpleNamespace(call=self.call, result=Future.result)
        process.kill = lambda: self.running.remove(process)
        self.running.append(process)
        return process, self.call()

    def call(self, *_):
        call, answer = Future(), self.given.pop(0) if self.given else None
        if answer:
            (call.set_exception if isinstance(answer, Exception) else call.set_result)(answer)
        return call


def tended(transport, required=False):
    cards = Cards(transport, required=required)
    for _ in range(8):
        cards.tend()
    return cards


def test_an_unusable_card_is_named_once_and_the_others_work(capsys):
    transport = Transport(("no kernels.", False), ("no kernels.", False), (None, True), gpus="012")
    assert tended(transport).any_worked and len(transport.running) == 1
    assert capsys.readouterr().err == "A GPU is present but unusable: no kernels (GPU 0)\n"
    with pytest.raises(FaceshardError, match="cuda cannot be used: no kernels"):
        tended(Transport(("no kernels", False)), required=True)


def test_the_users_code_keeps_a_card_that_onnx_runtime_cannot_use():
    transport = Transport(("it has no CUDA", True))
    assert not tended(transport).any_worked and len(transport.running) == 1


def test_a_card_is_started_three_times_and_a_lost_node_is_no_fault():
    deaths = [ActorLostError()] * 4
    with pytest.raises(FaceshardError, match="its process died 3 times"):
        tended(Transport(*deaths), required=True)
    transport = Transport(*deaths, alive=False)
    tended(transport, required=True)
    assert (len(transport.given), transport.running) == (1, [])


def test_cards_follow_the_nodes_and_an_error_at_work_ends_the_run():
    transport = Transport(gpus="")
    cards = tended(transport)
    for present in ("ab", "b"):
        transport.present = [*map(Gpu, present)]
        cards.tend()
        assert len(transport.running) == len(present)
    with pytest.raises(FaceshardError, match="not numbers"):
        tended(Transport((None, True), FaceshardError("not numbers")))


@pytest.mark.parametrize(
    ("cores", "gib", "gpus", "asked", "size"),
    [
        (64, 256, 0, None, 64),
        (64, 256, 1, None, 64),
        (64, 16, 0, None, 15),
        (64, 16, 2, None, 11),
        (8, 0.5, 0, None, 1),
        (8, 2, 0, 6, 6),
    ],
)
def test_the_pool_fits_the_cores_and_memory_whatever_the_gpus(monkeypatch, cores, gib, gpus, asked, size):
    monkeypatch.setattr(allowance, "cores", lambda: cores)
    monkeypatch.setattr(allowance, "memory_bytes", lambda: int(gib * GIB))
    driver = SimpleNamespace(memory_info=lambda: SimpleNamespace(rss=GIB // 4))
    monkeypatch.setattr(children.psutil, "Process", lambda: driver)
    actors = children.Children(asked)
    actors.use_gpus(gpus, None)
    assert actors.size(GIB) == size


def test_the_pool_shrinks_when_actors_take_more_than_was_expected():
    class Actors(Transport):
        def size(self, actor_bytes):
            return 8 * GIB // actor_bytes

        def launch(self, _):
            return self.launch_card(None)

        def call(self, method="start", *_):
            call = Future()
            call.set_result(Outcome(memory_bytes=3 * GIB) if method == "run" else None)
            return call

    actors, backlog = Actors(), Backlog(None, [Hash(())] * 60)
    pool = Pool(actors, None, Limits(60, 8 * GIB, GIB), lambda: None)
    pool.run(backlog, SimpleNamespace(show=lambda _: None))
    assert (pool.most_actors, len(actors.running), len(backlog)) == (8, 2, 0)


def test_an_actors_peak_is_not_that_of_the_program_that_started_it():
    held = b"x" * 2**29
    script = "from faceshard.workers.tasks.meter import peak_memory_bytes as peak; print(peak())"
    assert 2**22 < int(subprocess.check_output([sys.executable, "-c", script], cwd=ROOT)) < len(held) / 2
