"""The checks of one machine. Each runs the code that a build runs, on a short video."""

import platform
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path
from typing import Literal

from faceshard.errors import FaceshardError
from faceshard.pipeline.doctor.sample import Sample, made_up
from faceshard.pipeline.execute.executor import Device
from faceshard.schemas.recipe import Recipe
from faceshard.workers.decode.source import Source
from faceshard.workers.inference import device
from faceshard.workers.inference.card import read_card
from faceshard.workers.inference.install import dotted, misfit, without_cuda
from faceshard.workers.inference.models import ModelFiles
from faceshard.workers.inference.ort import ort
from faceshard.workers.inference.runtime import CUDA, release_device
from faceshard.workers.tasks.node import code_version


@dataclass(frozen=True)
class Check:
    topic: str
    state: Literal["ok", "FAILED", "skipped"]
    detail: str


def attempt(topic: str, check: Callable[[], str]) -> Check:
    """Run `check`, which returns a description of what it saw or raises the cause of its failure."""
    try:
        return Check(topic, "ok", check())
    except (FaceshardError, OSError) as error:
        return Check(topic, "FAILED", str(error))


def check_machine(
    files: ModelFiles | None, recipe: Recipe, given: Source | None, wanted: Device
) -> list[Check]:
    """Check this machine on the `given` video, or on a made-up one. `files` is None without weights."""
    with tempfile.TemporaryDirectory() as scratch:
        sample = Sample(given or made_up(Path(scratch, "sample.mp4")), recipe, has_a_face=not given)
        checks = [attempt("install", _install), attempt("decoder", sample.decodes)]
        if files is None or checks[-1].state != "ok":
            return [
                *checks,
                Check("gpu", "skipped", f"it needs the decoder and the weights{_advice(wanted)}"),
            ]
        if not files:
            return [*checks, Check("gpu", "skipped", "this recipe runs no network")]
        checks.append(attempt("cpu", lambda: sample.runs_on_the_cpu(files)))
        return [*checks, *_check_gpu(files, sample, wanted)] if checks[-1].state == "ok" else checks


def _install() -> str:
    wheels = [name for name in ("onnxruntime", "onnxruntime-gpu") if any(metadata.distributions(name=name))]
    if len(wheels) > 1:
        raise FaceshardError(
            "onnxruntime and onnxruntime-gpu overwrite each other. Uninstall both, then install "
            "one of faceshard[cpu], faceshard[gpu] and faceshard[gpu-cuda12]"
        )
    runtime = f"{''.join(wheels) or 'ONNX Runtime'} {ort.__version__}"
    return f"faceshard {code_version()}, Python {platform.python_version()}, {runtime}"


def _advice(wanted: Device) -> str:
    """Return a sentence that names the install for this machine's card, unless it is already installed."""
    if wanted == "cpu":
        return ""
    try:
        card = read_card()
    except OSError:
        return ""
    advice = misfit(card) if device.runtime_has_cuda() else without_cuda(card)
    return f". {advice}" if advice else ""


def _check_gpu(files: ModelFiles, sample: Sample, wanted: Device) -> Iterator[Check]:
    if wanted == "cpu" or (wanted == "auto" and not device.gpu_is_present()):
        yield Check("gpu", "skipped", "none is to be used" if wanted == "cpu" else "no NVIDIA GPU is present")
    elif cause := device.why_not_cuda(files):
        yield Check("gpu", "FAILED", cause)
    else:
        card = read_card()
        share = f"the models may take {card.budget_bytes / 2**30:.1f} GiB"
        yield Check(
            "gpu",
            "ok",
            f"{card.name}, {card.memory_bytes / 2**30:.0f} GiB, CUDA {dotted(card.cuda)}: {share}",
        )
        yield attempt("gpu vs cpu", lambda: sample.agrees(files, CUDA))
        release_device()
