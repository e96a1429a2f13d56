"""SSH as trained in MXNet, with or without landmarks. MXNet's RetinaFace has the same outputs."""

from collections.abc import Sequence

import numpy as np
import onnx

from faceshard.workers.decode.picture import Pixels
from faceshard.workers.detect import graph
from faceshard.workers.detect.contract import WrongModelError, check_probabilities
from faceshard.workers.detect.detector import LEAST_SCORE, Detector
from faceshard.workers.detect.faces import Faces, assemble
from faceshard.workers.detect.model import Mean
from faceshard.workers.inference.runtime import Network, Outputs, Provider

_VGG_MEAN = (123.68, 116.779, 103.939)
_LEVELS = ((32, (512, 256)), (16, (128, 64)), (8, (32, 16)))  # stride, anchor sides in channel order
_CHANNELS = (4, 8, 20)  # scores, boxes and landmarks, of two anchors
_FIRST_CENTRE = 7.5  # the same at every stride
_MOST_GROWTH = 4.0  # the logarithm of a box over its anchor; keeps `exp` finite


class SSH(Detector):
    same_face_iou = 0.3

    def __init__(self, model: onnx.ModelProto, provider: Provider, mean: Mean | None) -> None:
        if any("@ssh" in output.name for output in model.graph.output):
            raise WrongModelError(
                "it comes from Caffe, whose anchors and colour order differ. "
                "Make one from the MXNet checkpoint with `faceshard models convert`"
            )
        graph.take_bytes(model, mean or (_VGG_MEAN if _is_vgg(model.graph) else (0, 0, 0)), rgb=True)
        self._network = Network(model.SerializeToString(), provider)

    def anchors(self, pictures: Sequence[Pixels], *, small_faces: bool) -> list[Faces]:
        return [np.vstack(list(map(_decode, _by_level(out), _LEVELS))) for out in self._network.run(pictures)]

    def check(self, blank: Pixels) -> None:
        (outputs,) = self._network.run([blank])
        if any(output.ndim != 3 for output in outputs):
            raise WrongModelError("its outputs are not maps of [channels, height, width]")
        for level, (stride, _) in zip(_by_level(outputs), _LEVELS, strict=True):
            for output, channels in zip(level, _CHANNELS, strict=False):
                misfit = np.abs(np.divide(blank.shape[:2], stride) - output.shape[1:]).max()
                if len(output) != channels or misfit >= 1:
                    raise WrongModelError("its outputs are not 4, 8 and 20 channels at strides 32, 16 and 8")
            check_probabilities(level[0].reshape(2, -1), axis=0)


def _is_vgg(model: onnx.GraphProto) -> bool:
    """Return whether this is a VGG16 model. Only those were trained with ImageNet's mean subtracted."""
    first = next((node for node in model.node if node.op_type == "Conv"), None)
    shapes = {tensor.name: list(tensor.dims) for tensor in model.initializer}
    return first is not None and shapes.get(first.input[1]) == [64, 3, 3, 3]


def _by_level(outputs: Outputs) -> list[Outputs]:
    """Group the outputs by their shapes, because converters differ in how they name and order them."""
    ordered = sorted(outputs, key=lambda output: (output[0].size, len(output)))
    count = len(ordered) // len(_LEVELS)
    return [ordered[start : start + count] for start in range(0, len(ordered), count)]


def _decode(level: Outputs, anchors: tuple[int, tuple[int, int]]) -> Faces:
    stride, sides = anchors
    scores = level[0][2:]  # the first two channels score the background
    anchor, row, column = np.nonzero(scores > LEAST_SCORE)
    boxes, *landmarks = (each.reshape(2, -1, *scores.shape[1:])[anchor, :, row, column] for each in level[1:])
    origins, side = np.c_[column, row] * stride + _FIRST_CENTRE, np.array(sides, float)[anchor, None]
    centres = origins + boxes[:, :2] * side
    halves = (side * np.exp(np.minimum(boxes[:, 2:], _MOST_GROWTH)) - 1) / 2
    points = np.tile(origins, 5) + landmarks[0] * side if landmarks else None
    return assemble(np.hstack([centres - halves, centres + halves]), points, scores[anchor, row, column])
