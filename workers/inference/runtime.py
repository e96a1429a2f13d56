"""Running a network through ONNX Runtime, on exactly the provider that was asked for."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache, partial

import numpy as np
from numpy.typing import NDArray

from faceshard.errors import FaceshardError
from faceshard.workers.decode.picture import Pixels
from faceshard.workers.inference.card import read_card
from faceshard.workers.inference.ort import ort

INPUT = "pixels"
DIMENSIONS = ("pixels_batch", "pixels_height", "pixels_width")

_CPU = "CPUExecutionProvider"
_CUDA = "CUDAExecutionProvider"
_ARENA_DEVICES = {_CPU: "Cpu", _CUDA: "Cuda"}  # the providers whose sessions can share an arena
_SAME_AS_REQUESTED = 1  # the arena grows by what is asked for, not by doubling
_SESSIONS_KEPT = 128  # photos of every aspect ratio come in 40 shapes
_HANDLE_BYTES = 64 * 2**20  # for the cuBLAS and cuDNN handles of a CUDA session, which no arena bounds
_HANDLE_SHARE = 4  # one part in this many of the budget is set aside for them
_BATCH_PIXELS = 8 * 640 * 640
_HOST_SESSIONS = 4  # one for any shape, and room for the two shapes of windows
_SMALL_MODEL_BYTES = 8 * 2**20
_OUT_OF_MEMORY = re.compile(
    "is smaller than requested bytes"  # the arena has reached its limit
    "|Failed to allocate memory"  # the card has no more for the arena
    "|out of memory|bad_alloc"
    "|STATUS_ALLOC_FAILED|ALLOCATION_FAILED|resource allocation failed",  # cuBLAS and cuDNN
    re.IGNORECASE,
)

Outputs = list[NDArray[np.float32]]
Shape = tuple[int, ...]  # batch, height and width


class DeviceError(FaceshardError):
    """The provider cannot run the model. No source is to blame, so the run ends."""


class DeviceFullError(DeviceError):
    """The device has no memory for even the smallest batch. Nothing that it has answered is in doubt."""


@dataclass(frozen=True)
class Provider:
    """An ONNX Runtime execution provider, and how to feed it."""

    name: str
    options: Mapping[str, str] = field(default_factory=dict)
    batch_sizes: tuple[int, ...] = (1,)  # the only sizes that it is sent, rising; short batches are padded
    # A GPU plans again whenever the input's shape changes, so a device gets a session for each shape.
    is_device: bool = False  # decoding also goes on while a device works
    library: str | None = None  # the shared library of a plug-in provider, such as WebGPU's
    memory_bytes: int | None = None  # the budget of a process's sessions; on CUDA, the card's by default
    may_round: bool = False  # the default detector's searches run in bytes


# On a CPU a batch is no faster than its pictures one by one, and takes more memory.
CPU = Provider(_CPU, may_round=True)
UNROUNDED_CPU = Provider(_CPU)  # a device is compared with this
CUDA = Provider(
    _CUDA,
    {
        "device_id": "0",  # a card's process sees that card alone
        "cudnn_conv_algo_search": "HEURISTIC",  # timing the candidates would pick differently each run
        "use_tf32": "0",  # keeps results close to the CPU's
    },
    batch_sizes=(1, 8, 32),
    is_device=True,
)


class Network:
    """A model prepared by `graph.take_bytes`, ready to run."""

    def __init__(self, model: bytes, provider: Provider, input_name: str = INPUT) -> None:
        self._model, self._provider, self._input = model, provider, input_name
        self._most_pixels = _BATCH_PIXELS
        self._host_session = lru_cache(_HOST_SESSIONS)(partial(_open, model, provider))

    def run(self, pictures: Sequence[Pixels]) -> Iterator[Outputs]:
        """Yield the outputs for each picture. All the pictures must have one shape."""
        # Pictures that come several at once, as windows do, are worth a session planned for their shape.
        # A large model gains nothing by it, and each session holds its own copy of the weights.
        is_planned = len(pictures) > 1 and len(self._model) < _SMALL_MODEL_BYTES
        done = 0
        while done < len(pictures):
            height, width = pictures[0].shape[:2]
            smallest, *larger = self._provider.batch_sizes
            sizes = [smallest, *(size for size in larger if size * height * width <= self._most_pixels)]
            chunk = pictures[done : done + sizes[-1]]
            size = next(size for size in sizes if size >= len(chunk))
            padded = chunk if size == len(chunk) else [*chunk, *[chunk[0]] * (size - len(chunk))]
            batch = chunk[0][None] if size == 1 else np.asarray(padded)
            if self._provider.is_device:
                outputs = self._on_device(batch, may_shrink=size > smallest)
            else:
                outputs = self._host_session(batch.shape[:3] if is_planned else ()).run(
                    None, {self._input: batch}
                )
            if outputs is not None:
                yield from ([output[position] for output in outputs] for position in range(len(chunk)))
                done += len(chunk)

    def run_batch(self, batch: Pixels) -> Outputs:
        """Return the outputs for a batch, which goes in as it is."""
        outputs: Outputs | None = None
        if not self._provider.is_device:
            outputs = self._host_session(()).run(None, {self._input: batch})
        while outputs is None:
            outputs = self._on_device(batch, may_shrink=False)
        return outputs

    def _on_device(self, batch: Pixels, *, may_shrink: bool) -> Outputs | None:
        """Run a batch on the device. Return None if memory ran out and another try may fit."""
        provider, shape = self._provider, batch.shape[:3]
        try:
            outputs = _device.session(self._model, provider, shape).run(None, {self._input: batch})
        except DeviceError:
            raise
        except Exception as error:  # ONNX Runtime's errors share no base class
            cause = " ".join(str(error).split())
            if not _OUT_OF_MEMORY.search(cause):
                raise DeviceError(f"{provider.name} failed: {cause}") from error
            # Other sessions' weights and leftovers may be all that is in the way.
            crowded = _device.has_served
            release_device()
            if not crowded and not may_shrink:
                what = f"one {shape[2]}x{shape[1]} picture" if len(batch) == 1 else f"a batch of {len(batch)}"
                raise DeviceFullError(
                    f"{provider.name} has no memory for {what}. End other work on the GPU, "
                    f"or use --device cpu. It said: {cause}"
                ) from error
            if may_shrink:
                self._most_pixels = batch[..., 0].size - 1
            return None
        _device.has_served = True
        # A score that is not a number would pass for a picture without faces.
        if not all(np.isfinite(output).all() for output in outputs):
            raise DeviceError(f"{provider.name} returned values that are not numbers.")
        return outputs


class _Device:
    """All that this process holds on its device. The sessions draw on one arena, which has a limit."""

    def __init__(self) -> None:
        self.release()

    def release(self) -> None:
        """Close this process's sessions on the device. The next batch starts with an empty arena."""
        self._sessions: dict[tuple[bytes, Shape], ort.InferenceSession] = {}
        self._owner: tuple[str, int | None] | None = None
        self.most_sessions = _SESSIONS_KEPT
        self._budget_bytes: int | None = None
        self.has_served = False

    def session(self, model: bytes, provider: Provider, shape: Shape) -> ort.InferenceSession:
        owner = provider.name, provider.memory_bytes
        if owner != self._owner:
            self.release()
            budget = provider.memory_bytes
            if provider.name == _CUDA:
                budget = budget or read_card().budget_bytes
                self.most_sessions = min(max(budget // _HANDLE_SHARE // _HANDLE_BYTES, 1), _SESSIONS_KEPT)
                budget -= self.most_sessions * _HANDLE_BYTES
            self._budget_bytes, self._owner = _new_arena(provider.name, budget), owner
        session = self._sessions.pop((model, shape), None)
        if session is None:
            self._make_room(len(model))
            session = _open(model, provider, shape, bool(self._budget_bytes))
        self._sessions[model, shape] = session  # the latest session is the last to be dropped
        return session

    def _make_room(self, model_bytes: int) -> None:
        """Drop old sessions until their copies of the weights leave two thirds of the budget for tensors."""
        room = (self._budget_bytes or 3 * 2**30) / 3 - model_bytes
        while self._sessions and (
            len(self._sessions) >= self.most_sessions or sum(len(model) for model, _ in self._sessions) > room
        ):
            del self._sessions[next(iter(self._sessions))]


_device = _Device()
release_device = _device.release


def sessions_kept() -> int:
    """Return how many sessions the device that this process uses has room for."""
    return _device.most_sessions


def _new_arena(name: str, limit: int | None) -> int | None:
    """Replace the process's arena, and return its limit. `gpu_mem_limit` would bound each session alone."""
    if name not in _ARENA_DEVICES or not limit:
        return None
    _load_built_in(name)
    kinds = ort.OrtAllocatorType.ORT_ARENA_ALLOCATOR, 0, ort.OrtMemType.DEFAULT
    ort.create_and_register_allocator_v2(
        name,
        ort.OrtMemoryInfo(_ARENA_DEVICES[name], *kinds),
        {},
        ort.OrtArenaCfg({"max_mem": limit, "arena_extend_strategy": _SAME_AS_REQUESTED}),
    )
    return limit


def _open(model: bytes, provider: Provider, shape: Shape, shares_arena: bool = False) -> ort.InferenceSession:
    """Open a session for batches of `shape`, or of any shape if that is empty."""
    options = ort.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    options.add_session_config_entry("session.use_env_allocators", "1" if shares_arena else "0")
    options.log_severity_level = 4 if provider.is_device else 3  # a device's errors are handled or raised
    # A pattern is one more block of memory for every shape, and photos bring many shapes.
    options.enable_mem_pattern = bool(shape) and not provider.is_device
    for name, value in zip(DIMENSIONS, shape, strict=False):
        options.add_free_dimension_override_by_name(name, value)
    if provider.library:
        options.add_provider_for_devices(_plugin_devices(provider.name, provider.library), provider.options)
        named = None
    else:
        _load_built_in(provider.name)
        named = [(provider.name, dict(provider.options))]
    session = ort.InferenceSession(model, options, providers=named, enable_fallback=0)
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
