"""Running a network through ONNX Runtime, on exactly the provider that was asked for."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache

import numpy as np
import onnxruntime as ort
from numpy.typing import NDArray

from faceshard.errors import FaceshardError
from workers.decode.picture import Pixels
from workers.detect import graph

_CPU = "CPUExecutionProvider"
_CUDA = "CUDAExecutionProvider"
_SESSIONS_KEPT = 24


class DeviceError(FaceshardError):
    """The provider cannot run the model."""


@dataclass(frozen=True)
class Provider:
    """An ONNX Runtime execution provider, and how to feed it.

    Attributes:
        batch_sizes: the only batch sizes it is sent, rising. Short batches are padded.
        fixed_shapes: keep a session for each input shape, because a GPU plans again at every change.
        library: the shared library of a plug-in provider, such as WebGPU's.
    """

    name: str
    options: Mapping[str, str] = field(default_factory=dict)
    batch_sizes: tuple[int, ...] = (1,)
    fixed_shapes: bool = False
    library: str | None = None


# On a CPU a batch is no faster than its pictures one by one, and takes more memory.
CPU = Provider(_CPU)
CUDA = Provider(
    _CUDA,
    {
        "device_id": "0",  # Ray shows each actor its own GPU alone
        "cudnn_conv_algo_search": "HEURISTIC",
        "arena_extend_strategy": "kSameAsRequested",
        "use_tf32": "0",  # keeps results close to the CPU's
    },
    batch_sizes=(1, 8, 32),
    fixed_shapes=True,
)


class Network:
    """A model prepared by `graph.take_bytes`, ready to run."""

    def __init__(self, model: bytes, provider: Provider) -> None:
        self._model = model
        self._provider = provider
        self._session = lru_cache(_SESSIONS_KEPT)(self._open)

    def run(self, pictures: Sequence[Pixels]) -> Iterator[list[NDArray[np.float32]]]:
        """The outputs for each picture. All pictures have one shape."""
        sizes = self._provider.batch_sizes
        for start in range(0, len(pictures), sizes[-1]):
            chunk = pictures[start : start + sizes[-1]]
            size = next(size for size in sizes if size >= len(chunk))
            batch = chunk[0][None] if size == 1 else np.stack([*chunk, *[chunk[0]] * (size - len(chunk))])
            session = self._session(batch.shape[:3] if self._provider.fixed_shapes else None)
            outputs = session.run(None, {graph.INPUT: batch})
            for position in range(len(chunk)):
                yield [output[position] for output in outputs]

    def _open(self, shape: tuple[int, ...] | None) -> ort.InferenceSession:
        provider = self._provider
        options = ort.SessionOptions()
        options.intra_op_num_threads = options.inter_op_num_threads = 1
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        options.log_severity_level = 3
        # A pattern is one more block of memory for every shape, and photos bring many shapes.
        options.enable_mem_pattern = shape is not None
        for name, value in zip(graph.DIMENSIONS, shape or (), strict=False):
            options.add_free_dimension_override_by_name(name, value)

        if provider.library:
            options.add_provider_for_devices(
                _plugin_devices(provider.name, provider.library), provider.options
            )
            named = None
        else:
            _load_built_in(provider.name)
            named = [(provider.name, dict(provider.options))]
        session = ort.InferenceSession(self._model, options, providers=named, enable_fallback=0)
        # When a provider's libraries fail to load, ONNX Runtime only logs it and uses the CPU.
        if session.get_providers()[0] != provider.name:
            raise DeviceError(f"ONNX Runtime could not start {provider.name}")
        return session


@lru_cache
def _load_built_in(name: str) -> None:
    if name not in ort.get_available_providers():
        raise DeviceError(f"this build of ONNX Runtime has no {name}")
    if name == _CUDA:
        ort.preload_dlls()


@lru_cache
def _plugin_devices(name: str, library: str) -> list[object]:
    ort.register_execution_provider_library(name, library)
    devices = [device for device in ort.get_ep_devices() if device.ep_name == name]
    if not devices:
        raise DeviceError(f"{name} found no device")
    return devices[:1]
