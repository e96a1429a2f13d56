"""Two cards in exclusive mode for real processes, played by ONNX Runtime's CPU provider.

A process that uses a card holds the lock of a file in the folder PRETEND_CUDA. Card 1 fails if that folder
has a file named `broken`.
"""

import ctypes
import fcntl
import functools
import os
from pathlib import Path

import onnxruntime as ort

CUDA, FOLDER = "CUDAExecutionProvider", Path(os.environ["PRETEND_CUDA"])


@functools.cache
def context():
    card = os.environ.get("CUDA_VISIBLE_DEVICES", "0").split(",")[0]
    if not card:
        raise RuntimeError("no CUDA-capable device is detected")
    if card == "1" and (FOLDER / "broken").exists():
        raise RuntimeError("uncorrectable ECC error encountered")
    file = (FOLDER / f"card-{card}").open("a")
    fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    print(os.getpid(), file=file, flush=True)
    return file


class Session(ort.InferenceSession):
    def __init__(self, model, options=None, providers=None, **others):
        self.on_card = bool(providers) and providers[0][0] == CUDA
        if self.on_card:
            context()
        super().__init__(model, options, providers=["CPUExecutionProvider"], **others)

    def get_providers(self):
        return [CUDA] * self.on_card + super().get_providers()


class Driver:
    def __getattr__(self, name):
        def call(*arguments):
            if name == "cuDeviceTotalMem_v2":
                arguments[0]._obj.value = 16 * 2**30
            return 0

        return call


class Library(ctypes.CDLL):
    def __new__(cls, name, *_, **__):
        return Driver() if name == "libcuda.so.1" else super().__new__(cls)


ctypes.CDLL, ort.InferenceSession = Library, Session
ort.get_available_providers = lambda: [CUDA, "CPUExecutionProvider"]
ort.preload_dlls = ort.create_and_register_allocator_v2 = lambda *_: None
