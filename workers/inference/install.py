"""Which of faceshard's extras runs on a card with its driver, and what to tell a user who has another.

The table holds what `cuobjdump` lists in each `onnxruntime-gpu` wheel. Read the wheels again when an extra's
version changes in pyproject.toml.
"""

import platform
from dataclasses import dataclass
from importlib import metadata

from faceshard.workers.inference.card import Card, Version

_CUDA_12_RELEASE, _FIRST_CUDA_13_RELEASE = (1, 26), (1, 32)  # of onnxruntime-gpu, as the extras install it
_FIRST_WITHOUT_VOLTA = (9, 11)  # of cuDNN, which dropped Pascal too
_TURING = (7, 5)


@dataclass(frozen=True)
class _Kernels:
    """A range of compute capabilities that an extra runs on, given a driver for `cuda` or later."""

    extra: str
    machine: str
    first: Version
    last: Version
    cuda: Version


# A kernel also runs on later minor versions of its architecture, unless its name ends in "a".
_KERNELS = (
    _Kernels("gpu", "x86_64", (7, 5), (9, 0), (13, 0)),  # sm_75, 80, 86, 89 and 90a
    _Kernels("gpu", "x86_64", (12, 0), (12, 0), (13, 0)),  # sm_120a
    _Kernels("gpu", "aarch64", (8, 7), (12, 9), (13, 0)),  # sm_87, 89, 90a, 100f, 110a and 120f
    _Kernels("gpu-cuda12", "x86_64", (6, 0), (9, 0), (12, 0)),  # sm_60, 70, 75, 80, 86 and 90a
    _Kernels("gpu-cuda12", "x86_64", (10, 0), (12, 9), (12, 8)),  # the driver compiles compute_90's PTX
)


def without_cuda(card: Card) -> str:
    """Return what to do about an ONNX Runtime that has no CUDA provider."""
    wheels = "onnxruntime and onnxruntime-gpu" if _installed("onnxruntime-gpu") else "onnxruntime"
    return _remedy(card, f"Uninstall {wheels}, then install faceshard[{{}}]")


def misfit(card: Card) -> str | None:
    """Return why the installed runtime cannot run on the card and what to do, or None if it can."""
    release = _installed("onnxruntime-gpu")
    if release == _CUDA_12_RELEASE:
        extra = "gpu-cuda12"
    elif release and release >= _FIRST_CUDA_13_RELEASE:
        extra = "gpu"
    else:
        return None  # other releases, and runtimes that users compile, hold other kernels
    wheel = f"onnxruntime-gpu {dotted(release)}"
    kernels = next((each for each in _kernels_for(card) if each.extra == extra), None)
    cudnn, cudnn_13 = _installed("nvidia-cudnn-cu12"), _installed("nvidia-cudnn-cu13")
    if kernels is None:
        cause = f"{wheel} has no kernels for compute capability {dotted(card.capability)}"
    elif card.cuda < kernels.cuda:
        cause = f"{wheel} needs CUDA {dotted(kernels.cuda)}, and NVIDIA's driver runs {dotted(card.cuda)}"
    elif cudnn and cudnn_13:
        cause = "nvidia-cudnn-cu12 and nvidia-cudnn-cu13 overwrite each other, and PyTorch may have added one"
    elif card.capability < _TURING and cudnn and cudnn >= _FIRST_WITHOUT_VOLTA:
        cause = f"cuDNN {dotted(cudnn)} has no kernels for compute capability {dotted(card.capability)}"
    else:
        return None
    # One extra on top of the other would leave both of cuDNN's wheels.
    return f"{cause}. {_remedy(card, 'Install faceshard[{}] in a new environment')}"


def dotted(version: Version) -> str:
    return f"{version[0]}.{version[1]}"


def _remedy(card: Card, how: str) -> str:
    """Fill `how` with the best extra for the card, or say what else stands in the way."""
    fitting = _kernels_for(card)
    if not fitting:
        return (
            f"No install of faceshard runs on {card.name} (compute capability {dotted(card.capability)}) "
            f"on {platform.machine()}. Use --device cpu"
        )
    if usable := [each for each in fitting if each.cuda <= card.cuda]:
        return f"{how.format(usable[0].extra)} for {card.name}"
    nearest = min(fitting, key=lambda each: each.cuda)
    return (
        f"Upgrade NVIDIA's driver from CUDA {dotted(card.cuda)} to {dotted(nearest.cuda)} or later. "
        f"{card.name} then runs with faceshard[{nearest.extra}]"
    )


def _kernels_for(card: Card) -> list[_Kernels]:
    machine = platform.machine()
    return [
        each for each in _KERNELS if each.machine == machine and each.first <= card.capability <= each.last
    ]


def _installed(name: str) -> Version | None:
    try:
        major, minor, *_ = metadata.version(name).split(".")
    except metadata.PackageNotFoundError:
        return None
    return int(major), int(minor)
