"""Running a list of convolutions on pictures of any size, with the machine code of `kernels.py`."""

import math
import threading
from collections.abc import Iterator, Sequence
from functools import cache, lru_cache, partial
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from faceshard.workers.decode.picture import Pixels
from faceshard.workers.inference.kernel_text import PIXELS, QUAD, Step
from faceshard.workers.inference.kernels import LINE_BYTES, Floats, Kernel, run_steps, zeros

_GRID = 32  # the cells of every tensor divide this many pixels
_PLANS_KEPT = 64  # photos of every aspect ratio come in 40 shapes

Size = tuple[int, int]  # rows and columns


class Tensor(NamedTuple):
    """Some channels for each cell of a picture, within a rim of one cell."""

    place: str  # tensors in one place overwrite each other
    stride: int  # a cell's side in pixels
    channels: int
    most: float = 10  # its values hardly ever pass this, which matters only if it is rounded to bytes
    is_bytes: bool = False  # otherwise it holds float32

    @property
    def dtype(self) -> np.dtype[Any]:
        return np.dtype(np.uint8 if self.is_bytes else np.float32)

    def cells(self, picture: Size) -> Size:
        return picture[0] // self.stride, picture[1] // self.stride

    def shape(self, picture: Size) -> tuple[int, int, int]:
        rows, columns = self.cells(picture)
        return rows + 2, columns + 2, self.channels


PICTURE = Tensor("picture", 1, 3)


class Layer(NamedTuple):
    """A convolution and a leaky ReLU. It skips cells of a finer source, and repeats those of a coarser."""

    source: Tensor
    target: Tensor
    taps: NDArray[np.int64]  # [n, 3]: each input's row and column from the middle, and its channel
    weights: NDArray[Any]  # as `Kernel.of` takes them: the bias, a row for each tap, and the slope below zero
    depthwise: bool = False  # each channel reads the input that lies as many channels past the tap
    first: int = 0  # the first of the target's channels that it writes
    on_rim: bool = False  # it computes the rim instead of the cells


class _Plan(NamedTuple):
    """The steps for pictures of one size."""

    steps: NDArray[np.int64]
    starts: dict[str, int]  # each place's offset in the memory
    length: int  # of the memory, in bytes
    tables: list[NDArray[Any]]  # the steps hold their addresses


class Layers:
    """Layers that start from `PICTURE`, whose rim has the colour `rim`. Other tensors have a rim of zeros."""

    def __init__(self, layers: Sequence[Layer], outputs: Sequence[Tensor], rim: Sequence[float]) -> None:
        self._ends, self._rim = (layers[0].source, *outputs), np.array(rim)
        ready = [
            (layer, Kernel.of(layer.weights, layer.depthwise, layer.source.is_bytes, layer.target.is_bytes))
            for layer in _with_rims(layers)
        ]
        self._plan = lru_cache(_PLANS_KEPT)(partial(_plan, ready))
        self._thread = threading.local()  # its `memory` serves every size of picture in turn

    def run(self, pixels: Pixels) -> list[Floats]:
        """Return each output as [row, column, channel]. The thread's next run overwrites them."""
        size = pixels.shape[:2]
        if not all(size) or size[0] % _GRID or size[1] % _GRID:
            raise ValueError(f"The sides of {size[1]}x{size[0]} are not multiples of {_GRID}.")
        plan = self._plan(size)
        memory = getattr(self._thread, "memory", None)
        if memory is None or len(memory) < plan.length:
            memory = self._thread.memory = zeros(plan.length)
        picture, *outputs = (
            np.ndarray(each.shape(size), each.dtype, memory, plan.starts[each.place]) for each in self._ends
        )
        picture[0] = picture[-1] = picture[:, 0] = picture[:, -1] = self._rim
        picture[1:-1, 1:-1] = pixels
        run_steps(plan.steps, memory)
        return [output[1:-1, 1:-1] for output in outputs]


def _with_rims(layers: Sequence[Layer]) -> Iterator[Layer]:
    """Clear a tensor's rim before a layer reads it, since other tensors have been in its place."""
    cleared = {layers[0].source}
    for layer in layers:
        source, target = layer.source, layer.target
        if layer.taps[:, :2].any() and source not in cleared:
            cleared.add(source)
            nothing = np.zeros((3 + source.is_bytes, source.channels), np.float32)
            yield Layer(source, source, np.zeros((1, 3), np.int64), nothing, on_rim=True)
        cleared = {each for each in cleared if each == target or each.place != target.place}
        yield layer


def _plan(layers: Sequence[tuple[Layer, Kernel]], size: Size) -> _Plan:
    lengths: dict[str, int] = {}
    for tensor in (layers[0][0].source, *(layer.target for layer, _ in layers)):
        length = math.prod(tensor.shape(size)) * tensor.dtype.itemsize + QUAD  # a tap may read past the end
        lengths[tensor.place] = max(lengths.get(tensor.place, 0), length + -length % LINE_BYTES)
    starts = dict(zip(lengths, accumulate(lengths.values(), initial=0), strict=False))
    steps, tables, numbers, rims = [], [], cache(_numbers), cache(_rim_numbers)
    for layer, kernel in layers:
        source, target = layer.source, layer.target
        read, written = (numbers(end.cells(size), target.cells(size)) for end in (source, target))
        if layer.on_rim:  # it reads a cell, because zero times what lies on the rim may not be a number
            written = rims(target.cells(size))
            read = np.full_like(written, read[0])
        source_pitch, target_pitch = (end.channels * end.dtype.itemsize for end in (source, target))
        taps = layer.taps @ (source.shape(size)[1] * source_pitch, source_pitch, source.dtype.itemsize)
        tables += [read, written, taps]
        step = Step(
            kernel=kernel.address,
            source=starts[source.place],
            source_pitch=source_pitch,
            source_pixels=read.ctypes.data,
            target=starts[target.place] + layer.first * target.dtype.itemsize,
            target_pitch=target_pitch,
            target_pixels=written.ctypes.data,
            pixels=len(written),
            channels=layer.weights.shape[1],
            taps=taps.ctypes.data,
            tap_count=len(taps),
            weights=kernel.weights.ctypes.data,
        )
        steps.append(step)
    return _Plan(np.array(steps, np.int64), starts, sum(lengths.values()), tables)


def _numbers(source: Size, target: Size) -> NDArray[np.int32]:
    """Return the number of the source's cell for each of the target's."""
    rows, columns = (
        1 + np.arange(to, dtype=np.int32) * of // to for of, to in zip(source, target, strict=True)
    )
    return _in_groups((rows[:, None] * (source[1] + 2) + columns).ravel())


def _rim_numbers(cells: Size) -> NDArray[np.int32]:
    is_rim = np.ones(np.add(cells, 2), bool)
    is_rim[1:-1, 1:-1] = False
    return _in_groups(np.flatnonzero(is_rim))


def _in_groups(numbers: NDArray[Any]) -> NDArray[np.int32]:
    """Repeat the last number until the numbers fill whole groups of `PIXELS`."""
    return np.concatenate([numbers, numbers[-1:].repeat(-len(numbers) % PIXELS)], dtype=np.int32)
