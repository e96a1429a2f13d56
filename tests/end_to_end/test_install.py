"""The package as pip installs it, run outside the checkout."""

import os
import shutil
import site
import subprocess
import sys

from faceshard.workers import machine
from faceshard.workers.flow import native
from faceshard.workers.storage.cache import cache_folder
from tests.assets import MODELS
from tests.helpers import ROOT, rows


def test_a_built_wheel_runs_the_demo(tmp_path):
    subprocess.run(
        [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path], cwd=ROOT, check=True
    )
    (wheel,) = tmp_path.glob("*.whl")
    environment = tmp_path / "venv"
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", environment], check=True)
    pip = [sys.executable, "-m", "pip", "--python", environment / "bin/python", "install", "--quiet"]
    subprocess.run([*pip, "--no-deps", "--no-index", wheel], check=True)
    # The dependencies are borrowed. A path named in a .pth file does not bring the editable install along.
    (packages,) = environment.glob("lib/*/site-packages")
    (packages / "borrowed.pth").write_text(site.getsitepackages()[0])

    # The flow kernel is found by a hash of its sources, so the checkout's serves only an equal copy.
    native.load_kernel()
    for kernel in machine.cache_folders()[0].glob("farneback-*.bin"):
        shutil.copy(kernel, cache_folder())
    settings = os.environ | {"FACESHARD_MODELS": str(MODELS), "PYTHONPATH": str(tmp_path)}
    for name in ("pipeline", "schemas", "workers"):  # a user's own modules must not stand in for ours
        (tmp_path / f"{name}.py").write_text("raise SystemExit('a module of the user was imported')")
    subprocess.run([environment / "bin/faceshard", "demo"], cwd=tmp_path, env=settings, check=True)
    faces = rows(tmp_path / "faceshard-demo/dataset")["faces"]
    assert {(row["source"], row["track"], row["identity"]) for row in faces} == {
        ("cut.mp4", 0, "Host"),
        ("cut.mp4", 1, "p0001"),
        ("sway.mp4", 0, "Host"),
        ("two_people.mp4", 0, "Host"),
        ("two_people.mp4", 1, "p0001"),
    }
    assert (tmp_path / "faceshard-demo/faces.png").read_bytes().startswith(b"\x89PNG")
    assert [len(clip["flow"]) for clip in rows(tmp_path / "faceshard-demo/dataset")["clips"]] == [74] * 3
    page = (tmp_path / "faceshard-demo/report.html").read_text()
    assert all(words in page for words in ("two_people.mp4", "Host", "p0001"))
