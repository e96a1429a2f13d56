"""Turning layers of floats into layers of bytes, of which a processor multiplies up to four times as many."""

from collections.abc import Iterator, Sequence

import numpy as np

from faceshard.workers.inference.kernel_text import QUAD, ZERO
from faceshard.workers.inference.layers import PICTURE, Layer, Tensor

_FINEST_STRIDE = 8  # finer layers have few channels, so rounding them saves little and errs most
_MOST_WEIGHT, _MOST_BIAS = 127, 2**30


def rounded(layers: Sequence[Layer]) -> Iterator[Layer]:
    """Yield layers that give nearly the same outputs.

    Values above a tensor's `most` are clipped, and so are those that lie a tenth as far below zero.
    """
    floats = {layer.source for layer in layers if not _reads_bytes(layer)}
    in_bytes = {layer.source for layer in layers} - floats
    for layer in layers:
        source, target = (end._replace(is_bytes=end in in_bytes) for end in (layer.source, layer.target))
        if _reads_bytes(layer) and not source.is_bytes:  # another layer needs the floats
            copy = source._replace(place="rounded", is_bytes=True)
            weights = np.outer([0, _levels(source), 1], np.ones(source.channels))
            yield Layer(source, copy, np.zeros((1, 3), np.int64), weights, depthwise=True)
            source = copy
        weights = layer.weights.astype(np.float64)
        if target.is_bytes:
            weights[:-1] *= _levels(target)
        changed = layer._replace(source=source, target=target, weights=weights)
        if layer.source == PICTURE:
            yield _in_quads(changed, levels=1, zero=0)
        else:
            yield _in_quads(changed, _levels(source), ZERO) if source.is_bytes else changed


def _levels(tensor: Tensor) -> float:
    return (255 - ZERO) / tensor.most


def _reads_bytes(layer: Layer) -> bool:
    return layer.source == PICTURE or (not layer.depthwise and layer.source.stride >= _FINEST_STRIDE)


def _in_quads(layer: Layer, levels: float, zero: int) -> Layer:
    """Round the weights of a layer whose inputs are bytes: `zero`, plus `levels` times their value."""
    bias, slope, channels = layer.weights[0], layer.weights[-1], layer.weights.shape[1]
    used = min(layer.source.channels, QUAD)
    cells = 9 if layer.taps[:, :2].any() else 1
    quads = np.zeros((len(layer.taps) // used, QUAD, channels))
    quads[:, :used] = layer.weights[1:-1].reshape(-1, used, channels) / levels

    # AVX2 adds two neighbouring products in 16 bits. Their weights' sum is limited so that this is exact.
    pairs = quads[:, ::2] + quads[:, 1::2]
    largest = np.maximum(np.abs(quads), np.abs(pairs).repeat(2, axis=1)).max(axis=(0, 1))
    unit = np.maximum(largest / (_MOST_WEIGHT - 1), np.abs(bias) / _MOST_BIAS) + np.finfo(np.float32).tiny
    # Each cell makes up for the rounding of those before it, so that a plain area keeps its sum.
    sums = np.rint((quads / unit).reshape(cells, -1, channels).cumsum(axis=0))
    whole = np.diff(sums, axis=0, prepend=0).reshape(quads.shape)

    rows = [
        np.rint(bias / unit - zero * whole.sum(axis=(0, 1))).astype(np.int32),
        whole.swapaxes(1, 2).astype(np.int8, order="C"),
        np.array([slope, unit], np.float32),
    ]
    weights = np.vstack([row.view(np.float32).reshape(-1, channels) for row in rows])
    return layer._replace(taps=layer.taps[::used], weights=weights)
