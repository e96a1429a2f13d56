"""Attached to a cluster of several local nodes."""

import functools
import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import psutil
import pytest

from tests import media
from tests.assets import MODELS
from tests.end_to_end.plain_readers import check_the_page_on_reading
from tests.end_to_end.test_cards import MODEL, OPTIONS
from tests.helpers import (
    ROOT,
    build,
    command,
    free_port,
    has_namespaces,
    last_run,
    needs,
    rows,
    start,
    wait_until,
)

FAULTS = Path(__file__).parent / "faults"
PROGRAM = """
import signal, sys
import faceshard
from tests.end_to_end.state import changes, state

address, archive, out = sys.argv[1:]
stops = []
signal.signal(signal.SIGTERM, lambda *_: stops.append(1))
before = state()
assert faceshard.build(f"{archive}/c.jpg", out, address=address, workers=1).run["actors"] == 1
assert not changes(before), changes(before)
signal.raise_signal(signal.SIGTERM)
assert stops

import ray

assert not ray.is_initialized()
ray.init(address, log_to_driver=False)
everything = int(ray.cluster_resources()["CPU"])
hogs = [ray.remote(num_cpus=1)(type("Hog", (), {})).remote() for _ in range(everything)]
ray.get([hog.__ray_ready__.remote() for hog in hogs])
assert faceshard.build(archive, out, force=True).run["actors"] == 1
assert all(ray.get([hog.__ray_ready__.remote() for hog in hogs]))
"""
LOST_RESULT = """
import sys
import ray
from faceshard.pipeline.execute import cluster

address, node = sys.argv[1:]
ray.init(address, log_to_driver=False)
actor = cluster._Handle(num_cpus=0, scheduling_strategy=cluster.NodeAffinitySchedulingStrategy(node, False))
result = actor._actor.__ray_call__.remote(lambda _: bytes(2**20))
ray.wait([result], fetch_local=False)
input("Finished\\n")
try:
    actor.result(result.future())
except cluster.ActorLostError:
    print("Lost")
"""


class Cluster:
    def __init__(self, process, environment):
        self.process, self.environment = process, environment
        self.address = json.loads(process.stdout.readline())

    def ask(self, **order):
        print(json.dumps(order), file=self.process.stdin, flush=True)
        return json.loads(self.process.stdout.readline())

    @functools.cached_property
    def with_gpu(self):
        """A node that has a GPU, as far as Ray knows."""
        return self.ask(add=True, gpus=1, environment={"CUDA_VISIBLE_DEVICES": "0"})

    def start(self, sources, out, *options, within=()):
        return start(
            [*within, *command(sources, out, "--address", self.address, *options)], out, **self.environment
        )

    def run(self, *arguments, **options):
        process = self.start(*arguments, **options)
        return process.communicate(timeout=120)[0], process.returncode


@pytest.fixture(scope="module")
def cluster(quiet_ray, tmp_path_factory):
    """A head that does no work, and one node that does."""
    with tempfile.TemporaryDirectory(dir="/tmp") as scratch:
        settings = {
            "RAY_TMPDIR": scratch,
            "PYTHONPATH": f"{FAULTS}{os.pathsep}{ROOT}",  # the nodes run this checkout, whatever is installed
            "FAULT_FOLDER": str(tmp_path_factory.getbasetemp()),
        }
        words = [sys.executable, "-P", Path(__file__).with_name("nodes.py")]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        with subprocess.Popen(words, cwd=scratch, env=os.environ | quiet_ray | settings, **pipes) as process:
            running = Cluster(process, quiet_ray | {"RAY_TMPDIR": scratch})
            running.first = running.ask(add=True)
            yield running
        for left in psutil.process_iter(["cwd"]):  # the agents of the killed nodes
            if left.info["cwd"] == scratch:
                left.kill()


def test_the_pool_grows_with_the_cluster_and_outlives_a_node(cluster, archive, out, tmp_path):
    for number in range(70):
        media.face_photo(archive / f"slow{number}.jpg", shift=number % 30)
    process = cluster.start(archive, out)
    wait_until(lambda: list(out.glob("__store/receipts/1/*")))
    assert "PENDING_CREATION" in {state for state, _ in cluster.ask()}  # what an autoscaler acts on
    second = cluster.ask(add=True)
    wait_until(lambda: ["ALIVE", second] in cluster.ask())
    done = len(list(out.glob("__store/receipts/1/*")))
    wait_until(lambda: len(list(out.glob("__store/receipts/1/*"))) >= done + 5)
    cluster.ask(kill=cluster.first)
    wait_until(lambda: ["ALIVE", cluster.first] not in cluster.ask())  # an actor briefly outlives its node
    (archive / ".hurry").touch()
    output = process.communicate(timeout=120)[0]
    assert process.returncode == 0, output
    assert "A node was lost" in output
    assert last_run(out)["actors"] == 2
    build(archive, tmp_path / "reference")
    assert rows(out) == rows(tmp_path / "reference")
    wait_until(lambda: {state for state, _ in cluster.ask()} == {"DEAD"})


