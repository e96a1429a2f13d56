"""Machine code for the convolutions of a small network, made by LLVM for this processor.

A tensor is [row, column, channel] of float32 or of bytes, and all tensors lie in one block of memory. A
*step* computes some channels of some pixels. Each is a bias, plus weights times the inputs at a list of
offsets, called *taps*, through a leaky ReLU. Sums of floats are made in the order of the taps, and sums of
bytes are exact, so no result depends on the width of the registers or on how bytes are multiplied.
"""

import ctypes
import threading
from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import llvmlite.binding as llvm
import numpy as np
from numpy.typing import NDArray

from faceshard.workers.inference.kernel_text import QUAD, RUN, kernel_text, products_for
from faceshard.workers.machine import cached_code, host, machine

Floats = NDArray[np.float32]
Bytes = NDArray[np.uint8]

LINE_BYTES = 64  # the length of a cache line
_COMPILING = threading.Lock()


class Kernel(NamedTuple):
    """The machine code for a convolution, and its weights in the order in which that reads them."""

    address: int
    weights: Bytes

    @classmethod
    def of(cls, weights: NDArray[Any], depthwise: bool, reads_bytes: bool, writes_bytes: bool) -> "Kernel":
        """Prepare `weights`, which have a column for each channel and four bytes in each cell.

        Their rows are the bias, one for each tap, and the slope below zero. A kernel that reads bytes has an
        int32 as its bias, four int8 for each tap, and one more row: the float that its sum is multiplied by.
        """
        width = next(width for width in _widths() if weights.shape[1] % width == 0)
        products = products_for(_features(), width) if reads_bytes else None
        weights = weights.astype(np.float32)
        if products and products.lowers_inputs:
            sums = weights[1:-2].view(np.int8).reshape(-1, weights.shape[1], QUAD).sum(axis=(0, 2))
            weights[0].view(np.int32)[:] += products.lowers_inputs * sums
        packed = zeros(weights.nbytes)
        packed.view(np.float32)[:] = weights.reshape(len(weights), -1, width).swapaxes(0, 1).ravel()
        return cls(_address(kernel_text(width, depthwise, products, writes_bytes)), packed)


def run_steps(steps: NDArray[np.int64], memory: Bytes) -> None:
    """Run rows of `Step` in turn. Nothing checks their offsets and addresses."""
    _runner()(memory.ctypes.data, steps.ctypes.data, len(steps))


def zeros(count: int) -> Bytes:
    """Return bytes that start a cache line, because a load across two lines takes twice as long."""
    spare = np.zeros(count + LINE_BYTES, np.uint8)
    return spare[-spare.ctypes.data % LINE_BYTES :][:count]


def _widths() -> tuple[int, ...]:
    """Return the numbers of channels that a kernel may compute at once. The first fills the registers."""
    features = _features()
    if "+avx512f" in features:
        return 64, 48, 32, 16, 8
    return (8,) if "-avx" in features else (16, 8)


@cache
def _features() -> frozenset[str]:
    return frozenset(host()[1].split(","))


@cache
def _runner() -> Callable[[int, int, int], None]:
    signature = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_int64)
    return signature(_address(RUN))


def _address(source: str) -> int:
    with _COMPILING:  # the cache would drop one of two threads' engines, and its code with it
        return int(_engine(source).get_function_address("entry"))


@cache
def _engine(source: str) -> llvm.ExecutionEngine:
    """Compile a function. Its machine code lives as long as the engine does."""
    target = machine(*host())
    code = cached_code("convolution", source, lambda: target.emit_object(llvm.parse_assembly(source)))
    engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), target)
    engine.add_object_file(llvm.ObjectFileRef.from_data(code))
    engine.finalize_object()
    return engine
