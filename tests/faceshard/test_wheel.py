"""The wheel without extras, as a training repository gets it."""

import os
import shutil
import site
import subprocess
import sys
import zipfile

from tests.faceshard.made import numbered
from tests.helpers import ROOT

FOLDERS = ("faceshard", "pipeline", "schemas", "workers")
TRAIN = """
import faceshard, pipeline.mine, schemas.mine, workers.mine
assert "site-packages" in faceshard.__file__
(batch,) = faceshard.Batches(faceshard.Faces("../dataset"), 8, order="stored")
print(batch["image"].shape, faceshard.metrics.ccc(batch["va"][:, 0], batch["va"][:, 0]))
"""


def run(*words, **options):
    settings = os.environ | {"PYTHONPATH": "", "PIP_NO_INDEX": "1", "PIP_DISABLE_PIP_VERSION_CHECK": "1"}
    return subprocess.check_output(words, env=settings, text=True, **options)


def test_it_builds_from_git_and_leaves_a_repos_own_modules_alone(tmp_path):
    clone, pip = tmp_path / "clone", (sys.executable, "-m", "pip")
    for name in FOLDERS:
        shutil.copytree(ROOT / name, clone / name, symlinks=True)
    for name in ("pyproject.toml", "README.md", ".gitignore"):
        shutil.copy(ROOT / name, clone)
    git = ("git", "-C", clone, "-c", "user.name=test", "-c", "user.email=test@localhost")
    for words in (["init", "-q"], ["add", "."], ["commit", "-qm", "Copy"]):
        run(*git, *words)
    address = f"faceshard @ git+file://localhost{clone}"
    run(*pip, "wheel", "--no-deps", "--no-build-isolation", "--no-cache-dir", "-w", tmp_path, address)
    (wheel,) = tmp_path.glob("faceshard-*.whl")
    held = {name for name in zipfile.ZipFile(wheel).namelist() if ".dist-info/" not in name}
    tracked = [name for name in run(*git, "ls-files", *FOLDERS).split() if (clone / name).is_file()]
    assert held == {f"faceshard/{name.removeprefix('faceshard/')}" for name in tracked}

    run(sys.executable, "-m", "venv", "--without-pip", tmp_path / "venv")
    python, (packages,) = tmp_path / "venv/bin/python", tmp_path.glob("venv/lib/*/site-packages")
    run(*pip, "--python", python, "install", "--no-deps", "--no-compile", wheel)

    # Of the dependencies, only the three that it declares are lent to it.
    for path in os.scandir(site.getsitepackages()[0]):
        if path.name.lower().startswith(("numpy", "pil", "pyarrow")):
            (packages / path.name).symlink_to(path)

    numbered(tmp_path / "dataset", 8)
    for files in (["mine.py"], ["mine.py", "__init__.py"]):
        for folder in ("pipeline", "schemas", "workers"):
            (tmp_path / "repo" / folder).mkdir(parents=True, exist_ok=True)
            for name in files:
                (tmp_path / "repo" / folder / name).touch()
        assert run(python, "-c", TRAIN, cwd=tmp_path / "repo") == "(8, 3, 16, 16) 1.0\n"