def test_a_result_that_dies_with_its_node_counts_as_a_lost_actor(cluster):
    node = cluster.ask(add=True)
    words = [sys.executable, "-c", LOST_RESULT, cluster.address, node]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(words, cwd=ROOT, env=os.environ | cluster.environment, **pipes) as process:
        assert process.stdout.readline() == "Finished\n"
        cluster.ask(kill=node)
        assert "Lost\n" in process.communicate("\n", timeout=60)[0]


@pytest.mark.parametrize(("private", "message"), [("out", "does not share"), ("archive", "cannot read")])
def test_a_path_that_only_the_driver_sees_is_caught_before_work(cluster, archive, tmp_path, private, message):
    needs(has_namespaces(), "mount namespaces")
    disk = tmp_path / "disk"
    disk.mkdir()
    within = [
        "unshare",
        "-rm",
        "sh",
        "-c",
        f'mount -t tmpfs none {disk} && cp -r {archive} {disk} && exec "$@"',
        "sh",
    ]
    places = (archive, disk / "out") if private == "out" else (disk / "archive", tmp_path / "out")
    output, status = cluster.run(*places, within=within)
    assert (status, "Traceback" in output) == (1, False), output
    assert message in output
    assert not list(disk.iterdir())
    assert not list(tmp_path.rglob("*.shard"))


def test_a_program_keeps_its_own_ray_and_gets_back_what_attaching_changed(cluster, archive, out, tmp_path):
    script = tmp_path / "program.py"
    script.write_text(PROGRAM)
    words = [sys.executable, script, cluster.address, archive, out]
    process = start(words, out, PYTHONPATH=ROOT, FACESHARD_MODELS=MODELS, **cluster.environment)
    output = process.communicate(timeout=120)[0]
    assert process.returncode == 0, output
    assert output.count("Using this program's Ray") == 1
    assert [len(rows(out, version)["faces"]) for version in (1, 2)] == [1, 18]


def test_five_libraries_read_a_dataset(cluster, tmp_path):
    check_the_page_on_reading(tmp_path, cluster.address, cluster.environment)


def test_another_version_or_an_unusable_gpu_on_a_node(cluster, archive, out, tmp_path):
    shutil.copytree(ROOT / "faceshard", tmp_path / "other/faceshard")
    with (tmp_path / "other/faceshard/__init__.py").open("a") as file:
        file.write('__version__ = "0.0.1"\n')
    node = cluster.ask(add=True, environment={"PYTHONPATH": str(tmp_path / "other")})
    output, status = cluster.run(archive, out)
    cluster.ask(kill=node)
    assert (status, "has faceshard 0.0.1" in output) == (1, True), output
    assert not list(out.rglob("*.shard"))

    assert cluster.with_gpu
    output, status = cluster.run(archive, out, "--device", "cuda")
    assert (status, "cuda cannot be used: the installed ONNX Runtime has no CUDA" in output) == (1, True), (
        output
    )


def test_nodes_with_and_without_a_card_work_side_by_side(cluster, archive, out, tmp_path, monkeypatch):
    (tmp_path / "card_lab.py").write_text(MODEL)
    monkeypatch.chdir(tmp_path)
    for number in range(12):
        media.face_video(archive / f"slow{number}.mp4", frames=2, shift=number)
    pretend = {"CUDA_VISIBLE_DEVICES": "0", "PRETEND_CUDA": str(tmp_path), "ORT_DISABLE_TELEMETRY": "1"}
    nodes = [cluster.ask(add=True, gpus=1, environment=pretend), cluster.ask(add=True)]
    (tmp_path / "meet").touch()
    output, status = cluster.run(archive, out, *OPTIONS)
    for node in nodes:
        cluster.ask(kill=node)
    assert status == 0, output
    assert (last_run(out)["device"], last_run(out)["problems"]) == ("cuda", [])
    assert len((tmp_path / "card-0").read_text().split()) == 1
    assert {each.name for each in tmp_path.glob("ran-*")} == {"ran-on-a-card", "ran-on-a-cpu"}
    assert all(len(row["mine"]) == 3 for row in rows(out)["faces"])


def test_a_cluster_that_is_not_there(archive, out, quiet_ray):
    process = start(command(archive, out, "--address", f"127.0.0.1:{free_port()}"), out, **quiet_ray)
    output = process.communicate(timeout=60)[0]
    assert (process.returncode, "Traceback" in output) == (1, False), output
    assert "Ray could not be reached at 127.0.0.1" in output


def test_doctor_checks_every_node(cluster, archive):
    assert cluster.with_gpu
    words = ["doctor", archive / "a.mp4", "--models", MODELS, "--address", cluster.address]
    process = start([sys.executable, "-m", "faceshard", *words], archive, **cluster.environment)
    output = process.communicate(timeout=120)[0]
    assert process.returncode == 1, output
    assert output.count("ok      cpu         node ") >= 2
    assert output.count("FAILED  gpu         node ") == 1
