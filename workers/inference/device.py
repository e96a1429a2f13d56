"""Whether this machine's NVIDIA GPUs can run the models and, if not, why."""

import io
import os
import re
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout, suppress
from pathlib import Path
from typing import IO

import numpy as np

from faceshard.schemas.sections.faces import ARCFACE_112
from faceshard.workers.decode.picture import Picture
from faceshard.workers.inference import install
from faceshard.workers.inference.card import read_card
from faceshard.workers.inference.models import ModelFiles
from faceshard.workers.inference.ort import ort
from faceshard.workers.inference.runtime import CUDA, DeviceError, release_device
from faceshard.workers.people.recogniser import SIDE

_GRADIENT = np.arange(192, dtype=np.uint8).reshape(8, 8, 3)


def gpu_count() -> int:
    """Count the GPUs that this process may use."""
    try:
        listing = subprocess.run(["nvidia-smi", "-L"], capture_output=True, timeout=30, check=False).stdout
    except (OSError, subprocess.TimeoutExpired):
        return 0
    count = sum(line.startswith(b"GPU ") for line in listing.splitlines())
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    if visible is None:
        return count
    count += listing.count(b"\n  MIG ")  # a slice is used only if it is named
    return min(count, sum(entry.strip() not in ("", "-1") for entry in visible.split(",")))


def gpu_is_present() -> bool:
    """Return whether the machine has an NVIDIA card, even one whose driver is missing or broken."""
    for device in Path("/sys/bus/pci/devices").glob("*"):
        with suppress(OSError):
            is_nvidia = (device / "vendor").read_text().strip() == "0x10de"
            if is_nvidia and (device / "class").read_text().startswith("0x03"):  # a display controller
                return True
    return gpu_count() > 0


def runtime_has_cuda() -> bool:
    return CUDA.name in ort.get_available_providers()


def why_not_cuda(files: ModelFiles) -> str | None:
    """Run the models on CUDA. Return the reason if that fails, and None if it works."""
    has_cuda = runtime_has_cuda()
    try:
        card = read_card()
    except OSError as error:
        return str(error) if has_cuda else f"the installed ONNX Runtime has no CUDA, and {error}"
    if not has_cuda:
        return f"the installed ONNX Runtime has no CUDA. {install.without_cuda(card)}"
    with _captured_output() as log:
        try:
            models = files.graphs.load(CUDA)  # loading runs the detector and each feature
            if models.embedder:
                models.embedder.features([models.embedder.view(Picture.of(_GRADIENT))])
            if models.mesh:
                models.mesh.fit([(Picture.of(np.resize(_GRADIENT, (SIDE, SIDE, 3))), np.ravel(ARCFACE_112))])
            if models.recogniser:
                models.recogniser.embed([np.resize(_GRADIENT, (SIDE, SIDE, 3))])
        except DeviceError as error:
            if advice := install.misfit(card):
                return advice
            log.seek(0)
            # ONNX Runtime tells which library is missing only in its log.
            said = re.sub(r"\x1b\[[\d;]*m", "", log.read().decode(errors="replace")).splitlines()
            causes = [line.partition("with error: ")[2] for line in said if "with error: " in line]
            causes += [line.rpartition("] ")[2] for line in reversed(said) if line.strip()]
            return ": ".join([str(error), *causes[:1]])
        finally:
            release_device()
    return None


@contextmanager
def _captured_output() -> Iterator[IO[bytes]]:
    with tempfile.TemporaryFile() as log, redirect_stdout(io.StringIO()):
        saved = os.dup(2)
        os.dup2(log.fileno(), 2)
        try:
            yield log
        finally:
            os.dup2(saved, 2)
            os.close(saved)
