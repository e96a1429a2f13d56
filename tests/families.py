"""SSH and SCRFD models that find real faces: the tests' RetinaFace, with its outputs laid out anew."""

from functools import cache

import numpy as np
import onnx
from onnx import helper, numpy_helper

from faceshard.workers.detect import graph
from tests import assets

_SIDES = {8: (16, 32), 16: (64, 128), 32: (256, 512)}
_MEAN_BGR = np.array([104, 117, 123]).reshape(1, 3, 1, 1)


class _Rebuild:
    """RetinaFace on RGB input, where `input * gain + offset` gives values of 0 to 255."""

    def __init__(self, gain, offset):
        self.model = onnx.load(assets.WEIGHTS)
        self.graph, self.count = self.model.graph, 0
        body = list(self.graph.node)
        del self.graph.node[:], self.graph.output[:]
        self.graph.input[0].name = "data"
        bgr = self.op("Gather", "data", np.array([2, 1, 0]), axis=1)
        self.op("Add", self.op("Mul", bgr, np.float32(gain)), np.float32(offset - _MEAN_BGR))
        self.graph.node[-1].output[0] = "input"
        self.graph.node.extend(body)

        makers = {node.output[0]: node for node in body}
        joins = [makers[makers["conf"].input[0]], makers["loc"], makers["landmarks"]]
        # Behind each joined level lie a reshape and a transpose, then the map: [batch, channels, h, w].
        self.maps = {
            stride: [makers[makers[join.input[level]].input[0]].input[0] for join in joins]
            for level, stride in enumerate(_SIDES)
        }

    def op(self, operator, *inputs, **attributes):
        names = [each if isinstance(each, str) else self.name() for each in inputs]
        for name, each in zip(names, inputs, strict=True):
            if not isinstance(each, str):
                self.graph.initializer.append(numpy_helper.from_array(np.asarray(each), name))
        self.graph.node.append(helper.make_node(operator, names, [name := self.name()], **attributes))
        return name

    def name(self):
        self.count += 1
        return f"rebuilt{self.count}"

    def mix(self, x, matrix, bias=0):
        weight = np.float32(matrix)[..., None, None]
        return self.op("Conv", x, weight, np.float32(np.zeros(len(weight)) + bias))

    def finish(self, outputs, shapes):
        for name, shape in zip(outputs, shapes, strict=True):
            self.graph.output.append(helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, shape))
        graph.prune(self.graph)
        return self.model.SerializeToString()


@cache
def ssh(mean=(0, 0, 0), softmax=True):
    """With landmarks. `mean` is the red, green and blue that its input must have lost."""
    model, outputs = _Rebuild(1, np.reshape(mean[::-1], (1, 3, 1, 1))), []
    swap = np.array([[0, 1], [1, 0]])  # SSH has the larger anchor first
    for stride in (32, 16, 8):
        scores, boxes, points = model.maps[stride]
        shift = (stride / 2 - 7.5) / np.array(
            _SIDES[stride][::-1]
        )  # from its anchors' centres to RetinaFace's
        logits = model.mix(scores, np.kron([[-1], [1]], np.kron(swap, [-1, 1])))
        outputs += [
            model.op("Sigmoid", logits) if softmax else logits,
            model.mix(boxes, np.kron(swap, np.diag([0.1, 0.1, 0.2, 0.2])), np.kron(shift, [1, 1, 0, 0])),
            model.mix(points, np.kron(swap, 0.1 * np.eye(10)), np.repeat(shift, 10)),
        ]
    return model.finish(outputs, [[None] * 4] * 9)


@cache
def scrfd(landmarks=True, sigmoid=True):
    """With a batch axis. Its scores are flattened, so that no two anchors tie at 1."""
    model, levels = _Rebuild(128, 127.5), []
    for stride, sides in _SIDES.items():
        scores, boxes, points = model.maps[stride]
        sizes = np.diag(sides) / stride
        centres = model.mix(
            boxes, np.kron(sizes, np.kron([[-0.1, 0], [0.1, 0]], np.eye(2))), [-0.5, -0.5, 0.5, 0.5] * 2
        )
        growth = model.mix(
            boxes,
            np.kron(np.eye(2), np.kron([[0, 0.2]] * 2, np.eye(2))),
            np.log(np.repeat(sides, 4) / stride / 2),
        )
        logits = model.mix(scores, np.kron(np.eye(2), [[-0.8, 0.8]]))
        levels.append(
            [
                model.op("Sigmoid", logits) if sigmoid else logits,
                model.op("Add", centres, model.op("Exp", growth)),
                model.mix(points, np.kron(sizes, 0.1 * np.eye(10)), 0.5),
            ]
        )
    kinds = [
        (level[kind], width) for kind, width in enumerate((1, 4, 10)[: 2 + landmarks]) for level in levels
    ]
    outputs = [
        model.op("Reshape", model.op("Transpose", name, perm=[0, 2, 3, 1]), np.array([0, -1, width]))
        for name, width in kinds
    ]
    return model.finish(outputs, [[None, None, width] for _, width in kinds])
