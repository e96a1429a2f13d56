"""The first NVIDIA GPU that this process may use, and how much of its memory the models may take.

This asks the driver's library, which follows `CUDA_VISIBLE_DEVICES` and MIG slices as ONNX Runtime
does. `nvidia-smi` numbers cards in another order.
"""

import ctypes
from dataclasses import dataclass

_LIBRARY = "libcuda.so.1"
_CAPABILITY_MAJOR, _CAPABILITY_MINOR = 75, 76  # CUdevice_attribute in cuda.h

Version = tuple[int, int]  # major and minor


@dataclass(frozen=True)
class Card:
    name: str
    memory_bytes: int
    cuda: Version  # the newest CUDA that its driver runs
    capability: Version  # its compute capability

    @property
    def budget_bytes(self) -> int:
        """The room for all of ONNX Runtime's sessions. The rest is for CUDA itself and the user's code."""
        return self.memory_bytes * 3 // 4


def read_card() -> Card:
    """Describe the card, or raise `OSError` if there is no card or no working driver."""
    try:
        library = ctypes.CDLL(_LIBRARY)
    except OSError as error:
        cause = f"NVIDIA's driver is not installed, or not passed to this container ({error})"
        raise OSError(cause) from error

    def call(function: str, *arguments: object) -> None:
        if status := getattr(library, function)(*arguments):
            text = ctypes.c_char_p(b"")
            library.cuGetErrorName(status, ctypes.byref(text))
            raise OSError(f"NVIDIA's driver answers {function} with {(text.value or b'').decode() or status}")

    device, version, size = ctypes.c_int(), ctypes.c_int(), ctypes.c_size_t()
    major, minor = ctypes.c_int(), ctypes.c_int()
    name = ctypes.create_string_buffer(256)
    call("cuInit", 0)
    call("cuDriverGetVersion", ctypes.byref(version))
    call("cuDeviceGet", ctypes.byref(device), 0)
    call("cuDeviceGetName", name, len(name), device)
    call("cuDeviceTotalMem_v2", ctypes.byref(size), device)
    call("cuDeviceGetAttribute", ctypes.byref(major), _CAPABILITY_MAJOR, device)
    call("cuDeviceGetAttribute", ctypes.byref(minor), _CAPABILITY_MINOR, device)
    cuda = version.value // 1000, version.value % 1000 // 10
    return Card(name.value.decode(), size.value, cuda, (major.value, minor.value))
