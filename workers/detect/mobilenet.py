"""The default detector, RetinaFace on MobileNet-0.25, as layers for a CPU.

The network is so narrow that ONNX Runtime spends half its time on it between the multiplications. These
layers compute the same from the same file, to within rounding. Searches, whose faces then get a window,
are rounded to bytes and take less than half the time.
"""

import hashlib
from collections.abc import Iterable, Iterator, Sequence
from itertools import product
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import numpy_helper

from faceshard.workers.decode.picture import Pixels
from faceshard.workers.inference.layers import PICTURE, Layer, Layers, Tensor
from faceshard.workers.inference.rounding import rounded
from faceshard.workers.inference.runtime import Outputs

_STRUCTURE = "9212c6f923c799a2bc3d4e307452e87f15e6f9a4517b0b73c73198ac52f3c98c"
_WEIGHTS = "df4c388c2f59e685890ac9c901c9143014cb87fece07cc48b19bf72d2f022136"
_LEAK, _RELU, _LINEAR = 0.1, 0, 1  # slopes below zero
_HALVING_BLOCKS = (1, 3, 5, 11)
# These bound the values within each block, and at the end of the three that feed a level. They were measured
# with the published weights, on frames of real videos.
_MOST_IN_BLOCKS = (7, 8, 10, 4, 4, 4, 4, 5, 5, 8, 10, 7, 8)
_LEVEL_BLOCKS = {4: 4, 10: 4, 12: 20}
# The file's convolutions come in this order, and each group starts with its finest level.
_BACKBONE, _LATERALS, _MERGES, _CONTEXTS = slice(27), slice(27, 30), slice(31, 29, -1), slice(32, 47)
_HEADS = slice(47, 56)
_MAIN, _SPARE = "main", PICTURE.place

Weights = NDArray[Any]  # as a `Layer` holds them


def is_mobilenet(model: onnx.ModelProto) -> bool:
    """Return whether a model is the published graph, node for node. Its weights may be any."""
    graph = model.graph
    parts = [
        [(node.op_type, *node.input, *node.output) for node in graph.node],
        [(each.name, each.f, each.i, each.s, *each.ints) for node in graph.node for each in node.attribute],
        [(tensor.name, tensor.data_type, *tensor.dims) for tensor in graph.initializer],
        [output.name for output in graph.output],
    ]
    return hashlib.sha256(repr(parts).encode()).hexdigest() == _STRUCTURE


class MobileNet:
    """Stands in for a `Network` of the model, with its `levels` coarsest levels. `mean` is BGR.

    With `in_bytes`, the published weights are rounded. Others are not, because their values may be larger.
    """

    def __init__(
        self, model: onnx.ModelProto, mean: Sequence[float], levels: int, *, in_bytes: bool = False
    ) -> None:
        weights = list(_convolutions(model.graph))
        layers, ends = _backbone(weights[_BACKBONE], mean)
        outputs: list[Tensor] = []
        above = None
        for n in (2, 1, 0)[:levels]:
            level, lateral = Tensor("level", ends[n].stride, 64), weights[_LATERALS][n]
            if above:
                layers += _merged(ends[n], above, level, lateral, weights[_MERGES][n])
            else:
                layers.append(_dense(ends[n], level, lateral))
            layers += _head(level, weights[_CONTEXTS][5 * n : 5 * n + 5], weights[_HEADS][n::3])
            outputs.insert(0, layers[-1].target)
            above = level
        if in_bytes and _is_published(model.graph):
            layers = list(rounded(layers))
        self._layers = Layers(layers, outputs, rim=mean)

    def run(self, pictures: Sequence[Pixels]) -> Iterator[Outputs]:
        """Yield the boxes, scores and landmarks of each picture's anchors."""
        for pixels in pictures:
            anchors = np.concatenate(self._layers.run(pixels), axis=None).reshape(-1, 16)
            scores = np.empty((2, len(anchors)), np.float32)
            # This is the softmax of two logits, in a form that cannot overflow.
            scores[1] = 0.5 + 0.5 * np.tanh((anchors[:, 5] - anchors[:, 4]) / 2)
            scores[0] = 1 - scores[1]
            yield [anchors[:, :4], scores.T, anchors[:, 6:]]


