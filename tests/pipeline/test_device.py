import os

import onnxruntime as ort
import pytest

from faceshard.workers.detect.load import load_detector
from faceshard.workers.inference import card, device, install, runtime
from faceshard.workers.inference.card import Card, read_card
from faceshard.workers.inference.models import ModelFiles
from faceshard.workers.inference.runtime import CPU, CUDA, DeviceError
from tests.helpers import build, last_run

GIB = 2**30


@pytest.fixture
def two_gpus(tmp_path, monkeypatch):
    """As far as `nvidia-smi` tells. The installed ONNX Runtime is the CPU's."""
    tool = tmp_path / "nvidia-smi"
    tool.write_text("#!/bin/sh\necho 'GPU 0: One (UUID: a)'\necho 'GPU 1: Two (UUID: b)'\n")
    tool.chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES")


@pytest.fixture
def arenas(monkeypatch):
    """CUDA is listed and has a 16 GiB card, but cannot start. Collects the arenas' limits."""
    limits = []
    monkeypatch.setattr(ort, "get_available_providers", lambda: [CUDA.name, CPU.name])
    monkeypatch.setattr(
        ort, "create_and_register_allocator_v2", lambda *given: limits.append(given[3].max_mem)
    )
    for module in (runtime, device):
        monkeypatch.setattr(module, "read_card", lambda: Card("Sixteen", 16 * GIB, (13, 0), (7, 5)))
    yield limits
    runtime.release_device()
    runtime._load_built_in.cache_clear()


def test_cuda_fails_rather_than_use_the_cpu(archive, out):
    result = build(archive, out, "--device", "cuda", expect=1)
    assert "--device cuda cannot be used: the installed ONNX Runtime has no CUDA" in result.err
    assert not out.exists()


def test_auto_says_why_it_passes_over_a_gpu(archive, out, two_gpus):
    assert "A GPU is present but unusable: the installed" in build(archive, out).err
    assert last_run(out)["device"] == "cpu"


@pytest.mark.filterwarnings("ignore:Specified provider")
def test_a_provider_that_is_listed_but_does_not_load_is_an_error(model, arenas):
    with pytest.raises(DeviceError, match="could not start CUDAExecutionProvider"):
        load_detector(model, CUDA)


@pytest.mark.parametrize(("visible", "count"), [(None, 2), ("1", 1), ("", 0), ("-1", 0)])
def test_only_visible_gpus_count(two_gpus, monkeypatch, visible, count):
    if visible is not None:
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    assert device.gpu_count() == count


@pytest.mark.filterwarnings("ignore:Specified provider")
@pytest.mark.parametrize(("gib", "arena_mib", "sessions"), [(4, 2304, 12), (16, 9216, 48), (80, 53248, 128)])
def test_the_arena_and_the_sessions_handles_take_three_quarters_of_the_card(
    model, arenas, monkeypatch, gib, arena_mib, sessions
):
    monkeypatch.setattr(runtime, "read_card", lambda: Card("", gib * GIB, (13, 0), (7, 5)))
    with pytest.raises(DeviceError, match="could not start"):
        load_detector(model, CUDA)
    assert (arenas, runtime.sessions_kept()) == ([arena_mib * 2**20], sessions)


@pytest.mark.filterwarnings("ignore:Specified provider")
def test_an_old_driver_is_named_as_the_cause(model, arenas, monkeypatch):
    monkeypatch.setattr(device, "read_card", lambda: Card("Old", 16 * GIB, (12, 4), (8, 0)))
    monkeypatch.setattr(install, "_installed", {"onnxruntime-gpu": (1, 32)}.get)
    assert "needs CUDA 13.0, and NVIDIA's driver runs 12.4" in device.why_not_cuda(ModelFiles(model))


def test_a_missing_driver_is_named_as_the_cause(monkeypatch):
    monkeypatch.setattr(card, "_LIBRARY", "libcuda.so.absent")
    with pytest.raises(OSError, match="driver is not installed"):
        read_card()


def test_each_named_slice_of_a_card_counts(two_gpus, tmp_path, monkeypatch):
    slices = "".join(f"echo '  MIG 1g.5gb Device {n}: (UUID: MIG-{n})'\n" for n in range(3))
    (tmp_path / "nvidia-smi").write_text(f"#!/bin/sh\necho 'GPU 0: One (UUID: a)'\n{slices}")
    assert device.gpu_count() == 1
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "MIG-0,MIG-2")
    assert device.gpu_count() == 2
