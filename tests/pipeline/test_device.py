import os

import onnxruntime as ort
import pytest

from tests.helpers import build, report
from workers import device
from workers.detect.load import load_detector
from workers.detect.runtime import CPU, CUDA, DeviceError


@pytest.fixture
def two_gpus(tmp_path, monkeypatch):
    """As far as `nvidia-smi` tells. The installed ONNX Runtime is the CPU's."""
    tool = tmp_path / "nvidia-smi"
    tool.write_text("#!/bin/sh\necho 'GPU 0: One (UUID: a)'\necho 'GPU 1: Two (UUID: b)'\n")
    tool.chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES")


def test_cuda_fails_rather_than_use_the_cpu(archive, out):
    result = build(archive, out, "--device", "cuda", expect=1)
    assert "--device cuda cannot be used: the installed ONNX Runtime has no CUDA" in result.err
    assert not out.exists()


def test_auto_says_why_it_passes_over_a_gpu(archive, out, two_gpus):
    assert "Device: cpu. A GPU is present but unusable: the installed" in build(archive, out).err
    assert report(out)["device"] == "cpu"


@pytest.mark.filterwarnings("ignore:Specified provider")
def test_a_provider_that_is_listed_but_does_not_load_is_an_error(model, monkeypatch):
    monkeypatch.setattr(ort, "get_available_providers", lambda: [CUDA.name, CPU.name])
    with pytest.raises(DeviceError, match="could not start CUDAExecutionProvider"):
        load_detector(model, CUDA)


@pytest.mark.parametrize(("visible", "count"), [(None, 2), ("1", 1), ("", 0), ("-1", 0)])
def test_only_visible_gpus_count(two_gpus, monkeypatch, visible, count):
    if visible is not None:
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    assert device.gpu_count() == count