def _is_published(graph: onnx.GraphProto) -> bool:
    return hashlib.sha256(b"".join(tensor.raw_data for tensor in graph.initializer)).hexdigest() == _WEIGHTS


def _convolutions(graph: onnx.GraphProto) -> Iterator[Weights]:
    """Yield each convolution's weights. The file repeats three of them through aliases, which it skips."""
    tensors = {tensor.name: tensor for tensor in graph.initializer}
    for node in graph.node:
        if node.op_type == "Conv" and node.input[1] in tensors:
            kernel, bias = (numpy_helper.to_array(tensors[name]) for name in node.input[1:])
            rows = kernel.transpose(2, 3, 1, 0).reshape(-1, len(bias))
            yield np.vstack([bias, rows, np.full_like(bias, _LEAK)])


def _backbone(weights: list[Weights], mean: Sequence[float]) -> tuple[list[Layer], list[Tensor]]:
    """Return the layers of MobileNet itself, and the tensor that each level takes from them."""
    first = weights[0].copy()
    first[0] -= np.tile(mean, 9) @ first[1:-1]
    layers, ends = [_dense(PICTURE, Tensor(_MAIN, 2, 8), first, side=3)], []
    for block, (depthwise, pointwise) in enumerate(zip(weights[1::2], weights[2::2], strict=True)):
        source = layers[-1].target
        middle = Tensor(_SPARE, source.stride * (2 if block in _HALVING_BLOCKS else 1), source.channels)
        middle = middle._replace(most=_MOST_IN_BLOCKS[block])
        target = Tensor(_MAIN, middle.stride, pointwise.shape[1])
        if block in _LEVEL_BLOCKS:
            ends.append(target := target._replace(place=f"block {block}", most=_LEVEL_BLOCKS[block]))
        layers.append(Layer(source, middle, _taps(3, [0]), depthwise, depthwise=True))
        layers.append(_dense(middle, target, pointwise))
    return layers, ends


def _merged(end: Tensor, above: Tensor, level: Tensor, lateral: Weights, merge: Weights) -> list[Layer]:
    """Return the layers that make a level of the backbone's `end` and the level `above`."""
    both, summed = Tensor(_SPARE, level.stride, 128), Tensor("summed", level.stride, 64)
    copy, add = (np.outer([0, *[1] * count, _LINEAR], np.ones(64)) for count in (1, 2))
    return [
        _dense(end, both, lateral),
        Layer(above, both, _taps(1, [0]), copy, depthwise=True, first=64),
        Layer(both, summed, _taps(1, [0, 64]), add, depthwise=True),
        _dense(summed, level, merge, side=3),
    ]


def _head(level: Tensor, context: list[Weights], heads: list[Weights]) -> list[Layer]:
    """Return the layers that give a level's anchors 16 numbers each: the box, two logits and the landmarks.

    The heads read three branches, which see 3, 5 and 7 cells. The latter two have steps on their way.
    """
    three, to_five, five, to_seven, seven = context
    three, five, seven = (_sloped(each, _RELU) for each in (three, five, seven))
    logits, boxes, landmarks = (np.hsplit(_sloped(each, _LINEAR), 2) for each in heads)
    anchors = np.hstack([part[anchor] for anchor in (0, 1) for part in (boxes, logits, landmarks)])
    branches, output = Tensor(_SPARE, level.stride, 96), Tensor(f"anchors {level.stride}", level.stride, 32)
    return [
        _dense(level, branches, np.hstack([to_five, three]), side=3),
        Layer(branches, branches, _taps(3, range(16)), np.hstack([five, to_seven]), first=48),
        Layer(branches, branches, _taps(3, range(64, 80)), seven, first=80),
        Layer(branches, output, _taps(1, [*range(16, 64), *range(80, 96)]), anchors),
    ]


def _dense(source: Tensor, target: Tensor, weights: Weights, side: int = 1) -> Layer:
    return Layer(source, target, _taps(side, range(source.channels)), weights)


def _taps(side: int, channels: Iterable[int]) -> NDArray[np.int64]:
    around = range(-(side // 2), side // 2 + 1)
    return np.array(list(product(around, around, channels)), np.int64)


def _sloped(weights: Weights, slope: float) -> Weights:
    return np.vstack([weights[:-1], np.full_like(weights[-1], slope)])
