"""The install that is named for each card and driver, as read from a mock of the driver's library."""

import ctypes
import platform
import tomllib
from ctypes import CFUNCTYPE, POINTER, c_int, c_size_t, c_uint, c_void_p
from importlib import metadata
from types import SimpleNamespace

import pytest
from packaging.requirements import Requirement

from faceshard.workers.inference import install
from faceshard.workers.inference.card import read_card
from tests.assets import MODELS
from tests.helpers import ROOT, cli

# These compute capabilities are the ones that NVIDIA publishes.
CARDS = {"K80": 37, "M40": 52, "P100": 60, "GTX 1080": 61, "V100": 70, "T4": 75, "A100": 80, "RTX 3090": 86}
CARDS |= {"L40": 89, "RTX 4090": 89, "H100": 90, "GH200": 90, "B200": 100, "RTX 5090": 120, "GB10": 121}


@pytest.fixture
def machine(monkeypatch):
    """Return a function that sets the card, the driver's CUDA version as it reports it, and the wheels."""
    load, version = ctypes.CDLL, metadata.version

    def answer(pointer, value):
        pointer[0] = value
        return 0

    def set_up(name, cuda, wheels=None, processor="x86_64"):
        attributes = {75: CARDS[name] // 10, 76: CARDS[name] % 10}
        number, text = POINTER(c_int), name.encode() + b"\0"
        # The signatures are those of cuda.h.
        library = SimpleNamespace(
            cuInit=CFUNCTYPE(c_int, c_uint)(lambda _: 0),
            cuDriverGetVersion=CFUNCTYPE(c_int, number)(lambda out: answer(out, cuda)),
            cuDeviceGet=CFUNCTYPE(c_int, number, c_int)(answer),
            cuDeviceGetName=CFUNCTYPE(c_int, c_void_p, c_int, c_int)(
                lambda out, *_: int(not ctypes.memmove(out, text, len(text)))
            ),
            cuDeviceTotalMem_v2=CFUNCTYPE(c_int, POINTER(c_size_t), c_int)(lambda out, _: answer(out, 2**34)),
            cuDeviceGetAttribute=CFUNCTYPE(c_int, number, c_int, c_int)(
                lambda out, attribute, _: answer(out, attributes.get(attribute, 0))
            ),
        )
        monkeypatch.setattr(
            ctypes, "CDLL", lambda path, *a, **k: library if path == "libcuda.so.1" else load(path, *a, **k)
        )
        monkeypatch.setattr(metadata, "version", lambda wheel: (wheels or {}).get(wheel) or version(wheel))
        monkeypatch.setattr(platform, "machine", lambda: processor)
        return read_card()

    return set_up


def test_the_card_is_read_from_the_driver(machine):
    card = machine("RTX 3090", 12040)
    assert (card.name, card.memory_bytes, card.cuda, card.capability) == ("RTX 3090", 2**34, (12, 4), (8, 6))


@pytest.mark.parametrize(
    ("names", "cuda", "processor", "extra"),
    [
        (["T4", "A100", "RTX 3090", "L40", "RTX 4090", "H100", "RTX 5090"], 13000, "x86_64", "gpu"),
        (["P100", "GTX 1080", "V100", "B200"], 13020, "x86_64", "gpu-cuda12"),
        (["P100", "V100", "T4", "A100", "RTX 3090", "L40", "H100"], 12000, "x86_64", "gpu-cuda12"),
        (["B200", "RTX 5090"], 12080, "x86_64", "gpu-cuda12"),
        (["GH200", "B200", "GB10"], 13000, "aarch64", "gpu"),
    ],
)
def test_each_card_gets_an_extra_and_then_no_more_advice(machine, names, cuda, processor, extra):
    extras = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]
    least = {
        each.name: min(bound.version for bound in each.specifier if bound.operator != "<")
        for each in map(Requirement, extras[extra][1:])
    }
    for name in names:
        advice = install.without_cuda(machine(name, cuda, None, processor))
        assert advice == f"Uninstall onnxruntime, then install faceshard[{extra}] for {name}"
    for name in names:
        assert install.misfit(machine(name, cuda, least, processor)) is None


@pytest.mark.parametrize(
    ("name", "cuda", "processor", "advice"),
    [
        ("K80", 11040, "x86_64", "No install of faceshard runs on K80 (compute capability 3.7) on x86_64."),
        ("M40", 12040, "x86_64", "No install of faceshard runs on M40 (compute capability 5.2) on x86_64."),
        (
            "A100",
            13000,
            "aarch64",
            "No install of faceshard runs on A100 (compute capability 8.0) on aarch64.",
        ),
        (
            "A100",
            11080,
            "x86_64",
            "from CUDA 11.8 to 12.0 or later. A100 then runs with faceshard[gpu-cuda12]",
        ),
        ("GH200", 12080, "aarch64", "from CUDA 12.8 to 13.0 or later. GH200 then runs with faceshard[gpu]"),
    ],
)
def test_no_extra_is_offered_that_would_not_run(machine, name, cuda, processor, advice):
    said = install.without_cuda(machine(name, cuda, None, processor))
    assert advice in said and "Uninstall" not in said


@pytest.mark.parametrize(
    ("name", "cuda", "runtime", "cudnn", "cause"),
    [
        ("V100", 13000, "1.32.0", {}, "onnxruntime-gpu 1.32 has no kernels for compute capability 7.0"),
        ("B200", 13000, "1.32.0", {}, "onnxruntime-gpu 1.32 has no kernels for compute capability 10.0"),
        ("A100", 12020, "1.32.0", {}, "onnxruntime-gpu 1.32 needs CUDA 13.0, and NVIDIA's driver runs 12.2"),
        ("V100", 12040, "1.26.0", {12: "9.11.0.98"}, "cuDNN 9.11 has no kernels for compute capability 7.0"),
        (
            "A100",
            12040,
            "1.26.0",
            {12: "9.10.2.21", 13: "9.29.0.40"},
            "nvidia-cudnn-cu12 and nvidia-cudnn-cu13",
        ),
    ],
)
def test_a_wrong_install_is_explained(machine, name, cuda, runtime, cudnn, cause):
    wheels = {"onnxruntime-gpu": runtime} | {f"nvidia-cudnn-cu{major}": each for major, each in cudnn.items()}
    said = install.misfit(machine(name, cuda, wheels))
    assert said.startswith(cause)
    assert said.endswith(f". Install faceshard[gpu-cuda12] in a new environment for {name}")


def test_a_release_that_no_extra_installs_is_not_blamed(machine):
    assert install.misfit(machine("B200", 13000, {"onnxruntime-gpu": "1.27.0"})) is None  # it has sm_100a


def test_both_runtimes_must_go_when_one_has_overwritten_the_other(machine):
    said = install.without_cuda(machine("T4", 13000, {"onnxruntime-gpu": "1.32.0"}))
    assert said == "Uninstall onnxruntime and onnxruntime-gpu, then install faceshard[gpu] for T4"


@pytest.mark.parametrize("has_weights", [True, False])
def test_doctor_names_the_extra_before_any_gpu_wheel_is_installed(machine, archive, tmp_path, has_weights):
    machine("V100", 12040)
    folder = MODELS if has_weights else tmp_path
    result = cli("doctor", archive / "c.jpg", "--device", "cuda", "--no-ray", "--models", folder)
    assert result.status == 1
    assert "then install faceshard[gpu-cuda12] for V100" in " ".join(result.out.split())
